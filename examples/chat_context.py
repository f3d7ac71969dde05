"""A prompt with a summary of the chat context, built from the other variables attached to the chat.

    python examples/chat_context.py WORKSPACE [FILE...]

It needs the `data` extra, to read text files, and no Redis, since none of these variables is shared.
"""

import asyncio
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from resolvent import Broker
from resolvent.data import Document
from resolvent.variables import AsyncResolveDependency, ResolveDependency, VariableRequest, Variables

ALLOWED_ENVIRONMENT = ("LANG", "SHELL", "TZ")  # a prompt leaves the machine, so everything else stays out
MAX_FILE_SIZE = 1_000_000


@dataclass(frozen=True)
class Chat:
    workspace: Path
    attached: Sequence[VariableRequest] = ()


variables = Variables(Broker())


@variables.variable("workspace_root", description="The workspace's folder")
def workspace_root(request: VariableRequest, chat: Chat) -> Path:
    if not chat.workspace.is_dir():
        raise ValueError(f"The workspace {chat.workspace} is not a folder")
    return chat.workspace.resolve()


@variables.variable("environment", description="An allowed environment variable, or all of them")
def environment(request: VariableRequest, chat: Chat) -> str | None:
    allowed = {name: os.environ[name] for name in ALLOWED_ENVIRONMENT if name in os.environ}
    return allowed.get(request.arg) if request.arg else "\n".join(f"{name}={value}" for name, value in allowed.items())


@variables.variable("file", description="The text of a file in the workspace")
def file(request: VariableRequest, chat: Chat, resolve_dependency: ResolveDependency) -> str | None:
    root = resolve_dependency("workspace_root")
    if root is None or not request.arg:
        return None
    path = Path(os.path.realpath(root.value / request.arg))  # follows ".." and links, so the check sees their end
    if not path.is_relative_to(root.value):
        raise PermissionError(f"{request.arg} is outside the workspace")
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_FILE_SIZE:
        raise ValueError(f"{request.arg} is too large for a prompt: the limit is {MAX_FILE_SIZE} bytes")
    return Document.from_file(path).text


@variables.variable("summary", description="Every variable in the chat context")
async def summary(request: VariableRequest, chat: Chat, resolve_dependency: AsyncResolveDependency) -> str:
    results = await asyncio.gather(*(resolve_dependency(item.name, item.arg) for item in chat.attached))
    return "\n\n".join(
        f"## {item} ({result.variable.description})\n{result.value}" if result else f"## {item} (not available)"
        for item, result in zip(chat.attached, results, strict=True)
    )


def main(arguments: Sequence[str]) -> None:
    if not arguments:
        sys.exit("Usage: chat_context.py WORKSPACE [FILE...]")
    attached = [VariableRequest("environment"), *(VariableRequest("file", name) for name in arguments[1:])]
    try:
        prompt = variables.render("You work in {{workspace_root}}.\n\n{{summary}}", Chat(Path(arguments[0]), attached))
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(f"{prompt}\n".encode(errors="surrogateescape"))  # UTF-8 whatever the locale


if __name__ == "__main__":
    main(sys.argv[1:])
