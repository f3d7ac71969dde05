"""Guarantee 16: with nobody waiting, submitted work ends in a value or a recorded failure."""

import asyncio
import signal
import subprocess
import threading
from contextvars import ContextVar

import pytest
import rq

from resolvent import AttemptInterruptedError, AttemptLostError, Broker, ResolventError, current_attempt
from resolvent._host.app import App
from resolvent._protocol.scripts import SOURCES
from resolvent._waiting import flights
from resolvent.testing import advance, fake_broker, in_process_worker
from tests.support import PATIENCE, Gate, background, declare, eventually, in_state
from tests.workers import app
from tests.workers.app import note, noted
from tests.workers.support import entered

QUEUED = {"queue": "q", "timeout": None}


def failure_of(resolution):
    return eventually(lambda: resolution.status().last_failure)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_guarantee_16_submitted_work_outlives_its_pool(site, number):
    pool = site.pool("--grace", 0)
    keys = repeatable, other = app.repeatable.at("again"), app.polite.at("once")
    for key in keys:
        key.submit()
    app.broker.close()
    entered("again"), entered("once")
    pool.process.send_signal(number)
    pool.status()
    note("again.open")
    site.pool()
    eventually(lambda: site.backend.keys({"v"}) and not site.backend.keys({"s", "a"}))  # no call of ours helps it on
    assert (repeatable.peek(), repeatable.status().last_failure) == (2, None)
    expected = "AttemptLostError" if number == signal.SIGKILL else "AttemptInterruptedError"
    assert (failure_of(other).type_name, len(noted("once"))) == (f"resolvent.{expected}", 1)


def test_an_attempt_that_is_always_interrupted_is_queued_again_three_times(broker):
    runs = []

    def leaves():
        runs.append(1)
        raise SystemExit

    (job,) = declare(leaves, broker, idempotent=True, **QUEUED)
    with in_process_worker(broker):
        job.at().submit()
        eventually(lambda: len(runs) == 4 and job.at().status().state == "absent")
    assert (job.at().status().last_failure.type_name, len(runs)) == ("resolvent.AttemptInterruptedError", 4)


@pytest.mark.parametrize("where", [{}, QUEUED])
def test_a_failure_is_on_show_until_a_value_is_stored(broker, other, where):
    ids = []

    def flaky():
        ids.append(current_attempt().id)
        return 1 / (len(ids) - 1)

    here, there = declare(flaky, broker, other, **where)
    with in_process_worker(broker):
        here.at().submit()
        failure = failure_of(there.at())
        assert (failure.type_name, failure.message, failure.attempt_id) == (
            "ZeroDivisionError",
            "division by zero",
            ids[0],
        )
        assert "in flaky" in failure.traceback and failure.age >= 0
        assert there() == 1
    there.at().invalidate()
    assert there.at().status().last_failure is None


def test_a_job_that_no_worker_claims_in_time_is_a_recorded_failure(broker):
    (job,) = declare(lambda: 1, broker, queue="q", timeout=0.05)
    job.at().submit()
    assert "before any worker claimed it" in failure_of(job.at()).message


def test_a_submitted_job_that_vanishes_comes_back_with_nobody_waiting(real):
    submitter, worker = real.broker(), real.broker()
    job, _ = declare(lambda: 1, submitter, worker, **QUEUED)
    job.at().submit()
    submitter.close()
    real.redis.delete("rq:queue:q", *real.redis.keys("rq:job:*"))
    with in_process_worker(worker):
        eventually(lambda: real.keys({"v"}))


@pytest.mark.parametrize("where", [{}, QUEUED])
def test_a_submit_after_an_invalidation_runs_although_the_submitter_has_gone(backend, broker, other, where):
    gate = Gate()
    here, there = declare(lambda: gate(), broker, other, **where)
    with in_process_worker(broker):
        here.at().submit()
        gate.entered()
        there.at().invalidate()
        there.at().submit()
        other.close()
        gate.open()
        eventually(lambda: backend.keys({"v"}))
        assert (here.at().peek(), gate.runs) == (2, 2)


@pytest.mark.parametrize("where", [{}, QUEUED])
def test_the_next_attempt_has_the_arguments_of_the_latest_submit(broker, other, where):
    gate = Gate()
    here, there = declare(lambda text: gate() and text, broker, other, key=lambda text: "document", **where)
    with in_process_worker(broker):
        here.at("old").submit()
        gate.entered()
        for text in ("newer", "newer still", "new"):
            there.at(text).invalidate()
            there.at(text).submit()
        kept = len(other._source.engine.flights._by_key.get(there.at("any").key, ()))
        gate.open()
        assert (eventually(there.at("any").peek), kept) == ("new", 0 if where else 1)


