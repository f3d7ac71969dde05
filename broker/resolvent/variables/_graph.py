"""The state of one request: a node for each name and argument, and who waits for whom.

A cycle is a path of waits back to the caller, found and refused under one lock. So a node that is merely in
progress, as in a diamond, is waited for, and of two calls that close a cycle at once exactly one is refused.
"""

import asyncio
import logging
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from resolvent import DepthError
from resolvent.variables._values import ResolvedVariable, Variable, VariableRequest

MAX_DEPTH = 100

log = logging.getLogger("resolvent")


class Node:
    def __init__(self, request: VariableRequest, depth: int, loop: asyncio.AbstractEventLoop | None) -> None:
        self.request = request
        self.identity = request.name.casefold(), request.arg
        self.depth = depth
        self.loop = loop  # of the caller that it works for; None if that one blocks
        self.task: Future[Any] | None = None
        self.waiters = 0
        self.waits_for: list[Node] = []
        self.asked: dict[Node, None] = {}  # in order
        self.dependencies: tuple[ResolvedVariable, ...] = ()
        self.resolved: ResolvedVariable | None = None
        self.error: BaseException | None = None
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()  # so that no waiter's cancellation reaches it

    def result(self) -> ResolvedVariable | None:
        if self.error is not None:
            raise self.error
        return self.resolved


class Graph:
    def __init__(self) -> None:
        self.storable = True  # until a result depends on where a cycle was entered
        self._lock = threading.Lock()
        self._nodes: dict[tuple[str, str | None], Node] = {}

    def join(self, parent: Node | None, new: Node) -> Node | None:
        """Wait for `new`, or for the node that is there in its place. None if that would close a cycle."""
        with self._lock:
            node = self._nodes.get(new.identity, new)
            if node is new and new.depth > MAX_DEPTH:
                self.storable = False
                raise DepthError(
                    f"The variable {new.request.name!r} would be a dependency past the maximum depth of "
                    f"{MAX_DEPTH}. Look for endless recursion."
                )
            if not (path := parent and _path(node, parent)):
                self._nodes[node.identity] = node
                node.waiters += 1
                if parent:
                    parent.waits_for.append(node)
                    parent.asked[node] = None
                return node
        self.cut(str(step.request) for step in [*path, node])
        return None

    def cut(self, path: Iterable[str]) -> None:
        self.storable = False
        log.warning("Variables need each other: %s. The last one is left unresolved there.", " -> ".join(path))

    def leave(self, parent: Node | None, node: Node) -> None:
        """A task that nobody waits for any more is cancelled. A thread has to run on."""
        with self._lock:
            node.waiters -= 1
            if parent:
                parent.waits_for.remove(node)
            if node.waiters or node.ended.done() or not node.task:
                return
            self._forget(node)
        node.task.cancel()

    def end(self, node: Node, variable: Variable, value: Any, used: Iterable[ResolvedVariable] = ()) -> None:
        """`used` is what a shared variable's attempt used; other nodes know whom they asked."""
        node.dependencies = self._dependencies(node, used)
        if value is not None:
            node.resolved = ResolvedVariable(variable, node.request.arg, value, node.dependencies)
        node.ended.set_result(None)

    def fail(self, node: Node, error: BaseException, *, forget: bool = False) -> None:
        """`forget`: it was interrupted, which says nothing about the variable, so a later call starts over."""
        node.dependencies, node.error = self._dependencies(node), error
        if forget:
            with self._lock:
                self._forget(node)
        node.ended.set_result(None)

    def needs(self, loop: asyncio.AbstractEventLoop) -> bool:
        with self._lock:
            return any(node.loop is loop and not node.ended.done() for node in self._nodes.values())

    def _forget(self, node: Node) -> None:
        if self._nodes.get(node.identity) is node:
            del self._nodes[node.identity]

    def _dependencies(self, node: Node, used: Iterable[ResolvedVariable] = ()) -> tuple[ResolvedVariable, ...]:
        found = list(used)
        with self._lock:
            for asked in node.asked:
                found += filter(None, (asked.resolved, *asked.dependencies))
        unique: dict[tuple[str, str | None], ResolvedVariable] = {}
        for dependency in found:
            unique.setdefault((dependency.variable.name.casefold(), dependency.arg), dependency)
        return tuple(unique.values())


def _path(start: Node, goal: Node) -> list[Node] | None:
    paths, seen = [[start]], {start}
    for path in paths:
        if path[-1].ended.done():
            continue
        if path[-1] is goal:
            return path
        for node in path[-1].waits_for:
            if node not in seen:
                seen.add(node)
                paths.append([*path, node])
    return None
