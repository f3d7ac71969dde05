"""The checker. Each rule reads a history and yields findings; one with an `excuse` is what the guarantees allow.

A rule may miss a violation that the clock cannot prove, but it never reports one that the history leaves in doubt.

`overstay` does not count the time for which the calling process was itself paused, nor, for a call without a `wait`,
the first GIVE_UP seconds of an outage. For `false_loss`, the time under `busy`, `switch-over` or `slow-token` counts
only from when another fault has cut that holder's connections, since it may then be unable to open new ones.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from math import inf

from resolvent._calls.operations import FIRST_ANSWER
from resolvent._protocol.outcomes import LINGER
from resolvent._runtime.local import MAX_SILENCE
from tools.chaos.evidence import OUTAGES, RECONNECT, SLACK, Evidence, Finding, Findings, Span, Spans, kind_of
from tools.chaos.history import Call, History
from tools.chaos.limit_rules import concurrency, leaked_permit, rate
from tools.chaos.settings import LEASE, LOCAL, LOST_AFTER, SOCKET_TIMEOUT, TOOL, TOOL_TTL
from tools.chaos.stream_rules import cancellation, splice, stream_end
from tools.chaos.worker_rules import bystander, deploy, is_refusal, poison, vanished

GIVE_UP = 6 * SOCKET_TIMEOUT  # of one outage: a command may queue behind another, and each may ask the sentinel

EXPECTED_ERRORS = {
    *("ResolverFailed", "ToolFailed", "CancelledError", "ReaderLeft"),
    *("AttemptCancelledError", "StreamRestartedError"),
    *("ResolutionTimeoutError", "StillRunningError", "WaitTimeoutError"),
    *("AttemptLostError", "AttemptInterruptedError", "BrokerUnavailableError"),
}


def overlap(evidence: Evidence) -> Findings:
    """No two runs of a key overlap, unless the first one's holder was lost or Redis lost the lock."""
    for key, runs in evidence.runs_by_key.items():
        going = runs[:1]
        for run in runs[1:]:
            going = [other for other in going if other.end > run.start]
            for other in going:
                first = min(other, run, key=lambda run: evidence.attempt(run.attempt).begun)
                lost = other.attempt != run.attempt and evidence.lost(first)
                excuse = "holder lost" if lost else evidence.data_lost(evidence.begun(first.attempt), run.start)
                yield Finding(f"{key}: {run} started while {other.attempt} ran in {other.process}", excuse)
            going.append(run)


def fence(evidence: Evidence) -> Findings:
    """No value comes from a holder that was declared lost, and .fence rises with every attempt."""
    for call, answer in evidence.answers():
        for origin in () if answer.error else answer.origins[:1]:
            if "lost" in (attempt := evidence.attempt(origin.attempt)).outcomes:
                excuse = evidence.data_lost(attempt.begun, max(attempt.ended, call.end), only="failover")
                yield Finding(f"{call} got the value of {origin}, which was lost", excuse)
    by_attempt = evidence.runs_by_attempt
    in_order = [name for name, attempt in evidence.history.attempts.items() if not attempt.is_second]
    ran = [by_attempt[name][0] for name in in_order if name in by_attempt]
    for first, second in pairwise(run for run in ran if run.fence):
        if second.fence <= first.fence:
            excuse = evidence.data_lost(evidence.begun(first.attempt), evidence.begun(second.attempt))
            yield Finding(f"{second} began after {first}, with no higher fence", excuse)


def false_loss(evidence: Evidence) -> Findings:
    """A holder is lost only if something kept it from Redis in the time before the verdict."""
    for attempt_id, runs in evidence.runs_by_attempt.items():
        attempt = evidence.attempt(attempt_id)
        if "lost" in attempt.outcomes and not any(map(evidence.could_be_lost, runs)):
            excuse = evidence.data_lost(attempt.begun, attempt.ended, only="failover")  # its end was forgotten
            yield Finding(f"{runs[-1]} was declared lost at {attempt.ended:.3f}, in good health", excuse)


