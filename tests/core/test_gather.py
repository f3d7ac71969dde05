"""Many keys at once: gather and batch resolvers."""

import asyncio
import threading
from collections import Counter

import pytest

from resolvent import CycleError, EncodingError, WaitTimeoutError, current_attempt
from resolvent.testing import in_process_worker
from tests.support import PATIENCE, Events, Gate, background, declare

QUEUED = {"queue": "q", "timeout": None}


@pytest.mark.parametrize("where", [{}, QUEUED, {"stale": 5}])
def test_results_come_in_order_and_duplicates_resolve_once(broker, where):
    runs, progress = Counter(), []
    (square,) = declare(lambda n: runs.update([n]) or [n * n], broker, **where)
    with in_process_worker(broker):
        square(2)
        results = broker.gather((square.at(n) for n in (3, 2, 3, 1)), progress=lambda *step: progress.append(step))
        assert asyncio.run(broker.agather([square.at(4), square.at(1)])) == [[16], [1]]
    assert results == [[9], [4], [9], [1]]
    assert results[0] is not results[2]
    assert set(runs.values()) == {1}
    assert (progress[0], progress[-1], len(progress)) == ((1, 4), (4, 4), 3)
    assert broker.gather([]) == []


@pytest.mark.parametrize("where", [{}, QUEUED])
def test_cold_keys_run_concurrently(broker, where):
    together = threading.Barrier(20)
    (resolver,) = declare(lambda n: together.wait(PATIENCE) * 0 + n, broker, **where)
    with in_process_worker(broker):
        assert broker.gather(resolver.at(n) for n in range(20)) == list(range(20))


def test_concurrency_bounds_the_attempts_in_flight(backend, broker):
    (resolver,) = declare(lambda n: len(backend.keys({"a"})), broker)
    assert max(broker.gather((resolver.at(n) for n in range(20)), concurrency=3)) <= 3


def test_a_failure_is_raised_or_returned_in_its_place(broker):
    (invert,) = declare(lambda n: 1 / n, broker)
    with pytest.raises(ZeroDivisionError):
        broker.gather([invert.at(1), invert.at(0)])
    first, second = broker.gather([invert.at(0), invert.at(2)], return_exceptions=True)
    assert (type(first), second) == (ZeroDivisionError, 0.5)


def test_a_gather_that_leaves_does_not_disturb_its_attempts(broker):
    gate = Gate()
    (resolver,) = declare(lambda n: n and gate(), broker)
    resolver(0)
    ready, pending = broker.gather([resolver.at(0), resolver.at(1)], wait=1, return_exceptions=True)
    assert (ready, type(pending)) == (0, WaitTimeoutError)
    gate.open()
    assert (resolver(1), gate.runs) == (1, 1)


def test_gather_refuses_what_is_not_its_own_resolution(broker, other):
    with pytest.raises(TypeError, match=r"resolver\.at"):
        broker.gather([1])
    with pytest.raises(ValueError, match="another broker"):
        broker.gather([declare(lambda: 1, other)[0].at()])


def count_exchanges(broker):
    link, sizes = broker._source.connect().link, []
    broker._source.engine.sweeper.sweep = lambda: None
    exchange = link.wires.exchange
    link.wires.exchange = lambda wire, commands, data: sizes.append(len(commands)) or exchange(wire, commands, data)
    return sizes


def test_a_hundred_thousand_keys_take_few_threads_and_round_trips(real):
    broker, threads = real.broker(statistics=False), []  # those are sent by the clock
    before = threading.active_count()

    @broker.batch_resolver(ttl=600, size=1000)
    def negate(numbers):
        threads.append(threading.active_count() - before)
        return [-n for n in numbers]

    exchanges = count_exchanges(broker)
    keys = [negate.at(n) for n in range(100_000)]
    assert broker.gather(keys) == [-n for n in range(100_000)]
    assert (len(threads), max(threads) < 16) == (100, True)
    assert len(exchanges) < 400
    exchanges.clear()
    assert broker.gather(keys)[-1] == -99_999
    assert len(exchanges) <= 26


def batches(*brokers, gate=lambda: None, **options):
    seen = []

    def upper(texts):
        seen.append(texts)
        gate()
        return [text.upper() for text in texts]

    return seen, *(broker.batch_resolver(ttl=60, name="upper", **options)(upper) for broker in brokers)


