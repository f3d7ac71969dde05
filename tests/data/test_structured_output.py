import datetime
from dataclasses import dataclass, field

import pydantic
import pytest

from resolvent.data import JsonSchemaElement, SchemaValidationError, parse_reply, schema_for, validate

schema = JsonSchemaElement.from_dict


@dataclass
class Person:
    name: str
    children: list["Person"] = field(default_factory=list)


class Event(pydantic.BaseModel):
    """Something that happens."""

    day: datetime.date = pydantic.Field(description="When")
    host: Person | None = None


def test_a_model_gives_its_schema():
    event = schema_for(Event)
    assert (event.description, event.required) == ("Something that happens.", ["day"])
    assert event.properties["day"].description == "When"
    assert list(event.definitions) == ["Person"]


def test_a_recursive_dataclass_has_its_object_at_the_top():
    assert list(schema_for(Person).properties) == ["name", "children"]


@pytest.mark.parametrize("cls", [int, list[Person], type("Plain", (), {})])
def test_other_classes_are_refused(cls):
    with pytest.raises(TypeError, match="cls must be a dataclass or a pydantic model"):
        schema_for(cls)


def test_every_violation_has_its_path():
    with pytest.raises(SchemaValidationError) as caught:
        validate({"host": {"name": "A", "children": [{"name": 5}]}}, schema_for(Event))
    assert {violation.path for violation in caught.value.violations} == {(), ("host", "children", 0, "name")}
    assert "$.host.children[0].name: 5 is not of type 'string'" in str(caught.value)


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ({"items": [{"type": "string"}]}, ["a", 1], [1]),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "dependencies": {"a": ["b"]}}, {}, {"a": 1}),
        ({"properties": {"a": False}}, {}, {"a": 1}),
    ],
)
def test_schemas_of_any_draft_are_applied(source, good, bad):
    validate(good, schema(source))
    with pytest.raises(SchemaValidationError):
        validate(bad, schema(source))


def test_a_reference_to_another_document_is_never_fetched(tmp_path):
    (target := tmp_path / "anything.json").write_text("{}")
    with pytest.raises(ValueError, match=r"anything\.json.*nothing is ever fetched"):
        validate(1, schema({"$ref": target.as_uri()}))


@pytest.mark.parametrize(
    ("source", "cause"),
    [({"type": "text"}, r"at \$\.type"), ({"pattern": "("}, "pattern"), ({"$ref": "#/$defs/A"}, "not found")],
)
def test_a_fault_of_the_schema_is_not_blamed_on_the_value(source, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        validate("a", schema(source))
    assert type(caught.value) is ValueError


@pytest.mark.parametrize(
    "template",
    [
        "%s",
        "```json\n%s\n```",
        "```\r\n%s\r\n```",
        "~~~ JSON\n%s\n~~~",
        "```json %s```",
        "```json\n%s",
        'For {"name": "you"}:\n\n```json\n%s\n```\n[1] Anything else?',
        "I filled in {name}, see [1]: %s Done.",
        '```json\n{"other": 1}\n```\nOr rather:\n```json\n%s\n```',
        '<think>Maybe {"name": "Bo"}?</think>\n%s',
    ],
)
def test_a_reply_is_found_however_it_is_wrapped(template):
    reply = template % '{"name": "``` {}", "children": [{"name": "B"}]}'
    assert parse_reply(reply, Person) == Person("``` {}", [Person("B")])


def test_a_reply_is_converted_to_the_fields_types():
    assert parse_reply('{"day": "2030-01-02"}', Event) == Event(day=datetime.date(2030, 1, 2))
    with pytest.raises(SchemaValidationError, match=r"^\$\.day: .*valid date"):
        parse_reply('{"day": "soon"}', Event)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("Sorry, I can't.", "holds no JSON object"),
        ('{"name": "A", "children": [{"name": "B"}', "not valid JSON"),
        ("{'name': 'A'}", "not valid JSON"),
        ('[{"name": "A"}]', "not of type 'object'"),
        ('{"name": null}', r"\$\.name"),
    ],
)
def test_a_bad_reply_says_what_is_wrong(reply, cause):
    with pytest.raises(SchemaValidationError, match=cause):
        parse_reply(reply, Person)
