"""The flights of a process: where calls, replies, messages and timers enter the rules, and what is read next."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from math import inf
from typing import Any

from resolvent._base.drive import Port
from resolvent._model.request import Request
from resolvent._model.submitter import Submitter
from resolvent._protocol.failure import CLOSED, Failure
from resolvent._protocol.outcomes import Outcome
from resolvent._protocol.replies import Started
from resolvent._waiting import rules
from resolvent._waiting.call import ACTIVE, DETACHED, GET, SETTLED, SUBMIT, Call, Failed
from resolvent._waiting.effects import Effects, LocalRuns, Timers
from resolvent._waiting.flight import ELSEWHERE, QUEUED_HERE, RUNS_HERE, Flight, Read

_FALLBACK_LIMIT = 5 * rules.SLACK  # for Redis to say whether there is a last good value
_LOOP_ENDS = 0.25  # by when asyncio.run has closed a loop that was only there for the last attempt


class Flights:
    def __init__(self, turn: Callable[..., Effects], timers: Timers, runs: LocalRuns) -> None:
        """`turn(direct=True)` makes a turn whose thread may block on its reads."""
        self._turn = turn
        self._timers = timers
        self._runs = runs
        self.lock = threading.RLock()  # never taken twice; `salvage` needs to know its owner
        self.unwoken: set[Call] = set()
        self.shared: dict[str, Flight] = {}
        self._by_key: dict[str, dict[Flight, None]] = {}

    def __len__(self) -> int:
        return len(self._by_key)

    def awaits(self, key: str) -> bool:
        return any(flight.calls for flight in list(self._by_key.get(key, ())))

    def submitters(self) -> list[Submitter]:
        """The submits that only this process can still start. Hold the lock."""
        flights = (flight for flights in self._by_key.values() for flight in flights)
        return [_submitter(flight) for flight in flights if _is_detached(flight) and not self._runs.closed]

    # Entry points

    def begin(self, calls: Iterable[Call], *, missed: bool = False, direct: bool = False) -> None:
        """`missed`: a GET has just found nothing. `direct`: this thread may block on the first read."""
        with self._turn(direct=direct) as turn:
            for call in calls:
                self._enter(turn, call, missed=missed)

    def hurry(self, call: Call) -> bool:
        """The call's wait is over. True if it has had no answer yet; it is then settled by the first."""
        with self._turn() as turn:
            if not (flight := self._flight_of(call)):
                return True
            call.is_impatient = not call.has_seen_attempt
            if call.is_impatient:
                flight.check_at = -inf
                self._advance(turn, flight)
            return call.is_impatient

    def followed_by(self, call: Call) -> str | None:
        """The id of the attempt that the call is waiting for."""
        with self._turn():
            flight = self._flight_of(call)
            return flight.attempt.view.id if flight and flight.attempt else None

    def leave(self, calls: Iterable[Call]) -> None:
        """The callers have gone."""
        with self._turn() as turn:
            for call in calls:
                call.inline = False
                if call.run and call.port.busy:
                    turn.later(self._runs.salvage, call.run)
                if flight := self._flight_of(call):
                    call.move(SETTLED)
                    rules.remove(flight, call)
                    self._advance(turn, flight)

    def salvage(self, calls: Iterable[Call]) -> None:
        """Ctrl-C, or another signal's exception, may have cut a turn of this thread short at any point.

        Every effect is safe to repeat, so those that others could be waiting for are simply done again.
        """
        with suppress(RuntimeError):  # this thread does not hold it
            self.lock.release()
        with self._turn() as turn:
            for call in self.unwoken.copy():
                turn.wake(call)
            for call in calls:
                if call.run:
                    turn.later(self._runs.salvage, call.run)
                flights = self._by_key.get(call.request.key, {})
                if (shared := self.shared.get(_shared_name(call))) and shared not in flights:
                    del self.shared[shared.shared]
                for flight in list(flights):
                    attempt = flight.attempt
                    if flight.read:
                        turn.send(flight.read)
                    elif attempt and attempt.origin is RUNS_HERE and not self._runs.holds(attempt.view.id):
                        turn.take_back(flight.key, attempt.view.id)
                        flight.forget_attempt()
                    flight.timer = None
                    self._advance(turn, flight)

    def replied(self, reads: Sequence[Read], replies: list[Any]) -> None:
        """Each reply is a Failure, or else a bare GET's record or a script's Reply."""
        with self._turn() as turn:
            for read, reply in zip(reads, replies, strict=True):
                flight = read.flight
                if flight.read is read:
                    (rules.on_get if read.kind == "get" else rules.on_reply)(turn, read, reply)
                    flight.read = None
                    flight.heard.clear()
                    self._advance(turn, flight)
                    if _is_detached(flight):
                        self._keep_latest_submit(turn, flight.key)
                elif isinstance(reply, Started) and not self._runs.holds(read.attempt_id):
                    turn.take_back(flight.key, read.attempt_id)  # started by the second copy of a salvaged join

    def hear(
        self,
        outcomes: Iterable[Outcome],
        *,
        current_at: float = -inf,
        then: Callable[[], object] | None = None,
    ) -> None:
        """Outcomes from a message, or from this process's own report, which was sent at `current_at`."""
        with self._turn() as turn:
            if then:
                turn.later(then)
            for outcome in outcomes:
                for flight in list(self._by_key.get(outcome.key, ())):
                    attempt = flight.attempt
                    if attempt and attempt.view.id == outcome.id:
                        rules.on_message(turn, flight, attempt, outcome, current_at)
                        self._advance(turn, flight)
                    elif flight.read and not attempt:
                        flight.heard[outcome.id] = outcome, current_at

    def enqueued(self, submitters: Iterable[Call], failure: Failure | None) -> None:
        """For a waiter, a job that could not be enqueued has merely vanished. A submitter must hear of it."""
        with self._turn() as turn:
            for call in submitters:
                if flight := self._flight_of(call):
                    rules.settle(turn, flight, call, Failed(failure.error(flight.key)) if failure else None)
                    self._advance(turn, flight)

    def recheck(self, keys: Iterable[str] | None = None) -> None:
        """Word of these keys' attempts, or of any, may have been missed."""
        with self._turn() as turn:
            for key in list(self._by_key if keys is None else keys):
                for flight in list(self._by_key.get(key, ())):
                    if attempt := flight.attempt:
                        if keys is not None and attempt.origin is RUNS_HERE:  # its own report is delayed
                            attempt.origin = ELSEWHERE
                        flight.check_at = -inf
                        self._advance(turn, flight)

    def resubmit(self, request: Request, context: Context, loop: asyncio.AbstractEventLoop | None) -> None:
        """On behalf of a submitter that has gone. If `loop` closes, the attempt gets the broker's."""
        call = context.run(Call, request, SUBMIT, Port(lambda _: None, loop))
        call.move(DETACHED)
        with self._turn() as turn:
            self._enter(turn, call, missed=True, read_at=turn.now + _LOOP_ENDS if loop else inf)

    def close(self, abandoned: Iterable[Outcome]) -> None:
        """Call once the holder is closed."""
        self.hear(abandoned, current_at=inf)
        with self._turn() as turn:
            for flight in [flight for flights in self._by_key.values() for flight in flights]:
                if flight.attempt:
                    flight.forget_attempt()
                self._advance(turn, flight)

    def _on_timer(self, flight: Flight) -> None:
        with self._turn() as turn:
            if flight in self._by_key.get(flight.key, ()):
                if flight.timer:
                    flight.timer.cancel()
                    flight.timer = None
                if (attempt := flight.attempt) and not attempt.expired and turn.now >= attempt.deadline + rules.SLACK:
                    rules.time_out(turn, flight, attempt)
                elif attempt:
                    rules.spare_check(turn, flight, attempt)
                self._advance(turn, flight)

    def _give_up(self, call: Call) -> None:
        with self._turn() as turn:
            if flight := self._flight_of(call):
                rules.settle(turn, flight, call)
                self._advance(turn, flight)

    # Within a turn

    def fall_back(self, turn: Effects, call: Call) -> None:
        self._timers.at(turn.now + _FALLBACK_LIMIT, partial(self._give_up, call))
        self._enter(turn, call, missed=True)

    def _keep_latest_submit(self, turn: Effects, key: str) -> None:
        """The next attempt gets its arguments, as it would an order's."""
        for flight in sorted(filter(_is_detached, self._by_key[key]), key=lambda each: each.first.began)[:-1]:
            rules.settle(turn, flight, flight.first)
            self._advance(turn, flight)

    def _flight_of(self, call: Call) -> Flight | None:
        flight: Flight | None = call.flight
        return flight if flight and call in flight.calls else None

    def _enter(self, turn: Effects, call: Call, *, missed: bool, read_at: float = inf) -> None:
        shares = call.intent is GET and call.phase is ACTIVE and call.dependency is None
        name = _shared_name(call) if shares else ""
        if (flight := self.shared.get(name)) is None:
            flight = Flight(call, shared=name)
            flight.missed, flight.check_at = missed, read_at
            self._by_key.setdefault(flight.key, {})[flight] = None
            if name:
                self.shared[name] = flight
        call.flight = flight
        rules.arrive(flight, call)
        self._advance(turn, flight)

    def _advance(self, turn: Effects, flight: Flight) -> None:
        """After any change: retire the flight, or send its next read, and set its timer."""
        attempt = flight.attempt
        if not attempt and self._runs.closed:
            for call in list(flight.calls):
                rules.settle(turn, flight, call, Failed(CLOSED.error(flight.key)))
        if not flight.calls:
            if flight.edge and flight.first.dependency:
                turn.unlink(flight.edge, flight.first.dependency.parent)
            if flight.read and flight.read.kind == "join":
                return  # its reply may say that an attempt has been started
            flight.edge = ""
            if flight.waiter and attempt:
                turn.leave_attempt(flight.key, attempt.view.id, flight.waiter)
            flight.waiter = ""
            if not (attempt and attempt.origin is QUEUED_HERE):
                self._retire(flight)
                return
            flight.check_at = max(flight.check_at, attempt.deadline)
        check_at = flight.check_at
        if (
            attempt
            and flight.down_since == inf
            and attempt.looked < attempt.deadline < check_at
            and not attempt.overdue
        ):
            check_at = attempt.deadline
        if flight.read is None and (check_at <= turn.now or (not attempt and check_at == inf)):
            flight.check_at = inf
            flight.read = self._next_read(turn, flight)
            turn.send(flight.read)
        due = inf if flight.read else check_at
        if attempt and not attempt.expired:
            due = min(due, attempt.deadline + rules.SLACK)
        if due < (flight.timer.when if flight.timer else inf):
            if flight.timer:
                flight.timer.cancel()
            flight.timer = self._timers.at(due, partial(self._on_timer, flight))

    def _next_read(self, turn: Effects, flight: Flight) -> Read:
        first = flight.first
        if first.request.spec.grace < inf and flight.calls and first.intent is not SUBMIT:
            flight.waiter = flight.waiter or turn.new_id()
        if flight.attempt:
            return Read(flight, "check", flight.attempt.view.id)
        if flight.shared and not flight.missed and first.request.spec.plain:
            return Read(flight, "get", "")
        read = Read(flight, "join", turn.new_id())
        if (dependency := read.call.dependency) and dependency.linked and read.call.mode != "look" and read.call.wait:
            flight.edge = flight.edge or read.attempt_id
        return read

    def _retire(self, flight: Flight) -> None:
        flight.attempt = flight.read = None
        if flight.timer:
            flight.timer.cancel()
        if flight.shared:
            del self.shared[flight.shared]
        flights = self._by_key[flight.key]
        del flights[flight]
        if not flights:
            del self._by_key[flight.key]


def _shared_name(call: Call) -> str:
    """Calls share their reads only with those that would ask the same."""
    return call.request.key if call.can_start else f"{call.request.key}\n{call.reading.resumes if call.reading else ''}"


def _is_detached(flight: Flight) -> bool:
    """A submit has its flight to itself."""
    return flight.first.phase is DETACHED


def _submitter(flight: Flight) -> Submitter:
    call, attempt = flight.first, flight.attempt
    loop = call.port.loop if call.request.spec.is_async else None
    return Submitter(
        flight.key,
        None if loop and loop.is_closed() else loop,
        attempt.view.id if attempt else "",
        attempt.deadline if attempt else inf,
    )
