import asyncio
import contextvars
import itertools
import random
import threading

import pytest

from resolvent import AttemptInterruptedError, DepthError
from tests.support import PATIENCE, Child, Gate, background

KINDS = ("plain", "async")
PAIRS = list(itertools.product(KINDS, repeat=2))


def names(result):
    return [dependency.variable.name for dependency in result.dependencies]


@pytest.mark.parametrize("kinds", list(itertools.product(KINDS, repeat=3)), ids="-".join)
def test_plain_and_async_resolvers_mix_in_any_order(variables, call, define, kinds):
    for name, needs, kind in zip("abc", (["b", "unknown"], ["C"], []), kinds, strict=True):
        define(variables, name, needs, kind)
    result = call(variables.resolve, "a")
    assert (result.value, names(result), names(result.dependencies[0])) == ("a(b(c()),None)", ["b", "c"], ["c"])
    assert call(variables.render, "{{c}} {{a}}") == "c() a(b(c()),None)"
    assert sorted(define.runs) == list("aabbcc")


@pytest.mark.parametrize("kind", KINDS)
def test_a_diamond_with_both_branches_in_flight_is_no_cycle(variables, call, define, caplog, kind):
    gate = Gate()
    define(variables, "base", kind=kind, before=gate)

    @variables.variable("branch")
    async def branch(request, context, resolve_dependency):
        waiting = asyncio.ensure_future(resolve_dependency("base"))
        await asyncio.sleep(0)  # it has asked
        await context.wait()
        gate.open()
        return (await waiting).value

    assert call(variables.render, "{{branch:left}} {{branch:right}}", asyncio.Barrier(2)) == "base() base()"
    assert (gate.runs, caplog.messages) == (1, [])


def test_a_cycle_is_cut_at_the_call_that_closes_it(variables, call, define, caplog):
    define(variables, "top", ["a"])
    define(variables, "a", ["b", "leaf"], "async")
    define(variables, "b", ["A", "b", "leaf"])
    define(variables, "leaf")
    result = call(variables.resolve, "top")
    assert (result.value, names(result)) == ("top(a(b(None,None,leaf()),leaf()))", ["a", "b", "leaf"])
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2
    assert ": a -> b -> a." in caplog.messages[0]
    assert ": b -> b." in caplog.messages[1]


@pytest.mark.parametrize("kinds", PAIRS, ids="-".join)
def test_a_cycle_entered_from_both_ends_is_cut_once(variables, call, define, caplog, kinds):
    both = threading.Barrier(2, timeout=PATIENCE)
    define(variables, "a", ["b"], kinds[0], before=both.wait)
    define(variables, "b", ["a"], kinds[1], before=both.wait)
    assert call(variables.render, "{{a}} {{b}}") in ("a(b(None)) b(None)", "a(None) b(a(None))")
    assert len(caplog.messages) == 1


