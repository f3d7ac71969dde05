"""A run's permit, once it has one: lent while the run waits for a dependency, and had back before it goes on."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from resolvent._protocol.commands import Commands
from resolvent._protocol.sender import Sender


class Permit:
    def __init__(self, permit_id: str, lane: str, commands: Commands, sender: Sender, *, lendable: bool) -> None:
        """One that only counts towards a rate has nothing to lend."""
        self.id = permit_id
        self.lane = lane
        self.handed_over = False  # ahead of its run's report
        self._commands = commands
        self._sender = sender
        self._lendable = lendable
        self._lock = threading.Lock()
        self._waits = 0
        self._step = 0  # numbers its wishes, since a resend may overtake a later one
        self._returning: list[Callable[[], object]] | None = None  # while it is asked back: who waits for that

    def lend(self) -> None:
        with self._lock:
            self._waits += 1
            if self._waits > 1 or not self._lendable:
                return
            step = self._step = self._step + 1
        self._sender.send_until_answered([self._commands.lend(self.id, step, lends=True)])
        self._go_on(step)

    def reclaim(self) -> None:
        with self._lock:
            self._waits -= 1
            if self._waits or not self._lendable:
                return
            self._step += 1
            self._returning = self._returning or []
        self.ask()

    def when_back(self, then: Callable[[], object]) -> bool:
        with self._lock:
            if self._returning is not None:
                self._returning.append(then)
            return self._returning is not None

    def ask(self) -> None:
        """Again, if it is being asked back: a hint has come, or may have been missed."""
        with self._lock:
            step, asks = self._step, self._returning is not None and not self._waits
        if asks:
            command = self._commands.lend(self.id, step, lends=False)
            self._sender.send_until_answered([command], partial(self._answered, step))

    def end(self) -> None:
        """Its run has, or is lost. Nothing waits for it any more."""
        self._lendable = False
        self._go_on(None)

    def _answered(self, step: int, replies: list[Any]) -> None:
        if replies != [0]:  # Redis fails only after a whole lease, by when the permit is lost anyway
            self._go_on(step)

    def _go_on(self, step: int | None) -> None:
        with self._lock:
            if step not in (None, self._step):
                return
            waiting, self._returning = self._returning, None
        for then in waiting or ():
            then()
