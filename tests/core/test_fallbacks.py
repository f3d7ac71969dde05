"""What a value rests on when its resolver has caught the failure of another."""

import contextlib

import pytest

from resolvent import ResolutionTimeoutError, WaitTimeoutError, current_attempt
from resolvent.testing import advance, fake_broker
from tests.core.support import sweep
from tests.support import PATIENCE, Gate, background, declare, eventually, in_state


def test_a_fallback_rests_on_what_a_dependency_read_before_it_timed_out(backend, broker):
    (setting,) = declare(lambda: 0, broker, name="setting")
    (slow,) = declare(lambda: current_attempt().sleep(setting() + PATIENCE), broker, name="slow", timeout=1)

    @broker.resolver(ttl=None)
    def report():
        with contextlib.suppress(ResolutionTimeoutError):
            return slow()
        return "unknown"

    assert (setting(), report()) == (0, "unknown")
    in_state(slow.at(), "absent")
    setting.at().invalidate()
    assert not backend.keys({"v", "u", "d"})


@pytest.mark.parametrize("shape", ["value", "batch", "failure"])
@pytest.mark.parametrize("then", ["lasting", "brief", "after an unstored one", "once the failure is off show"])
def test_what_is_built_on_a_failure_does_not_outlive_its_edges_when_the_next_value_reads_something_else(then, shape):
    with fake_broker() as broker:
        (source,) = declare(lambda: "old", broker, name="source", ttl=6000)
        failures, ttls = [source], {"brief": [1], "after an unstored one": [6000, 0]}.get(then, [6000])

        def flaky():
            if failures:
                raise KeyError(failures.pop()())
            current_attempt().set_ttl(ttls.pop())

        def caught(resolver):
            with pytest.raises(KeyError) as failure:
                resolver()
            return failure.value.args[0]

        def build():
            found = caught(middle)
            for _ in range(13 if then == "once the failure is off show" else 0):
                pass_time()
            while ttls:
                background(middle).result(PATIENCE)
            for _ in range(4 if then == "brief" else 0):  # so that its edges would go while this runs
                pass_time()
            return found

        def fail():
            raise KeyError(build())

        def pass_time():
            advance(broker, 50)

        options = {"name": "built", "ttl": 6000, "timeout": None}
        (middle,) = declare(flaky, broker, name="middle", ttl=6000)
        if shape == "batch":
            batch = broker.batch_resolver(**options)(lambda items: [build()] * len(items))
            built, value = batch.at(1), batch([1, 2])[0]
        else:
            (failing,) = declare(fail, broker, name="failing", timeout=None)
            built = declare(build if shape == "value" else lambda: caught(failing), broker, **options)[0].at()
            value = built.get()
        assert (value, built.peek()) == ("old", None if then == "brief" else "old")
        advance(broker, 300)
        source.at().invalidate()
        assert built.peek() is None


def test_a_value_does_not_expire_with_a_dependency_that_it_stopped_waiting_for():
    with fake_broker() as broker:
        gate = Gate()
        (hint,) = declare(lambda: gate(), broker, name="hint", ttl=1, tags=["hints"])

        def write():
            with pytest.raises(WaitTimeoutError):
                hint.at().get(wait=0)
            gate.open()
            eventually(lambda: hint.at().status().state != "running")
            advance(broker, 2)
            return "report"

        report = declare(write, broker, ttl=600, timeout=None)[0].at()
        assert (report.get(), report.peek()) == ("report", "report")


def fails_once(broker, source, before=lambda: None):
    failures = [source]

    def flaky():
        if failures:
            found = failures.pop()()
            before()
            raise KeyError(found)

    return declare(flaky, broker, name="flaky", ttl=100, timeout=None)[0]


def resolve_twice(broker, resolver):
    background(resolver).result(PATIENCE)
    for _ in range(6):
        advance(broker, 20)
        eventually(lambda: not sweep(broker))
    background(resolver).result(PATIENCE)


def test_a_failure_that_was_passed_on_keeps_its_edges_through_later_values():
    with fake_broker() as broker:
        (source,) = declare(lambda: "old", broker, name="source", ttl=6000)
        flaky = fails_once(broker, source)
        (middle,) = declare(lambda: flaky(), broker, name="middle")

        def build():
            with pytest.raises(KeyError) as failure:
                middle()
            resolve_twice(broker, flaky)
            return failure.value.args[0]

        page = declare(build, broker, name="page", ttl=6000, timeout=None)[0].at()
        assert (page.get(), page.peek()) == ("old", "old")
        advance(broker, 600)
        source.at().invalidate()
        assert page.peek() is None


def test_so_does_one_with_more_waiters_than_a_script_looks_at():
    with fake_broker() as broker:
        (source,) = declare(lambda: "old", broker, name="source", ttl=6000)
        failing, storing, caught = Gate(), Gate(), []
        flaky = fails_once(broker, source, failing)

        def build(n):
            with pytest.raises(KeyError) as failure:
                flaky()
            caught.append(n)
            storing()
            return failure.value.args[0]

        (page,) = declare(build, broker, name="page", ttl=6000, timeout=None)
        pages = [page.at(n) for n in range(210)]
        values = background(broker.gather, pages, concurrency=len(pages))
        eventually(lambda: len(flaky.at().status().dependents) == len(pages))
        failing.open()
        eventually(lambda: len(caught) == len(pages))
        resolve_twice(broker, flaky)
        storing.open()
        assert set(values.result(PATIENCE)) == {"old"}
        advance(broker, 600)
        source.at().invalidate()
        assert not any(each.peek() for each in pages)


def test_a_fallback_on_a_timeout_does_not_outlive_the_edges_of_the_late_value():
    with fake_broker() as broker:
        gate = Gate()
        (source,) = declare(lambda: "old", broker, name="source", ttl=6000)
        (slow,) = declare(lambda: (source(), gate()), broker, name="slow", ttl=5, timeout=30)

        def build():
            with pytest.raises(ResolutionTimeoutError):
                slow()
            gate.open()
            in_state(slow.at(), "resolved")
            for _ in range(4):
                advance(broker, 50)
            return "fallback"

        page = declare(build, broker, name="page", ttl=6000, timeout=None)[0].at()
        value = background(page.get)
        gate.entered()
        advance(broker, 31)
        assert value.result(PATIENCE) == "fallback"
        advance(broker, 300)
        source.at().invalidate()
        assert page.peek() is None
