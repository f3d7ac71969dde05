"""The retrieval example as a user runs it: a real pool, and the real MiniLM model."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RESOLVENT = str(Path(sys.executable).with_name("resolvent"))
APP = ["--app", "examples.retrieval:broker"]
PETS = "Cats sleep for most of the day and hunt at dusk. " * 8
BREAD = "Knead the dough, let it rise overnight and bake it in a hot oven. " * 6
TAXES = "Income tax returns must be filed by the end of April. " * 7
TRAINS = "The night train to Vienna leaves from platform nine. " * 7


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/notes.md").write_text(f"{PETS}\n\n{BREAD}")
    (tmp_path / "taxes.txt").write_text(TAXES, encoding="utf-16")
    (tmp_path / "vault.txt").write_text(TAXES)
    (tmp_path / ".hidden").write_text(TRAINS)
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0")
    return tmp_path


def ask(folder, question, prefix=(), **env):
    command = [*prefix, sys.executable, "-m", "examples.retrieval", folder, question]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "100%" in done.stderr and "photo.png" in done.stderr
    return done.stdout.splitlines()


@pytest.mark.timeout(300)  # the first run on a machine downloads the model
def test_a_second_run_embeds_nothing_and_an_edit_only_what_changed(real, folder):
    def records():  # each holds the time at which it was stored
        return set(real.redis.mget(real.redis.keys("resolvent:*}:v:*.documents:*")))

    worker = subprocess.Popen([RESOLVENT, "worker", *APP, "--url", real.url], cwd=ROOT)
    try:
        answer = ask(folder, "How do I make a loaf?", RESOLVENT_URL=real.url)
        assert answer == ["4 segments, 3 newly embedded", f"notes.md: {BREAD.strip()}"]
        assert len(first := records()) == 3

        answer = ask(folder, "When are felines awake?", RESOLVENT_URL=real.url)
        assert answer == ["4 segments, 0 newly embedded", f"notes.md: {PETS.strip()}"]
        assert records() == first

        (folder / "home/notes.md").write_text(f"{TRAINS}\n\n{BREAD}")
        answer = ask(folder, "How do I get to Austria?", RESOLVENT_URL=real.url)
        assert answer == ["4 segments, 1 newly embedded", f"notes.md: {TRAINS.strip()}"]
        assert records() > first and len(records()) == 4
    finally:
        worker.terminate()
        worker.wait()


@pytest.mark.timeout(300)
def test_one_command_runs_it_with_a_private_server_and_pool(server_program, folder):
    answer = ask(folder, "How do I make a loaf?", prefix=[RESOLVENT, "run", *APP, "--"])
    assert answer == ["4 segments, 3 newly embedded", f"notes.md: {BREAD.strip()}"]
