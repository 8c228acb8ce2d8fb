import json
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edge_har import EdgeHarError
from edge_har.datasets import load_dataset
from edge_har.inspection import inspect
from edge_har.recorder import record
from edge_har.sources import open_source
from tests.runs import wait_until


def read_recording(path):
    with open_source(path) as source:
        values, times, _ = zip(*source, strict=True)
    return np.concatenate(values), np.concatenate(times), source


def start_recorder(*arguments, **options):
    command = [sys.executable, "-m", "edge_har.cli", "record", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, **options)


@pytest.fixture
def recording_path(tmp_path):
    """Return the path of a 20 s, 50 Hz recording whose timestamps reset after 10 s."""
    values = np.random.default_rng(0).normal([0, 0, 1, 0, 0, 0], 0.1, (1000, 6))
    header = "t,ax,ay,az,gx (deg/s),gy (deg/s),gz (deg/s)"
    table = np.c_[np.arange(1000) % 500 / 50, values]
    np.savetxt(path := tmp_path / "in.csv", table, delimiter=",", header=header)
    return path


def test_recording_preserves_values_units_and_gaps(recording_path, tmp_path):
    result = record(
        recording_path, tmp_path / "data", label="jumping jack", person="Zoë, A", reps=8
    )
    (before, _, original), (after, _, copy) = (
        read_recording(recording_path),
        read_recording(result.path),
    )
    np.testing.assert_array_equal(after, before)
    assert (copy.channels, copy.health.gaps) == (original.channels, 1)
    (clip,) = load_dataset(tmp_path / "data")
    assert clip.path == result.path
    assert (clip.label, clip.person, clip.reps) == ("jumping jack", "Zoë, A", 8)


def test_gap_in_a_low_rate_source_is_preserved(tmp_path):
    table = np.c_[np.arange(60) % 30, np.tile([0, 0, 1], (60, 1))]  # 1 Hz, and the clock restarts
    np.savetxt(path := tmp_path / "in.csv", table, delimiter=",", header="time (s),x,y,z")
    assert inspect(record(path, tmp_path / "out.csv").path)["gaps"] == inspect(path)["gaps"] == 1


def test_video_preserves_colours_and_variable_timestamps(shared, tmp_path):
    original = shared / "video/wild/android_variable_rate.mp4"
    frames, times, _ = read_recording(record(original, tmp_path).path)
    expected_frames, expected_times, _ = read_recording(original)
    np.testing.assert_allclose(times, expected_times, atol=1e-3)
    assert np.abs(frames.astype(int) - expected_frames).mean() < 3


def test_live_camera_recording_stops_after_seconds(picamera, tmp_path):
    result = record("picamera", tmp_path, label="wave", seconds=0.5)
    frames, times, _ = read_recording(load_dataset(tmp_path)[0].path)
    assert len(frames) == result.count
    assert times[-1] < 0.501


def test_concurrent_recorders_write_distinct_files_and_manifest_rows(recording_path, tmp_path):
    data = tmp_path / "data"
    with ThreadPoolExecutor(6) as pool:
        result = list(
            pool.map(lambda _: record(recording_path, data, label="../a", seconds=1), range(6))
        )
    assert [item.count for item in result] == [50] * 6
    assert len({item.path for item in result}) == len(list(data.glob("*/*.csv"))) == 6
    assert (data / "manifest.csv").read_text().count("../a") == 6
    with pytest.raises(EdgeHarError, match=r"exists.*--force"):
        record(recording_path, result[0].path)
    assert inspect(result[0].path)["samples"] == 50


def test_new_manifest_row_follows_the_existing_column_layout(recording_path, tmp_path):
    old = "Label;Notes;File\r\nsit;good;in.csv"
    (manifest := tmp_path / "manifest.csv").write_bytes(old.encode())
    record(recording_path, tmp_path / "new.csv", label="run")
    assert manifest.read_bytes().decode() == old + "\nrun;;new.csv\n"
    with pytest.raises(EdgeHarError, match="no person column"):
        record(recording_path, tmp_path / "other.csv", label="run", person="ann")
    assert not (tmp_path / "other.csv").exists()