def exiting_submitter(real, *, is_async=False, before="", after=""):
    """It invalidates, submits and exits. Its grace is short, so that a test can outlast it."""
    script = f"""
        import asyncio, logging, sys, threading
        from resolvent import Broker
        from resolvent._runtime import leaving, source

        source._GRACE = 1
        logging.basicConfig(stream=sys.stdout)
        options = dict(ttl=60, name="index", key=lambda text: "document")

        {"async " * is_async}def work(text):
            return threading.Event().wait() if text == "hangs" else text

        index = (broker := Broker()).resolver(**options)(work)
        {before}
        index.at("new").invalidate()
        {'asyncio.run(index.at("new").asubmit())' if is_async else 'index.at("new").submit()'}
        {after}
    """
    return real.child(script)


def old_attempt(real, **options):
    gate = Gate()
    (here,) = declare(lambda text: gate() and text, real.broker(), name="index", key=lambda text: "document", **options)
    here.at("old").submit()
    gate.entered()
    return gate, here.at("any")


@pytest.mark.parametrize(
    "how",
    [{}, {"is_async": True}, {"after": "with broker: sys.exit()"}, {"after": "asyncio.run(broker.__aexit__(None))"}],
    ids=["plain", "async", "with", "async with"],
)
def test_a_submitter_that_exits_first_runs_what_only_it_has_the_arguments_for(real, how):
    gate, key = old_attempt(real)
    child = exiting_submitter(real, **how)
    assert key.key in child.line()
    with pytest.raises(subprocess.TimeoutExpired):
        child.process.wait(2)
    gate.open()
    assert (child.process.wait(PATIENCE), key.peek()) == (0, "new")


@pytest.mark.parametrize(("timeout", "patience", "state"), [(0.5, 3600, "overrun"), (None, 0.5, "running")])
def test_a_submitter_that_exits_does_not_wait_for_good(real, timeout, patience, state):
    gate, key = old_attempt(real, timeout=timeout)
    child = exiting_submitter(real, before=f"leaving._PATIENCE = {patience}")
    assert (child.process.wait(PATIENCE), key.status().state) == (0, state)
    gate.open()


def test_an_earlier_submitter_leaves_the_next_attempt_to_the_latest_however_slow_that_is(backend, broker, other):
    gate, latest = Gate(), backend.broker()
    here, *submitters = declare(lambda text: gate() and text, broker, other, latest, key=lambda text: "document")
    here.at("old").submit()
    gate.entered()
    for submitter, text in zip(submitters, ["newer", "new"], strict=True):
        submitter.at(text).invalidate()
        submitter.at(text).submit()
    with latest._source.engine.flights.lock:
        gate.open()
        eventually(lambda: not other._source.engine.flights.awaits(here.at("any").key))
    assert (eventually(here.at("any").peek), gate.runs) == ("new", 2)


@pytest.mark.parametrize("end", ["cancel", "failure"])
def test_a_submitter_that_comes_late_does_not_run_what_has_ended_meanwhile(broker, other, end):
    gate = Gate()
    here, there = declare(lambda text: gate() and text.upper(), broker, other, key=lambda text: "document")
    here.at("old").submit()
    gate.entered()
    there.at("newer").invalidate()
    there.at("newer").submit()
    key, waiting = here.at(None), other._source.engine.flights
    with waiting.lock:
        gate.open()
        in_state(key, "absent")
        key.cancel() if end == "cancel" else key.submit()
        failure = failure_of(key)
    eventually(lambda: not waiting.awaits(key.key))
    assert (key.status().state, key.status().last_failure.type_name) == ("absent", failure.type_name)


def index(broker):
    return declare(lambda text: text, broker, name="index", key=lambda text: "document")[0]


def losing_a_reply(real, retries, meanwhile):
    """A resolver whose first such join runs twice, with `meanwhile()` between. The event is set after that."""
    broker, resent = real.broker(), threading.Event()
    join = (commands := broker._source.connect().commands).join

    def sent_before(*args, **kwargs):
        command = join(*args, **kwargs)
        if kwargs.get("retries") == retries and not resent.is_set():
            real.redis.execute_command(*command)
            meanwhile()
            resent.set()
        return command

    commands.join = sent_before
    real.redis.script_load(SOURCES["join"])
    return index(broker), resent


