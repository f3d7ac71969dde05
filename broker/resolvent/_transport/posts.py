"""Commands that wait for a thread of the link to send them."""

from collections.abc import Sequence
from typing import NamedTuple

from resolvent._protocol.commands import Command
from resolvent._protocol.sender import Then


class Post(NamedTuple):
    commands: Sequence[Command]
    packed: bytes
    then: Then | None
    time: float
    prompt: bool = False  # its reply should not wait for those of later posts
