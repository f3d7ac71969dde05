"""The broker: where resolvers are declared, and through which they are called."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, ParamSpec, Protocol, Self, TypedDict, TypeVar, Unpack, cast, overload

import redis

from resolvent._api.declarations import Declarations, ResolverOptions, local_classes
from resolvent._api.lazy import LazyResolution, refusing_none
from resolvent._api.limit import Counts, Limit, checked_bounds
from resolvent._api.resolution import Resolution
from resolvent._api.resolver import BatchResolver, Resolver
from resolvent._base.drive import adrive, drive
from resolvent._base.durations import Duration, seconds, seconds_or_inf
from resolvent._base.naming import checked_count, checked_name
from resolvent._calls.gather import Gathering, OnProgress
from resolvent._calls.operations import invalidate
from resolvent._model.events import Event
from resolvent._model.request import Request
from resolvent._model.settings import Settings
from resolvent._model.spec import Spec
from resolvent._model.tags import tag_key
from resolvent._protocol.layout import is_key, resolver_of
from resolvent._runtime.source import EngineSource
from resolvent._transport.server import Server
from resolvent._values.codec import DEFAULT_MAX_SIZE

P = ParamSpec("P")
R = TypeVar("R")
V = TypeVar("V")
Item = TypeVar("Item")
EventHook = TypeVar("EventHook", bound=Callable[[Event], object])
ProcessHook = TypeVar("ProcessHook", bound=Callable[[], object])

_HURRIED = (KeyboardInterrupt, asyncio.CancelledError)  # ways to leave a `with` block


class Broker:
    """Coordinates resolvers through one Redis server. It connects on first use, and again after `close` or a fork.

    `server` is a URL or a redis-py or fakeredis client; by default RESOLVENT_URL, then REDIS_URL, then localhost.
    A holder is suspect when its connection has closed or it has been silent for `lease`, and lost once it has been
    suspect for `lost_after`. Sizes are bytes. A failure's traceback is always logged; its message, which may hold
    arguments, only with `log_failure_messages`. `statistics` adds this process's counts to the fleet's figures.
    """

    def __init__(
        self,
        server: str | redis.Redis | redis.RedisCluster | None = None,
        *,
        namespace: str = "default",
        lease: Duration = 60,
        lost_after: Duration = 1,
        max_value_size: int = DEFAULT_MAX_SIZE,
        local_cache_size: int = DEFAULT_MAX_SIZE,
        log_failure_messages: bool = False,
        statistics: bool = True,
    ) -> None:
        if set(checked_name(namespace, "namespace")) & set("{}"):
            raise ValueError(f"namespace must hold no braces, not {namespace!r}")
        for name, duration in (("lease", lease), ("lost_after", lost_after)):
            if not 0 < seconds(duration, name) <= 86400 * 365:
                raise ValueError(f"{name} must be above 0 and at most a year, not {duration}")
        self._settings = Settings(
            namespace,
            seconds(lease, "lease"),
            seconds(lost_after, "lost_after"),
            checked_count(local_cache_size, "local_cache_size"),
            log_failure_messages=bool(log_failure_messages),
        )
        self._settings.hooks.tally.on = bool(statistics)
        self._declarations = Declarations(self._settings, checked_count(max_value_size, "max_value_size"))
        self._source = EngineSource(Server(server, namespace), self._settings)

    def __repr__(self) -> str:
        return f"<Broker {self.namespace!r} at {self._source.server.address}>"

    @property
    def namespace(self) -> str:
        return self._settings.namespace

    def configure(self, server: str | redis.Redis | redis.RedisCluster | None) -> None:
        """Name the server after the resolvers are declared, as an app factory does. A broker in use is closed first.

        A server that was put in the app's place, by `--url` or by `fake_broker`, stays there.
        """
        self._source.configure(Server(server, self.namespace))

    def resolver(
        self, *, ttl: Duration | None, **options: Unpack[ResolverOptions]
    ) -> Callable[[Callable[P, R]], Resolver[P, R]]:
        """Declare a function, plain or async, whose value is resolved once across the fleet and stored for `ttl`.

        A key is the name, a colon and a BLAKE2b hash of the version and the arguments. These calls have one key:

        - Positional, keyword and default spellings.
        - Dicts, counters and sets in any order, also in the state of a registered class.
        - A model's field left at its default, or set to it.
        - Equal arrays or frames of one dtype and shape, in any memory layout.
        - A protobuf message's maps in any order.

        These have different keys:

        - Equal values of different types: `1`, `1.0` and `True`.
        - `0.0` and `-0.0`; `Decimal("1")` and `Decimal("1.0")`.
        - One instant at two offsets, or in two `ZoneInfo`s.
        - Arrays of different dtypes or shapes; frames with other labels or in another order.
        - `OrderedDict`s in different orders.

        Arrow and protobuf do not promise the same bytes in every version, so upgrading one may give a frame or a
        message a new key.

        A file run as a script has the name it would be imported by, counting its parent folders as long as they hold an
        `__init__.py`. In a namespace package, run it with `python -m` or give a `name=`. Two lambdas or closures that
        would share a name raise `ValueError` when declared.

        - In `broker.resolver(ttl=300)(shop.method)` the object is no part of the key. That warns unless you give
          `name=` or `key=`.
        - A resolver that was written outside a class binds only if its first parameter is `self`, so that a class can
          keep one in an attribute.

        A plain wrapper around an `async def` counts as async, unless its code uses a name such as `run`, `result` or
        `async_to_sync`. The text of `label` is cut to 200 characters. With `ttl=0` a late value is dropped. A process
        refreshes about 64 `stale` values at a time on its own threads, and later calls refresh the rest.
        `cancel_when_abandoned` may take half a second longer, and a killed process counts as waiting for about one
        socket timeout more.

        How values come back:

        - An instance is rebuilt without its constructor or validators. A model loses what was set on it beside its
          fields, extras and private attributes, such as OpenAI's `_request_id`.
        - A stored instance that lacks a new field gets its default. A default factory runs for each reader, so one such
          as `uuid4` gives each another value.
        - A subclass of an annotated class is never imported: a process that has not loaded it gets EncodingError.
        - A datetime keeps its instant. A `ZoneInfo` is kept, a named zone of dateutil becomes one, and any other zone
          becomes a fixed offset.
        - A frame keeps its dtypes, labels, index and `attrs`. One that would not, as with a sparse column, is refused.
        """
        declare = self._declarations.declaration(ttl, None, options)
        return lambda function: Resolver(self._source, declare(function))

    def batch_resolver(
        self, *, ttl: Duration | None, size: int = 64, **options: Unpack[ResolverOptions]
    ) -> "_BatchDecorator":
        """Declare a function from a list of at most `size` items to the list of their values."""
        declare = self._declarations.declaration(ttl, checked_count(size, "size"), options)
        return cast("_BatchDecorator", lambda function: BatchResolver(self._source, declare(function)))

    def limit(
        self,
        name: str,
        *,
        concurrency: int | None = None,
        rate: float | None = None,
        per: Duration | None = None,
        burst: float | None = None,
        trip_after: int | None = None,
        cool_down: Duration | None = None,
        counts: Counts | None = None,
    ) -> Limit:
        """Declare a bound on the attempts of all resolvers, in any process, that list it in their `limits=`.

        At most `concurrency` run at once. Their costs, 1 each by default, come to `rate` in each `per` (a second), and
        to `burst` (the rate) at once. After `trip_after` failures in a row that `counts` accepts, calls fail at once
        for `cool_down` (30 s).
        """
        rates = {"rate": rate, "per": per, "burst": burst}
        breaker = {"trip_after": trip_after, "cool_down": cool_down, "counts": counts}
        bounds = checked_bounds(name, concurrency=concurrency, **rates, **breaker)  # type: ignore[arg-type]
        self._settings.has_limits = True
        if engine := self._source.engine:
            engine.timekeeper.start()
        return Limit(self._source, bounds)

    def at(self, key: str) -> Resolution[Any]:
        """The resolution whose `key` is this text. It knows no arguments, so it can do all but start an attempt.

        Without a value or an attempt, `get`, `stream`, `submit` and `refresh` raise NotStartedError. Where this process
        declares several versions of the name, it goes by the last.
        """
        if not isinstance(key, str):
            raise TypeError(f"key must be a str, not {type(key).__name__}")
        if not is_key(key):
            raise ValueError("That is no key. Pass the text of a resolution's .key: a name, a colon and 32 hex digits.")
        if not (spec := self._declarations.latest.get(name := resolver_of(key))):
            raise ValueError(f"This broker has no resolver named {name[:200]!r}. Import the module that declares it.")
        return Resolution(self._source, Request(spec, key, None))

    def invalidate_tag(self, tag: str) -> None:
        """Invalidate every key that has this tag, and all that was computed from those, whether stored or in flight.

        The tag is matched whole, and is no pattern. Only its hash reaches Redis, and expires with its values. It counts
        against an attempt even if that calls `tag()` only afterwards: the value is not stored, and later calls start
        over.
        """
        drive(invalidate, self._source.connect(), tag_key(tag))

    async def ainvalidate_tag(self, tag: str) -> None:
        await adrive(invalidate, self._source.connect(), tag_key(tag))

    @overload
    def lazy(
        self,
        name: str,
        resolver: Callable[[], Awaitable[V]],
        *,
        description: Callable[[], str] | None = None,
        ttl: Duration | None = 3600,
        version: str | int | None = None,
    ) -> LazyResolution[V]: ...
    @overload
    def lazy(
        self,
        name: str,
        resolver: Callable[[], V],
        *,
        description: Callable[[], str] | None = None,
        ttl: Duration | None = 3600,
        version: str | int | None = None,
    ) -> LazyResolution[V]: ...
    def lazy(
        self,
        name: str,
        resolver: Callable[[], Any],
        *,
        description: Callable[[], str] | None = None,
        ttl: Duration | None = 3600,
        version: str | int | None = None,
    ) -> LazyResolution[Any]:
        """A single value, shared by every LazyResolution of this name. `description` is asked only for warnings."""
        if not callable(resolver) or not (description is None or callable(description)):
            raise TypeError("resolver and description must be functions without arguments")
        spec = Spec(
            checked_name(name, "name"),
            refusing_none(name, resolver),
            self._declarations.codec(resolver, local_classes(sys._getframe(1))),
            ttl=seconds_or_inf(ttl, "ttl"),
            version="" if version is None else checked_name(str(version), "version"),
            description=description,
        )
        return LazyResolution((self._source, spec))

    @overload
    def gather(
        self,
        resolutions: Iterable[Resolution[V]],
        *,
        return_exceptions: Literal[False] = False,
        **options: Unpack["GatherOptions"],
    ) -> list[V]: ...
    @overload
    def gather(
        self,
        resolutions: Iterable[Resolution[V]],
        *,
        return_exceptions: bool,
        **options: Unpack["GatherOptions"],
    ) -> list[V | Exception]: ...
    def gather(
        self, resolutions: Iterable[Resolution[Any]], *, return_exceptions: bool = False, **options: Any
    ) -> list[Any]:
        """The values of many keys, in order, resolved concurrently. By default the first failure is raised.

        Duplicates resolve once, and opposite orders cannot deadlock. `progress` is called on the caller's thread or
        loop. An attempt that has timed out counts against `concurrency` until it has ended.
        """
        gathering = self._gathering(resolutions, return_exceptions, **options)
        drive(gathering.run)
        return gathering.results()

    @overload
    async def agather(
        self,
        resolutions: Iterable[Resolution[V]],
        *,
        return_exceptions: Literal[False] = False,
        **options: Unpack["GatherOptions"],
    ) -> list[V]: ...
    @overload
    async def agather(
        self,
        resolutions: Iterable[Resolution[V]],
        *,
        return_exceptions: bool,
        **options: Unpack["GatherOptions"],
    ) -> list[V | Exception]: ...
    async def agather(
        self, resolutions: Iterable[Resolution[Any]], *, return_exceptions: bool = False, **options: Any
    ) -> list[Any]:
        gathering = self._gathering(resolutions, return_exceptions, **options)
        await adrive(gathering.run)
        return gathering.results()

    def _gathering(
        self,
        resolutions: Iterable[Resolution[Any]],
        return_exceptions: bool,
        *,
        progress: OnProgress | None = None,
        concurrency: int | None = None,
        wait: Duration | None = None,
    ) -> Gathering:
        requests = []
        for resolution in resolutions:
            if type(resolution) is not Resolution:
                raise TypeError(f"gather takes what resolver.at(...) returns, not {type(resolution).__name__}")
            if resolution._source is not self._source:
                raise ValueError(f"{resolution.key} belongs to another broker. Gather it there.")
            requests.append(resolution._request)
        return Gathering(
            self._source.connect(),
            requests,
            return_exceptions=return_exceptions,
            progress=progress,
            concurrency=None if concurrency is None else checked_count(concurrency, "concurrency"),
            wait=seconds_or_inf(wait, "wait"),
        )

    def on_event(self, hook: EventHook) -> EventHook:
        """Call `hook` with every Event of this process. It may run on the broker's threads, so it must not block.

        One that raises is logged, and harms no call.
        """
        self._settings.hooks.event.append(hook)
        return hook

    def on_startup(self, hook: ProcessHook) -> ProcessHook:
        """Call `hook`, plain or async, in each worker process before it takes a job."""
        self._settings.hooks.startup.append(hook)
        return hook

    def on_shutdown(self, hook: ProcessHook) -> ProcessHook:
        """Call `hook`, plain or async, in each worker process once its attempts have ended."""
        self._settings.hooks.shutdown.append(hook)
        return hook

    def close(self, grace: Duration = 5) -> None:
        """Give this process's attempts `grace` to end, interrupt the rest, and release connections and threads."""
        self._source.close(seconds(grace, "grace"))

    async def aclose(self, grace: Duration = 5) -> None:
        await asyncio.to_thread(self.close, grace)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object = None, failure: object = None, *_: object) -> None:
        try:
            if not isinstance(failure, _HURRIED):
                self._source.await_submits()
        finally:
            self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _type: object = None, failure: object = None, *_: object) -> None:
        try:
            if not isinstance(failure, _HURRIED):
                await asyncio.to_thread(self._source.await_submits)
        finally:
            await self.aclose()


class _BatchDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[[list[Item]], R], /) -> BatchResolver[Item, R]: ...
    @overload
    def __call__(self, method: Callable[[Any, list[Item]], R], /) -> BatchResolver[Item, R]: ...


class GatherOptions(TypedDict, total=False):
    progress: OnProgress | None  # called with how many are done and how many there are, on the caller's thread
    concurrency: int | None  # the most attempts, or batches, of each resolver at a time
    wait: Duration | None
