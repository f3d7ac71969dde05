"""A run has ended: its permit is handed on, Redis is told, and then this process's own waiters."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, Literal, Protocol

from resolvent._base.threads import Clock, now
from resolvent._holding.admission import Admission
from resolvent._holding.reports import Report, verdict_on
from resolvent._holding.run import Result, Run
from resolvent._model.events import Hooks
from resolvent._model.request import Request
from resolvent._model.submitter import Submitter
from resolvent._protocol.commands import Command, Commands
from resolvent._protocol.failure import Failure
from resolvent._protocol.outcomes import Kind, Outcome
from resolvent._protocol.replies import parse_outcome, parse_stored
from resolvent._protocol.sender import Identity, Sender, Then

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


class Host(Protocol):
    """The holder, as an ending sees it."""

    admission: Admission
    clock: Clock
    commands: Commands
    hooks: Hooks
    identity: Identity
    sender: Sender
    waiters: OutcomeSink

    def is_busy(self) -> bool: ...
    def forget(self, run: Run, result: Kind | Literal["declined"] | None) -> None: ...
    def sweep(self) -> None: ...


class Ending:
    def __init__(self, host: Host, run: Run, result: Result) -> None:
        self._host = host
        self._run = run
        self._result = result
        self._verdict = verdict_on(run, result) if run.spec.limits else ""

    def send(self, *, direct: bool = False) -> None:
        host, run, thread = self._host, self._run, threading.get_ident()
        if run.timer:
            run.timer.cancel()
        direct = direct and not (run.claimant and host.is_busy())  # a busy worker's reports share round trips

        def send(commands: Sequence[Command], then: Then, *, for_heir: bool = False) -> None:
            may_block = direct and threading.get_ident() == thread  # a later step may be a sender's
            if for_heir:  # which Ctrl-C could strand, and a report should not wait long for
                may_block = may_block and host.sender.is_near and thread != threading.main_thread().ident
            prompt = for_heir or bool(run.permit and run.ends_its_permit)
            host.sender.send_until_answered(commands, then, delayed=self._recheck, direct=may_block, prompt=prompt)

        def begin() -> None:
            if run.permit and (succession := host.admission.succession(run, self._verdict)):
                send([succession.command], succession.then, for_heir=True)
            report.begin()

        reported = partial(self._reported, now())
        report = Report(run, self._result, self._verdict, host.commands, host.identity.name, send, reported)
        if outbox := run.used_outbox:
            outbox.when_empty(begin, delayed=self._recheck)
        else:
            begin()

    async def asend(self) -> None:
        """From the run's own task. Its heir gets a head start, and no change of thread."""
        host, run = self._host, self._run
        can_wait = run.permit and host.sender.is_near and not run.used_outbox and run.deadline > now() + 2 * _HEAD_START
        if not (succession := can_wait and host.admission.succession(run, self._verdict)):
            self.send()
            return
        unsent = iter([self.send])

        def send_once() -> None:
            for send in unsent:
                send()

        timer = host.clock.at(now() + _HEAD_START, send_once)
        with suppress(asyncio.CancelledError):  # too late, as the resolver has ended
            await host.sender.send_on_loop(*succession)
            await asyncio.sleep(0)
        send_once()
        timer.cancel()

    def _recheck(self) -> None:
        self._host.waiters.recheck([held.key for held in self._run.held])

    def _reported(self, sent: float, replies: list[Any] | None) -> None:
        host, run, result = self._host, self._run, self._result
        if replies is None:
            host.forget(run, "declined")
            return
        outcomes, own_error = [], (result.error, result.traceback) if run.shares_its_error else (None, None)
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
                host.waiters.resubmit(held.request, run.context_for_successor(), run.loop)
        if len(outcomes) < len(run.held):  # Redis may or may not have heard
            self._recheck()
        if result.error and result.unbegun and run.claimant:  # with no other worker left to try
            run.count_failure(result.error)
        if outcomes:
            self._remark(outcomes)
        host.waiters.hear(outcomes, current_at=sent, then=partial(host.forget, run, result.kind))
        if run.left_work:
            host.sweep()

    def _remark(self, outcomes: list[Outcome]) -> None:
        """Log what no caller may get to see."""
        hooks, run, result, outcome = self._host.hooks, self._run, self._result, outcomes[0]
        if outcome.kind == "timeout":
            if not run.overran:  # it ended between the deadline and the timer
                hooks.emit("timed_out", outcome.key, outcome.id)
                run.warn("Resolving %s has passed its deadline")
            if result.kind == "value":
                for late in outcomes:
                    hooks.emit("late", late.key, late.id)
                fate = "kept for the next call" if outcome.stored else "dropped"
                run.warn("%s was resolved after its deadline; the late value is %s", fate)
        elif outcome.kind == "lost" or not outcome.ended:
            run.warn("This process was declared lost while resolving %s; its result is dropped")
        elif result.error and result.unbegun:
            run.log_failure(result.error)
