"""What a holder sends to Redis when a run has ended."""

from collections.abc import Callable, Sequence
from typing import Any

from resolvent._base.durations import milliseconds
from resolvent._errors import ResolutionTimeoutError
from resolvent._holding.run import Claimant, Held, Result, Run
from resolvent._model.verdicts import verdict_of
from resolvent._protocol.commands import Command, Commands
from resolvent._protocol.failure import Failure
from resolvent._protocol.outcomes import Kind
from resolvent._protocol.replies import parse_outcome
from resolvent._protocol.sender import Then


def verdict_on(run: Run, result: Result) -> str:
    """For its limits."""
    if not run.has_begun or (run.interruption and not run.overran):
        return ""
    if run.overran:
        return verdict_of(run.spec.limits, ResolutionTimeoutError("The attempt reached its deadline."))
    return verdict_of(run.spec.limits, run.fault or result.error) if result.kind in ("value", "error") else ""


class Report:
    """Up to three steps, each safe to repeat: decline what never began, finish a batch's group, finish the attempts."""

    def __init__(
        self,
        run: Run,
        result: Result,
        verdict: str,
        commands: Commands,
        inbox: str,
        send: Callable[[Sequence[Command], Then], object],
        then: Callable[[list[Any] | None], object],
    ) -> None:
        """`then` is given the replies to the last step, or None if the attempts are queued again."""
        self._run = run
        self._result = result
        self._commands = commands
        self._inbox = inbox
        self._send = send
        self._then = then
        self._kind: Kind = "timeout" if run.overran and result.kind in ("error", "interrupted") else result.kind
        self._verdict = verdict
        self._edges = {key: len(used) for key, used in run.basis.edges.copy().items() if not run.once}

    def begin(self) -> None:
        run = self._run
        if (outbox := run.used_outbox) and outbox.lost_tags:
            run.basis.note_read(0)
        if run.claimant and self._result.unbegun and self._kind == "error":
            self._send(self._declining(run.claimant, decided=False)[:1], self._declined)
        elif run.group:
            self._send([self._finishing(run.group, b"", ttl=0, bound=run.basis.fresh_until)], self._group_finished)
        else:
            self._finish(run.basis.fresh_until)

    def _declining(self, claimant: Claimant, *, decided: bool) -> list[Command]:
        token, attempts = self._run.held[0].token, [(held.key, held.id) for held in self._run.held]
        return self._commands.decline(token, claimant.worker, claimant.job_id, attempts, decided=decided)

    def _declined(self, replies: list[Any]) -> None:
        assert self._run.claimant
        if replies == [0]:  # no other worker is left to try
            self._finish(self._run.basis.fresh_until)
        else:
            self._send(self._declining(self._run.claimant, decided=True)[1:], lambda _: self._then(None))

    def _group_finished(self, replies: list[Any]) -> None:
        """Unless the group has left its edges, no invalidation would reach the values, so they are not stored."""
        run, (reply,) = self._run, replies
        assert run.group
        outcome = None if isinstance(reply, Failure) else parse_outcome(run.group.key, run.group.id, reply)
        sound = outcome and outcome.kind == self._kind and not outcome.invalid
        run.left_work = bool(outcome and outcome.left_work)
        if outcome and not run.once:
            run.basis.note_read(outcome.fresh)
        if outcome and outcome.outdated:
            run.basis.note_read(0, tainted=outcome.taint)
        self._finish(run.basis.fresh_until if sound or run.once else 0)

    def _finish(self, bound: int) -> None:
        ttl, pairs = milliseconds(self._run.ttl), zip(self._run.held, self._result.payloads, strict=True)
        self._send([self._finishing(held, payload, ttl=ttl, bound=bound) for held, payload in pairs], self._then)

    def _finishing(self, held: Held, payload: bytes, *, ttl: int, bound: int) -> Command:
        run = self._run
        return self._commands.finish(
            held.key,
            held.id,
            held.token,
            inbox=self._inbox,
            kind=self._kind,
            payload=payload,
            ttl=ttl,
            bound=bound,
            window=run.spec.window_ms,
            tainted=0 if run.once else run.basis.tainted,
            keeps_mark=not self._result.settled,
            began=run.has_begun,
            chunks=len(run.outbox.chunks) if run.spec.streams else None,
            verdict=self._verdict if self._verdict or run.ends_its_permit else None,
            edges=self._edges.get(held.key, 0),
        )
