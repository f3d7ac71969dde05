"""What happened in a run, put together from the journals. Times are on one monotonic clock.

A `key` is the workload's name for one, such as "queued/17"; a `lock` is its name in Redis. A process is named
"LINK.GENERATION.PID", where LINK is its own path through the network.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any, Literal, NamedTuple

HARNESS = "harness"

# In a "hiccup" calls may fail or wait as in an outage, but a live holder must come through it.
Effect = Literal["none", "pause", "outage", "hiccup", "death", "retirement", "wipe", "failover"]


class Origin(NamedTuple):
    key: str
    attempt: str


class Chunk(NamedTuple):
    key: str
    attempt: str
    number: int


@dataclass(slots=True)
class Answer:
    """A call's outcome for one key. A value names the attempt that made it, then those that it was built on.

    So do a stream's chunks, which may come before an error.
    """

    key: str
    origins: list[Origin] = field(default_factory=list)
    error: str = ""
    attempt: str | None = None  # that the error names
    message: str = ""
    chunks: list[Chunk] = field(default_factory=list)
    after: Chunk | None = None  # the one before the reader's cursor


@dataclass(slots=True)
class Call:
    """`start` was read before the call began and `end` after it returned."""

    process: str
    operation: str
    start: float
    end: float = inf
    locks: list[str] = field(default_factory=list)
    wait: float | None = None
    answers: list[Answer] = field(default_factory=list)
    parent: str = ""  # the attempt whose run made it
    stores: str = ""  # what stands for an attempt in the value of a `set`

    def __str__(self) -> str:
        return f"{self.operation} in {self.process} ({self.start:.3f} to {self.end:.3f}) of {' '.join(self.locks)}"


@dataclass(slots=True)
class Run:
    """A resolver's function, from inside. If its process was killed, `end` is that process's last sign of life."""

    process: str
    key: str
    attempt: str
    fence: int
    start: float
    end: float = inf
    result: str = ""


@dataclass(slots=True)
class Attempt:
    """As the witness saw it in Redis, so each time is a little later than the truth."""

    lock: str
    begun: float
    timeout: float = inf
    ended: float = inf
    outcomes: set[str] = field(default_factory=set)  # several only where a failover brought it back
    is_second: bool = False  # a join that was sent again has begun it anew, after Redis had lost it


@dataclass(slots=True)
class Permit:
    """`granted` is by Redis's own clock, and so no later than the truth."""

    attempt: str
    granted: float
    freed: float = inf


@dataclass(slots=True)
class Fault:
    """It touches the processes whose names start with `target`. Redis loses data at a wipe's or failover's `end`."""

    kind: str
    effect: Effect
    target: str
    start: float
    end: float


class Settlement(NamedTuple):
    """The witness saw a value stored or a failure recorded."""

    at: float
    how: str  # "value", the failure's outcome, or "crashes" for a key that was found to kill its worker


@dataclass
class History:
    calls: list[Call] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    attempts: dict[str, Attempt] = field(default_factory=dict)  # by id, in the order in which they began
    permits: dict[str, Permit] = field(default_factory=dict)  # by id, in the order in which they were granted
    settlements: dict[str, list[Settlement]] = field(default_factory=dict)  # by lock, for errands only
    shifts: dict[str, tuple[float, float]] = field(default_factory=dict)  # of each worker, from hook to hook
    apart: set[str] = field(default_factory=set)  # the workers that never registered to take the queue's own jobs
    quiet: bool = False  # the calls have stopped, and Redis has had the time to empty
    faults: list[Fault] = field(default_factory=list)
    pauses: list[Fault] = field(default_factory=list)  # measured, not injected
    survivors: dict[str, float] = field(default_factory=dict)  # when each caller that lived to the end gave up waiting
    crashes: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "History":
        history = cls()
        for path in sorted(folder.glob("*.jsonl")):
            history._add(path.stem, _records(path))
        pooled = {str(r["pid"]) for r in _records(folder / f"{HARNESS}.jsonl") if r["record"] == "pooled"}
        history.apart = {worker for worker in history.shifts if worker.rpartition(".")[2] not in pooled}
        return history

    def _add(self, process: str, records: Iterator[dict[str, Any]]) -> None:
        calls: dict[int, Call] = {}
        runs: dict[int, Run] = {}
        latest: dict[str, str] = {}  # attempt by lock
        at = 0.0
        for r in records:
            at = r["at"]
            match r["record"]:
                case "call":
                    calls[r["id"]] = Call(process, r["operation"], at, locks=r["locks"], wait=r["wait"], **r["facts"])
                    self.calls.append(calls[r["id"]])
                case "return":
                    call = calls.pop(r["id"])
                    call.end, call.answers = at, [_answer(**answer) for answer in r["answers"]]
                case "run":
                    runs[r["id"]] = Run(process, r["key"], r["attempt"], r["fence"], at)
                    self.runs.append(runs[r["id"]])
                case "ran":
                    run = runs.pop(r["id"])
                    run.end, run.result = at, r["result"]
                case "begun":
                    self.attempts[r["attempt"]] = Attempt(
                        r["lock"], at, r["timeout"], is_second=r["attempt"] in self.attempts
                    )
                    latest[r["lock"]] = r["attempt"]
                case "granted" if r["lock"] in latest:
                    self.permits.setdefault(r["permit"], Permit(latest[r["lock"]], r["when"]))
                case "freed" if permit := self.permits.get(r["permit"]):
                    permit.freed = min(permit.freed, at)
                case "ended" if attempt := self.attempts.get(r["attempt"]):
                    attempt.ended = at
                    attempt.outcomes.add(r["outcome"])
                case "settled":
                    self.settlements.setdefault(r["lock"], []).append(Settlement(at, r["how"]))
                case "ready":
                    self.shifts[process] = (at, inf)
                case "left":
                    self.shifts[process] = (self.shifts[process][0], at)
                case "quiet":
                    self.quiet = True
                case "fault":
                    self.faults.append(Fault(r["kind"], r["effect"], r["target"], r["since"], at))
                case "pause":  # every connection goes through the harness, so its pauses are everybody's
                    self.pauses.append(Fault("pause", "pause", "" if process == HARNESS else process, r["since"], at))
                case "survived":
                    self.survivors[process] = at
                case "crash":
                    self.crashes.append(f"{process}: {r['message']}")
                case "leftover":
                    self.leftovers.append(f"{process}: {r['message']}")
        for run in runs.values():
            run.end = at


def _records(path: Path) -> Iterator[dict[str, Any]]:
    with path.open() as lines:
        yield from (json.loads(line) for line in lines if line.endswith("\n"))


def _answer(key: str, value: str = "", chunks: Sequence[str] = (), after: str = "", **error: Any) -> Answer:
    origins = _origins(chunks[0] if chunks else value)
    return Answer(key, origins, chunks=[*map(_chunk, chunks)], after=_chunk(after) if after else None, **error)


def _origins(text: str) -> list[Origin]:
    return [Origin(*origin.split("@")) for origin in text.partition("#")[0].split()]


def _chunk(text: str) -> Chunk:
    return Chunk(*_origins(text)[0], int(text.partition("#")[2]))
