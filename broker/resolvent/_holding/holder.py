"""This process as a holder: it starts runs, keeps their locks alive, and reports how they ended."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from math import inf
from typing import Any, Literal, Protocol

from resolvent._base.durations import describe
from resolvent._base.loop import BackgroundLoop
from resolvent._base.threads import Clock, log, now, spawn
from resolvent._holding.admission import Admission
from resolvent._holding.loops import LoopWatch
from resolvent._holding.outbox import Feed
from resolvent._holding.reports import Report, verdict_on
from resolvent._holding.run import Held, Result, Run
from resolvent._holding.threads import Threads
from resolvent._model import messages
from resolvent._model.request import Request
from resolvent._model.settings import Settings
from resolvent._model.submitter import Submitter
from resolvent._protocol.commands import Command, Commands, Terms
from resolvent._protocol.failure import Failure
from resolvent._protocol.outcomes import Kind, Outcome
from resolvent._protocol.replies import View, parse_outcome, parse_reply, parse_standing, parse_stored
from resolvent._protocol.sender import Identity, Sender, Then

_COOPERATION = 0.25  # how long a resolver that `close` has interrupted gets to end by itself
_HEAD_START = 0.1  # the longest that a report waits for an heir, which may well block the loop


class OutcomeSink(Protocol):
    """This process's own waiters."""

    lock: threading.RLock

    def hear(
        self, outcomes: Iterable[Outcome], *, current_at: float = ..., then: Callable[[], object] | None = None
    ) -> None: ...
    def recheck(self, keys: Iterable[str]) -> None: ...
    def submitters(self) -> list[Submitter]: ...
    def awaits(self, key: str) -> bool: ...
    def resubmit(self, request: Request, context: Context, loop: asyncio.AbstractEventLoop | None) -> None: ...


class Feeds(Protocol):
    def of(self, attempt_id: str) -> Feed: ...


class Upkeep(Protocol):
    def sweep(self) -> None:
        """A script has left work for any process to do."""


