"""Workloads A, B, C, I and J: how long things take. Within each, the peers take turns, and medians are reported."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Any

from tools.bench import work
from tools.bench.peers import (
    RIVALS,
    Bare,
    Peer,
    PlainRQ,
    Resolvent,
    ResolventLocal,
    ResolventQueued,
    ResolventTasks,
)
from tools.bench.results import Row, figure, numeric
from tools.bench.rig import Publish, Usage, crowd, server, workers

Turn = Callable[[Peer], float]


def seconds_each(peer: Peer, method: Callable[[Any], Any], arguments: Sequence[Any]) -> float:
    async def awaited() -> float:
        began = time.perf_counter()
        for argument in arguments:
            await method(argument)
        return time.perf_counter() - began

    if peer.is_async:
        return float(peer.done(awaited()) / len(arguments))
    began = time.perf_counter()
    for argument in arguments:
        method(argument)
    return (time.perf_counter() - began) / len(arguments)


@contextlib.contextmanager
def lineup(*classes: type[Peer]) -> Iterator[list[Peer]]:
    with contextlib.ExitStack() as stack:
        for cls in classes:
            stack.enter_context(workers(cls))
        yield [stack.enter_context(contextlib.closing(cls())) for cls in classes]


def warm(peer: Peer, count: int) -> list[str]:
    keys = [work.new_key("noop") for _ in range(count)]
    for key in keys * 2:
        peer.client.set(key, work.VALUE) if type(peer) is Bare else peer.done(peer.get(key))
    return keys


def in_gets(peers: list[Peer], turn: Turn, rounds: int) -> tuple[dict[str, float], float]:
    """Each peer's time as a multiple of a bare GET that is timed just before it; and that GET's microseconds."""
    with contextlib.closing(Bare()) as bare:
        key = warm(bare, 1)
        samples = [
            (peer.name, seconds_each(bare, bare.get, key * 300), turn(peer)) for _ in range(rounds) for peer in peers
        ]
    ratios = {peer.name: median(took / get for name, get, took in samples if name == peer.name) for peer in peers}
    return ratios, median(get for _, get, _ in samples) * 1e6


def warm_hit(rounds: int) -> Iterator[Row]:
    with lineup(*RIVALS, Resolvent, ResolventTasks, ResolventLocal) as peers:
        keys = {peer.name: warm(peer, 1) * 300 for peer in peers}
        ratios, get = in_gets(peers, lambda peer: seconds_each(peer, peer.get, keys[peer.name]), 3 * rounds)
    met = ratios[Resolvent.name] <= 1.3 and ratios[ResolventLocal.name] <= 0.2
    yield numeric(f"A. Warm hit, 1 KB, in GETs of {get:.0f} µs", ratios, "≤ 1.3; local ≤ 0.2", met)


def cold_miss(rounds: int) -> Iterator[Row]:
    def misses(peer: Peer) -> float:
        return seconds_each(peer, peer.get, [work.new_key("noop") for _ in range(100)])

    with lineup(*RIVALS, Resolvent, ResolventTasks, ResolventQueued) as peers:
        ratios, _ = in_gets(peers, misses, 3 * rounds)
    met = ratios[Resolvent.name] <= 6 and ratios[ResolventQueued.name] <= ratios[PlainRQ.name]
    yield numeric("B. Cold miss, no-op resolver, in GETs", ratios, "≤ 6; queued ≤ plain RQ", met)

    def misses_among_hits(peer: Peer) -> float:
        pairs = [key for _ in range(100) for key in (work.new_key("noop"), hot[peer.name])]
        return 2 * seconds_each(peer, peer.get, pairs) - seconds_each(peer, peer.get, [hot[peer.name]] * 100)

    with lineup(*RIVALS, Resolvent) as peers:
        hot = {peer.name: warm(peer, 1)[0] for peer in peers}
        ratios, _ = in_gets(peers, misses_among_hits, 3 * rounds)
    cells = {name: figure(ratio) for name, ratio in ratios.items()}
    yield Row("B. The same, with a hit before each miss", cells, "≤ 6", ratios[Resolvent.name] <= 6)

    trips = {}
    classes: tuple[type[Peer], ...] = (*RIVALS, Resolvent, ResolventQueued)
    for cls in classes:
        with lineup(cls) as (peer,):
            misses(peer)
            with Usage() as usage:
                misses(peer)
        trips[cls.name] = round(usage.reads / 100)
    cells = {name: str(count) for name, count in trips.items()}
    yield Row("B. Round trips, workers' included", cells, "≤ 3", trips[Resolvent.name] <= 3)


def stampede(peer: type[Peer], callers: int, rounds: int) -> list[tuple[float, int, int]]:
    """For each round: milliseconds from the resolver's end to the last answer, commands, and new connections."""
    results = []
    with crowd(peer, 4) as processes:
        for _ in range(rounds):
            key = work.new_key("sleep", 300)
            with Usage() as usage:
                for process in processes:
                    process.call(key, callers)
                answers = [answer for process in processes for answer in process.answers()]
            (run,) = work.runs(key)
            if len(answers) != 4 * callers or any(answer.error for answer in answers) or not run.ended:
                raise RuntimeError(f"{peer.name} failed its callers")
            results.append(
                ((max(answer.at for answer in answers) - run.ended) * 1000, usage.commands, usage.connections)
            )
    return results


