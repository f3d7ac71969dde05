"""Limits under awkward interleavings."""

import asyncio
import itertools
import threading
from contextlib import suppress

import pytest

from resolvent import AttemptCancelledError, ResolutionTimeoutError, current_attempt, testing
from resolvent._holding import admission, lanes
from tests.limits.test_concurrency import limited, parked
from tests.limits.test_rates_and_pauses import refusal
from tests.support import PATIENCE, Gate, background, declare, eventually

SOON = 5  # for what a sound broker does at once


@pytest.fixture
def fake():
    with testing.fake_broker() as broker:
        yield broker


def recorded(broker, script):
    """The commands of that script, as the broker makes them."""
    commands, made = broker._source.connect().commands, []
    make = getattr(commands, script)
    setattr(commands, script, lambda *args, **kwargs: made.append(make(*args, **kwargs)) or made[-1])
    return made


def inside_another(broker, resolver):
    """Calls it from a resolver that has no limits."""
    return declare(lambda *args: resolver(*args), broker, name="outer", timeout=60)[0]


@pytest.mark.parametrize("end", ["deadline", "cancel"])
def test_a_late_copy_of_acquire_does_not_end_an_attempt_that_runs(real, meter, end):
    broker, gate = real.broker(), Gate()

    def work(n):
        with meter():
            return gate()

    (f,) = limited(work, broker, once=True, timeout=0.3 if end == "deadline" else 60)
    sent, call = recorded(broker, "acquire"), background(f, 1)
    gate.entered()
    if end == "cancel":
        f.at(1).cancel()
    assert isinstance(call.exception(PATIENCE), ResolutionTimeoutError | AttemptCancelledError)
    real.redis.execute_command(*sent[0])
    again = background(f.at(1).get, wait=0.3)
    eventually(lambda: again.done() or gate.runs > 1)
    gate.open()
    assert meter.most == 1


def test_readers_of_a_stream_work_on_its_chunks_within_their_limit(real, meter):
    broker, source, provider = real.broker(), Gate(), Gate()

    def chunks():
        yield 1
        source()

    def translate(n):
        for _ in stream():
            with meter():
                provider()

    (stream,) = declare(chunks, broker, name="stream", timeout=60)
    outer = inside_another(broker, limited(translate, broker)[0])
    calls = [background(outer, n) for n in range(5)]
    with suppress(AssertionError):
        eventually(lambda: provider.runs == 5, 1)
    provider.open()
    source.open()
    assert ([call.result(PATIENCE) for call in calls], meter.most) == ([None] * 5, 1)


def test_a_task_whose_dependency_has_come_goes_on_within_the_limit_while_another_still_waits(real, meter):
    broker, slow, provider = real.broker(), Gate(), Gate()
    (fetch,) = declare(lambda which: which == "slow" and slow(), broker, name="fetch", timeout=60)

    async def step(which, n):
        await fetch.at("slow" if which else n).aget()
        if not which:
            with meter():
                await asyncio.to_thread(provider)

    async def both(n):
        await asyncio.gather(step(1, n), step(0, n))

    (f,) = limited(both, broker)
    outer = inside_another(broker, lambda n: f.at(n).get())
    calls = [background(outer, n) for n in range(5)]
    with suppress(AssertionError):
        eventually(lambda: provider.runs == 5, 1)
    provider.open()
    slow.open()
    assert ([call.result(PATIENCE) for call in calls], meter.most) == ([None] * 5, 1)


@pytest.mark.parametrize("how", ["a gather fails", "a reader breaks off"])
def test_a_resolver_that_leaves_a_wait_with_no_time_limit_has_its_permit_back_first(real, meter, how):
    broker, gate, went_on = real.broker(), Gate(), threading.Event()

    def borrower():
        with meter():
            yield 1
            gate()

    def broken():
        gate.entered()
        raise OSError

    def top():
        if how == "a gather fails":
            with suppress(OSError):
                broker.gather([below.at(), failing.at()])
        else:
            with below.at().stream() as chunks:
                next(chunks)
        with meter():
            went_on.set()

    (below,), (failing,) = limited(borrower, broker, name="below"), declare(broken, broker, name="broken", timeout=60)
    call = background(limited(top, broker)[0])
    gate.entered()
    went_on.wait(0.5)
    gate.open()
    assert (call.result(PATIENCE), meter.most) == (None, 1)


def test_a_probe_that_waits_for_a_dependency_lets_no_strangers_through(fake):
    limit, gate, ran = fake.limit("l", trip_after=1, cool_down=100), Gate(), []
    (prompt,) = declare(lambda: gate(), fake, name="prompt", timeout=None)

    def call(n):
        if n == "probe":
            prompt()
        ran.append(n)
        raise OSError

    (f,) = declare(call, fake, limits=[limit], timeout=None)
    outer = inside_another(fake, f)
    with pytest.raises(OSError):
        f("trips")
    testing.advance(fake, 100)
    probe = background(f, "probe")
    gate.entered()
    strangers = [background(outer, n) for n in range(10)]
    eventually(lambda: sum(each.done() for each in strangers) + limit.status().parked == 10)
    gate.open()
    assert all(each.exception(PATIENCE) for each in [probe, *strangers])
    assert ran == ["trips", "probe"]


