"""One key of a resolver."""

from enum import Enum
from math import inf
from typing import Any, Generic, TypeVar, overload

from resolvent._api.stream import AsyncStream, Stream
from resolvent._base.drive import adrive, drive
from resolvent._base.durations import Duration, seconds_or_inf
from resolvent._calls.operations import (
    attend,
    cancel,
    invalidate,
    look_ahead,
    look_ahead_on_loop,
    raise_if_failed,
    refresh,
    store,
    value_of,
)
from resolvent._calls.status import Status, read_status
from resolvent._model.request import Request
from resolvent._runtime.source import EngineSource
from resolvent._waiting.call import GET, PEEK, SUBMIT

V_co = TypeVar("V_co", covariant=True)
D = TypeVar("D")
C = TypeVar("C")


class _Default(Enum):
    TTL = "the resolver's ttl"


def get(source: EngineSource, request: Request, wait: float = inf) -> Any:
    engine = source.engine or source.connect()
    found = look_ahead(engine, request, may_block=wait == inf)
    if isinstance(found, bytes):
        return request.spec.codec.decode(found, request.key)
    return value_of(request, drive(attend, engine, request, GET, wait, found))


async def aget(source: EngineSource, request: Request, wait: float = inf) -> Any:
    engine = source.engine or source.connect()
    found = look_ahead(engine, request, may_block=False)
    if found is False and wait == inf:
        found = await look_ahead_on_loop(engine, request)
    if isinstance(found, bytes):
        return request.spec.codec.decode(found, request.key)
    return value_of(request, await adrive(attend, engine, request, GET, wait, found))


