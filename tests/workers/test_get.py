"""`resolvent get`, and how every command finds an app, a resolver and its arguments."""

import json
import sys
import textwrap

import pytest
from click.testing import CliRunner

from resolvent_workers._cli import main

APP = """
    from __future__ import annotations
    import dataclasses, datetime, decimal, enum, typing, uuid
    import pydantic
    from resolvent import Broker

    shop = Broker("unix:///nonexistent/its-own.sock")
    resolver = shop.resolver(ttl=60)
    print("loading")

    class Colour(enum.Enum):
        RED = "red"

    @dataclasses.dataclass
    class Point:
        x: float
        colour: Colour

    class Order(pydantic.BaseModel):
        day: datetime.date

    @resolver
    def text(value: str, other: str | None = None): return repr((value, other))
    @resolver
    def numbers(a: int, b: float = 0.0, *, c: int | None = 5): return repr((a, b, c))
    @resolver
    def loose(*values): return repr(values)
    @resolver
    def rich(point: Point, order: Order, pair: tuple[int, str], tags: set[str], mode: typing.Literal["1", 2]):
        return repr((point, order, pair, tags, mode))
    @shop.batch_resolver(ttl=60)
    def lengths(texts: list[str]): return [len(text) for text in texts]
    @resolver
    def value() -> dict[object, Point | Order]:
        return {1: Point(1.0, Colour.RED), "order": Order(day="2030-01-02"), "bytes": b"hi", "set": {2, 1},
                "nan": float("nan"), "money": decimal.Decimal("1.10"), "text": "é\\x1b\\x9b"}
    @resolver
    def fails(): raise LookupError("no such \\x1b[31mthing")
    shop.resolver(ttl=60, name="twin", version=1)(lambda: 1)
    shop.resolver(ttl=60, name="twin", version=2)(lambda: 2)
"""


@pytest.fixture
def cli(real, tmp_path, monkeypatch):
    (tmp_path / "cli_shop.py").write_text(textwrap.dedent(APP))
    (tmp_path / "cli_broken.py").write_text("import a_missing_dependency")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    env = {"RESOLVENT_APP": "cli_shop:shop", "RESOLVENT_URL": real.url}
    yield lambda *words: CliRunner().invoke(main, words, env=env, catch_exceptions=False)
    sys.modules.pop("cli_shop", None)


@pytest.mark.parametrize(
    ("words", "value"),
    [
        (["text", "007", "null"], "('007', 'null')"),
        (["cli_shop.text", '"quoted"'], "('\"quoted\"', None)"),
        (["text", "--", "--wait"], "('--wait', None)"),
        (["numbers", "-1", "2", "null"], "(-1, 2.0, None)"),
        (["loose", "1", "007", '{"a": [true]}'], "(1, '007', {'a': [True]})"),
        (["lengths", "12345"], 5),
        (["twin@2"], 2),
        (
            ["rich", '{"x": 1, "colour": "red"}', '{"day": "2030-01-02"}', '[1, "2"]', '["a"]', "2"],
            "(Point(x=1.0, colour=<Colour.RED: 'red'>), Order(day=datetime.date(2030, 1, 2)), (1, '2'), {'a'}, 2)",
        ),
    ],
)
def test_arguments_follow_the_annotations_so_that_text_stays_text(cli, words, value):
    assert json.loads(cli("get", *words).stdout) == value


def test_the_value_is_json_and_the_key_is_the_one_that_python_callers_use(cli):
    assert cli("get", "value").stdout == (
        '{"1": {"x": 1.0, "colour": "red"}, "order": {"day": "2030-01-02"}, "bytes": "aGk=", "set": [1, 2], '
        '"nan": "NaN", "money": "1.10", "text": "é\\u001b\\u009b"}\n'
    )
    cli("get", "numbers", "1")
    with sys.modules["cli_shop"].shop:
        assert sys.modules["cli_shop"].numbers.at(a=1).peek() == "(1, 0.0, 5)"


def test_a_failure_is_one_printable_line_and_status_one(cli):
    result = cli("get", "fails")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.endswith("Error: LookupError: no such \\x1b[31mthing\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["get", "nothing"], "no resolver named 'nothing'. It has: cli_shop.fails"),
        (["get", "twin"], "twin@1, twin@2"),
        (["get", "numbers"], "missing a required argument: 'a'"),
        (["get", "numbers", "1.5"], "argument a must be int"),
        (["get", "text", "a", "b", "c"], "at most 2 arguments"),
        (["get", "--app", "", "x"], "--app or RESOLVENT_APP"),
        (["get", "--app", "cli_shop.py", "x"], "must be module:broker"),
        (["get", "--app", "redis://:hunter2@host", "x"], "must be module:broker"),
        (["get", "--app", "absent:broker", "x"], "no module 'absent'"),
        (["get", "--app", "cli_shop", "x"], "Try --app cli_shop:shop"),
        (["get", "--app", "cli_broken:broker", "x"], "a_missing_dependency"),
        (["get", "--url", "http://:hunter2@host", "x"], "URL is not valid"),
        (["worker"], "has a queue="),
        (["worker", "a,b"], "no comma"),
        (["worker", "--grace", "nan"], "zero or more seconds"),
        (["worker", "--processes", "0"], "--processes"),
    ],
)
def test_bad_input_gets_a_clear_error_without_a_password(cli, words, message):
    result = cli(*words)
    assert result.exit_code
    assert message in result.stderr
    assert "hunter2" not in result.output