@pytest.mark.parametrize("cyclic", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_random_graphs(variables, call, define, caplog, seed, cyclic):
    rng, nodes = random.Random(seed), [f"n{number}" for number in range(14)]
    graph = {node: [n for n in nodes[0 if cyclic else at + 1 :] if rng.random() < 0.2] for at, node in enumerate(nodes)}
    for node, needs in graph.items():
        define(variables, node, needs, rng.choice(KINDS))
    cache = {}
    call(variables.render, " ".join(f"{{{{{node}}}}}" for node in nodes), strict=True, cache=cache)
    results = {node: variables.resolve(node, cache=cache) for node in nodes}
    assert sorted(define.runs) == sorted(nodes)
    cuts = [(node, need) for node in nodes for need in graph[node] if need not in names(results[node])]
    assert len(cuts) == len(caplog.messages)
    for node, result in results.items():
        kept = [need for need in graph[node] if (node, need) not in cuts]
        assert result.value == f"{node}({','.join(str(results[n] if n in kept else None) for n in graph[node])})"
        assert set(names(result)) == {name for need in kept for name in (need, *names(results[need]))}
    assert bool(cuts) == cyclic


@pytest.mark.parametrize("kinds", [("plain",), ("async",), KINDS], ids="-".join)
def test_a_chain_may_be_100_deep(variables, call, define, kinds):
    for number, kind in zip(range(101), itertools.cycle(kinds)):
        define(variables, f"n{number}", [f"n{number - 1}"] if number else [], kind)
    assert len(call(variables.resolve, "n99").dependencies) == 99
    with pytest.raises(DepthError, match="maximum depth of 100"):
        call(variables.resolve, "n100")


def test_another_argument_is_another_dependency(variables, call):
    @variables.variable("count")
    def count(request, context, resolve_dependency):
        return resolve_dependency("count", request.arg[1:]).value + 1 if request.arg else 0

    result = call(variables.resolve, "count", arg="abc")
    assert [(used.arg, used.value) for used in (result, *result.dependencies)] == [
        ("abc", 3),
        ("bc", 2),
        ("c", 1),
        ("", 0),
    ]


def test_a_failure_happens_once_and_can_be_caught(variables, call, define):
    define(variables, "leaf")

    @variables.variable("broken")
    async def broken(request, context, resolve_dependency):
        context.append(await resolve_dependency("leaf"))
        raise OSError("broken")

    @variables.variable("careful")
    def careful(request, context, resolve_dependency):
        with pytest.raises(OSError, match="broken"):
            resolve_dependency("broken")
        return "fallback"

    runs, cache = [], {}
    assert names(call(variables.resolve, "careful", runs, cache=cache)) == ["leaf"]
    with pytest.raises(OSError, match="broken"):
        call(variables.resolve, "broken", runs, cache=cache)
    assert len(runs) == 1


def test_a_cache_makes_several_calls_one_request_of_one_context(variables, call, define):
    define(variables, "a", ["b"], "async")
    define(variables, "b")
    cache = {}
    assert call(variables.render, "{{a}} {{A}}", {"user": 1}, cache=cache) == "a(b()) a(b())"
    assert variables.resolve("b", {"user": 1}, cache=cache).value == "b()"
    assert define.runs == ["a", "b"]
    with pytest.raises(ValueError, match="another context"):
        call(variables.resolve, "b", {"user": 2}, cache=cache)


def test_requests_in_flight_share_nothing(variables, call):
    both = threading.Barrier(2, timeout=PATIENCE)
    variables.variable("user")(lambda request, context: (both.wait(), context)[1])
    calls = [background(call, variables.render, "{{user}}", user) for user in ("ann", "bob")]
    assert [future.result(PATIENCE) for future in calls] == ["ann", "bob"]


def test_a_resolver_that_renders_stays_in_its_request(variables, call, define, caplog):
    define(variables, "leaf")
    variables.variable("page")(lambda request, context: variables.render("{{leaf}} {{page}}", context))
    variables.variable("endless")(lambda request, context: variables.render("{{endless}}", context + 1))
    result = call(variables.resolve, "page", {})
    assert (result.value, names(result)) == ("leaf() {{page}}", ["leaf"])
    assert "page -> page" in caplog.text
    with pytest.raises(DepthError):
        call(variables.resolve, "endless", 0)


def test_where_resolvers_run(variables):
    user = contextvars.ContextVar("user")
    user.set("ann")
    variables.variable("thread")(lambda request, context: (threading.current_thread(), user.get()))

    @variables.variable("loop")
    async def loop(request, context):
        return asyncio.get_running_loop(), user.get()

    variables.variable("via_plain")(lambda request, context, resolve_dependency: resolve_dependency("loop").value)

    async def main():
        assert (await variables.aresolve("via_plain")).value == (asyncio.get_running_loop(), "ann")
        thread, name = (await variables.aresolve("thread")).value
        assert (thread is threading.current_thread(), name) == (False, "ann")
        return variables.resolve("loop").value  # a blocking call in a running loop, as in a notebook

    assert variables.resolve("thread").value == (threading.current_thread(), "ann")
    assert asyncio.run(main()) == variables.resolve("loop").value


def test_blocking_the_loop_that_has_to_resolve_is_refused(variables, call, define):
    define(variables, "leaf", kind="async")

    @variables.variable("careless")
    async def careless(request, context):
        return variables.resolve("leaf", context)

    with pytest.raises(RuntimeError, match="Await aresolve"):
        call(variables.resolve, "careless")


def test_a_task_is_cancelled_with_its_last_waiter_and_starts_over_later(variables, define):
    async def main():
        entered, release, cancelled, cache = asyncio.Event(), asyncio.Event(), asyncio.Event(), {}

        async def hold():
            entered.set()
            try:
                await release.wait()
            except asyncio.CancelledError:
                cancelled.set()
                raise

        async def cancel_a_render(also_waiting):
            entered.clear()
            render = asyncio.create_task(variables.arender("{{top}}", cache=cache))
            await entered.wait()
            others = [asyncio.create_task(variables.aresolve(name, cache=cache)) for name in also_waiting]
            await asyncio.sleep(0)
            render.cancel()
            await asyncio.wait([render])
            return others

        define(variables, "top", ["slow"], "async")
        define(variables, "slow", kind="async", before=hold)
        await cancel_a_render([])
        await cancelled.wait()
        (other,) = await cancel_a_render(["slow"])
        release.set()
        assert (await other).value == "slow()"
        assert define.runs == ["top", "slow"] * 2

    asyncio.run(main())


def test_an_interruption_is_not_cached(variables):
    interruptions = [KeyboardInterrupt()]

    @variables.variable("plain")
    def plain(request, context):
        if interruptions:
            raise interruptions.pop()
        return "done"

    @variables.variable("cancelled")
    async def cancelled(request, context):
        raise asyncio.CancelledError

    cache = {}
    with pytest.raises(KeyboardInterrupt):
        variables.resolve("plain", cache=cache)
    assert variables.resolve("plain", cache=cache).value == "done"
    with pytest.raises(AttemptInterruptedError):
        variables.resolve("cancelled")


def test_async_resolvers_work_on_both_sides_of_a_fork():
    code = """
        import asyncio, os, sys
        from resolvent import Broker
        from resolvent.variables import Variables

        variables = Variables(Broker())

        @variables.variable("side")
        async def side(request, context):
            return await asyncio.to_thread(str, context)

        print(variables.render("{{side}}", "before"))
        if not os.fork():
            print(variables.render("{{side}}", "child"))
            sys.exit()
        os.wait()
        print(variables.render("{{side}}", "parent"))
    """
    child = Child(code, "unix:///no/server/is/needed")
    try:
        assert [child.line() for _ in range(3)] == ["before", "child", "parent"]
    finally:
        child.kill()
