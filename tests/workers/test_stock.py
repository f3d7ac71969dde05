"""Stock `rq worker` and `rq worker-pool`, with the documented flags."""

import os
import signal
import subprocess
import sys

import pytest

from resolvent import AttemptLostError, ResolutionTimeoutError, StillRunningError
from tests.support import PATIENCE, background, eventually
from tests.workers import app
from tests.workers.app import note, noted
from tests.workers.support import FLAGS, entered


@pytest.fixture
def stock(site):
    return lambda command, *words: site.start("rq.cli", command, *FLAGS, *words).says("Listening on")


def test_a_stock_worker_keeps_the_guarantees(site, stock):
    stock("worker", "main")
    note("flaky.open")
    with pytest.raises(LookupError, match="not yet"):
        app.fails_first("flaky")
    calls = [background(app.fails_first, "flaky") for _ in range(8)]
    assert [call.result(PATIENCE) for call in calls] == [2] * 8

    with pytest.raises(ResolutionTimeoutError):
        app.held.with_options(timeout=1.5)("late")
    horse = entered("late")
    with pytest.raises(StillRunningError):
        app.held("late")
    note("late.open")
    assert eventually(app.held.at("late").peek) == horse

    call = background(app.held, "doomed")
    os.kill(entered("doomed"), signal.SIGKILL)
    assert isinstance(call.exception(PATIENCE), AttemptLostError)

    assert app.on_warm_loop.at("a").get()
    eventually(lambda: len(noted("stopped")) == len(noted("started")) - 1)  # all but the horse that was killed
    eventually(lambda: all(site.redis.ttl(job) != -1 for job in site.redis.keys("rq:job:*")))


def test_chains_finish_on_one_horse_across_the_queues_of_its_worker(site, stock):
    stock("worker", "main", "side")
    assert app.chain.at(50).get(wait=PATIENCE) == 50
    assert app.async_chain.at(50).get(wait=PATIENCE) == 50
    assert len(set(app.ping.at(5).get(wait=PATIENCE))) == 1
    assert len(noted("started")) == 3
    eventually(lambda: not site.redis.keys("rq:job:*"))


def test_a_stock_pool_of_simple_workers_runs_the_hooks_once_in_each_process(stock):
    pool = stock("worker-pool", "main", "--num-workers", 2, "--worker-class", "tests.workers.support.PromptWorker")
    calls = [background(app.held, name) for name in "ab"]
    processes = sorted([entered("a"), entered("b")])
    note("a.open")
    note("b.open")
    assert sorted(call.result(PATIENCE) for call in calls) == processes
    assert app.chain.at(10).get(wait=PATIENCE) == 10
    assert sorted(noted("started")) == processes
    pool.process.send_signal(signal.SIGTERM)
    assert pool.status() == 0
    assert sorted(noted("stopped")) == processes


def test_a_stock_pool_of_forking_workers_runs_the_same_jobs(stock):
    stock("worker-pool", "main", "--num-workers", 2)
    assert app.broker.gather([app.chain.at(10), app.async_chain.at(10)], wait=PATIENCE) == [10, 10]


def test_a_stock_worker_without_an_app_is_refused_as_it_starts(site):
    worker = site.start("rq.cli", "worker", *FLAGS, RESOLVENT_APP="")
    assert worker.status() == 2
    assert "Set RESOLVENT_APP" in worker.output


def test_importing_the_package_loads_neither_rq_nor_the_core():
    code = "import sys, resolvent_workers; print({'rq', 'resolvent', 'click'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