@pytest.mark.parametrize("label", ["=1+1", "two\nlines"])
def test_formula_or_multiline_label_is_rejected(recording_path, tmp_path, label):
    with pytest.raises(EdgeHarError, match="--label"):
        record(recording_path, tmp_path, label=label)


def test_sigkill_loses_at_most_one_second_of_samples(tmp_path):
    path = tmp_path / "sit/recording_001.csv"
    with start_recorder(
        "-", "--rate", 50, "-o", tmp_path, "--label", "sit", stdin=subprocess.PIPE
    ) as child:
        child.stdin.write(b"0.01,0.02,0.98\n" * 200)
        child.stdin.flush()
        try:
            wait_until(lambda: path.exists() and path.read_text().count("\n") > 150)
        finally:
            child.kill()
    (clip,) = load_dataset(tmp_path / "manifest.csv")
    info = inspect(clip.path)
    assert (info["samples"] >= 150, info["rejected"], info["units"]) == (True, 0, "g")


def test_sigkill_loses_at_most_one_frame(shared, tmp_path):
    path = tmp_path / "a.mkv"
    with start_recorder(shared / "video/wild/greyscale_film.mp4", "-o", path) as child:
        try:
            wait_until(lambda: path.exists() and path.stat().st_size > 200_000)
        finally:
            child.kill()
    started_count = path.read_bytes().count(b"\xff\xd8\xff\xe0")
    assert inspect(path)["frames"] >= started_count - 1 > 0
    os.truncate(path, path.stat().st_size - 100)  # as after a power cut
    assert inspect(path)["frames"] >= started_count - 2


def test_sigint_stops_live_recording_gracefully(tmp_path):
    path = tmp_path / "a.csv"
    reset_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with start_recorder("simulated", "-o", path, "--json", preexec_fn=reset_sigint) as child:
        try:
            wait_until(lambda: path.exists() and path.stat().st_size > 1000)
        finally:
            child.send_signal(signal.SIGINT)
        assert json.load(child.stdout)["count"] > 10
    assert child.returncode == 0


@pytest.mark.parametrize("kind", ["samples", "frames"])
def test_recording_remains_valid_after_disk_full_error(cli, shared, recording_path, tmp_path, kind):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    source = recording_path if kind == "samples" else shared / "video/weizmann/jack/p1_jack.mp4"
    data = tmp_path / "data"
    result = cli(
        "record", source, "-o", data, "--label", "a", check=False, preexec_fn=limit_file_size
    )
    assert result.returncode == 1
    assert "the earlier data is kept" in result.stderr
    (clip,) = load_dataset(data)
    assert clip.path.stat().st_size > 47_000  # a second of either is more than the difference
    assert read_recording(clip.path)[2].health.rejected == 0
    assert clip.path.read_bytes().endswith((b"\n", b"\xff\xd9"))


def test_distinct_labels_map_to_distinct_directories(recording_path, tmp_path):
    labels = ["tilt+", "tilt-", "level 1.5", "level 1 5", "की", "का"]
    paths = [record(recording_path, tmp_path / "gym", label=label).path for label in labels]
    assert [path.parent.name for path in paths] == [label.replace(" ", "_") for label in labels]
    assert [clip.label for clip in load_dataset(tmp_path / "gym")] == labels


def test_record_and_inspect_accept_the_rotate_flag(cli, clip, tmp_path):
    path, output_path = clip(3), tmp_path / "rotated.mkv"
    cli("record", path, "-o", output_path, "--rotate", 90)
    for arguments in ([output_path], [path, "--rotate", 270]):
        info = json.loads(cli("inspect", *arguments, "--json").stdout)
        assert (info["width"], info["height"]) == (48, 64)
