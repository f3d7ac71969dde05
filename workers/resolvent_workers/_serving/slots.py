"""A worker's capacity. An attempt that waits on a dependency lends its slot, to dependency jobs only."""

import threading
from collections.abc import Callable
from typing import Literal

from resolvent._host.worker import Job, Kind


class Slots:
    def __init__(self, concurrency: int) -> None:
        self.changed = threading.Condition(lock := threading.RLock())
        self.spared = threading.Condition(lock)  # for those that only borrow, which few changes concern
        self.concurrency = concurrency  # 0 while draining
        self.taken: set[Slot] = set()
        self.lent = 0
        self.borrowed = 0

    def room(self, *, borrowing: bool) -> int:
        # Borrowers may outlive every lender. One then counts as an owner, or none would have a slot to lend.
        borrowed = min(self.borrowed, max(len(self.taken) - 1, 0))
        spare = self.lent - borrowed
        if borrowing:
            return spare
        return self.concurrency - (len(self.taken) - borrowed) + min(0, spare)

    def announce(self) -> None:
        """After a change, under the lock."""
        self.changed.notify_all()
        if self.lent or not self.concurrency:
            self.spared.notify_all()

    def take(self, job: Job, *, borrowing: bool, then: Callable[["Slot"], object]) -> "Slot":
        """`then` is called when the slot is released."""
        slot = Slot(self, job, borrowing, then)
        with self.changed:
            self.taken.add(slot)
            self.borrowed += borrowing
        return slot


class Slot:
    def __init__(self, slots: Slots, job: Job, borrowed: bool, then: Callable[["Slot"], object]) -> None:
        self.job = job
        self.result: Kind | Literal["declined"] | None = None  # stays None for a job with nothing left to claim
        self._slots = slots
        self._borrowed = borrowed
        self._then = then
        self._waits = 0

    def lend(self) -> None:
        self._count_waits(+1)

    def reclaim(self) -> None:
        """The attempt goes on at once, beside any borrower: the worker takes no job until that is made up for."""
        self._count_waits(-1)

    def _count_waits(self, change: int) -> None:
        slots = self._slots
        with slots.changed:
            was_lent, self._waits = self._waits > 0, self._waits + change
            if self in slots.taken and was_lent != (self._waits > 0):
                slots.lent += change
                slots.announce()

    def release(self, result: Kind | Literal["declined"] | None = None) -> None:
        self.result = result
        self._then(self)
        slots = self._slots
        with slots.changed:
            slots.taken.remove(self)
            slots.borrowed -= self._borrowed
            slots.lent -= self._waits > 0
            slots.announce()
