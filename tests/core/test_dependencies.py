"""Resolvers that call resolvers: cycles, diamonds, depth, and what a value is bound to."""

import asyncio
import contextlib
import json
import random
import threading
from collections import Counter

import pytest

from resolvent import (
    AttemptLostError,
    CycleError,
    DepthError,
    WaitTimeoutError,
    untracked,
)
from resolvent._base.drive import drive
from resolvent._calls.operations import exchange
from resolvent.testing import in_process_worker
from tests.support import PATIENCE, Events, Gate, background, declare, eventually, in_state

QUEUED = {"queue": "q", "timeout": None}


def keys(resolver, *arguments):
    return tuple(resolver.at(argument).key for argument in arguments)


@pytest.mark.parametrize("length", [1, 2, 7])
@pytest.mark.parametrize("style", ["blocking", "asyncio", "gathered", "queued"])
def test_a_cycle_raises_with_its_path_and_leaves_no_key_locked(backend, broker, style, length):
    async def awaiting(n):
        return await ring((n + 1) % length)

    def calling(n):
        following = ring.at((n + 1) % length)
        return broker.gather([following]) if style == "gathered" else following.get()

    (ring,) = declare(awaiting if style == "asyncio" else calling, broker, **(QUEUED if style == "queued" else {}))
    with in_process_worker(broker, concurrency=1), pytest.raises(CycleError) as caught:
        ring.at(0).get()
    assert caught.value.path == keys(ring, *range(length), 0)
    assert not backend.keys({"a", "w", "p", "u", "d", "v"})


def test_a_cycle_entered_from_every_side_at_once_is_found(backend):
    together = threading.Barrier(4)

    def member(broker):
        def ring(n):
            if first.pop(n, False):
                together.wait(PATIENCE)
            return resolver((n + 1) % 4)

        (resolver,) = declare(ring, broker)
        return resolver

    first = dict.fromkeys(range(4), True)
    calls = [background(member(backend.broker()), n) for n in range(4)]
    for call in calls:
        assert len(call.exception(PATIENCE).path) == 5
    assert not backend.keys({"a"})


def test_a_diamond_is_no_cycle(broker):
    gate, events = Gate(), Events(broker)
    bottom = broker.resolver(ttl=60, name="bottom")(gate)
    side = broker.resolver(ttl=60, name="side")(lambda n: bottom() + n)
    top = broker.resolver(ttl=60, name="top")(lambda: broker.gather([side.at(10), side.at(20)]))
    call = background(top)
    events.reach("joined")
    gate.open()
    assert call.result() == [11, 21]
    assert gate.runs == 1
    status = side.at(10).status()
    assert (status.dependencies, status.dependents) == ((bottom.at().key,), (top.at().key,))


def test_an_edge_goes_when_its_waiter_leaves(backend, broker, other):
    left, finish, events = threading.Event(), Gate(), Events(other)

    def a():
        with contextlib.suppress(WaitTimeoutError):
            b_here.at().get(wait=0.1)
        eventually(lambda: not backend.keys({"w"}))
        left.set()
        return finish()

    a_here, a_there = declare(a, broker, other, name="a")
    b_here, b_there = declare(lambda: left.wait(PATIENCE) and a_there(), broker, other, name="b")
    b_there.at().submit()
    a_here.at().submit()
    events.reach("joined")
    finish.open()
    assert b_there() == 1


def test_an_edge_goes_when_its_holder_is_lost(real):
    broker, gate = real.broker(), Gate()
    a = broker.resolver(ttl=60, name="a", idempotent=True)(lambda: "anew")
    b = broker.resolver(ttl=60, name="b")(lambda: gate() and a())
    b.at().submit()
    child = real.child("""
        from resolvent import Broker
        broker = Broker()
        broker.resolver(ttl=60, name="a")(broker.resolver(ttl=60, name="b")(lambda: None).at().get)()
    """)
    eventually(lambda: real.keys({"w"}))
    child.kill()
    eventually(lambda: real.subscriptions() == 1)
    gate.open()
    assert b() == "anew"


@pytest.mark.parametrize("ttl", [60, 0])
def test_a_value_computed_past_a_cycle_is_delivered_but_not_stored(backend, broker, ttl):
    @broker.resolver(ttl=60)
    def top():
        with untracked():
            return f"top({a()})"

    @broker.resolver(ttl=60)
    def a():
        return f"a({b()})"

    @broker.resolver(ttl=ttl)
    def b():
        try:
            return a()
        except CycleError:
            return "cut"

    assert top() == "top(a(cut))"
    assert not backend.keys({"v"})
    eventually(lambda: not backend.keys({"u", "d"}))


