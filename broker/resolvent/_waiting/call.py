"""One caller's interest in one key."""

import sys
from contextvars import copy_context
from dataclasses import dataclass
from enum import Enum, auto
from math import inf
from types import TracebackType
from typing import Any, NamedTuple, TypeAlias

from resolvent._base.drive import Errand, Port
from resolvent._base.durations import NEVER
from resolvent._base.threads import now
from resolvent._model.request import Request
from resolvent._model.scope import Lendable, Parent, scope
from resolvent._protocol.commands import JoinMode, Terms
from resolvent._protocol.outcomes import Outcome
from resolvent._values import failures


class Intent(Enum):
    GET = auto()
    REFRESH = auto()
    SUBMIT = auto()
    PEEK = auto()


class Phase(Enum):
    ACTIVE = auto()
    READING_STORED = auto()  # its attempt's value was too large for a message, and is to be read where it is stored
    FALLING_BACK = auto()  # its attempt has failed, and it looks for the last good value
    DETACHED = auto()  # the submitter has gone on; the call stays, to start over when an invalidated attempt ends
    SETTLED = auto()


# Looking a member up on its enum costs as much as a call, and a miss would do it twenty times.
GET, REFRESH, SUBMIT, PEEK = Intent
ACTIVE, READING_STORED, FALLING_BACK, DETACHED, SETTLED = Phase

MOVES = {
    ACTIVE: {READING_STORED, FALLING_BACK, DETACHED, SETTLED},
    READING_STORED: {FALLING_BACK, SETTLED},
    FALLING_BACK: {SETTLED},
    DETACHED: {SETTLED},
    SETTLED: set(),
}
_ANSWERED = (DETACHED, SETTLED)


class Value(NamedTuple):
    payload: bytes
    hit: bool = False  # it was stored before the call came
    origin: str = ""  # of a stream: the id that its cursors name. A reader of that attempt may get no payload.


class Failed(NamedTuple):
    cause: Exception | Outcome  # an outcome holds another process's exception, still encoded
    fresh: int = NEVER  # of what the failure rested on
    traceback: TracebackType | None = None  # as it was before any waiter raised the exception

    def error(self) -> Exception:
        """Call on the caller's thread: rebuilding a remote exception may run its class's code."""
        if isinstance(outcome := self.cause, Outcome):
            return failures.decode(outcome.payload or b"", outcome.key, outcome.id)
        return outcome.with_traceback(self.traceback)


class Absent(NamedTuple):
    """A peek found nothing, or a submit is done."""


Answer: TypeAlias = Value | Failed | Absent
ABSENT = Absent()


@dataclass(slots=True)
class Dependency:
    """What ties a call to the run that makes it."""

    parent: Parent
    linked: bool  # Redis records the wait
    binds: bool  # and that the parent's value is built on this one
    permit: Lendable | None = None
    lending: bool = False  # the parent has lent its slot
    lending_permit: bool = False

    @classmethod
    def of(cls, request: Request, namespace: str) -> "Dependency | None":
        """For a call made in this context."""
        if not (current := scope.get()) or not (parent := current.run).active:
            return None
        linked = parent.namespace == namespace
        binds = linked and current.tracked and request.spec.ttl > 0 and not parent.once
        return cls(parent, linked, binds and not parent.resolves(request.key), current.permit)


@dataclass(slots=True)
class Reading:
    """What makes a call a reader's."""

    resumes: str = ""  # the attempt that its cursor names
    pinned: bool = False  # it has had a chunk, so no other attempt will do; set by the reader's own thread
    attempt_id: str = ""  # whose chunks it may read
    feed: Any = None  # those chunks


class Call:
    """Make it in the caller's context. It has its `answer` when its port is given it."""

    phase = ACTIVE
    answer: Answer = ABSENT
    flight: Any = None  # that it is in
    run: Errand | None = None  # that it started
    reading: Reading | None = None
    terms: Terms | None = None  # on which it last offered to hold an attempt

    # Facts that it learns as it goes, each independent of the others.
    has_seen_attempt = False  # in a read that was sent after it began
    came_in_time = False  # before the attempt's deadline
    has_waited = False  # for any attempt, so that its value is no hit
    first_seen = ""  # the first attempt that it saw; any other began after it did
    submitted_to = ""  # the attempt that it saw while that was not yet cancelled, whose cancel it therefore shares
    timed_out = ""  # the attempt whose deadline failed it, and which may still be running
    losses = 0.0  # after which it has started over
    refusal = b""  # by a worker of release 0.1.0, after which it has started over
    refusals = 0
    is_impatient = False  # its wait is over, and it stays only for a first answer

    def __init__(
        self,
        request: Request,
        intent: Intent,
        port: Port,
        dependency: Dependency | None = None,
        *,
        wait: float = inf,
        inline: bool = False,
    ) -> None:
        """`inline` offers the calling thread for the resolver."""
        self.request = request
        self.intent = intent
        self.port = port
        self.dependency = dependency
        self.wait = wait
        self.began = now()
        self.context = copy_context()
        self.stale = request.spec.stale_ms  # for how long past its ttl it takes a value
        self.inline = inline and request.spec.timeout == inf and not request.spec.is_async
        if dependency and self.inline:
            self.inline = not _stack_is_deep()

    def move(self, phase: Phase) -> None:
        assert phase is self.phase or phase in MOVES[self.phase], (self.phase, phase)
        self.phase = phase

    @property
    def answered(self) -> bool:
        """Whether its caller has been woken, or has gone."""
        return self.phase in _ANSWERED

    @property
    def mode(self) -> JoinMode:
        """What it asks of Redis now."""
        if self.intent is PEEK or self.phase is FALLING_BACK:
            return "look"
        return "refresh" if self.intent is REFRESH and self.phase is not READING_STORED else "get"

    @property
    def can_start(self) -> bool:
        return self.request.can_start and not (self.reading and self.reading.resumes)

    @property
    def pinned(self) -> bool:
        return self.reading is not None and self.reading.pinned

    @property
    def depth(self) -> int:
        return self.dependency.parent.depth + 1 if self.dependency else 1


def _stack_is_deep() -> bool:
    """A long chain of dependencies goes on in a new thread rather than into a RecursionError."""
    try:
        sys._getframe(sys.getrecursionlimit() // 3)
    except ValueError:
        return False
    return True
