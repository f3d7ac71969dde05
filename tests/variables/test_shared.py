import asyncio
import contextlib
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from resolvent import ResolutionTimeoutError, StillRunningError, current_attempt
from resolvent.testing import in_process_worker
from resolvent.variables import Variable, Variables
from tests.support import PATIENCE, Events, Gate, background, eventually

ANN = {"repo": "shop", "user": "ann-secret", "socket": object()}
BOB = {"repo": "shop", "user": "bob-secret"}
FOR_ALL = {"shared_by": [], "ttl": 60}
BY_REPO = {"shared_by": ["repo"], "ttl": 60}


@pytest.fixture
def variables(broker):
    return Variables(broker)


@pytest.fixture(params=["local", "queued"])
def place(request, broker):
    """Options that make a variable run in the caller's process, or on a worker with a single slot."""
    with (
        in_process_worker(broker, ["prompts"], concurrency=1) if request.param == "queued" else contextlib.nullcontext()
    ):
        yield {"queue": "prompts", "timeout": PATIENCE} if request.param == "queued" else {}


def tree(result):
    return result.variable, result.arg, result.value, [tree(used) for used in result.dependencies]


def test_a_value_is_shared_by_contexts_of_any_kind_that_agree_in_its_fields(variables, call):
    runs = []

    @variables.variable("readme", shared_by=["repo", "items"], ttl=60)
    def readme(request, context):
        runs.append(request.arg)
        return context.repo, context["repo"], context.get("items") and context.items

    assert call(variables.resolve, "readme", ANN).value == ("shop", "shop", None)
    assert call(variables.resolve, "README", SimpleNamespace(**BOB)).value == ("shop", "shop", None)
    assert runs == [None]
    assert call(variables.resolve, "readme", SimpleNamespace(repo="blog", items=[1])).value == ("blog", "blog", [1])
    assert call(variables.resolve, "readme", BOB, "de").arg == "de"
    assert runs == [None, None, "de"]


def test_other_fields_reach_neither_it_nor_its_dependencies_nor_redis(backend, variables, call, place):
    variables.variable("seen")(lambda request, context: sorted(context))
    variables.variable("user")(lambda request, context: context.get("user", "nobody"))
    variables.variable("inner", **FOR_ALL, **place)(lambda request, context, resolve: resolve("seen").value)

    @variables.variable("outer", **BY_REPO, **place)
    async def outer(request, context, resolve_dependency):
        return [(await resolve_dependency(name)).value for name in ("user", "seen", "inner")]

    cache = {}
    assert call(variables.render, "{{user}} {{seen}}", ANN, cache=cache) == "ann-secret ['repo', 'socket', 'user']"
    assert call(variables.resolve, "outer", ANN, cache=cache).value == ["nobody", ["repo"], []]
    assert call(variables.render, "{{outer}} {{user}}", BOB) == "['nobody', ['repo'], []] bob-secret"
    stored = [backend.redis.get(key) for key in backend.redis.scan_iter("resolvent:*:v:*")]
    assert len(stored) == 2
    assert b"secret" not in b"".join(stored)


def test_reaching_for_a_field_that_was_not_named_says_so(variables):
    variables.variable("by_key", **BY_REPO)(lambda request, context: context["user"])
    variables.variable("by_attribute", **BY_REPO)(lambda request, context: context.user)
    variables.variable("personal", shared_by=["user"], ttl=60)(lambda request, context: context.get("user"))
    variables.variable("by_dependency", **BY_REPO)(lambda request, context, resolve: resolve("personal"))
    for name, error in {"by_key": KeyError, "by_attribute": AttributeError, "by_dependency": LookupError}.items():
        with pytest.raises(error, match=f"'{name}' and its dependencies cannot see 'user'. Add it to shared_by"):
            variables.resolve(name, ANN)
    with pytest.raises(KeyError, match="has no field 'repo'"):
        variables.variable("absent", **BY_REPO)(lambda request, context: context["repo"])
        variables.resolve("absent", {})


def test_dependencies_are_transitive_when_served_from_redis(variables, other, call, define, place):
    elsewhere = Variables(other)
    for each in (variables, elsewhere):
        define(each, "top", ["outer"])
        define(each, "outer", ["middle", "unknown"], **BY_REPO, **place)
    define(variables, "middle", ["inner", "leaf"], "async")
    define(variables, "inner", ["leaf"], "async", **FOR_ALL, **place)
    define(variables, "leaf")
    fresh = call(variables.resolve, "top", ANN)
    define.runs.clear()
    served = call(elsewhere.resolve, "top", BOB)
    assert define.runs == ["top"]
    assert served.value == "top(outer(middle(inner(leaf()),leaf()),None))"
    assert [used.variable for used in served.dependencies] == [
        Variable(name, f"About {name}") for name in ("outer", "middle", "inner", "leaf")
    ]
    assert tree(served) == tree(fresh)


