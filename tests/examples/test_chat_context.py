import asyncio

import pytest

from examples.chat_context import MAX_FILE_SIZE, Chat, main, variables
from resolvent.variables import VariableRequest


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    for name, value in {"LANG": "C", "SHELL": "/bin/sh", "TZ": "UTC", "API_KEY": "secret"}.items():
        monkeypatch.setenv(name, value)
    root = tmp_path.resolve() / "shop"
    (root / "src").mkdir(parents=True)
    (root / "src" / "app.py").write_text("print('{{environment}}')")
    return root


def test_the_summary_is_built_from_the_other_variables(workspace, caplog):
    attached = [("file", "src/app.py"), ("environment", "TZ"), ("summary", None), ("file", "missing.py")]
    chat = Chat(workspace, [VariableRequest(*item) for item in attached])
    summary = variables.resolve("summary", chat)
    assert summary.value.split("\n\n") == [
        "## file:src/app.py (The text of a file in the workspace)\nprint('{{environment}}')",
        "## environment:TZ (An allowed environment variable, or all of them)\nUTC",
        "## summary (not available)",
        "## file:missing.py (not available)",
    ]
    assert [used.variable.name for used in summary.dependencies] == ["file", "workspace_root", "environment"]
    assert "summary -> summary" in caplog.text
    assert asyncio.run(variables.arender("{{summary}}", chat)) == summary.value


def test_only_allowed_environment_variables_are_seen(workspace):
    rendered = variables.render("{{environment:API_KEY}} {{environment}}", Chat(workspace))
    assert rendered == "{{environment:API_KEY}} LANG=C\nSHELL=/bin/sh\nTZ=UTC"


def test_files_are_kept_inside_the_root(workspace):
    outside = workspace.with_name("shop-private")  # its path starts with the root's
    outside.write_text("private")
    (workspace / "link").symlink_to(outside)
    for name in ("../shop-private", "src/../../shop-private", "link", str(outside)):
        with pytest.raises(PermissionError, match="outside the workspace"):
            variables.resolve("file", Chat(workspace), name)
    assert variables.render("{{file:src/../src/app.py}} {{file:src}}", Chat(workspace)).endswith("') {{file:src}}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_files_are_read_as_people_save_them(workspace, encoding):
    (workspace / "menu.txt").write_bytes("Café\r\nCrème".encode(encoding))
    assert variables.render("{{file:menu.txt}}", Chat(workspace)) == "Café\nCrème"


def test_an_empty_file_is_empty_text(workspace):
    (workspace / "__init__.py").touch()
    assert variables.render("[{{file:__init__.py}}]", Chat(workspace)) == "[]"


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"\x89PNG\0\0\0\r", "binary"), (b"x" * (MAX_FILE_SIZE + 1), "too large")],
    ids=["png", "large"],
)
def test_what_does_not_belong_in_a_prompt_is_refused(workspace, data, message):
    (workspace / "file").write_bytes(data)
    with pytest.raises(SystemExit, match=message):
        main([str(workspace), "file"])


def test_the_command_prints_the_prompt(workspace, capsys):
    main([str(workspace), "src/app.py"])
    prompt = capsys.readouterr().out
    assert prompt.startswith(f"You work in {workspace}.\n\n## environment")
    assert prompt.endswith("print('{{environment}}')\n")