class Holder:
    waiters: OutcomeSink  # which are made after it

    def __init__(
        self,
        settings: Settings,
        commands: Commands,
        sender: Sender,
        identity: Identity,
        clock: Clock,
        loop: BackgroundLoop,
        upkeep: Upkeep,
        feeds: Feeds,
    ) -> None:
        self.settings = settings
        self.hooks = settings.hooks
        self.commands = commands
        self.sender = sender
        self.identity = identity
        self.deaf = False  # its inbox gets no hints
        self.forked = False  # this is a child's copy, which must not speak for the parent
        self.before_resolver: Callable[[], object] | None = None
        self.clock = clock
        self.admission = Admission(self, settings.lease)
        self._feeds = feeds
        self._loop = loop
        self._upkeep = upkeep
        self._threads = Threads()
        self._loops = LoopWatch(settings.lease)
        self.background_runs = 0
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._runs: set[Run] = set()  # from their start until Redis has heard of their end
        self._by_attempt: dict[str, Run] = {}
        self._overruled: dict[str, tuple[Outcome, float]] = {}  # lately, in case their runs are still to be admitted
        self._draining = False  # runs may still start, as the dependencies of those that are to end
        self.closed = False

    def runs(self) -> list[Run]:
        with self._lock:
            return list(self._runs)

    def result_of(self, attempt_id: str) -> Result | None:
        run = self._by_attempt.get(attempt_id)
        return run.result if run and self._shares_its_error(run) else None

    def _shares_its_error(self, run: Run) -> bool:
        return not (run.claimant and self.settings.errors_always_cross)

    def feed_of(self, attempt_id: str) -> Feed:
        return self._feeds.of(attempt_id)

    def sweep(self) -> None:
        self._upkeep.sweep()

    def holds(self, attempt_id: str) -> bool:
        return attempt_id in self._by_attempt

    def admit(self, run: Run) -> None:
        """From here on the run's attempts are kept alive. Launch or execute it next."""
        with self._lock:
            self._runs.add(run)
            self.background_runs += run.background
            for held in run.held:
                self._by_attempt[held.id] = run
                if self._overruled and held.id in self._overruled:
                    self.clock.at(now(), partial(self.give_up, self._overruled[held.id][0]))
        if run.deadline < inf:
            run.timer = self.clock.at(run.deadline, partial(self._overrun, run))

    def launch(self, run: Run, loop: asyncio.AbstractEventLoop | None = None) -> None:
        """Start an admitted run on a thread, or as a task: on `loop` if that is still open."""
        if self.closed:  # it never began, so its waiters can start over and once=True leaves no mark
            self.report(run, run.void())
            return
        if run.spec.limits and (run.result or not run.permit):
            if run.needs_permit:
                self.seek_permit(run, partial(self.launch, run, loop))
            return
        try:
            if not run.spec.is_async:
                self._threads.start(run)
                return
            run.loop = loop if loop and not loop.is_closed() else self._loop.hold()
            if run.permit and run.loop is asyncio._get_running_loop():
                run.start_task()
            else:
                run.loop.call_soon_threadsafe(run.start_task)
        except RuntimeError as error:  # the loop has just closed
            self.report(run, run.failed(error))

    def seek_permit(self, run: Run, then: Callable[[], object]) -> None:
        self.admission.request(run, then)

    def let_go(self, run: Run, keeping: set[str]) -> None:
        """Before its resolver begins: its other attempts have ended, or are parked as a job."""
        gone = [held for held in run.held if held.id not in keeping]
        with self._lock:
            if keeping and run.result is None:
                run.held = [held for held in run.held if held.id in keeping]
                run.condemned = {each: outcome for each, outcome in run.condemned.items() if each in keeping}
                run.taken_away = run.taken_away.intersection(keeping)
                for held in gone:
                    self._by_attempt.pop(held.id, None)
            elif run.result is None:
                run.result = run.void()
            else:  # it is being reported
                return
        if not keeping:
            if run.timer:
                run.timer.cancel()
            self._forget(run, None)
        if gone and not run.claimant:
            self.waiters.recheck([held.key for held in gone])

    def bring_deadlines_forward(self, duration: float) -> None:
        """For tests that move Redis's clock."""
        for run in self.runs():
            if run.timer and not run.overran:
                run.timer.cancel()
                run.deadline -= duration
                run.timer = self.clock.at(run.deadline, partial(self._overrun, run))

    def _overrun(self, run: Run) -> None:
        if run.result is None:
            run.overran = True
            parked = self.admission.withdraw(run, run.unbegun())
            if not run.spec.once:
                run.interrupt("it reached its deadline")
            for held in run.held:
                self.hooks.emit("timed_out", held.key, held.id)
            overrun = "Resolving %s has passed its deadline; calls fail until its resolver ends"
            self._warn(run, messages.UNADMITTED if parked else overrun)

    def _warn(self, run: Run, message: str, *args: object) -> None:
        def warn() -> None:
            log.warning(message, run.held[0].request.describe(), *args)

        if run.spec.description or run.spec.label:  # the user's code, which may be slow or call the broker
            spawn("warning", warn)
        else:
            warn()

    def report(self, run: Run, result: Result, *, direct: bool = False) -> None:
        """The resolver has ended."""
        if ended := self._end(run, result):
            self._send_report(run, ended, direct=direct)

    async def areport(self, run: Run, result: Result) -> None:
        """From the run's own task. Its heir gets a head start, and no change of thread."""
        if not (ended := self._end(run, result)):
            return
        can_wait = run.permit and self.sender.is_near and not run.used_outbox and run.deadline > now() + 2 * _HEAD_START
        if not (succession := can_wait and self.admission.succession(run, verdict_on(run, ended))):
            self._send_report(run, ended, direct=False)
            return
        unsent = iter([ended])

        def send_once() -> None:
            for each in unsent:
                self._send_report(run, each, direct=False)

        timer = self.clock.at(now() + _HEAD_START, send_once)
        with suppress(asyncio.CancelledError):  # too late, as the resolver has ended
            await self.sender.send_on_loop(*succession)
            await asyncio.sleep(0)
        send_once()
        timer.cancel()

    def _end(self, run: Run, result: Result) -> Result | None:
        """Only the first result of a run counts. Returns the one to report."""
        if self.forked:
            return None
        if self.closed and run.interruption and result.kind == "error":  # of the closing, not of the resolver
            result = run.unfinished()
        with self._lock:
            if run.result is not None:
                return None
            run.result = result
        return result

    def salvage(self, run: Run) -> None:
        """The thread that started this run has left it at an unknown point. Each step is safe to take twice."""
        if run.taker is None:
            self.launch(run, run.loop)
        elif run.taker is threading.current_thread() and not run.spec.is_async and run in self._runs:
            run.result = run.result or run.unfinished()
            self._send_report(run, run.result, direct=False)

    def _send_report(self, run: Run, result: Result, *, direct: bool) -> None:
        if run.timer:
            run.timer.cancel()
        thread = threading.get_ident()
        direct = direct and not (run.claimant and len(self._runs) > 2)  # a busy worker's reports share round trips

        def send(commands: Sequence[Command], then: Then, *, for_heir: bool = False) -> None:
            may_block = direct and threading.get_ident() == thread  # a later step may be a sender's
            if for_heir:  # which Ctrl-C could strand, and a report should not wait long for
                may_block = may_block and self.sender.is_near and thread != threading.main_thread().ident
            prompt = for_heir or bool(run.permit and run.ends_its_permit)
            self.sender.send_until_answered(commands, then, delayed=recheck, direct=may_block, prompt=prompt)

        def recheck() -> None:
            self.waiters.recheck([held.key for held in run.held])

        def begin() -> None:
            if run.permit and (succession := self.admission.succession(run, report.verdict)):
                send([succession.command], succession.then, for_heir=True)
            report.begin()

        reported = partial(self._reported, run, result, now())
        report = Report(run, result, self.commands, self.identity.name, send, reported)
        if outbox := run.used_outbox:
            outbox.when_empty(begin, delayed=recheck)
        else:
            begin()

    def _reported(self, run: Run, result: Result, sent: float, replies: list[Any] | None) -> None:
        if replies is None:
            self._forget(run, "declined")
            return
        outcomes, own_error = [], (result.error, result.traceback) if self._shares_its_error(run) else (None, None)
        for held, payload, reply in zip(run.held, result.payloads, replies, strict=True):
            if isinstance(reply, Failure):
                continue
            if stored := parse_stored(held.key, held.id, payload, reply):  # the common case leaves nothing to do
                outcomes.append(stored)
                continue
            outcome = parse_outcome(held.key, held.id, reply)
            if outcome.kind == result.kind and outcome.ended and not outcome.overruled:
                outcome = Outcome(*outcome[:6], payload, *own_error)
            outcomes.append(outcome)
            run.left_work = run.left_work or outcome.left_work
            if outcome.ordered_again:
                self.waiters.resubmit(held.request, run.context_for_successor(), run.loop)
        if len(outcomes) < len(run.held):  # Redis may or may not have heard
            self.waiters.recheck([held.key for held in run.held])
        if result.error and result.unbegun and run.claimant:  # with no other worker left to try
            run.count_failure(result.error)
        if outcomes:
            self._remark(run, result, outcomes)
        self.waiters.hear(outcomes, current_at=sent, then=partial(self._forget, run, result.kind))
        if run.left_work:
            self._upkeep.sweep()

    def _remark(self, run: Run, result: Result, outcomes: list[Outcome]) -> None:
        """Log what no caller may get to see."""
        outcome = outcomes[0]
        if outcome.kind == "timeout":
            if not run.overran:  # it ended between the deadline and the timer
                self.hooks.emit("timed_out", outcome.key, outcome.id)
                self._warn(run, "Resolving %s has passed its deadline")
            if result.kind == "value":
                for late in outcomes:
                    self.hooks.emit("late", late.key, late.id)
                fate = "kept for the next call" if outcome.stored else "dropped"
                self._warn(run, "%s was resolved after its deadline; the late value is %s", fate)
        elif outcome.kind == "lost" or not outcome.ended:
            self._warn(run, "This process was declared lost while resolving %s; its result is dropped")
        elif result.error and result.unbegun:
            run.log_failure(result.error)

    def _forget(self, run: Run, result: Kind | Literal["declined"] | None) -> None:
        if run.spec.limits:
            self.admission.forget(run)
        with self._lock:
            if run not in self._runs:
                return
            self._runs.remove(run)
            self.background_runs -= run.background
            for held in run.held:
                self._by_attempt.pop(held.id, None)
            if self._draining:
                self._changed.set()
        if result == "value":  # so its resolver has ended
            run.drop_context()
        if run.slot and run.claimant:
            run.slot.release(result)

    def give_up(self, outcome: Outcome) -> None:
        """Redis has given an attempt its outcome. If it runs here, its work is wasted, unless it is a side effect."""
        with self._lock:
            run = self._by_attempt.get(outcome.id)
            if not run and outcome.held:
                self._overruled[outcome.id] = outcome, now() + self.settings.lease / 4
            if not run or run.result is not None:
                return
            if not run.condemned.get(outcome.id, outcome).cancelled or outcome.cancelled:
                run.condemned = {**run.condemned, outcome.id: outcome}
            if not outcome.held:
                run.taken_away |= {outcome.id}
        if len(outcomes := run.condemned.values()) < len(run.held):
            return
        if any(each.cancelled for each in outcomes):
            run.interrupt("it was cancelled")
        elif not run.spec.once and not all(each.overruled for each in outcomes):
            run.interrupt("this process was declared lost")
        if run.permit and len(run.taken_away) == len(run.held):
            run.permit.end()
        if not self.admission.withdraw(run, run.unbegun()):
            run.end_unbegun()

    def hear_of(self, outcome: Outcome) -> None:
        """From a message, or from the reply to a command of the holder's."""
        self.give_up(outcome)
        self.waiters.hear([outcome])

    def start_groups(self, runs: Sequence[Run], then: Callable[[Failure | None], object], *, direct: bool) -> None:
        commands, terms = [], self.identity.terms()
        for run in runs:
            key, group_id = run.attempt
            run.group = run.held[0]._replace(key=key, id=group_id, token=group_id)
            run.terms = terms if run.terms == terms else None
            items = [(held.key, held.id) for held in run.held]
            for item, _ in () if run.once else items:
                run.basis.note_edge(item, key)
            commands += self.commands.group(run.attempt, self.identity.name, terms, items, binds=not run.once)

        def started(replies: list[Any]) -> None:
            failure = next((reply for reply in replies if isinstance(reply, Failure)), None)
            for run in runs:
                run.grouped = run.grouped or not failure
            then(failure)

        self.sender.send(commands, started, direct=direct)

    def tick(self, interval: float) -> None:
        """Call it every `interval`."""
        for run, error in self._loops.stranded(self.runs(), interval, self._loop.loop):
            run.interrupt("its event loop is blocked" if error else "its event loop stopped")
            self.report(run, run.failed(error)._replace(settled=False) if error else run.unfinished())
        self._threads.tick()
        for attempt_id, (_, until) in self._overruled.copy().items():
            if until < now():  # a heartbeat would tell by now
                self._overruled.pop(attempt_id, None)
        self.renew()
        self._look_for_abandoned()

    def _look_for_abandoned(self) -> None:
        """It is the look that cancels one. While this process itself waits, there is no need."""
        runs = [run for run in self.runs() if run.spec.grace < inf and run.may_be_abandoned and run.is_wanted]
        if due := [(run, held) for run in runs for held in run.held if not self.waiters.awaits(held.key)]:
            self.sender.send([self.commands.check(held.key, held.id) for _, held in due], partial(self._looked, due))

    def _looked(self, due: list[tuple[Run, Held]], replies: list[Any]) -> None:
        for (run, held), reply in zip(due, replies, strict=True):
            if not isinstance(reply, Failure) and isinstance(view := parse_reply(held.key, held.id, reply), View):
                run.may_be_abandoned = view.abandonable or len(run.held) > 1
                if view.early:
                    self.give_up(view.early)

    def renew(self, *, everything: bool = False) -> None:
        """Send the heartbeats that are due. They go on until a report has arrived, however large it is."""
        moment, terms = now(), self.identity.terms()
        due = []
        for run in self.runs():
            if run.spec.limits and self.admission.tend(run, at_once=everything or run.terms != terms or self.deaf):
                continue
            if everything or run.terms != terms or moment - run.renewed >= self.settings.lease / 4:
                run.renewed, run.terms = moment, terms
                due += [(run, held) for held in run.holdings if held.id not in run.taken_away]
        if due:
            commands = [self.commands.renew(held.key, held.id, held.token, terms) for _, held in due]
            self.sender.send(commands, partial(self._renewed, due, terms))

    def _renewed(self, due: list[tuple[Run, Held]], terms: Terms, replies: list[Any]) -> None:
        for (run, held), reply in zip(due, replies, strict=True):
            if isinstance(reply, Failure) or terms != run.terms:  # it may have overtaken newer terms
                run.renewed = -inf
            elif run.result is None and held is not run.group and (outcome := parse_standing(held.key, held.id, reply)):
                self.hear_of(outcome)

    def close(self, grace: float) -> list[Outcome]:
        """Let the runs end, then ask them to, then give them up. Returns the outcomes of those given up."""
        here = asyncio._get_running_loop()

        def goes_on(loop: asyncio.AbstractEventLoop | None) -> bool:
            return loop is None or (loop is not here and loop.is_running())

        def is_running() -> bool:
            return any(run.result or goes_on(run.loop) for run in self.runs())

        def has_work() -> bool:
            with self.waiters.lock:  # under which a submit becomes a run
                return is_running() or any(goes_on(each.loop) for each in self.waiters.submitters())

        self._draining = True
        self._wait_while(has_work, grace)
        self.closed = True
        for run in self.runs():
            self.admission.withdraw(run, run.void())
            if run.permit:
                run.permit.end()
            if run.result is None:
                run.interrupt(f"the broker was closed, after a grace of {describe(grace)}")
            if run.loop and not run.loop.is_running():
                self.report(run, run.unfinished())
        self._threads.tick()
        self._wait_while(is_running, _COOPERATION)

        abandoned = []
        for run in self.runs():
            with self._lock:
                if run.result is not None:
                    continue
                run.result = run.unfinished()
            abandoned += run.holdings
            self._forget(run, "interrupted")
        self.sender.send([self.commands.abandon(held.key, held.id, held.token) for held in abandoned])
        return [Outcome(held.key, held.id, "interrupted") for held in abandoned]

    def _wait_while(self, condition: Callable[[], bool], timeout: float) -> None:
        until = now() + timeout
        while now() < until and condition():
            self._changed.wait(min(until - now(), 0.1))  # a loop may stop without a word
            self._changed.clear()
