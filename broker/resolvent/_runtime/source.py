"""Where a broker's engine comes from: made on first use, and again after a close or a fork."""

import atexit
import os
import threading
import weakref

from resolvent._model.scope import scope
from resolvent._model.settings import Settings
from resolvent._runtime.engine import Engine
from resolvent._runtime.leaving import await_submits
from resolvent._transport.server import Server

_GRACE = 5.0


class EngineSource:
    def __init__(self, server: Server, settings: Settings) -> None:
        self._configured = server
        self._override: Server | None = None
        self.settings = settings
        self.engine: Engine | None = None
        self._lock = threading.Lock()
        _sources.add(self)

    @property
    def server(self) -> Server:
        return self._override or self._configured

    def connect(self) -> Engine:
        if engine := self.engine:
            return engine
        with self._lock:
            self.engine = self.engine or Engine(self.server, self.settings, in_use=weakref.ref(self))
            _engines.add(self.engine)
            return self.engine

    def close(self, grace: float) -> None:
        if engine := self.engine:
            engine.close(grace)
            with self._lock:
                if self.engine is engine:
                    self.engine = None

    def await_submits(self) -> None:
        if engine := self.engine:
            await_submits([engine], list(_engines))

    def configure(self, server: Server) -> None:
        if not self._override:
            self.close(_GRACE)
        self._configured = server

    def override(self, server: Server | None) -> Server | None:
        """Use this server in place of the app's own, or that again. Returns the one that was in its place before."""
        self.close(grace=0)
        previous, self._override = self._override, server
        return previous


_sources: "weakref.WeakSet[EngineSource]" = weakref.WeakSet()
_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()
_inherited: list[Engine] = []  # kept, so that no finalizer acts on what the parent still uses


@atexit.register
def _close_all() -> None:
    engines = list(_engines)
    try:
        await_submits(engines, engines)
    finally:
        for engine in engines:
            engine.close(_GRACE)


def _start_afresh() -> None:
    scope.set(None)
    for engine in list(_engines):
        engine.disown()
        _inherited.append(engine)
    _engines.clear()
    for source in _sources:
        source.engine, source._lock = None, threading.Lock()
        source.settings.hooks.tally.take()  # the parent reports that


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
