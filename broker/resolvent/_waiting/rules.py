"""Who gets which outcome, and when. With the scripts, these are all the rules of the waiters' state machine.

Calls of one key share a flight, which has one read in progress at a time:

    no attempt known --get, join--> a value, or a refusal         the calls it speaks for are settled
                                --> an attempt, new or running    the flight follows it
    following --check, or a message--> an outcome                 confirmed calls take it, the rest start over

A read speaks only for calls that began before it was sent. That one rule keeps a value from outliving its
invalidation and a failure from being cached. Nothing here does I/O, reads a clock or runs a user's code: it all
happens within a turn, under one lock.
"""

from math import inf
from typing import assert_never

from resolvent._base.durations import NEVER, milliseconds
from resolvent._errors import EncodingError
from resolvent._model import messages
from resolvent._protocol.failure import Failure, FailureKind
from resolvent._protocol.outcomes import AFTER_CYCLE, Outcome, Taint
from resolvent._protocol.records import HEADER, plain_payload, read_record
from resolvent._protocol.replies import (
    Cycle,
    Ended,
    Hit,
    Marked,
    Miss,
    Reply,
    Started,
    TooDeep,
    Undecided,
    View,
    seconds_until,
)
from resolvent._protocol.tickets import is_released_refusal
from resolvent._waiting.call import (
    DETACHED,
    FALLING_BACK,
    READING_STORED,
    SETTLED,
    SUBMIT,
    Answer,
    Call,
    Failed,
    Value,
)
from resolvent._waiting.effects import Effects
from resolvent._waiting.flight import ELSEWHERE, QUEUED_HERE, RUNS_HERE, Flight, Followed, Read

RECHECK = 0.25  # between rechecks of an attempt, since a message is only a hint
RECHECKS_PER_SECOND = 4000  # of all flights together; more flights recheck less often
PARKED_RECHECK, PARKED_RECHECKS_PER_SECOND = 2.0, 50  # of a parked job, which has no holder that could die
BACKLOG_RECHECK = 5.0  # of a job behind its queue's front, which may yet vanish or be served out of turn
SOON = 0.05  # until a read for newcomers, and between reads while a verdict is pending or Redis is down
REFUSALS = 10  # by workers of release 0.1.0 that a call rides out; its own next attempt goes to none of them
CRASH = 0.25  # of a loss: until the pool has found the key at fault, a crash is not held against the others
SLACK = 0.1  # how long past a deadline a waiter stays for Redis's word
_NONE = "-"  # the first attempt that a call saw, if the key had none when it came


# What replies mean


def on_get(turn: Effects, read: Read, record: bytes | Failure | None) -> None:
    if isinstance(record, Failure) and record.kind is not FailureKind.WRONG_TYPE:
        _on_failure(turn, read, record)
    elif payload := plain_payload(record):
        for call in read.spoken_for():
            _settle_stored(turn, read.flight, call, payload, NEVER)
    else:
        read.flight.missed = True


def on_reply(turn: Effects, read: Read, reply: Reply | Failure) -> None:
    flight, key = read.flight, read.flight.key
    if isinstance(reply, Failure):
        _on_failure(turn, read, reply)
        return
    flight.down_since = inf
    dependency = read.call.dependency
    if dependency and dependency.binds and read.kind == "join" and isinstance(reply, Hit | View | Ended):
        turn.note_use(dependency.parent, key)
    if isinstance(reply, View):
        _on_view(turn, read, reply)
        return
    flight.edge = ""
    match reply:
        case Hit(now, record, origin):
            _on_record(turn, read, record, now, origin)
        case Ended(outcome) if flight.attempt:
            _on_outcome(turn, flight, turn.with_local_error(outcome), flight.attempt.confirmed)
        case Ended(outcome):  # a cursor's attempt is over; or the one that this join started, as it was sent twice
            for call in read.spoken_for():
                call.came_in_time = True
            _on_outcome(turn, flight, outcome, read.sent)
        case Undecided():
            flight.check_at = turn.now + SOON
        case Miss():
            for call in read.spoken_for():
                settle(turn, flight, call, None if call.mode == "look" else _nothing_to_follow(call))
        case Marked(attempt_id):
            for call in read.spoken_for():
                _fail(turn, flight, call, Failed(messages.lost(key, attempt_id, marked=True)))
        case Cycle(path):
            for call in read.spoken_for():
                settle(turn, flight, call, Failed(messages.cycle(path)), tainted=AFTER_CYCLE)
        case TooDeep():
            for call in read.spoken_for():
                settle(turn, flight, call, Failed(messages.too_deep(key)), tainted=AFTER_CYCLE)
        case _:
            assert_never(reply)


