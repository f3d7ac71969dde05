"""How scripts are put together, and how their failures are told apart."""

import re

import pytest

from resolvent import BrokerUnavailableError, ResolventError
from resolvent._protocol import scripts
from resolvent._protocol.failure import FailureKind
from tests.support import declare, eventually

HELPERS = {file.name.removesuffix(".lua"): file.read_text("utf-8") for file in (scripts.FOLDER / "helpers").iterdir()}
FILES = {name: (scripts.FOLDER / f"{name}.lua").read_text("utf-8") for name in scripts.SOURCES}
FILES |= {f"helpers/{name}": text for name, text in HELPERS.items()}
LOCALS = r"^local (?:function )?([\w, ]+)"


def names(pattern, text):
    found = re.findall(pattern, re.sub(r"--.*|'[^'\n]*'", "", text), re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(found)))


@pytest.mark.parametrize("name", sorted(FILES))
def test_a_file_includes_just_the_helpers_that_it_uses(name):
    text = FILES[name]
    own = names(r"\b(?:local (?:function )?|for )([\w,\s]+?)(?: =| in |\(|$)", text)
    used = names(r"(?<![\w.])[A-Za-z_]\w*\b(?! =[^=])", text) - own - names(r"function[\w ]*\(([^)]*)\)", text)
    needed = {helper for helper, code in HELPERS.items() if used & names(LOCALS, code)}
    assert set(scripts.INCLUDE.findall(text)) == needed


@pytest.mark.parametrize("name", sorted(scripts.SOURCES))
def test_no_helper_hides_a_name_that_its_script_has_defined_before(name):
    defined, included = set(), set()
    for at, part in enumerate(scripts.INCLUDE.split(FILES[name])):
        if at % 2:
            assert not defined & names(LOCALS, scripts._expanded(f"--@include {part}\n", included, False))
        else:
            defined |= names(LOCALS, part)


def test_an_include_in_a_block_holds_only_there():
    text = "--@include base\nif rare then\n  --@include fence\nend\n--@include fence\n--@include fence\n"
    code = scripts._expanded(text, set(), False)
    assert (code.count("local NEVER"), code.count("local function next_fence")) == (1, 2)


def kind_of(broker, *command):
    return broker._source.connect().link.try_now([command])[0].kind


def test_failures_are_classified_alike_from_a_command_and_from_a_script(own_server):
    backend = own_server()
    broker, client = backend.broker(), backend.redis

    def kinds():
        return {kind_of(broker, "INCR", "k"), kind_of(broker, "EVAL", "return redis.call('INCR', 'k')", "0")}

    client.rpush("k", 1)
    assert kinds() == {FailureKind.WRONG_TYPE}
    client.delete("k")
    client.config_set("maxmemory", 1)
    assert kinds() == {FailureKind.FULL}
    client.config_set("maxmemory", 0)
    client.config_set("min-replicas-to-write", 1)
    assert kind_of(broker, "INCR", "k") is FailureKind.BUSY
    if not client.info("server")["redis_version"].startswith("6."):  # which lets a script write regardless
        assert kinds() == {FailureKind.BUSY}
    client.config_set("min-replicas-to-write", 0)
    client.replicaof("127.0.0.1", own_server().server.port)
    assert kinds() == {FailureKind.READ_ONLY}
    client.replicaof("NO", "ONE")
    client.execute_command("ACL SETUSER", "default", "-incr")
    assert kinds() == {FailureKind.DENIED}
    assert kind_of(broker, "NO-SUCH-COMMAND") is FailureKind.DENIED
    backend.server.stop()
    eventually(lambda: kinds() == {FailureKind.UNREACHABLE})


@pytest.mark.parametrize("bug", [b"return nil + 1", b"return redis.call('EXPIRE', 'k', 'soon')", b"return )"])
def test_a_bug_in_a_script_does_not_read_as_an_outage(real, monkeypatch, bug):
    monkeypatch.setitem(scripts.SHAS, "status", b"0" * 40)
    monkeypatch.setitem(scripts.BY_SHA, b"0" * 40, bug)
    with pytest.raises(ResolventError, match="A script of Resolvent's failed") as caught:
        declare(lambda: 1, real.broker())[0].at().status()
    assert not isinstance(caught.value, BrokerUnavailableError)
