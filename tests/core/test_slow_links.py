"""Large values on a link that is slow for them, and many calls while Redis is silent."""

import asyncio
import socket
import threading
import time
from contextlib import suppress

import pytest

from resolvent import BrokerUnavailableError
from tests.support import PATIENCE, background, declare, eventually

MIB = 1 << 20


class Throttle:
    """A proxy on which any one connection passes 64 KiB at a time once it has carried a MiB, until it is opened."""

    def __init__(self, port):
        self.throttling, self.opened = threading.Event(), threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        background(self._accept, port)

    def _accept(self, port):
        while True:
            client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            background(self._relay, client, server), background(self._relay, server, client)

    def _relay(self, source, target):
        carried = 0
        with suppress(OSError), source:
            while data := source.recv(65536):
                target.sendall(data)
                if (carried := carried + len(data)) > MIB:
                    self.throttling.set()
                    self.opened.wait(0.01)
            target.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.fixture
def throttle(real):
    throttle = Throttle(real.server.port)
    yield throttle
    throttle.close()


def test_a_value_that_takes_longer_to_send_than_the_timeout_and_the_lease_is_sent_once(real, throttle):
    broker = real.broker(f"{throttle.url}?socket_timeout=3", lease=2, lost_after=0.5)
    real.redis.script_flush()

    async def big():
        return bytes(24 * MIB)

    (resolver,), (small,) = declare(big, broker), declare(lambda n: n, broker, name="small", timeout=PATIENCE)
    before = real.redis.info("stats")["total_net_input_bytes"]
    call = background(resolver.at().get)
    assert throttle.throttling.wait(PATIENCE)
    assert (asyncio.run(small.at(1).aget()), call.done()) == (1, False)
    # A look would declare a silent holder lost. One may come just as Redis copies the value, for seconds if it is busy.
    (judge,) = declare(big, real.broker(f"{throttle.url}?socket_timeout={PATIENCE}"))
    eventually(lambda: (status := judge.at().status()).state == "resolved" or not status.attempt)
    assert (len(call.result(PATIENCE)), resolver.at().status().state) == (24 * MIB, "resolved")
    assert real.redis.info("stats")["total_net_input_bytes"] - before < 36 * MIB


def test_small_calls_go_on_while_a_task_reads_a_large_value(real, throttle):
    here, there = declare(lambda size: bytes(size), real.broker(), real.broker(throttle.url))
    here(40 * MIB), here(1)
    large = background(lambda: asyncio.run(there.at(40 * MIB).aget()))
    assert throttle.throttling.wait(PATIENCE)
    assert (asyncio.run(there.at(1).aget()), large.done()) == (b"\0", False)
    throttle.opened.set()
    assert len(large.result(PATIENCE)) == 40 * MIB


def test_calls_that_have_queued_behind_a_silent_server_fail_without_each_waiting_their_turn(real):
    proxy = real.proxy()
    (resolver,) = declare(lambda n: n, broker := real.broker(f"{proxy.url}?socket_timeout=1"))
    resolver(-1)
    wires, sent = broker._source.engine.link.wires, []
    exchange = wires.exchange
    wires.exchange = lambda wire, commands, data: sent.append(len(commands)) or exchange(wire, commands, data)
    proxy.frozen = True

    async def main():
        return await asyncio.gather(*(resolver.at(n).aget() for n in range(10_000)), return_exceptions=True)

    assert set(map(type, asyncio.run(main()))) == {BrokerUnavailableError}
    assert sum(sent) < 10_000
    proxy.frozen = False
    eventually(lambda: not background(resolver, 1).exception(PATIENCE))


@pytest.mark.parametrize("fault", ["cut", "wrong type"])
def test_each_hit_from_a_distant_server_gets_its_own_value(real, fault):
    proxy, done = real.proxy(), threading.Event()
    proxy.on_request = lambda data: time.sleep(0.005) or data
    here, there = declare(lambda n: n, real.broker(), real.broker(proxy.url))
    assert list(map(here, range(16))) == list(range(16))

    def overlapping():
        return any(thread.name == "resolvent-distant" for thread in threading.enumerate())

    def ask(n):
        while not done.is_set():
            assert there(n) == n

    def spoil():
        if fault == "cut":
            real.redis.client_kill_filter(_type="normal")
        else:
            name = f"{here.at(3)._source.connect().layout['VALUE']}{here.at(3).key}"
            real.redis.pipeline().delete(name).rpush(name, "x").execute()
        time.sleep(0.2)
        return not overlapping()

    callers = [background(ask, n) for n in range(16)]
    try:
        eventually(overlapping)
        eventually(spoil)
    finally:
        done.set()
    for caller in callers:
        caller.result(PATIENCE)
