import copy

import pytest

from resolvent.data import (
    JsonAnyOfSchema,
    JsonArraySchema,
    JsonBooleanSchema,
    JsonEnumSchema,
    JsonIntegerSchema,
    JsonNullSchema,
    JsonNumberSchema,
    JsonObjectSchema,
    JsonRawSchema,
    JsonReferenceSchema,
    JsonSchemaElement,
    JsonStringSchema,
)

STRING = JsonStringSchema()


@pytest.mark.parametrize(
    ("element", "schema"),
    [
        (JsonStringSchema(description="d"), {"type": "string", "description": "d"}),
        (JsonIntegerSchema(extra={"default": None}), {"type": "integer", "default": None}),
        (JsonNumberSchema(), {"type": "number"}),
        (JsonBooleanSchema(), {"type": "boolean"}),
        (JsonNullSchema(), {"type": "null"}),
        (JsonEnumSchema(["a"]), {"type": "string", "enum": ["a"]}),
        (JsonArraySchema(STRING), {"type": "array", "items": {"type": "string"}}),
        (JsonReferenceSchema("#/$defs/A"), {"$ref": "#/$defs/A"}),
        (JsonAnyOfSchema([STRING]), {"anyOf": [{"type": "string"}]}),
        (JsonObjectSchema(), {"type": "object"}),
        (JsonRawSchema(), {}),
        (JsonRawSchema(extra={"type": ["string", "null"]}), {"type": ["string", "null"]}),
        (JsonRawSchema.from_dict(False), False),
    ],
)
def test_each_kind_is_written_and_recognized(element, schema):
    parsed = JsonSchemaElement.from_dict(schema)
    assert element.to_dict() == schema
    assert type(parsed) is type(element)
    assert {parsed} == {element} == {copy.deepcopy(element)}


def test_attributes_are_typed_views():
    schema = JsonSchemaElement.from_dict(
        {
            "title": "T",
            "properties": {"a": {"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"enum": ["x"]}]}}},
            "additionalProperties": {"type": "string"},
            "definitions": {"Anything": True},
        }
    )
    reference, enum = schema.properties["a"].items.any_of
    assert (reference.reference, enum.values) == ("#", ["x"])
    assert (schema.description, schema.required, schema.extra) == (None, [], {"title": "T"})
    assert schema.additional_properties == STRING
    assert schema.definitions["Anything"].to_dict() is True


def test_a_schema_cannot_be_changed_from_outside():
    source = {"type": "object", "properties": {}, "default": {"a": []}}
    schema = JsonObjectSchema.from_dict(source)
    source["default"]["a"].append(1)
    schema.to_dict()["default"]["a"].append(2)
    with pytest.raises(TypeError, match="read-only"):
        schema.properties["a"] = STRING
    with pytest.raises(TypeError, match="read-only"):
        schema.extra["default"]["a"].append(3)
    assert schema.extra == {"default": {"a": []}}


def test_true_is_not_one():
    assert JsonSchemaElement.from_dict({"const": 1}) != JsonSchemaElement.from_dict({"const": True})


def test_replace_touches_only_what_it_is_given():
    source = {"description": "d", "required": ["ghost"], "definitions": {}, "x-vendor": None}
    changed = JsonObjectSchema.from_dict(source).replace(description=None, definitions={"A": STRING})
    assert changed.to_dict() == {
        "required": ["ghost"],
        "definitions": {"A": {"type": "string"}},
        "x-vendor": None,
    }
    assert changed.replace(extra={"title": "T"}).extra == {"title": "T"}


def test_the_builder_has_a_step_for_everything():
    schema = (
        JsonObjectSchema.builder()
        .description("d")
        .required("s", "i")
        .add_boolean_property("s")
        .add_string_property("s", "the last one wins")
        .add_integer_property("i")
        .add_number_property("n")
        .add_boolean_property("b")
        .add_enum_property("e", ["x"], "choice")
        .add_property("r", JsonReferenceSchema("#/$defs/A"))
        .additional_properties(False)
        .definitions({"A": STRING})
        .build()
    )
    assert schema.to_dict() == {
        "type": "object",
        "description": "d",
        "properties": {
            "s": {"type": "string", "description": "the last one wins"},
            "i": {"type": "integer"},
            "n": {"type": "number"},
            "b": {"type": "boolean"},
            "e": {"type": "string", "enum": ["x"], "description": "choice"},
            "r": {"$ref": "#/$defs/A"},
        },
        "required": ["s", "i"],
        "additionalProperties": False,
        "$defs": {"A": {"type": "string"}},
    }
    longer = schema.to_builder().add_properties({"z": STRING}).required(["z"]).build()
    assert (list(longer.properties), longer.required) == (list("sinberz"), ["z"])
    assert schema.to_builder().build() == schema


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (
            JsonObjectSchema.builder().add_string_property("a").required("b").build,
            ValueError,
            "required .*'b'",
        ),
        (lambda: JsonObjectSchema({"a": STRING}, required=["a"]).replace(properties={}), ValueError, "'a'"),
        (lambda: JsonObjectSchema({"a": STRING}, required="a"), TypeError, "required must be a list"),
        (lambda: JsonObjectSchema({"a": "string"}), TypeError, r"properties\['a'\]"),
        (lambda: JsonObjectSchema.from_dict({"type": "string"}), ValueError, "not a JsonObjectSchema"),
        (lambda: JsonEnumSchema([]), ValueError, "values must not be empty"),
        (lambda: JsonReferenceSchema(None), TypeError, "reference must be str"),
        (lambda: STRING.replace(minLength=1), TypeError, "no field 'minLength'"),
        (lambda: STRING.replace(extra={"type": "null"}), ValueError, "extra must not hold 'type'"),
        (lambda: JsonSchemaElement.from_dict("{}"), TypeError, "schema must be a mapping"),
        (lambda: JsonSchemaElement.from_dict({"default": {1}}), TypeError, r"schema\['default'\]"),
    ],
)
def test_mistakes_name_their_field(make, error, cause):
    with pytest.raises(error, match=cause):
        make()
