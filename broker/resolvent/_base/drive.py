"""How code is written once for blocking and asyncio callers: as an operation, which one of two drivers runs.

An operation is a generator function whose first argument is a Port. It can wait in two ways:

    item = yield until                                   for the next item at its port; None if that time comes first
    value = yield from either(port, f, af, *arguments)   for a call that has a blocking and an async form

An exception in a wait, such as a cancellation, is thrown into the operation.
"""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterable
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from threading import TIMEOUT_MAX
from time import perf_counter as now
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
P = ParamSpec("P")

Operation: TypeAlias = Generator[float | Awaitable[Any], Any, T]

_KNOCKS = 2  # unanswered ones that others rely on, since Ctrl-C may make a loop drop a callback


class Errand:
    """Work that a blocking caller finds at its port, and does on its own thread before it waits on."""

    def execute(self, *, on_caller: bool = False) -> None:
        raise NotImplementedError


class Port:
    """Where a caller waits: a mailbox, and the loop it belongs to if the caller is a task."""

    __slots__ = ("_door", "busy", "deliver", "loop")

    def __init__(self, deliver: Callable[[Any], object], loop: asyncio.AbstractEventLoop | None) -> None:
        self.deliver = deliver
        self.loop = loop
        self.busy = False  # whether the calling thread has been handed an errand
        self._door = loop and (_doors.get(id(loop)) or _doors.setdefault(id(loop), _Door(loop)))

    def put(self, item: object) -> None:
        """From any thread."""
        if self._door:
            self._door.pass_in(self, item)
        else:
            self.deliver(item)


class _Door:
    """The way into a loop from other threads. A knock lets in all that comes before it is answered.

    It is a system call, after which the thread may wait 5 ms for a busy loop to give the interpreter back.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiting: deque[tuple[Port, object]] = deque()
        self._knocks: list[None] = []  # since the last answer

    def pass_in(self, port: Port, item: object) -> None:
        self._waiting.append((port, item))
        if len(knocks := self._knocks) < _KNOCKS:
            with suppress(RuntimeError):  # the loop is closed, and the caller with it
                self._loop.call_soon_threadsafe(self._answer)
                knocks.append(None)  # only now, in case of Ctrl-C

    def _answer(self) -> None:
        self._knocks = []
        for _ in range(len(self._waiting)):
            port, item = self._waiting.popleft()
            port.deliver(item)


_doors: WeakValueDictionary[int, _Door] = WeakValueDictionary()  # by id, as a loop holds its door until it answers


def complete(loop: asyncio.AbstractEventLoop, futures: "Iterable[asyncio.Future[None]]") -> None:
    """From any thread."""

    def here() -> None:
        for future in futures:
            if not future.done():
                future.set_result(None)

    with suppress(RuntimeError):  # it is closed, and the callers with it
        loop.call_soon_threadsafe(here)


def either(
    port: Port, blocking: Callable[P, T], awaiting: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
) -> Operation[T]:
    """Call the form that suits this caller."""
    if port.loop is None:
        return blocking(*args, **kwargs)
    value: T = yield awaiting(*args, **kwargs)
    return value


def drive(start: Callable[Concatenate[Port, P], Operation[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
    mailbox: SimpleQueue[Any] = SimpleQueue()
    port = Port(mailbox.put, None)
    operation = start(port, *args, **kwargs)
    step: Callable[[Any], Any] = operation.send
    item: Any = None
    while True:
        try:  # around everything, since Ctrl-C may come between any two steps
            while True:
                until = step(item)
                step = operation.send
                while isinstance(item := _receive(mailbox, until), Errand):
                    item.execute(on_caller=True)
                    port.busy = False
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        except BaseException as error:
            if inspect.getgeneratorstate(operation) != inspect.GEN_SUSPENDED:
                raise
            step, item = operation.throw, error


async def adrive(start: Callable[Concatenate[Port, P], Operation[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
    loop = asyncio.get_running_loop()
    mailbox = _Mailbox(loop)
    operation = start(Port(mailbox.put, loop), *args, **kwargs)
    step: Callable[[Any], float | Awaitable[Any]] = operation.send
    item: Any = None
    while True:
        try:
            wait = step(item)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        step = operation.send
        try:
            if not isinstance(wait, (float, int)):
                item = await wait
            else:
                item = await mailbox.get(wait)
        except GeneratorExit:  # collected along with its loop
            raise
        except BaseException as error:
            step, item = operation.throw, error


class _Mailbox:
    """An asyncio.Queue for one reader, at a fraction of its cost."""

    __slots__ = ("_arrival", "_items", "_loop")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._items: deque[Any] = deque()
        self._arrival: asyncio.Future[None] | None = None

    def put(self, item: object) -> None:
        self._items.append(item)
        self._wake()

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def get(self, until: float) -> Any:
        """None if nothing has come by then."""
        while not self._items:
            self._arrival = self._loop.create_future()
            timer = None if until == inf else self._loop.call_later(until - now(), self._wake)
            try:
                await self._arrival
            finally:
                if timer:
                    timer.cancel()
            if timer and now() >= until:
                break
        return self._items.popleft() if self._items else None


def _receive(mailbox: "SimpleQueue[Any]", until: float) -> Any:
    try:
        return mailbox.get(timeout=None if until == inf else min(max(0.0, until - now()), TIMEOUT_MAX))
    except Empty:
        return None