def test_a_chain_of_100_resolves_and_a_deeper_one_is_a_clear_error(real):
    (chain,) = declare(lambda n, _: n if n == 1 else chain(n - 1, _) + 1, real.broker(), ttl=600)
    assert chain(100, "fits") == 100
    with pytest.raises(DepthError, match="100"):
        chain(101, "too deep")
    assert not real.keys({"a"})


def test_a_chain_50_deep_finishes_on_one_slot(backend, broker, other):
    caller = broker.resolver(ttl=600, name="f", **QUEUED)(lambda n: None)
    (chain,) = declare(lambda n: n and chain(n - 1) + 1, other, ttl=600, **QUEUED)
    with in_process_worker(other, concurrency=1):
        assert caller(50) == 50


def test_two_queues_that_need_each_other_each_run_their_own_resolvers(backend):
    def app(broker, worker):
        def hop(n, queue):
            return [worker, *resolvers["ab"[queue == "a"]](n - 1, "ab"[queue == "a"])] if n else [worker]

        resolvers = {q: broker.resolver(ttl=60, name=q, queue=q, timeout=None)(hop) for q in "ab"}
        return resolvers

    first, second = backend.broker(), backend.broker()
    resolvers, _ = app(first, "a"), app(second, "b")
    with in_process_worker(first, ["a"], concurrency=1), in_process_worker(second, ["b"], concurrency=1):
        assert first.gather([resolvers[q].at(3, q) for q in "ab"]) == [list("abab"), list("baba")]


def test_a_dependency_deep_in_the_backlog_takes_the_lent_slot(broker):
    order = []
    (job,) = declare(lambda n: order.append(n) or (job(5) if n == 0 else n), broker, **QUEUED)
    for n in range(6):
        job.at(n).submit()
    with in_process_worker(broker, concurrency=1):
        assert job(4) == 4
    assert order == [0, 5, 1, 2, 3, 4]


def layers(broker, gate=lambda: None, bottom=None, middle=None, top=None):
    """top needs middle needs bottom, which counts its runs."""
    runs = []
    (low,) = declare(lambda: runs.append(1) or len(runs), broker, name="bottom", **bottom or {})
    (mid,) = declare(lambda: low(), broker, name="middle", **middle or {})
    (high,) = declare(lambda: (mid(), gate())[0], broker, name="top", **top or {})
    return low, mid, high


@pytest.mark.parametrize("where", [{}, QUEUED])
def test_invalidation_reaches_all_that_was_computed_from_a_key(backend, broker, where):
    bottom, middle, top = layers(broker, bottom=where, middle=where, top=where)
    with in_process_worker(broker):
        assert top() == 1
        top.at().invalidate()
        assert middle.at().peek() == 1
        assert top() == 1
        bottom.at().invalidate()
        assert not backend.keys({"v", "u", "d", "x", "cascade"})
        assert top() == 2


@pytest.mark.parametrize("expired", [False, True])
def test_invalidation_reaches_a_dependent_in_flight_even_through_an_expired_value(broker, other, expired):
    gate, events = Gate(), Events(broker)
    bottom, middle, top = layers(broker, gate, middle={"ttl": 0.05 if expired else 60})
    earlier = background(top)
    gate.entered()
    if expired:
        in_state(middle.at(), "absent")
    assert middle.at().status().dependents == (top.at().key,)
    bottom.at().invalidate()
    later = background(top)
    events.reach("joined")
    gate.open()
    assert (earlier.result(), later.result()) == (1, 2)


def test_a_dependent_expires_no_later_than_what_it_used_and_its_edges_go_with_it(backend, broker):
    _, _, top = layers(broker, bottom={"ttl": 2}, middle={"ttl": None}, top={"ttl": 3600})
    assert top() == 1
    assert top.at().status().expires_in <= 2
    eventually(lambda: not backend.keys({"v", "u", "d", "p", "w"}), 10)


def test_an_edge_lasts_no_longer_than_its_dependent(backend, broker):
    bottom, middle, _ = layers(broker, bottom={"ttl": None}, middle={"ttl": 0.2})
    middle()
    eventually(lambda: not backend.keys({"u", "d"}), 10)
    assert bottom.at().status().dependents == ()