def invalidation(evidence: Evidence) -> Findings:
    """A call that begins after an invalidation gets no value from an attempt before it, nor one built on that.

    A `set` is an invalidation too, and so is that of a tag, which a value names among its origins.
    """
    done: dict[str, list[Span]] = defaultdict(list)
    for call, answer in evidence.answers():
        if call.operation in ("invalidate", "invalidate tag", "set") and not answer.error:
            done[answer.key].append((call.end, call.start))
    ends = {key: sorted(end for end, _ in spans) for key, spans in done.items()}
    latest = {key: list(accumulate((start for _, start in sorted(spans)), max)) for key, spans in done.items()}

    def last_before(key: str, moment: float) -> float:
        count = bisect_left(ends.get(key, []), moment)
        return latest[key][count - 1] if count else -inf

    for call, answer in evidence.answers():
        for key, attempt in answer.origins:
            if (begun := evidence.begun(attempt)) < (invalidated := last_before(key, call.start)):
                excuse = evidence.data_lost(invalidated, call.end, only="failover")
                if answer.chunks and call.start < evidence.attempt(stream := answer.origins[0].attempt).ended:
                    excuse = evidence.data_lost(evidence.begun(stream), call.end, only="failover") or excuse  # of edges
                if kind_of(answer.key) == LOCAL and begun >= last_before(key, call.start - MAX_SILENCE):
                    excuse = "local cache"
                message = f"{call} got {answer.origins}, but {key} was invalidated at {invalidated:.3f}"
                yield Finding(f"{message} and {attempt} began by {begun:.3f}", excuse)


def cached_failure(evidence: Evidence) -> Findings:
    """No call gets the failure, or the loss, of an attempt that had ended before the call began."""
    for call, answer in evidence.answers():
        attempt = evidence.attempt(answer.attempt)
        failed = answer.error in ("ResolverFailed", "AttemptLostError", "AttemptCancelledError")
        if failed and attempt.ended < call.start and not answer.after:  # a cursor asks for that very attempt
            excuse = evidence.data_lost(attempt.begun, call.end, only="failover")
            yield Finding(f"{call} got {answer}, which ended by {attempt.ended:.3f}", excuse)


def groundless_error(evidence: Evidence) -> Findings:
    """A call hears that Redis is unavailable, or that an attempt was lost, only if that is so."""
    for call, answer in evidence.answers():
        attempt = evidence.attempt(answer.attempt)
        if answer.error == "BrokerUnavailableError":
            troubles = evidence.suffered(call.process, "pause", "retirement", "hiccup", *OUTAGES)
            if not troubles.within(call.start - SLACK, call.end):
                yield Finding(f"{call} got {answer}, with Redis in reach")
        elif answer.error == "AttemptLostError" and attempt.outcomes and "lost" not in attempt.outcomes:
            expired = call.end - attempt.ended > LINGER / 1000 - SLACK - evidence.unseen(attempt.ended)
            excuse = evidence.data_lost(attempt.begun, call.end) or "record expired" * expired
            yield Finding(f"{call} got {answer}, but it ended in {attempt.outcomes}", excuse)


def wrong_value(evidence: Evidence) -> Findings:
    """Every value was returned by a run of the key that was asked for, or stored for it by `set`."""
    for call, answer in evidence.answers():
        if answer.origins:
            key, attempt = answer.origins[0]
            runs = evidence.runs_by_attempt.get(attempt, ())
            made = any(run.key == key and (run.result == "value" or answer.error) for run in runs)
            if key != answer.key or not (made or attempt in evidence.sets):
                yield Finding(f"{call} got {answer}, which no run of that key returned")


def tool_twice(evidence: Evidence) -> Findings:
    """A tool call runs at most once for as long as Redis has its record."""
    for key, runs in evidence.runs_by_key.items():
        for first, second in pairwise(runs if kind_of(key) == TOOL else ()):
            begun, again = sorted((evidence.begun(first.attempt), evidence.begun(second.attempt)))
            expired = again - begun + evidence.unseen(begun) > TOOL_TTL - SLACK
            excuse = evidence.data_lost(begun, second.start) or "record expired" * expired
            yield Finding(f"{key} ran twice: {first} and {second}", excuse)


