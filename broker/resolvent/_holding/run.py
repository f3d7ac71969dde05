"""One call of a resolver's function: for one attempt, or for the attempts of a batch."""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from functools import cached_property
from math import inf
from types import AsyncGeneratorType, CoroutineType, GeneratorType, TracebackType
from typing import Any, Literal, NamedTuple, Protocol

from resolvent._base.drive import Errand
from resolvent._base.durations import milliseconds
from resolvent._base.signals import NotAFailure
from resolvent._base.threads import Timer, log, now, spawn
from resolvent._errors import AttemptInterruptedError, EncodingError, ResolventError
from resolvent._holding.outbox import Holding, Outbox, Post
from resolvent._holding.permit import Permit
from resolvent._holding.producer import Producer
from resolvent._model.basis import Basis
from resolvent._model.events import Hooks
from resolvent._model.request import Request
from resolvent._model.scope import Scope, scope
from resolvent._model.settings import Settings
from resolvent._model.spec import Spec
from resolvent._model.tracebacks import logged_form
from resolvent._protocol.commands import AttemptName, Terms
from resolvent._protocol.layout import BATCH, DIGEST
from resolvent._protocol.outcomes import Kind, Outcome
from resolvent._protocol.records import read_record
from resolvent._values import failures


class Slot(Protocol):
    """A worker's capacity for one run. `lend` and `reclaim` come in pairs, may nest, and must not block."""

    def lend(self) -> None: ...
    def reclaim(self) -> None: ...
    def release(self, result: Kind | Literal["declined"] | None = None) -> None:
        """The run has ended and Redis has been told, or cannot be. A job that is declined is back in its queue."""


class Claimant(NamedTuple):
    """The worker that has taken a job."""

    worker: str
    job_id: str  # "" where RQ deletes the job whatever happens
    diverts: bool = False  # it leaves keys that crash to a process that runs them apart


class Held(NamedTuple):
    """An attempt that this process holds."""

    key: str
    id: str
    token: str
    fence: int
    request: Request
    previous: bytes


class Result(NamedTuple):
    kind: Kind
    payloads: Sequence[bytes]  # one for each attempt
    error: Exception | None = None
    settled: bool = True  # False if a side effect may have happened with no value to show for it
    unbegun: bool = False  # the resolver was never called
    traceback: TracebackType | None = None  # of `error`, before any waiter has added its own frames


class Reporter(Post, Protocol):
    """The holder, as its runs see it."""

    settings: Settings
    hooks: Hooks
    forked: bool
    before_resolver: Callable[[], object] | None

    def report(self, run: "Run", result: Result, *, direct: bool = False) -> None: ...
    async def areport(self, run: "Run", result: Result) -> None: ...
    def seek_permit(self, run: "Run", then: Callable[[], object]) -> None: ...


_UNFINISHED = frozenset({CoroutineType, GeneratorType, AsyncGeneratorType})


