"""Tests that commands do not overwrite recordings, inputs, taught models or third-party files."""

import os
import shutil
import stat
import subprocess
import zipfile
from pathlib import Path

import click
import keras
import numpy as np
import pytest

from edge_har import EdgeHarError, Recognizer
from edge_har._utils.files import check_replacement, write_atomically
from edge_har.cli import cli as group
from edge_har.outputs.video import CODECS, open_video_writer
from edge_har.sources import open_source
from edge_har.spec import FrameInput, Spec
from tests import samples
from tests.models import write_tiny_model

CONVERT = "convert m.keras -o out.tflite --rate 20 --units g --no-scaling"
COMMAND_BY_OUTPUT = {
    "out.tflite": CONVERT,
    "out.float32.tflite": f"{CONVERT} --keep-candidates",
    "eval.html": "eval pocket data --report eval.html",
    "data/eval.html": "eval pocket data --report data/eval.html",
    "bench.html": "bench pocket-tiny --seconds 0.01 --report bench.html",
    "inspect.html": "inspect data/walking/0.csv --report inspect.html",
    "library.properties": "export pocket-tiny -o .",
    "out.mp4": "run camera.tflite in.avi --video out.mp4",
}


def run_command(line):
    """Run the CLI command in-process, so that TensorFlow is imported only once."""
    name, *arguments = line.split()
    command = group.get_command(click.Context(group), name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("signal.signal", lambda *_: None)
        assert command.main(arguments, standalone_mode=False) == 0


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def count_frames(path):
    with open_source(path) as video:
        return sum(len(chunk.values) for chunk in video)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples.write_dataset(tmp_path / "data")
    layers = [keras.Input((8, 3)), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    keras.Sequential(layers).save("m.keras")
    write_tiny_model(tmp_path / "camera.tflite", Spec(FrameInput(8, 8), ("up", "down"), 3, 1, 5))
    with open_video_writer("in.avi", 10) as save:
        for index, frame in enumerate(np.random.default_rng(0).integers(255, size=(20, 48, 64, 3))):
            save(frame.astype(np.uint8), index / 10)


@pytest.mark.parametrize(("output", "line"), COMMAND_BY_OUTPUT.items(), ids=COMMAND_BY_OUTPUT)
def test_command_overwrites_only_its_own_output_and_preserves_file_mode(output, line):
    path = Path(output)
    path.write_text("unrelated")
    path.chmod(0o600)
    paths_before = set(Path().rglob("*"))
    with pytest.raises(EdgeHarError, match=f"{path.name} exists.*--force"):
        run_command(line)
    assert path.read_text() == "unrelated"
    assert set(Path().rglob("*")) == paths_before

    run_command(f"{line} --force")
    inode = path.stat().st_ino
    run_command(line)
    assert path.stat().st_ino != inode
    assert get_mode(path) == 0o600

    path.write_bytes(b"#" + path.read_bytes()[1:] + b"edited")
    with pytest.raises(EdgeHarError, match="modified"):
        run_command(line)


def test_taught_model_is_replaced_only_with_force_or_from_the_same_recordings():
    for _ in range(2):
        run_command("teach pocket data -o out.tflite")
    next(Path("data/walking").iterdir()).unlink()
    content = Path("out.tflite").read_bytes()
    for line in (CONVERT, "teach pocket data -o out.tflite", "train pocket data -o out"):
        with pytest.raises(EdgeHarError, match=r"out\.tflite exists"):
            run_command(line)
    assert Path("out.tflite").read_bytes() == content
    run_command("teach out.tflite data -o out.tflite --force")
    assert Path("out.tflite").read_bytes() != content
    assert Recognizer("out.tflite").labels


def test_output_of_another_command_is_not_replaced():
    run_command(COMMAND_BY_OUTPUT["inspect.html"])
    run_command(COMMAND_BY_OUTPUT["out.mp4"])
    for line in ("eval pocket data --report inspect.html", "form in.avi --video out.mp4"):
        with pytest.raises(EdgeHarError, match="did not write"):
            run_command(line)


@pytest.mark.parametrize("source", ["out.mp4", "file://{}/out.mp4", "symlink.mp4", "hardlink.mp4"])
def test_input_is_not_replaced_even_if_the_command_wrote_it(source, tmp_path):
    run_command(COMMAND_BY_OUTPUT["out.mp4"])
    Path("symlink.mp4").symlink_to("out.mp4")
    Path("hardlink.mp4").hardlink_to("out.mp4")
    content = Path("out.mp4").read_bytes()
    with pytest.raises(EdgeHarError, match="overwrite the input"):
        run_command(f"run camera.tflite {source.format(tmp_path)} --video out.mp4")
    assert Path("out.mp4").read_bytes() == content


def test_recording_in_the_data_directory_is_not_replaced_through_a_symlink():
    Path("report.html").symlink_to("data/walking/0.csv")
    with pytest.raises(EdgeHarError, match="--force"):
        run_command("eval pocket data --report report.html")


def test_record_overwrites_only_with_force_and_never_a_file_in_the_manifest():
    path = Path(shutil.copy("data/walking/0.csv", "out.csv"))
    path.chmod(0o600)
    size = path.stat().st_size
    with pytest.raises(EdgeHarError, match=r"exists.*--force"):  # before the source is opened
        run_command("record missing.csv -o out.csv")
    with pytest.raises(EdgeHarError, match=r"missing\.csv"):
        run_command("record missing.csv -o out.csv --force")
    assert path.stat().st_size == size
    line = "record data/walking/0.csv -o out.csv --seconds 1 --label walking --force"
    run_command(line)
    assert 0 < path.stat().st_size < size
    assert get_mode(path) == 0o600

    Path("manifest.csv").chmod(0o600)
    run_command("record data/walking/0.csv -o other.csv --label walking")
    assert get_mode("manifest.csv") == 0o600
    with pytest.raises(EdgeHarError, match="remove that row"):
        run_command(line)


@pytest.mark.parametrize("suffix", CODECS)
def test_video_is_written_twice_in_a_directory_whose_name_is_not_utf8(suffix):
    directory = Path(os.fsdecode(b"caf\xe9"))
    directory.mkdir()
    for _ in range(2):
        run_command(f"run camera.tflite in.avi --video {directory}/out{suffix}")
    assert count_frames(directory / f"out{suffix}") == 20


@pytest.mark.parametrize("suffix", CODECS)
def test_signed_video_is_written_and_decoded_without_warnings(suffix, capfd):
    run_command(f"run camera.tflite in.avi --video out{suffix}")
    assert "OpenCV" not in capfd.readouterr().err
    command = ["ffmpeg", "-v", "warning", "-i", f"out{suffix}", "-f", "null", "-"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_signature_is_a_valid_zip_comment_and_detects_a_changed_byte():
    with write_atomically("signed.keras", "train") as temporary_path:
        shutil.copy("m.keras", temporary_path)
    with zipfile.ZipFile("signed.keras") as archive:
        assert archive.comment.startswith(b"edge-har train ")
    keras.saving.load_model("signed.keras")
    check_replacement("signed.keras", command="train")
    with Path("signed.keras").open("rb+") as file:
        file.write(b"X")
    with pytest.raises(EdgeHarError, match="modified"):
        check_replacement("signed.keras", command="train")