def test_a_dependency_of_a_resolver_that_holds_no_permit_borrows_none_and_waits_its_turn(real):
    broker, gate, began = real.broker(), Gate(), []
    (fetch,) = declare(lambda: gate(), broker, name="fetch", timeout=60)
    (f,) = limited(lambda name: began.append(name) or fetch(), broker)
    calls = [background(f, "lender")]
    gate.entered()
    for count, (caller, name) in enumerate([(f, "direct"), (inside_another(broker, f), "nested")], 1):
        calls.append(background(caller, name))
        parked(broker, count)
    gate.open()
    assert all(call.result(PATIENCE) for call in calls)
    assert began == ["lender", "direct", "nested"]


def test_parked_jobs_keep_their_turns_when_the_workers_were_busy_for_a_while(real):
    broker, gate, ran = real.broker(), Gate(), []
    limit = broker.limit("l", concurrency=1)
    (f,) = limited(lambda tenant, n: ran.append(f"{tenant}{n}"), broker, using={"group": lambda t, n: t}, queue="q")
    (busy,) = declare(lambda: gate(), broker, name="busy", queue="q", timeout=60)
    calls = [*(("a", n) for n in range(8)), ("b", 0)]
    with testing.in_process_worker(broker, concurrency=1):
        limit.pause(30)
        for count, call in enumerate(calls, 1):
            f.at(*call).submit()
            parked(broker, count)
        busy.at().submit()
        gate.entered()
        limit.resume()
        eventually(lambda: not limit.status().in_use)  # the invitation has lapsed
        gate.open()
        eventually(lambda: len(ran) == len(calls))
    assert ran == ["a0", "b0", *(f"a{n}" for n in range(1, 8))]


def test_resume_wakes_those_that_a_retry_after_has_parked_under_a_key(fake):
    limit = fake.limit("l")

    def call(n):
        if not n:
            raise refusal({"Retry-After": "200"})
        return n

    (f,) = declare(call, fake, limits=[limit.using(key="tenant")], timeout=None)
    assert background(f, 0).exception(PATIENCE)
    waiting = background(f, 1)
    parked(fake, 1)
    limit.resume()
    assert waiting.result(SOON) == 1


def test_one_that_needs_two_busy_slow_rates_is_not_starved(fake):
    limits, ran = [fake.limit(name, rate=1, per=100) for name in "ab"], []
    for limit in limits:
        (single,) = declare(lambda n: ran.append(n), fake, name=limit.name, limits=[limit], timeout=None)
        single(0)
        testing.advance(fake, 45)
        limit.single = single
    declare(lambda: ran.append("both"), fake, limits=limits, timeout=None)[0].at().submit()
    eventually(lambda: limits[0].status().parked == 1)
    for limit, n in itertools.product(limits, range(1, 13)):
        limit.single.at(n).submit()
    eventually(lambda: [limit.status().parked for limit in limits] == [13, 13])
    for _ in range(40):
        testing.advance(fake, 25)
        eventually(lambda: not any(limit.status().in_use for limit in limits))
    fake.close(grace=0)
    assert "both" in ran, ran


def test_jobs_whose_cost_is_never_the_same_twice_get_their_turn(real):
    broker, asked = real.broker(), itertools.count()
    limit = broker.limit("l", concurrency=1, rate=10**6)
    use = limit.using(cost=lambda n: 1 + next(asked) / 1000)  # as one that looks at the clock
    (f,) = declare(lambda n: n, broker, limits=[use], queue="q", timeout=60)
    with testing.in_process_worker(broker):
        limit.pause(30)
        calls = [background(f, n) for n in range(2)]
        parked(broker, 2)
        limit.resume()
        eventually(lambda: all(call.done() for call in calls) or next(asked) > 500)
        done = [call.done() for call in calls]
        for n in range(2):
            f.at(n).cancel()
    assert done == [True, True]


def test_a_worker_that_hears_late_that_it_parked_a_job_may_have_run_that_job_since(real, monkeypatch):
    broker, late = real.broker(), []
    limit, answered = broker.limit("l", concurrency=1), admission.Admission._answered
    (f,) = limited(lambda: "done", broker, queue="q")
    monkeypatch.setattr(admission.Admission, "_answered", lambda *args: answered(*args) if late else late.append(args))
    holder = broker._source.connect().holder
    with testing.in_process_worker(broker):
        limit.pause(30)
        call = background(f)
        eventually(lambda: late)
        limit.resume()
        assert call.result(PATIENCE) == "done"
        eventually(lambda: len(holder.runs()) == 1)
        answered(*late[0])
        assert holder.runs() == []


