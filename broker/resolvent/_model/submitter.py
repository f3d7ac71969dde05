"""A submit that waits in its process for an invalidated attempt to end, since no other process could start the next."""

import asyncio
from typing import NamedTuple


class Submitter(NamedTuple):
    key: str
    loop: asyncio.AbstractEventLoop | None  # the open one that its resolver needs, if any
    behind: str  # that attempt's id; "" once it has ended
    deadline: float  # of that attempt
