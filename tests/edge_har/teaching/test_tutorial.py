"""Tests of the commands in docs/jobs/count.md, with barbell recordings sent on a serial port."""

import json
import re
import shlex
import signal
import subprocess
import sys

import numpy as np

from edge_har import Recognizer
from firmware_bridge.simulator import SimulatedBoard
from tests.conftest import ROOT

PAGE = (ROOT / "docs/jobs/count.md").read_text()
PORT = "/dev/ttyACM0"
RECORDING_PATTERNS = {
    "squat": "A-squat-heavy_*",
    "deadlift": "A-dead-medium_*",
    "pause": "A-rest-standing_*",
}


def make_board(shared, pattern):
    paths = sorted((shared / "sensor/barbell").glob(pattern))
    sets = [np.loadtxt(path, delimiter=",", skiprows=1, usecols=(3, 4, 5)) for path in paths]
    samples = np.concatenate(sets) * 9.80665
    return SimulatedBoard(samples, 12.5, binary=True, real_time=False)


def substitute_port(port, arguments):
    return [port if argument == PORT else argument for argument in arguments]


def test_tutorial_records_teaches_and_counts_squats(shared, cli, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    *records, teach_arguments, run_arguments = map(
        shlex.split, re.findall(r"(?m)^edge-har (.*)$", PAGE)
    )
    for arguments in records:
        with make_board(
            shared, RECORDING_PATTERNS[arguments[arguments.index("--label") + 1]]
        ) as board:
            cli(*substitute_port(board.port, arguments))
    assert "with 3 labels; rest: pause" in cli(*teach_arguments).stdout

    with make_board(shared, "A-squat-medium2*") as board:
        command = [
            sys.executable,
            "-m",
            "edge_har.cli",
            *substitute_port(board.port, run_arguments),
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                labels = [json.loads(process.stdout.readline())["label"] for _ in range(12)]
            finally:
                process.send_signal(signal.SIGTERM)
                process.communicate(timeout=60)
    assert set(labels) - {None} == {"squat"} and labels.count("squat") > 8

    (sitting,) = (shared / "sensor/barbell").glob("A-rest-sitting_*")
    assert not list(Recognizer("gym.tflite").events(sitting))
    (squats,) = (shared / "sensor/barbell").glob("A-squat-medium2*")
    exec(re.search(r"(?s)```python\n(.*?)```", PAGE)[1].replace(PORT, str(squats)))
    label, count = capsys.readouterr().out.split()
    assert label == "squat" and abs(int(count) - 10) <= 2