@pytest.mark.parametrize("loose", ["ttl 0", "untracked", "once"])
def test_some_dependencies_do_not_bind(broker, loose):
    (token,) = declare(lambda: "token", broker, name="token", ttl=0 if loose == "ttl 0" else 5)

    @broker.resolver(ttl=3600, once=loose == "once")
    def report():
        with untracked() if loose == "untracked" else contextlib.nullcontext():
            return token()

    assert report() == "token"
    token.at().invalidate()
    status = report.at().status()
    assert (status.state, status.dependencies) == ("resolved", ())
    assert status.expires_in > 3000


def test_a_dependencys_loss_is_an_ordinary_failure_of_its_dependent(backend, broker):
    runs = []

    def lost():
        raise AttemptLostError("from below")

    (below,) = declare(lost, broker, name="below")
    (above,) = declare(lambda: runs.append(1) or below(), broker, name="above", idempotent=True)
    with pytest.raises(AttemptLostError, match="from below"):
        above()
    assert runs == [1]


def test_a_task_that_outlives_its_resolver_is_no_dependency(broker):
    (leaf,) = declare(lambda: 1, broker, name="leaf")

    async def main():
        go, tasks = asyncio.Event(), []

        async def later():
            await go.wait()
            return await leaf.at().aget()

        @broker.resolver(ttl=60)
        async def parent():
            tasks.append(asyncio.create_task(later()))

        await parent()
        go.set()
        assert await tasks[0] == 1

    asyncio.run(main())
    assert leaf.at().status().dependents == ()


def many_dependents(broker, count):
    broker._source.connect().sweeper.sweep = lambda: None  # so that the test alone works off the cascade
    (root,) = declare(lambda: 1, broker, name="root", ttl=600)
    dependents = broker.batch_resolver(ttl=600, name="dependent", size=100)(lambda items: [root()] * len(items))
    assert sum(dependents(range(count))) == count
    return root


def test_ten_thousand_dependents_go_in_small_steps(real):
    broker = real.broker()
    root = many_dependents(broker, 10_000)
    engine, left = broker._source.engine, [10_000]
    command = engine.commands.invalidate(root.at().key)
    while drive(exchange, engine, [command])[0][0]:
        command = engine.commands.cascade()
        left.append(len(real.redis.keys("*}:v:dependent:*")))
    assert max(before - after for before, after in zip(left, [*left[1:], 0], strict=True)) <= 400
    assert not real.keys({"v", "u", "d", "x"})


@pytest.mark.parametrize("heir", ["any process", "the next invalidation"])
def test_a_cascade_survives_the_process_that_began_it(real, heir):
    first, second = real.broker(), real.broker()
    root = many_dependents(first, 1000)
    engine = first._source.engine
    drive(exchange, engine, [engine.commands.invalidate(root.at().key), engine.commands.cascade()])
    first.close()
    assert real.keys({"v"})
    (unrelated,) = declare(lambda: 1, second)
    if heir == "any process":
        unrelated.at().peek()
        eventually(lambda: not real.keys({"cascade"}))
    else:
        unrelated.at().invalidate()
    assert not real.keys({"v", "u", "d", "x"})


GRAPH_WALKER = """
    import asyncio, json, random, sys
    from concurrent.futures import ThreadPoolExecutor
    from resolvent import Broker, CycleError

    rng = random.Random(sys.argv[1])
    for line in sys.stdin:
        name, graph = json.loads(line)
        broker, runs = Broker(namespace=name), []

        @broker.resolver(ttl=600, name="plain")
        def plain(n):
            runs.append(n)
            needs = [node(m) for m in graph[n]]
            return n + sum(broker.gather(needs) if n % 3 else [need.get() for need in needs])

        @broker.resolver(ttl=600, name="coroutine")
        async def coroutine(n):
            runs.append(n)
            return n + sum(await asyncio.gather(*(node(m).aget() for m in graph[n])))

        def node(n):
            return (plain if n % 2 else coroutine).at(n)

        def call(n):
            try:
                return n, node(n).get()
            except CycleError:
                return n, "cycle"

        with broker, ThreadPoolExecutor(6) as pool:
            values = sorted(pool.map(call, rng.sample(range(len(graph)), len(graph))))
        print(json.dumps([[value for _, value in values], runs]))
"""


