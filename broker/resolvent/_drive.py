"""The blocking and the asyncio front end: two thin drivers of the same operations.

An operation is a generator. It yields the time until which it will wait, and is sent the next item that
arrives at its port, or None if none did. An exception in the wait, such as a cancellation, is thrown into it.
"""

import asyncio
import inspect
from collections.abc import Callable, Generator, Sequence
from math import inf
from queue import Empty, SimpleQueue
from threading import TIMEOUT_MAX
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from resolvent._call import Port
from resolvent._link import Command, Failure
from resolvent._run import Run
from resolvent._threads import now

if TYPE_CHECKING:
    from resolvent._engine import Engine

T = TypeVar("T")
P = ParamSpec("P")

Operation: TypeAlias = Generator[float, Any, T]


def drive(start: Callable[Concatenate[Port, P], Operation[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
    mailbox: SimpleQueue[Any] = SimpleQueue()
    port = Port(mailbox.put, None)
    operation = start(port, *args, **kwargs)
    step: Callable[[Any], float] = operation.send
    item: Any = None
    while True:
        try:  # around everything, since Ctrl-C may come between any two steps
            while True:
                until = step(item)
                step = operation.send
                while type(item := _receive(mailbox, until)) is Run:
                    item.execute(on_caller=True)
                    port.running = False
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        except BaseException as error:
            if inspect.getgeneratorstate(operation) != inspect.GEN_SUSPENDED:
                raise
            step, item = operation.throw, error


async def adrive(start: Callable[Concatenate[Port, P], Operation[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
    mailbox: asyncio.Queue[Any] = asyncio.Queue()
    operation = start(Port(mailbox.put_nowait, asyncio.get_running_loop()), *args, **kwargs)
    step: Callable[[Any], float] = operation.send
    item: Any = None
    while True:
        try:
            until = step(item)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        step = operation.send
        try:
            if until == inf or not mailbox.empty():
                item = await mailbox.get()
            else:
                async with asyncio.timeout(until - now()):
                    item = await mailbox.get()
        except TimeoutError:
            item = None
        except asyncio.CancelledError as error:
            step, item = operation.throw, error


def _receive(mailbox: "SimpleQueue[Any]", until: float) -> Any:
    try:
        return mailbox.get(timeout=None if until == inf else min(max(0.0, until - now()), TIMEOUT_MAX))
    except Empty:
        return None


def exchange(port: Port, engine: "Engine", commands: Sequence[Command], key: str | None = None) -> Operation[list[Any]]:
    """Send commands and return their replies, or raise BrokerUnavailableError."""
    engine.link.send(commands, port.put, direct=port.loop is None)
    while not isinstance(replies := (yield inf), list):  # a call may be woken twice
        pass
    for reply in replies:
        if isinstance(reply, Failure):
            raise reply.error(key)
    return replies