class Resolution(Generic[V_co]):
    """Made by `resolver.at(...)` or `broker.at(key)`. Each method has a twin for asyncio, with an `a` in front."""

    __slots__ = ("_request", "_source")

    def __init__(self, source: EngineSource, request: Request) -> None:
        self._source = source
        self._request = request

    def __repr__(self) -> str:
        return f"<Resolution {self.key}>"

    @property
    def key(self) -> str:
        """The resolver's name and a hash of its version and the arguments."""
        return self._request.key

    def get(self, *, wait: Duration | None = None) -> V_co:
        """The value: stored, awaited or resolved now. `wait` is this caller's own patience."""
        value: V_co = get(self._source, self._request, seconds_or_inf(wait, "wait"))
        return value

    async def aget(self, *, wait: Duration | None = None) -> V_co:
        value: V_co = await aget(self._source, self._request, seconds_or_inf(wait, "wait"))
        return value

    def stream(self: "Resolution[list[C]]", after: str | None = None, *, wait: Duration | None = None) -> Stream[C]:
        """A generator's chunks as they come, from the start or `after` a cursor. `wait` is the patience for each.

        With `after` it never starts an attempt, and text that is no cursor raises ValueError. The stream is for one
        thread or task at a time, and its `cursor` is None before the first chunk.
        """
        return Stream(self._source, self._request, after, seconds_or_inf(wait, "wait"))

    def astream(
        self: "Resolution[list[C]]", after: str | None = None, *, wait: Duration | None = None
    ) -> AsyncStream[C]:
        return AsyncStream(self._source, self._request, after, seconds_or_inf(wait, "wait"))

    @overload
    def peek(self) -> V_co | None: ...
    @overload
    def peek(self, default: D) -> V_co | D: ...
    def peek(self, default: object = None) -> object:
        """The value if `get` would return it at once, else `default`. It never resolves."""
        return value_of(self._request, drive(attend, self._source.connect(), self._request, PEEK), default)

    @overload
    async def apeek(self) -> V_co | None: ...
    @overload
    async def apeek(self, default: D) -> V_co | D: ...
    async def apeek(self, default: object = None) -> object:
        return value_of(self._request, await adrive(attend, self._source.connect(), self._request, PEEK), default)

    def submit(self) -> None:
        """Start resolving, unless there is a value or an attempt, and return.

        Every connected process of the namespace sees the work through. If the attempt

        - Raises, or times out: `status().last_failure` shows it for ten minutes.
        - Is lost or interrupted, as in a deploy: with `idempotent=True` it is queued again, up to three times; a crash
          beside other keys counts as a quarter. Otherwise, or after that, `last_failure` shows it.
        - Gives a value that cannot be stored, since it or something it read was invalidated or expired meanwhile:
          `last_failure` says so.
        - Loses its job: it is enqueued again after 5 s, or three times as long as it has waited, at most 5 minutes.
        - Was invalidated before the submit: another follows it, with the arguments of the submit.

        A resolver with no queue cannot be run again once its holder has gone, so a loss is only recorded. After an
        invalidation its holder runs it again; with `key=`, the arguments could differ, so the submitter stays to do
        that, even at its exit. If it is killed or closed first, a failure is recorded.
        """
        raise_if_failed(drive(attend, self._source.connect(), self._storable(), SUBMIT))

    async def asubmit(self) -> None:
        raise_if_failed(await adrive(attend, self._source.connect(), self._storable(), SUBMIT))

    def _storable(self) -> Request:
        if not self._request.spec.ttl:
            raise ValueError(f"submit() would throw the value away, since {self._request.spec.name} has ttl=0.")
        return self._request

    def refresh(self, *, wait: Duration | None = None) -> V_co:
        """Resolve anew, or join the attempt in flight, while others go on reading the current value.

        A new value invalidates the dependents of the old one. A failure leaves the old one as it was.
        """
        value: V_co = value_of(
            self._request, drive(refresh, self._source.connect(), self._request, seconds_or_inf(wait, "wait"))
        )
        return value

    async def arefresh(self, *, wait: Duration | None = None) -> V_co:
        value: V_co = value_of(
            self._request, await adrive(refresh, self._source.connect(), self._request, seconds_or_inf(wait, "wait"))
        )
        return value

    def invalidate(self) -> None:
        """Forget the value and all that was computed from it, whether stored or in flight.

        A resolver that catches a dependency's error is bound to what that dependency had read. If a computed value
        expires while an attempt that used it still runs, its edges go, so any invalidation in the namespace then counts
        for that attempt too.

        A dependent with a stale window outlives the values that it rests on. Where those have over 400 edges, a
        connected process prolongs them 30 s before they would go. If none is connected then, the next invalidation of
        any key drops that dependent, to be safe.
        """
        drive(invalidate, self._source.connect(), self.key)

    async def ainvalidate(self) -> None:
        await adrive(invalidate, self._source.connect(), self.key)

    def cancel(self) -> bool:
        """Fail the attempt's waiters, interrupt its resolver and store nothing. True if there was an attempt."""
        return drive(cancel, self._source.connect(), self.key)

    async def acancel(self) -> bool:
        return await adrive(cancel, self._source.connect(), self.key)

    def set(self, value: object, *, ttl: Duration | _Default | None = _Default.TTL) -> None:
        """Store a value. It wins over an attempt in flight, answers its waiters and invalidates the dependents.

        The value gets the resolver's `tags=`. Through `broker.at`, where a function cannot be asked, it keeps the tags
        that the key had. If it had none, invalidating any tag drops it.
        """
        drive(store, self._source.connect(), self._request, value, self._ttl(ttl))

    async def aset(self, value: object, *, ttl: Duration | _Default | None = _Default.TTL) -> None:
        await adrive(store, self._source.connect(), self._request, value, self._ttl(ttl))

    def _ttl(self, ttl: Duration | _Default | None) -> float:
        return self._request.spec.ttl if isinstance(ttl, _Default) else seconds_or_inf(ttl, "ttl")

    def status(self) -> Status:
        return drive(read_status, self._source.connect(), self.key, self._request.spec.stale)

    async def astatus(self) -> Status:
        return await adrive(read_status, self._source.connect(), self.key, self._request.spec.stale)
