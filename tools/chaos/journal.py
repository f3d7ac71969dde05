"""One process's part of the history: a file of JSON lines, stamped by the machine's monotonic clock."""

import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from tools.chaos.settings import PAUSE, PULSE


class Journal:
    """Unbuffered, so that SIGKILL loses nothing. With no `path`, records go nowhere.

    It also records each pause of its process, whatever the cause: a signal, the GIL, the disk or a busy machine.
    """

    def __init__(self, path: Path | None) -> None:
        self._file = os.open(path or os.devnull, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._lock = threading.RLock()
        self._seen = time.monotonic()
        self._closed = False
        threading.Thread(target=self._pulse, name="pulse", daemon=True).start()

    def write(self, record: str, **fields: Any) -> None:
        with self._lock:
            if not self._closed:
                self._append({"record": record, "at": self._look(), **fields})

    def close(self) -> None:
        with self._lock:
            self._closed = True
            os.close(self._file)

    def _look(self) -> float:
        """A pause is written before any record that follows it."""
        before, self._seen = self._seen, time.monotonic()
        if self._seen - before > PAUSE:
            self._append({"record": "pause", "at": self._seen, "since": before})
        return self._seen

    def _append(self, fields: dict[str, Any]) -> None:
        os.write(self._file, json.dumps(fields).encode() + b"\n")

    def _pulse(self) -> None:
        while True:
            time.sleep(PULSE)
            with self._lock:
                if self._closed:
                    return
                self._look()
