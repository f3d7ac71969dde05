"""The guarantees among real processes that are killed, paused and forked."""

import signal
import subprocess
import sys

import pytest

from resolvent import AttemptInterruptedError, AttemptLostError, ResolutionTimeoutError
from tests.support import PATIENCE, Events, background, eventually, in_state

HOLDER = """
    import ast, sys
    from resolvent import Broker

    broker_options, options = map(ast.literal_eval, sys.argv[1:])
    broker = Broker(**broker_options)

    @broker.resolver(ttl=60, name="f", **options)
    def f():
        print("running")
        return input()

    try:
        print(f())
    except Exception as error:
        print(type(error).__name__)
        sys.stdin.read()
"""


def holder(real, broker_options=None, **options):
    child = real.child(HOLDER, broker_options or {}, options)
    assert child.line() == "running"
    return child


def waiting(real, **options):
    broker = real.broker()
    events = Events(broker)
    resolver = broker.resolver(ttl=60, name="f", **options)(lambda: "anew")
    waiter = background(resolver)
    events.reach("joined")
    return resolver, waiter, events


def test_guarantee_1_holds_across_real_processes(real):
    code = """
        import os, time
        from concurrent.futures import ThreadPoolExecutor
        import redis
        from resolvent import Broker

        @Broker().resolver(ttl=60, name="f")
        def f(n):
            time.sleep(0.005)
            return redis.Redis.from_url(os.environ["RESOLVENT_URL"]).incr(f"runs:{n}")

        print("ready")
        input()
        with ThreadPoolExecutor(20) as pool:
            print(set(pool.map(f, [n for n in range(30) for _ in range(10)])))
    """
    children = [real.child(code) for _ in range(3)]
    assert [child.line() for child in children] == ["ready"] * 3
    for child in children:
        child.tell()
    assert [child.line() for child in children] == ["{1}"] * 3


def test_guarantee_9_a_killed_holder_is_lost_long_before_its_lease_ends(real):
    child = holder(real, {"lease": 3600})
    resolver, waiter, events = waiting(real)
    child.kill()
    assert type(waiter.exception(30)) is AttemptLostError
    assert events.count("lost") == 1
    assert resolver.at().status().state == "absent"
    assert resolver() == "anew"


def test_guarantee_9_idempotent_waiters_start_over(real):
    child = holder(real)
    _, waiter, _ = waiting(real, idempotent=True)
    child.kill()
    assert waiter.result() == "anew"


@pytest.mark.parametrize("timeout", [None, 0.1])
def test_guarantee_9_a_call_that_finds_the_holder_suspect_awaits_the_verdict(real, timeout):
    child = holder(real, timeout=timeout)
    resolver = real.broker().resolver(ttl=60, name="f")(lambda: "anew")
    in_state(resolver.at(), "overrun" if timeout else "running")
    child.kill()
    eventually(lambda: real.subscriptions() == 0)
    assert resolver() == "anew"


def test_guarantee_9_a_paused_holder_keeps_its_key_within_the_lease(real):
    child = holder(real, {"lost_after": 0.1})
    resolver, waiter, _ = waiting(real)
    child.signal(signal.SIGSTOP)
    paused_at = resolver.at().status().attempt.age
    eventually(lambda: resolver.at().status().attempt.age > paused_at + 1)
    child.signal(signal.SIGCONT)
    child.tell("survived")
    assert waiter.result() == "survived"


def test_guarantee_10_a_holder_paused_past_its_lease_cannot_overwrite_a_newer_value(real):
    child = holder(real, {"lease": 2, "lost_after": 0.2})
    resolver, waiter, _ = waiting(real)
    child.signal(signal.SIGSTOP)
    assert type(waiter.exception()) is AttemptLostError
    assert resolver() == "anew"
    child.tell("old")
    child.signal(signal.SIGCONT)
    assert child.line() == "AttemptLostError"
    assert resolver() == "anew"