def test_a_correction_refunds_nothing_that_has_run_off_already(fake):
    tokens, gate, ran = fake.limit("l", rate=100, per=1000), Gate(), []

    def complete(name):
        ran.append(name)
        if name == "slow":
            gate()
            current_attempt().spent(tokens, 0)

    (f,) = declare(complete, fake, limits=[tokens.using(cost=100)], timeout=None)
    slow = background(f, "slow")
    gate.entered()
    testing.advance(fake, 2000)
    f("the whole burst")
    gate.open()
    slow.result(PATIENCE)
    assert tokens.status().available < 50


def test_a_heartbeat_that_follows_a_parking_does_not_shorten_its_lease(real, monkeypatch):
    monkeypatch.setattr(lanes, "_CROWD", 0.05)  # as with 2,000 parked
    broker, other, gate = real.broker(lease=1, lost_after=0.2), real.broker(), Gate()
    here, there = limited(lambda n: gate(), broker, other)
    for n in range(2):
        here.at(n).submit()
    parked(broker, 1)
    holder = broker._source.connect().holder
    eventually(lambda: all(each.parked for each in holder.admission._lanes.by_run.values()))
    answered = holder.admission._answered

    def after_a_reconnection(*args):
        holder.admission._answered = answered
        holder.renew(everything=True)
        answered(*args)

    holder.admission._answered = after_a_reconnection
    here.at(2).submit()
    parked(broker, 2)
    waiter = background(there, 2)
    eventually(lambda: waiter.done() or ((attempt := there.at(2).status().attempt) and attempt.age > 2))
    gate.open()
    assert waiter.result(PATIENCE) == 3


@pytest.mark.parametrize("batched", [False, True])
def test_a_parked_attempt_borrows_once_a_holder_comes_to_wait_for_it_through_others(real, batched):
    broker, gate = real.broker(), Gate()
    (leaf,) = limited(lambda: "leaf", broker, name="leaf")
    (single,) = declare(lambda n: leaf(), broker, name="single", timeout=60)
    batch = broker.batch_resolver(name="batch", ttl=60)(lambda items: [leaf()] * len(items))
    (middle,) = declare(lambda: batch([1, 2])[0] if batched else single(1), broker, name="middle", timeout=60)
    holder = background(limited(lambda: gate() and middle(), broker, name="top")[0])
    gate.entered()
    first = background(middle)
    parked(broker, 1)
    gate.open()
    assert [holder.result(PATIENCE), first.result(PATIENCE)] == ["leaf", "leaf"]


def test_a_chain_that_passes_through_another_namespace_does_not_deadlock(real):
    broker, elsewhere = real.broker(), real.broker(namespace="elsewhere")
    (leaf,) = limited(lambda: "leaf", broker, name="leaf")
    (middle,) = declare(lambda: leaf(), elsewhere, name="middle", timeout=60)
    assert background(limited(lambda: middle(), broker, name="top")[0]).result(PATIENCE) == "leaf"


def test_a_parked_submit_is_left_alone_until_it_is_admitted(real):
    broker, first, second = real.broker(), Gate(), Gate()
    limit = broker.limit("provider", concurrency=1)
    (f,) = declare(lambda n: (first, second)[n](), broker, limits=[limit], timeout=None)

    def next_look():
        return real.redis.zscore(broker._source.connect().layout["DUE"], f.at(1).key) / 1000 - real.redis.time()[0]

    f.at(0).submit()
    first.entered()
    f.at(1).submit()
    eventually(lambda: next_look() > 3)
    first.open()
    second.entered()
    assert next_look() <= 2
    second.open()


def test_a_cheap_job_that_parks_ahead_of_a_costly_call_is_woken_at_its_own_time(broker):
    tokens = broker.limit("l", rate=4, burst=100_000)
    options = {"limits": [tokens.using(cost=lambda cost: cost)], "timeout": None}
    (job,) = declare(lambda cost: cost, broker, name="job", queue="q", **options)
    (local,) = declare(lambda cost: cost, broker, name="local", **options)
    job.at(4).submit()
    local(100_000)
    local.at(99_999).submit()
    parked(broker, 1)
    with testing.in_process_worker(broker):
        assert eventually(job.at(4).peek) == 4
    assert local.at(99_999).cancel()


def test_a_job_that_parks_at_the_head_of_its_lane_brings_its_earlier_turn(broker):
    tokens = broker.limit("l", rate=4, burst=100_000)
    use = tokens.using(cost=lambda cost: cost)
    job, same_lane, other_lane = (
        declare(lambda cost: cost, broker, timeout=None, **options)[0]
        for options in (
            {"name": "job", "limits": [use], "queue": "q"},
            {"name": "same", "limits": [use]},
            {"name": "other", "limits": [use, broker.limit("m")]},
        )
    )
    job.at(4).submit()
    same_lane(100_000)
    for count, call in enumerate([other_lane.at(99_999), same_lane.at(1)], 1):
        call.submit()
        parked(broker, count)
    with testing.in_process_worker(broker):
        assert eventually(job.at(4).peek) == 4
    assert same_lane.at(1).cancel() and other_lane.at(99_999).cancel()
