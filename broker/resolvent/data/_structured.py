"""Structured output: a schema from a class, and a model's reply back into that class."""

import json
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from resolvent._extras import needs_extra
from resolvent.data._json import DECODER
from resolvent.data._schema_object import JsonObjectSchema
from resolvent.data._validation import SchemaValidationError, SchemaViolation, invalid, validate
from resolvent.data._value import expect

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")

_REASONING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
# A bracket that opens an object or a list of them, unlike those in "{name}" or "[1]".
_OPENING = r"""(?=\{\s*(?:["'}]|\w+\s*:)|\[\s*\{)"""
_FENCE = r"(?P<fence>(?:```|~~~)[ \t]*+\w*+\s*+)"
_ANY_JSON = re.compile(f"{_FENCE}?{_OPENING}")
_FENCED_JSON = re.compile(_FENCE + _OPENING)


def schema_for(cls: type) -> JsonObjectSchema:
    """Return the schema of a dataclass, a pydantic model, or any class that pydantic reads as an object."""
    return _describe(cls)[1]


def parse_reply(reply: str, cls: type[T]) -> T:
    """Read a model's reply as a `cls`. The JSON may be in a Markdown fence, or have prose around it.

    Of several JSON values, the first that fits is taken. If none does, SchemaValidationError says why.
    """
    adapter: TypeAdapter[T]
    adapter, schema = _describe(cast(type, cls))
    failure = None
    for value in _json_values(expect("reply", reply, str)):
        try:
            return _build(value, adapter, schema)
        except SchemaValidationError as error:
            failure = failure or error
    raise failure or invalid([SchemaViolation((), f"the reply holds no JSON object: {reply[:80]!r}")])


@lru_cache(maxsize=256)
def _describe(cls: type) -> tuple["TypeAdapter[Any]", JsonObjectSchema]:
    with needs_extra("data"):
        from pydantic import PydanticUserError, TypeAdapter

    try:
        adapter: TypeAdapter[Any] = TypeAdapter(cls)
        schema = adapter.json_schema()
    except PydanticUserError as error:
        raise TypeError(f"cls must be a dataclass or a pydantic model of JSON types: {error.message}") from error
    if "$ref" in schema:  # a recursive class; providers want the object itself at the top
        target = schema.pop("$ref").removeprefix("#/$defs/")
        schema = schema["$defs"][target] | schema
    if schema.get("type") != "object":
        raise TypeError(f"cls must be a dataclass or a pydantic model of an object, not {cls!r}")
    return adapter, JsonObjectSchema.from_dict(schema)


def _build(value: object, adapter: "TypeAdapter[T]", schema: JsonObjectSchema) -> T:
    from pydantic import ValidationError

    if isinstance(value, SchemaValidationError):
        raise value
    validate(value, schema)
    try:
        return adapter.validate_json(json.dumps(value))
    except ValidationError as error:
        raise invalid([SchemaViolation(fault["loc"], fault["msg"]) for fault in error.errors()]) from None


def _json_values(reply: str) -> list[object]:
    """Find the outermost JSON values: those in fences if there are any. A broken one is its error."""
    text = _REASONING.sub("", reply)
    fenced: list[object] = []
    loose: list[object] = []
    pattern, position = _ANY_JSON, 0
    while match := pattern.search(text, position):
        try:
            # The parser finds where a value ends, since one of its strings may hold a fence.
            value, position = DECODER.raw_decode(text, match.end())
        except (ValueError, RecursionError) as error:
            value = invalid([SchemaViolation((), f"the reply is not valid JSON: {error}")])
            # The next bracket may open a part of the broken value, which must not pass for the whole.
            pattern, position = _FENCED_JSON, match.end() + 1
        (fenced if match["fence"] else loose).append(value)
    return fenced or loose
