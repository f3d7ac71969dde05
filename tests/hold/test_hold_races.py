"""Cancel, set and tags, where they meet queues, orders, stale values and lost hints."""

import contextlib
import time

import pytest

from resolvent import WaitTimeoutError, current_attempt, testing
from tests.support import PATIENCE, Events, Gate, background, declare, eventually


def test_a_value_set_by_key_alone_does_not_escape_its_tags(broker):
    key = declare(lambda tenant: 1, broker, queue="q", timeout=60, tags=lambda tenant: [tenant])[0].at("acme")
    key.submit()
    with contextlib.suppress(ValueError):  # to refuse is sound too
        broker.at(key.key).set(2)
    broker.invalidate_tag("acme")
    assert key.peek() is None
    key.cancel()


@pytest.mark.parametrize("by", ["key", "tag"])
def test_a_submit_after_an_invalidation_ends_in_a_value(broker, by):
    key = declare(lambda: 1, broker, queue="q", timeout=60, tags=["tenant"])[0].at()
    key.submit()
    key.invalidate() if by == "key" else broker.invalidate_tag("tenant")
    key.submit()
    with testing.in_process_worker(broker):
        eventually(lambda: key.peek() == 1)


@pytest.mark.parametrize("by", ["key", "tag"])
def test_waiters_that_came_before_an_invalidation_do_not_repeat_a_side_effect(broker, other, by):
    runs, events = [], Events(other)
    here, there = declare(lambda: runs.append(1), broker, other, queue="q", timeout=60, once=True, tags=["tenant"])
    here.at().submit()
    waiter = background(there)
    events.reach("joined")
    time.sleep(0.001)  # a tag's invalidation counts as earlier than a join in the same millisecond
    here.at().invalidate() if by == "key" else broker.invalidate_tag("tenant")
    with testing.in_process_worker(broker):
        waiter.result(PATIENCE)
    assert len(runs) == 1


@pytest.mark.parametrize("hints", [True, False])
@pytest.mark.parametrize("after", ["invalidate", "cancel"])
def test_set_answers_a_call_that_is_waiting_an_attempt_out(broker, other, after, hints):
    gate, events = Gate(), Events(other)
    here, there = declare(lambda: gate(), broker, other, timeout=60)
    if not hints:
        other._source.connect().received = lambda *_: None
    here.at().submit()
    gate.entered()
    getattr(here.at(), after)()
    waiter = background(there)
    events.reach("joined")
    here.at().set("set")
    try:
        assert waiter.result(PATIENCE / 2) == "set"
    finally:
        gate.open()


def test_a_value_that_was_set_does_not_rest_on_what_the_overruled_resolver_read(broker):
    gate = Gate()
    source = declare(lambda: 1, broker, name="source")[0]
    key = declare(lambda: source() + gate(), broker)[0].at()
    key.submit()
    gate.entered()
    key.set("set")
    source.at().invalidate()
    found = key.peek()
    gate.open()
    assert found == "set"


@pytest.mark.parametrize("caller_works", [False, True])
def test_it_is_abandoned_in_the_process_that_queued_it(broker, other, caller_works):
    def sleep():
        current_attempt().sleep(2 * PATIENCE)

    here, _ = declare(sleep, broker, other, queue="q", timeout=60, cancel_when_abandoned=0.7)
    events = Events(broker, other)
    with pytest.raises(WaitTimeoutError):
        here.at().get(wait=0)
    with testing.in_process_worker(broker if caller_works else other):
        events.reach("started")
        eventually(lambda: events.count("failed"))  # status() would itself cancel it


def test_a_submit_in_the_stale_window_keeps_a_refresh_from_being_abandoned(broker):
    gate = Gate()
    key = declare(lambda: gate(), broker, stale=60, cancel_when_abandoned=0.3)[0].at()
    key.set("old", ttl=0.001)
    time.sleep(0.01)
    with pytest.raises(WaitTimeoutError):
        key.refresh(wait=0)
    key.submit()
    time.sleep(0.4)
    cancelled = key.status().attempt.cancelled
    gate.open()
    assert not cancelled


@pytest.mark.parametrize("options", [{}, {"key": lambda: "k"}], ids=["plain", "key"])
def test_a_cancel_also_ends_what_was_submitted_after_an_invalidation(broker, options):
    gate = Gate()
    key = declare(lambda: gate(), broker, **options)[0].at()
    key.submit()
    gate.entered()
    key.invalidate()
    key.submit()
    assert key.cancel()
    gate.open()
    engine = broker._source.connect()
    eventually(lambda: not engine.holder.runs() and not len(engine.flights))
    assert gate.runs == 1


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("through", ["tag", "dependency", "unstored"])
def test_nothing_rests_on_an_edge_that_a_failover_has_lost(real, through, batched):
    broker, gate, document = real.broker(), Gate(), ["old"]
    (source,) = declare(lambda: document[0], broker, name="source", ttl=60)

    def read(items):
        text = source() if through != "tag" else current_attempt().tag("document") or document[0]
        if through == "unstored":
            current_attempt()._run.basis.note_read(0)  # as from a dependency that was itself invalidated
        gate()
        return [text] * len(items) if batched else text

    page = broker.batch_resolver(ttl=60, size=2)(read) if batched else broker.resolver(ttl=60)(read)
    (outer,) = declare(lambda: page(["a", "b"])[0] if batched else page("a"), broker, name="outer")
    first = background(outer)
    gate.entered()
    used = source.at().key if through != "tag" else "#tag:*"
    eventually(lambda: real.redis.keys(f"*u:{used}"))
    (users,) = real.redis.keys(f"*u:{used}")
    prefix, _, used = users.partition(b"u:")
    for user in real.redis.zrange(users, 0, -1):  # as on a replica that has the attempt, but not yet what it did
        real.redis.srem(prefix + b"p:" + user[1:], used)
        if not batched:
            real.redis.hdel(prefix + b"a:" + user[1:], "linked")
    real.redis.delete(users)
    document[0], events = "new", Events(broker)
    source.at().invalidate() if through != "tag" else broker.invalidate_tag("document")
    later = background(page.at("a").get)
    events.reach("joined")
    gate.open()
    assert (first.result(PATIENCE), later.result(PATIENCE), outer()) == ("old", "new", "new")


def test_a_call_to_the_same_namespace_on_another_server_is_no_lost_edge():
    with testing.fake_broker() as here, testing.fake_broker() as there:
        (inner,) = declare(lambda: 1, there, name="inner")
        (outer,) = declare(lambda: inner(), here, name="outer")
        assert outer() == outer.at().peek() == 1
