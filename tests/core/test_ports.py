"""How items reach tasks from other threads."""

import asyncio
import gc
import weakref
from contextlib import closing
from queue import SimpleQueue

import pytest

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


def test_a_busy_loop_is_woken_twice_for_all_its_ports_and_gets_their_items_in_order():
    async def main(loop):
        got = []
        ports = [Port(got.append, loop) for _ in range(1000)]
        for rounds in (1, 2):
            background(lambda: [port.put(n) for n, port in enumerate(ports)]).result(PATIENCE)
            await asyncio.sleep(0)
            assert (loop.wakes, got) == (2 * rounds, list(range(1000)) * rounds)

    run(main)


def test_no_item_is_left_behind_when_threads_put_while_the_loop_takes():
    async def main(loop):
        def put_one_by_one():
            got = SimpleQueue()
            port = Port(got.put, loop)
            return [port.put(n) or got.get(timeout=PATIENCE) for n in range(1000)]

        return await asyncio.gather(*(asyncio.to_thread(put_one_by_one) for _ in range(4)))

    assert run(main) == [list(range(1000))] * 4


def test_a_wake_that_the_loop_has_dropped_does_not_stop_later_ones():
    async def main(loop):
        got, loop.drops = [], 1
        port = Port(got.append, loop)
        for n in range(5):
            port.put(n)
        await asyncio.sleep(0)
        return got

    assert run(main) == list(range(5))


def test_ctrl_c_in_one_delivery_strands_no_other():
    def interrupted(_):
        raise KeyboardInterrupt

    with closing(asyncio.new_event_loop()) as loop:
        got = []
        for n, deliver in enumerate([interrupted, got.append, got.append]):
            Port(deliver, loop).put(n)
        with pytest.raises(KeyboardInterrupt):
            loop.run_forever()
        loop.run_until_complete(asyncio.sleep(0))
    assert got == [1, 2]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("closed", [True, False])
def test_items_for_a_loop_that_nobody_runs_do_not_keep_it(closed):
    loop = asyncio.new_event_loop()
    port, kept = Port(print, loop), weakref.ref(loop)
    if closed:
        loop.close()
    port.put(1)
    del loop, port
    gc.collect(), gc.collect()
    assert kept() is None
