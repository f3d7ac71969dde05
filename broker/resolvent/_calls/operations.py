"""What a caller can do with a key, written once for both drivers."""

import asyncio
from collections.abc import Sequence
from math import inf
from typing import Any

from resolvent._base.drive import Operation, Port
from resolvent._base.durations import milliseconds
from resolvent._base.threads import now
from resolvent._model import messages
from resolvent._model.request import Request
from resolvent._model.scope import scope
from resolvent._protocol.commands import Command
from resolvent._protocol.failure import Failure, FailureKind
from resolvent._protocol.records import plain_payload
from resolvent._protocol.replies import parse_cascade
from resolvent._runtime.engine import Engine
from resolvent._waiting.call import GET, PEEK, REFRESH, SUBMIT, Absent, Answer, Call, Dependency, Failed, Intent, Value

FIRST_ANSWER = 0.5  # however short its wait, a call stays this long for Redis's first answer
_COLD = 3  # after more misses in a row, as with tool calls, a resolver goes straight to the join script
_UNLINK = 0.2  # how long a call that leaves a resolver stays for its wait-for edge to go


def exchange(port: Port, engine: Engine, commands: Sequence[Command], key: str | None = None) -> Operation[list[Any]]:
    """Send commands and return their replies, or raise BrokerUnavailableError."""
    engine.link.send(commands, port.put, direct=port.loop is None)
    while not isinstance(replies := (yield inf), list):  # a call may be woken twice
        pass
    for reply in replies:
        if isinstance(reply, Failure):
            raise reply.error(key)
    return replies


def look_ahead(engine: Engine, request: Request, *, may_block: bool) -> bytes | bool:
    """The hot path, around the state machine: a payload, or else whether a bare GET would be wasted."""
    spec, key = request.spec, request.key
    if scope.get() is not None:
        return False
    if spec.local:
        payload = engine.cache.get(key)
    elif spec.misses > _COLD or not spec.ttl:
        return True
    elif not (may_block and spec.plain) or key in engine.flights.shared:
        return False
    elif replies := engine.link.try_now((engine.commands.get(key),)):
        if not (payload := plain_payload(reply := replies[0])):
            if isinstance(reply, Failure) and reply.kind is not FailureKind.WRONG_TYPE:
                raise reply.error(key)
            return True
        spec.misses = 0
    else:
        return False
    if payload:
        engine.hits[spec.name] += 1
        if engine.hooks.event:
            engine.hooks.tell("hit", key)
    return payload or False


async def look_ahead_on_loop(engine: Engine, request: Request) -> bytes | bool:
    """The same for a task, where `look_ahead` has found nothing out."""
    spec, key = request.spec, request.key
    if not spec.plain or scope.get() is not None or key in engine.flights.shared:
        return False
    if (reply := await engine.link.on_loop.ask(engine.commands.get(key))) is False:
        return False
    if not (payload := plain_payload(reply)):
        return True
    spec.misses = 0
    engine.hits[spec.name] += 1
    if engine.hooks.event:
        engine.hooks.tell("hit", key)
    return payload


def attend(
    port: Port, engine: Engine, request: Request, intent: Intent, wait: float = inf, missed: bool = False
) -> Operation[Answer]:
    """Make one call and return its answer."""
    patient = port.loop is None and wait == inf
    if port.loop is None and (intent is GET or intent is REFRESH):
        refuse_to_block_its_loop(engine, request)
    dependency = None if intent is SUBMIT else Dependency.of(request, engine.settings.namespace)
    if dependency and intent is REFRESH:
        dependency.binds = False  # or the cascade that it begins would reach the caller
    call = Call(request, intent, port, dependency, wait=wait, inline=patient and intent is not SUBMIT)
    try:
        engine.flights.begin((call,), missed=missed, direct=patient)
        answered = yield from _arrival(call, call.began + wait)
        if not answered and engine.flights.hurry(call):
            yield from _arrival(call, max(call.began + FIRST_ANSWER, now() + 0.01))
    except BaseException as error:
        yield from leave(port, engine, [call], error)
        raise
    if not answered:
        attempt_id = engine.flights.followed_by(call)
        yield from leave(port, engine, [call])
        if isinstance(call.answer, Absent):
            call.answer = Failed(messages.wait_over(request.key, attempt_id, wait))
    elif dependency:
        yield from regain_permit(port, dependency)
    if intent is GET:
        hit = isinstance(call.answer, Value) and call.answer.hit
        request.spec.misses = 0 if hit else request.spec.misses + 1
        if hit:
            engine.hooks.emit("hit", request.key)
    return call.answer


