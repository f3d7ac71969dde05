"""Many keys in one call: the warm ones in bulk, the cold ones through a sliding window."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from math import inf
from typing import Any, NamedTuple

from resolvent._base.drive import Operation, Port
from resolvent._base.threads import now
from resolvent._calls.operations import FIRST_ANSWER, leave, refuse_to_block_its_loop, regain_permit
from resolvent._calls.window import Window
from resolvent._model import messages
from resolvent._model.request import Request
from resolvent._model.scope import scope
from resolvent._protocol.commands import KEYS_AT_ONCE
from resolvent._protocol.failure import Failure
from resolvent._protocol.records import plain_payload
from resolvent._protocol.replies import Ended, parse_reply
from resolvent._runtime.engine import Engine
from resolvent._waiting.call import GET, PEEK, Call, Dependency, Failed, Intent, Value
from resolvent._waiting.rules import RECHECKS_PER_SECOND

OnProgress = Callable[[int, int], object]

_LOOK_AGAIN = 0.1  # at attempts that overrun while other keys wait for their places


class _Ended(NamedTuple):
    keys: set[str]


class Gathering:
    def __init__(
        self,
        engine: Engine,
        requests: Sequence[Request],
        *,
        return_exceptions: bool = False,
        progress: OnProgress | None = None,
        concurrency: int | None = None,
        wait: float = inf,
        inline: bool = False,
    ) -> None:
        """`inline` lets keys that fit one batch resolve on the calling thread."""
        self._engine = engine
        self._requests = requests
        self._return_exceptions = return_exceptions
        self._progress = progress
        self._concurrency = concurrency
        self._wait = wait
        self._until = now() + max(wait, FIRST_ANSWER)
        self._inline = inline and wait == inf
        self._unique = {request.key: request for request in requests}
        self._copies = Counter(request.key for request in requests) if progress else Counter[str]()
        self._done = 0
        self._looking = False
        self._payloads: dict[str, bytes] = {}
        self._errors: dict[str, Exception] = {}
        self._open: set[Call] = set()
        self.failure: Exception | None = None  # to be raised by the caller: a generator would garble StopIteration

    def run(self, port: Port) -> Operation[None]:
        began = now()
        try:
            cold = yield from self._read_warm(port)
            if cold:
                self._until = max(began + self._wait, min(self._until, now() + 0.05))
                yield from self._resolve_cold(port, cold)
        except BaseException as error:
            yield from leave(port, self._engine, list(self._open), error)
            raise
        if self._open:
            yield from leave(port, self._engine, list(self._open))
        if cold and (not self._open or self._wait == inf):
            yield from regain_permit(port, Dependency.of(cold[0], self._engine.settings.namespace))

    def results(self) -> list[Any]:
        if self.failure:
            raise self.failure
        payloads = self._payloads
        if not self._return_exceptions and len(payloads) == len(self._unique):
            return [request.spec.codec.decode(payloads[request.key], request.key) for request in self._requests]
        return [self._result(request) for request in self._requests]

    def _result(self, request: Request) -> Any:
        key = request.key
        try:
            if payload := self._payloads.get(key):
                return request.spec.codec.decode(payload, key)
            if self._return_exceptions and key in self._errors:
                return self._errors[key]
            raise self._errors.get(key) or messages.wait_over(key, None, self._wait)
        except Exception as error:
            if self._return_exceptions:
                return error
            raise

    def _read_warm(self, port: Port) -> Operation[list[Request]]:
        """Returns the requests that have no fresh value."""
        engine, payloads = self._engine, self._payloads
        plain, others = list[Request](), list[Request]()
        nested = scope.get() is not None
        for request in self._unique.values():
            if nested or not request.spec.plain:
                if not nested and request.spec.local and (payload := engine.cache.get(request.key)):
                    payloads[request.key] = payload
                else:
                    others.append(request)
            else:
                plain.append(request)

        for start in range(0, len(plain), KEYS_AT_ONCE):
            keys = [request.key for request in plain[start : start + KEYS_AT_ONCE]]
            engine.link.send([engine.commands.mget(keys)], port.put, direct=port.loop is None and self._wait == inf)
            if not (replies := (yield self._until)):
                return []
            if isinstance(replies[0], Failure):
                raise replies[0].error()
            for key, record in zip(keys, replies[0], strict=True):
                if payload := plain_payload(record):
                    payloads[key] = payload

        for start in range(0, len(others), KEYS_AT_ONCE):
            self._begin(port, others[start : start + KEYS_AT_ONCE], PEEK)
            while self._open:
                if not (call := (yield from self._next())):
                    return []
                if isinstance(call.answer, Value):
                    payloads[call.request.key] = call.answer.payload

        for key in payloads:
            engine.hits[self._unique[key].spec.name] += 1
            if engine.hooks.event:
                engine.hooks.tell("hit", key)
        if self._progress and payloads:
            self._advance(sum(self._copies[key] for key in payloads))
        if len(payloads) == len(self._unique):
            return []
        return [request for key, request in self._unique.items() if key not in payloads]

    def _resolve_cold(self, port: Port, cold: list[Request]) -> Operation[None]:
        windows: dict[tuple[str, str], Window] = {}
        for request in cold:
            spec = request.spec
            if port.loop is None:
                refuse_to_block_its_loop(self._engine, request)
            if (spec.name, spec.version) not in windows:
                windows[spec.name, spec.version] = Window(spec, self._concurrency)
            windows[spec.name, spec.version].cold.append(request)
        self._inline = self._inline and port.loop is None and len(cold) <= (cold[0].spec.size or 0)
        for pages in zip_longest(*[window.admit() for window in windows.values()], fillvalue=()):
            self._begin(port, [request for page in pages for request in page], GET)
        look_at = inf
        while not self.failure and (self._open or any(window.cold for window in windows.values())):
            item = yield min(self._until, look_at)
            if isinstance(item, Call) and item in self._open:  # a call may be woken twice
                self._open.remove(item)
                self._record(item)
                changed = [window := windows[item.request.spec.name, item.request.spec.version]]
                window.open -= 1
                if item.timed_out:
                    window.overrunning[item.request.key] = item.timed_out
            elif isinstance(item, _Ended):
                changed = list(windows.values())
                self._free_places(changed, item.keys)
            elif item is None and now() >= self._until:
                return
            else:
                changed = []
            for window in changed:
                for page in () if self.failure else window.admit():
                    self._begin(port, page, GET)
                if window.cold and window.overrunning and not self._looking:
                    look_at = min(look_at, now() + max(_LOOK_AGAIN, len(window.overrunning) / RECHECKS_PER_SECOND))
            if look_at <= now():
                look_at = inf
                self._look_at_overruns(port, windows.values())

    def _look_at_overruns(self, port: Port, windows: Iterable[Window]) -> None:
        attempts = [attempt for window in windows for attempt in window.overrunning.items()]

        def replied(replies: list[Any]) -> None:
            """What Redis cannot say counts as ended, so that the next calls fail for the real reason."""
            pairs = zip(attempts, replies, strict=True)
            port.put(
                _Ended({a[0] for a, r in pairs if isinstance(r, Failure) or isinstance(parse_reply(*a, r), Ended)})
            )

        self._looking = True
        self._engine.link.send([self._engine.commands.check(*attempt) for attempt in attempts], replied)

    def _free_places(self, windows: Iterable[Window], ended: set[str]) -> None:
        self._looking = False
        for window in windows:
            if freed := ended & window.overrunning.keys():
                window.overrunning = {key: held for key, held in window.overrunning.items() if key not in freed}
            elif now() >= window.gives_up_at:
                while window.cold and not self.failure:
                    key = window.cold.popleft().key
                    self._record_failure(key, Failed(messages.no_room(key, len(window.overrunning))))

    def _next(self) -> Operation[Call | None]:
        """The next call to be settled, or None once the wait is over. A call may be woken twice."""
        call: Call | None
        while (call := (yield self._until)) and call not in self._open:
            pass
        if call:
            self._open.remove(call)
        return call

    def _begin(self, port: Port, requests: list[Request], intent: Intent) -> None:
        namespace = self._engine.settings.namespace
        calls = [
            Call(request, intent, port, Dependency.of(request, namespace), inline=self._inline) for request in requests
        ]
        if intent is PEEK:
            for call in calls:
                call.stale = 0  # a stale value goes the cold way, which refreshes it
        self._open.update(calls)
        self._engine.flights.begin(calls, missed=True)

    def _record(self, call: Call) -> None:
        key, answer = call.request.key, call.answer
        if isinstance(answer, Value):
            self._payloads[key] = answer.payload
            if answer.hit:
                self._engine.hooks.emit("hit", key)
            self._advance(self._copies[key])
        elif isinstance(answer, Failed):
            self._record_failure(key, answer)

    def _record_failure(self, key: str, failed: Failed) -> None:
        self._errors[key] = error = failed.error()
        if self._return_exceptions:
            self._advance(self._copies[key])
        else:
            self.failure = error

    def _advance(self, count: int) -> None:
        if self._progress:
            self._done += count
            self._progress(self._done, len(self._requests))