def test_invalidation_reaches_through_variables_that_are_not_shared(broker, variables, call, define):
    source = broker.resolver(ttl=60)(lambda: "source")
    define(variables, "outer", ["middle"], **BY_REPO)
    define(variables, "middle", ["inner"], "async")
    define(variables, "inner", before=source, **FOR_ALL)
    for change in (lambda: None, lambda: call(variables.invalidate, "inner"), source.at().invalidate):
        change()
        define.runs.clear()
        for context in (ANN, BOB):
            call(variables.resolve, "outer", context)
        assert define.runs == ["outer", "middle", "inner"]
    with pytest.raises(LookupError, match="not a shared variable"):
        call(variables.invalidate, "middle")


@pytest.mark.parametrize(
    ("shared", "value", "path"),
    [
        ({"a": 60, "b": 60}, "top(a(b(None)))", "a -> b -> a"),
        ({"a": 60}, "top(a(b(None)))", "a -> b -> a"),
        ({"a": 0}, "top(a(b(None)))", "a -> b -> a"),
        ({}, "top(a(b(None)))", "a -> b -> a"),
        ({"b": 60}, "top(a(b(a(None))))", "b -> a -> b"),
    ],
    ids=["both", "first", "first-unstored", "neither", "second"],
)
def test_a_value_computed_past_a_cut_cycle_is_not_stored(
    backend, variables, define, caplog, place, shared, value, path
):
    def options(name):
        return {"shared_by": [], "ttl": shared[name], **place} if name in shared else {}

    define(variables, "top", ["a"], **FOR_ALL, **place)
    define(variables, "a", ["b"], "async", **options("a"))
    define(variables, "b", ["a"], **options("b"))
    assert variables.resolve("top").value == value
    assert f": {path}." in caplog.text
    assert backend.keys({"v", "a"}) == []


def test_a_shared_cycle_entered_from_both_ends_of_a_render_ends(backend, variables, call, define):
    both = threading.Barrier(2, timeout=PATIENCE)

    def meet():
        if len(define.runs) <= 2:
            both.wait()

    define(variables, "a", ["b", "leaf"], before=meet, **FOR_ALL)
    define(variables, "b", ["a"], "async", before=meet, **FOR_ALL)
    define(variables, "leaf", **FOR_ALL)
    assert call(variables.render, "{{a}} {{b}}") in ("a(b(None),leaf()) b(None)", "a(None,leaf()) b(a(None,leaf()))")
    assert ["#leaf:" in key for key in backend.keys({"v", "a"})] == [True]


def test_a_cycle_through_a_resolvers_own_threads_is_cut(variables, define):
    @variables.variable("a", **FOR_ALL)
    def a(request, context, resolve_dependency):
        with ThreadPoolExecutor() as pool:
            return pool.submit(resolve_dependency, "b").result().value

    define(variables, "b", ["a"], **FOR_ALL)
    assert background(variables.render, "{{a}}").result(PATIENCE) == "b(None)"


def test_a_shared_diamond_in_flight_runs_its_base_once(broker, variables, call, define, caplog):
    gate, events = Gate(), Events(broker)
    define(variables, "left", ["base"], **FOR_ALL)
    define(variables, "right", ["base"], "async", **FOR_ALL)
    define(variables, "base", before=gate, **FOR_ALL)
    rendered = background(call, variables.render, "{{left}} {{right}}")
    events.reach("joined")
    gate.open()
    assert rendered.result(PATIENCE) == "left(base()) right(base())"
    assert (gate.runs, caplog.messages) == (1, [])


def test_none_is_stored_but_neither_a_failure_nor_a_fallback_for_one(backend, variables):
    variables.variable("nothing", **FOR_ALL)(lambda request, context: None)
    variables.variable("broken", **FOR_ALL)(lambda request, context: 1 / 0)

    @variables.variable("careful", **FOR_ALL)
    def careful(request, context, resolve_dependency):
        with pytest.raises(ZeroDivisionError):
            resolve_dependency("broken")
        return "fallback"

    assert variables.render("{{nothing}} {{careful}}") == "{{nothing}} fallback"
    assert ["#nothing:" in key for key in backend.keys({"v"})] == [True]


