"""The cold keys of one resolver in a gather. A key starts only when there is room, so its deadline does too."""

from collections import deque
from math import inf

from resolvent._base.threads import now
from resolvent._model.request import Request
from resolvent._model.spec import Spec

THREADS = 64
TASKS = 1024
QUEUED = 4096
_PER_PERMIT = 4
_PAGE = 128  # keys that start together, so that the first are under way while the others are prepared
_LEAST_PATIENCE = 5.0  # with attempts that overrun in every place; a longer timeout gives them as long again


class Window:
    def __init__(self, spec: Spec, concurrency: int | None) -> None:
        self.cold: deque[Request] = deque()
        self.open = 0
        self.overrunning: dict[str, str] = {}  # keys and attempts that have timed out, and may still be running
        self.gives_up_at = inf
        self._spec = spec
        self._size = size = spec.size or 1
        self._limit = concurrency * size if concurrency else max(size, min(_runs_at_once(spec) * size, QUEUED))
        self._step = max(1, self._limit // 16 // size) * size  # whole batches, in few round trips

    def admit(self) -> list[list[Request]]:
        """In pages. Batches are not cut into any, since each takes the keys of one receiver from all of them."""
        room = self._limit - self.open - len(self.overrunning)
        count = len(self.cold) if room >= len(self.cold) else room - room % (self._step if self.open else self._size)
        self.open += count
        if self.open or not self.cold:
            self.gives_up_at = inf
        elif self.gives_up_at == inf:
            self.gives_up_at = now() + max(_LEAST_PATIENCE, self._spec.timeout if self._spec.timeout < inf else 0)
        page = self._limit if self._spec.size else _PAGE
        return [[self.cold.popleft() for _ in range(min(page, left))] for left in range(count, 0, -page)]


def _runs_at_once(spec: Spec) -> int:
    """Under a limit, a few stand ready to take each permit over. More would only use up their deadlines, parked.

    But groups take turns only among the parked, and a queued resolver goes by its workers' numbers.
    """
    if spec.queue:
        return QUEUED
    most = TASKS if spec.is_async else THREADS
    if any(use.group is not None for use in spec.limits):
        return most
    permits = [use.bounds.concurrency for use in spec.limits if use.key is None]
    return min([most, *(_PER_PERMIT * count for count in permits if count)])
