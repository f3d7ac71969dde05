"""JSON schemas. An element holds its schema exactly as written; its attributes are views of that."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from resolvent.data._json import FrozenDict, FrozenList, freeze, thaw
from resolvent.data._value import expect, expect_list, expect_mapping, register

Keywords = Mapping[str, Any]

_FAMILY: list[type["JsonSchemaElement"]] = []


class JsonSchemaElement:
    """An immutable JSON schema. `from_dict` picks the subclass that suits one."""

    __slots__ = ("_schema",)
    _schema: FrozenDict | bool

    _TYPE: ClassVar[str | None] = None
    _FIELDS: ClassVar[Mapping[str, str]] = {}  # attribute: keyword, besides `description`

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(f"{__package__}."):
            _FAMILY.append(cls)
            register(cls, cls.to_dict, cls.from_dict)

    def __init__(self, *, description: str | None = None, extra: Keywords | None = None) -> None:
        if type(self) is JsonSchemaElement:
            raise TypeError("JsonSchemaElement is a base class: use a subclass, or from_dict()")
        self._create(description=description, extra=extra)

    @classmethod
    def from_dict(cls, schema: Keywords | bool) -> Self:
        """Wrap any schema, losing nothing. Called on a subclass, refuse schemas of other kinds."""
        if not isinstance(schema, Mapping | bool):
            raise TypeError(f"schema must be a mapping or a boolean, not {type(schema).__name__}")
        return cls._wrap(freeze("schema", schema))

    def to_dict(self) -> Any:
        """Return the schema as a new dict, or as a boolean where it is one."""
        return thaw(self._schema)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the given attributes changed. None removes a keyword."""
        return self._wrap(self._changed(changes)) if changes else self

    @property
    def description(self) -> str | None:
        description = self._keywords.get("description")
        return description if isinstance(description, str) else None

    @property
    def extra(self) -> Keywords:
        """The keywords that have no attribute of their own, such as `minimum` and `default`."""
        own = self._own_keywords()
        return FrozenDict({keyword: value for keyword, value in self._keywords.items() if keyword not in own})

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, JsonSchemaElement):
            return NotImplemented
        return self._canonical() == other._canonical()

    def __hash__(self) -> int:
        return hash(self._canonical())

    def __repr__(self) -> str:
        return f"{type(self).__name__}.from_dict({self._schema!r})"

    def _canonical(self) -> str:
        # Comparing dicts would take {"const": 1} for {"const": true}.
        return json.dumps(self._schema, sort_keys=True)

    @property
    def _keywords(self) -> Keywords:
        return {} if isinstance(self._schema, bool) else self._schema

    @classmethod
    def _rank(cls, schema: Keywords) -> int | None:
        """How well this class suits a schema: the highest wins, and None is not at all."""
        return 2 if cls._TYPE and schema.get("type") == cls._TYPE else None

    @classmethod
    def _wrap(cls, schema: FrozenDict | bool) -> Self:
        ranks = {
            kind: rank
            for kind in (_FAMILY if cls is JsonSchemaElement else [cls])
            if (rank := kind._rank({"type": None} if isinstance(schema, bool) else schema)) is not None
        }
        if not ranks:
            raise ValueError(f"schema is not a {cls.__name__}: {schema!r:.100}")
        element: Any = object.__new__(max(ranks, key=ranks.__getitem__))
        element._schema = schema
        return element  # type: ignore[no-any-return]

    def _create(self, **fields: object) -> None:
        self._schema = FrozenDict({"type": self._TYPE} if self._TYPE else {})
        self._schema = self._changed(fields)

    def _fields(self) -> dict[str, str]:
        return {"description": "description", **self._FIELDS}

    def _own_keywords(self) -> set[str]:
        return {*self._fields().values(), *(["type"] if self._TYPE else [])}

    def _changed(self, changes: Mapping[str, Any]) -> FrozenDict:
        schema = {"not": {}} if self._schema is False else dict(self._keywords)
        fields = self._fields()
        for field, value in changes.items():
            if field == "extra":
                schema = self._with_extra(schema, {} if value is None else expect_mapping("extra", value))
            elif field not in fields:
                raise TypeError(f"{type(self).__name__} has no field {field!r}: other keywords go in extra")
            elif (written := self._write(field, value)) is None:
                schema.pop(fields[field], None)
            else:
                schema[fields[field]] = written
        frozen: FrozenDict = freeze("schema", schema)
        return frozen

    def _with_extra(self, schema: Keywords, extra: Keywords) -> dict[str, Any]:
        own = self._own_keywords()
        if taken := sorted(own & extra.keys()):
            raise ValueError(f"extra must not hold {taken[0]!r}, which {type(self).__name__} sets itself")
        return {**{keyword: value for keyword, value in schema.items() if keyword in own}, **extra}

    def _write(self, field: str, value: Any) -> object:
        """Check an attribute's new value and return its JSON, or None to leave its keyword out."""
        return None if value is None else expect(field, value, str)


