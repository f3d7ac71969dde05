"""What a holder needs of the transport."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from resolvent._protocol.commands import Command, Terms

Then: TypeAlias = Callable[[list[Any]], object]  # is given a reply or a Failure for each command


class Sender(Protocol):
    @property
    def is_near(self) -> bool:
        """Whether a round trip takes no longer than a script."""

    def send(self, commands: Sequence[Command], then: Then | None = None, *, direct: bool = False) -> None: ...

    def soon(self, action: Callable[[], object]) -> None:
        """On a sender's thread, where no Ctrl-C cuts it short."""

    def send_until_answered(
        self,
        commands: Sequence[Command],
        then: Then | None = None,
        *,
        delayed: Callable[[], object] | None = None,
        direct: bool = False,
        prompt: bool = False,
    ) -> None:
        """Replies come only at the end of a pipeline. On a near server, `prompt` commands end theirs."""

    async def send_on_loop(self, command: Command, then: Then) -> None:
        """The same for one prompt command, which the running loop sends itself where it can."""


class Identity(Protocol):
    """This process, as scripts know it."""

    @property
    def name(self) -> str:
        """Also that of its inbox."""

    def new_id(self) -> str: ...

    def terms(self) -> Terms: ...

    def when_ready(self, action: Callable[[], object]) -> None:
        """Run `action` once the terms are known."""
