import json
import shlex
import signal
import subprocess
import sys
import time

import pytest

from edge_har.spec import Channel, FrameInput, MotionInput, Spec
from tests.models import write_tiny_model

LABELS = ("[red]walk", "sit\x1b[2J")
RUN = [sys.executable, "-m", "edge_har.cli", "run"]


@pytest.fixture
def sensor_model(tmp_path):
    channels = tuple(Channel(f"acc_{axis}", "g") for axis in "xyz")
    write_tiny_model(tmp_path / "sensor.tflite", Spec(MotionInput(channels), LABELS, 10, 2, 20))
    return str(tmp_path / "sensor.tflite")


def test_piped_stdout_contains_only_json_lines(cli, clip, tmp_path):
    write_tiny_model(tmp_path / "model.tflite", Spec(FrameInput(8, 8), LABELS, 5, 5, 25))
    process = cli("run", tmp_path / "model.tflite", clip(20), "--video", tmp_path / "out.mp4")
    lines = [json.loads(line) for line in process.stdout.splitlines() if "scores" in line]
    assert [line["time"] for line in lines] == pytest.approx([0.2, 0.4, 0.6, 0.8])
    assert set(lines[0]) == {"time", "label", "confidence", "scores"}
    assert process.stderr.startswith("activity")
    assert (tmp_path / "out.mp4").is_file()


def test_stdin_source_reports_rejected_lines(cli, sensor_model):
    lines = "0.01,0.02,0.99\n" * 50 + "0.01,ovf,0.99\n" + "0.01,0.02,0.99\n" * 50
    process = cli("run", sensor_model, "-", "--rate", 20, input=lines)
    assert len(process.stdout.splitlines()) > 40
    assert "1 rejected" in process.stderr


@pytest.mark.parametrize("stop_cause", [signal.SIGINT, signal.SIGTERM, "closed pipe"])
def test_live_run_exits_with_status_0_on_signal_or_closed_pipe(sensor_model, stop_cause):
    with subprocess.Popen(
        [*RUN, sensor_model, "simulated"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        assert "scores" in json.loads(run.stdout.readline())
        if stop_cause == "closed pipe":
            run.stdout.close()
        else:
            run.send_signal(stop_cause)
        assert run.wait(30) == 0
        assert b"rror" not in run.stderr.read()


@pytest.fixture
def capture_screen(tool, tmp_path):
    """Yield a function that runs `arguments` in tmux and polls the pane for `text`."""

    def run_tmux(*arguments):
        command = [tool("tmux"), "-f", "/dev/null", "-S", "tmux", *arguments]
        return subprocess.check_output(command, text=True, cwd=tmp_path)

    def run_and_capture_pane(arguments, text):
        command = shlex.join(map(str, [*RUN, *arguments]))
        run_tmux("new-session", "-d", "-x", "80", f"{command}; echo ended; sleep 60")
        deadline = time.monotonic() + 50
        while text not in (screen_text := run_tmux("capture-pane", "-p")):
            assert time.monotonic() < deadline, screen_text
            time.sleep(0.1)
        return screen_text

    yield run_and_capture_pane
    run_tmux("kill-server")


def test_terminal_view_escapes_labels_and_displays_health_metrics(sensor_model, capture_screen):
    screen_text = capture_screen([sensor_model, "simulated"], "%  at ")
    for text in ("[red]walk", "sit [2J", "0 lost", "0 rejected"):
        assert text in screen_text


def test_warning_is_printed_above_the_terminal_view(clip, capture_screen, tmp_path):
    model = write_tiny_model(tmp_path / "model.tflite", Spec(FrameInput(8, 8), LABELS, 5, 1, 25))
    screen_text = capture_screen([model, clip(20, fps=8)], "ended")
    assert screen_text.startswith("warning:")
    assert "waiting" not in screen_text
