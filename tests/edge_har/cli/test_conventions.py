"""Tests that every command matches the conventions, flags and JSON keys in docs/reference.md."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import click
import keras
import pytest

from edge_har import EdgeHarError, Recognizer, progress
from edge_har.cli import COMMANDS
from edge_har.cli import cli as group
from edge_har.cli._bars import show_progress_bars
from edge_har.cli._options import SENSOR_FLAGS
from edge_har.spec import Spec
from firmware_bridge.simulator import SimulatedBoard
from firmware_bridge.wearer import Wearer
from tests import samples
from tests.conftest import ROOT
from tests.models import write_tiny_model

REFERENCE = (ROOT / "docs/reference.md").read_text()
EDGE_HAR = [sys.executable, "-m", "edge_har.cli"]
ARGUMENTS_BY_COMMAND = {
    "demo": "--seconds 0.01 quick.tflite",
    "convert": "m.keras -o m.tflite --rate 20 --units g --no-scaling",
    "run": "pocket data/walking/0.csv",
    "record": "data/walking/0.csv -o takes",
    "teach": "pocket data -o taught.tflite",
    "train": "wisdm-cnn data -o trained --epochs 1 --precision float32",
    "eval": "pocket data",
    "bench": "pocket --seconds 0.02",
    "form": "squats.mp4",
    "export": "pocket-tiny -o Tiny",
    "inspect": "data",
    "doctor": "",
}
every_command = pytest.mark.parametrize("name", COMMANDS)


def get_command(name):
    return group.get_command(click.Context(group), name)


def read_reference_row(section, name):
    text = REFERENCE.partition(f"## {section}")[2]
    return re.search(rf"(?m)^\| `{name}\b([^`]*)` \|(.*?)\|", text).groups()


@pytest.fixture
def work_directory(tmp_path, monkeypatch):
    samples.write_dataset(tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@every_command
def test_flags_have_help_and_metavar_and_match_the_reference(name):
    command = get_command(name)
    assert not command.get_short_help_str(64).endswith("...")
    flags = [flag for flag in command.params if isinstance(flag, click.Option)]
    for flag in flags:
        assert flag.help.endswith(".")
        assert flag.is_flag or flag.metavar or isinstance(flag.type, click.Choice), flag.name
        assert ("-o" in flag.opts) == (flag.name in ("output", "report"))
    command_flags = [flag.opts[-1] for flag in flags if flag not in SENSOR_FLAGS]
    arguments, listed = read_reference_row("Commands", name)
    assert [*re.findall(r"--[\w-]+", listed), "--json"] == command_flags
    assert ("sensor" in listed) == (len(command_flags) < len(flags))
    assert arguments.split() == command.collect_usage_pieces(click.Context(command))[1:]


@every_command
def test_json_output_contains_documented_keys(name, work_directory, shared, movenet):
    if name == "convert":
        layers = [keras.layers.GRU(2), keras.layers.Softmax()]
        keras.Sequential([keras.Input((4, 3)), *layers]).save("m.keras")
    spec = Spec(Recognizer("pocket").spec.input, ("a", "b"), 2, 1, 20)
    write_tiny_model(work_directory / "quick.tflite", spec)
    squats = shared / "video/ucf101_workout/BodyWeightSquats/v_BodyWeightSquats_g05_c01.mp4"
    (work_directory / "squats.mp4").symlink_to(squats)
    lines = samples.run_command(name, *ARGUMENTS_BY_COMMAND[name].split(), "--json").splitlines()
    keys = {key for line in lines for key in json.loads(line)}
    listed = set(re.findall(r"`(\w+)`", read_reference_row("JSON", name)[1]))
    assert listed <= keys if name == "inspect" else listed == keys
    assert len(lines) == 1 or name == "run"


@every_command
def test_unknown_flag_prints_single_line_error_and_exits_with_status_2(name, cli):
    process = cli(name, "--jsno", check=False)
    assert (process.returncode, process.stdout) == (2, "")
    assert re.fullmatch(rf"error: .*--json.*usage: edge-har {name} .*\n", process.stderr)


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "doctor"])
def test_missing_input_error_includes_path_and_remedy_and_no_file_is_written(name, work_directory):
    arguments = re.sub(
        r"\S+\.(csv|mp4|keras)|quick\.tflite|^pocket\S*|data", "nope", ARGUMENTS_BY_COMMAND[name]
    )
    with pytest.raises(EdgeHarError, match=r"nope.*; \w"):
        samples.run_command(name, *arguments.split())
    assert list(work_directory.iterdir()) == [work_directory / "data"]


@pytest.mark.parametrize(
    "line",
    [
        "convert nope.keras -o {}.tflite",
        "teach pocket data -o {}.tflite",
        "eval pocket nope -o {}.html",
        "bench nope -o {}.html",
        "inspect nope -o {}.html",
        "form nope.mp4 --video {}.mp4",
    ],
)
def test_output_path_is_validated_before_inputs_are_read(line, work_directory):
    with pytest.raises(EdgeHarError, match="no directory missing"):
        samples.run_command(*line.format("missing/out").split())
    with pytest.raises(EdgeHarError, match="ends in"):
        samples.run_command(*line.split()[:-1], "data/walking/0.csv")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("rn pocket", 2, "no command rn; choose from"),
        ("run pocket", 2, "MODEL SOURCE"),
        ("run simulated pocket", 2, "pocket is a model, so put it first"),
        ("teach data a.tflite -o b.tflite", 2, "put it first"),
        ("bench pocket --budget-ms nan", 2, "--budget-ms.*nan is not a finite number"),
        ("demo --seconds inf", 2, "--seconds.*inf is not a finite number"),
        ("run pocket - --rate 0", 2, "--rate.*x>0"),
        ("bench pocket --threads 1,65", 2, "--threads.*1<=x<=64"),
        ("bench pocket --compare nope.json", 1, "nope.json.*check the path"),
        ("convert m.keras -o m.tflite --labels old.txt", 1, "old.txt; save it as UTF-8"),
        ("train pocket data -o out", 1, r'keras is missing.*"\.\[train\]"'),
        ("convert m.keras -o m.tflite", 1, r'keras is missing.*"\.\[convert\]"'),
    ],
)
def test_invalid_command_line_prints_single_line_error_and_sets_exit_status(
    line, status, message, cli, tmp_path
):
    (tmp_path / "keras.py").write_text("raise ModuleNotFoundError(name='keras')")
    (tmp_path / "old.txt").write_text("marcher\nassis à table", "cp1252")
    process = cli(*line.split(), check=False, cwd=tmp_path)
    assert (process.returncode, process.stdout) == (status, "")
    assert re.fullmatch(f"error: .*{message}.*\n", process.stderr)


def test_closed_stdout_pipe_exits_with_status_0():
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run(
        [*EDGE_HAR, "inspect", "pocket"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (process.returncode, process.stderr) == (0, b"")


def test_sigterm_stops_recording_like_sigint(tmp_path):
    with SimulatedBoard(Wearer(50).bout(0), 50, binary=True) as board:
        command = [*EDGE_HAR, "record", board.port, "-o", tmp_path, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            assert b"recording to" in process.stderr.readline()
            process.terminate()
            assert json.load(process.stdout)["path"].endswith(".csv")
    assert process.returncode == 0


def test_progress_bars_are_written_to_terminal_and_stdout_contains_only_json(work_directory):
    master, terminal = pty.openpty()
    command, output = [*EDGE_HAR, "teach", *ARGUMENTS_BY_COMMAND["teach"].split(), "--json"], b""
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        with suppress(OSError):  # how a pty ends
            while True:
                output += os.read(master, 4096)
        assert json.load(run.stdout)["output"] == "taught.tflite"
    os.close(master)
    assert "━" in output.decode() and b"0 of 8" in output


def test_warning_above_progress_bars_is_not_wrapped(monkeypatch, capsys):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "30"}.items():
        monkeypatch.setenv(name, value)
    warning = "warning: my gym/[bold]squat :smile:/ann_001.csv: skipped 2 malformed rows of 211"
    with show_progress_bars(), progress.start_task("reading files", 8):
        print(warning, file=sys.stderr, flush=True)
    output = capsys.readouterr().err
    assert warning in output and "━" in output


def test_progress_log_interval_increases_with_elapsed_time(monkeypatch, caplog):
    caplog.set_level("INFO")
    now = 0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    with progress.start_task("training"):
        for _ in progress.track_progress(range(8640), "epochs"):
            now += 10
            assert now > 10 or not caplog.messages
    assert 50 < len(caplog.messages) < 100
    assert caplog.messages[0].startswith("training; epochs: 1 of 8,640, about ")
