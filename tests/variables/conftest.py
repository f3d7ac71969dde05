import asyncio
import inspect
import threading

import fakeredis
import pytest

from resolvent import Broker
from resolvent.variables import Variables
from tests.support import eventually


@pytest.fixture
def variables():
    """On a Redis that is down, which variables that are not shared must never notice."""
    server = fakeredis.FakeServer()
    server.connected = False
    before = set(threading.enumerate())
    with Broker(fakeredis.FakeRedis(server=server)) as broker:
        yield Variables(broker)
    eventually(lambda: not [new for new in set(threading.enumerate()) - before if new.name.startswith("resolvent-")])


@pytest.fixture(params=["blocking", "asyncio"])
def call(request):
    """`call(variables.render, ...)` calls that method, or its twin in an event loop."""

    def call(method, *args, **kwargs):
        if request.param == "blocking":
            return method(*args, **kwargs)
        return asyncio.run(getattr(method.__self__, f"a{method.__name__}")(*args, **kwargs))

    return call


@pytest.fixture
def define():
    """Registers a "plain" or "async" variable whose value is like "a(b(),None)". `define.runs` lists the runs."""

    def define(variables, name, needs=(), kind="plain", before=None, **options):
        def text(results):
            return f"{name}({','.join(map(str, results))})"

        def plain(request, context, resolve_dependency):
            define.runs.append(name)
            if before:
                before()
            return text([resolve_dependency(need) for need in needs])

        async def awaited(request, context, resolve_dependency):
            define.runs.append(name)
            if before:
                await (before() if inspect.iscoroutinefunction(before) else asyncio.to_thread(before))
            return text(await asyncio.gather(*map(resolve_dependency, needs)))

        variables.variable(name, description=f"About {name}", **options)(plain if kind == "plain" else awaited)

    define.runs = []
    return define