@pytest.mark.parametrize("where", [{}, QUEUED])
def test_single_flight_is_per_item(broker, other, where):
    gate = Gate()
    seen, here, there = batches(broker, other, gate=gate, **where)
    with in_process_worker(other):
        first = background(here, ["a", "a", "b"])
        gate.entered()
        second = background(there, ["b", "c"])
        gate.entered(2)
        gate.open()
        assert (first.result(), second.result()) == (["A", "A", "B"], ["B", "C"])
        assert there.at("a").get() == "A"
    assert seen == [["a", "b"], ["c"]]


@pytest.mark.parametrize("where", [{}, QUEUED])
def test_batches_are_as_full_as_their_size_allows(broker, where):
    seen, upper = batches(broker, size=8, **where)
    texts = [f"t{n}" for n in range(20)]
    with in_process_worker(broker):
        assert upper(texts) == [text.upper() for text in texts]
    assert sorted(map(len, seen)) == [4, 8, 8]


def test_batches_are_full_however_the_keys_of_their_receivers_are_mixed(broker):
    sizes = []

    class Shop:
        def __init__(self, number):
            self.number = number

        @broker.batch_resolver(ttl=60, size=100, name="prices", key=lambda self, item: (self.number, item))
        def prices(self, items):
            sizes.append(len(items))
            return items

    shops = [Shop(number) for number in range(3)]
    broker.gather([shop.prices.at(item) for item in range(100) for shop in shops])
    assert sizes == [100] * 3


def test_opposite_orders_never_deadlock(broker, other):
    seen, here, there = batches(broker, other, size=4)
    for round_ in range(5):
        texts = [f"{round_}-{n}" for n in range(24)]
        calls = [background(here, texts), background(there, texts[::-1])]
        assert calls[0].result(PATIENCE) == calls[1].result(PATIENCE)[::-1]
    assert set(Counter(text for batch in seen for text in batch).values()) == {1}


def test_one_batch_runs_on_the_calling_thread_and_an_async_one_is_awaited(broker):
    @broker.batch_resolver(ttl=60)
    def where(items):
        return [threading.get_ident()] * len(items)

    @broker.batch_resolver(ttl=60)
    async def double(items):
        assert current_attempt().previous == [None] * len(items)
        return [2 * item for item in items]

    assert where([1, 2]) == [threading.get_ident()] * 2
    assert asyncio.run(double([1, 2])) == [2, 4]
    assert double.at(3).get() == 6
    with pytest.raises(TypeError, match="list of items"):
        where("text")


@pytest.mark.parametrize(
    ("reply", "error"), [([1], ValueError), ([1, 2, 3], ValueError), ("ab", TypeError), ([1, object()], EncodingError)]
)
def test_a_wrong_reply_fails_the_batch_and_stores_nothing(backend, broker, reply, error):
    wrong = broker.batch_resolver(ttl=60, name="wrong")(lambda items: reply)
    with pytest.raises(error, match="wrong"):
        wrong(["a", "b"])
    assert not backend.keys({"v", "a"})


def test_a_failure_reaches_the_waiters_of_just_those_items(broker, other):
    gate, events = Gate(), Events(other)

    def check(items):
        if "bad" in items:
            gate()
            raise KeyError("bad")
        return items

    here, there = (b.batch_resolver(ttl=60, name="check")(check) for b in (broker, other))
    background(here, ["bad", "b"])
    gate.entered()
    waiter = background(other.gather, [there.at("b"), there.at("c")], return_exceptions=True)
    events.reach("joined")
    gate.open()
    failed, fine = waiter.result()
    assert (type(failed), fine) == (KeyError, "c")


def test_every_item_of_a_batch_depends_on_what_the_batch_read(broker):
    (model,) = declare(lambda: "model", broker, name="model")

    @broker.batch_resolver(ttl=60)
    def embed(texts):
        return [embed.at("b").get() if "loop" in texts else model()] * len(texts)

    with pytest.raises(CycleError):
        embed(["loop", "b"])
    embed(["a", "b"])
    model.at().invalidate()
    assert (embed.at("a").peek(), embed.at("b").peek()) == (None, None)
