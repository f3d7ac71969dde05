"""Between a run's start and its resolver's: the wait for a permit. A parked run has no thread, task or slot."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple, Protocol, assert_never

from resolvent._base.threads import guarded, now
from resolvent._holding.lanes import Applicant, Lanes
from resolvent._holding.permit import Permit
from resolvent._holding.run import Result, Run
from resolvent._model import messages
from resolvent._model.events import Hooks
from resolvent._model.limits import demand_of
from resolvent._protocol.commands import Command, Commands, Predecessor
from resolvent._protocol.failure import Failure
from resolvent._protocol.replies import Admitted, Gone, Parked, Refused, parse_admission
from resolvent._protocol.sender import Identity, Sender, Then

_ROUND = 8  # of a lane's newcomers that ask a near server at once, so that a crowd of them holds up no permit


class Host(Protocol):
    """The holder, as admission sees it."""

    commands: Commands
    sender: Sender
    identity: Identity
    hooks: Hooks

    def report(self, run: Run, result: Result, *, direct: bool = False) -> None: ...
    def let_go(self, run: Run, keeping: set[str]) -> None: ...


class Succession(NamedTuple):
    command: Command
    then: Then


class Admission:
    def __init__(self, host: Host, lease: float) -> None:
        self._host = host
        self._lease = lease
        self._lanes = Lanes()
        self._permits: dict[str, Permit] = {}  # a parked job's has the id of the applicant that parked it

    def request(self, run: Run, then: Callable[[], object]) -> None:
        """`then` is called once the run is admitted, or has ended instead. Asking again changes nothing."""
        if known := self._lanes.by_run.get(run):  # Ctrl-C may have cut the first request short
            self._host.sender.soon(partial(self._introduce, known.demand.lane))
            return
        try:
            calls = [held.request.arguments() for held in run.held]
        except Exception as error:  # which a worker leaves for another to try
            self._end(run, run.failed(error), then)
            return
        try:
            demand = run.context_for_successor().run(demand_of, run.spec.limits, calls)
        except Exception as error:
            run.log_failure(error)
            self._end(run, run.failed(error, final=True), then)
            return
        self._lanes.add(Applicant(self._host.identity.new_id(), run, demand, then))
        self._host.sender.soon(partial(self._introduce, demand.lane))
        if not run.is_wanted:  # since before it could be withdrawn
            self.withdraw(run, run.unbegun())

    def withdraw(self, run: Run, result: Result) -> bool:
        """End it so, if it is still waiting."""
        applicant = self._lanes.by_run.get(run)
        if withdrawn := bool(applicant and self._lanes.remove(applicant)):
            assert applicant
            self._end(run, result, applicant.then)
        return withdrawn

    def forget(self, run: Run) -> None:
        if applicant := self._lanes.by_run.get(run):
            self._lanes.remove(applicant)
        if run.permit:
            self._permits.pop(run.permit.id, None)
            run.permit.end()

    def wake(self, permit_id: str) -> None:
        if permit := self._permits.get(permit_id):
            permit.ask()
        elif (applicant := self._lanes.by_id.get(permit_id)) and self._lanes.must_ask(applicant):
            self._ask(applicant, prompt=True)

    def tend(self, run: Run, *, at_once: bool) -> bool:
        """In place of a heartbeat, if it is waiting, which this returns. `at_once`: a hint may have been missed."""
        if run.permit:
            run.permit.ask()
        if not (applicant := self._lanes.by_run.get(run)) or not applicant.parked:
            return False
        if at_once or applicant.is_heir or now() - applicant.asked > self._lease * applicant.leases / 4:
            self._ask(applicant, prompt=False)  # an heir's own question may be held up, and it ignores hints
        return True

    def succession(self, run: Run, verdict: str) -> Succession | None:
        """If a run has ended and the next of its lane is parked here, that heir may well be next in the fleet.

        Sent ahead of the report, this gives the permit up and has the heir admitted, in one script.
        """
        permit = run.permit
        if not permit or permit.handed_over or run.claimant or not (heir := self._lanes.name_heir(permit.lane)):
            return None

        def answered(replies: list[Any]) -> None:
            guarded(self._answered, heir, replies)
            if self._lanes.heir_answered(heir):
                self.wake(heir.id)

        permit.handed_over = True
        return Succession(self._question(heir, Predecessor(permit.id, verdict)), answered)

    def _introduce(self, lane: str, *, answered: bool = False) -> None:
        sender = self._host.sender
        most = max(_ROUND, len(self._permits)) if sender.is_near else inf  # or a wide limit would run out of heirs
        if newcomers := self._lanes.next_newcomers(lane, most, answered=answered):
            sender.send_until_answered([*map(self._question, newcomers)], partial(self._introduced, lane, newcomers))

    def _introduced(self, lane: str, newcomers: list[Applicant], replies: list[Any]) -> None:
        """A failure has been tried for a whole lease, which the others have waited too."""
        answers = list(zip(newcomers, replies, strict=True))
        if failure := next((reply for reply in replies if isinstance(reply, Failure) and reply.may_pass), None):
            answers += [(each, failure) for each in self._lanes.next_newcomers(lane, inf, answered=True)]
        for applicant, reply in answers:
            guarded(self._answered, applicant, [reply])
        self._introduce(lane, answered=True)

    def _ask(self, applicant: Applicant, *, prompt: bool) -> None:
        question, then = self._question(applicant), partial(self._answered, applicant)
        self._host.sender.send_until_answered([question], then, prompt=prompt)

    def _question(self, applicant: Applicant, predecessor: Predecessor | None = None) -> Command:
        """An heir's is no heartbeat."""
        host, run, terms = self._host, applicant.run, self._host.identity.terms()
        if not predecessor:
            applicant.asked = run.renewed = now()
            run.terms = terms
        return host.commands.acquire(
            applicant.id,
            run.held[0].token if run.claimant else "",
            applicant.demand,
            [(held.key, held.id) for held in run.held],
            mark=run.spec.mark,
            terms=terms,
            parked_lease=terms.lease * applicant.leases,
            predecessor=predecessor,
            claimed_at=run.claimed_at,
        )

    def _answered(self, applicant: Applicant, replies: list[Any]) -> None:
        run, host, (reply,) = applicant.run, self._host, replies
        answer = reply if isinstance(reply, Failure) else parse_admission(reply)
        if isinstance(answer, Parked) and not run.claimant:
            if self._lanes.park(applicant):
                self._emit("parked", run, run.limit_names)
            return
        if not self._lanes.remove(applicant):
            return
        first = run.held[0]
        match answer:
            case Admitted(permit_id, parked_for, attempt_ids):
                lendable = any(use.bounds.concurrency or use.bounds.trip_after for use in run.spec.limits)
                run.permit = Permit(permit_id, applicant.demand.lane, host.commands, host.sender, lendable=lendable)
                self._permits[permit_id] = run.permit
                run.parked_for = parked_for
                host.let_go(run, attempt_ids)
            case Refused():
                self._emit("refused", run, (answer.limit,))
                host.report(run, run.failed(messages.refused(first.key, first.id, answer), final=True))
            case Failure():
                host.report(run, run.failed(answer.error(first.key), final=True))
            case Parked():  # as a job
                self._emit("parked", run, run.limit_names)
                host.let_go(run, set())
            case Gone():
                host.let_go(run, set())
            case _:
                assert_never(answer)
        applicant.then()

    def _end(self, run: Run, result: Result, then: Callable[[], object]) -> None:
        self._host.report(run, result)
        then()

    def _emit(self, kind: Any, run: Run, limits: tuple[str, ...]) -> None:
        for held in run.held:
            self._host.hooks.emit(kind, held.key, held.id, limits=limits)
