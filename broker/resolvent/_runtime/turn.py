"""One turn of the waiters' state machine: its effects, gathered under the lock and carried out after it.

Gathering is also what batches: the reads of a turn share a round trip, and the attempts it starts for a batch
resolver share a run or a job.
"""

from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from functools import partial
from math import inf
from typing import Any, NamedTuple, Protocol, Self

from resolvent._base.drive import Port
from resolvent._base.durations import NEVER, milliseconds
from resolvent._base.threads import guarded, log, now
from resolvent._holding.holder import Holder
from resolvent._holding.run import Held, Run
from resolvent._model.events import EventKind, Hooks
from resolvent._model.scope import Parent
from resolvent._protocol.commands import Command, Commands, Nesting, Wanting
from resolvent._protocol.failure import Failure
from resolvent._protocol.outcomes import Outcome
from resolvent._protocol.replies import Jobless, View, parse_reply
from resolvent._protocol.tickets import QueuedCall, new_job_id
from resolvent._runtime.backlogs import Backlogs
from resolvent._runtime.feeds import Feeds
from resolvent._runtime.local import LocalCache
from resolvent._transport.identity import ProcessIdentity
from resolvent._transport.link import Link
from resolvent._transport.server import Server
from resolvent._waiting import rules
from resolvent._waiting.call import DETACHED, SUBMIT, Call, Value
from resolvent._waiting.flight import RUNS_HERE, Flight, Read
from resolvent._waiting.flights import Flights

BACKGROUND_RUNS = 64  # of stale values at a time in one process; further ones wait for a later call
RETRIES = 3  # of a submitted, idempotent attempt that is lost or interrupted


class Parts(Protocol):
    """Those of an engine that effects act on."""

    backlogs: Backlogs
    cache: LocalCache
    commands: Commands
    feeds: Feeds
    flights: Flights
    holder: Holder
    hooks: Hooks
    identity: ProcessIdentity
    link: Link
    server: Server
    unserved: set[str]


class _Started(NamedTuple):
    call: Call
    view: View
    deadline: float = inf