def read_element(value: object) -> JsonSchemaElement | None:
    """View a keyword's value as a schema, if it is one."""
    return JsonSchemaElement._wrap(value) if isinstance(value, FrozenDict | bool) else None


def write_element(field: str, value: object) -> FrozenDict | bool:
    return expect(field, value, JsonSchemaElement)._schema


class JsonStringSchema(JsonSchemaElement):
    """Any string."""

    __slots__ = ()
    _TYPE = "string"


class JsonIntegerSchema(JsonSchemaElement):
    """Any whole number."""

    __slots__ = ()
    _TYPE = "integer"


class JsonNumberSchema(JsonSchemaElement):
    """Any number."""

    __slots__ = ()
    _TYPE = "number"


class JsonBooleanSchema(JsonSchemaElement):
    """True or false."""

    __slots__ = ()
    _TYPE = "boolean"


class JsonNullSchema(JsonSchemaElement):
    """Null only."""

    __slots__ = ()
    _TYPE = "null"


class JsonEnumSchema(JsonSchemaElement):
    """One of the given strings."""

    __slots__ = ()
    _TYPE = "string"
    _FIELDS: ClassVar = {"values": "enum"}

    def __init__(self, values: Iterable[str], *, description: str | None = None, extra: Keywords | None = None) -> None:
        self._create(values=values, description=description, extra=extra)

    @property
    def values(self) -> Sequence[str]:
        return FrozenList(self._keywords["enum"])

    @classmethod
    def _rank(cls, schema: Keywords) -> int | None:
        values = schema.get("enum")
        strings = isinstance(values, list) and all(isinstance(value, str) for value in values)
        return 3 if strings and schema.get("type", "string") == "string" else None

    def _write(self, field: str, value: Any) -> object:
        if field != "values":
            return super()._write(field, value)
        return [expect("each of values", member, str) for member in _at_least_one(field, value)]


class JsonArraySchema(JsonSchemaElement):
    """A list whose members each match `items`."""

    __slots__ = ()
    _TYPE = "array"
    _FIELDS: ClassVar = {"items": "items"}

    def __init__(
        self,
        items: JsonSchemaElement | None = None,
        *,
        description: str | None = None,
        extra: Keywords | None = None,
    ) -> None:
        self._create(items=items, description=description, extra=extra)

    @property
    def items(self) -> JsonSchemaElement | None:
        """None where the schema has no single schema for all its members."""
        return read_element(self._keywords.get("items"))

    def _write(self, field: str, value: Any) -> object:
        if field != "items" or value is None:
            return super()._write(field, value)
        return write_element(field, value)


class JsonReferenceSchema(JsonSchemaElement):
    """Whatever the schema at `reference` allows, such as `#/$defs/Address`."""

    __slots__ = ()
    _FIELDS: ClassVar = {"reference": "$ref"}

    def __init__(self, reference: str, *, description: str | None = None, extra: Keywords | None = None) -> None:
        self._create(reference=reference, description=description, extra=extra)

    @property
    def reference(self) -> str:
        return str(self._keywords["$ref"])

    @classmethod
    def _rank(cls, schema: Keywords) -> int | None:
        return 1 if isinstance(schema.get("$ref"), str) else None

    def _write(self, field: str, value: Any) -> object:
        return expect(field, value, str) if field == "reference" else super()._write(field, value)


class JsonAnyOfSchema(JsonSchemaElement):
    """Whatever at least one of the given schemas allows."""

    __slots__ = ()
    _FIELDS: ClassVar = {"any_of": "anyOf"}

    def __init__(
        self,
        any_of: Iterable[JsonSchemaElement],
        *,
        description: str | None = None,
        extra: Keywords | None = None,
    ) -> None:
        self._create(any_of=any_of, description=description, extra=extra)

    @property
    def any_of(self) -> Sequence[JsonSchemaElement]:
        return FrozenList(filter(None, map(read_element, self._keywords["anyOf"])))

    @classmethod
    def _rank(cls, schema: Keywords) -> int | None:
        return 1 if isinstance(schema.get("anyOf"), list) else None

    def _write(self, field: str, value: Any) -> object:
        if field != "any_of":
            return super()._write(field, value)
        return [write_element("each of any_of", member) for member in _at_least_one(field, value)]


class JsonRawSchema(JsonSchemaElement):
    """A schema that no other class suits: a boolean, `{}`, a list of types, `oneOf` and so on."""

    __slots__ = ()

    @classmethod
    def _rank(cls, schema: Keywords) -> int | None:
        return 0


def _at_least_one(field: str, value: object) -> list[Any]:
    if not (members := expect_list(field, value)):
        raise ValueError(f"{field} must not be empty")
    return members