def _nothing_to_follow(call: Call) -> Failed:
    resumes = call.reading and call.reading.resumes
    return Failed(messages.restarted(call.request.key, resumes) if resumes else messages.not_started(call.request.key))


def _on_failure(turn: Effects, read: Read, failure: Failure) -> None:
    """A call that has found no attempt fails at once; one that is waiting sits out a short outage."""
    flight = read.flight
    if attempt := flight.attempt:
        flight.down_since = min(flight.down_since, read.sent)
        flight.check_at = turn.now + SOON
        if turn.now - flight.down_since < turn.outage_limit:
            return
        if attempt.origin is QUEUED_HERE:
            attempt.origin = ELSEWHERE
        failed = [call for call in flight.calls if not (attempt.origin is RUNS_HERE and call.has_seen_attempt)]
    else:
        failed = read.spoken_for()
        if read.kind == "join" and failure.uncertain and read.call.mode != "look" and read.call.can_start:
            turn.take_back(flight.key, read.attempt_id)
    for call in failed:
        settle(turn, flight, call, None if call.phase is FALLING_BACK else Failed(failure.error(flight.key)))


def _on_record(turn: Effects, read: Read, record: bytes, redis_now: int, origin: str) -> None:
    flight, spec = read.flight, read.call.request.spec
    try:
        found = read_record(flight.key, record)
        if not found and spec.once:
            raise messages.corrupt(flight.key)
    except EncodingError as error:
        for call in read.spoken_for():
            settle(turn, flight, call, Failed(error))
        return
    if not found:
        turn.warn("The stored value of %s is corrupt; it is dropped", flight.key)
        flight.discard = record[: HEADER + 4]
        return
    payload, fresh = found
    flight.missed = False
    if spec.local:
        turn.cache_put(flight.key, payload, read.sent + (fresh - redis_now - 1) / 1000, read.epoch)
    for call in read.spoken_for():
        if isinstance(failed := call.answer, Failed):
            reason = "an error" if isinstance(failed.cause, Outcome) else type(failed.cause).__name__
            turn.warn("Resolving %s ended in %s; serving its last good value", flight.key, reason)
        _settle_stored(turn, flight, call, payload, fresh, origin)


def _on_view(turn: Effects, read: Read, view: View) -> None:
    flight, queue, started = read.flight, read.call.request.spec.queue, isinstance(view, Started)
    deadline = turn.now + seconds_until(view.deadline, view.now)
    enqueues = view.queued and (view.vanished or (started and not view.job))
    if enqueues:
        turn.enqueue(read.call, view)
    elif started and not queue:
        turn.start(read.call, view, deadline)
    if view.serves_old_value:
        flight.edge = ""
        _on_record(turn, read, view.record, view.now, view.origin)
        return

    attempt = _follow(turn, read, view, deadline)
    if queue and view.queued and read.kind == "check":
        turn.note_queue(queue, served=not view.unserved)
    if view.chunks:
        turn.note_chunks(view.id, view.chunks)
    for call in list(flight.calls):
        starter = started and call is read.call
        call.has_waited = call.has_waited or starter
        call.came_in_time = call.came_in_time or starter or call.began < attempt.local_time(view.deadline)
        if call.began > read.sent:
            _read_for_newcomer(flight, attempt, call)
            continue
        call.has_seen_attempt, call.first_seen = True, call.first_seen or (_NONE if started else view.id)
        call.came_in_time = call.came_in_time or not attempt.overdue
        if call.intent is SUBMIT:
            _answer_submitter(turn, flight, view, call, enqueues=enqueues)
        elif attempt.overdue and not call.came_in_time and not view.suspect:
            _fail(turn, flight, call, Failed(messages.still_running(flight.key, view.id, view.timeout)))
        elif call.is_impatient:
            settle(turn, flight, call, Failed(messages.wait_over(flight.key, view.id, call.wait)))
        else:
            _wait(turn, call, view.id, lends=read.kind == "join" and attempt.origin is not RUNS_HERE)
            if call.dependency and not call.dependency.lending_permit and (permit := call.dependency.permit):
                call.dependency.lending_permit = True
                permit.lend()
            if call.reading:
                _let_read(turn, flight, attempt, call)
    if heard := flight.heard.get(view.id):
        on_message(turn, flight, attempt, *heard)
    elif view.early and attempt.confirmed > -inf:  # its message was missed
        turn.tell_holder(view.early)
        on_message(turn, flight, attempt, view.early, -inf)
    elif view.early and read.kind == "check":  # its calls are waiting it out, but a value may have been set
        flight.forget_attempt()
    elif attempt.overdue:
        time_out(turn, flight, attempt)


