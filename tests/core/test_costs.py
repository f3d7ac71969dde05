"""Guarantee 13, in counts of commands: no cost depends on what a call does not touch, and no script is long."""

import asyncio
import threading
import traceback

import pytest

from resolvent import BrokerUnavailableError, ResolutionTimeoutError, StillRunningError, current_attempt
from resolvent._base.drive import drive
from resolvent._calls import window
from resolvent._calls.operations import exchange
from resolvent._holding import threads
from resolvent.testing import advance, fake_broker, in_process_worker
from tests.core.support import sweep
from tests.support import PATIENCE, Events, Gate, background, declare, eventually

QUEUED = {"queue": "q", "timeout": None}


def quiet(real, **options):
    """A broker that sends nothing by itself."""
    broker = real.broker(statistics=False, **options)
    broker._source.connect().sweeper.sweep = lambda: None
    real.at_the_end(lambda: eventually(lambda: not sweep(broker)))
    return broker


def commands(real, action, name=None):
    def count():
        stats = real.redis.info("commandstats")
        return sum(each["calls"] for command, each in stats.items() if name is None or command == f"cmdstat_{name}")

    before = count()
    action()
    return count() - before


def test_nested_batches_need_edges_by_their_size_not_by_its_square(real):
    broker = real.broker()
    inner = broker.batch_resolver(ttl=60, size=200, name="inner")(lambda items: items)
    outer = broker.batch_resolver(ttl=60, size=200, name="outer")(lambda items: inner(items))
    assert commands(real, lambda: outer(range(200))) < 200 * 120
    assert outer.at(0).status().dependencies == tuple(sorted(inner.at(n).key for n in range(200)))
    assert inner.at(0).status().dependents == tuple(sorted(outer.at(n).key for n in range(200)))
    inner.at(7).invalidate()
    assert not [name for name in real.keys({"v", "d", "u"}) if not name.startswith("v:inner")]


def test_a_batch_is_not_stored_if_what_it_read_is_invalidated_in_flight(broker):
    gate = Gate()
    (source,) = declare(lambda: 1, broker, name="source")
    batch = broker.batch_resolver(ttl=None, name="batch")(lambda items: [(source(), gate())[0]] * len(items))
    call = background(batch, [1, 2])
    gate.entered()
    source.at().invalidate()
    gate.open()
    assert (call.result(PATIENCE), batch.at(1).peek(), batch.at(2).peek()) == ([1, 1], None, None)


def test_a_value_with_thousands_of_dependencies_is_stored_and_dropped_in_short_scripts(real):
    broker = quiet(real)
    leaves = broker.batch_resolver(ttl=None, size=300, name="leaf")(lambda items: items)
    leaves(range(2000))
    gate = Gate()
    (wide,) = declare(lambda: (leaves(range(2000)), gate())[1], broker, name="wide", ttl=None)
    call = background(wide)
    gate.entered()
    steps = [commands(real, lambda: (gate.open(), call.result(PATIENCE)))]
    while real.keys({"t"}):
        steps.append(commands(real, lambda: sweep(broker)))
    assert len(real.keys({"u"})) == 2000
    steps.append(commands(real, leaves.at(1999).invalidate))
    assert wide.at().peek() is None
    while real.keys({"t"}):
        steps.append(commands(real, lambda: sweep(broker)))
    assert max(steps) < 4000
    assert not real.keys({"u", "d", "frail", "relinking"})


def test_an_invalidation_reaches_a_value_whose_edges_are_still_being_written(real):
    broker = quiet(real)
    leaves = broker.batch_resolver(ttl=60, size=300, name="leaf")(lambda items: items)
    (wide,) = declare(lambda: len(leaves(range(600))), broker, name="wide")
    wide()
    (unwritten,) = real.redis.lrange(real.redis.keys("*}:t:*")[0], -1, -1)
    next(leaves.at(n) for n in range(600) if leaves.at(n).key == unwritten[1:].decode()).invalidate()
    assert wide.at().peek() is None
    eventually(lambda: not sweep(broker))


