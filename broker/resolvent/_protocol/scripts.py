"""The Lua scripts, one for each transition, put together from `lua/`.

A line `--@include NAME` stands for `lua/helpers/NAME.lua`, unless that is included already. An indented one holds only
for its block, and costs no time unless that runs; so state that helpers share must be included before it.

KEYS[1] is the namespace's prefix, and the key names of layout.py stand for what they name under it. A script is called
by its hash, so its arguments and replies are this release's own affair. The prefix itself must never be a key: on a
cluster, that is what keeps scripts from running while their slot moves.
"""

import re
from functools import cache
from hashlib import sha1
from importlib.resources import files

from resolvent._protocol.layout import ANYTHING, BATCH, DIGEST, OWN, RQ, RQ_DEFAULT, RQ_PREFIX, TAG

FOLDER = files("resolvent._protocol") / "lua"
INCLUDE = re.compile(r"^ *--@include (\w+)\n", re.MULTILINE)
_HIDDEN = {"BATCH": BATCH, "TAG": TAG, "ANYTHING": ANYTHING}
_CONSTANTS = {**RQ, **_HIDDEN, "RQ": RQ_PREFIX, "RQ_DEFAULT": RQ_DEFAULT, "DIGEST": DIGEST}
_RQ_PREFIXES = ("RQ", "RQ_DEFAULT")
_COMMENT_OR_TEXT = re.compile(r"--.*|'[^'\n]*'")
_WORD = re.compile(rf"{_COMMENT_OR_TEXT.pattern}|(?P<length>#)?\b(?P<name>[A-Z][A-Z_]+)\b")
_FUNCTION = re.compile(r"^local function (?P<name>\w+)\((?:.* end|.*\n(?:(?: .*)?\n)*end)\n", re.MULTILINE)


def _expanded(text: str, included: set[str], clustered: bool) -> str:
    def include(line: re.Match[str]) -> str:
        if line[1] in included:
            return ""
        in_scope = included.copy() if line[0].startswith(" ") else included
        in_scope.add(line[1])
        return _expanded(_read("helpers", f"{line[1]}.lua", clustered=clustered), in_scope, clustered)

    return INCLUDE.sub(include, text)


def _named(word: re.Match[str], clustered: bool) -> str:
    name = word["name"]
    if clustered and name in _RQ_PREFIXES:
        return f"(PREFIX .. '{RQ_DEFAULT}')"
    if name in OWN:
        return f"(PREFIX .. '{OWN[name]}')" if word["length"] else f"PREFIX .. '{OWN[name]}'"
    return repr(_CONSTANTS[name]) if name in _CONSTANTS else name or word[0]


@cache
def _read(*path: str, clustered: bool) -> str:
    text = FOLDER.joinpath(*path).read_text("utf-8")
    return _WORD.sub(lambda word: (word["length"] or "") + _named(word, clustered), text)


@cache
def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", _COMMENT_OR_TEXT.sub("", code)))


def _assembled(name: str, *, clustered: bool) -> bytes:
    code = _expanded(_read(f"{name}.lua", clustered=clustered), set(), clustered)
    # Defining a function costs time in every run, so those that nothing further down names are left out.
    kept, named, end = list[str](), set[str](), len(code)
    for function in reversed(list(_FUNCTION.finditer(code))):
        kept.append(code[function.end() : end])
        named |= _words(kept[-1])
        if function["name"] in named:
            kept.append(function[0])
            named |= _words(function[0])
        end = function.start()
    code = code[:end] + "".join(reversed(kept))
    return f"local PREFIX = KEYS[1]\n{code}".encode()


def _registered(source: bytes) -> bytes:
    sha = sha1(source, usedforsecurity=False).hexdigest().encode()
    BY_SHA[sha] = source
    return sha


@cache
def cluster_shas() -> dict[str, bytes]:
    """There, RQ's keys depend on the namespace. Scripts of their own spare a single server the cost of that."""
    return {name: _registered(_assembled(name, clustered=True)) for name in SOURCES}


_NAMES = [file.name.removesuffix(".lua") for file in FOLDER.iterdir() if file.name.endswith(".lua")]
BY_SHA: dict[bytes, bytes] = {}
SOURCES = {name: _assembled(name, clustered=False) for name in _NAMES}
SHAS = {name: _registered(source) for name, source in SOURCES.items()}
