"""What tests share: ways to wait on events, other threads and processes, and a proxy that misbehaves."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import Future

PATIENCE = 30  # only ever reached by a test that fails


def eventually(condition, timeout=PATIENCE):
    """Poll until `condition()` is true, and return what it gave."""
    until = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < until, "the condition never became true"
        time.sleep(0.005)
    return result


def background(function, *args, **kwargs):
    """Call it on a new thread; returns a Future."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Gate:
    """Holds a resolver until the test opens it, and counts the runs."""

    def __init__(self):
        self.runs = 0
        self._lock = threading.Lock()
        self._open = threading.Event()

    def __call__(self):
        """Returns the number of this run."""
        with self._lock:
            self.runs += 1
            run = self.runs
        assert self._open.wait(PATIENCE), "the gate was never opened"
        return run

    def entered(self, runs=1):
        eventually(lambda: self.runs >= runs)

    def open(self):
        self._open.set()


class Events(list):
    """Records the events of some brokers."""

    def __init__(self, *brokers):
        for broker in brokers:
            broker.on_event(self.append)

    def count(self, kind):
        return sum(event.kind == kind for event in self)

    def reach(self, kind, count=1):
        eventually(lambda: self.count(kind) >= count)


class Child:
    """A real Python process that runs `code`, with RESOLVENT_URL set."""

    def __init__(self, code, url, *args):
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-c", textwrap.dedent(code), *map(str, args)],
            env={**os.environ, "RESOLVENT_URL": url},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def line(self):
        return self.process.stdout.readline().strip()

    def tell(self, line=""):
        self.process.stdin.write(f"{line}\n")
        self.process.stdin.flush()

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.stdout.close()


class Proxy:
    """A loopback proxy in front of a test's own server.

    `on_request` and `on_reply` may be set to functions of the bytes, which return the bytes to pass on, or None
    to cut that connection. While `frozen` is set, connections stay open and nothing passes.
    """

    def __init__(self, port):
        self.on_request = self.on_reply = lambda data: data
        self.frozen = False
        self.connections = 0
        self._upstream = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._closed = False
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        peers = {}  # socket -> (its peer, whether it is the client's end)
        while not self._closed:
            for ready in select.select([self._listener, *(() if self.frozen else peers)], [], [], 0.01)[0]:
                if ready is self._listener:
                    self._accept(peers)
                elif ready in peers and not self.frozen and not self._relay(ready, *peers[ready]):
                    for end in (ready, peers[ready][0]):
                        del peers[end]
                        end.close()
        for end in [self._listener, *peers]:
            end.close()

    def _accept(self, peers):
        client, _ = self._listener.accept()
        try:
            server = socket.create_connection(("127.0.0.1", self._upstream))
        except OSError:
            client.close()
            return
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connections += 1
        peers[client], peers[server] = (server, True), (client, False)

    def _relay(self, source, target, is_request):
        try:
            data = source.recv(1 << 20)
            data = (self.on_request if is_request else self.on_reply)(data) if data else None
            if data is not None:
                target.sendall(data)
        except OSError:
            return False
        return data is not None

    def close(self):
        self._closed = True
        self._thread.join()


def declare(function, *brokers, **options):
    """The same resolver on each broker, as each process of a fleet would declare it."""
    return [broker.resolver(**{"ttl": 60, "name": "f", **options})(function) for broker in brokers]


def in_state(resolution, state):
    eventually(lambda: resolution.status().state == state)


def warnings(caplog, text):
    return [record for record in caplog.records if record.levelname == "WARNING" and text in record.getMessage()]
