"""Where async resolvers run when the caller blocks."""

import asyncio
import atexit
import os
import selectors
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any


class BackgroundLoop:
    """One loop for the life of the process, since clients bind to theirs; but a thread only while it has work."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._running = self._submitted = False

    def submit(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        with self._lock:
            self.loop = self.loop or _new_loop()
            if not self._running:
                threading.Thread(target=self._run, args=(self.loop,), name="resolvent-variables", daemon=True).start()
            self._running = self._submitted = True
            return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        while True:
            with self._lock:
                if not (self._submitted or asyncio.all_tasks(loop)):
                    self._running = False
                    return
                self._submitted = False
            loop.run_until_complete(_other_tasks())

    def close(self) -> None:
        with self._lock:
            if self.loop and not self._running:
                self.loop.close()
                self.loop = None


async def _other_tasks() -> None:
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(tasks)


def _new_loop() -> asyncio.AbstractEventLoop:
    """A forked child shares its parent's epoll, and would break that by closing its copy of the loop."""
    return asyncio.SelectorEventLoop(selectors.PollSelector()) if hasattr(os, "fork") else asyncio.new_event_loop()


background = BackgroundLoop()
atexit.register(background.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=background.reset)
