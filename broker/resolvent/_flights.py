"""The waiters' state machine. With the scripts, it holds every rule of who gets which outcome.

Calls of one key share a flight, which has one read in progress at a time:

    no attempt known --get, join--> a value, or a refusal         the calls it speaks for are settled
                                --> an attempt, new or running    the flight follows it
    following --check, or a message--> an outcome                 confirmed calls take it, the rest start over

A read speaks only for calls that began before it was sent. That one rule keeps a value from outliving its
invalidation and a failure from being cached. Nothing here does I/O or runs a user's code: each entry point
works under one lock and leaves its effects to a Turn, which carries them out after the lock is released.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from resolvent import _messages
from resolvent._call import Call, Flight, Read
from resolvent._durations import NEVER, milliseconds
from resolvent._errors import EncodingError
from resolvent._link import CLOSED, Failure
from resolvent._store import HEADER, Outcome, View, plain_payload, read_record
from resolvent._threads import log, now
from resolvent._turn import Turn

if TYPE_CHECKING:
    from resolvent._engine import Engine

RECHECK = 0.25  # between rechecks of an attempt, since a message is only a hint
RECHECKS_PER_SECOND = 4000  # of all flights together; more flights recheck less often
SOON = 0.05  # until a read for newcomers, and between reads while a verdict is pending or Redis is down
SLACK = 0.1  # how long past a deadline a waiter stays for Redis's word


class Flights:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self.lock = threading.RLock()  # never taken twice; `salvage` needs to know its owner
        self.unwoken: set[Call] = set()
        self.shared: dict[str, Flight] = {}
        self._by_key: dict[str, dict[Flight, None]] = {}
        self._unserved: set[str] = set()

    # Entry points

    def begin(self, calls: Iterable[Call], *, missed: bool = False, direct: bool = False) -> None:
        """`missed`: a GET has just found nothing. `direct`: this thread may block on the first read."""
        with Turn(self._engine, direct=direct) as turn:
            for call in calls:
                self._enter(turn, call, missed=missed)

    def hurry(self, call: Call) -> bool:
        """The call's wait is over. True if it has had no answer yet; it is then settled by the first."""
        with Turn(self._engine) as turn:
            if not (flight := call.flight):
                return True
            call.impatient = not call.answered
            if call.impatient:
                flight.check_at = -inf
                self._advance(turn, flight)
            return call.impatient

    def leave(self, calls: Iterable[Call]) -> None:
        """The callers have gone."""
        with Turn(self._engine) as turn:
            for call in calls:
                call.inline = False
                if call.run and call.port.running:
                    turn.later(self._engine.holder.salvage, call.run)
                if flight := call.flight:
                    call.settled = True
                    self._remove(call)
                    self._advance(turn, flight)

    def salvage(self, calls: Iterable[Call]) -> None:
        """Ctrl-C, or another signal's exception, may have cut a turn of this thread short at any point.

        Every effect is safe to repeat, so those that others could be waiting for are simply done again.
        """
        with suppress(RuntimeError):  # this thread does not hold it
            self.lock.release()
        with Turn(self._engine) as turn:
            for call in self.unwoken.copy():
                turn.wake(call)
            for call in calls:
                if call.run:
                    turn.later(self._engine.holder.salvage, call.run)
                flights = self._by_key.get(call.request.key, {})
                if (shared := self.shared.get(call.request.key)) and shared not in flights:
                    del self.shared[shared.key]
                for flight in list(flights):
                    if flight.read:
                        turn.send(flight.read)
                    elif flight.view and flight.local and not self._engine.holder.holds(flight.view.id):
                        turn.take_back(flight.key, flight.view.id)
                        flight.forget_attempt()
                    flight.timer = None
                    self._advance(turn, flight)

    def replied(self, reads: Sequence[Read], replies: list[Any]) -> None:
        with Turn(self._engine) as turn:
            for read, reply in zip(reads, replies, strict=True):
                flight = read.flight
                if flight.read is read:
                    self._on_reply(turn, flight, read, reply)
                    flight.read = None
                    flight.heard.clear()
                    self._advance(turn, flight)
                elif read.kind == "join" and reply[0] == b"started" and not self._engine.holder.holds(read.attempt_id):
                    turn.take_back(flight.key, read.attempt_id)  # started by the second copy of a salvaged join

    def hear(
        self,
        outcomes: Iterable[Outcome],
        *,
        current_at: float = -inf,
        then: Callable[[], object] | None = None,
    ) -> None:
        """Outcomes from a message, or from this process's own report, which was sent at `current_at`."""
        with Turn(self._engine) as turn:
            if then:
                turn.later(then)
            for outcome in outcomes:
                for flight in list(self._by_key.get(outcome.key, ())):
                    if flight.view and flight.view.id == outcome.id:
                        self._on_message(turn, flight, outcome, current_at)
                        self._advance(turn, flight)
                    elif flight.read and not flight.view:
                        flight.heard[outcome.id] = outcome, current_at

    def enqueued(self, calls: Iterable[Call], reply: object) -> None:
        """For a waiter, a job that could not be enqueued has merely vanished. A submitter must hear of it."""
        with Turn(self._engine) as turn:
            for call in calls:
                if (flight := call.flight) and call.mode == "submit":
                    self._settle(turn, call, failure=reply.error(flight.key) if isinstance(reply, Failure) else None)
                    self._advance(turn, flight)

    def recheck(self, keys: Iterable[str] | None = None) -> None:
        """Word of these keys' attempts, or of any, may have been missed."""
        with Turn(self._engine) as turn:
            for key in list(self._by_key if keys is None else keys):
                for flight in list(self._by_key.get(key, ())):
                    if flight.view:
                        flight.local = flight.local and keys is None
                        flight.check_at = -inf
                        self._advance(turn, flight)

    def awaited(self, key: str) -> bool:
        return key in self._by_key

    def close(self, abandoned: Iterable[Outcome]) -> None:
        """Call once the holder is closed."""
        self.hear(abandoned, current_at=now())
        with Turn(self._engine) as turn:
            for flight in [flight for flights in self._by_key.values() for flight in flights]:
                if flight.view:
                    flight.forget_attempt()
                self._advance(turn, flight)

    def _on_timer(self, flight: Flight) -> None:
        with Turn(self._engine) as turn:
            if flight in self._by_key.get(flight.key, ()):
                if flight.timer:
                    flight.timer.cancel()
                    flight.timer = None
                if not flight.expired and now() >= flight.deadline + SLACK:
                    self._time_out(turn, flight)
                self._advance(turn, flight)

    def _give_up_fallback(self, call: Call) -> None:
        with Turn(self._engine) as turn:
            if flight := call.flight:
                self._settle(turn, call)
                self._advance(turn, flight)

    # What replies and messages mean

    def _on_reply(self, turn: Turn, flight: Flight, read: Read, reply: Any) -> None:
        if read.kind == "get" and not (isinstance(reply, Failure) and "WRONGTYPE" not in reply.message):
            payload = plain_payload(reply)
            flight.missed = payload is None
            for call in _spoken_for(read) if payload else ():
                self._settle(turn, call, payload, hit=True)
            return
        if isinstance(reply, Failure):
            self._on_failure(turn, flight, read, reply)
            return
        flight.down_since = inf
        verdict, key = reply[0], flight.key
        if verdict in (b"started", b"joined"):
            self._on_view(turn, flight, read, reply)
            return
        if read.kind == "check":
            outcome = Outcome.of_reply(key, read.attempt_id, reply)
            self._on_outcome(turn, flight, outcome._replace(error=self._engine.holder.error_of(outcome.id)))
            return
        flight.edge = ""
        if verdict == b"hit":
            self._on_record(turn, flight, read, reply[2], reply[1])
        elif verdict == b"ended":  # this join was sent twice, and the attempt it started is already over
            flight.confirmed = read.sent
            for call in _spoken_for(read):
                call.on_time = True
            self._on_outcome(turn, flight, Outcome.of_reply(key, read.attempt_id, reply))
        elif verdict == b"undecided":  # a cycle, unless a suspect holder in it turns out to be lost
            flight.check_at = now() + SOON
        else:
            for call in _spoken_for(read):
                if verdict == b"miss":
                    self._settle(turn, call)
                elif verdict == b"marked":
                    self._fail(turn, call, _messages.lost(key, reply[2].decode(errors="replace"), marked=True))
                elif verdict == b"cycle":
                    self._settle(turn, call, failure=_messages.cycle([k.decode() for k in reply[2]]), tainted=True)
                else:
                    self._settle(turn, call, failure=_messages.too_deep(key), tainted=True)

    def _on_failure(self, turn: Turn, flight: Flight, read: Read, failure: Failure) -> None:
        """A call that has found no attempt fails at once; one that is waiting sits out a short outage."""
        if read.kind == "check":
            flight.down_since = min(flight.down_since, read.sent)
            flight.check_at = now() + SOON
            if now() - flight.down_since < self._engine.server.timeout:
                return
            flight.watched = False
            failed = [call for call in flight.calls if not (flight.local and call.answered)]
        else:
            failed = _spoken_for(read)
            if read.kind == "join" and failure.uncertain and read.call.mode != "look":
                turn.take_back(flight.key, read.attempt_id)
        for call in failed:
            self._settle(turn, call, failure=call.failure or failure.error(flight.key))

    def _on_record(self, turn: Turn, flight: Flight, read: Read, record: bytes, redis_now: int) -> None:
        spec = read.call.request.spec
        try:
            found = read_record(flight.key, record)
            if not found and spec.once:
                raise _messages.corrupt(flight.key)
        except EncodingError as error:
            for call in _spoken_for(read):
                self._settle(turn, call, failure=error)
            return
        if not found:
            turn.later(log.warning, "The stored value of %s is corrupt; it is dropped", flight.key)
            flight.discard = record[: HEADER + 4]
            return
        payload, fresh = found
        flight.missed = False
        if spec.local:
            self._engine.cache.put(flight.key, payload, read.sent + (fresh - redis_now - 1) / 1000, read.epoch)
        for call in _spoken_for(read):
            if call.failure:
                reason = "an error" if isinstance(call.failure, Outcome) else type(call.failure).__name__
                turn.later(log.warning, "Resolving %s ended in %s; serving its last good value", flight.key, reason)
            self._settle(turn, call, payload, fresh=fresh, hit=True)

    def _on_view(self, turn: Turn, flight: Flight, read: Read, reply: list[Any]) -> None:
        view, redis_now, started = View.parse(reply), reply[1], reply[0] == b"started"
        deadline = inf if view.deadline >= NEVER else now() + (view.deadline - redis_now) / 1000
        enqueues = view.queued and (view.vanished or (started and not view.job))
        if enqueues:
            turn.enqueue(read.call, view, redis_now)
        elif started and not read.call.request.spec.queue:
            turn.start(read.call, view, deadline, previous=reply[8])
        if view.serves_old_value:
            flight.edge = ""
            self._on_record(turn, flight, read, reply[8], redis_now)
            return

        flight.view, flight.looked, flight.looked_at, flight.epoch = view, read.sent, redis_now, read.epoch
        flight.overdue = redis_now >= view.deadline
        if flight.local_time(view.deadline) > flight.deadline + SLACK:  # Redis's clock has gone back
            flight.deadline, flight.expired = inf, False
        flight.deadline = min(flight.deadline, deadline)
        if started:
            flight.local = not read.call.request.spec.queue
        flight.watched = (started or flight.watched) and view.queued and deadline < inf
        if started or not (view.invalid or view.suspect):
            flight.confirmed = read.sent
        if view.queued and read.kind == "check":
            self._note_workers(turn, read.call.request.spec.queue, view)
        interval = max(RECHECK, len(self._by_key) / RECHECKS_PER_SECOND)
        flight.check_at = now() + SOON if view.suspect else inf if flight.local else now() + interval

        for call in list(flight.calls):
            starter = started and call is read.call
            call.joined = call.joined or starter
            call.on_time = call.on_time or starter or call.began < flight.local_time(view.deadline)
            if call.began > read.sent:
                self._newcomer(flight, call)
                continue
            call.answered = True
            call.on_time = call.on_time or not flight.overdue
            if call.mode == "submit":
                self._answer_submitter(turn, flight, view, call, enqueues=enqueues)
            elif flight.overdue and not call.on_time and not view.suspect:
                self._fail(turn, call, _messages.still_running(flight.key, view.id, view.timeout))
            elif call.impatient:
                self._settle(turn, call, failure=_messages.wait_over(flight.key, view.id, call.wait))
            else:
                self._wait(turn, call, view.id, lends=read.kind == "join" and not flight.local)
        if heard := flight.heard.get(view.id):
            self._on_message(turn, flight, *heard)
        elif flight.overdue:
            self._time_out(turn, flight)

    def _answer_submitter(self, turn: Turn, flight: Flight, view: View, call: Call, *, enqueues: bool) -> None:
        if enqueues or view.suspect:
            return
        if not view.invalid:
            self._settle(turn, call)
        elif not call.settled:  # the caller goes; the call stays, to start over when this attempt ends
            call.settled = True
            turn.wake(call)

    def _wait(self, turn: Turn, call: Call, attempt_id: str, *, lends: bool) -> None:
        if lends and call.parent and call.parent.slot and not call.lending:
            call.lending = True
            call.parent.slot.lend()
        if not call.joined:
            call.joined = True
            turn.emit(call, "joined", attempt_id)

    def _note_workers(self, turn: Turn, queue: str | None, view: View) -> None:
        if queue and not view.unserved:
            self._unserved.discard(queue)
        elif queue and queue not in self._unserved:
            self._unserved.add(queue)
            message = "No worker serves the queue %r. Start one with: resolvent worker --app MODULE:BROKER %s"
            turn.later(log.warning, message, queue, queue)

    def _on_message(self, turn: Turn, flight: Flight, outcome: Outcome, current_at: float) -> None:
        if outcome.kind in ("value", "error") and outcome.payload is None and not outcome.outlasts_its_record:
            flight.check_at = -inf  # too large for a message
        else:
            self._on_outcome(turn, flight, outcome, current_at)

    def _on_outcome(self, turn: Turn, flight: Flight, outcome: Outcome, current_at: float = -inf) -> None:
        view, kind, key = flight.view, outcome.kind, flight.key
        cutoff = flight.confirmed
        # A call that no read has confirmed may still take the outcome if the attempt was provably sound
        # and current after the call began. For a stored value it need not: reading that is as good.
        if not outcome.invalid and kind != "lost" and not (kind == "interrupted" and view and view.suspect):
            cutoff = max(cutoff, current_at)
            if outcome.ended and view and not outcome.stored:
                cutoff = max(cutoff, flight.local_time(outcome.ended))
        if kind == "lost":
            turn.later(self._engine.hooks.emit, "lost", key, outcome.id)
        if kind == "timeout" and outcome.unclaimed and flight.watched:
            turn.later(self._engine.hooks.emit, "timed_out", key, outcome.id)
            turn.later(log.warning, "Resolving %s has passed its deadline before any worker claimed it", key)
        if kind == "value" and outcome.stored and outcome.payload and view and flight.first.request.spec.local:
            self._engine.cache.put(key, outcome.payload, flight.local_time(outcome.fresh), flight.epoch)

        for call in list(flight.calls):
            spec = call.request.spec
            if call.mode == "submit":
                if call.began <= cutoff and kind != "void":
                    self._settle(turn, call)
            elif kind == "timeout":
                if call.on_time:
                    timeout = view.timeout if view else milliseconds(spec.timeout)
                    queue = spec.queue if outcome.unclaimed else None
                    self._fail(turn, call, _messages.timed_out(key, outcome.id, timeout, queue))
            elif call.began <= cutoff and kind != "void":
                self._take(turn, call, outcome)
        for call in flight.calls:  # these start over
            call.on_time = call.answered = False
            self._reclaim(call)
        flight.forget_attempt()
        flight.missed, flight.edge = not outcome.stored, ""

    def _take(self, turn: Turn, call: Call, outcome: Outcome) -> None:
        spec, key = call.request.spec, outcome.key
        self._wait(turn, call, outcome.id, lends=False)
        if outcome.kind == "value":
            if outcome.payload:
                self._settle(turn, call, outcome.payload, fresh=outcome.fresh, tainted=outcome.tainted)
            elif outcome.ended or call.mode == "get":  # it is to be read where it is stored
                call.mode = "get"
            else:  # no record says whether what is stored is this refresh's value or the old one
                self._fail(turn, call, _messages.lost(key, outcome.id, marked=False))
        elif outcome.kind == "error":
            self._fail(turn, call, outcome.error or outcome, fresh=outcome.fresh, tainted=outcome.tainted)
        elif outcome.kind == "interrupted":
            self._fail(turn, call, _messages.interrupted(key, outcome.id))
        elif spec.idempotent and not call.restarted:
            call.restarted = True
        else:
            self._fail(turn, call, _messages.lost(key, outcome.id, marked=spec.mark > 0))

    def _time_out(self, turn: Turn, flight: Flight) -> None:
        flight.expired = True
        if view := flight.view:
            for call in [call for call in flight.calls if call.on_time]:
                if call.mode == "submit" and call.settled:
                    continue
                queue = call.request.spec.queue if view.queued else None
                self._fail(turn, call, _messages.timed_out(flight.key, view.id, view.timeout, queue))

    # Calls come and go

    def _enter(self, turn: Turn, call: Call, *, missed: bool) -> None:
        key = call.request.key
        shares = call.mode == "get" and call.parent is None
        flight = self.shared.get(key) if shares else None
        if flight is None:
            flight = Flight(call, shared=shares)
            flight.missed = missed
            self._by_key.setdefault(key, {})[flight] = None
            if shares:
                self.shared[key] = flight
        call.flight = flight
        flight.calls[call] = None
        if flight.view:
            call.on_time = call.began < flight.local_time(flight.view.deadline)
            self._newcomer(flight, call)
        self._advance(turn, flight)

    def _newcomer(self, flight: Flight, call: Call) -> None:
        """One that will wait anyway can share a later read with others. One that may be refused cannot."""
        flight.check_at = min(flight.check_at, flight.looked + SOON if call.on_time and not call.impatient else -inf)

    def _fail(
        self, turn: Turn, call: Call, failure: Exception | Outcome, *, fresh: int = NEVER, tainted: bool = False
    ) -> None:
        """Settle with a failure, or first look for the last good value, in a read that is sent after it."""
        spec = call.request.spec
        if not spec.stale_if_error or call.mode != "get" or tainted:
            self._settle(turn, call, failure=failure, fresh=fresh, tainted=tainted)
            return
        self._remove(call)
        call.mode, call.stale, call.failure = "look", milliseconds(spec.stale_if_error), failure
        self._engine.clock.at(now() + 5 * SLACK, partial(self._give_up_fallback, call))
        self._enter(turn, call, missed=True)

    def _settle(
        self,
        turn: Turn,
        call: Call,
        payload: bytes | None = None,
        *,
        failure: Exception | Outcome | None = None,
        fresh: int = NEVER,
        tainted: bool = False,
        hit: bool = False,
    ) -> None:
        if not call.settled:
            if parent := call.parent:
                parent.tainted = parent.tainted or tainted
                if call.binds:
                    parent.bound = min(parent.bound, fresh)
            call.payload, call.failure, call.hit = payload, None if payload else failure or call.failure, hit
            turn.wake(call)
            call.settled = True
        self._remove(call)

    def _remove(self, call: Call) -> None:
        if call.flight:
            call.flight.calls.pop(call, None)
            call.flight = None
        self._reclaim(call)

    def _reclaim(self, call: Call) -> None:
        if call.lending and call.parent and call.parent.slot:
            call.lending = False
            call.parent.slot.reclaim()

    # What a flight does next

    def _advance(self, turn: Turn, flight: Flight) -> None:
        """After any change: retire the flight, or send its next read, and set its timer."""
        if self._engine.holder.closed and not flight.view:
            for call in list(flight.calls):
                self._settle(turn, call, failure=CLOSED.error(flight.key))
        if not flight.calls:
            turn.unlink(flight)
            if flight.read and flight.read.kind == "join":
                return  # its reply may say that an attempt has been started
            flight.edge = ""
            if not flight.watched:
                self._retire(flight)
                return
            flight.check_at = max(flight.check_at, flight.deadline)
        check_at = flight.check_at
        if not flight.overdue and flight.down_since == inf and flight.looked < flight.deadline:
            check_at = min(check_at, flight.deadline)
        if flight.read is None and (check_at <= now() or (not flight.view and check_at == inf)):
            flight.check_at = inf
            turn.read(flight)
        due = min(inf if flight.read else check_at, inf if flight.expired else flight.deadline + SLACK)
        if due < (flight.timer.when if flight.timer else inf):
            if flight.timer:
                flight.timer.cancel()
            flight.timer = self._engine.clock.at(due, partial(self._on_timer, flight))

    def _retire(self, flight: Flight) -> None:
        flight.read = None
        if flight.timer:
            flight.timer.cancel()
        if flight.shared:
            del self.shared[flight.key]
        flights = self._by_key[flight.key]
        del flights[flight]
        if not flights:
            del self._by_key[flight.key]


def _spoken_for(read: Read) -> list[Call]:
    return [call for call in read.flight.calls if call.began <= read.sent]