def test_once_is_not_run_again_after_its_holder_is_lost_until_invalidated(real):
    child = holder(real, once=True)
    resolver, waiter, _ = waiting(real, once=True)
    child.kill()
    assert type(waiter.exception()) is AttemptLostError
    for call in (resolver, resolver.at().submit, resolver.at().refresh):
        with pytest.raises(AttemptLostError, match="once=True"):
            call()
    assert resolver.at().status().marked
    resolver.at().invalidate()
    assert resolver() == "anew"


def test_guarantee_8_ctrl_c_in_the_holder_reaches_others_as_an_interruption(real):
    child = holder(real)
    _, waiter, _ = waiting(real)
    child.signal(signal.SIGINT)
    assert type(waiter.exception()) is AttemptInterruptedError


def test_guarantee_8_a_process_that_exits_finishes_what_it_submitted(real):
    child = real.child("""
        import time
        from resolvent import Broker
        Broker().resolver(ttl=60, name="f")(lambda: time.sleep(0.3) or "kept").at().submit()
    """)
    assert child.process.wait() == 0
    assert real.broker().resolver(ttl=60, name="f")(lambda: "anew")() == "kept"


def test_a_fork_while_calls_are_waiting_leaves_parent_and_child_working(real):
    child = real.child("""
        import os, sys, threading, warnings
        from resolvent import Broker

        warnings.simplefilter("ignore")
        broker, running, release = Broker(lease=3600), threading.Event(), threading.Event()

        @broker.resolver(ttl=60, name="f")
        def f(n=0):
            running.set()
            release.wait(None if n == 0 else 0)
            return f"value {n}"

        parent = threading.Thread(target=lambda: os.write(1, f"parent: {f()}\\n".encode()))
        parent.start()
        running.wait()
        if os.fork() == 0:
            print("child:", f(1))
            os.write(1, f"child: {f()}\\n".encode())  # in one piece, as the parent's line comes with it
            sys.exit()
        input()
        release.set()
        parent.join()
        os.wait()
    """)
    assert child.line() == "child: value 1"
    child.tell()
    assert {child.line(), child.line()} == {"child: value 0", "parent: value 0"}
    assert child.process.wait() == 0


def test_a_forked_child_does_not_keep_its_dead_parents_key_alive(real):
    child = real.child("""
        import os, sys, warnings
        from resolvent import Broker

        warnings.simplefilter("ignore")

        @Broker(lease=3600).resolver(ttl=60, name="f")
        def f():
            if os.fork() == 0:
                print("forked")
            sys.stdin.read()
            os._exit(0)

        f()
    """)
    assert child.line() == "forked"
    _, waiter, _ = waiting(real)
    child.signal(signal.SIGKILL)
    assert type(waiter.exception(30)) is AttemptLostError


@pytest.mark.parametrize("skew", [-900, 900])
def test_client_clocks_15_minutes_apart_change_nothing(real, skew):
    shifted = f"""
    import time
    true_time, true_ns = time.time, time.time_ns
    time.time, time.time_ns = lambda: true_time() + {skew}, lambda: true_ns() + {skew} * 10**9
    """
    child = real.child(shifted + HOLDER, {"lease": 30}, {"timeout": 2})
    assert child.line() == "running"
    resolver, waiter, _ = waiting(real)
    assert type(waiter.exception()) is ResolutionTimeoutError
    assert 2 <= resolver.at().status().attempt.age < 60
    child.tell("late")
    assert eventually(resolver.at().peek) == "late"
    assert 0 < resolver.at().status().expires_in <= 60


def test_the_brokers_threads_import_nothing_as_they_connect_which_would_hang_a_child_forked_meanwhile(real):
    code = """
import sys
from resolvent import Broker
broker = Broker(sys.argv[1])
limit, before = broker.limit("l", concurrency=1), set(sys.modules)
limit.status()
assert set(sys.modules) == before, set(sys.modules) - before
"""
    subprocess.run([sys.executable, "-c", code, real.url], check=True, timeout=PATIENCE)
