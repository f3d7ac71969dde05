"""How items reach tasks from other threads."""

import asyncio
import gc
import weakref
from queue import SimpleQueue

from resolvent._base import drive
from resolvent._base.drive import Port
from tests.support import PATIENCE, background


class CountingLoop(asyncio.SelectorEventLoop):
    wakes = 0
    drops = 0

    def call_soon_threadsafe(self, *args, **kwargs):
        self.wakes += 1
        return super().call_soon_threadsafe(*args, **kwargs) if self.wakes > self.drops else None


def run(main):
    with asyncio.Runner(loop_factory=CountingLoop) as runner:
        return runner.run(asyncio.wait_for(main(runner.get_loop()), PATIENCE))


def test_a_busy_loop_is_woken_once_for_all_its_ports_and_gets_their_items_in_order(monkeypatch):
    monkeypatch.setattr(drive, "now", lambda: 0)

    async def main(loop):
        got = []
        ports = [Port(got.append, loop) for _ in range(1000)]
        for wakes in (1, 2):
            background(lambda: [port.put(n) for n, port in enumerate(ports)]).result(PATIENCE)
            await asyncio.sleep(0)
            assert (loop.wakes, got) == (wakes, list(range(1000)) * wakes)

    run(main)


def test_no_item_is_left_behind_when_threads_put_while_the_loop_takes(monkeypatch):
    monkeypatch.setattr(drive, "now", lambda: 0)

    async def main(loop):
        def put_one_by_one():
            got = SimpleQueue()
            port = Port(got.put, loop)
            return [port.put(n) or got.get(timeout=PATIENCE) for n in range(1000)]

        return await asyncio.gather(*(asyncio.to_thread(put_one_by_one) for _ in range(4)))

    assert run(main) == [list(range(1000))] * 4


def test_a_wake_that_the_loop_has_dropped_does_not_stop_later_ones(monkeypatch):
    async def main(loop):
        got, loop.drops = [], 1
        port = Port(got.append, loop)
        for time in (0, 1):
            monkeypatch.setattr(drive, "now", lambda time=time: time)
            port.put(time)
        await asyncio.sleep(0)
        return got

    assert run(main) == [0, 1]


def test_items_for_a_closed_loop_do_not_keep_it():
    loop = asyncio.new_event_loop()
    port, kept = Port(print, loop), weakref.ref(loop)
    loop.close()
    port.put(1)
    del loop, port
    gc.collect(), gc.collect()
    assert kept() is None
