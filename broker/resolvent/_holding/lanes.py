"""The runs of this process that wait for a permit, by lane, and which of them asks Redis next."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass

from resolvent._holding.run import Run
from resolvent._protocol.commands import Demand

_CROWD, _LONGEST = 100, 20  # each crowd of parked runs adds a lease to a newcomer's, so that all cost few heartbeats


@dataclass(slots=True, eq=False)
class Applicant:
    id: str
    run: Run
    demand: Demand
    then: Callable[[], object]
    leases: int = 1
    asked: float = 0
    parked: bool = False
    is_heir: bool = False  # it is asking behind the report of another run
    woken: bool = False  # meanwhile


class Lanes:
    def __init__(self) -> None:
        self.by_run: dict[Run, Applicant] = {}
        self.by_id: dict[str, Applicant] = {}
        self._lock = threading.Lock()
        self._newcomers: dict[str, deque[Applicant]] = {}  # that have not asked yet
        self._asking: set[str] = set()  # the lanes whose last newcomers await their answer
        self._parked: dict[str, OrderedDict[Applicant, None]] = {}

    def add(self, applicant: Applicant) -> None:
        with self._lock:
            applicant.leases = min(1 + len(self.by_run) // _CROWD, _LONGEST)
            self._newcomers.setdefault(applicant.demand.lane, deque()).append(applicant)
            self.by_run[applicant.run] = self.by_id[applicant.id] = applicant  # last, in case of Ctrl-C

    def next_newcomers(self, lane: str, most: float, *, answered: bool) -> list[Applicant]:
        """None until the last ones have been `answered`."""
        taken: list[Applicant] = []
        with self._lock:
            if lane in self._asking and not answered:
                return taken
            waiting = self._newcomers.get(lane)
            while waiting and len(taken) < most:
                if (applicant := waiting.popleft()).id in self.by_id:
                    taken.append(applicant)
            if not waiting:
                self._newcomers.pop(lane, None)
            if taken:
                self._asking.add(lane)
            else:
                self._asking.discard(lane)
        return taken

    def park(self, applicant: Applicant) -> bool:
        """False if it is parked already, or has gone."""
        with self._lock:
            if applicant.parked or applicant.id not in self.by_id:
                return False
            applicant.parked = True
            self._parked.setdefault(applicant.demand.lane, OrderedDict())[applicant] = None
            applicant.run.lend()  # the slot of a job whose dependency it is
        return True

    def remove(self, applicant: Applicant) -> bool:
        """Only the first to do so decides what becomes of the run."""
        with self._lock:
            if not self.by_run.pop(applicant.run, None):
                return False
            del self.by_id[applicant.id]
            if applicant.parked:
                applicant.run.reclaim()
                del (parked := self._parked[applicant.demand.lane])[applicant]
                if not parked:
                    del self._parked[applicant.demand.lane]
        return True

    def name_heir(self, lane: str) -> Applicant | None:
        with self._lock:
            if heir := next((each for each in self._parked.get(lane, ()) if not each.is_heir), None):
                heir.is_heir = True
        return heir

    def must_ask(self, woken: Applicant) -> bool:
        """An heir's answer is on its way, and is most likely what has woken it."""
        with self._lock:
            woken.woken = woken.is_heir
            return not woken.is_heir

    def heir_answered(self, heir: Applicant) -> bool:
        """Whether it has been woken meanwhile."""
        with self._lock:
            woken, heir.is_heir, heir.woken = heir.woken, False, False
        return woken