def _follow(turn: Effects, read: Read, view: View, deadline: float) -> Followed:
    """Note what the read has shown, and when to read next."""
    flight, started = read.flight, isinstance(view, Started)
    attempt = flight.attempt or Followed()
    attempt.see(view, read)
    if attempt.local_time(view.deadline) > attempt.deadline + SLACK:  # Redis's clock has gone back
        attempt.deadline, attempt.expired = inf, False
    attempt.deadline = min(attempt.deadline, deadline)
    if started and not read.call.request.spec.queue:
        attempt.origin = RUNS_HERE
    elif (started and not view.ordered) or attempt.origin is QUEUED_HERE:
        attempt.origin = QUEUED_HERE if view.queued and deadline < inf else ELSEWHERE
    if started or not (view.invalid or view.suspect):
        attempt.confirmed = read.sent
    flight.attempt = attempt
    if view.suspect:
        flight.check_at = turn.now + SOON
    elif attempt.origin is RUNS_HERE:
        flight.check_at = inf
    else:
        rests = view.parked and view.queued and not view.abandonable
        flight.check_at = turn.now + (turn.parked_interval() if rests else turn.recheck_interval())
        in_turn = view.queued and not (view.parked or view.abandonable or read.call.dependency)
        if in_turn and (queue := read.call.request.spec.queue):
            attempt.routine_at = flight.check_at
            turn.watch_backlog(queue)
    return attempt


def spare_check(turn: Effects, flight: Flight, attempt: Followed) -> None:
    """A job behind its queue's front has no holder that could die, so a look at the front stands for a check."""
    if flight.check_at == attempt.routine_at <= turn.now and (queue := flight.first.request.spec.queue):
        due = turn.seen_waiting(queue, attempt.view.job) + turn.recheck_interval()
        if (due := min(due, attempt.looked + BACKLOG_RECHECK)) > turn.now:
            flight.check_at = attempt.routine_at = due
            turn.watch_backlog(queue)


def _answer_submitter(turn: Effects, flight: Flight, view: View, call: Call, *, enqueues: bool) -> None:
    if enqueues or view.suspect:
        return
    if not view.early:
        call.submitted_to = view.id
    if view.ordered or not view.invalid or (view.early and view.early.cancelled and call.submitted_to == view.id):
        settle(turn, flight, call)
    elif not call.answered:
        call.move(DETACHED)
        turn.wake(call)


def _wait(turn: Effects, call: Call, attempt_id: str, *, lends: bool) -> None:
    if lends and call.dependency and not call.dependency.lending:
        call.dependency.lending = True
        call.dependency.parent.lend()
    if not call.has_waited:
        call.has_waited = True
        turn.emit("joined", call.request.key, attempt_id, call)


def _let_read(turn: Effects, flight: Flight, attempt: Followed, call: Call) -> None:
    """A reader gets an attempt's chunks on the terms on which it would get its value."""
    view, reading = attempt.view, call.reading
    assert reading
    if call.began <= attempt.confirmed or (_preceded(call, view.id) and not view.early):
        if reading.attempt_id != view.id and call.dependency and call.dependency.binds:
            call.dependency.parent.basis.open_reads.add(call)
        _attach(turn, call, view.id)
    elif reading.resumes and view.invalid and reading.attempt_id != view.id:
        settle(turn, flight, call, _nothing_to_follow(call))


def _attach(turn: Effects, call: Call, attempt_id: str) -> None:
    if call.reading and call.reading.attempt_id != attempt_id:
        turn.attach(call, attempt_id)
        call.reading.attempt_id = attempt_id


def _preceded(call: Call, attempt_id: str) -> bool:
    """An attempt that began after the call did may be invalidated or suspect: the call came first all the same."""
    return call.first_seen not in ("", attempt_id) and call.has_seen_attempt


# What the end of an attempt means


def on_message(turn: Effects, flight: Flight, attempt: Followed, outcome: Outcome, current_at: float) -> None:
    """`current_at` is when this process sent its own report of the outcome, if it did."""
    if outcome.payload is None and _needs_payload(flight, outcome):
        flight.check_at = -inf  # too large for a message
    else:
        _on_outcome(turn, flight, outcome, attempt.confirmed, current_at)


