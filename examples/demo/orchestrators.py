"""Orchestrator processes, each with dozens of callers, and the pipes that tell them what to ask for."""

import asyncio
import multiprocessing
import signal
import threading
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Self

from examples.demo.agents import card_of
from examples.demo.cards import AgentError, agent_card, broker
from resolvent import Event

PROCESSES, CALLERS = 3, 24
CALLS = PROCESSES * CALLERS
PATIENCE = 90


async def call(address: str, agent: str, timeout: float) -> str:
    """One caller, and what it got."""
    try:
        card = await agent_card.with_options(timeout=timeout).at(address, agent).aget()
    except AgentError as error:
        return f"AgentError({error})"
    except Exception as error:
        return type(error).__name__
    return "the card" if card == card_of(agent) else "a wrong card"


def orchestrate(pipe: Connection) -> None:
    """The life of one process. It reports each call that joins an attempt, and each call's result."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its pipe closes
    lock = threading.Lock()

    def report(kind: str, text: str) -> None:
        with lock, suppress(ConnectionError):
            pipe.send((kind, text))

    @broker.on_event
    def note(event: Event) -> None:
        if event.kind == "joined":
            report("joined", event.key)

    async def call_together(request: tuple[str, str, float]) -> None:
        for result in await asyncio.gather(*(call(*request) for _ in range(CALLERS))):
            report("result", result)

    with broker, suppress(EOFError, ConnectionError):
        while True:
            asyncio.run(call_together(pipe.recv()))


class Orchestrators:
    def __init__(self) -> None:
        self._pipes: list[Any] = []
        self._processes = []
        self._joined = 0
        self._results: Counter[str] = Counter()
        for _ in range(PROCESSES):
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("spawn").Process(target=orchestrate, args=(theirs,))
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def ask(self, address: str, agent: str, timeout: float) -> None:
        """Have every caller ask for a card. Returns once all of them wait or are done."""
        self._joined, self._results = 0, Counter()
        for pipe in self._pipes:
            pipe.send((address, agent, timeout))
        while self._joined < CALLS - 1 and self._results.total() < CALLS:  # one call starts the attempt
            self._listen()

    def results(self) -> Counter[str]:
        while self._results.total() < CALLS:
            self._listen()
        return self._results

    def _listen(self) -> None:
        ready: list[Any] = wait(self._pipes, PATIENCE)
        if not ready:
            raise SystemExit(f"The demo failed: no orchestrator has been heard from for {PATIENCE} s.")
        for pipe in ready:
            kind, text = pipe.recv()
            if kind == "joined":
                self._joined += 1
            else:
                self._results[text] += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(1)
            process.kill()
            process.join()