def unswept(real):
    """A value of 600 dependencies, whose edges are all still to be written."""
    broker = quiet(real)
    leaves = broker.batch_resolver(ttl=60, size=300, name="leaf")(lambda items: items)
    reads = [range(600)]
    (wide,) = declare(lambda: leaves([0]) and len(leaves(reads[0])), broker, name="wide")
    wide()
    assert real.keys({"t"})
    return broker, leaves, wide, reads


def test_status_lists_the_dependencies_whose_edges_are_still_to_be_written(real):
    broker, leaves, wide, _ = unswept(real)
    before = wide.at().status().dependencies
    eventually(lambda: not sweep(broker))
    assert sorted(before) == sorted(wide.at().status().dependencies) == sorted(leaves.at(n).key for n in range(600))


def test_edges_that_were_still_to_be_written_do_not_go_to_the_next_value(real):
    broker, leaves, wide, reads = unswept(real)
    wide.at().invalidate()
    reads[0] = [0]
    wide()
    eventually(lambda: not sweep(broker))
    leaves.at(1).invalidate()
    assert wide.at().peek() == 1
    leaves.at(0).invalidate()
    assert wide.at().peek() is None


def test_a_later_attempt_does_not_take_away_an_edge_that_stands_in_for_the_values(real):
    _, leaves, wide, reads = unswept(real)
    reads[0] = None
    with pytest.raises(TypeError):
        wide.at().refresh()
    assert wide.at().peek() == 600
    leaves.at(0).invalidate()
    assert wide.at().peek() is None


@pytest.mark.parametrize("width", [10, 450])
def test_a_stale_value_is_reached_through_a_dependency_that_expired_before_the_sweep_came(width):
    with fake_broker() as broker:
        broker._source.connect().sweeper.sweep = lambda: None
        (source,) = declare(lambda: 1, broker, name="source", ttl=600)
        (derived,) = declare(lambda: source(), broker, name="derived", ttl=30)
        tags = [str(n) for n in range(width)]  # each is an edge
        (wide,) = declare(lambda: derived(), broker, name="wide", tags=tags, stale_if_error=600)
        wide()
        advance(broker, 31)
        eventually(lambda: not sweep(broker))
        assert wide.at().status().stale
        source.at().invalidate()
        assert not wide.at().status().stale


def test_a_value_goes_if_an_edge_that_stood_in_for_its_own_has_been_taken_away(real):
    broker, leaves, wide, _ = unswept(real)
    assert real.redis.zrem(f"resolvent:{{default}}:u:{leaves.at(0).key}", f"a{wide.at().key}")  # as release 0.1.0 may
    leaves.at(0).invalidate()
    eventually(lambda: not sweep(broker))
    assert (wide.at().peek(), real.keys({"u", "d", "t", "relinking"})) == (None, [])


def test_a_once_call_with_many_tags_does_not_run_again_for_a_sweep_that_comes_late():
    with fake_broker() as broker:
        broker._source.connect().sweeper.sweep = lambda: None
        runs = []
        (pay,) = declare(lambda: runs.append(1), broker, once=True, ttl=3600, tags=[str(n) for n in range(450)])
        pay()
        advance(broker, 600)
        eventually(lambda: not sweep(broker))
        pay()
        assert len(runs) == 1
        broker.invalidate_tag("449")
        pay()
        assert len(runs) == 2


def test_a_once_call_takes_no_more_tags_than_one_short_script_can_write(broker):
    def tag(count):
        for n in range(count):
            current_attempt().tag(str(n), "again")
        return count

    (f,) = declare(tag, broker, once=True, tags=[f"fixed {n}" for n in range(997)])
    assert f(2) == 2
    with pytest.raises(ValueError, match="at most 1000 tags in all"):
        f(3)


