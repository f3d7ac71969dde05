"""How much of a limit's allowance a fleet gets to use."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Any

import redis.asyncio

from resolvent import Broker
from tools.bench import work
from tools.bench.peers import TTL, Peer
from tools.bench.results import Plan, Row, in_turns, timed
from tools.bench.rig import crowd, stampede

LIMIT = 8
RUNS = {50: 250, 500: 40}  # by the milliseconds that each takes, the keys of one process


Span = tuple[float, float]  # when a resolver began and ended


def _span(key: str) -> Span:
    began = time.monotonic()
    time.sleep(int(key.split("-")[1]) / 1000)
    return began, time.monotonic()


async def _aspan(key: str) -> Span:
    began = time.monotonic()
    await asyncio.sleep(int(key.split("-")[1]) / 1000)
    return began, time.monotonic()


class Limited(Peer):
    """One call gathers a process's keys, all new, and gives their spans."""

    name = "Resolvent, def"

    def connect(self) -> None:
        self.broker = Broker(self.url)
        declare = self.broker.resolver(ttl=TTL, name="span", limits=[self.broker.limit("bench", concurrency=LIMIT)])
        self.span: Any = declare(_aspan) if self.is_async else declare(_span)

    def get(self, key: str) -> Any:
        kind, milliseconds, _ = key.split("-")
        count = 1 if kind == "noop" else int(kind)
        keys = [self.span.at(work.new_key("span", int(milliseconds))) for _ in range(count)]
        return self.broker.agather(keys) if self.is_async else self.broker.gather(keys)


class LimitedTasks(Limited):
    name = "Resolvent, async def"
    is_async = True


class Tokens(Peer):
    """The floor: a list of tokens, which loses the token of a process that dies, and shares and stores nothing."""

    name = "bare list of tokens"

    def get(self, key: str) -> Any:
        if key.startswith("noop"):  # as each process starts
            self.client.delete("tokens")
            return self.client.rpush("tokens", *range(LIMIT))

        def run(_: int) -> Span:
            token = self.client.blpop("tokens")[1]
            span = _span(key)
            self.client.rpush("tokens", token)
            return span

        with ThreadPoolExecutor(LIMIT) as threads:
            return list(threads.map(run, range(int(key.split("-")[0]))))


class TokenTasks(Tokens):
    name = "bare list of tokens, async def"
    is_async = True

    def connect(self) -> None:
        super().connect()
        self.tokens: Any = redis.asyncio.Redis.from_url(self.url)

    async def get(self, key: str) -> Any:
        if key.startswith("noop"):
            return super().get(key)
        tasks = asyncio.Semaphore(LIMIT)

        async def run() -> Span:
            async with tasks:
                token = (await self.tokens.blpop("tokens"))[1]
                span = await _aspan(key)
                await self.tokens.rpush("tokens", token)
                return span

        return await asyncio.gather(*(run() for _ in range(int(key.split("-")[0]))))


def most_at_once(spans: Iterable[Span]) -> int:
    changes = sorted(change for began, ended in spans for change in ((began, 1), (ended, -1)))
    return max(accumulate(step for _, step in changes))


def saturated(plan: Plan) -> Iterator[Row]:
    for milliseconds, keys in RUNS.items():
        yield from _saturated(plan, milliseconds, 4 * plan.size(keys))


def _saturated(plan: Plan, milliseconds: int, keys: int) -> Iterator[Row]:
    def turn(cls: type[Peer]) -> tuple[float, float, int]:
        with crowd(cls, 4) as processes:
            began = time.monotonic()
            answers = stampede(processes, work.new_key(str(keys // 4), milliseconds), 1)
        spans = [span for answer in answers for span in answer.value]
        took, busy = max(answer.at for answer in answers) - began, sum(end - start for start, end in spans)
        return len(spans) / took, 100 * busy / (LIMIT * took), most_at_once(spans)

    classes: list[type[Peer]] = [Tokens, TokenTasks, Limited, LimitedTasks]
    rates, used, at_once = in_turns(plan.rounds, classes, turn)
    title = f"A limit of {LIMIT}, {keys:,} keys of {milliseconds} ms from 4 processes"
    yield timed(f"{title}: keys/s, of a possible {LIMIT * 1000 // milliseconds}", rates)
    yield timed("Percent of the permits' time in which a resolver ran; a sleep overshoots", used)
    yield Row(
        "The most of those that ran at once, in any round", {name: str(max(most)) for name, most in at_once.items()}
    )
