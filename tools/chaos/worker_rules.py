"""The checker's rules for deploys, keys that kill their worker, and submitted work."""

from collections import defaultdict

from tools.chaos.evidence import SLACK, Evidence, Finding, Findings, Spans, kind_of
from tools.chaos.fleet import POOLS
from tools.chaos.history import Answer, Attempt, Call
from tools.chaos.settings import ERRANDS, FOUND, LOST_AFTER, POISON, POISONED, REPEATABLE, VERSIONED

STRIKES = 2  # crashes, after which a key runs apart
RETRIES = 3  # of a submitted attempt that is idempotent
LOOKED_AFTER = 15  # how long after its last attempt an order may wait for a sweep, through several outages


def is_refusal(answer: Answer) -> bool:
    return kind_of(answer.key) in VERSIONED and "has no registered resolver" in answer.message


def deploy(evidence: Evidence) -> Findings:
    """No call is refused by a worker of the other version, or left unclaimed, while one of its own is there."""
    for call, answer in evidence.answers():
        attempt = evidence.attempt(answer.attempt)
        start = min(call.start, attempt.begun)
        unclaimed = answer.error == "ResolutionTimeoutError" and answer.attempt not in evidence.runs_by_attempt
        if is_refusal(answer):
            yield Finding(f"{call} got {answer}", _unserved(evidence, answer, start, call.end))
        elif kind_of(answer.key) in VERSIONED and unclaimed:
            troubled = _pool_trouble(evidence).length(start, call.end) > (call.end - start) / 2
            excuse = _unserved(evidence, answer, start, call.end) or "pool in trouble" * troubled
            yield Finding(f"{call} got {answer}, which no worker ran", excuse)


def _unserved(evidence: Evidence, answer: Answer, start: float, end: float) -> str:
    """Why Redis may have known of no worker of the call's version."""
    pool = POOLS[VERSIONED.index(kind_of(answer.key))]
    staffed = Spans(
        (ready + SLACK, min(left, evidence.since(worker, "death"), evidence.since(worker, "retirement")))
        for worker, (ready, left) in evidence.history.shifts.items()
        if worker.startswith(pool) and worker not in evidence.history.apart
    )
    return evidence.data_lost(start - SLACK, end) or "no worker" * (staffed.within(start, end) != [(start, end)])


def poison(evidence: Evidence) -> Findings:
    """A call of a key that kills its worker ends with the error that says so."""
    for call, answer in evidence.answers():
        failed = answer.error in ("AttemptLostError", "ResolutionTimeoutError")
        if kind_of(answer.key) == POISON and failed and FOUND not in answer.message:
            yield Finding(f"{call} got {answer}", _other_cause(evidence, call))


def bystander(evidence: Evidence) -> Findings:
    """An idempotent call does not fail because another key killed its worker, and no other key is blamed."""
    victims = {fault.target for fault in evidence.history.faults if fault.kind == POISONED}
    for call, answer in evidence.answers():
        if answer.error == "AttemptLostError" and kind_of(answer.key) != POISON:
            runs = evidence.runs_by_attempt.get(answer.attempt or "", ())
            beside = any(run.process in victims for run in runs)
            if FOUND in answer.message:
                blamed = evidence.attempt(answer.attempt)
                attempts = evidence.history.attempts.values()
                losses = sum(each.lock == blamed.lock and "lost" in each.outcomes for each in attempts)
                killed = losses > STRIKES and any(evidence.since(run.process, "death") < call.end for run in runs)
                # A failover that undoes its end leaves it on record as held by the process that then dies.
                undone = "value" in blamed.outcomes and evidence.data_lost(blamed.begun, call.end, only="failover")
                yield Finding(f"{call} got {answer}", undone or "killed apart" * (killed and not beside))
            elif beside and kind_of(answer.key) in REPEATABLE:
                yield Finding(f"{call} got {answer}", _other_cause(evidence, call))


def _other_cause(evidence: Evidence, call: Call) -> str:
    """Why a loss may not have been put down to a crash: only the supervisor can say so, and only in time."""
    held_up = _pool_trouble(evidence).length(call.start - SLACK, call.end) > LOST_AFTER / 2
    return evidence.data_lost(call.start, call.end) or "pool in trouble" * held_up


def _pool_trouble(evidence: Evidence) -> Spans:
    """When a pool or Redis was held up by something other than a crash. Short pauses are left out."""
    return Spans(
        (fault.start, fault.end)
        for fault in (*evidence.history.faults, *evidence.history.pauses)
        if (not fault.target or fault.target.startswith(POOLS)) and fault.effect not in ("none", "death", "retirement")
        if fault.effect != "pause" or fault.end - fault.start > LOST_AFTER / 2
    )


def vanished(evidence: Evidence) -> Findings:
    """A submit that nobody follows up ends in a value or a recorded failure; if idempotent, not in its first loss."""
    history = evidence.history
    now = max((call.start for call in history.calls), default=0)
    attempts: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in history.attempts.values():
        attempts[attempt.lock].append(attempt)
    for call, answer in evidence.answers():
        if kind_of(answer.key) not in ERRANDS or answer.error:
            continue
        (lock,) = call.locks
        over = max([call.end, *(min(each.ended, each.begun + each.timeout) for each in attempts[lock])]) + LOOKED_AFTER
        ends = [settlement.how for settlement in history.settlements.get(lock, ()) if settlement.at > call.start]
        if not history.quiet and now < over:
            continue
        excuse = evidence.data_lost(min([call.start, *(each.begun for each in attempts[lock])]), over)
        if not ends:
            yield Finding(f"{call} left neither a value nor a failure", excuse)
        elif (
            kind_of(answer.key) in REPEATABLE and ends[-1] in ("lost", "interrupted") and len(attempts[lock]) <= RETRIES
        ):
            yield Finding(f"{call} was given up as {ends[-1]} after {len(attempts[lock])} attempts", excuse)
