"""Checking values against JSON schemas."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from resolvent._extras import needs_extra
from resolvent.data._json import to_text
from resolvent.data._schema import JsonSchemaElement
from resolvent.data._value import Value, expect, expect_list, register_fields

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


@register_fields
@dataclass(frozen=True)
class SchemaViolation(Value):
    """One way in which a value breaks its schema. `path` holds the keys and indexes that lead to it."""

    path: tuple[str | int, ...]
    message: str

    def __post_init__(self) -> None:
        self._assign(path=tuple(expect_list("path", self.path)), message=expect("message", self.message, str))

    def __str__(self) -> str:
        steps = (f".{step}" if str(step).isidentifier() else f"[{to_text(step)}]" for step in self.path)
        return f"${''.join(steps)}: {self.message}"


class SchemaValidationError(ValueError):
    """A value breaks its schema. The message lists each of the `violations` on a line."""

    def __init__(self, message: str, *, violations: Iterable[SchemaViolation] = ()) -> None:
        super().__init__(message)
        self.violations = tuple(violations)


def invalid(violations: list[SchemaViolation]) -> SchemaValidationError:
    return SchemaValidationError("\n".join(map(str, violations)), violations=violations)


def validate(value: Any, schema: JsonSchemaElement) -> None:
    """Raise SchemaValidationError, with every violation, unless the JSON `value` matches `schema`.

    A fault of the schema raises plain ValueError. One such is a `$ref` to another document,
    which is never fetched.
    """
    with needs_extra("data"):
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

    validator = _validator(json.dumps(expect("schema", schema, JsonSchemaElement).to_dict()))
    try:
        # Within an any-of, the best match is the error of the branch that came closest.
        errors = [best_match([error]) for error in validator.iter_errors(value)]
    except Unresolvable as error:
        raise ValueError(
            f"the schema's $ref {error.ref!r} is not found in the schema, and nothing is ever fetched: "
            "put its target under $defs"
        ) from None
    except re.error as error:
        raise ValueError(f"the schema's pattern {error.pattern!r} cannot be used: {error}") from None
    except RecursionError:
        raise ValueError("the value is nested too deeply, or the schema's $ref leads back to itself") from None
    if errors:
        raise invalid([SchemaViolation(tuple(error.absolute_path), error.message) for error in errors])


@lru_cache(maxsize=256)
def _validator(text: str) -> "Validator":
    """Checking a schema costs far more than checking a value, so it is done once."""
    from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, SchemaError, validators
    from referencing import Registry

    schema = json.loads(text)
    drafts: list[Any] = [Draft202012Validator, Draft7Validator, Draft4Validator]
    if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
        drafts = [validators.validator_for(schema, default=Draft202012Validator)]
    faults = []
    for draft in drafts:
        try:
            draft.check_schema(schema, format_checker=None)
        except SchemaError as error:
            faults.append(SchemaViolation(tuple(error.absolute_path), error.message))
        else:
            # Without a registry of its own, jsonschema downloads whatever a $ref names.
            validator: Validator = draft(schema, registry=Registry())
            return validator
    raise ValueError(f"the schema is not valid JSON Schema at {faults[0]}")