class Turn:
    """The `Effects` of a living engine."""

    __slots__ = ("_direct", "_jobs", "_later", "_parts", "_reads", "_starts", "_woken", "now")

    def __init__(self, parts: Parts, *, direct: bool = False) -> None:
        self._parts = parts
        self._direct = direct
        self._reads: list[Read] = []
        self._woken: list[Call] = []
        self._starts: list[_Started] = []
        self._jobs: list[_Started] = []
        self._later: list[tuple[Any, ...]] = []

    def __enter__(self) -> Self:
        self._parts.flights.lock.acquire()
        self.now = now()
        return self

    def __exit__(self, *_: object) -> None:
        parts = self._parts
        try:  # a run is admitted under the lock, so that a flight whose attempt runs here always has one
            runs = [self._admit(batch) for batch in _batches(self._starts)] if self._starts else ()
        finally:
            parts.flights.lock.release()
        for run, port, handed in runs:
            if handed:
                port.put(run)
            else:
                parts.holder.launch(run, port.loop)
        if self._jobs:
            self._enqueue()
        for action in self._later:
            guarded(*action)
        if self._woken:
            self._wake()
        if self._reads:
            if parts.identity.inbox.ready or all(read.kind == "get" for read in self._reads):
                self._send(direct=self._direct)
            else:
                parts.identity.when_ready(self._send)

    # Asked and gathered under the lock

    @property
    def outage_limit(self) -> float:
        return self._parts.server.timeout

    def recheck_interval(self) -> float:
        return max(rules.RECHECK, len(self._parts.flights) / rules.RECHECKS_PER_SECOND)

    def seen_waiting(self, queue: str, job: str) -> float:
        return self._parts.backlogs.seen_waiting(queue, job)

    def parked_interval(self) -> float:
        if self._parts.holder.deaf:
            return self.recheck_interval()
        return max(rules.PARKED_RECHECK, len(self._parts.flights) / rules.PARKED_RECHECKS_PER_SECOND)

    def new_id(self) -> str:
        return self._parts.identity.new_id()

    def with_local_error(self, outcome: Outcome) -> Outcome:
        result = self._parts.holder.result_of(outcome.id)
        return outcome._replace(error=result.error, traceback=result.traceback) if result else outcome

    def fall_back(self, call: Call) -> None:
        self._parts.flights.fall_back(self, call)

    def cache_put(self, key: str, payload: bytes, expires: float, epoch: int) -> None:
        self._parts.cache.put(key, payload, expires, epoch)

    def later(self, action: Callable[..., object], *args: object) -> None:
        self._later.append((action, *args))

    def warn(self, message: str, *args: object) -> None:
        self.later(log.warning, message, *args)

    def emit(self, kind: EventKind, key: str, attempt_id: str, call: Call | None = None) -> None:
        (hooks := self._parts.hooks).tally.note(kind, key, attempt_id)
        if hooks.event:
            self.later((call.context.copy() if call else copy_context()).run, hooks.tell, kind, key, attempt_id)

    def watch_backlog(self, queue: str) -> None:
        if len(self._parts.flights) > rules.RECHECK * rules.RECHECKS_PER_SECOND:
            self._parts.backlogs.watch(queue)

    def note_queue(self, queue: str, *, served: bool) -> None:
        if served:
            self._parts.unserved.discard(queue)
        elif queue not in self._parts.unserved:
            self._parts.unserved.add(queue)
            advice = f"Start one with: resolvent worker --app MODULE:BROKER {queue}"
            self.warn("No worker serves the queue %r. %s", queue, advice)

    def attach(self, call: Call, attempt_id: str) -> None:
        assert call.reading
        feed = self._parts.feeds.of(attempt_id)
        if not feed.opened and not self._runs_here(attempt_id):
            feed.doubt()  # messages may have passed it by
            self.later(feed.fetch)
        feed.opened, call.reading.feed = True, feed
        self._woken.append(call)

    def _runs_here(self, attempt_id: str) -> bool:
        return self._parts.holder.holds(attempt_id) or any(started.view.id == attempt_id for started in self._starts)

    def note_chunks(self, attempt_id: str, count: int) -> None:
        if not self._parts.holder.holds(attempt_id):
            self.later(self._parts.feeds.extend, attempt_id, count)

    def tell_holder(self, outcome: Outcome) -> None:
        self.later(self._parts.holder.give_up, outcome)

    def leave_attempt(self, key: str, attempt_id: str, token: str) -> None:
        command = self._parts.commands.check(key, attempt_id, Wanting(token, 0))
        self.later(self._parts.link.send_until_answered, [command])

    def wake(self, call: Call) -> None:
        if (
            call.reading
            and (feed := call.reading.feed)
            and not (isinstance(call.answer, Value) and call.answer.payload)
        ):
            feed.doubt()  # now, since Redis keeps the last chunks only briefly and the reader may be slow
            self.later(feed.fetch)
        self._parts.flights.unwoken.add(call)
        self._woken.append(call)

    def start(self, call: Call, view: View, deadline: float) -> None:
        if not self._parts.holder.holds(view.id):
            self._starts.append(_Started(call, view, deadline))

    def enqueue(self, call: Call, view: View) -> None:
        self._jobs.append(_Started(call, view))

    def send(self, read: Read) -> None:
        self._reads.append(read)

    def take_back(self, key: str, attempt_id: str) -> None:
        parts = self._parts
        command = parts.commands.finish(key, attempt_id, attempt_id, inbox=parts.identity.name, kind="void")
        self.later(parts.link.send_until_answered, [command])

    def note_use(self, parent: Parent, key: str) -> None:
        if isinstance(parent, Run) and parent.holder is self._parts.holder:  # another broker may be on another server
            parent.basis.note_edge(parent.attempt[0], key)

    def unlink(self, token: str, parent: Parent) -> None:
        command = self._parts.commands.leave(token, parent.attempt[0])
        self.later(self._parts.link.send_until_answered, [command])

    # Carried out after it

    def _send(self, *, direct: bool = False) -> None:
        """A batch's first calls wait until Redis has the group in whose name they are made."""
        ungrouped: dict[Run, None] = {}
        for read in self._reads:
            parent = (dependency := read.call.dependency) and dependency.linked and dependency.parent
            if parent and isinstance(parent, Run) and parent.needs_group:
                ungrouped[parent] = None
        if ungrouped:
            self._parts.holder.start_groups(list(ungrouped), partial(self._send_reads, direct=direct), direct=direct)
        else:
            self._send_reads(direct=direct)

    def _send_reads(self, failure: Failure | None = None, *, direct: bool) -> None:
        sent, epoch = now(), self._parts.cache.epoch
        commands = []
        for read in self._reads:
            if read.sent > sent:  # else it is being sent again, and either reply may come first
                read.sent, read.epoch = sent, epoch
            commands.append(self._command(read))
        replied = partial(_replied, self._parts.flights, self._reads)  # so that the turn need not outlast an outage
        if failure:
            replied([failure._replace(uncertain=False)] * len(commands))
        else:
            self._parts.link.send(commands, replied, direct=direct)

    def _command(self, read: Read) -> Command:
        parts, flight, call = self._parts, read.flight, read.call
        if read.kind == "get":
            return parts.commands.get(flight.key)
        if read.kind == "check":
            return parts.commands.check(flight.key, read.attempt_id, self._wanting(flight) if flight.waiter else None)
        spec, mode, dependency, nesting = call.request.spec, call.mode, call.dependency, None
        queued = shape = b""
        if mode == "get" and call.stale and not spec.queue and parts.holder.background_runs >= BACKGROUND_RUNS:
            mode = "serve"
        starts = call.can_start
        if spec.queue and mode != "look" and starts:
            trace = call.context.copy().run(parts.hooks.traced)
            arguments, shape = call.request.portable or spec.portability.send(*call.request.arguments())
            queued = QueuedCall(spec.name, spec.version, arguments, trace).encode()
        if dependency and dependency.linked:
            nesting = Nesting(dependency.parent.attempt, flight.edge, dependency.binds)
        call.terms = terms = parts.identity.terms()
        return parts.commands.join(
            flight.key,
            read.attempt_id if starts else "",
            inbox=parts.identity.name,
            mode=mode,
            stale=call.stale,
            timeout=spec.timeout_ms,
            queue=spec.queue or "",
            call=queued,
            mark=spec.mark,
            depth=call.depth,
            terms=terms,
            shape=shape,
            offers_job=bool(queued and not spec.size),
            discard=flight.discard,
            retries=_retries(call) if call.intent is SUBMIT and starts else None,
            refusal=call.refusal,
            label=call.request.label() if spec.label and mode != "look" else "",
            wanting=self._wanting(flight) if flight.waiter else None,
            stream=((call.reading and call.reading.resumes) or "+") if spec.streams else "",
            nesting=nesting,
        )

    def _wanting(self, flight: Flight) -> Wanting:
        """A flight counts as waiting until its next read is overdue. One that follows a run here sends none."""
        here = flight.attempt and flight.attempt.origin is RUNS_HERE
        stays = NEVER if here else milliseconds(2 * self.recheck_interval() + self.outage_limit)
        return Wanting(flight.waiter, stays, milliseconds(flight.first.request.spec.grace))

    def _admit(self, batch: Sequence[_Started]) -> tuple[Run, Port, bool]:
        """Returns the run, its starter's port, and whether it is for the starter's own thread."""
        holder = self._parts.holder
        first, view, _ = batch[0]
        run = Run(
            holder,
            first.request.spec,
            [Held(call.request.key, v.id, v.id, v.fence, call.request, v.record) for call, v, _ in batch],
            context=first.context.copy(),
            deadline=max([started.deadline for started in batch]),
            depth=first.depth,
        )
        run.terms, run.background = first.terms, view.serves_old_value
        if first.dependency and isinstance(parent := first.dependency.parent, Run) and not run.background:
            run.slot = parent.slot
        first.run = run
        holder.admit(run)
        handed = first.inline and not (first.answered or first.port.busy or holder.closed)
        first.port.busy |= handed
        return run, first.port, handed

    def _enqueue(self) -> None:
        for batch in _batches(self._jobs):
            view, parts = batch[0].view, self._parts
            attempts = [Jobless(call.request.key, each.id, each.job) for call, each, _ in batch]
            commands = parts.commands.enqueue(
                new_job_id(view.now, self.new_id()), view.now, attempts, refused=view.refused
            )
            submitters = [call for call, _, _ in batch if call.intent is SUBMIT]
            parts.link.send(commands, partial(self._enqueued, submitters) if submitters else None)

    def _enqueued(self, submitters: list[Call], replies: list[Any]) -> None:
        self._parts.flights.enqueued(submitters, next((reply for reply in replies if isinstance(reply, Failure)), None))

    def _wake(self) -> None:
        for call in self._woken:
            call.port.put(call)
        self._parts.flights.unwoken.difference_update(self._woken)


def _replied(flights: Flights, reads: list[Read], replies: list[Any]) -> None:
    for index, read in enumerate(reads):
        if read.kind != "get" and type(reply := replies[index]) is not Failure:
            resumed = read.kind == "join" and read.call.reading and read.call.reading.resumes
            replies[index] = parse_reply(read.flight.key, resumed or read.attempt_id, reply)
    flights.replied(reads, replies)


def _retries(submit: Call) -> int | str:
    """With key= and no queue, another holder's arguments may differ from the submitter's."""
    if (spec := submit.request.spec).queue:
        return RETRIES if spec.idempotent else 0
    return ("own" if spec.has_key else "0") + " again" * (submit.phase is DETACHED)


def _batches(rows: Sequence[_Started]) -> Iterator[list[_Started]]:
    """Rows of one caller and one batch resolver go together, up to its size. Others go alone."""
    groups: dict[object, list[_Started]] = {}
    for row in rows:
        spec = row.call.request.spec
        if not spec.size:
            yield [row]
            continue
        key = (spec, row.call.port, id(row.call.request.receiver), row.view.serves_old_value)
        groups.setdefault(key, []).append(row)
        if len(groups[key]) == spec.size:
            yield groups.pop(key)
    yield from groups.values()