def waiters(rounds: int) -> Iterator[Row]:
    classes: tuple[type[Peer], ...] = (Publish, *RIVALS, Resolvent, ResolventTasks)
    turns = [(cls.name, stampede(cls, 50, 3)) for _ in range(rounds) for cls in classes]
    wake, costs = {}, {}
    for cls in classes:
        own = [results for name, results in turns if name == cls.name]
        wake[cls.name] = median(result[0] for results in own for result in results)
        costs[cls.name] = median(result[1] for results in own for result in results), max(r[0][2] for r in own)
    met = wake[Resolvent.name] <= 1.5 * wake[Publish.name] and wake[ResolventTasks.name] <= wake["cashews"]
    title = "C. 4 processes of 50 callers: ms to the last waiter"
    yield numeric(title, wake, "≤ 1.5 floors; asyncio ≤ cashews", met)

    del costs[Publish.name]
    yield _costs("C. Redis commands / new connections", costs)
    for callers in (250, 500):
        crowds = {cls.name: stampede(cls, callers, rounds) for cls in (Publish, Resolvent, ResolventTasks)}
        times = {name: figure(median(result[0] for result in results)) for name, results in crowds.items()}
        yield Row(f"C. With {4 * callers:,} callers: ms to the last waiter", times)
        del crowds[Publish.name]
        costs = {name: (median(r[1] for r in results), results[0][2]) for name, results in crowds.items()}
        yield _costs(f"C. With {4 * callers:,} callers: commands / connections", costs)


def _costs(title: str, costs: dict[str, tuple[float, int]]) -> Row:
    met = all(commands <= 150 and new <= 16 for name, (commands, new) in costs.items() if name.startswith("Resolvent"))
    return Row(
        title, {name: f"{commands:,.0f} / {new}" for name, (commands, new) in costs.items()}, "≤ 150 / ≤ 16", met
    )


def warm_batch(rounds: int) -> Iterator[Row]:
    with lineup(Bare, *RIVALS, Resolvent) as peers:
        keys = {peer.name: warm(peer, 1000) for peer in peers}
        ratios, _ = in_gets(peers, lambda peer: seconds_each(peer, peer.get_many, [keys[peer.name]] * 2), 2 * rounds)
    yield numeric("I. 1,000 warm keys in one call, in GETs", ratios, "≤ 120", ratios[Resolvent.name] <= 120)


def keys_per_second(cls: type[Peer], count: int) -> float:
    with lineup(cls) as (peer,), server() as client:
        warm(peer, 4)
        keys = [work.new_key("io", 50) for _ in range(count)]
        began = time.perf_counter()
        if isinstance(peer, PlainRQ):
            for key in keys:
                peer.submit(key)
        values = peer.get_many(keys)
        rate = count / (time.perf_counter() - began)
        client.flushall()
    if values != [work.VALUE] * count:
        raise RuntimeError(f"{cls.name} lost values")
    return rate


def cold_batch(rounds: int) -> Iterator[Row]:
    before = [keys_per_second(ResolventQueued, 1000) for _ in range(rounds // 2)]
    plain = keys_per_second(PlainRQ, 1000)
    ours = median(before + [keys_per_second(ResolventQueued, 1000) for _ in range(rounds - rounds // 2)])
    cells = {PlainRQ.name: figure(plain), Resolvent.name: f"{figure(ours)} ({ours / plain:.0f} times)"}
    yield Row("J. 1,000 cold keys of 50 ms on 2 workers: keys/s", cells, "≥ 20 times plain RQ", ours >= 20 * plain)
    yield Row("J. With 10,000 keys", {Resolvent.name: figure(keys_per_second(ResolventQueued, 10_000))})
