"""Three agents on one HTTP server, which counts its requests and knows nothing of Resolvent."""

import json
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HEALTHY, FAILS_ONCE, SLOW = "billing", "search", "archive"


def card_of(agent: str) -> dict[str, object]:
    return {"name": agent, "version": "1.0.0", "skills": [{"id": f"{agent}.ask", "name": f"Ask {agent}"}]}


class Agents(ThreadingHTTPServer):
    """Answers only while `answering` is set, so that the demo decides how slow an agent is."""

    request_queue_size = 128

    def __init__(self, host: str) -> None:
        super().__init__((host, 0), _Handler)
        self.address = f"{host}:{self.server_port}"
        self.answering = threading.Event()
        self.requests: Counter[str] = Counter()
        self._lock = threading.Lock()

    def answer(self, agent: str) -> tuple[int, object]:
        with self._lock:
            self.requests[agent] += 1
            first = self.requests[agent] == 1
        self.answering.wait()
        if agent not in (HEALTHY, FAILS_ONCE, SLOW):
            return 404, {"error": "no such agent"}
        return (503, {"error": "starting up"}) if agent == FAILS_ONCE and first else (200, card_of(agent))


class _Handler(BaseHTTPRequestHandler):
    server: Agents

    def do_GET(self) -> None:
        status, content = self.server.answer(self.path.lstrip("/").partition("/")[0])
        body = json.dumps(content).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
