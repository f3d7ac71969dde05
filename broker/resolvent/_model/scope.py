"""The resolver that is running, as the calls that it makes see it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple, Protocol

from resolvent._model.basis import Basis
from resolvent._protocol.commands import AttemptName


class Lendable(Protocol):
    """A run's permit. `lend` and `reclaim` come in pairs, may nest, and do not block."""

    def lend(self) -> None: ...
    def reclaim(self) -> None: ...
    def when_back(self, then: Callable[[], object]) -> bool:
        """False if the run may go on now. Else `then` is called when it may."""


class Parent(Protocol):
    """A run of a resolver."""

    @property
    def namespace(self) -> str: ...
    @property
    def basis(self) -> Basis: ...
    @property
    def depth(self) -> int: ...
    @property
    def attempt(self) -> AttemptName:
        """The one in whose name its calls are made."""

    @property
    def once(self) -> bool: ...
    @property
    def overran(self) -> bool: ...
    @property
    def active(self) -> bool:
        """False once it has ended, and in a forked child."""

    def resolves(self, key: str) -> bool: ...

    def lend(self) -> None:
        """It waits for a dependency, and needs no worker's slot until `reclaim`. The two come in pairs, and nest."""

    def reclaim(self) -> None: ...


class Scope(NamedTuple):
    run: Parent
    tracked: bool = True
    permit: Lendable | None = None  # that is lent while a call waits


scope: ContextVar[Scope | None] = ContextVar("resolvent.scope", default=None)
