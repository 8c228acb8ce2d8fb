import lzma
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from edge_har import EdgeHarError
from edge_har.datasets import Clip, load_dataset, load_windows
from edge_har.datasets.labels import find_label_indices
from edge_har.evaluation import score_clips
from edge_har.model import Model
from edge_har.sources.video.capture import Capture
from edge_har.spec import Channel, FrameInput, MotionInput, Spec
from tests.models import write_tiny_model


def make_motion_spec(unit="g", window=50, rate=50.0, kinds=("acc",)):
    channels = tuple(
        Channel(f"{kind}_{axis}", unit if kind == "acc" else "rad/s")
        for kind in kinds
        for axis in "xyz"
    )
    return Spec(MotionInput(channels), ("a", "b"), window, window, rate)


def write_recording(path, times=None):
    """Write a recording with x = time / 100, so that window values encode the start time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    times = np.arange(260) / 50 if times is None else times
    path.write_text("time (s),x (g),y (g),z (g)\n" + "".join(f"{t},{t / 100},0,1\n" for t in times))


def test_wisdm_2019_is_resampled_per_activity(shared, tmp_path):
    directory = tmp_path / "raw/phone/accel"
    directory.mkdir(parents=True)
    text = lzma.decompress(
        (shared / "sensor/wisdm2019/phone/data_1604_accel_phone.txt.xz").read_bytes()
    )
    (directory / "data_1604_accel_phone.txt").write_bytes(text)
    shutil.copy(shared / "sensor/wisdm2019/phone/data_1609_accel_phone.txt.xz", directory)
    windows = load_windows(tmp_path, make_motion_spec("m/s2", 200, 20.0))
    assert len(windows.classes) == 18
    assert set(windows.people) == {"1604", "1609"}
    assert set(np.bincount(windows.clips)) == {17, 18}  # three minutes each, whatever the rate
    deviation = windows.x.std(axis=1).mean(axis=1)
    jogging, sitting = (windows.y == windows.classes.index(c) for c in ("jogging", "sitting"))
    assert deviation[jogging].min() > deviation[sitting].max()

    (directory / "data_1604_accel_watch.txt").touch()
    with pytest.raises(EdgeHarError, match="two devices"):
        load_dataset(tmp_path)


def test_wisdm_v1_loads_one_clip_per_person_and_activity(shared, tmp_path):
    shutil.copy(shared / "sensor/wisdm_v1.1/raw_lines.txt", tmp_path / "WISDM_ar_v1.1_raw.txt")
    (tmp_path / "WISDM_ar_v1.1_raw_about.txt").write_text("Notes")
    actual = [f"{clip.person} {clip.label}" for clip in load_dataset(tmp_path)]
    assert actual == [
        "33 Jogging",
        "13 Upstairs",
        "15 Jogging",
        "11 Walking",
        "21 Walking",
        "19 Sitting",
    ]


def test_hapt_windows_contain_labelled_samples_and_gyroscope_channels(shared, tmp_path):
    source, raw = shared / "sensor/hapt", tmp_path / "RawData"
    raw.mkdir()
    shutil.copy(source / "activity_labels.txt", tmp_path)
    shutil.copy(source / "labels.txt", raw)
    samples = np.loadtxt(source / "acc_exp01_user01.txt.xz")
    np.savetxt(raw / "acc_exp01_user01.txt", samples)
    np.savetxt(raw / "gyro_exp01_user01.txt", -samples)
    windows = load_windows(tmp_path, make_motion_spec(kinds=("acc", "gyro")))
    first = samples[249:299]  # labels.txt begins: 1 1 5 250 1232
    np.testing.assert_allclose(windows.x[0], np.hstack([first, -first]), atol=1e-4)
    assert (windows.classes[windows.y[0]], windows.people[0]) == ("STANDING", "1")
    assert (windows.clips == 0).sum() == (1232 - 249) // 50


def test_precomputed_windows_load_unchanged_and_split_by_person(shared):
    windows = load_windows(shared / "sensor/wisdm_v1.1", make_motion_spec("m/s2", 128, 20.0))
    assert np.bincount(windows.y).tolist() == [544, 1883, 325, 251, 683, 2423]
    stored = np.load(shared / "sensor/wisdm_v1.1/user_01.npz")["x"]
    np.testing.assert_array_equal(windows.x[windows.people == "user_01"], stored)
    train, test = windows.split()
    assert (len(set(train.people)), len(set(test.people))) == (24, 6)
    assert len(train) + len(test) == len(windows)
    tested = [person for _, fold in windows.folds(4) for person in set(fold.people)]
    assert sorted(tested) == sorted(set(windows.people))


def test_limit_is_stratified_by_class_and_person(shared):
    windows = load_windows(
        shared / "sensor/wisdm_v1.1", make_motion_spec("m/s2", 128, 20.0), limit=300
    )
    assert np.bincount(windows.y).tolist() == [50] * 6
    assert len(set(windows.people)) == 30


def test_limit_opens_only_the_selected_files(tmp_path):
    for index in range(10):
        write_recording(tmp_path / "walk" / f"{index}.csv")
    clips = load_dataset(tmp_path)
    used = load_windows(clips, make_motion_spec(), limit=3).clips
    for index in set(range(10)) - set(used):
        clips[index].path.unlink()
    assert len(load_windows(clips, make_motion_spec(), limit=3)) == 3


def test_npy_with_a_trailing_axis_is_reshaped_and_unlabelled(tmp_path):
    x = np.arange(900.0).reshape(6, 50, 3, 1)
    np.save(tmp_path / "x.npy", x)
    windows = load_windows(tmp_path / "x.npy", make_motion_spec())
    np.testing.assert_array_equal(windows.x, x[..., 0])
    assert (windows.y, windows.people) == (None, None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": [0, 1], "classes": np.array(["a", {}], object)}, "Python objects"),
        ({"y": [0, 1]}, "needs classes"),
        ({"y": [0, -1], "classes": ["a", "b"]}, "needs classes"),
        ({"y": [0], "classes": ["a", "b"]}, "one label each"),
        ({"x": np.zeros((10**9, 0, 3))}, "empty"),
        ({"x": np.zeros((5_000_001, 1, 1), np.uint8)}, "over 5,000,000 windows"),
        ({"x": np.zeros((2, 3, 50))}, r"shape \(n, 3\)"),
        ({"x": np.zeros((2, 49, 3))}, "needs 50 steps"),
    ],
)
def test_invalid_npz_arrays_are_rejected(tmp_path, arrays, message):
    np.savez(tmp_path / "ann.npz", **{"x": np.zeros((2, 50, 3))} | arrays)
    with pytest.raises(EdgeHarError, match=message):
        load_windows(tmp_path, make_motion_spec())


def test_corrupted_npz_shape_fails_the_checksum(tmp_path):
    np.savez(path := tmp_path / "ann.npz", x=np.zeros((9, 90, 3)))
    path.write_bytes(path.read_bytes().replace(b"(9, 90, 3)", b"(9, 50, 3)"))
    with pytest.raises(EdgeHarError, match="damaged"):
        load_dataset(path)


def test_byte_string_labels_are_decoded_as_utf8(tmp_path):
    np.savez(tmp_path / "ann.npz", x=np.zeros((1, 50, 3)), y=["Übung".encode()])
    assert load_dataset(tmp_path)[0].label == "Übung"


def test_truncated_hapt_session_is_rejected(tmp_path):
    (tmp_path / "activity_labels.txt").write_text("1 WALKING\n")
    (tmp_path / "labels.txt").write_text("1 1 1 1 100\n")
    (session := tmp_path / "acc_exp01_user01.txt").write_text("0 0 1\n" * 100)
    with pytest.raises(EdgeHarError, match="--baud is not an option"):
        load_windows(tmp_path, make_motion_spec(), baud=9600)
    session.write_text("0 0 1\n" * 99)
    with pytest.raises(EdgeHarError, match="truncated"):
        load_dataset(tmp_path)


def test_no_window_spans_a_gap(tmp_path):
    write_recording(tmp_path / "a.csv", np.r_[0:130, 200:330, 0:130] / 50)
    windows = load_windows(tmp_path / "a.csv", make_motion_spec(), hop=1)
    np.testing.assert_allclose(np.diff(windows.x[..., 0]) * 100, 0.02, atol=1e-3)
    assert 3 * 75 <= len(windows) <= 3 * 81


@pytest.mark.parametrize(
    "manifest",
    [
        "path,label,person,start,end,reps\nraw/a.csv,sit,ann,0.5,2.5,\nraw/a.csv,squat,ann,3,,5\n",
        "\ufeffMy sets\r\n\r\nActivity;File;Subject;Start (s);End (s);Reps\r\n"
        "sit;raw\\a.csv;ann;0,5;0:02,5;\r\n;;;;;\r\nsquat ;raw\\a.csv;Ann;3;NA;5\r\n",
    ],
)
def test_manifest_start_and_end_select_spans_of_a_recording(tmp_path, manifest):
    write_recording(tmp_path / "raw/a.csv")
    (tmp_path / "manifest.csv").write_text(manifest)
    assert [clip.reps for clip in load_dataset(tmp_path / "manifest.csv")] == [None, 5]
    windows = load_windows(tmp_path, make_motion_spec())
    np.testing.assert_allclose(windows.x[:, 0, 0] * 100, [0.5, 1.5, 3, 4], atol=1e-3)
    assert [windows.classes[y] for y in windows.y] == ["sit", "sit", "squat", "squat"]
    assert set(windows.groups) == {"ann"}


@pytest.mark.parametrize(
    ("row", "message"),
    [("b.csv,sit,", "no file at"), ("a.csv,,", "a.csv has no label"), ("a.csv,sit,soon", "start")],
)
def test_invalid_manifest_row_error_includes_line_number(tmp_path, row, message):
    write_recording(tmp_path / "a.csv")
    (tmp_path / "manifest.csv").write_text(f"path,label,start\na.csv,sit,\n{row}\n")
    with pytest.raises(EdgeHarError, match=f"line 3: {message}"):
        load_dataset(tmp_path)


def test_split_without_people_groups_by_recording_and_stratifies_classes(tmp_path):
    for label in ("run", "sit", "walk"):
        for index in range(5):
            write_recording(tmp_path / label / f"{index}.csv")
    (tmp_path / "run/._0.csv").write_bytes(bytes(99))
    windows = load_windows(tmp_path, make_motion_spec())
    assert windows.people is None
    for train, test in [windows.split(seed=1), *windows.folds(5)]:
        assert not set(train.clips) & set(test.clips)
        assert set(train.y) == set(test.y) == {0, 1, 2}


def test_unlisted_files_in_class_directories_are_loaded(tmp_path):
    write_recording(tmp_path / "sit/old.csv")
    write_recording(tmp_path / "run/new.csv")
    (tmp_path / "manifest.csv").write_text("path,label,person\nrun/new.csv,run,ann\n")
    assert [(c.label, c.person) for c in load_dataset(tmp_path)] == [("run", "ann"), ("sit", None)]


@pytest.mark.parametrize("row", ["", "Push_Up/b.csv,Push Up", "session.csv,lunge"])
def test_unlisted_files_are_loaded_when_directory_name_is_a_label_variant(tmp_path, row):
    names = ["sit/old.csv", "push_up/old.csv", "push_up/new.csv", row.partition(",")[0]]
    for name in filter(None, names):
        write_recording(tmp_path / name)
    (tmp_path / "manifest.csv").write_text(f"path,label\npush_up/new.csv,push up\n{row}\n")
    assert [c.label for c in load_dataset(tmp_path) if c.path.stem == "old"] == ["push up", "sit"]


def test_non_class_directories_beside_a_manifest_are_ignored(tmp_path):
    for name in ("session.csv", "raw/a.csv", "backup/a.csv"):
        write_recording(tmp_path / name)
    for rows in (["session.csv,sit"], ["session.csv,sit", "raw/a.csv,sit"]):
        (tmp_path / "manifest.csv").write_text("\n".join(["path,label", *rows]))
        assert len(load_dataset(tmp_path)) == len(rows)


def test_classes_match_labels_regardless_of_case_and_separators(tmp_path):
    for label in ("JumpingJack", "push_ups", "rest"):
        write_recording(tmp_path / label / "a.csv")
    windows = load_windows(tmp_path, make_motion_spec())
    matched = windows.for_labels(["Push-Ups", "squat", "jumping jack"])
    assert matched.y.tolist() == [2] * 5 + [0] * 5
    assert len(matched.x) == len(matched.groups) == 10
    with pytest.raises(EdgeHarError, match="match none"):
        windows.for_labels(["a", "b"])


def test_video_manifest_defines_clips_and_test_split(shared):
    spec = Spec(FrameInput(16, 16, spread=True), ("a", "b"), 4, 1, 2.0)
    clips = load_dataset(shared / "video/ucf101_workout")
    assert len(clips) == 655
    train, test = load_windows(clips[:70:7], spec).split()
    assert (len(train) + len(test), train.x.shape[1:]) == (10, (4, 16, 16, 3))
    assert max(test.people) <= "g07" < min(train.people)


def test_video_yields_sliding_windows_or_one_spread_window_if_short(shared):
    bend = load_dataset(shared / "video/weizmann")[:1]  # 61 frames at 25 a second
    spec = Spec(FrameInput(16, 16), ("a", "b"), 10, 1, 25.0)
    assert len(load_windows(bend, spec)) == 52
    assert len(load_windows([replace(bend[0], start=1, end=2)], spec)) == 16
    assert load_windows(bend, replace(spec, rate=2.0)).x.shape == (1, 10, 16, 16, 3)


@pytest.mark.parametrize(
    ("first", "second", "expected_match"),
    [
        ("push-up", "push up", True),
        ("push-up", "Push_Up", True),
        ("PushUps", "push ups", True),
        ("push \u2013 up", "pushup", True),
        ("level-1", "Level 1", True),
        ("set 1_5", "set 1-5", True),
        ("Caf\u00e9", "cafe\u0301", True),
        ("Tilt +", "tilt+", True),
        ("tilt+", "tilt-", False),
        ("tilt", "tilt-", False),
        ("tilt--", "tilt-", False),
        ("tilt -x", "tilt x", False),
        ("level -1", "level 1", False),
        ("level 1.5", "level 15", False),
        ("level 1-5", "level 15", False),
        ("बैठना", "बिठाना", False),
        ("A", "a", False),
    ],
)
def test_label_matching_is_the_same_for_models_and_data_sets(
    tmp_path, first, second, expected_match
):
    assert find_label_indices([first], [second]) == [0 if expected_match else -1]
    write_recording(tmp_path / "a.csv")
    (tmp_path / "manifest.csv").write_text(f"path,label\na.csv,{first}\na.csv,{second}\n", "utf-8")
    expected = [first, first if expected_match else second]
    assert [clip.label for clip in load_dataset(tmp_path)] == expected
    clips = [Clip(tmp_path / "a.csv", label) for label in (first, second)]
    assert set(load_windows(clips, make_motion_spec()).classes) == set(expected)


def test_class_directories_with_equal_normalized_names_are_merged(tmp_path):
    for name in ("Push_Up", "push up", "push-up", "tilt+", "tilt-"):
        write_recording(tmp_path / name / "a.csv")
    assert load_windows(tmp_path, make_motion_spec()).classes == ("Push_Up", "tilt+", "tilt-")


def test_manifest_without_a_label_column_is_rejected(tmp_path):
    write_recording(tmp_path / "ann/a.csv")
    (tmp_path / "manifest.csv").write_text("path,move,person\nann/a.csv,squat,ann\n")
    with pytest.raises(EdgeHarError, match=r"manifest\.csv has no label column"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("spread", [False, True])
def test_decoded_frame_count_is_independent_of_clip_count(clip, monkeypatch, tmp_path, spread):
    path, timestamps, grab = clip(250), [], Capture.grab

    def record_grab(capture):
        timestamps.append(grab(capture))
        return timestamps[-1]

    monkeypatch.setattr(Capture, "grab", record_grab)
    # The clips overlap, are listed in reverse order, and are too short for a window at this rate.
    starts = range(225, -1, -5)
    clips = [Clip(path, "a", None, (start - 0.5) / 25, (start + 8.5) / 25) for start in starts]
    spec = Spec(FrameInput(8, 8, spread=spread), ("a", "b"), 5, 1, 5.0)
    windows = load_windows(clips, spec)
    assert windows.x[:, :, 0, 0, 0].tolist() == [
        list(range(start, start + 9, 2)) for start in starts
    ]
    assert sum(timestamp is not None for timestamp in timestamps) <= 3 * 250

    timestamps.clear()
    [result] = score_clips([Model.load(write_tiny_model(tmp_path / "m.tflite", spec))], clips)
    assert len(result.whole_clips.truth) == len(clips)
    assert sum(timestamp is not None for timestamp in timestamps) <= 3 * 250


def test_frames_outside_clips_are_not_retained_in_memory(clip):
    path = clip(250)
    spec = Spec(FrameInput(300, 300), ("a", "b"), 5, 5, 25.0)
    tracemalloc.start()
    try:
        windows = load_windows([Clip(path, "a", None, 9.6), Clip(path, "b", None, 0, 0.2)], spec)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert windows.x[:, 0, 0, 0, 0].tolist() == [240, 245, 0]
    assert peak_bytes < 250 * 300 * 300 * 3 / 3


def test_rotate_applies_to_sliding_and_spread_windows(clip):
    frames = np.zeros((10, 16, 16, 3))
    frames[:, :8, :8] = 255
    clips = [Clip(clip(frames), "a")]
    for spread in (False, True):
        spec = Spec(FrameInput(2, 2, spread=spread), ("a", "b"), 10, 1, 25.0)
        assert load_windows(clips, spec, rotate=90).x[0, 0, ..., 0].tolist() == [[0, 255], [0, 0]]
