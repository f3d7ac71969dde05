"""This process as a holder: it starts runs, and keeps their locks alive until Redis has heard of their end."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any, Literal, Protocol

from resolvent._base.durations import describe
from resolvent._base.loop import BackgroundLoop, runs_meanwhile
from resolvent._base.threads import Clock, now
from resolvent._holding.admission import Admission
from resolvent._holding.ending import Ending, OutcomeSink
from resolvent._holding.loops import LoopWatch
from resolvent._holding.outbox import Feed
from resolvent._holding.run import Held, Result, Run
from resolvent._holding.threads import Threads
from resolvent._model import messages
from resolvent._model.settings import Settings
from resolvent._protocol.commands import Commands, Terms
from resolvent._protocol.failure import Failure
from resolvent._protocol.outcomes import Kind, Outcome
from resolvent._protocol.replies import View, parse_reply, parse_standing
from resolvent._protocol.sender import Identity, Sender

_COOPERATION = 0.25  # how long a resolver that `close` has interrupted gets to end by itself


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
        return run.result if run and run.shares_its_error else None

    def is_busy(self) -> bool:
        return len(self._runs) > 2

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
            self.forget(run, None)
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
            run.warn(messages.UNADMITTED if parked else overrun)

    def report(self, run: Run, result: Result, *, direct: bool = False) -> None:
        """The resolver has ended."""
        if ending := self._end(run, result):
            ending.send(direct=direct)

    async def areport(self, run: Run, result: Result) -> None:
        if ending := self._end(run, result):
            await ending.asend()

    def _end(self, run: Run, result: Result) -> Ending | None:
        """Only the first result of a run counts."""
        if self.forked:
            return None
        if self.closed and run.interruption and result.kind == "error":  # of the closing, not of the resolver
            result = run.unfinished()
        with self._lock:
            if run.result is not None:
                return None
            run.result = result
        return Ending(self, run, result)

    def salvage(self, run: Run) -> None:
        """The thread that started this run has left it at an unknown point. Each step is safe to take twice."""
        if run.taker is None:
            self.launch(run, run.loop)
        elif run.taker is threading.current_thread() and not run.spec.is_async and run in self._runs:
            run.result = run.result or run.unfinished()
            Ending(self, run, run.result).send()

    def forget(self, run: Run, result: Kind | Literal["declined"] | None) -> None:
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

        def is_running() -> bool:
            return any(run.result or runs_meanwhile(run.loop) for run in self.runs())

        def has_work() -> bool:
            with self.waiters.lock:  # under which a submit becomes a run
                return is_running() or any(runs_meanwhile(each.loop) for each in self.waiters.submitters())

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
            self.forget(run, "interrupted")
        self.sender.send([self.commands.abandon(held.key, held.id, held.token) for held in abandoned])
        return [Outcome(held.key, held.id, "interrupted") for held in abandoned]

    def _wait_while(self, condition: Callable[[], bool], timeout: float) -> None:
        until = now() + timeout
        while now() < until and condition():
            self._changed.wait(min(until - now(), 0.1))  # a loop may stop without a word
            self._changed.clear()
