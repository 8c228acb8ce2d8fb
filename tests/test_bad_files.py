"""Every command with a file argument exits with a single-line error for each invalid file type."""

import gzip
import logging
import os
import signal
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from edge_har.cli import main
from edge_har.model import BUNDLED
from edge_har.outputs.video import open_video_writer
from edge_har.spec import FrameInput, Spec
from firmware_bridge.wearer import Wearer
from tests.models import write_tiny_model

# Each kind of file, by its name, and the commands that take one at {}.
DATA = [
    "inspect {}",
    "eval pocket {}",
    "teach pocket {} -o out.tflite",
    "bench pocket --seconds 0.01 --data {}",
    "train pocket-tiny {} -o out --epochs 1",
    "convert good/model.keras -o out.tflite --data {}",
]
SOURCE = [
    "inspect {}",
    "record {} -o out",
    "bench MODEL --seconds 0.01 --source {}",
    "run MODEL {}",
]
RECORDING = [*(command.replace("MODEL", "pocket") for command in SOURCE), *DATA[1:]]
COMMANDS = {
    "model.tflite": [
        "inspect {}",
        "run {} good/walk.csv",
        "demo {}",
        "eval {} good/ann.npz",
        "teach {} good/ann.npz -o out.tflite",
        "bench {}",
        "export {} -o out",
    ],
    "model.keras": [
        "inspect {}",
        "convert {} -o out.tflite",
        "train pocket-tiny good/ann.npz -o out --from {}",
    ],
    "walk.csv": RECORDING,
    "walk.csv.gz": RECORDING[:5],
    "clip.mkv": [
        *(command.replace("MODEL", "good/frames.tflite") for command in SOURCE),
        "eval good/frames.tflite lists_it.csv",
        "form {}",
        "form good/clip.mkv --reference {}",
    ],
    "manifest.csv": DATA,
    "ann.npz": DATA,
    "windows.npy": DATA,
    "run.json": ["bench {}", "bench pocket --compare {}"],
}


def write_truncated_file(path, valid_path):
    """Write a truncated copy. In text, only truncation before the first row is detectable."""
    content = valid_path.read_bytes()
    path.write_bytes(content[: 12 if path.suffix == ".csv" else len(content) * 3 // 4])


def write_oversized_file(path, valid_path):
    """Write a valid header followed by 9 GiB of sparse zeros."""
    path.write_bytes(valid_path.read_bytes()[:12])
    os.truncate(path, 9 << 30)


def write_spreadsheet_zip(path, valid_path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        archive.writestr("xl/workbook.xml", "<workbook/>")


DAMAGE = {
    "missing": lambda path, valid_path: None,
    "a directory": lambda path, valid_path: path.mkdir(),
    "empty": lambda path, valid_path: path.touch(),
    "cut": write_truncated_file,
    "oversized": write_oversized_file,
    "noise": lambda path, valid_path: path.write_bytes(np.random.default_rng(0).bytes(50_000)),
    "a web page": lambda path, valid_path: path.write_text(
        "<html>\n<h1>404 Not Found</h1>\n</html>\n"
    ),
    "an LFS pointer": lambda path, valid_path: path.write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n"
    ),
    "a spreadsheet": write_spreadsheet_zip,
}


@pytest.fixture(scope="module")
def valid_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("good")
    walk = Wearer(20).bout(0)
    for kind in ("tflite", "keras"):
        (directory / f"model.{kind}").symlink_to(BUNDLED / f"pocket-tiny.{kind}")
    write_tiny_model(directory / "frames.tflite", Spec(FrameInput(8, 8), ("a", "b"), 4, 1, 10))
    table = np.c_[np.arange(len(walk)) / 20, walk]
    np.savetxt(directory / "walk.csv", table, "%.3f", ",", header="time (s),ax,ay,az", comments="")
    (directory / "walk.csv.gz").write_bytes(gzip.compress((directory / "walk.csv").read_bytes()))
    (directory / "manifest.csv").write_text("path,label,person\nwalk.csv,walking,ann\n")
    np.save(directory / "windows.npy", [walk] * 4)
    np.savez(directory / "ann.npz", x=[walk] * 4, y=[0, 1, 0, 1], classes=["walking", "jogging"])
    (directory / "run.json").write_text('{"format": 1, "machine": {}, "models": []}')
    with open_video_writer(directory / "clip.mkv", 10) as save:
        for number, frame in enumerate(np.random.default_rng(0).integers(0, 256, (6, 64, 64, 3))):
            save(frame.astype(np.uint8), number / 10)
    return directory


@pytest.fixture
def run_command_line(monkeypatch, capfd):
    """Return a function that runs `main` in this process, and restore signals and logging."""
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)}

    def run_cli(line):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["edge-har", *line.split()])
            for name in ("edge_har", "edge_har_convert", "edge_har_train", "firmware_bridge"):
                for attribute, value in {"handlers": [], "propagate": True, "level": 0}.items():
                    patch.setattr(logging.getLogger(name), attribute, value)
            with pytest.raises(SystemExit) as ended:
                main()
        return ended.value.code, capfd.readouterr().err.splitlines()

    yield run_cli
    logging.disable(logging.NOTSET)  # which also clears the loggers' cached levels
    signal.set_wakeup_fd(-1)
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("name", COMMANDS)
def test_invalid_file_exits_with_single_line_error(
    name, valid_path, run_command_line, shared, tmp_path, monkeypatch
):
    pose_model = shared / "models/pretrained/movenet_single_pose_lightning_ptq.tflite"
    monkeypatch.setenv("EDGE_HAR_POSE_MODEL", str(pose_model))
    wrong = {}
    for damage, write in DAMAGE.items():
        (tmp_path / damage).mkdir()
        monkeypatch.chdir(tmp_path / damage)
        Path("good").symlink_to(valid_path)
        Path("lists_it.csv").write_text(f"path,label\n{name},a\n")
        write(Path(name), valid_path / name)
        for command in COMMANDS[name]:
            status, lines = run_command_line(command.format(name))
            *before, last = lines or [""]
            clear = last.startswith("error: ") and name in last and "; " in last and len(last) < 400
            if not (status and clear) or any(x.startswith(("error", "warning")) for x in before):
                wrong[damage, command] = status, lines
    assert not wrong
