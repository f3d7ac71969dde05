"""The checker's rules for streams and for cancellation."""

from collections import defaultdict

from tools.chaos.evidence import OUTAGES, SLACK, Evidence, Finding, Findings, kind_of
from tools.chaos.history import Answer, Call, Chunk
from tools.chaos.settings import ABANDONABLE, LOST_AFTER, STREAMS, length_of

LATE = 3  # how long after its sender has given up a command may still arrive


def splice(evidence: Evidence) -> Findings:
    """A reader's chunks are one attempt's, in order, with no gap and no repeat, from the start or from its cursor."""
    for call, answer in evidence.answers():
        if chunks := _from_its_cursor(answer):
            attempt, first = chunks[0].attempt, answer.after.number if answer.after else 0
            sound = [Chunk(answer.key, attempt, number) for number in range(first, length_of(attempt))]
            if chunks != sound[: len(chunks)]:
                yield Finding(f"{call} got {answer}")


def stream_end(evidence: Evidence) -> Findings:
    """After its chunks a reader gets that attempt's outcome: its end or its failure only once it has had them all."""
    for call, answer in evidence.answers():
        if not (chunks := _from_its_cursor(answer)):
            if kind_of(answer.key) in STREAMS and call.operation in ("read", "get") and not answer.error:
                yield Finding(f"{call} got a stream with no chunks")
            continue
        attempt = chunks[-1].attempt
        short = chunks[-1].number + 1 < length_of(attempt)
        if answer.attempt not in (None, attempt) and attempt not in evidence.sets:  # Redis has its own id for a set
            yield Finding(f"{call} got {answer}, the outcome of another attempt")
        elif short and not answer.error:
            yield Finding(f"{call} got {answer}, which ends early")
        elif short and answer.error == "ResolverFailed":
            yield Finding(f"{call} got {answer}, before the last chunks", _chunks_missed(evidence, call, attempt))
        elif answer.error == "StreamRestartedError" and (answer.chunks or not answer.after):
            replaced = "replaced by set" * _was_replaced(evidence, call, attempt)
            yield Finding(f"{call} got {answer}, midway", replaced or _chunks_missed(evidence, call, attempt))


def _was_replaced(evidence: Evidence, call: Call, attempt_id: str) -> bool:
    """A cancel that follows a set is what the attempt ends with, and a data loss leaves it no end at all."""
    attempt = evidence.attempt(attempt_id)
    is_hidden = "cancelled" in attempt.outcomes or not attempt.outcomes
    since = evidence.begun(attempt_id) - SLACK
    sets = (each for each in evidence.sets.values() if each.start < call.end and each.end > since)
    return "set" in attempt.outcomes or (is_hidden and any(attempt.lock in s.locks for s in sets))


def _from_its_cursor(answer: Answer) -> list[Chunk]:
    return [answer.after, *answer.chunks] if answer.after else answer.chunks


def _chunks_missed(evidence: Evidence, call: Call, attempt: str) -> str:
    """Why a reader may not have got chunks that were made."""
    processes = [call.process, *(run.process for run in evidence.runs_by_attempt.get(attempt, ()))]
    cut_off = any(_in_trouble(evidence, process, call) for process in processes)
    return evidence.data_lost(evidence.begun(attempt), call.end) or "out of reach" * cut_off


def _in_trouble(evidence: Evidence, process: str, call: Call) -> bool:
    start = call.start - SLACK
    paused = evidence.suffered(process, "pause").length(start, call.end) > LOST_AFTER / 2
    return paused or bool(evidence.suffered(process, "hiccup", *OUTAGES).within(start, call.end))


def cancellation(evidence: Evidence) -> Findings:
    """A run that outlasts a cancel gives nobody a value. Only a cancel, or the leaving of all waiters, cancels one."""
    cancels: dict[str, list[Call]] = defaultdict(list)
    for call in evidence.history.calls:
        if call.operation == "cancel":
            cancels[call.locks[0]].append(call)
    for call, answer in evidence.answers():
        if answer.origins and not answer.error:
            for run in evidence.runs_by_attempt.get(answer.origins[0].attempt, ()):
                for cancel in cancels[evidence.attempt(run.attempt).lock]:
                    outlasted = run.start < cancel.start and cancel.end < run.end <= call.end  # so not a later rerun
                    if outlasted and not cancel.answers[0].error:
                        excuse = evidence.data_lost(evidence.begun(run.attempt), call.end, only="failover")
                        yield Finding(f"{call} got the value of {run}, after {cancel}", excuse)
        elif answer.error == "AttemptCancelledError":
            attempt = evidence.attempt(answer.attempt)  # in a gather, it may be another key's
            since = min(call.start, attempt.begun) - SLACK - evidence.unseen(attempt.begun)
            if not any(each.start < call.end and each.end + LATE > since for each in cancels[attempt.lock]):
                excuse = _seemed_gone(evidence, call, answer) if kind_of(answer.key) in ABANDONABLE else ""
                yield Finding(f"{call} got {answer}, though nobody cancelled it", excuse)


def _seemed_gone(evidence: Evidence, call: Call, answer: Answer) -> str:
    """Why an attempt may have counted as abandoned although this call got its outcome."""
    if answer.after:
        return "resumed too late"
    return "waiter out of reach" * _in_trouble(evidence, call.process, call)