def leave(port: Port, engine: Engine, calls: Sequence[Call], error: BaseException | None = None) -> Operation[None]:
    if isinstance(error, GeneratorExit):  # collected along with its loop: a finalizer may take no lock
        return
    if error and not isinstance(error, asyncio.CancelledError):
        engine.flights.salvage(calls)
    engine.flights.leave(calls)
    if any(call.dependency and call.dependency.linked and call.wait for call in calls):
        # Wait until the sender is past their edges' removal, lest the resolver's next step meet a false cycle.
        marker = object()
        engine.link.send([], lambda _: port.put(marker))
        yield from _arrival(marker, now() + _UNLINK)


def regain_permit(port: Port, dependency: Dependency | None) -> Operation[None]:
    """A resolver that has lent its permit goes on only once it has it back, unless its `wait=` is over."""
    if dependency and (permit := dependency.permit):
        marker = object()
        if permit.when_back(lambda: port.put(marker)):
            yield from _arrival(marker, inf)


def _arrival(item: object, until: float) -> Operation[bool]:
    while (arrived := (yield until)) is not item and arrived is not None:
        pass
    return arrived is item


def refuse_to_block_its_loop(engine: Engine, request: Request) -> None:
    if request.spec.is_async and (loop := asyncio._get_running_loop()):
        flight = engine.flights.shared.get(request.key)
        if (
            loop is engine.loop.loop
            or (flight and flight.first.port.loop is loop and not request.spec.queue)
            or any(run.loop is loop and run.resolves(request.key) for run in engine.holder.runs())
        ):
            raise RuntimeError(
                f"A blocking call for {request.key} would stop the event loop that has to resolve it. "
                "Await it instead, or make the call in asyncio.to_thread."
            )


def value_of(request: Request, answer: Answer, default: Any = None) -> Any:
    if isinstance(answer, Value):
        return request.spec.codec.decode(answer.payload, request.key)
    raise_if_failed(answer)
    return default


def raise_if_failed(answer: Answer) -> None:
    if isinstance(answer, Failed):
        raise answer.error()


def refresh(port: Port, engine: Engine, request: Request, wait: float) -> Operation[Answer]:
    answer = yield from attend(port, engine, request, REFRESH, wait)
    if isinstance(answer, Value):
        yield from cascade(port, engine, engine.commands.cascade(), request.key)
        if (dependency := Dependency.of(request, engine.settings.namespace)) and dependency.binds:
            stored = yield from attend(port, engine, request, PEEK)  # binds the caller to what is stored now
            if isinstance(stored, Value):
                return stored
            dependency.parent.basis.note_read(0)
    return answer


def invalidate(port: Port, engine: Engine, key: str) -> Operation[None]:
    yield from cascade(port, engine, engine.commands.invalidate(key), key)


def cancel(port: Port, engine: Engine, key: str, attempt_id: str = "") -> Operation[bool]:
    command = engine.commands.cancel(key, engine.identity.new_id(), attempt_id)
    (found,) = yield from exchange(port, engine, [command], key)
    return bool(found)


def store(port: Port, engine: Engine, request: Request, value: object, ttl: float) -> Operation[None]:
    spec = request.spec
    if not (ttl and spec.ttl):
        raise ValueError(f"set() would throw the value away, since {'it' if spec.ttl else spec.name} has ttl=0.")
    if spec.streams and type(value) is not list:
        raise TypeError(f"{spec.name} is a stream, so set() takes the list of its chunks, not {type(value).__name__}")
    command = engine.commands.set(
        request.key,
        engine.identity.new_id(),
        spec.codec.encode(value, f"the value for {spec.name}"),
        ttl=milliseconds(ttl),
        window=spec.window_ms,
        stream=spec.streams,
        tags=request.tags() if request.can_start or not callable(spec.tags) else None,
    )
    yield from cascade(port, engine, command, request.key)


def invalidate_all(port: Port, engine: Engine, resolver: str) -> Operation[None]:
    scan_id = engine.identity.new_id()
    yield from cascade(port, engine, engine.commands.invalidate_all(scan_id, resolver), scan_id=scan_id)


def cascade(port: Port, engine: Engine, command: Command, key: str | None = None, scan_id: str = "") -> Operation[None]:
    """Send the command, then work off the whole list: an earlier cascade may hold this one's dependents."""
    again = True
    while again:
        again, left_work = parse_cascade((yield from exchange(port, engine, [command], key))[0])
        command = engine.commands.cascade(scan_id)
        if left_work:
            engine.sweeper.sweep()
    if engine.cache.in_use:  # the evictions must have arrived here before this returns
        echoed = object()
        cancel = engine.echo(lambda: port.put(echoed))
        try:
            if not (yield from _arrival(echoed, now() + FIRST_ANSWER)):
                engine.cache.evict()
        finally:
            cancel()