def overstay(evidence: Evidence) -> Findings:
    """A call stays no longer than its wait, and only while an attempt on its key is within its deadline."""
    in_flight = _in_flight(evidence)
    for call in evidence.history.calls:
        end = call.end if call.end < inf else evidence.history.survivors.get(call.process, call.start)
        if end - call.start < SLACK:
            continue
        pauses = evidence.suffered(call.process, "pause")
        stayed = end - call.start - pauses.length(call.start, end)
        if call.wait is not None and stayed > max(call.wait, FIRST_ANSWER) + SLACK:
            yield Finding(f"{call} stayed {stayed:.1f} s with a wait of {call.wait:.2f} s")
            continue
        reasons = pauses.within(call.start, end) + _permits_of_others(evidence, call, end)
        for first, last in _outages(evidence, call.process, call.start, end):
            reasons.append((first, min(last, first + GIVE_UP)))
        for lock in call.locks:
            reasons += in_flight.get((lock, ""), Spans(())).within(call.start, end)
            reasons += in_flight.get((lock, call.process), Spans(())).within(call.start, end)
        if (idle := end - call.start - Spans(reasons).length(call.start, end)) > LOST_AFTER + SLACK:
            rest = end - call.start - Spans([*reasons, *_revived(evidence, call)]).length(call.start, end)
            excuse = "failover" * (rest <= LOST_AFTER + SLACK)
            yield Finding(f"{call} stayed {idle:.1f} s with nothing to wait for", excuse)


def _revived(evidence: Evidence, call: Call) -> Iterator[Span]:
    """A failover may lose the end of an attempt, which then holds its key until its lease runs out."""
    attempts = [each for each in evidence.history.attempts.values() if evidence.lock(each) in call.locks]
    for fault in evidence.history.faults:
        for attempt in attempts if fault.effect == "failover" else ():
            if fault.start - SLACK < attempt.ended < fault.end:
                yield fault.end, min(attempt.begun + attempt.timeout, attempt.ended + LEASE + LOST_AFTER)


def _permits_of_others(evidence: Evidence, call: Call, end: float) -> list[Span]:
    """A run that has lent its permit waits to have it back."""
    permits = evidence.history.permits.values() if call.parent else ()
    if not any(permit.attempt == call.parent for permit in permits):
        return []
    spans = (
        (permit.granted, min(permit.freed, evidence.attempt(permit.attempt).ended + SLACK))
        for permit in permits
        if permit.attempt != call.parent and permit.freed < inf
    )
    return Spans(spans).within(call.start, end)


def _outages(evidence: Evidence, process: str, start: float, end: float) -> Iterator[Span]:
    """Each with the time to connect anew, which a call that sits through several of them pays every time."""
    for fault in evidence.history.faults:
        touched = fault.effect in ("hiccup", *OUTAGES) and process.startswith(fault.target)
        if touched and fault.start < end and fault.end > start:
            yield max(fault.start, start), fault.end + RECONNECT


def _in_flight(evidence: Evidence) -> dict[tuple[str, str], Spans]:
    """When there was something to wait for: by lock for any process (""), and by lock and process."""
    spans: dict[tuple[str, str], list[Span]] = defaultdict(list)
    for attempt_id, attempt in evidence.history.attempts.items():
        lock, runs = evidence.lock(attempt), evidence.runs_by_attempt.get(attempt_id, ())
        died = max((evidence.since(run.process, "death") for run in runs), default=inf)
        end = min(attempt.ended, attempt.begun + attempt.timeout, evidence.forgotten_at(attempt))
        spans[lock, ""].append((attempt.begun, min(end, died + LEASE + LOST_AFTER)))
        for run in runs if attempt.timeout == inf else ():  # on the calling thread, which stays even if it is lost
            spans[lock, run.process].append((run.start, run.end))
    return {name: Spans(each) for name, each in spans.items()}


def unexpected(evidence: Evidence) -> Findings:
    """No process crashes or logs an error, and calls fail only in the ways that the workload can cause."""
    yield from map(Finding, evidence.history.crashes)
    for call, answer in evidence.answers():
        if answer.error and answer.error not in EXPECTED_ERRORS and not is_refusal(answer):
            yield Finding(f"{call} got {answer}")


def left_behind(evidence: Evidence) -> Findings:
    """Once all is quiet, no key, job, subscription or thread remains."""
    yield from map(Finding, evidence.history.leftovers)


RULES: tuple[Callable[[Evidence], Findings], ...] = (
    *(overlap, fence, false_loss, invalidation, cached_failure),
    *(groundless_error, wrong_value, tool_twice, overstay),
    *(splice, stream_end, cancellation, concurrency, rate, leaked_permit),
    *(deploy, poison, bystander, vanished, unexpected, left_behind),
)


def check(history: History) -> dict[str, list[Finding]]:
    """The findings of each rule, by its name."""
    evidence = Evidence(history)
    return {rule.__name__: list(rule(evidence)) for rule in RULES}
