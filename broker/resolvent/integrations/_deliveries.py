"""What the integrations share: whose call it is, and a framework's value on its way to a record and back."""

import logging
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from resolvent.data import Image, ToolExecutionRequest, ToolExecutionResult

C = TypeVar("C")
V = TypeVar("V")

# Fixed, or read from the framework's context at each call.
Lookup: TypeAlias = str | Callable[[C], str | None] | None

log = logging.getLogger("resolvent")


class Addressed(NamedTuple):
    request: ToolExecutionRequest
    scope: str
    principal: str | None


class Caller(Generic[C]):
    """Finds the scope and the principal of a call. `advice` says how the framework's users give a scope."""

    def __init__(self, scope: Lookup[C], principal: Lookup[C], advice: str) -> None:
        for option, lookup in (("scope", scope), ("principal", principal)):
            if not (isinstance(lookup, str | None) or callable(lookup)):
                raise TypeError(f"{option} must be a str or a function that gives one, not {type(lookup).__name__}")
        self.fixed_principal = None if callable(principal) else principal
        self._scope = scope
        self._principal = principal
        self._advice = advice
        self._warned = False

    def principal(self, context: C) -> str | None:
        return self._principal(context) if callable(self._principal) else self._principal

    def address(self, context: C, id: str | None, name: str, arguments: str) -> Addressed:
        scope = self._scope(context) if callable(self._scope) else self._scope
        if not scope:  # some models number their calls, so an id alone could match another conversation's
            id, scope = None, "unscoped"
            if not self._warned:
                self._warned = True
                log.warning("A call of %r has no scope, so a redelivery would run it again. %s", name, self._advice)
        return Addressed(ToolExecutionRequest(id=id, name=name, arguments=arguments), scope, self.principal(context))


class Delivery(Generic[V]):
    """The delivery that runs a tool keeps the tool's own value. Only the others make do with the record."""

    ran = False
    value: V

    def __init__(self, name: str, dump: Callable[[V], ToolExecutionResult]) -> None:
        self._name = name
        self._dump = dump

    def record(self, value: V) -> ToolExecutionResult:
        self.value, self.ran = value, True
        try:
            return self._dump(value)
        except Exception as error:
            log.warning("The value of the tool %r cannot be recorded (%s)", self._name, type(error).__name__)
            return failure(
                self._name, f"The tool {self._name!r} ran, so do not repeat it, but its result was not kept."
            )


def failure(name: str, message: str) -> ToolExecutionResult:
    return ToolExecutionResult(tool_name=name, result=message, is_error=True)


def for_model(result: ToolExecutionResult) -> str | list[str | Image]:
    """A result as text, or as text and images in order."""
    output = result.to_openai("responses")["output"]
    if isinstance(output, str):
        return output
    return [part["text"] if "text" in part else _image(part["image_url"]) for part in output]


def _image(url: str) -> Image:
    return Image.from_data_url(url) if url.startswith("data:") else Image(url=url)