def _needs_payload(flight: Flight, outcome: Outcome) -> bool:
    if outcome.kind != "value" or outcome.outlasts_its_record or outcome.overruled:
        return outcome.kind == "error"
    return outcome.outdated or not (flight.calls and all(call.reading for call in flight.calls))  # readers have a feed


def _on_outcome(turn: Effects, flight: Flight, outcome: Outcome, confirmed: float, current_at: float = -inf) -> None:
    attempt, kind, key = flight.attempt, outcome.kind, flight.key
    # A call that no read has confirmed may still take the outcome if the attempt was provably sound
    # and current after the call began. For a stored value it need not: reading that is as good.
    if not outcome.invalid and kind != "lost" and not (kind == "interrupted" and attempt and attempt.view.suspect):
        confirmed = max(confirmed, current_at)
        if outcome.ended and attempt and not (outcome.stored or _may_be_abandoned(flight, attempt, outcome, confirmed)):
            confirmed = max(confirmed, attempt.local_time(outcome.ended))
    if outcome.outdated:
        confirmed = min(confirmed, attempt.local_time(outcome.fresh) if attempt else -inf)
    if kind == "lost":
        turn.emit("lost", key, outcome.id)
    if kind == "timeout" and outcome.unclaimed and attempt and attempt.origin is QUEUED_HERE:
        turn.emit("timed_out", key, outcome.id)
        turn.warn(messages.UNADMITTED if outcome.parked else messages.UNCLAIMED, key)
    if kind == "value" and outcome.stored and outcome.payload and attempt and flight.first.request.spec.local:
        turn.cache_put(key, outcome.payload, attempt.local_time(outcome.fresh), attempt.epoch)

    # Even a call that came before the attempt may have reached it only once it was abandoned.
    missed_it = attempt and attempt.view.abandonable and attempt.view.early and outcome.cancelled
    for call in list(flight.calls):
        spec, reads_it = call.request.spec, call.reading and call.pinned and call.reading.attempt_id == outcome.id
        takes = (call.began <= confirmed or (_preceded(call, outcome.id) and not missed_it)) and kind != "void"
        takes = takes or bool(reads_it and not outcome.outdated)
        if reads_it and not takes:
            settle(turn, flight, call, Failed(messages.restarted(key, outcome.id)))
        elif call.intent is SUBMIT:
            if takes or (outcome.cancelled and call.submitted_to == outcome.id):
                settle(turn, flight, call)
        elif kind == "timeout":
            if call.came_in_time:
                timeout = attempt.view.timeout if attempt else spec.timeout_ms
                queue = spec.queue if outcome.unclaimed else None
                if takes:
                    _attach(turn, call, outcome.id)
                error = messages.timed_out(key, outcome.id, timeout, queue, parked=outcome.parked, ended=True)
                _fail(turn, flight, call, Failed(error))
        elif takes:
            _take(turn, flight, call, outcome)
    for call in flight.calls:  # these start over
        call.came_in_time = call.has_seen_attempt = False
        _reclaim(call)
    flight.forget_attempt()
    flight.missed, flight.edge = not outcome.stored, ""


def _may_be_abandoned(flight: Flight, attempt: Followed, outcome: Outcome, confirmed: float) -> bool:
    """Just as these calls came, before Redis counted any of them as waiting."""
    counted = confirmed > -inf and (not attempt.view.abandonable or any(c.began <= confirmed for c in flight.calls))
    return outcome.cancelled and not counted


def _take(turn: Effects, flight: Flight, call: Call, outcome: Outcome) -> None:
    spec, key = call.request.spec, outcome.key
    _wait(turn, call, outcome.id, lends=False)
    if outcome.kind != "value" or (outcome.ended and not outcome.overruled):
        _attach(turn, call, outcome.id)
    if outcome.kind == "value":
        if outcome.payload or (call.reading and outcome.ended and not outcome.overruled):
            value = Value(outcome.payload or b"", False, outcome.id)
            settle(turn, flight, call, value, fresh=outcome.fresh, tainted=outcome.taint)
        elif call.pinned:  # what is stored may be another's: the reader is to ask with its cursor
            settle(turn, flight, call)
        elif outcome.ended or call.mode == "get":
            call.move(READING_STORED)
        else:  # no record says whether what is stored is this refresh's value or the old one
            _fail(turn, flight, call, Failed(messages.lost(key, outcome.id, marked=False)))
    elif outcome.kind == "error":
        if spec.queue and call.refusals < REFUSALS and _is_released_refusal(outcome):
            call.refusal, call.refusals = outcome.payload or b"", call.refusals + 1
        else:
            failed = Failed(outcome.error or outcome, outcome.fresh, outcome.traceback)
            _fail(turn, flight, call, failed, tainted=outcome.taint)
    elif outcome.kind == "lost" and spec.idempotent and not outcome.crashed_alone and _may_start_over(call):
        call.losses += CRASH if outcome.crashed_among_others else 1
    else:
        _fail(turn, flight, call, Failed(messages.ended_early(outcome, marked=spec.mark > 0)))


