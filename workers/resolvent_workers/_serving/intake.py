"""Jobs from RQ's queues into a worker's slots.

- A job of another namespace or a newer release: it is put back for a worker that can run it. While such jobs are at the
  front, a worker goes round the queue instead of blocking on it, which adds 50 ms to its own jobs, or 0.1 ms for each
  of those. Queues of their own are quicker.
- A job that is not Resolvent's: it is not run. It moves to RQ's failed jobs and is kept for 7 days.

Lent slots keep working while the pool drains and under `rq suspend`, which holds back all else, even a dependency on a
worker that has no slot lent.

A job is deleted as soon as its attempt has ended, whatever the outcome. Nothing in a job's hash, callbacks and webhooks
included, makes a worker import or call anything but a registered resolver.
"""

import threading
from collections import Counter
from collections.abc import Sequence

import redis

from resolvent._base.threads import join, log, spawn
from resolvent._host.worker import (
    Claim,
    Claimant,
    Job,
    NewerFormatError,
    Role,
    Ticket,
    WorkerHost,
    inflate,
    ticket_args,
)
from resolvent_workers._serving.slots import Slot, Slots

# Jobs in one take. More would leave the pool's other processes idle in a short burst, but a backlog doubles it.
_AT_ONCE, _AT_MOST = 8, 128
_OUTAGES = (redis.RedisError, OSError, ValueError, AttributeError)  # the last two: the client was closed under it


class Intake:
    """Two threads take jobs: one for the worker's own slots, and one for lent slots, from the urgent lists only."""

    def __init__(
        self,
        host: WorkerHost,
        queues: Sequence[str],
        slots: Slots,
        *,
        name: str,
        max_jobs: int | None = None,
        role: Role = "any",
    ) -> None:
        self.results: Counter[str | None] = Counter()
        self.jobs_left = max_jobs
        self._host = host
        self._names = list(queues)
        self._queues = host.queues(name, role)
        self._claimant = Claimant(name, "", diverts=role == "pooled")
        self._slots = slots
        self._stopped = threading.Event()
        self._taking = 0  # threads that may hold a job that has no slot yet
        self._at_once = _AT_ONCE
        self._warned: set[str] = set()
        self._threads = [spawn("intake", self._run, borrowing) for borrowing in (False, True)]

    @property
    def in_hand(self) -> int:
        """No fewer than the jobs that are taken and not done. Read it under the slots' lock."""
        return len(self._slots.taken) + self._taking

    def drain(self) -> None:
        """From now on, take jobs only for lent slots."""
        with self._slots.changed:
            self._slots.concurrency = 0
            self._slots.announce()
        self._queues.wake()

    def stop(self) -> None:
        self._stopped.set()
        self.drain()
        for thread in self._threads:
            join(thread, 0.6)
        self._queues.close()

    def _room(self, borrowing: bool) -> int:
        room = min(self._slots.room(borrowing=borrowing), self._at_once)
        if self._stopped.is_set():
            return 0
        return room if borrowing or self.jobs_left is None else min(room, self.jobs_left)

    def _run(self, borrowing: bool) -> None:
        names, failing = list(self._names), False

        def has_room() -> bool:
            return self._room(borrowing) > 0

        while True:
            with (changed := self._slots.spared if borrowing else self._slots.changed):
                changed.wait_for(lambda: has_room() or self._stopped.is_set())
            if self._stopped.is_set():
                return
            names.append(names.pop(0))  # so that one queue's backlog does not starve the others
            try:
                if not self._take_jobs(names, borrowing) and (
                    popped := self._queues.wait(names, borrowing=borrowing, wanted=has_room)
                ):
                    self._take_jobs(names, borrowing, popped)
                failing = False
            except _OUTAGES as error:
                if not failing and not self._stopped.is_set():
                    log.warning("Cannot take jobs, and will keep trying: %s", self._host.explain(error))
                failing = True
                self._queues.reconnect()
                self._stopped.wait(0.2)

    def _take_jobs(self, names: list[str], borrowing: bool, popped: Sequence[bytes] = ()) -> bool:
        """False if the queues had nothing for it."""
        with self._slots.changed:
            room = self._room(borrowing)
            self._taking += 1
        try:
            jobs, _, suspended = self._queues.take(names, room, borrowing=borrowing, popped=popped)
            if len(jobs) < room:
                self._at_once = _AT_ONCE
            elif room == self._at_once:
                self._at_once = min(2 * room, _AT_MOST)
            if claims := [claim for job in jobs if (claim := self._accept(job, borrowing=borrowing))]:
                self._host.claim(claims)
        finally:
            with self._slots.changed:
                self._taking -= 1
                self._slots.announce()
        if suspended:
            self._stopped.wait(0.2)
        return suspended or bool(jobs)

    def _accept(self, job: Job, *, borrowing: bool) -> Claim | None:
        try:
            ticket = Ticket.from_args(ticket_args(inflate(job.data)))
        except NewerFormatError:
            self._put_back(job, "from a newer release of Resolvent")
            return None
        except ValueError:
            log.warning("The job %r on %r is not Resolvent's. It is moved to RQ's failed jobs, not run.", *job[:2])
            self._queues.set_aside(job)
            return None
        if ticket.namespace != self._host.namespace:
            self._put_back(job, f"of the namespace {ticket.namespace!r}")
            return None
        if self.jobs_left and not borrowing:
            self.jobs_left -= 1
        slot = self._slots.take(job, borrowing=borrowing, then=self._done)
        return Claim(ticket, slot, self._claimant._replace(job_id=job.id))

    def _done(self, slot: Slot) -> None:
        declined = slot.result == "declined"
        self.results[None if declined else slot.result] += 1
        self._queues.done(slot.job, declined=declined)

    def _put_back(self, job: Job, whose: str) -> None:
        if whose not in self._warned and len(self._warned) < 100:
            self._warned.add(whose)
            log.warning("The queue %r holds jobs %s. They are left for a worker that can run them.", job.queue, whose)
        self._queues.put_back(job)
