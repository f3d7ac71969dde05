"""One request: it starts each node where that can run, and waits for it by blocking or by awaiting.

A plain resolver runs on the thread of a caller that blocks anyway, else on a thread of its own: in a bounded
pool, resolvers that wait for their dependencies would starve those. An async one runs as a task.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, NamedTuple

from resolvent import AttemptInterruptedError, current_attempt
from resolvent.variables._graph import Graph, Node
from resolvent.variables._loop import background
from resolvent.variables._registry import Registry, VariableResolver
from resolvent.variables._values import ResolvedVariable, Variable, VariableRequest

CONCURRENCY = 64  # of one template's variables
_NODES_PER_STACK = 25  # a longer chain goes on in a new thread rather than into a RecursionError

Outcome = tuple[Any, Sequence[ResolvedVariable]]  # a value, and what it used beyond the nodes that it asked


class Caller(NamedTuple):
    """The resolver that is running, for the calls that it makes."""

    request: "Request"
    node: Node
    attempt_id: str | None


_caller: ContextVar[Caller | None] = ContextVar("resolvent.variables.caller", default=None)


def current_caller() -> Caller | None:
    """None in what has outlived its resolver, and across an attempt's edge: others may be waiting for that."""
    caller = _caller.get()
    return caller if caller and not caller.node.ended.done() and caller.attempt_id == _attempt_id() else None


def _attempt_id() -> str | None:
    with suppress(RuntimeError):
        return current_attempt().id
    return None