@pytest.mark.parametrize("meanwhile", ["cancel", "submit"])
def test_a_submitter_holds_what_it_has_started_although_the_reply_was_lost(real, meanwhile):
    gate, key = old_attempt(real)
    there, resent = losing_a_reply(real, "own again", getattr(key, meanwhile))
    there.at("new").invalidate()
    there.at("new").submit()
    gate.open()
    assert resent.wait(PATIENCE)
    in_state(key, "absent" if meanwhile == "cancel" else "resolved")
    assert key.peek() == (None if meanwhile == "cancel" else "new")


def test_a_submit_that_is_sent_twice_leaves_a_later_one_its_order(real):
    here = index(real.broker())
    there, _ = losing_a_reply(real, "own", lambda: (here.at("new").invalidate(), here.at("new").submit()))
    there.at("old").submit()
    assert eventually(here.at("any").peek) == "new"


@pytest.mark.parametrize(("retries", "call"), [("own", "submit"), (None, "get")])
def test_a_join_that_is_sent_twice_across_a_set_leaves_no_attempt_without_a_run(real, retries, call):
    here = index(real.broker())
    there, resent = losing_a_reply(real, retries, lambda: here.at("any").set("given"))
    getattr(there.at("old"), call)()
    eventually(lambda: here.at("any").status().attempt is None)
    assert (resent.is_set(), there("old")) == (True, "given")


def test_an_order_that_waits_for_a_long_attempt_of_the_release_still_gives_its_submitter_time(real):
    gate, key = old_attempt(real)
    key.invalidate(), key.submit()
    order = f"resolvent:{{default}}:s:{key.key}"
    real.redis.hset(order, "since", 1)
    key.status()
    assert int(real.redis.hget(order, "since")) / 1000 > real.redis.time()[0] - PATIENCE
    gate.open()


def test_a_with_block_does_not_wait_on_the_loop_that_the_submit_needs(real):
    gate, _ = old_attempt(real)
    main = """async def main():
            with broker:
                await index.at("newest").asubmit()
        asyncio.run(main())"""
    child = exiting_submitter(real, is_async=True, after=main)
    assert (child.process.wait(PATIENCE), child.line()) == (0, "")
    gate.open()


@pytest.mark.parametrize("where", [{}, {"key": lambda: 1}, {"queue": "q"}], ids=["local", "key", "queued"])
def test_the_next_attempt_has_the_timeout_of_the_submit(broker, other, where):
    gate = Gate()
    here, there = declare(lambda: gate() and current_attempt().remaining, broker, other, timeout=100, **where)
    with in_process_worker(broker):
        here.at().submit()
        gate.entered()
        there.at().invalidate()
        there.with_options(timeout=3600).at().submit()
        gate.open()
        assert eventually(here.at().peek) > 100


def test_the_next_attempt_outlives_a_loop_that_was_only_there_for_the_old_one(broker, other, monkeypatch):
    monkeypatch.setattr(flights, "_LOOP_ENDS", 3600)
    gate = Gate()

    async def work():
        return await asyncio.to_thread(gate)

    here, there = declare(work, broker, other)
    old = background(asyncio.run, here.at().aget())
    gate.entered()
    there.at().invalidate()
    there.at().submit()
    gate.open()
    assert old.result(PATIENCE) == 1
    (flight,) = (waiting := broker._source.engine.flights)._by_key[here.at().key]
    flight.check_at = 0
    waiting._on_timer(flight)
    assert eventually(here.at().peek) == 2


@pytest.mark.parametrize("resolver", ["index", "Broker().resolver(**options)(work)"])
def test_a_submitter_that_exits_gives_an_old_attempt_of_its_own_only_the_grace(real, resolver):
    child = exiting_submitter(real, before=f"(old := {resolver}).at('hangs').submit()")
    assert child.process.wait(PATIENCE) == 0


def test_a_close_on_the_submitters_own_loop_waits_for_a_plain_resolver_too(broker, other):
    gate = Gate()
    here, there = declare(lambda text: gate() and text, broker, other, key=lambda text: "document")
    here.at("old").submit()
    gate.entered()

    async def main():
        await there.at("new").ainvalidate()
        await there.at("new").asubmit()
        holder = other._source.engine.holder
        background(lambda: eventually(lambda: holder._draining) and gate.open())
        other.close(grace=PATIENCE)

    asyncio.run(main())
    assert here.at("any").peek() == "new"


