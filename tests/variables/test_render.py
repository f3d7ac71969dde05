import threading

import pytest

from resolvent.variables import UnresolvedVariableError
from tests.support import PATIENCE


@pytest.fixture(autouse=True)
def echo(variables):
    variables.variable("echo")(lambda request, context: f"<{request.arg}>")
    variables.variable("größe")(lambda request, context: 0)
    variables.variable("none")(lambda request, context: None)
    variables.variable("context")(lambda request, context: context)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("", ""),
        ("{{echo}}{{ECHO:A}}{{echo:a}}{{echo:}}", "<None><A><a><>"),
        ("{{  echo : a b  }} {{\r\n\techo:c\r\n}}", "<a b> <c>"),
        (r"{{echo:https://h:80/x}} {{echo:C:\new\1}}", r"<https://h:80/x> <C:\new\1>"),
        ("{{größe}}", "0"),
        (r"{{ unknown : x }} {{ none }} \\{{none}}", r"{{ unknown : x }} {{ none }} \\{{none}}"),
        (r"\{{echo}} \\{{echo}} \\\{{echo}} a\\b \{{", r"{{echo}} \<None> \{{echo}} a\\b \{{"),
        ('{"a": {"b": {}}} {{"echo": 1}} {{}} {echo}', '{"a": {"b": {}}} {{"echo": 1}} {{}} {echo}'),
        ('{"a":{"b":{{echo:x}}}} {{{echo}}}', '{"a":{"b":<x>}} {<None>}'),
        ("{{echo:open\nline}} {{echo:a {{echo:b}}", "{{echo:open\nline}} {{echo:a <b>"),
    ],
)
def test_syntax(variables, call, template, expected):
    assert call(variables.render, template) == expected


def test_text_from_a_variable_is_never_expanded(variables, call):
    text = r"{{echo}} \{{echo}} \g<0> {{unknown}}"
    assert call(variables.render, "{{context}}", text, strict=True) == text
    assert call(variables.render, "{{{{context}}}}", "echo") == "{{echo}}"


def test_strict_names_all_that_is_unresolved(variables, call):
    with pytest.raises(UnresolvedVariableError, match="'typo:x', 'none'") as raised:
        call(variables.render, r'{{typo:x}} {{echo}} {{none}} {{none}} \{{escaped}} {{"a": 1}}', strict=True)
    assert raised.value.unresolved == ("typo:x", "none")


def test_long_runs_of_almost_placeholders_are_left_alone(variables):
    text = "".join(part * 200_000 for part in ("\\", "{", "a", " ", ":", " ", "b ")) + "{{a:" * 50_000
    assert variables.render(text) == text


def test_variables_resolve_concurrently(variables, call, define):
    together = threading.Barrier(42, timeout=PATIENCE)  # more than asyncio's default executor has threads
    for number in range(42):
        define(variables, f"v{number}", kind="async" if number < 2 else "plain", before=together.wait)
    assert call(variables.render, "".join(f"{{{{v{n}}}}}" for n in range(42))) == "".join(f"v{n}()" for n in range(42))


def test_more_variables_than_run_at_a_time(variables, call):
    assert call(variables.render, "".join(f"{{{{echo:{n}}}}}" for n in range(300))) == "".join(
        f"<{n}>" for n in range(300)
    )


def test_the_first_failure_in_the_template_is_raised(variables, call):
    second_failed = threading.Event()

    @variables.variable("fail")
    def fail(request, context):
        second_failed.wait(PATIENCE) if request.arg == "first" else second_failed.set()
        raise OSError(request.arg)

    with pytest.raises(OSError, match="first"):
        call(variables.render, "{{echo}} {{fail:first}} {{fail:second}}")
