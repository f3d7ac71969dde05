"""status, inspect, invalidate, cancel, release and health."""

import json
import os
import signal
import sys

import pytest

from resolvent import AttemptCancelledError, AttemptLostError, ResolutionTimeoutError, current_attempt
from resolvent._host import admin
from resolvent.testing import in_process_worker
from tests.support import PATIENCE, Events, Gate, background, eventually

NASTY = "[red]x[/bold]\x1b]0;title\x07\x9b2J\u202e"


@pytest.fixture
def data(cli, real):
    return lambda *args: json.loads(cli(real.url, *args, "--json").stdout)


def test_status_shows_attempts_by_state_queues_and_workers(real, cli, data):
    broker, other, gate = real.broker(), real.broker(), Gate()
    work = broker.resolver(ttl=60, timeout=600, queue="served", name="work")(lambda n: gate())
    idle = broker.resolver(ttl=60, timeout=None, queue="unserved", name="idle")(lambda n: n)
    late = broker.resolver(ttl=60, timeout=0.01, name="late")(lambda: gate())
    joined = Events(other)
    with in_process_worker(broker, ["served"], concurrency=4):
        idle.at(1).submit(), idle.at(2).submit(), work.at(1).submit()
        with pytest.raises(ResolutionTimeoutError):
            late()
        gate.entered(2)
        waiter = background(other.resolver(ttl=60, name="work")(lambda n: None), 1)
        joined.reach("joined")
        eventually(lambda: data("status")["workers"][0]["running"] == 1 and late.at().status().state == "overrun")
        status, text, short = data("status"), cli(real.url, "status").output, data("status", "--limit", "1")
        elsewhere = data("status", "--namespace", "elsewhere")
        gate.open()
        waiter.result(PATIENCE)

    assert status["counts"] == short["counts"] == {"overrun": 1, "running": 1, "queued": 2, "unread": 0}
    overrun, running, queued, _ = status["attempts"]
    assert [row["resolver"] for row in status["attempts"]] == ["late", "work", "idle", "idle"]
    assert overrun["remaining"] <= 0 < overrun["age"]
    assert (running["key"], running["waiting_processes"]) == (work.at(1).key, 2)
    assert running["age"] + running["remaining"] == pytest.approx(600)
    assert f":{os.getpid()}:" in running["holder"]
    assert (queued["holder"], queued["remaining"], queued["queue"]) == (None, None, "unserved")
    assert [tuple(row.values()) for row in status["queues"]] == [("served", 0, 1), ("unserved", 2, 0)]
    assert [(row["pid"], row["queues"]) for row in status["workers"]] == [(os.getpid(), ["served"])]
    assert (len(short["attempts"]), elsewhere["attempts"]) == (1, [])
    for part in ("1 overrun, 1 running, 2 queued", running["key"], running["holder"], "on unserved", "1 of 4"):
        assert part in text


