"""A fakeredis whose time can be moved on, and a broker on it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from resolvent._api.broker import Broker
from resolvent._base.durations import milliseconds
from resolvent._base.extras import needs_extra
from resolvent._host.app import App
from resolvent._protocol.commands import Commands, Terms
from resolvent._protocol.layout import RQ_PREFIX
from resolvent._protocol.scripts import SOURCES


class _Clock:
    """Ahead of the machine's by `offset`. fakeredis has no such thing, so this stands in for three of its parts."""

    def __init__(self) -> None:
        with needs_extra("testing"):
            import fakeredis
            import lupa  # type: ignore[import-untyped]  # noqa: F401

        self.offset = 0.0
        self.lock = threading.RLock()  # the server's: while a thread holds it, only that one's commands run
        clock, server = self, fakeredis.FakeServer()
        server.lock = self.lock  # type: ignore[assignment]
        database: Any = server.dbs[0]
        database.condition = threading.Condition(self.lock)

        class Database(type(database)):  # type: ignore[misc]
            def __setattr__(self, name: str, value: Any) -> None:
                super().__setattr__(name, value + clock.offset if name == "time" else value)

        class Connection(fakeredis.FakeRedisConnection):
            def _connect(self) -> Any:
                socket: Any = super()._connect()
                socket.time = lambda: [b"%d" % part for part in divmod(int((time.time() + clock.offset) * 1e6), 10**6)]
                return socket

        database.__class__ = Database
        self.client = fakeredis.FakeRedis(server=server, connection_class=Connection)


_clocks: "WeakKeyDictionary[Broker, _Clock]" = WeakKeyDictionary()


@contextmanager
def faked(broker: Broker | None) -> Iterator[Broker]:
    client = (clock := _Clock()).client
    broker = broker or Broker(client)
    app, settings, outer = App(broker), broker._settings, _clocks.get(broker)
    previous, crossed = app.use(client), settings.errors_always_cross
    settings.errors_always_cross, _clocks[broker] = True, clock
    try:
        yield broker
    finally:
        app.use(previous)
        settings.errors_always_cross = crossed
        del _clocks[broker]
        if outer:
            _clocks[broker] = outer


def move_time(broker: Broker, duration: float) -> None:
    if not (clock := _clocks.get(broker)):
        raise ValueError("advance() moves only the time of a broker inside fake_broker() or its pytest fixtures.")
    engine = broker._source.connect()
    terms = engine.identity.terms()
    with clock.lock:
        _prolong_work(clock.client, engine.commands, terms, milliseconds(duration))
        clock.offset += duration
    engine.cache.evict()
    engine.holder.bring_deadlines_forward(duration)
    engine.flights.recheck()
    engine.sweeper.sweep()
    if engine.settings.has_limits:
        engine.timekeeper.look()


def _prolong_work(client: Any, commands: Commands, terms: Terms, by: int) -> None:
    """Holders, waiters and workers are taken to live through a jump, so nothing that they would tend expires in it."""
    layout, terms = commands.layout, terms._replace(lease=terms.lease + by)
    client.script_load(SOURCES["renew"])
    seconds, microseconds = client.time()
    now = seconds * 1000 + microseconds // 1000
    for name in map(bytes.decode, client.keys()):
        if name.startswith(layout["ATTEMPT"]):
            key = name.removeprefix(layout["ATTEMPT"])
            attempt_id, token = client.hmget(name, "id", "token")
            if token:
                client.execute_command(*commands.renew(key, attempt_id.decode(), token.decode(), terms))
            elif attempt_id:
                client.pexpireat(name, expires := client.hincrby(name, "expires", by))
                client.zadd(layout["ATTEMPTS"], {key: expires}, xx=True)
        elif name.startswith((layout["ORDER"], layout["WANTED"], RQ_PREFIX)) and (left := client.pttl(name)) > 0:
            client.pexpire(name, left + by)
            if name.startswith(layout["WANTED"]):
                for waiter, _ in client.zrangebyscore(name, now + 1, "+inf", withscores=True):
                    client.zincrby(name, by, waiter)