@pytest.mark.parametrize("cyclic", [False, True])
def test_random_graphs_over_real_processes(real, cyclic):
    children = [real.child(GRAPH_WALKER, seed) for seed in range(3)]
    cycles = 0
    for seed in range(6):
        rng, size = random.Random(seed), 24
        graph = [rng.sample(range(n), min(n, rng.randint(0, 3))) for n in range(size)]
        for _ in range(4 * cyclic):
            graph[rng.randrange(size)].append(rng.randrange(size))

        def evaluate(n, path=(), graph=graph):
            values = ["cycle"] if n in path else [evaluate(m, (*path, n)) for m in graph[n]]
            return "cycle" if "cycle" in values else n + sum(values)

        for child in children:
            child.tell(json.dumps([f"graph{seed}", graph]))
        reports = [json.loads(child.line()) for child in children]
        expected = [evaluate(n) for n in range(size)]
        assert [values for values, _ in reports] == [expected] * 3
        runs = Counter(n for _, ran in reports for n in ran)
        assert {runs[n] for n in range(size) if expected[n] != "cycle"} == {1}
        cycles += "cycle" in expected
    assert bool(cycles) == cyclic
    assert not real.keys({"a", "w", "p"})


@pytest.mark.parametrize("wait", [0, 0.001, 0.1])
def test_a_dependency_that_its_caller_left_may_call_back(broker, wait):
    left, events = threading.Event(), Events(broker)

    @broker.resolver(ttl=60)
    def first():
        with pytest.raises(WaitTimeoutError):
            second.at().get(wait=wait)
        left.set()
        events.reach("joined")
        return 1

    @broker.resolver(ttl=60, queue="q", timeout=PATIENCE)
    def second():
        assert not wait or left.wait(PATIENCE)
        return first()

    with in_process_worker(broker):
        broker.resolver(ttl=0, name="connect")(lambda: 1)()
        assert first() == second() == 1


def test_a_fallback_rests_on_what_its_failed_dependency_read(backend, broker):
    (setting,) = declare(lambda: 0, broker, name="setting")
    (ratio,) = declare(lambda: 1 / setting(), broker, name="ratio", stale_if_error=60)

    @broker.resolver(ttl=None)
    def report():
        with contextlib.suppress(ZeroDivisionError):
            return ratio()
        return "unknown"

    assert report() == "unknown"
    assert report.at().status().expires_in <= 60
    setting.at().invalidate()
    assert not backend.keys({"v", "u", "d"})


def test_a_resolver_that_refreshes_a_dependency_is_bound_to_the_new_value(broker):
    gate = Gate()
    gate.open()
    (token,) = declare(lambda: gate(), broker, name="token")
    (user,) = declare(lambda: token.at().refresh(), broker, name="user")
    assert (token(), user(), user()) == (1, 2, 2)
    token.at().invalidate()
    assert user.at().peek() is None


def test_a_resolver_that_peeks_its_own_key_is_not_bound_by_it(broker):
    (counter,) = declare(lambda: counter.at().peek(0) + 1, broker, ttl=0.5, stale=60)
    counter()
    eventually(lambda: counter() >= 3)


def test_a_hit_inside_a_resolver_costs_the_same_however_much_lies_beneath_it(real):
    broker = real.broker(statistics=False)
    leaves = broker.batch_resolver(ttl=60, name="leaf", size=500)(lambda items: items)
    (wide,) = declare(lambda: sum(leaves(range(500))), broker, name="wide")
    (user,) = declare(lambda: wide(), broker, name="user")
    wide()
    eventually(lambda: not real.keys({"t"}))  # its own edges are all written
    before = real.redis.info("stats")["total_commands_processed"]
    user()
    assert real.redis.info("stats")["total_commands_processed"] - before < 150


def test_heartbeats_keep_the_edges_of_a_failed_dependency_for_a_resolver_that_goes_on(backend):
    broker, gate = backend.broker(lease=2), Gate()
    (setting,) = declare(lambda: 0, broker, name="setting")
    (ratio,) = declare(lambda: 1 / setting(), broker, name="ratio", stale_if_error=60)

    @broker.resolver(ttl=None)
    def report():
        with contextlib.suppress(ZeroDivisionError):
            ratio()
        return gate()

    def edge_expiry():
        return backend.redis.zscore(f"resolvent:{{default}}:u:{setting.at().key}", f"v{ratio.at().key}")

    call = background(report)
    gate.entered()
    first = edge_expiry()
    eventually(lambda: edge_expiry() > first)
    gate.open()
    assert call.result() == report.at().peek() == 1


def test_an_attempt_that_outlives_what_it_read_is_still_shared(broker):
    gate, events = Gate(), Events(broker)
    _, middle, top = layers(broker, gate, middle={"ttl": 0.05})
    earlier = background(top)
    gate.entered()
    in_state(middle.at(), "absent")
    later = background(top)
    events.reach("joined")
    gate.open()
    assert (earlier.result(), later.result(), gate.runs) == (1, 1, 1)