def test_status_shows_limits_and_the_attempts_that_they_hold_up(real, cli, data, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    broker, gate = real.broker(), Gate()
    provider = broker.limit("provider", concurrency=1, rate=10, per=1e6)
    flaky = broker.limit("flaky", trip_after=1, cool_down=600)
    work = broker.resolver(ttl=60, name="work", limits=[provider.using(cost=3)])(lambda n: gate())
    with pytest.raises(ZeroDivisionError):
        broker.resolver(ttl=60, name="fails", limits=[flaky])(lambda: 1 / 0)()
    broker.resolver(ttl=60, name="spends", limits=[broker.limit("spent", rate=1, per=1e6)])(lambda: 1)()
    calls = [background(work, n) for n in range(3)]
    eventually(lambda: provider.status().parked == 2)
    text = " ".join(cli(real.url, "status").output.split())
    assert "provider 1 of 1 2 7 of 10 full" in text and "spent 0 0 0 of 1 full" in text
    provider.pause(600)
    status, lines = data("status"), [" ".join(line.split()) for line in cli(real.url, "status").output.splitlines()]
    provider.resume()
    gate.open()
    assert sorted(call.result(PATIENCE) for call in calls) == [1, 2, 3]

    states = [(row["state"], row["parked"]) for row in status["attempts"]]
    assert states == [("running", False), ("queued", True), ("queued", True)]
    tripped, busy, _ = status["limits"]
    assert (tripped["name"], tripped["breaker"], tripped["failures"]) == ("flaky", "open", 1)
    assert (busy["in_use"], busy["concurrency"], busy["parked"], round(busy["available"])) == (1, 1, 2, 7)
    for start, count in (
        ("provider 1 of 1 2 7 of 10 paused for", 1),
        ("flaky 0 0 - tripped", 1),
        ("queued, parked", 2),
    ):
        assert sum(line.startswith(start) for line in lines) == count, lines
    assert data("status", "--namespace", "elsewhere")["limits"] == []


def test_cancel_ends_a_queued_attempt_and_interrupts_a_running_one(real, cli, data):
    broker, events = real.broker(), []
    broker.on_event(lambda event: events.append(event.kind))
    idle = broker.resolver(ttl=60, timeout=600, queue="unserved", name="idle")(lambda: 1).at()
    busy = broker.resolver(ttl=60, name="busy")(lambda: current_attempt().sleep(600)).at()
    idle.submit()
    call = background(busy.get)
    eventually(lambda: "started" in events)

    assert data("cancel", idle.key) == {"key": idle.key, "cancelled": True}
    assert (idle.status().state, real.redis.llen("rq:queue:unserved")) == ("absent", 0)
    assert "AttemptCancelledError" in cli(real.url, "inspect", idle.key).output
    assert "Cancelled" in cli(real.url, "cancel", busy.key).output
    assert isinstance(call.exception(PATIENCE), AttemptCancelledError)
    eventually(lambda: busy.status().state == "absent")

    again = cli(real.url, "cancel", busy.key)
    assert again.exit_code == 0 and "no attempt" in again.output
    assert data("cancel", busy.key)["cancelled"] is False
    assert cli(real.url, "cancel", "no key").exit_code == 2


def test_status_counts_the_attempts_that_it_does_not_read(real, data, monkeypatch):
    monkeypatch.setattr(admin, "MAX_ATTEMPTS", 250)
    idle = real.broker().resolver(ttl=60, timeout=600, queue="q", name="idle")(lambda n: n)
    for n in range(300):
        idle.at(n).submit()
    assert data("status")["counts"] == {"overrun": 0, "running": 0, "queued": 250, "unread": 50}


def test_status_reads_no_stored_values(own_server, cli):
    backend = own_server()
    backend.redis.eval("for n = 1, 50000 do redis.call('SET', 'resolvent:{default}:v:price:' .. n, n) end", 0)
    backend.redis.config_resetstat()
    assert cli(backend.url, "status").exit_code == 0
    commands = backend.redis.info("commandstats")
    backend.redis.flushall()
    assert sum(stats["calls"] for stats in commands.values()) < 50
    assert not {"cmdstat_scan", "cmdstat_keys"} & commands.keys()


def test_status_watch_rides_out_an_outage_and_ends_on_ctrl_c(own_server, launch):
    backend = own_server()
    watch = launch("resolvent", "status", "--watch", "--json", RESOLVENT_URL=backend.url)
    eventually(lambda: '"counts"' in watch.output())
    backend.server.stop()
    eventually(lambda: '"error"' in watch.output())
    backend.server.start()
    eventually(lambda: '"counts"' in watch.output().rpartition('"error"')[2])
    watch.send_signal(signal.SIGINT)
    assert watch.wait(PATIENCE) == 0
    assert json.loads(watch.output().splitlines()[-1])["attempts"] == []


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_text_from_redis_is_printed_as_text(real, cli, monkeypatch, terminal):
    for name, value in {"TTY_COMPATIBLE": terminal, "COLUMNS": "400"}.items():
        monkeypatch.setenv(name, value)
    broker, prefix = real.broker(), "resolvent:{default}:"
    idle = broker.resolver(ttl=60, timeout=600, queue="q", name="idle")(lambda: 1).at()
    idle.submit()
    real.redis.hset(f"{prefix}a:{idle.key}", "queue", NASTY)
    real.redis.pipeline().sadd(f"{prefix}p:{idle.key}", NASTY).expire(f"{prefix}p:{idle.key}", 60).execute()
    real.redis.sadd("rq:queues", f"rq:queue:{NASTY}".encode() + b"\xff")
    real.redis.sadd("rq:workers", "rq:worker:w", "rq:worker:expired")
    real.redis.hset("rq:worker:w", mapping=dict.fromkeys(("hostname", "pid", "state", "queues"), NASTY))

    for command, places in ((["status"], 5), (["inspect", idle.key], 2)):
        text = cli(real.url, *command).output
        assert text.count(r"[red]x[/bold]\x1b]0;title\x07\x9b2J\u202e") == places
        assert not {"\x07", "\x9b", "\u202e"} & set(text + cli(real.url, *command, "--json").output)


def diamond(broker):
    base = broker.resolver(ttl=None, name="base")(lambda: 1)
    side = broker.resolver(ttl=600, name="side")(lambda n: base() + n)
    top = broker.resolver(ttl=600, name="top")(lambda: side(1) + side(2))
    assert top() == 5
    return base.at(), side.at(1), side.at(2), top.at()


def test_inspect_shows_a_key_with_its_dependency_tree(real, cli, data):
    base, left, right, top = (resolution.key for resolution in diamond(real.broker()))
    seen = data("inspect", top)
    assert (seen["state"], seen["dependencies"]) == ("resolved", sorted([left, right]))
    assert {key: each["dependencies"] for key, each in seen["tree"].items()} == {left: [base], right: [base], base: []}
    assert data("inspect", base)["dependents"] == sorted([left, right])
    assert cli(real.url, "inspect", top).output.splitlines()[-4:] == [
        f"├── {min(left, right)} resolved",
        f"│   └── {base} resolved",
        f"└── {max(left, right)} resolved",
        f"    └── {base} (shown above)",
    ]
    assert cli(real.url, "inspect", top, "--limit", "2").output.count("not read") == 2
    assert data("inspect", "nothing:" + "0" * 32)["state"] == "absent"


def test_invalidate_takes_a_key_or_a_whole_resolver_and_their_dependents(real, cli, data):
    _, left, _, top = resolutions = diamond(real.broker())
    assert data("invalidate", left.key) == {"key": left.key}
    assert [each.peek() for each in resolutions] == [1, None, 3, None]
    top.get()
    assert data("invalidate", "--all", "side") == {"resolver": "side"}
    assert [each.peek() for each in resolutions] == [1, None, None, None]
    assert "must be a resolver's full name" in cli(real.url, "invalidate", "--all", "ide").output


def test_an_app_gives_the_namespace_and_spells_keys(real, data, write_app, tmp_path, monkeypatch):
    write_app("""
        import resolvent
        broker = resolvent.Broker(namespace="shop")

        @broker.resolver(ttl=60)
        def shift(n: int) -> int: ...
    """)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("RESOLVENT_URL", real.url)
    monkeypatch.setenv("RESOLVENT_APP", "app:broker")
    shift = real.broker(namespace="shop").resolver(ttl=60, name="app.shift")(lambda n: n + 1)
    shift(-5), shift(7)
    try:
        assert data("inspect", "shift", "-5")["state"] == "resolved"
        assert data("inspect", "shift", "-5", "--namespace", "other")["state"] == "absent"
        assert data("invalidate", "shift", "-5") == {"key": shift.at(-5).key}
        assert (shift.at(-5).peek(), shift.at(7).peek()) == (None, 8)
        assert data("invalidate", "shift", "--all") == {"resolver": "app.shift"}
        assert shift.at(7).peek() is None
    finally:
        sys.modules.pop("app", None)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("inspect price A-1", "--app"),
        ("release price", "whole key"),
        ("invalidate --all price A-1", "name alone"),
        ("invalidate --all price:" + "0" * 32, "name alone"),
        ("status --namespace {x}", "braces"),
    ],
)
def test_wrong_usage_names_its_cause(real, cli, command, cause):
    result = cli(real.url, *command.split())
    assert result.exit_code == 2
    assert cause in result.stderr


