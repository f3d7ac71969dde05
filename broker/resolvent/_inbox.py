"""A process's one subscription: where outcomes arrive, and its sign of life."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import redis

from resolvent._link import Failure, Link, disconnect
from resolvent._server import Server
from resolvent._threads import guarded, join, log, now, spawn

PING_INTERVAL = 1.0


class Listener(Protocol):
    def subscribed(self) -> None:
        """Messages may have been missed until now."""

    def received(self, channel: bytes, message: bytes) -> None: ...

    def heard_until(self, moment: float | None) -> None:
        """Every eviction published before `moment` has been received; None when that is no longer known."""


class Inbox:
    def __init__(
        self,
        server: Server,
        link: Link,
        listener: Listener,
        *,
        channel: bytes,
        evictions: Callable[[], bytes | None],
    ) -> None:
        """`evictions` gives a second channel, once the process has a use for it."""
        self.watched = False  # whether scripts can count this subscription, and so may judge by it
        self._server = server
        self._link = link
        self._listener = listener
        self._channel = channel
        self._evictions = evictions
        self._connection: Any = server.connection()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._waiting: list[Callable[[], object]] | None = []
        self._closed = threading.Event()

    @property
    def ready(self) -> bool:
        return self._waiting is None

    def when_ready(self, action: Callable[[], object]) -> None:
        """Run `action` once the first try at subscribing is over, whatever came of it."""
        with self._lock:
            if self._waiting is not None and not self._closed.is_set():
                self._waiting.append(action)
                self._thread = self._thread or spawn("inbox", self._run)
                return
        action()

    def close(self) -> None:
        self._closed.set()
        self.disconnect()
        join(self._thread, 1)

    def disconnect(self) -> None:
        disconnect(self._connection)

    def _run(self) -> None:
        while not self._closed.is_set():
            pause = 0.1
            try:
                self._subscribe()
                self._listen()
            except redis.ResponseError:  # an ACL or a proxy: rechecks and the lease do the work alone
                pause = 10
            except Exception as error:
                log.debug("The inbox lost its connection: %s", self._server.explain(error))
            self.watched = False
            self.disconnect()
            self._listener.heard_until(None)
            self._release_waiting()
            self._closed.wait(pause)
        self._release_waiting()

    def _subscribe(self) -> None:
        self._connection.connect()
        self._connection.send_command("SUBSCRIBE", self._channel)
        self._connection.read_response()
        asked: list[Any] = [("PUBSUB", "NUMSUB", self._channel)] + [("INFO", "memory")] * (not self.ready)
        answered = threading.Event()

        def inspect(replies: list[Any]) -> None:
            self.watched = not isinstance(replies[0], Failure) and replies[0][1] > 0
            for info in replies[1:]:
                _warn_of_eviction(info)
            answered.set()

        self._link.send(asked, inspect, direct=True)
        answered.wait(3 * self._server.timeout)
        guarded(self._listener.subscribed)

    def _listen(self) -> None:
        connection = self._connection
        evictions: bytes | None = None
        asked: float | None = None  # when the unanswered PING or SUBSCRIBE was sent
        next_ping = now() + PING_INTERVAL
        while not self._closed.is_set():
            if asked is None:
                if not evictions and (evictions := self._evictions()):
                    asked = now()
                    connection.send_command("SUBSCRIBE", evictions)
                elif now() >= next_ping:
                    asked, next_ping = now(), now() + PING_INTERVAL
                    connection.send_command("PING")
                elif not self.ready:
                    self._release_waiting()
            if not connection.can_read(0.25):
                if asked is not None and now() - asked > self._server.timeout and not connection.can_read(0.1):
                    raise TimeoutError("no answer to PING")
                continue
            reply = connection.read_response()
            if reply[0] == b"message":
                guarded(self._listener.received, reply[1], reply[2])
            else:
                if evictions:
                    self._listener.heard_until(asked)
                asked = None

    def _release_waiting(self) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, None
        for action in waiting or ():
            guarded(action)


def _warn_of_eviction(info: object) -> None:
    with suppress(AttributeError, KeyError):  # INFO may be missing or forbidden
        fields = dict(line.partition(":")[::2] for line in info.decode().splitlines())  # type: ignore[attr-defined]
        if fields["maxmemory_policy"] != "noeviction" and fields["maxmemory"] != "0":
            log.warning(
                "Redis has maxmemory-policy %s, so under memory pressure it may drop locks and let a key "
                "resolve twice at once. Set it to noeviction.",
                fields["maxmemory_policy"],
            )
