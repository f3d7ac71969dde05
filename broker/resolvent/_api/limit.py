"""A named, fleet-wide bound on attempts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any

from resolvent._base.drive import adrive, drive
from resolvent._base.durations import Duration, seconds_or_inf
from resolvent._base.naming import checked_count, checked_name
from resolvent._calls.limits import LimitStatus, pause, read_limit
from resolvent._model.limits import Bounds, Use, checked_amount
from resolvent._runtime.source import EngineSource

Counts = type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], object]


@dataclass(frozen=True, slots=True)
class LimitUse:
    """Made by `limit.using(...)`, for a resolver's `limits=`."""

    limit: "Limit"
    _use: Use = field(repr=False)

    # For the library's own resolvers

    @property
    def _options(self) -> dict[str, Any]:
        """What `using` was given."""
        return {"key": self._use.key, "group": self._use.group, "cost": self._use.cost}

    @property
    def _burst(self) -> float | None:
        """The highest cost that its limit can grant. None without a rate."""
        return self._use.bounds.burst

    def _check_cost(self, cost: float) -> None:
        self._use.bounds.checked_cost(cost)


class Limit:
    """Made by `broker.limit`. Each method that does I/O has a twin for asyncio, with an `a` in front."""

    def __init__(self, source: EngineSource, bounds: Bounds) -> None:
        self._source = source
        self._bounds = bounds

    def __repr__(self) -> str:
        return f"<Limit {self.name}>"

    @property
    def name(self) -> str:
        return self._bounds.name

    def using(
        self, *, key: object = None, group: object = None, cost: float | Callable[..., float] | None = None
    ) -> LimitUse:
        """Each `key` has its own allowance; each `group` is served in turn; `cost` counts towards the rate.

        Each is a value, or a quick function with the resolver's parameters.
        """
        if cost is not None and not self._bounds.rate:
            raise TypeError(f"A cost counts towards a rate, and the limit {self.name!r} has no rate=")
        if cost is not None and not callable(cost):
            self._bounds.checked_cost(cost)
        return LimitUse(self, Use(self._bounds, key, group, cost))

    def pause(self, seconds: Duration) -> None:
        """Admit no attempt for this long, anywhere. It never shortens a pause."""
        drive(pause, self._source.connect(), self.name, checked_pause(seconds))

    async def apause(self, seconds: Duration) -> None:
        await adrive(pause, self._source.connect(), self.name, checked_pause(seconds))

    def resume(self) -> None:
        """End any pause, and close the breaker."""
        drive(pause, self._source.connect(), self.name, None)

    async def aresume(self) -> None:
        await adrive(pause, self._source.connect(), self.name, None)

    def status(self) -> LimitStatus:
        return drive(read_limit, self._source.connect(), self.name, self._bounds.gate()["numbers"])

    async def astatus(self) -> LimitStatus:
        return await adrive(read_limit, self._source.connect(), self.name, self._bounds.gate()["numbers"])


def checked_pause(duration: Duration, name: str = "A pause") -> float:
    if duration is None or (checked := seconds_or_inf(duration, name)) == inf:
        raise ValueError(f"{name} must be a finite duration, not {duration}")
    return checked


def checked_bounds(
    name: str,
    *,
    concurrency: int | None,
    rate: float | None,
    per: Duration | None,
    burst: float | None,
    trip_after: int | None,
    cool_down: Duration | None,
    counts: Counts | None,
) -> Bounds:
    for needed, given, options in (
        ("rate", rate, {"per": per, "burst": burst}),
        ("trip_after", trip_after, {"cool_down": cool_down, "counts": counts}),
    ):
        for option, value in options.items():
            if value is not None and given is None:
                raise TypeError(f"{option}= means nothing without {needed}=")
    rate = None if rate is None else _above_zero(checked_amount(rate, "rate"), "rate")
    burst = rate and max(rate, 1) if burst is None else checked_amount(burst, "burst")
    if burst is not None and burst < 1:
        raise ValueError(f"burst must be at least 1, not {burst:g}")
    return Bounds(
        checked_name(name, "name"),
        None if concurrency is None else checked_count(concurrency, "concurrency"),
        rate,
        _above_zero(checked_pause(1 if per is None else per, "per"), "per"),
        burst,
        None if trip_after is None else checked_count(trip_after, "trip_after"),
        _above_zero(checked_pause(30 if cool_down is None else cool_down, "cool_down"), "cool_down"),
        _predicate(Exception if counts is None else counts),
    )


def _above_zero(number: float, name: str) -> float:
    if not number:
        raise ValueError(f"{name} must be above 0")
    return number


def _predicate(counts: Counts) -> Callable[[Exception], object]:
    if callable(counts) and not isinstance(counts, type):
        return counts
    classes = counts if isinstance(counts, tuple) else (counts,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise TypeError("counts must be an exception class, a tuple of them, or a function of the exception")
    return lambda error: isinstance(error, classes)
