"""Variables that are resolved once across the fleet.

Each is a resolver of the broker whose arguments are the variable's argument and the named context fields. Its
attempt is a request of its own, which starts from those alone: neither the rest of the caller's context nor
anything resolved from it can reach a value that other users will get.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from resolvent import Broker, CycleError, Resolution, current_attempt
from resolvent.variables._context import SharedContext
from resolvent.variables._graph import Node
from resolvent.variables._registry import Registry, VariableResolver
from resolvent.variables._request import Outcome, Request
from resolvent.variables._values import ResolvedVariable, Variable, VariableRequest

# What crosses the broker: the value, whether it may be stored, the rows, and which of them are its dependencies.
# A row is a variable's name and description, its argument and value, and which earlier rows it depends on.
Row = tuple[str, str, str | None, Any, list[int]]
Record = tuple[Any, bool, list[Row], list[int]]


class Shared(NamedTuple):
    registry: Registry
    variable: Variable
    resolver: VariableResolver
    fields: frozenset[str]


class Sharing:
    """The callers' side of a shared variable."""

    def __init__(self, broker: Broker, shared: Shared, options: dict[str, Any]) -> None:
        self._fields = shared.fields
        function = (_AsyncFunction if shared.resolver.is_async else _PlainFunction)(shared)
        self._identity = function.__module__, function.__qualname__, str(options.get("version"))
        declare = broker.resolver(**options)
        clash = ValueError(
            f"Another function of this name is already a shared resolver of {shared.variable.name!r} on this broker, "
            "and the two would share their values. Unregister it from these Variables, or give each a version=."
        )
        for sibling in shared.registry.resolvers(shared.variable.name):
            if (
                sibling.sharing
                and sibling.sharing._identity == self._identity
                and not shared.resolver.redefines(sibling)
            ):
                raise clash
        try:
            self._resolver = declare(function)
        except ValueError:
            raise clash from None

    def at(self, request: VariableRequest, context: Any) -> Resolution[Any]:
        return self._resolver.at(request.arg, SharedContext.fields_of(context, self._fields))

    def get(self, request: VariableRequest, within: Request) -> Outcome:
        resolution = self.at(request, within.context)
        with _cutting_cycles(resolution, within):
            return _outcome(resolution.get(), within)
        return None, ()

    async def aget(self, request: VariableRequest, within: Request) -> Outcome:
        resolution = self.at(request, within.context)
        with _cutting_cycles(resolution, within):
            return _outcome(await resolution.aget(), within)
        return None, ()


@contextmanager
def _cutting_cycles(resolution: Resolution[Any], within: Request) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        within.graph.storable = False  # a failure does not say whether a cut cycle led to it
        if not (isinstance(error, CycleError) and error.key == resolution.key):
            raise
        within.graph.cut(key.rpartition(":")[0].rpartition("#")[2] for key in error.path)


class _Function:
    """The holder's side: what the broker runs. Its name is that of the user's function, "#" and the variable's."""

    def __init__(self, shared: Shared) -> None:
        function = shared.resolver.function
        named = function if hasattr(function, "__qualname__") else type(function)
        self._shared = shared
        self.__module__ = named.__module__
        self.__qualname__ = f"{named.__qualname__}#{shared.variable.name.casefold()}"
        self.__wrapped__ = function  # the classes in its annotations may cross the broker
        self.__signature__ = inspect.signature(lambda arg, fields: None)

    def __eq__(self, other: object) -> bool:
        """So that the broker lets a variable be registered again once it has been unregistered or redefined."""
        if not isinstance(other, _Function):
            return NotImplemented
        return other._shared.registry is self._shared.registry or self._shared.resolver.redefines(
            other._shared.resolver
        )

    def _request(self, fields: dict[str, Any]) -> Request:
        return Request(self._shared.registry, SharedContext(self._shared.variable.name, self._shared.fields, fields))


class _PlainFunction(_Function):
    def __call__(self, arg: str | None, fields: dict[str, Any]) -> Record:
        within = self._request(fields)
        return _record(within.run_root(self._shared.variable, arg, self._shared.resolver), within)


class _AsyncFunction(_Function):
    async def __call__(self, arg: str | None, fields: dict[str, Any]) -> Record:
        within = self._request(fields)
        return _record(await within.arun_root(self._shared.variable, arg, self._shared.resolver), within)


def _record(node: Node, within: Request) -> Record:
    resolved, storable = node.result(), within.graph.storable
    if not storable:
        current_attempt().set_ttl(0)
    rows: list[Row] = []
    numbers: dict[int, int] = {}

    def number(dependencies: Sequence[ResolvedVariable]) -> list[int]:
        for used in reversed(dependencies):  # the deepest first, which keeps the recursion shallow
            if id(used) not in numbers:
                row = used.variable.name, used.variable.description, used.arg, used.value, number(used.dependencies)
                numbers[id(used)] = len(rows)
                rows.append(row)
        return [numbers[id(used)] for used in dependencies]

    return resolved.value if resolved else None, storable, rows, number(node.dependencies)


def _outcome(record: Record, within: Request) -> Outcome:
    value, storable, rows, dependencies = record
    if not storable:
        within.graph.storable = False
    used: list[ResolvedVariable] = []
    for name, description, arg, row_value, numbers in rows:
        used.append(ResolvedVariable(Variable(name, description), arg, row_value, tuple(used[n] for n in numbers)))
    return value, [used[n] for n in dependencies]
