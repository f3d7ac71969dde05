"""The chunks of an attempt, as this process has them. Each is fetched once, however many read it."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from resolvent._base.drive import Port, complete
from resolvent._protocol.commands import Commands
from resolvent._protocol.failure import Failure
from resolvent._protocol.sender import Sender
from resolvent._values.codec import intact

_PAGE = 5000  # chunks in a fetch


class Feed:
    """`chunks` only ever grows, so readers take no lock. It lives as long as they or the attempt's run keep it."""

    def __init__(self, attempt_id: str, commands: Commands, sender: Sender) -> None:
        self.id = attempt_id
        self.chunks: list[bytes] = []
        self.behind = False  # Redis may have more than this
        self.broken = False  # the last fetch failed, or found the chunks gone
        self.opened = False  # it is told of new chunks, and has asked for the earlier ones
        self.last_decoded: tuple[bytes | None, object] = None, None
        self._commands = commands
        self._sender = sender
        self._lock = threading.Lock()
        self._doubts = 0  # how often it has been found behind
        self._fetching = False
        self._ports: set[Port] = set()
        self._futures: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = defaultdict(list)

    def watch(self, port: Port) -> None:
        """It gets an item at the next change."""
        with self._lock:
            self._ports.add(port)

    def change(self, loop: asyncio.AbstractEventLoop) -> "asyncio.Future[None]":
        """As `watch`, and cheaper."""
        future = loop.create_future()
        with self._lock:
            self._futures[loop].append(future)
        return future

    def unwatch(self, port: Port) -> None:
        """It takes no lock, since a finalizer may lead here."""
        self._ports.discard(port)

    def extend(self, first: int, chunks: Sequence[bytes]) -> None:
        """With no chunks, it says that there are `first` of them."""
        with self._lock:
            gap = first > len(self.chunks)
            if not gap:
                self.chunks += chunks[len(self.chunks) - first :]
        if gap:
            self.doubt()
            self.fetch()
        elif chunks:
            self._tell()

    def doubt(self) -> None:
        """It is behind until a fetch that is sent after this has come to the end."""
        with self._lock:
            self._doubts += 1
            self.behind = True

    def fetch(self) -> None:
        if self.behind:
            self._sender.soon(self._fetch)

    def _fetch(self) -> None:
        with self._lock:
            if self._fetching or not self.behind:
                return
            self._fetching, first, doubts = True, len(self.chunks), self._doubts
        commands = [self._commands.chunks(self.id, first, _PAGE), self._commands.has_chunks(self.id)]
        self._sender.send(commands, partial(self._fetched, first, doubts))

    def _fetched(self, first: int, doubts: int, replies: list[Any]) -> None:
        page, exists = replies
        sound = not isinstance(page, Failure) and all(map(intact, page))
        with self._lock:
            if sound:
                self.chunks += page[len(self.chunks) - first :]
            self.broken = not sound or exists != 1
            self.behind = doubts != self._doubts or (sound and len(page) == _PAGE)
            self._fetching = False
        self.fetch()
        self._tell()

    def _tell(self) -> None:
        with self._lock:
            ports, self._ports = self._ports, set()
            futures, self._futures = self._futures, defaultdict(list)
        for loop, its_futures in futures.items():
            complete(loop, its_futures)
        for port in list(ports):
            port.put(self)


class Feeds:
    def __init__(self, commands: Commands, sender: Sender) -> None:
        self._commands = commands
        self._sender = sender
        self._lock = threading.Lock()
        self._feeds: WeakValueDictionary[str, Feed] = WeakValueDictionary()

    def of(self, attempt_id: str) -> Feed:
        with self._lock:
            if (feed := self._feeds.get(attempt_id)) is None:
                feed = self._feeds[attempt_id] = Feed(attempt_id, self._commands, self._sender)
            return feed

    def extend(self, attempt_id: str, first: int, chunks: Sequence[bytes] = ()) -> None:
        """Unless nobody here reads that attempt."""
        if (feed := self._feeds.get(attempt_id)) and all(map(intact, chunks)):
            feed.extend(first, chunks)