def test_the_items_of_a_once_batch_count_their_tags_apart(broker):
    @broker.batch_resolver(ttl=60, size=400, once=True, tags=lambda n: [f"{letter}{n}" for letter in "abc"])
    def send(items):
        current_attempt().tag("campaign")
        return items

    assert send(range(400)) == list(range(400))


def test_an_item_of_a_once_batch_that_calls_a_resolver_has_all_its_tags_left(broker):
    (price,) = declare(lambda: 1, broker)

    @broker.batch_resolver(ttl=60, once=True)
    def send(items):
        price()
        current_attempt().tag(*map(str, range(1000)))
        return items

    assert send([1, 2]) == [1, 2]


@pytest.mark.parametrize("invalidated", ["0 0", "another"])
def test_the_edges_of_failures_do_not_pile_up(real, invalidated):
    broker, rounds = real.broker(), iter(range(15))

    def feed():
        if (number := next(rounds, None)) is not None:
            current_attempt().tag(*(f"{number} {n}" for n in range(1000)))
            raise KeyError

    def page(_):
        with pytest.raises(KeyError):
            failing()
        return "fallback"

    (failing,), (fallback,) = declare(feed, broker, name="feed"), declare(page, broker, name="page")
    for n in range(15):
        fallback(n)
        eventually(lambda: not sweep(broker))
    failing()
    eventually(lambda: not sweep(broker))
    (uses,) = real.redis.keys(f"*:d:{failing.at().key}")
    assert real.redis.hlen(uses) < 5000
    assert (fallback.at(0).peek(), failing.at().status().dependencies) == ("fallback", ())
    broker.invalidate_tag(invalidated)
    assert fallback.at(0).peek() is None


def layered(broker, width):
    """`top` outlives the edges of the six layers that it rests on."""
    (node,) = declare(
        lambda depth, n: depth and len(broker.gather(node.at(depth - 1, i) for i in range(width))), broker, ttl=600
    )
    (top,) = declare(lambda: node(6, 0), broker, name="top", ttl=600, stale_if_error=3600)
    for depth in range(7):
        broker.gather(node.at(depth, n) for n in range(width))
    return node, top


def test_storing_a_value_does_not_walk_the_graph_above_it(real):
    _, top = layered(quiet(real), 30)  # 5,400 edges
    assert commands(real, top, "zadd") < 600
    assert commands(real, top.at().invalidate, "zadd") < 10


@pytest.mark.parametrize("swept_in_time", [True, False])
def test_a_stale_value_is_reached_through_edges_that_were_left_to_be_prolonged(swept_in_time):
    with fake_broker() as broker:
        broker._source.connect().sweeper.sweep = lambda: None
        node, top = layered(broker, 10)
        top()
        if swept_in_time:
            advance(broker, node.at(6, 0).status().expires_in - 29)  # however long all that has taken
            eventually(lambda: not sweep(broker))
        advance(broker, 700)
        node.at(9, 9).invalidate()
        assert bool(top.at().status().stale) == swept_in_time  # else it is given up at the first invalidation
        node.at(0, 0).invalidate()
        assert top.at().status().stale is None


def test_a_join_does_not_search_what_its_attempt_waits_for_unless_that_could_lead_back(real):
    broker = quiet(real)
    events = Events(broker)
    (part,) = declare(lambda n: n, broker, name="part", **QUEUED)
    (index,) = declare(lambda: len(broker.gather(map(part.at, range(300)))), broker, name="index")
    (page,) = declare(lambda: index(), broker, name="page")
    (site,) = declare(lambda: page(), broker, name="site")
    calls = [background(index)]
    eventually(lambda: real.redis.llen("rq:queue:q") == 300)
    assert commands(real, lambda: (calls.append(background(site)), events.reach("joined")), "hgetall") == 0
    with in_process_worker(broker):
        assert [call.result(PATIENCE) for call in calls] == [300, 300]


