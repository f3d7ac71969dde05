"""An event loop on a thread of the library's own, for async work that no caller's loop is there for."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


class BackgroundLoop:
    """One loop from first use until `close`, since clients bind to theirs; but a thread only while it has tasks."""

    def __init__(self, name: str, new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop) -> None:
        self._name = f"resolvent-{name}"
        self._new_loop = new_loop
        self.disown()

    def disown(self) -> None:
        """Start with no loop, as a forked child must."""
        self.loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._submitted = False  # something that may not be a task yet
        self._unanswered: set[Future[Any]] = set()  # a task's future is answered a turn after the task has ended
        self._held: threading.Event | None = None  # once it is held; set when it runs

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            self.loop = self.loop or self._new_loop()
            self._submitted = True
            if self._thread is None:
                thread = threading.Thread(target=self._run, args=(self.loop,), name=self._name, daemon=True)
                thread.start()
                self._thread = thread
            future = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
            self._unanswered.add(future)
            future.add_done_callback(self._unanswered.discard)
            return future

    def hold(self) -> asyncio.AbstractEventLoop:
        """The loop, which from now on runs until `close`."""
        with self._lock:
            if not (began := self._held):
                self._held = began = threading.Event()
                self.submit(_announce(began))
            loop = self.loop
        began.wait()
        assert loop
        return loop

    def close(self, timeout: float = 1) -> None:
        """Cancel the tasks, and give them `timeout` to end. A later use starts another loop."""
        with self._lock:
            loop, thread, held = self.loop, self._thread, self._held
            self.loop = self._thread = self._held = None
            self._unanswered = set()
            if loop and thread:
                loop.call_soon_threadsafe(loop.stop)
        if held:
            held.set()
        if loop and not thread:
            loop.close()
        elif thread and thread is not threading.current_thread():
            thread.join(timeout)

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        while True:
            with self._lock:
                if self.loop is not loop:
                    break
                if not (self._held or self._submitted or self._unanswered or asyncio.all_tasks(loop)):
                    self._thread = None
                    return
                self._submitted = False
                if not self._held:
                    loop.call_soon(self._stop_when_idle, loop)
            with suppress(SystemExit, KeyboardInterrupt):  # raised by one task; the others go on
                loop.run_forever()
        loop.call_soon(loop.stop)
        loop.run_forever()  # so that no earlier request to stop is left
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop()  # leaving the runner cancels the tasks, and closes the loop

    def _stop_when_idle(self, loop: asyncio.AbstractEventLoop, _: object = None) -> None:
        if self.loop is loop and not self._held:
            if task := next(iter(asyncio.all_tasks(loop)), None):
                task.add_done_callback(partial(self._stop_when_idle, loop))
            else:
                loop.stop()


async def _announce(began: threading.Event) -> None:
    began.set()


def runs_meanwhile(loop: asyncio.AbstractEventLoop | None) -> bool:
    """Whether work that needs this loop, or none, goes on while this thread blocks."""
    return loop is None or (loop.is_running() and loop is not asyncio._get_running_loop())
