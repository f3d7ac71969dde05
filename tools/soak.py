"""scripts/soak: the chaos workload without faults, while memory, threads, connections and keys are sampled."""

import asyncio
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click
import psutil

from tools.chaos.fleet import CALLERS, POOL, Fleet
from tools.chaos.processes import HarnessError, Processes
from tools.chaos.servers import Server
from tools.chaos.settings import TOOL_TTL

WARM_UP = TOOL_TTL + 5  # by then keys expire as fast as they are made
SAMPLES = 120
FEWEST_SAMPLES = 9  # on a machine so busy that sampling is slow

Series = Mapping[tuple[str, str], Sequence[float]]  # by process and measure


class Tolerance(NamedTuple):
    absolute: float
    relative: float = 0


# Threads and keys follow the momentary load; a leak of one for each attempt adds hundreds a second.
TOLERANCES = {"MiB": Tolerance(2), "threads": Tolerance(4), "connections": Tolerance(1), "keys": Tolerance(100, 0.3)}


class Trend(NamedTuple):
    """The medians of the middle third and of the last third of a series. The first lets the allocator settle."""

    before: float
    after: float
    grew: bool

    @classmethod
    def of(cls, measure: str, samples: Sequence[float]) -> "Trend":
        third = len(samples) // 3
        before, after = median(samples[third:-third]), median(samples[-third:])
        absolute, relative = TOLERANCES[measure]
        return cls(before, after, after - before > absolute + relative * before)


async def soak(processes: Processes, seconds: float) -> tuple[Series, int]:
    """Returns the samples, and how many scripts Redis ran meanwhile."""
    server = Server(processes, "redis")
    await server.start()
    urls = dict.fromkeys((*CALLERS, POOL), f"redis://127.0.0.1:{server.port}")
    fleet = Fleet(processes, urls, {"CHAOS_SEED": "0"})
    await asyncio.gather(*map(fleet.start, urls))
    await asyncio.sleep(WARM_UP)
    await server("CONFIG", "RESETSTAT")

    def members() -> dict[str, psutil.Process]:
        return {name: process for link in urls for name, process in fleet.members(link).items()}

    series: dict[tuple[str, str], list[float]] = defaultdict(list)
    until, watched = time.monotonic() + seconds, members()
    while time.monotonic() < until or len(series["redis", "keys"]) < FEWEST_SAMPLES:
        await asyncio.sleep(seconds / SAMPLES)
        if members() != watched:
            raise HarnessError(f"A worker died:\n{processes.output(fleet.actors[POOL].name)}")
        for name, process in watched.items():
            series[name, "MiB"].append(process.memory_info().rss / 2**20)
            series[name, "threads"].append(process.num_threads())
            series[name, "connections"].append(len(process.net_connections("tcp")))
        series["redis", "keys"].append(await server("DBSIZE"))
    scripts = (await server("INFO", "commandstats")).get("cmdstat_evalsha", {}).get("calls", 0)
    if not scripts:
        raise HarnessError("The callers made no calls.")
    return series, scripts


@click.command()
@click.option("--seconds", type=click.FloatRange(10, 86400), default=600, show_default=True, help="After the warm-up.")
def main(seconds: float) -> None:
    """Check that nothing grows under a steady load. Exits with 1 if something does, 2 if it cannot run."""
    print(f"{WARM_UP:g} s of warm-up, then {seconds:g} s", flush=True)
    try:
        with tempfile.TemporaryDirectory(prefix="resolvent-soak-") as folder, Processes(Path(folder)) as processes:
            series, scripts = asyncio.run(soak(processes, seconds))
    except HarnessError as error:
        print(f"The run failed: {error}", file=sys.stderr)
        sys.exit(2)
    trends = {name: Trend.of(name[1], samples) for name, samples in series.items()}
    print(f"Redis ran {scripts:,} scripts.\n\n{'':<34}{'middle third':>14}{'last third':>14}")
    for (process, measure), (before, after, grew) in trends.items():
        print(f"{process:<22}{measure:<12}{before:>14,.1f}{after:>14,.1f}{'  GREW' * grew}")
    sys.exit(any(trend.grew for trend in trends.values()))


if __name__ == "__main__":
    main(prog_name="scripts/soak")