def test_no_command_searches_a_whole_backlog_at_each_recheck(real):
    broker = quiet(real)
    (job,) = declare(lambda n: n, broker, **QUEUED)

    async def fill():
        await asyncio.gather(*(job.at(n).asubmit() for n in range(3000)))

    asyncio.run(fill())
    broker.close()  # so that no recheck of the submits is still on its way
    (job,) = declare(lambda n: n, broker := quiet(real), **QUEUED)
    real.redis.lpush("rq:queue:q", "resolvent-9999999999999-urgent")
    engine, key = broker._source.engine, job.at(2999)
    check = engine.commands.check(key.key, key.status().attempt.id)
    assert commands(real, lambda: drive(exchange, engine, [check] * 100), "lpos") <= 1


def test_an_invalidation_does_not_wait_for_anothers_scan(real):
    broker = quiet(real)
    (resolver,), engine = declare(lambda: 1, broker), broker._source.engine
    drive(exchange, engine, [engine.commands.invalidate_all("theirs", "other")])
    assert commands(real, resolver.at().invalidate, "scan") == 0
    eventually(lambda: not sweep(broker))  # which takes over a scan whose caller has gone
    assert not real.keys({"scans"})


def test_no_command_has_more_than_3999_arguments(real):
    broker, longest = real.broker(), []
    wires = broker._source.connect().link.wires
    exchange = wires.exchange
    wires.exchange = lambda wire, sent, data: longest.append(max(map(len, sent))) or exchange(wire, sent, data)
    (source,) = declare(lambda: 1, broker, name="source")
    batch = broker.batch_resolver(ttl=60, size=2100, name="batch", **QUEUED)(lambda items: [source()] * len(items))
    with in_process_worker(broker):
        assert sum(batch(range(2100))) == sum(batch([*range(2100)] * 2)) / 2 == 2100
        assert len(broker.gather(map(batch.at, range(4100)))) == 4100
    assert max(longest) == 3999


def test_a_shared_failures_traceback_does_not_grow_with_its_waiters(broker):
    @broker.resolver(ttl=60)
    async def down():
        await asyncio.sleep(0.05)
        raise ValueError

    async def frames():
        with pytest.raises(ValueError) as caught:
            await down()
        return [frame.f_code.co_name for frame, _ in traceback.walk_tb(caught.value.__traceback__)]

    async def main():
        return await asyncio.gather(*(frames() for _ in range(50)))

    first, *others = asyncio.run(main())
    assert (first[0], first[-1]) == ("frames", "down")
    assert others == [first] * 49


def test_attempts_that_hang_count_against_a_gathers_concurrency(broker, monkeypatch):
    monkeypatch.setattr(window, "_LEAST_PATIENCE", 0.2)
    gate = Gate()
    (hangs,) = declare(lambda n: gate(), broker, timeout=0.05)
    results = broker.gather(map(hangs.at, range(20)), concurrency=3, return_exceptions=True)
    assert ([*map(type, results)], gate.runs) == ([ResolutionTimeoutError] * 3 + [StillRunningError] * 17, 3)
    gate.open()


def test_a_gather_goes_on_as_its_overruns_end(broker):
    (slow,) = declare(lambda n: n or current_attempt().sleep(PATIENCE), broker, timeout=0.5)
    first, *others = broker.gather(map(slow.at, range(4)), concurrency=1, return_exceptions=True)
    assert (type(first), others) == (ResolutionTimeoutError, [1, 2, 3])


def test_a_resolver_that_hangs_has_a_bounded_share_of_the_threads(broker, monkeypatch):
    monkeypatch.setattr(threads, "PER_RESOLVER", 3)
    gate = Gate()
    (hangs,), (other,) = declare(lambda n: gate(), broker), declare(lambda: 1, broker, name="other", timeout=PATIENCE)
    for n in range(10):
        hangs.at(n).submit()
    gate.entered(3)
    assert (other(), gate.runs) == (1, 3)
    with pytest.raises(ResolutionTimeoutError):
        hangs.with_options(timeout=0.05)(10)
    eventually(lambda: hangs.at(10).status().state == "absent")
    gate.open()
    assert sorted(broker.gather(map(hangs.at, range(10)))) == list(range(1, 11))


