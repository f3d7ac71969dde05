"""GETs to a distant server, written while earlier ones are still on their way.

The sender waits for one pipeline's replies before it writes the next, which doubles the time of a hit where a round
trip is long. Whatever is out of the ordinary here is left to the sender: an error, or a reply that is late.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from typing import Any

from resolvent._base.threads import guarded, join, now, spawn
from resolvent._transport.posts import Post
from resolvent._transport.wires import Wires

_FAR, _EVIDENCE = 0.004, 8  # a server is distant after so many round trips, if none has been quicker than this
_POLL = 0.001  # for new posts, while a reply is awaited
_PATIENCE = 0.25  # with a reply
_LINGER = 0.5  # of the thread and its connection, with nothing left to do
_REST = 5.0  # after anything has gone wrong


class DistantReads:
    def __init__(self, wires: Wires, hand_back: Callable[[Post], object]) -> None:
        self._wires = wires
        self._hand_back = hand_back
        self._trips, self.quickest = 0, inf
        self._rests_until = 0.0
        self._late_at = -inf  # the reply that is awaited; until the connection is open, any would be late
        self._posts: SimpleQueue[Post | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def note_round_trip(self, duration: float) -> None:
        self._trips, self.quickest = self._trips + 1, min(self.quickest, duration)

    def take(self, post: Post, *, crowded: bool) -> bool:
        """False if it is for the sender. Only if that is busy, or `crowded`, is a connection worth opening."""
        if self.quickest < _FAR or self._trips < _EVIDENCE or [command[0] for command in post.commands] != [b"GET"]:
            return False
        with self._lock:
            if crowded and not self._thread and self._rests_until <= post.time:
                try:
                    self._thread = spawn("distant", self._serve)
                except RuntimeError:  # no thread is to be had
                    self._rests_until = now() + _REST
            if taken := bool(self._thread) and self._rests_until <= post.time < self._late_at:
                self._posts.put(post)
        return taken

    def close(self, timeout: float) -> None:
        with self._lock:
            self._rests_until = inf
            self._posts.put(None)
        join(self._thread, timeout)

    def _serve(self) -> None:
        connection, unanswered = self._wires.new(), deque[Post]()
        try:
            sound = self._wires.open(connection) and self._read(connection, unanswered)
        except Exception:  # the sender will meet it too, and knows what to do
            sound = False
        with self._lock:
            self._thread, self._late_at = None, -inf
            self._rests_until = max(self._rests_until, 0 if sound else now() + _REST)
            unanswered += self._posted(0)
        self._wires.discard(connection)
        for post in unanswered:
            self._hand_back(post)

    def _read(self, connection: Any, unanswered: deque[Post]) -> bool:
        """True once there is nothing left to do."""
        self._late_at = inf
        while (fresh := self._posted(0 if unanswered else _LINGER)) or unanswered:
            unanswered += fresh
            self._late_at = unanswered[0].time + _PATIENCE + 4 * self.quickest
            if now() > self._late_at or not self._wires.is_open(connection):
                return False
            if fresh:
                connection.send_packed_command([b"".join(post.packed for post in fresh)], False)
            wait = _POLL
            while unanswered and connection.can_read(wait):
                reply, wait = connection.read_response(), 0
                if then := unanswered.popleft().then:
                    guarded(then, [reply])
            if not unanswered:
                self._late_at = inf
        return True

    def _posted(self, wait: float) -> list[Post]:
        posts: list[Post] = []
        with suppress(Empty):
            while post := self._posts.get(timeout=0 if posts or self._rests_until == inf else wait):
                posts.append(post)
        return posts
