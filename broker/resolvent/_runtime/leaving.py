"""Before a process leaves: the submits that only it can start, and that another process's attempt still holds up."""

import time
from collections.abc import Iterator, Sequence
from math import inf

from resolvent._base.loop import runs_meanwhile
from resolvent._base.threads import log, now
from resolvent._model import messages
from resolvent._runtime.engine import Engine

_PATIENCE = 60.0  # with an attempt that has no deadline, which may well be waiting for this process to leave


def await_submits(leaving: Sequence[Engine], all_here: Sequence[Engine]) -> None:
    """So that they get their whole grace. No overrun is waited for."""
    until = now() + _PATIENCE

    def held_up() -> Iterator[str]:
        for engine in leaving:
            with engine.flights.lock:
                submitters = engine.flights.submitters()
            for key, loop, behind, deadline in submitters:
                elsewhere = behind and not any(each.holder.holds(behind) for each in all_here)
                if elsewhere and runs_meanwhile(loop) and now() < (deadline if deadline < inf else until):
                    yield key

    for key in held_up():
        log.warning(messages.EXIT_WAITS, key)
    while any(held_up()):
        time.sleep(0.05)
