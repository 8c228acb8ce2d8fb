"""Tests that SIGHUP stops a run like SIGTERM, unless the signal is ignored (nohup)."""

import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

from edge_har.sources import open_source
from edge_har.spec import FrameInput, Spec
from tests.broker import Broker
from tests.conftest import ROOT
from tests.models import write_tiny_model
from tests.runs import Run, wait_until

RUN = [sys.executable, "-m", "edge_har.cli", "run"]
MAIN_WITH_CAMERA = """
import sys
from tests.picamera2_double import Rig
from edge_har.cli import main

module = Rig().create_module()
sys.modules |= {"picamera2": module, "picamera2.allocators": module.allocators}
main()
"""


@contextmanager
def start_in_terminal(command, expected_text):
    """Yield the process after it has printed `expected_text` and its terminal has closed."""
    master, slave = pty.openpty()

    def attach_terminal():
        os.login_tty(slave)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    arguments = list(map(str, command))
    with subprocess.Popen(arguments, preexec_fn=attach_terminal, env=environment, cwd=ROOT) as run:
        os.close(slave)
        timer = threading.Timer(60, run.kill)
        timer.start()
        try:
            output = b""
            while expected_text not in output:
                output += os.read(master, 4096)
            os.close(master)
            yield run
        finally:
            timer.cancel()
            run.kill()


@pytest.fixture
def broker(tool, tmp_path):
    broker = Broker(tool("mosquitto"), tmp_path)
    broker.start()
    yield broker
    broker.close()


@pytest.mark.parametrize(("flags", "expected_text"), [([], b"  at "), (["--json"], b"scores")])
def test_sighup_finalizes_output_video(tmp_path, flags, expected_text):
    model = write_tiny_model(tmp_path / "m.tflite", Spec(FrameInput(8, 8), ("up", "down"), 3, 1, 5))
    command = [sys.executable, "-c", MAIN_WITH_CAMERA, "run", model, "picamera", *flags]
    with start_in_terminal([*command, "--video", tmp_path / "out.mp4"], expected_text) as run:
        assert run.wait() == 0
    with open_source(tmp_path / "out.mp4") as video:
        assert sum(len(chunk.values) for chunk in video) >= 3
    assert not list(tmp_path.glob(".tmp*"))


def test_sighup_publishes_final_bout_end_event(broker):
    command = [*RUN, "pocket", "simulated", "--json", "--mqtt", broker.url]
    with start_in_terminal(command, b"bout_start") as run:
        assert run.wait() == 0
    wait_until(lambda: "stopped" in broker.get_payloads("status"))
    assert broker.get_payloads("events")[-1]["kind"] == "bout_end"


def test_sighup_stops_a_run_with_an_idle_source():
    with Run() as run:
        run.feed(1)
        run.process.send_signal(signal.SIGHUP)
        assert run.wait() == 0
    assert run.events[-1]["kind"] == "bout_end"


def test_run_continues_if_sighup_is_ignored():
    command = ["sh", "-c", 'trap "" HUP; exec "$@"', "sh", *RUN, "pocket", "simulated", "--json"]
    with start_in_terminal(command, b"scores") as run:
        with suppress(subprocess.TimeoutExpired):
            run.wait(2.5)
        assert run.poll() is None
        run.terminate()
        assert run.wait() == 0


def test_piped_output_is_utf8_in_any_locale(cli, tmp_path):
    spec = Spec(FrameInput(8, 8), ("बैठना", "down"), 3, 1, 5)
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = cli("inspect", write_tiny_model(tmp_path / "m.tflite", spec), env=environment)
    assert "बैठना" in process.stdout
