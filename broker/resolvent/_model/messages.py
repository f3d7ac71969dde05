"""The errors that the state machine gives to calls, in words that say what to do next."""

from math import ceil

from resolvent._base.durations import describe
from resolvent._errors import (
    AttemptCancelledError,
    AttemptInterruptedError,
    AttemptLostError,
    CycleError,
    DepthError,
    EncodingError,
    LimitPausedError,
    NotStartedError,
    ResolutionTimeoutError,
    ResolventError,
    StillRunningError,
    StreamRestartedError,
    WaitTimeoutError,
    _LoopBlockedError,
)
from resolvent._protocol.outcomes import Outcome
from resolvent._protocol.replies import Refused

UNADMITTED = "Resolving %s has passed its deadline before its limits gave it a permit"
EXIT_WAITS = "The exit waits for an invalidated attempt of %s, since only this process can start the next"
UNCLAIMED = "Resolving %s has passed its deadline before any worker claimed it"


def timed_out(
    key: str, attempt_id: str, timeout_ms: int, unclaimed_on: str | None, *, parked: bool = False, ended: bool = False
) -> ResolutionTimeoutError:
    advice = (
        "Its limits gave it no permit in that time: raise them or the timeout, or call less often."
        if parked
        else f"No worker took it from the queue {unclaimed_on!r} in that time: start or add workers."
        if unclaimed_on
        else "Call again later: a late value is kept."
    )
    message = f"Resolving {key} timed out after {describe(timeout_ms / 1000)}. {advice}"
    error = ResolutionTimeoutError(message, key=key, attempt_id=attempt_id)
    if parked and ended:
        error._unadmitted = True
    return error


def still_running(key: str, attempt_id: str, timeout_ms: int) -> StillRunningError:
    return StillRunningError(
        f"An attempt to resolve {key} passed its timeout of {describe(timeout_ms / 1000)} and is still running. "
        "Call again later: no other starts until it ends.",
        key=key,
        attempt_id=attempt_id,
    )


def wait_over(key: str, attempt_id: str | None, wait: float) -> WaitTimeoutError:
    return WaitTimeoutError(
        f"{key} was not resolved within this call's wait of {describe(wait)}. The attempt goes on: call again.",
        key=key,
        attempt_id=attempt_id,
    )


def no_chunk(key: str, attempt_id: str | None, wait: float) -> WaitTimeoutError:
    message = f"No chunk of {key} came within this reader's wait of {describe(wait)}. The stream goes on: read again."
    return WaitTimeoutError(message, key=key, attempt_id=attempt_id)


def lost(key: str, attempt_id: str, *, marked: bool) -> AttemptLostError:
    advice = (
        "It is declared once=True: find out whether it took effect, then invalidate the key to run it again."
        if marked
        else "Call again to start a new attempt. idempotent=True does that for a caller that waits, and for a submit "
        "to a queue."
    )
    message = f"An attempt to resolve {key} was lost, so its outcome is unknown. {advice}"
    return AttemptLostError(message, key=key, attempt_id=attempt_id)


def interrupted(key: str, attempt_id: str) -> AttemptInterruptedError:
    return AttemptInterruptedError(
        f"The attempt to resolve {key} ended with the thread, loop or process that ran it. Call again.",
        key=key,
        attempt_id=attempt_id,
    )


def cancelled(key: str, attempt_id: str, *, through_rq: bool) -> AttemptCancelledError:
    message = f"The attempt to resolve {key} was cancelled{' through RQ' * through_rq}. Call again to start another."
    return AttemptCancelledError(message, key=key, attempt_id=attempt_id)


def not_started(key: str) -> NotStartedError:
    return NotStartedError(
        f"{key} has no value and no attempt, and its key alone cannot start one. Call or submit its resolver with "
        "the arguments; status() shows whether an earlier attempt failed.",
        key=key,
    )


def restarted(key: str, attempt_id: str) -> StreamRestartedError:
    return StreamRestartedError(
        f"The stream of {key} cannot go on from this cursor: the attempt that it belongs to has expired, been "
        "invalidated or been replaced. Drop the chunks read so far, and read from the start.",
        key=key,
        attempt_id=attempt_id,
    )


def refused(key: str, attempt_id: str, refusal: Refused) -> LimitPausedError:
    why = {
        "paused": "is paused until after this attempt's deadline",
        "tripped": "has seen too many failures in a row",
    }.get(refusal.why, "has seen too many failures in a row, and one attempt is finding out whether they are over")
    return LimitPausedError(
        f"{key} was not resolved: the limit {refusal.limit!r} {why}. Call again in {ceil(refusal.retry_after)} s.",
        retry_after=refusal.retry_after,
        key=key,
        attempt_id=attempt_id,
    )


def crashed(key: str, attempt_id: str) -> AttemptLostError:
    return AttemptLostError(
        f"Resolving {key} keeps killing its worker process, even when it runs in one of its own. Look in that pool's "
        "log for the signal or the exit status: the resolver may crash, exit or run out of memory on these arguments.",
        key=key,
        attempt_id=attempt_id,
    )


def ended_early(outcome: Outcome, *, marked: bool = False) -> ResolventError:
    """For an outcome that is neither a stored value nor the resolver's own exception."""
    key, attempt_id = outcome.key, outcome.id
    if outcome.kind == "value":
        return ResolventError(
            f"The submitted attempt of {key} gave a value that was not stored: it, or something that it read, was "
            "invalidated or had expired by then. Submit it again.",
            key=key,
            attempt_id=attempt_id,
        )
    if outcome.kind == "timeout":
        late = "before any worker claimed it" if outcome.unclaimed else "and no value was kept"
        late = "before its limits gave it a permit" if outcome.parked else late
        return ResolutionTimeoutError(f"Resolving {key} passed its deadline {late}.", key=key, attempt_id=attempt_id)
    if outcome.cancelled:
        return cancelled(key, attempt_id, through_rq=not outcome.overruled)
    if outcome.kind == "interrupted":
        return interrupted(key, attempt_id)
    return crashed(key, attempt_id) if outcome.crashed_alone else lost(key, attempt_id, marked=marked)


def loop_blocked(key: str, attempt_id: str, lease: float) -> AttemptInterruptedError:
    return _LoopBlockedError(
        f"The event loop that was resolving {key} has been blocked for {describe(lease)}, perhaps by a call that waits "
        "for this very key. Await such calls, or make them in asyncio.to_thread.",
        key=key,
        attempt_id=attempt_id,
    )


def no_room(key: str, count: int) -> StillRunningError:
    return StillRunningError(
        f"{key} was not started: {count} attempts of its resolver are still running past their deadline, and fill "
        "this call's concurrency. Call again once they have ended.",
        key=key,
    )


def cycle(path: list[str]) -> CycleError:
    closed = [*path, path[0]]
    return CycleError(
        f"Resolvers need each other: {' -> '.join(closed)}. Break the cycle, or catch CycleError in one of them.",
        path=closed,
        key=path[0],
    )


def too_deep(key: str) -> DepthError:
    return DepthError(
        f"{key} would be a dependency past the maximum depth of 100. Look for endless recursion, or resolve "
        "the chain from its far end first.",
        key=key,
    )


def corrupt(key: str) -> EncodingError:
    return EncodingError(
        f"The stored value of {key} is corrupt, and once=True forbids resolving it again unasked. Invalidate "
        "the key to allow that.",
        key=key,
    )
