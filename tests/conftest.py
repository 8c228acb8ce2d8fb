import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def skip_unless_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and nothing may skip in CI")
    pytest.skip(reason)


@pytest.fixture(autouse=True)
def state_directory(tmp_path_factory, monkeypatch):
    """Isolate each test's MQTT outbox in a temporary state directory."""
    state_home = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(state_home))
    return state_home / "edge-har"


@pytest.fixture(scope="session")
def shared():
    """Return the directory of real recordings and published models used as test data."""
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        skip_unless_ci("../shared/data is missing")
    return directory


@pytest.fixture(scope="session")
def tool():
    """Return a function that finds a required program's path by name."""
    return lambda name: shutil.which(name) or skip_unless_ci(f"{name} is not installed")


@pytest.fixture(scope="session")
def cli():
    """Return a function that runs `edge-har` in a subprocess and returns the result."""

    def run_cli(*arguments, check=True, **options):
        command = [sys.executable, "-m", "edge_har.cli", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert not check or done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run_cli
