"""A model's request to run a tool."""

from dataclasses import dataclass
from typing import Any, Self

from resolvent.data._json import DECODER, to_text
from resolvent.data._providers import OpenAIApi, Payload, is_chat, present, read, take_type
from resolvent.data._value import Value, expect, expect_name, optional, register_fields


@register_fields
@dataclass(frozen=True, kw_only=True)
class ToolExecutionRequest(Value):
    """One tool call. `arguments` is the text that the model wrote, valid JSON or not."""

    id: str | None = None
    name: str
    arguments: str

    def __post_init__(self) -> None:
        expect_name("name", self.name)
        expect("arguments", self.arguments, str)
        # Some providers send "" for no id, and calls must not seem to share that one.
        self._assign(id=optional("id", self.id, str) or None)

    def parse_arguments(self) -> dict[str, Any]:
        """Return the arguments as a new dict, empty for blank text or `null`. Raise ValueError if malformed."""
        try:
            arguments = DECODER.decode(self.arguments.strip() or "null")
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the arguments of {self.name!r} are not valid JSON: {error}") from None
        if not isinstance(arguments, dict | None):
            raise ValueError(f"the arguments of {self.name!r} must be a JSON object, not {self.arguments:.80}")
        return arguments or {}

    @classmethod
    def from_mcp(cls, params: Payload, *, id: str | None = None) -> Self:
        """Read the `params` of a `tools/call` request, which carry no id."""
        fields = read("an MCP tool call", params, "name")
        return cls(id=id, name=fields["name"], arguments=_as_text(fields.get("arguments")))

    def to_mcp(self) -> dict[str, Any]:
        return {"name": self.name, "arguments": self.parse_arguments()}

    @classmethod
    def from_openai(cls, call: Payload) -> Self:
        """Read one of a chat message's `tool_calls`, or a `function_call` item of the Responses API."""
        fields = read("an OpenAI tool call", call)
        take_type("an OpenAI tool call", fields, "function", "function_call")
        function = read("an OpenAI tool call", fields.get("function", fields), "name")
        return cls(
            id=fields.get("call_id", fields.get("id")),
            name=function["name"],
            arguments=_as_text(function.get("arguments")),
        )

    def to_openai(self, api: OpenAIApi = "chat") -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        if is_chat(api):
            return present(id=self.id, type="function", function=function)
        return present(type="function_call", call_id=self.id, **function)

    @classmethod
    def from_anthropic(cls, block: Payload) -> Self:
        """Read a `tool_use` content block."""
        fields = read("an Anthropic tool call", block, "name", "input")
        take_type("an Anthropic tool call", fields, "tool_use")
        return cls(id=fields.get("id"), name=fields["name"], arguments=_as_text(fields["input"]))

    def to_anthropic(self) -> dict[str, Any]:
        return present(type="tool_use", id=self.id, name=self.name, input=self.parse_arguments())


def _as_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else to_text({} if arguments is None else arguments)
