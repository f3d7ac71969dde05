"""`resolvent run`, on a real server and on fakeredis."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import PATIENCE, eventually
from tests.workers.conftest import ROOT, Command
from tests.workers.support import alive, descendants

RUN = ["resolvent_workers", "run", "--app", "tests.workers.app:broker", "--"]
PATIENT = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
from tests.workers import app
print("waiting", flush=True)
signal.sigwait([signal.SIGINT])
print("chain", app.chain(3), "again", signal.SIGINT in signal.sigpending())
sys.exit(7)
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Where the private server keeps its files."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@pytest.fixture
def run(tmp_path, temporary):
    commands = []

    def start(*words, **env):
        commands.append(Command([*RUN, *words], tmp_path / "log", env))
        return commands[-1]

    yield start
    for command in commands:
        command.kill()


def test_without_a_server_on_the_path_it_says_so_in_one_line_and_the_pool_works_on_fakeredis(run, temporary):
    get = [sys.executable, "-m", "resolvent_workers", "get", "ping", "4"]
    command = run(*get, PATH=str(temporary), RESOLVENT_SERVER="")
    assert command.status() == 0, command.output
    notice, value = command.output.splitlines()
    assert "fakeredis" in notice
    assert len(json.loads(value)) == 5
    assert not alive(*json.loads(value))
    assert not list(temporary.iterdir())


def test_a_signal_goes_to_the_command_and_the_pool_serves_it_until_it_ends(run, temporary, server_program):
    command = run(sys.executable, "-c", PATIENT).says("waiting")
    family = descendants(command.process.pid)
    command.signal(signal.SIGINT)
    assert command.status() == 7
    assert command.output == "waiting\nchain 3 again False\n"
    assert not alive(*family)
    assert not list(temporary.iterdir())


def test_in_a_terminal_the_command_reads_it_and_gets_ctrl_c_once(temporary):
    ours, theirs = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    words = [sys.executable, "-c", login, "-m", *RUN, sys.executable, "-c", f"print(input().upper())\n{PATIENT}"]
    with subprocess.Popen(words, cwd=ROOT, stdin=theirs) as process, open(ours, "r+b", buffering=0) as terminal:
        try:
            os.close(theirs)
            terminal.write(b"typed\n")
            while (line := terminal.readline()) != b"TYPED\r\n":
                assert b"Error" not in line
            assert terminal.readline() == b"waiting\r\n"
            terminal.write(b"\x03")
            assert terminal.readline().endswith(b"chain 3 again False\r\n")
            assert process.wait(PATIENCE) == 7
        finally:
            process.kill()


def test_killing_it_leaves_nothing_behind(run, temporary):
    command = run("sh", "-c", "sleep 100 & echo waiting; wait").says("waiting")
    family = descendants(command.process.pid)
    assert len(family) >= 4  # the server, a worker, the shell and its sleep
    assert list(temporary.iterdir())
    command.process.kill()
    eventually(lambda: not alive(*family))
    assert not list(temporary.iterdir())


def test_a_command_that_does_not_exist_exits_as_in_a_shell(run, temporary):
    command = run(str(Path(temporary, "missing")))
    assert command.status() == 127
    assert "cannot run" in command.output
    assert not list(temporary.iterdir())