class Request:
    def __init__(self, registry: Registry, context: Any) -> None:
        self.registry = registry
        self.context = context
        self.graph = Graph()

    def resolve_all(self, requests: Sequence[VariableRequest]) -> list[ResolvedVariable | None]:
        """Concurrently. Once all have ended, the first failure is raised."""
        if len(requests) < 2:
            return [self.resolve(request).result() for request in requests]
        self._refuse_to_block_its_loop()
        pool = ThreadPoolExecutor(CONCURRENCY, "resolvent-variables")
        try:
            futures = [pool.submit(copy_context().run, self.resolve, request) for request in requests]
            wait(futures)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return [future.result().result() for future in futures]

    async def aresolve_all(self, requests: Sequence[VariableRequest]) -> list[ResolvedVariable | None]:
        slots = asyncio.Semaphore(CONCURRENCY)

        async def resolve(request: VariableRequest) -> Node:
            async with slots:
                return await self.aresolve(request)

        return [node.result() for node in await asyncio.gather(*map(resolve, requests))]

    def resolve(self, request: VariableRequest, caller: Caller | None = None) -> Node:
        """Returns the node once it has ended."""
        self._refuse_to_block_its_loop()
        with self._waiting(request, caller, loop=None) as node:
            node.ended.result()
        return node

    async def aresolve(self, request: VariableRequest, caller: Caller | None = None) -> Node:
        with self._waiting(request, caller, loop=asyncio.get_running_loop()) as node:
            if not node.ended.done():
                await asyncio.wrap_future(node.ended)
        return node

    def run_root(self, variable: Variable, arg: str | None, resolver: VariableResolver) -> Node:
        """Run a shared variable's resolver on its attempt's own thread, so that the two end together."""
        self.graph.join(None, node := Node(VariableRequest(variable.name, arg), 1, None))
        self._run(node, variable, partial(self._call, node, resolver))
        return node

    async def arun_root(self, variable: Variable, arg: str | None, resolver: VariableResolver) -> Node:
        self.graph.join(None, node := Node(VariableRequest(variable.name, arg), 1, asyncio.get_running_loop()))
        with self._failing(node):
            self.graph.end(node, variable, *await self._acall(node, resolver))
        return node

    def _refuse_to_block_its_loop(self) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return
        if loop is background.loop or self.graph.needs(loop):
            raise RuntimeError(
                "A blocking call would stop the event loop that has to resolve these variables. "
                "Await aresolve or arender instead."
            )

    @contextmanager
    def _waiting(
        self, request: VariableRequest, caller: Caller | None, loop: asyncio.AbstractEventLoop | None
    ) -> Iterator[Node]:
        """`loop` is that of the call, if it awaits."""
        caller = caller or current_caller()
        parent = caller.node if caller and caller.request is self else None
        new = Node(request, caller.node.depth + 1 if caller else 1, parent.loop if parent else loop)
        if not (node := self.graph.join(parent, new)):
            new.ended.set_result(None)
            yield new
            return
        try:
            if node is new:
                self._start(node, blocks=loop is None)
            yield node
        finally:
            self.graph.leave(parent, node)

    def _start(self, node: Node, *, blocks: bool) -> None:
        with self._failing(node):
            if not (choice := self.registry.choose(node.request, self.context)):
                node.ended.set_result(None)
                return
            variable, resolver = choice
            node.request = VariableRequest(variable.name, node.request.arg)
            if sharing := resolver.sharing:
                if node.loop:
                    self._start_task(node, variable, partial(sharing.aget, node.request, self))
                    return
                work = partial(sharing.get, node.request, self)
            elif resolver.is_async:
                self._start_task(node, variable, partial(self._acall, node, resolver))
                return
            else:
                work = partial(self._call, node, resolver)
            run = partial(self._run, node, variable, work)
            if blocks and node.depth % _NODES_PER_STACK:
                copy_context().run(run)
            else:
                threading.Thread(target=copy_context().run, args=(run,), name="resolvent-variable", daemon=True).start()

    def _run(self, node: Node, variable: Variable, work: Callable[[], Outcome]) -> None:
        with self._failing(node):
            self.graph.end(node, variable, *work())

    def _start_task(self, node: Node, variable: Variable, work: Callable[[], Coroutine[Any, Any, Outcome]]) -> None:
        async def run() -> Outcome | BaseException:
            try:
                return await work()
            except (Exception, SystemExit, KeyboardInterrupt) as error:  # the last two would stop a shared loop
                return error

        def ended(task: Future[Outcome | BaseException]) -> None:
            if task.cancelled():
                self._interrupt(node)
            elif isinstance(outcome := task.exception() or task.result(), BaseException):
                self.graph.fail(node, outcome)
            else:
                self.graph.end(node, variable, *outcome)

        if node.loop and node.loop.is_running():
            node.task = asyncio.run_coroutine_threadsafe(run(), node.loop)
        else:
            node.task = background.submit(run())
        node.task.add_done_callback(ended)

    @contextmanager
    def _failing(self, node: Node) -> Iterator[None]:
        """Whatever goes wrong ends the node, so that no waiter is left behind."""
        try:
            yield
        except Exception as error:
            self.graph.fail(node, error)
        except BaseException:  # Ctrl-C or sys.exit: this thread's affair, not the waiters'
            if not node.ended.done():
                self._interrupt(node)
            raise

    def _interrupt(self, node: Node) -> None:
        message = f"Resolving the variable {node.request.name!r} ended with the thread or task that ran it. Call again."
        self.graph.fail(node, AttemptInterruptedError(message), forget=True)

    def _enter(self, node: Node) -> Caller:
        _caller.set(caller := Caller(self, node, _attempt_id()))
        return caller

    def _call(self, node: Node, resolver: VariableResolver) -> Outcome:
        caller, own = self._enter(node), copy_context()

        def resolve_dependency(name: str, arg: str | None = None) -> ResolvedVariable | None:
            # A thread that the resolver starts has lost the attempt, and would hide cycles from the broker.
            context = copy_context() if _caller.get() is caller else own.copy()
            return context.run(self.resolve, VariableRequest(name, arg), caller).result()

        return resolver.call(node.request, self.context, resolve_dependency), ()

    async def _acall(self, node: Node, resolver: VariableResolver) -> Outcome:
        caller = self._enter(node)

        async def resolve_dependency(name: str, arg: str | None = None) -> ResolvedVariable | None:
            return (await self.aresolve(VariableRequest(name, arg), caller)).result()

        return await resolver.call(node.request, self.context, resolve_dependency), ()