class Run(Errand):
    # What few runs have stands here, so that none pays for it as it is made.

    # Where it comes from.
    slot: Slot | None = None  # its own, or that of the run whose local dependency it is
    claimant: Claimant | None = None  # if it came as a job, and so owns its slot
    claimed_at: int | None = None  # Redis's time
    queued_for = 0.0
    trace: Mapping[str, str] = {}
    background = False  # a refresh that nobody asked to wait for

    # Its limits.
    permit: Permit | None = None
    parked_for = 0.0
    sponsor: "Run | None" = None  # whose work it does, under that one's permit
    fault: Exception | None = None  # what its limits are told, in place of its result

    # The holder's bookkeeping.
    terms: Terms | None = None  # those that Redis was last told
    timer: Timer | None = None
    overran = False
    may_be_abandoned = True  # for all that Redis has said
    condemned: Mapping[str, Outcome] = {}  # by attempt: the outcome that Redis has given it meanwhile
    taken_away: frozenset[str] = frozenset()  # those of them that Redis has ended
    group: Held | None = None  # from when Redis may have it
    grouped = False  # from when it does
    left_work = False  # for the sweep

    interruption: str | None = None
    loop: asyncio.AbstractEventLoop | None = None
    task: "asyncio.Task[None] | None" = None

    def __init__(
        self, holder: Reporter, spec: Spec, held: list[Held], *, context: Context, deadline: float, depth: int
    ) -> None:
        self.holder = holder
        self.spec = spec
        self.held = held
        self.deadline = deadline
        self.depth = depth
        self.ttl = spec.ttl
        self.basis = Basis()
        self.renewed = now()
        self.result: Result | None = None
        self._context = context
        self._began = inf
        self._taker: dict[None, object] = {}
        self._outboxes: dict[None, Outbox] = {}
        self._calm = threading.Lock()  # held until an interruption; far cheaper to make than an Event
        self._calm.acquire()

    # As the Parent of the calls that its resolver makes

    @property
    def namespace(self) -> str:
        return self.holder.settings.namespace

    @property
    def attempt(self) -> AttemptName:
        """A batch makes its calls through a group, as in group.lua."""
        first = self.held[0]
        return (first.key, first.id) if len(self.held) == 1 else (f"{BATCH}{first.id:0>{DIGEST}}", f"g{first.id}")

    @property
    def needs_group(self) -> bool:
        return len(self.held) > 1 and not self.grouped

    def resolves(self, key: str) -> bool:
        return key == self.held[0].key if len(self.held) == 1 else key in self._keys

    @cached_property
    def _keys(self) -> set[str]:
        return {held.key for held in self.held}

    @property
    def once(self) -> bool:
        return self.spec.once

    @property
    def active(self) -> bool:
        return self.result is None and not self.holder.forked

    def lend(self) -> None:
        if self.slot:
            self.slot.lend()

    def reclaim(self) -> None:
        if self.slot:
            self.slot.reclaim()

    @property
    def holdings(self) -> list[Held]:
        return [*self.held, self.group] if self.group else self.held

    # What it tells Redis before its end

    @property
    def outbox(self) -> Outbox:
        return self.used_outbox or self._outboxes.setdefault(
            None, Outbox(self.holder, [Holding(*held[:3]) for held in self.held])
        )

    @property
    def used_outbox(self) -> Outbox | None:
        return self._outboxes.get(None)

    def tag(self, tags_of: Callable[[Held], Sequence[str]]) -> None:
        tagged = [(held.key, held.id, tag) for held in self.held for tag in tags_of(held)]
        for key, _, tag in tagged:
            self.basis.note_edge(key, tag)
        self.outbox.tag(self.holder.commands.tag(milliseconds(max(now() - self._began, 0)), tagged))

    # Running

    @property
    def limit_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(use.bounds.name for use in self.spec.limits))

    @property
    def needs_permit(self) -> bool:
        return bool(self.spec.limits) and not (self.permit or self.result)

    @property
    def ends_its_permit(self) -> bool:
        """Whether its report must see to one, which may still be parked."""
        return bool(self.spec.limits) and not (self.permit and self.permit.handed_over)

    @property
    def has_begun(self) -> bool:
        return self._began < inf

    @property
    def is_wanted(self) -> bool:
        """Whether there is still a point in beginning it."""
        return not (self.result or self.interruption or self.overran or len(self.condemned) >= len(self.held))

    def context_for_successor(self) -> Context:
        context = self._context.copy()
        context.run(scope.set, None)
        return context

    def drop_context(self) -> None:
        """It refers to the run, so both would wait for the cycle collector. So does the task."""
        self._context, self.task = Context(), None

    def void(self) -> Result:
        return Result("void", [b""] * len(self.held))

    @property
    def taker(self) -> object:
        """The thread that has taken it on, if any."""
        return self._taker.get(None)

    def _take(self) -> bool:
        """A run may be launched twice, when a caller leaves, and is executed once."""
        thread = threading.current_thread()
        return self.taker is None and self._taker.setdefault(None, thread) is thread

    def execute(self, *, on_caller: bool = False) -> None:
        """Run a plain resolver on this thread, unless another thread has."""
        if not self._take():
            return
        try:
            if self.spec.limits and not self._is_admitted():
                return
            result = self._context.run(self._call)
        except BaseException as error:  # Ctrl-C or sys.exit: this thread's affair, not the waiters'
            self._interrupted(error)
            if on_caller:
                raise
        else:
            self.holder.report(self, result, direct=True)

    def _is_admitted(self) -> bool:
        """A caller that is to run the resolver itself waits here. Any other thread is started only afterwards."""
        if self.needs_permit:
            self.holder.seek_permit(self, (decided := threading.Event()).set)
            decided.wait()
        return self.result is None

    def _call(self) -> Result:
        try:
            args, kwargs = self._enter()
            value = self.spec.function(*args, **kwargs)
            if self.spec.streams:
                (producer := Producer(self.spec, self.outbox, self.check)).drain(value)
                return self._resolved([producer.whole()])
            if type(value) in _UNFINISHED and not (self.spec.size and type(value) is GeneratorType):
                raise self._unfinished_value(value)
        except Exception as error:
            return self.failed(error)
        return self._returned(value)

    def _unfinished_value(self, value: Any) -> Exception:
        if type(value) is not CoroutineType:
            return EncodingError(
                f"{self.spec.name} returned a generator. To stream its items, make the outermost function a "
                "generator itself, as with `yield from`; otherwise return a list."
            )
        value.close()
        return TypeError(f"{self.spec.name} returned a coroutine. Make its outermost function an async def.")

    def start_task(self) -> None:
        """Call on the run's loop."""
        if self.result is None and self._take():
            self.task = asyncio.get_running_loop().create_task(self._acall(), context=self._context)
            self.task.add_done_callback(self._task_done)
            if self.interruption:
                self.task.cancel()

    async def _acall(self) -> None:
        try:
            args, kwargs = self._enter()
            if self.spec.streams:
                await (producer := Producer(self.spec, self.outbox, self.check)).adrain(
                    self.spec.function(*args, **kwargs)
                )
                result = self._resolved([producer.whole()])
            else:
                result = self._returned(await self.spec.function(*args, **kwargs))
        except Exception as error:
            self.holder.report(self, self.failed(error))
        except SystemExit as error:  # it would stop a loop that others share
            self.holder.report(self, self._stopped(error))
        else:
            await self.holder.areport(self, result)

    def _task_done(self, task: "asyncio.Task[None]") -> None:
        if self.result is None:  # cancelled, perhaps before its first step
            self._interrupted((not task.cancelled() and task.exception()) or asyncio.CancelledError())

    def _enter(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        scope.set(Scope(self, True, self.permit))
        arguments = self.held[0].request.arguments()
        if self.spec.size:
            *receiver, item = arguments[0]
            arguments = (*receiver, [item, *(held.request.arguments()[0][-1] for held in self.held[1:])]), {}
        self._began = now()
        if self.permit or self.claimant:
            waited = self.queued_for if self.claimant else self.parked_for
            self._emit("started", trace=self.trace, waited=waited, parked_for=self.parked_for)
        else:
            self._emit("started")
        if self.holder.before_resolver and not self.holder.forked:
            self.holder.before_resolver()
        if self.spec.tags:
            self.tag(lambda held: held.request.tags())
        return arguments

    def _returned(self, value: Any) -> Result:
        where = f"the result of {self.spec.name}"
        try:
            values = self._items(value) if self.spec.size else (value,)
            payloads = [self.spec.codec.encode(item, where) for item in values]
        except Exception as error:
            if isinstance(error, EncodingError):
                error.key, error.attempt_id = self.held[0].key, self.held[0].id
            return self.failed(error)._replace(settled=False)
        return self._resolved(payloads)

    def _resolved(self, payloads: list[bytes]) -> Result:
        self._emit("resolved", duration=now() - self._began)
        return Result("value", payloads)

    def _items(self, value: Any) -> list[Any]:
        if isinstance(value, str | bytes | set | Mapping) or not hasattr(value, "__iter__"):
            raise TypeError(f"The batch resolver {self.spec.name} must return a list, not {type(value).__name__}")
        if len(items := list(value)) != len(self.held):
            raise ValueError(
                f"The batch resolver {self.spec.name} returned {len(items)} values for {len(self.held)} items. "
                "It must return one for each, in order."
            )
        return items

    def failed(self, error: Exception, *, final: bool = False) -> Result:
        """Unless it is `final`, a worker leaves a call that it could not begin for another to try."""
        unbegun = not (self.has_begun or final)
        if not (unbegun and self.claimant):
            self.count_failure(error)
        self._emit("failed", duration=now() - self._began, error=error)
        if self.has_begun and not (self.condemned and isinstance(error, AttemptInterruptedError)):
            self.log_failure(error)
        payloads = [failures.encode(error)] * len(self.held)
        settled = not (self.spec.streams and isinstance(error, EncodingError | AttemptInterruptedError))
        return Result("error", payloads, error, settled, unbegun, error.__traceback__)

    def count_failure(self, error: BaseException) -> None:
        """An overrun counts as a timeout; one that Redis has ended, as a loss or not at all."""
        if not (self.overran or self.condemned):
            first = self.held[0]
            self.holder.hooks.tally.note_failure(first.request, first.id, len(self.held), error, ran=self.has_begun)

    def log_failure(self, error: Exception) -> None:
        if log.isEnabledFor(logging.WARNING) and not isinstance(error, NotAFailure):
            what = self.held[0].request.describe() + f" and {len(self.held) - 1} more" * (len(self.held) > 1)
            own_words = type(error) is ResolventError and not self.has_begun
            text = logged_form(error, with_messages=own_words or self.holder.settings.log_failure_messages)
            log.warning("Resolving %s failed with %s\n%s", what, type(error).__name__, text)

    def warn(self, message: str, *args: object) -> None:
        def warn() -> None:
            log.warning(message, self.held[0].request.describe(), *args)

        if self.spec.description or self.spec.label:  # the user's code, which may be slow or call the broker
            spawn("warning", warn)
        else:
            warn()

    @property
    def shares_its_error(self) -> bool:
        """Whether the waiters in this process get the very exception."""
        return not (self.claimant and self.holder.settings.errors_always_cross)

    def end_unbegun(self, error: Exception | None = None) -> None:
        """Unless a thread has taken it on."""
        if self._take():
            self.holder.report(self, self.failed(error) if error else self.unbegun())

    def unbegun(self) -> Result:
        return self.unfinished()._replace(settled=True)

    def _stopped(self, error: BaseException) -> Result:
        self.count_failure(error)
        self._emit("failed", duration=now() - self._began, error=error)
        return self.unfinished()

    def _interrupted(self, error: BaseException) -> None:
        self.holder.report(self, self._context.run(self._stopped, error))

    def unfinished(self) -> Result:
        return Result("interrupted", [b""] * len(self.held), settled=False)

    def _emit(self, kind: Any, **details: Any) -> None:
        hooks = self.holder.hooks
        if self._began < inf:
            hooks.tally.note_run(kind, self.spec.name, len(self.held), details)
            for held in self.held if hooks.event else ():
                hooks.tell(kind, held.key, held.id, limits=self.limit_names, **details)

    def interrupt(self, reason: str) -> None:
        if self.interruption:
            return
        self.interruption = reason
        with suppress(RuntimeError):  # interrupted twice at once
            self._calm.release()
        if self.loop:
            with suppress(RuntimeError):  # the loop is closed
                self.loop.call_soon_threadsafe(lambda: self.task and self.task.cancel())

    def check(self) -> None:
        if reason := self.interruption:
            key, attempt_id = self.held[0][:2]
            raise AttemptInterruptedError(
                f"The attempt to resolve {key} was interrupted: {reason}. Let this error end the resolver.",
                key=key,
                attempt_id=attempt_id,
            )

    def await_interruption(self, seconds: float) -> None:
        if self._calm.acquire(timeout=min(seconds, threading.TIMEOUT_MAX)):
            with suppress(RuntimeError):
                self._calm.release()

    def previous(self) -> list[Any]:
        """One that cannot be read counts as none: this attempt is about to replace it."""
        values = []
        for held in self.held:
            value = None
            with suppress(EncodingError):
                if found := read_record(held.key, held.previous):
                    value = self.spec.codec.decode(found[0])
            values.append(value)
        return values
