"""The application with its tools. They take long to import, so a run with a planted bug does without them."""

import json

from resolvent.agents import Toolbox
from resolvent.data import ToolExecutionRequest, ToolExecutionResult
from tools.chaos.app import broker, working
from tools.chaos.settings import QUEUE, TOOL, TOOL_TTL

__all__ = ["aexecute", "broker", "execute"]

toolbox = Toolbox(broker)


class ToolFailed(Exception):
    """A result with is_error."""


@toolbox.tool(ttl=TOOL_TTL, timeout=1)
def nearby(number: int) -> str:
    """A side effect in the caller's process."""
    with working(f"{TOOL}/{number}") as work:
        work.sleep()
        return work.value()


@toolbox.tool(ttl=TOOL_TTL, timeout=2, queue=QUEUE)
async def remote(number: int) -> str:
    """A side effect on a worker."""
    with working(f"{TOOL}/{number}") as work:
        await work.asleep()
        return work.value()


def execute(key: str) -> str:
    return _value(toolbox.execute(_request(key), scope="chaos"))


async def aexecute(key: str) -> str:
    return _value(await toolbox.aexecute(_request(key), scope="chaos"))


def _request(key: str) -> ToolExecutionRequest:
    number = int(key.partition("/")[2])
    return ToolExecutionRequest(
        id=key, name="remote" if number % 2 else "nearby", arguments=json.dumps({"number": number})
    )


def _value(result: ToolExecutionResult) -> str:
    if result.is_error:
        raise ToolFailed(result.result)
    return result.result
