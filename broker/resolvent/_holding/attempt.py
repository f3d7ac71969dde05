"""What a resolver sees of its own attempt."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Any, Protocol

from resolvent._base import durations
from resolvent._base.durations import Duration
from resolvent._base.signals import NotAFailure
from resolvent._base.threads import now
from resolvent._holding.run import Run
from resolvent._model.limits import checked_amount
from resolvent._model.scope import Scope, scope
from resolvent._model.tags import MOST_TAGS, tag_keys

_LONGEST_MESSAGE = 1000


class _Named(Protocol):
    @property
    def name(self) -> str: ...


class Attempt:
    """The running attempt. In a batch resolver it stands for the attempts of all the items."""

    __slots__ = ("_run",)

    def __init__(self, run: Run) -> None:
        self._run = run

    def __repr__(self) -> str:
        return f"<Attempt {self.id} of {self.key}>"

    @property
    def id(self) -> str:
        return self._run.held[0].id

    @property
    def key(self) -> str:
        return self._run.held[0].key

    @property
    def fence(self) -> int:
        """Higher than that of every earlier attempt in the namespace. It needs 64 bits."""
        return max(held.fence for held in self._run.held)

    @property
    def remaining(self) -> float | None:
        """Seconds until the deadline, never below 0; None without one."""
        return None if self._run.deadline == inf else max(0.0, self._run.deadline - now())

    @property
    def interrupted(self) -> bool:
        """Whether the resolver has been asked to stop."""
        return self._run.interruption is not None

    @property
    def previous(self) -> Any:
        """The value that this attempt replaces, or None if Redis has none. In a batch, a list of those."""
        values = self._run.previous()
        return values if self._run.spec.size else values[0]

    def check(self) -> None:
        """Raise AttemptInterruptedError if the resolver has been asked to stop."""
        self._run.check()

    def sleep(self, seconds: Duration) -> None:
        """As time.sleep, but an interruption ends it, with AttemptInterruptedError."""
        self._run.await_interruption(durations.seconds(seconds, "seconds"))
        self.check()

    def set_ttl(self, ttl: Duration | None) -> None:
        """Store this attempt's value for `ttl` instead of the resolver's. None is for good, 0 is not at all."""
        checked = durations.seconds_or_inf(ttl, "ttl")
        if checked and not self._run.spec.ttl:
            raise ValueError("A resolver with ttl=0 stores nothing. Give it a ttl above 0 to use set_ttl.")
        self._run.ttl = checked

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Show how far it has got, in `status()`. It does not block, and only the latest is kept."""
        if not isinstance(message, str | None):
            raise TypeError(f"message must be a str, not {type(message).__name__}")
        numbers = _count(done, "done"), None if total is None else _count(total, "total")
        if self._run.active:
            self._run.outbox.show(json.dumps([*numbers, message and message[:_LONGEST_MESSAGE]]))

    def tag(self, *tags: str) -> None:
        """Have `broker.invalidate_tag` reach this attempt and its value, even if that was called a moment ago."""
        keys, run = tag_keys(tags), self._run
        if run.once and any(run.basis.count_edges(held.key, keys) > MOST_TAGS for held in run.held):
            raise ValueError(f"{run.spec.name} has once=True, so an attempt takes at most {MOST_TAGS} tags in all")
        if run.active:
            run.tag(lambda _: keys)

    def spent(self, limit: _Named, cost: float) -> None:
        """Replace the cost that one of the resolver's limits has charged. It does not block."""
        run, checked, name = self._run.sponsor or self._run, checked_amount(cost, "cost"), getattr(limit, "name", None)
        if not any(use.bounds.name == name and use.bounds.rate for use in run.spec.limits):
            raise ValueError(f"spent() takes a limit with a rate= that {run.spec.name} uses, not {limit!r}")
        if run.active and run.permit:
            run.outbox.spend(run.holder.commands.spend(run.permit.id, limit.name, checked))

    # For the library's own resolvers

    def _blame(self, error: Exception) -> None:
        """Its limits take this for how it ended, though it may go on to return a value."""
        (self._run.sponsor or self._run).fault = error

    def _waive(self) -> None:
        """It has made no use of its permit, so it costs nothing and says nothing to a breaker."""
        self._blame(NotAFailure())
        for use in self._run.spec.limits:
            if use.bounds.rate:
                self.spent(use.bounds, 0)

    @contextmanager
    def _keeping_permit(self) -> Iterator[None]:
        """It is not lent to the calls of this block, since one of them is to work under it."""
        before = scope.get()
        scope.set(Scope(self._run))
        try:
            yield
        finally:
            scope.set(before)

    def _work_for(self, other: "Attempt") -> None:
        """From here on it uses the permit that the other has kept."""
        self._run.sponsor = other._run
        scope.set(Scope(self._run, permit=other._run.permit))


def _count(number: float, name: str) -> float:
    """A whole number stays one."""
    checked = checked_amount(number, name)
    return checked if isinstance(number, float) else int(checked)


def current_attempt() -> Attempt:
    """The attempt of the resolver that is calling."""
    if (current := scope.get()) and isinstance(current.run, Run):
        return Attempt(current.run)
    raise RuntimeError(
        "current_attempt() works only inside a resolver. In a thread that a resolver starts, run it in "
        "contextvars.copy_context()."
    )


@contextmanager
def untracked() -> Iterator[None]:
    """Resolvers called in this block neither invalidate the calling resolver's value nor shorten its life."""
    current = scope.get()
    token = scope.set(current and current._replace(tracked=False))
    try:
        yield
    finally:
        scope.reset(token)
