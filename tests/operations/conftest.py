import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from resolvent_workers._cli import main


@pytest.fixture
def cli(monkeypatch):
    """Runs a `resolvent` command in this process. Every call names its server."""
    monkeypatch.delenv("RESOLVENT_APP", raising=False)
    return lambda url, *args: CliRunner().invoke(main, [*args, "--url", url], catch_exceptions=False)


@pytest.fixture
def launch(tmp_path):
    """Starts real commands in the test's folder, and kills them in the end. `.output()` is what one wrote."""
    processes = []

    def start(*command, cwd=tmp_path, **variables):
        log = tmp_path / f"process-{len(processes)}.log"
        path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = {**os.environ, "PATH": path, "TMPDIR": str(tmp_path), **variables}
        with log.open("w") as output:
            process = subprocess.Popen(command, cwd=cwd, env=environment, stdout=output, stderr=output)
        process.output = log.read_text
        processes.append(process)
        return process

    yield start
    for process in reversed(processes):
        process.kill()
        process.wait()


@pytest.fixture
def write_app(tmp_path):
    """Writes app.py into the test's folder."""
    return lambda code: (tmp_path / "app.py").write_text(textwrap.dedent(code))
