"""Commands to Redis, over a handful of connections however many callers there are.

A thread that may block uses a free connection itself, which is quickest. Everything else is posted to the
sender, a thread that pipelines whatever has queued up. So that a large value on a slow link holds up no heartbeat,
two more senders come and go: one for large posts, and one that relieves the first while it waits for a long reply.
"""

import threading
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

from hiredis import pack_command

from resolvent._base.threads import Clock, guarded, join, now, spawn
from resolvent._protocol.commands import Command
from resolvent._protocol.failure import CLOSED, Failure
from resolvent._protocol.sender import Then
from resolvent._transport.aio import LoopWire
from resolvent._transport.distant import DistantReads
from resolvent._transport.posts import Post
from resolvent._transport.server import Server
from resolvent._transport.wires import Wires, is_large

_DIRECT_CONNECTIONS = 2
_PIPELINE = 2000  # commands
_BACKLOG = 8  # of posts, which short pipelines would never work off
_RELIEVE_AFTER = 0.25
_LINGER = 0.5  # of the sender of large posts, with nothing left to do
_RETRY = 0.1
_NEAR = 0.001  # the quickest round trip, which may well include a script's time


_Posts: TypeAlias = SimpleQueue[Post | None]


class Link:
    """Every command must be safe to send twice: after a broken connection it is sent again, once."""

    def __init__(self, server: Server, clock: Clock, *, persistence: float) -> None:
        """`persistence` is for how long `send_until_answered` tries."""
        self.wires = Wires(server)
        self._timeout = server.timeout
        self._clock = clock
        self._persistence = persistence
        self._free = [self.wires.new() for _ in range(_DIRECT_CONNECTIONS)]
        self.on_loop = LoopWire(self.wires, self._free)
        self._distant = DistantReads(self.wires, self._post)
        self._relief = self.wires.new()
        self._small: _Posts = SimpleQueue()
        self._large: _Posts = SimpleQueue()
        self._lock = threading.Lock()
        self._closed = False
        self._waiting_since = inf  # the first sender, for Redis
        self._senders: dict[str, threading.Thread] = {}
        with self._lock:
            self._start("sender", self._small)

    @property
    def is_near(self) -> bool:
        return self._distant.quickest < _NEAR

    def try_now(self, commands: Sequence[Command]) -> list[Any] | None:
        """The replies, or None if no connection is free."""
        try:
            connection = self._free.pop()
        except IndexError:
            return None
        try:
            return self.wires.exchange(connection, commands, b"".join(map(pack_command, commands)))  # type: ignore[arg-type]
        except BaseException:
            self.wires.drop(connection)  # its next reply would be somebody else's
            raise
        finally:
            self._free.append(connection)

    def send(
        self, commands: Sequence[Command], then: Then | None = None, *, direct: bool = False, prompt: bool = False
    ) -> None:
        """Call `then` with a reply or a Failure for each command. Only `direct` may block."""
        replies = self.try_now(commands) if direct and commands else None
        if replies is None:
            packed = b"".join(map(pack_command, commands))  # type: ignore[arg-type]
            post = Post(commands, packed, then, now(), prompt and self.is_near)
            if not self._distant.take(post, crowded=self._waiting_since < inf):
                self._post(post)
        elif then:
            then(replies)

    def _post(self, post: Post) -> None:
        with self._lock:
            if not self._closed or threading.current_thread() in self._senders.values():
                if is_large(post.commands, post.packed):
                    self._start("bulk", self._large)
                    self._large.put(post)
                else:
                    self._small.put(post)
                    if post.time > self._waiting_since + _RELIEVE_AFTER or self._closed:
                        self._start("relief" if "sender" in self._senders else "sender", self._small)
                return
        if post.then:
            post.then([CLOSED] * len(post.commands))

    def soon(self, action: Callable[[], object]) -> None:
        """Have the sender call it, where no Ctrl-C cuts it short; once that is closed, this thread."""
        self.send((), lambda _: action())

    def soon_if_open(self, action: Callable[[], object]) -> None:
        """This takes no lock, so a finalizer may use it."""
        self._small.put(Post((), b"", lambda _: action(), now()))

    def send_until_answered(
        self,
        commands: Sequence[Command],
        then: Then | None = None,
        *,
        delayed: Callable[[], object] | None = None,
        direct: bool = False,
        prompt: bool = False,
    ) -> None:
        """Or until it no longer matters. `delayed` is called if the first try fails."""
        insist = partial(self._insist, commands, then, delayed, now() + self._persistence)
        self.send(commands, insist, direct=direct, prompt=prompt)

    async def send_on_loop(self, command: Command, then: Then) -> None:
        by_sender = partial(self.send_until_answered, [command], then, prompt=True)
        try:
            reply = await self.on_loop.ask(command)
        except CancelledError:
            by_sender()
            raise
        if reply is False:
            by_sender()
        else:
            then([reply])

    def _insist(
        self,
        commands: Sequence[Command],
        then: Then | None,
        delayed: Callable[[], object] | None,
        until: float,
        replies: list[Any],
    ) -> None:
        for reply in replies:
            if type(reply) is Failure and reply.may_pass and now() < until:
                if delayed:
                    delayed()
                again = partial(self._insist, commands, then, None, until)
                self._clock.at(now() + _RETRY, partial(self.send, commands, again))
                return
        if then:
            then(replies)

    def tick(self) -> None:
        """Call it regularly."""
        self.wires.follow_credentials()
        with self._lock:
            if self._is_held_up() and not self._small.empty():
                self._start("relief", self._small)
            elif not self._is_held_up() and "relief" not in self._senders:
                self.wires.rest(self._relief)

    def close(self, timeout: float) -> None:
        """Send what was posted, and what its replies lead to, for at most `timeout`."""
        until = now() + timeout
        self._distant.close(timeout)
        with self._lock:
            self._closed = True
            for posts in (self._small, self._large):
                posts.put(None)
        while now() < until and (senders := set(self._senders.copy().values()) - {threading.current_thread()}):
            join(senders.pop(), until - now())
        self._persistence = 0
        self.on_loop.close()
        self.wires.drop_all()

    def _start(self, name: str, posts: _Posts) -> None:
        """Call it under the lock."""
        if name not in self._senders:
            self._senders[name] = spawn(name, self._serve, name, posts)

    def _serve(self, name: str, posts: _Posts) -> None:
        """The relief stays no longer than it must, since posts keep their order only on one connection."""
        first, relief = name == "sender", name == "relief"
        connection = self._relief if relief else self.wires.new()
        while True:
            try:
                post = posts.get(not (self._closed or relief), None if first else _LINGER)
            except Empty:
                post = None
            if post:
                self._send_batch(connection, post, posts, first=first)
                if not relief or self._is_held_up():
                    continue
            with self._lock:
                if posts.empty() or (relief and "sender" in self._senders):
                    del self._senders[name]
                    if self._closed:
                        posts.put(None)  # for the other sender of these posts
                    break
        if not relief:
            self.wires.discard(connection)

    def _is_held_up(self) -> bool:
        return now() > self._waiting_since + _RELIEVE_AFTER

    def _send_batch(self, connection: Any, post: Post | None, posts: _Posts, *, first: bool) -> None:
        batch: list[Post] = []
        commands: list[Command] = []
        while post:
            if (silence := self.wires.silence) and post.time < silence.time - self._timeout / 2:
                # It has waited long, and Redis was silent meanwhile. Its own turn would take a whole timeout more.
                if post.then:
                    guarded(post.then, [silence.failure] * len(post.commands))
            else:
                batch.append(post)
                commands += post.commands
            hurries = post.prompt and posts.qsize() < _BACKLOG
            if len(commands) >= _PIPELINE or hurries or posts is self._large or posts.empty():
                break
            try:
                post = posts.get_nowait()
            except Empty:  # the other sender was quicker
                break
        if first:
            self._waiting_since = now()
        try:
            replies = (
                self.wires.exchange(connection, commands, b"".join([post.packed for post in batch])) if commands else []
            )
        except Exception as error:
            self.wires.drop(connection)
            replies = [self.wires.failure(error, uncertain=True)] * len(commands)
        if first:
            if commands:
                self._distant.note_round_trip(now() - self._waiting_since)
            self._waiting_since = inf
        start = 0
        for sent, _, then, _, _ in batch:
            if then:
                guarded(then, replies[start : start + len(sent)])
            start += len(sent)
