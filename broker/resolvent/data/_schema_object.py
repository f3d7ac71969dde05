"""Object schemas and their fluent builder."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from resolvent.data._json import FrozenDict, FrozenList
from resolvent.data._schema import (
    JsonBooleanSchema,
    JsonEnumSchema,
    JsonIntegerSchema,
    JsonNumberSchema,
    JsonSchemaElement,
    JsonStringSchema,
    Keywords,
    read_element,
    write_element,
)
from resolvent.data._value import expect, expect_list, expect_mapping

Elements = Mapping[str, JsonSchemaElement]


class JsonObjectSchema(JsonSchemaElement):
    """An object with named properties: the parameters of a tool, or a structured reply."""

    __slots__ = ()
    _TYPE = "object"
    _FIELDS: ClassVar = {
        "properties": "properties",
        "required": "required",
        "additional_properties": "additionalProperties",
        "definitions": "$defs",
    }

    def __init__(
        self,
        properties: Elements | None = None,
        *,
        required: Iterable[str] | None = None,
        additional_properties: bool | JsonSchemaElement | None = None,
        definitions: Elements | None = None,
        description: str | None = None,
        extra: Keywords | None = None,
    ) -> None:
        self._create(
            description=description,
            properties=properties,
            required=required,
            additional_properties=additional_properties,
            definitions=definitions,
            extra=extra,
        )

    @classmethod
    def builder(cls) -> "JsonObjectSchemaBuilder":
        return JsonObjectSchemaBuilder()

    def to_builder(self) -> "JsonObjectSchemaBuilder":
        """Return a builder that starts from this schema."""
        return JsonObjectSchemaBuilder(self)

    @property
    def properties(self) -> Elements:
        return self._elements("properties")

    @property
    def required(self) -> Sequence[str]:
        names = self._keywords.get("required")
        return FrozenList(names if isinstance(names, list) else ())

    @property
    def additional_properties(self) -> bool | JsonSchemaElement | None:
        """Whether other properties are allowed, or the schema they must match. None: not stated."""
        value = self._keywords.get("additionalProperties")
        return value if isinstance(value, bool) else read_element(value)

    @property
    def definitions(self) -> Elements:
        """The schemas under `$defs`, or under `definitions` in a schema that has only that."""
        return self._elements(self._fields()["definitions"])

    def _elements(self, keyword: str) -> Elements:
        members = self._keywords.get(keyword)
        if not isinstance(members, dict):
            return FrozenDict()
        return FrozenDict({name: view for name, member in members.items() if (view := read_element(member))})

    @classmethod
    def _rank(cls, schema: Keywords) -> int | None:
        stated = schema.get("type", "object")
        if stated != "object" and not (isinstance(stated, list) and "object" in stated):
            return None
        # Tools in the wild leave `type` out of their parameters, so any schema that allows objects will do.
        return 2 if "properties" in schema or schema.get("type") == "object" else -1

    def _fields(self) -> dict[str, str]:
        fields = super()._fields()
        if "definitions" in self._keywords and "$defs" not in self._keywords:
            fields["definitions"] = "definitions"
        return fields

    def _write(self, field: str, value: Any) -> object:
        if value is None or field == "description":
            return super()._write(field, value)
        if field == "required":
            return list(dict.fromkeys(expect("each of required", name, str) for name in expect_list(field, value)))
        if field == "additional_properties":
            return value if isinstance(value, bool) else write_element(field, value)
        members = expect_mapping(field, value)
        return {name: write_element(f"{field}[{name!r}]", member) for name, member in members.items()}

    def _changed(self, changes: Mapping[str, Any]) -> FrozenDict:
        schema = super()._changed(changes)
        # JSON Schema allows such names, so those that came through `from_dict` may stay.
        if unknown := self._wrap(schema)._required_without_property() - self._required_without_property():
            raise ValueError(f"required names {', '.join(map(repr, sorted(unknown)))}, but no such property exists")
        return schema

    def _required_without_property(self) -> set[str]:
        return set(self.required) - self.properties.keys()


class JsonObjectSchemaBuilder:
    """Collects an object schema step by step. A property added twice keeps its last schema."""

    def __init__(self, start: JsonObjectSchema | None = None) -> None:
        self._start = start or JsonObjectSchema()
        self._changes: dict[str, Any] = {}

    def description(self, description: str | None) -> Self:
        return self._set(description=description)

    def add_properties(self, properties: Elements) -> Self:
        earlier = self._changes.get("properties", self._start.properties)
        return self._set(properties={**earlier, **expect_mapping("properties", properties)})

    def add_property(self, name: str, schema: JsonSchemaElement) -> Self:
        return self.add_properties({name: schema})

    def add_string_property(self, name: str, description: str | None = None) -> Self:
        return self.add_property(name, JsonStringSchema(description=description))

    def add_integer_property(self, name: str, description: str | None = None) -> Self:
        return self.add_property(name, JsonIntegerSchema(description=description))

    def add_number_property(self, name: str, description: str | None = None) -> Self:
        return self.add_property(name, JsonNumberSchema(description=description))

    def add_boolean_property(self, name: str, description: str | None = None) -> Self:
        return self.add_property(name, JsonBooleanSchema(description=description))

    def add_enum_property(self, name: str, values: Iterable[str], description: str | None = None) -> Self:
        return self.add_property(name, JsonEnumSchema(values, description=description))

    def required(self, *names: str | Iterable[str]) -> Self:
        """Set the required names, given one by one or as a list."""
        groups = ([name] if isinstance(name, str) else expect_list("required", name) for name in names)
        return self._set(required=[name for group in groups for name in group])

    def additional_properties(self, allowed: bool | JsonSchemaElement | None) -> Self:
        return self._set(additional_properties=allowed)

    def definitions(self, definitions: Elements | None) -> Self:
        return self._set(definitions=definitions)

    def build(self) -> JsonObjectSchema:
        """Return the schema. A required name that is no property raises ValueError."""
        return self._start.replace(**self._changes)

    def _set(self, **changes: object) -> Self:
        self._changes.update(changes)
        return self