def _may_start_over(call: Call) -> bool:
    return call.losses < 1 and call.can_start and not call.pinned


def _is_released_refusal(outcome: Outcome) -> bool:
    return not outcome.refused_by_all and is_released_refusal(outcome.payload or b"")


def time_out(turn: Effects, flight: Flight, attempt: Followed) -> None:
    attempt.expired, view = True, attempt.view
    for call in [call for call in flight.calls if call.came_in_time and call.phase is not DETACHED]:
        queue, call.timed_out = call.request.spec.queue if view.queued else None, view.id
        error = messages.timed_out(flight.key, view.id, view.timeout, queue, parked=view.parked)
        _fail(turn, flight, call, Failed(error))


# How a call arrives, and how it is settled


def arrive(flight: Flight, call: Call) -> None:
    flight.calls[call] = None
    call.came_in_time = call.pinned  # one that resumes gets the chunks so far, even past the deadline
    if attempt := flight.attempt:
        call.came_in_time |= call.began < attempt.local_time(attempt.view.deadline)
        _read_for_newcomer(flight, attempt, call)


def _read_for_newcomer(flight: Flight, attempt: Followed, call: Call) -> None:
    """One that will wait anyway can share a later read with others. One that may be refused cannot."""
    waits = call.came_in_time and not call.is_impatient
    flight.check_at = min(flight.check_at, attempt.looked + SOON if waits else -inf)


def _fail(turn: Effects, flight: Flight, call: Call, failed: Failed, *, tainted: Taint = 0) -> None:
    """Settle with a failure, or first look for the last good value, in a read that is sent after it."""
    window = call.request.spec.stale_if_error
    if not window or call.mode != "get" or call.intent is SUBMIT or call.answered or tainted or call.pinned:
        settle(turn, flight, call, failed, tainted=tainted)
        return
    remove(flight, call)
    call.stale, call.answer = milliseconds(window), failed
    call.move(FALLING_BACK)
    turn.fall_back(call)


def _settle_stored(turn: Effects, flight: Flight, call: Call, payload: bytes, fresh: int, origin: str = "") -> None:
    """A waiter too may end by reading what its attempt stored, which is no hit."""
    settle(turn, flight, call, Value(payload, not call.has_waited, origin), fresh=fresh)


def settle(
    turn: Effects,
    flight: Flight,
    call: Call,
    answer: Answer | None = None,
    *,
    fresh: int = NEVER,
    tainted: Taint = 0,
) -> None:
    """Without an `answer` the call keeps the one it has: the failure that it was falling back from, or none."""
    if not call.answered:
        if dependency := call.dependency:
            fresh = min(fresh, _rested_on(call, call.answer), _rested_on(call, answer))
            dependency.parent.basis.note_read(fresh if dependency.binds else NEVER, tainted=tainted)
            if call.reading:
                dependency.parent.basis.open_reads.discard(call)
        if answer is not None:
            call.answer = answer
        turn.wake(call)
    remove(flight, call)
    call.phase = SETTLED  # which any phase may move to


def _rested_on(call: Call, answer: Answer | None) -> int:
    """Until when what is made of a failure may be fresh. No edge lasts for the chunks of a stream that fails."""
    if not isinstance(answer, Failed):
        return NEVER
    return 0 if call.reading and call.reading.attempt_id else answer.fresh


def remove(flight: Flight, call: Call) -> None:
    flight.calls.pop(call, None)
    call.flight = None  # or only the cycle collector could free the two
    if call.dependency:
        _reclaim(call)


def _reclaim(call: Call) -> None:
    if not (dependency := call.dependency):
        return
    if dependency.lending:
        dependency.lending = False
        dependency.parent.reclaim()
    if dependency.lending_permit and (permit := dependency.permit):
        dependency.lending_permit = False
        permit.reclaim()