def test_a_submit_keeps_nothing_in_its_process(broker):
    (job,) = declare(lambda n: n, broker, queue="q", timeout=3600)
    job.at(1).submit()
    assert len(broker._source.engine.flights) == 0


@pytest.mark.parametrize("awaited", [False, True])
def test_a_job_that_an_operator_has_cancelled_is_not_enqueued_again(real, awaited):
    (job,) = declare(lambda: 1, broker := real.broker(), idempotent=True, **QUEUED)
    call = background(job if awaited else job.at().submit)
    (job_id,) = eventually(lambda: rq.Queue("q", connection=real.redis).job_ids)
    rq.cancel_job(job_id, connection=real.redis)
    assert "cancelled" in failure_of(job.at()).message
    assert isinstance(call.exception(PATIENCE), AttemptInterruptedError if awaited else type(None))
    assert (real.redis.llen("rq:queue:q"), real.keys({"a", "s"})) == (0, [])
    with in_process_worker(broker):
        assert job() == 1


def test_a_key_that_kills_its_worker_is_found_and_fails_alone(site):
    site.pool("--concurrency", 8)
    bystanders = [background(app.repeatable, f"b{number}") for number in range(3)]
    for number in range(3):
        entered(f"b{number}")
    killer = background(app.kills, "killer")
    entered("killer", 2)
    for number in range(3):
        note(f"b{number}.open")
    error = killer.exception(2 * PATIENCE)
    assert isinstance(error, AttemptLostError) and "keeps killing its worker" in str(error)
    assert all(call.result(PATIENCE) for call in bystanders)

    process = app.pid("after")
    with pytest.raises(AttemptLostError, match="keeps killing"):  # it is tried again, but not beside others
        app.kills("killer")
    assert (app.pid("later"), len(noted("killer"))) == (process, 4)
    assert "keeps killing" in app.kills.at("killer").status().last_failure.message
    note("killer.mended")
    assert app.kills("killer") != process
    assert f"k:{app.kills.at('killer').key}" not in site.backend.keys({"k"})


def test_a_key_that_runs_apart_fails_too_if_no_worker_can_run_it(site):
    (unknown,) = declare(lambda: 1, site.backend.broker(), queue="main", timeout=None)
    site.redis.set(f"resolvent:{{default}}:k:{unknown.at().key}", 2, ex=60)
    site.pool()
    with pytest.raises(ResolventError, match="no registered resolver"):
        unknown.at().get(wait=PATIENCE)


def test_a_value_that_cannot_be_stored_is_a_recorded_failure(broker):
    gate = Gate()
    (job,) = declare(lambda: gate(), broker)
    job.at().submit()
    job.at().invalidate()
    gate.open()
    assert "was not stored" in failure_of(job.at()).message


def test_a_holder_runs_a_key_again_with_its_context_variables(broker):
    gate, tenant = Gate(), ContextVar("tenant", default="nobody")
    (job,) = declare(lambda: gate() and tenant.get(), broker)
    tenant.set("ada")
    job.at().submit(), job.at().invalidate(), job.at().submit()
    gate.open()
    assert eventually(job.at().peek) == "ada"


def test_a_submit_that_only_its_submitter_could_have_run_is_a_recorded_failure_once_that_has_gone():
    with fake_broker(worker=False) as broker:
        other, gate = Broker(), Gate()
        App(other).use(App(broker).server)
        here, there = declare(lambda text: gate(), broker, other, key=lambda text: "document")
        here.at("old").submit(), there.at("new").invalidate(), there.at("new").submit()
        other.close(grace=0)
        gate.open()
        in_state(here.at("any"), "absent")
        advance(broker, 6)
        assert (failure_of(here.at("any")).type_name, gate.runs) == ("resolvent.AttemptInterruptedError", 1)


def test_a_submitted_job_that_vanishes_comes_back_although_its_status_is_polled(real):
    submitter, worker = real.broker(), real.broker()
    job, _ = declare(lambda: 1, submitter, worker, **QUEUED)
    job.at().submit()
    real.redis.delete("rq:queue:q", *real.redis.keys("rq:job:*"))
    with in_process_worker(worker):
        eventually(lambda: job.at().status().state == "resolved")


def test_an_error_of_resolvents_is_named_as_it_is_imported(broker):
    def refuses():
        raise ResolventError("no")

    (job,) = declare(refuses, broker)
    job.at().submit()
    assert failure_of(job.at()).type_name == "resolvent.ResolventError"
