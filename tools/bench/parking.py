"""What parked attempts cost the server, and how soon a killed holder's permit is back."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Iterator
from functools import partial
from statistics import mean
from typing import Any

from resolvent import Broker
from resolvent.testing import in_process_worker
from tools.bench import work
from tools.bench.growth import CALLS, Costs, at_two_sizes, own_scripts
from tools.bench.peers import TTL, Resolvent
from tools.bench.results import Plan, Row, in_turns, timed
from tools.bench.rig import Usage, crowd, scripts, wait_for

QUIET = 20  # seconds, from the moment that the last one is parked


def _parked(queue: str | None, span: float, broker: Broker, size: int) -> Costs:
    """One attempt holds the only permit, until the gate lets it end."""
    limit, gate, begun = broker.limit("parking", concurrency=1), threading.Semaphore(0), list[int]()

    def hold(number: int) -> None:
        begun.append(number)
        gate.acquire()

    job: Any = broker.resolver(ttl=TTL, name="hold", queue=queue, timeout=None, limits=[limit])(hold)

    async def fill() -> None:
        for start in range(0, size, 1000):
            await asyncio.gather(*(job.at(n).asubmit() for n in range(start, min(start + 1000, size))))

    with in_process_worker(broker) if queue else contextlib.nullcontext():
        try:
            job.at(-1).submit()
            wait_for(lambda: begun)
            with scripts() as parking:
                asyncio.run(fill())
                wait_for(lambda: limit.status().parked == size)
            with Usage() as quiet:
                time.sleep(span)
            releases = min(CALLS, size)
            with scripts() as releasing:
                gate.release(releases)
                wait_for(lambda: len(begun) > releases)
        finally:
            limit.pause(TTL)
            gate.release(size + 1)
    kind = "queued" if queue else "local"
    return {
        f"Asking for a permit and being parked, among {{}} {kind} attempts, µs of scripts": mean(parking["acquire"]),
        f"Redis CPU while {{}} {kind} attempts stay parked for {span} s, µs a second": quiet.cpu / span * 1e6,
        "Redis commands a second, while those {} stay parked": quiet.commands / span,
        "Ending an attempt and admitting the next of those {}, µs of scripts": own_scripts(releasing) / releases,
    }


def parked(plan: Plan) -> Iterator[Row]:
    return at_two_sizes(plan, {partial(_parked, queue, plan.size(QUIET)): 1000 for queue in (None, "parking")})


class _OneAtATime(Resolvent):
    def connect(self) -> None:
        self.broker = Broker(self.url)
        self.limit = self.broker.limit("one", concurrency=1)
        self.resolver = self.broker.resolver(ttl=TTL, name="work", timeout=None, limits=[self.limit])(work.work)

    def get(self, key: str) -> Any:
        return self.resolver(key)


def _permit_back(observer: _OneAtATime, *, wanted: bool) -> float:
    """Nobody waits for the holder's key. If the permit is `wanted`, it is by a call for another key."""
    key = work.new_key("hang", 60_000)
    with crowd(_OneAtATime, 2) as (holder, survivor):
        holder.call(key)
        wait_for(lambda: work.runs(key))
        if wanted:
            survivor.call(work.new_key("noop"))
            wait_for(lambda: observer.limit.status().parked)
        killed = time.monotonic()
        holder.kill()
        if not wanted:
            wait_for(lambda: not observer.limit.status().in_use)
            return time.monotonic() - killed
        (answer,) = survivor.answers()
    if answer.error:
        raise RuntimeError(f"The parked call ended with {answer.error}")
    return answer.at - killed


def killed_holder(plan: Plan) -> Iterator[Row]:
    with contextlib.closing(_OneAtATime()) as observer:
        served, free = in_turns(plan.rounds, [observer], lambda o: [_permit_back(o, wanted=w) for w in (True, False)])
    yield timed("A permit's holder is killed: s until a parked call for another key is answered", served)
    yield timed("The same with nothing parked: s until the permit is free", free)