def test_threads_that_wait_for_one_that_has_not_begun_make_room_for_it(broker, monkeypatch):
    monkeypatch.setattr(threads, "PER_RESOLVER", 2)
    submitted = threading.Event()
    (chain,) = declare(lambda n: submitted.wait(PATIENCE) and n and chain(n - 1) + 1, broker)
    for n in (4, 3, 2, 1, 0):
        chain.at(n).submit()
    submitted.set()
    assert chain.at(4).get(wait=PATIENCE) == 4


def test_a_blocked_loop_gives_up_the_keys_that_it_holds(real):
    broker = real.broker(lease=0.8)

    @broker.resolver(ttl=60)
    async def token():
        await asyncio.Event().wait()

    @broker.resolver(ttl=60, timeout=PATIENCE)
    def card():
        return token.at().get()

    async def main():
        await token.at().asubmit()
        with pytest.raises(RuntimeError, match="has been blocked"):
            card()

    asyncio.run(main())


def test_a_resolver_that_blocks_its_own_loop_keeps_its_key(real):
    broker, gate = real.broker(lease=0.4), Gate()

    @broker.resolver(ttl=60)
    async def careless():
        return gate()

    call = background(lambda: asyncio.run(careless()))
    gate.entered()
    eventually(lambda: careless.at().status().attempt.age > 1)
    gate.open()
    assert call.result(PATIENCE) == 1


def test_no_edge_is_missing_between_sweeps_after_a_heartbeat_has_left_some_for_later(real):
    broker, gate = quiet(real), Gate()
    leaves = broker.batch_resolver(ttl=60, size=300, name="leaf")(lambda items: items)
    (wide,) = declare(lambda: (leaves(range(900)), gate())[1], broker, name="wide")
    call = background(wide)
    gate.entered()
    broker._source.engine.holder.renew(everything=True)
    eventually(lambda: real.keys({"t"}))
    gate.open()
    call.result(PATIENCE)
    while sweep(broker):
        assert len(real.keys({"u"})) == 900


def test_edges_that_wait_to_be_prolonged_outlast_a_new_value_of_their_key(real):
    broker, width = quiet(real), [500]
    leaves = broker.batch_resolver(ttl=600, size=250, name="leaf")(lambda items: items)
    (middle,) = declare(lambda: len(leaves(range(width[0]))), broker, name="middle", ttl=600)
    (top,) = declare(lambda: middle(), broker, name="top", stale_if_error=9000)
    for resolver in (middle, top):
        resolver()
        eventually(lambda: not sweep(broker))
    real.redis.delete(f"resolvent:{{default}}:v:{middle.at().key}")  # as when it expires
    width[0] = 1
    middle()
    assert (leaves.at(499).key in middle.at().status().dependencies, real.keys({"frail"})) == (True, ["frail"])


def test_attempts_that_wait_for_a_thread_do_not_begin_after_their_broker_has_closed(broker, other, monkeypatch):
    monkeypatch.setattr(threads, "PER_RESOLVER", 1)
    gate = Gate()
    here, there = declare(lambda n: gate(), broker, other, once=True)
    for n in range(3):
        here.at(n).submit()
    gate.entered()
    broker.close(grace=0)
    gate.open()
    eventually(lambda: "resolvent-attempt" not in [thread.name for thread in threading.enumerate()])
    assert (gate.runs, there(1), there(2)) == (1, 2, 3)


def test_invalidate_all_fails_where_scans_are_forbidden(own_server):
    backend = own_server()
    backend.redis.execute_command("ACL SETUSER", "u", "on", ">p", "~*", "&*", "+@all", "-scan")
    with pytest.raises(BrokerUnavailableError):
        declare(lambda: 1, backend.broker(backend.url.replace("//", "//u:p@")))[0].invalidate_all()