def test_release_asks_for_force_while_the_holder_lives_and_then_fences_it(real, cli, data):
    holder, other, gate = real.broker(), real.broker(), Gate()
    stuck = holder.resolver(ttl=60, name="stuck")(lambda: gate() and "old").at()
    again, events = other.resolver(ttl=60, name="stuck")(lambda: "new"), Events(other)
    stuck.submit()
    gate.entered()
    waiter = background(again)
    events.reach("joined")

    refused = cli(real.url, "release", stuck.key)
    assert (refused.exit_code, stuck.status().state) == (1, "running")
    assert "--force" in refused.output
    assert data("release", stuck.key, "--force")["result"] == "released"
    assert isinstance(waiter.exception(PATIENCE), AttemptLostError)
    assert again() == "new"
    gate.open()
    holder.close()
    assert again() == "new"
    assert data("release", stuck.key)["result"] == "absent"


def test_release_needs_no_force_for_a_dead_holder_and_tells_of_the_mark(real, cli):
    child = real.child("""
        import resolvent
        broker = resolvent.Broker(lost_after=600)
        broker.resolver(ttl=60, name="pay", once=True)(lambda: input(resolvent.current_attempt().key + "\\n"))()
    """)
    key = child.line()
    child.kill()
    eventually(lambda: not real.subscriptions())
    result = cli(real.url, "release", key)
    assert result.exit_code == 0
    assert "Released" in result.output and "until you invalidate" in result.output
    assert "marked" in cli(real.url, "inspect", key).output


def test_health_can_require_a_worker(real, cli, data):
    real.redis.sadd("rq:workers", "rq:worker:w")
    real.redis.hset("rq:worker:w", mapping={"hostname": "another-host", "queues": "far"})

    def statuses():
        checks = ("", "--queue far", "--worker", "--queue near", "--worker --queue far")
        return [cli(real.url, "health", *check.split()).exit_code for check in checks]

    assert statuses() == [0, 0, 1, 1, 1]
    assert data("health", "--queue", "near") == {"healthy": False, "problems": ["No worker serves the queue 'near'."]}
    with in_process_worker(real.broker(), ["near"]):
        assert statuses() == [0, 0, 0, 0, 1]


def test_health_fails_on_a_server_that_is_full_a_replica_or_down(own_server, cli):
    backend, master = own_server(), own_server()

    def fails(cause):
        result = cli(backend.url, "health")
        return result.exit_code == 1 and cause in result.output

    backend.redis.config_set("maxmemory", 1)
    assert fails("maxmemory")
    backend.redis.config_set("maxmemory", 0)
    backend.redis.replicaof("127.0.0.1", master.server.port)
    assert fails("read only replica")
    backend.server.stop()
    assert fails("unavailable")
    assert cli(backend.url, "status").exit_code == 1