def test_the_attempt_lasts_as_long_as_the_resolver(backend, variables):
    gate = Gate()

    @variables.variable("slow", timeout=1, **FOR_ALL)
    async def slow(request, context):
        assert current_attempt().remaining <= 1
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return await asyncio.to_thread(gate)

    with pytest.raises(ResolutionTimeoutError):
        variables.resolve("slow")
    gate.entered()
    with pytest.raises(StillRunningError):
        variables.resolve("slow")
    gate.open()
    eventually(lambda: backend.keys({"v"}))
    assert variables.resolve("slow").value == 1


@dataclass
class Repo:
    name: str


@dataclass
class Chat:
    repo: Repo


def test_classes_in_the_resolvers_annotations_cross_the_broker(variables, place):
    @variables.variable("fork", **BY_REPO, **place)
    def fork(request, context: Chat) -> Repo:
        return Repo(f"{context.repo.name}-fork")

    assert variables.resolve("fork", Chat(Repo("shop"))).value == Repo("shop-fork")


def test_shared_resolvers_of_one_variable_never_share_values(broker, variables):
    def register(variables, value, **options):
        score = lambda request, context: context["user"].startswith(value)  # noqa: E731
        variables.variable("tier", can_resolve=score, **FOR_ALL, **options)(lambda request, context: value)

    register(variables, "ann")
    for each in (variables, Variables(broker)):
        with pytest.raises(ValueError, match="would share their values"):
            register(each, "bob")
    register(variables, "bob", version=2)
    assert [variables.render("{{tier}}", context) for context in (ANN, BOB)] == ["ann", "bob"]
    variables.unregister("tier")
    register(variables, "ann")
    assert variables.render("{{tier}}", ANN) == "ann"


FLEET = """
    import asyncio, json, os, sys
    import redis
    from resolvent import Broker
    from resolvent.testing import in_process_worker
    from resolvent.variables import Variables

    broker, log = Broker(), redis.Redis.from_url(os.environ["RESOLVENT_URL"])
    variables, graphs = Variables(broker), json.loads(sys.argv[1])

    def plain(request, context, resolve):
        log.rpush(f"runs:{context.graph}", request.name)
        return f"{request.name}({','.join(str(resolve(need)) for need in graphs[context.graph][request.name])})"

    async def awaited(request, context, resolve):
        log.rpush(f"runs:{context.graph}", request.name)
        results = await asyncio.gather(*map(resolve, graphs[context.graph][request.name]))
        return f"{request.name}({','.join(map(str, results))})"

    for number, name in enumerate(graphs[0]):
        place = {"queue": "prompts", "timeout": 60} if number % 3 == 0 else {}
        variables.variable(name, shared_by=["graph"], ttl=60, **place)(plain if number % 2 else awaited)

    with in_process_worker(broker, concurrency=1):
        print("ready")
        for line in sys.stdin:
            graph, template, awaits = json.loads(line)
            arguments = template, {"graph": graph, "process": os.getpid()}
            print(asyncio.run(variables.arender(*arguments)) if awaits else variables.render(*arguments))
"""


def test_random_graphs_over_several_processes(real):
    rng, nodes = random.Random(7), [f"n{number}" for number in range(8)]
    acyclic = [
        {node: [n for n in nodes[at + 1 :] if rng.random() < 0.4] for at, node in enumerate(nodes)} for _ in "123"
    ]
    graphs = acyclic + [{**graph, "n0": ["n3", "n7"], "n7": ["n0"]} for graph in acyclic]
    children = [real.child(FLEET, json.dumps(graphs)) for _ in range(3)]
    assert [child.line() for child in children] == ["ready"] * 3

    def evaluate(graph, node):
        return f"{node}({','.join(evaluate(graph, need) for need in graph[node])})"

    for number, graph in enumerate(graphs):
        orders = [rng.sample(nodes, len(nodes)) for _ in children]
        for at, (child, order) in enumerate(zip(children, orders, strict=True)):
            child.tell(json.dumps([number, " ".join(f"{{{{{node}}}}}" for node in order), at % 2]))
        for child, order in zip(children, orders, strict=True):
            values = child.line().split()
            if graph in acyclic:
                assert values == [evaluate(graph, node) for node in order]
            else:
                assert [value.partition("(")[0] for value in values] == order
                assert "None" in values[order.index("n0")]
        if graph in acyclic:
            assert sorted(real.redis.lrange(f"runs:{number}", 0, -1)) == [node.encode() for node in nodes]
        real.redis.delete(f"runs:{number}")
    assert len([key for key in real.keys({"v"}) if "#n0:" in key or "#n7:" in key]) == 2 * len(acyclic)
    for child in children:
        child.process.stdin.close()
    assert [child.process.wait(PATIENCE) for child in children] == [0] * 3
