"""The application whose data is in format_1.json. Like the dump, it must never change: its names are stored there."""

import enum
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, PrivateAttr, RootModel

from resolvent import Broker, data, register_type

T = TypeVar("T")
NAMESPACE = "dump"


class Colour(enum.Enum):
    RED = "r"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True, slots=True)
class Point:
    x: int
    colour: Colour = Colour.RED


class Account(BaseModel):
    model_config = ConfigDict(extra="allow")
    user_id: int = Field(alias="userId")
    home: HttpUrl
    opens: time = time(9, 30)
    roles: frozenset[str] = frozenset({"admin", "owner"})
    _visits: int = PrivateAttr(default=3)


class Page(BaseModel, Generic[T]):
    items: list[T]


class Tags(RootModel[list[str]]):
    pass


@dataclass
class Money:
    cents: int


register_type(Money, encode=lambda money: money.cents, decode=Money, name="dump.Money")
Annotated = Access | Point | Account | Page[Point] | Tags

_image = data.Image.from_bytes(b"GIF89a")
_schema = data.JsonObjectSchema.builder().add_string_property("city", "Its name").required("city").build()

VALUES: dict[str, Any] = {
    "None": None,
    "bool": True,
    "int": -129,
    "big int": [2**64 - 1, 2**64, -(10**30)],
    "float": [1.5, -0.0, float("inf"), float("nan")],
    "str": "blåbær 😀 \ud800",
    "bytes": b"\x00\xff",
    "list": [1, [2.0, "3"], []],
    "vector": [0.25] * 40,
    "tuple": (1, (), ("a",)),
    "set": {1, "a", (2, None)},
    "dict": {"b": 1, "a": {2: b"", (1, "x"): None, date(2024, 2, 29): 0.5}},
    "datetime": [
        datetime(2024, 1, 2, 3, 4, 5, 6),
        datetime(2024, 1, 2, tzinfo=UTC),
        datetime(2024, 1, 2, tzinfo=timezone(timedelta(hours=-3, minutes=-30))),
        datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    ],
    "date": date(1, 1, 1),
    "timedelta": timedelta(days=-1, microseconds=5),
    "Decimal": [Decimal("1.10"), Decimal("-1E+30")],
    "UUID": UUID(int=2**100),
    "Path": Path("a/b.txt"),
    "array": np.arange(6, dtype="<f4").reshape(2, 3),
    "structured array": np.array([(1, b"ab")], [("id", ">u2"), ("code", "S2")]),
    "flag": Access.READ | Access.WRITE,
    "dataclass": {Point(1): Point(2)},
    "model": Account.model_validate({"userId": 1, "home": "https://example.com/", "note": "extra"}),
    "generic model": Page[Point](items=[Point(3)]),
    "root model": Tags(["a"]),
    "registered": Money(250),
    "Metadata": data.Metadata(page=5, id=UUID(int=1), tags=["a"]),
    "Document": data.Document("Text.", {"url": "https://example.com/"}),
    "TextSegment": data.TextSegment("Part.", {"index": 0}),
    "Embedding": data.Embedding([0.5, -1]),
    "Image": [_image, data.Image(url="https://example.com/a.png", revised_prompt="A cat")],
    "schemas": [
        _schema,
        data.JsonArraySchema(items=data.JsonStringSchema()),
        data.JsonStringSchema(description="Text"),
        data.JsonIntegerSchema(extra={"minimum": 1}),
        data.JsonNumberSchema(),
        data.JsonBooleanSchema(),
        data.JsonNullSchema(),
        data.JsonEnumSchema(values=["a", "b"]),
        data.JsonReferenceSchema(reference="#/$defs/A"),
        data.JsonAnyOfSchema(any_of=[data.JsonNullSchema(), data.JsonNumberSchema()]),
        data.JsonSchemaElement.from_dict({"not": {"const": 1}}),
    ],
    "SchemaViolation": data.SchemaViolation(path=("a", 0), message="is wrong"),
    "ToolSpecification": data.ToolSpecification(
        name="w", description="Weather.", parameters=_schema, metadata={"a": 1}
    ),
    "ToolExecutionRequest": data.ToolExecutionRequest(id="c1", name="w", arguments='{"city": "Oslo"}'),
    "ToolExecutionResult": data.ToolExecutionResult(id="c1", tool_name="w", result="Snow", images=[_image]),
}

FAILURES: dict[str, Exception] = {
    "KeyError": KeyError("sku"),
    "OSError": FileNotFoundError(2, "No such file", "a.txt"),
    "group": ExceptionGroup("tasks", [ValueError("a", 1)]),
}


class App:
    """`runs` lists the resolvers that have run, which none that finds its value in the dump may."""

    def __init__(self, broker: Broker) -> None:
        self.runs: list[str] = []

        @broker.resolver(ttl=None, name="same")
        def same(value: Annotated | Any) -> Any:
            self.runs.append("same")
            return value

        @broker.resolver(ttl=3600, stale=3600, name="rate", version=2)
        def rate(currency: str, *days: int, exact: bool = False, **filters: str) -> float:
            self.runs.append("rate")
            return 1.25

        @broker.resolver(ttl=None, name="price", key=lambda sku, client=None: sku)
        def price(sku: str, client: object = None) -> float:
            self.runs.append("price")
            return 8 * rate("EUR", 1, 2, bank="ECB")

        @broker.batch_resolver(ttl=None, name="lengths")
        def lengths(texts: list[str]) -> list[int]:
            self.runs.append("lengths")
            return [len(text) for text in texts]

        @broker.resolver(ttl=None, once=True, name="charge")
        def charge(order: int) -> object:
            self.runs.append("charge")
            return object()  # it cannot be stored, so the mark stays

        @broker.resolver(ttl=None, queue="reports", timeout=3600, name="report", version="v1")
        def report(point: Point, *, day: date) -> str:
            self.runs.append("report")
            return f"{point.x} on {day}"

        def card() -> str:
            self.runs.append("card")
            return "the card"

        self.same, self.lengths = same, lengths
        self.rate = rate.at("EUR", 1, 2, bank="ECB")
        self.price = price.at("A-1")
        self.charge = charge.at(7)
        self.report = report.at(Point(4), day=date(2024, 2, 29))
        self.card = broker.lazy("card", card, ttl=None)
