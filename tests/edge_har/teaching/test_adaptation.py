"""Tests of `teach` on small linear models with known expected predictions."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from edge_har import EdgeHarError, Recognizer, teach
from edge_har.datasets import Clip
from edge_har.evaluation import evaluate
from edge_har.inspection import inspect
from edge_har.model import Model, attach_spec, find_model, read_spec
from edge_har.model.file import read_arrays, read_graph_bytes
from edge_har.spec import FrameInput, PoseInput, Spec
from edge_har.timing import bench
from tests.models import write_tiny_model

X, Y, Z = (3, 0, 0), (0, 3, 0), (0, 0, 3)


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "taught.tflite"


def predict_labels(model, values):
    return {prediction.label for prediction in Recognizer(model).push(values)}


def predict_scores(model, values):
    return np.array([prediction.scores for prediction in Recognizer(model).push(values)])


def test_new_classes_are_predicted_and_the_graph_is_unchanged(
    base_model_path, write_dataset, make_samples, output_path
):
    before = base_model_path.read_bytes()
    result = teach(base_model_path, write_dataset("gym", squat=X, row=Y), output_path)
    assert result.labels == ("Old One", "b", "c", "row", "squat")
    assert result.added == ("row", "squat")
    assert result.seconds == pytest.approx({"row": 20, "squat": 20}, abs=0.5)
    assert (
        predict_labels(output_path, make_samples(X)),
        predict_labels(output_path, make_samples(Y)),
    ) == (
        {"squat"},
        {"row"},
    )
    assert (
        read_graph_bytes(output_path) == read_graph_bytes(base_model_path)
        and base_model_path.read_bytes() == before
    )
    probabilities = predict_scores(output_path, make_samples(Z, noise=5))
    assert probabilities.min() > 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("levels", [{"squat": X}, {"squat": X, "row": Y}], ids=["one", "two"])
def test_scores_for_out_of_distribution_input_are_unchanged(
    levels, base_model_path, write_dataset, make_samples, output_path
):
    teach(base_model_path, write_dataset("gym", **levels), output_path)
    far = make_samples((-9, -9, 20), noise=3)
    np.testing.assert_allclose(
        predict_scores(output_path, far)[:, :3], predict_scores(base_model_path, far), atol=0.05
    )


def test_misclassified_existing_class_is_adapted(
    base_model_path, write_dataset, make_samples, output_path
):
    assert "Old One" not in predict_labels(base_model_path, make_samples(Y, noise=0.01))
    result = teach(base_model_path, write_dataset("me", old_one=Y, b=X), output_path)
    assert (result.labels, result.added) == (("Old One", "b", "c"), ())
    assert (
        predict_labels(output_path, make_samples(Y)),
        predict_labels(output_path, make_samples(X)),
    ) == (
        {"Old One"},
        {"b"},
    )


def test_only_flag_drops_other_labels_and_rejects_unknown_motion(
    base_model_path, write_dataset, make_samples, output_path
):
    assert teach(
        base_model_path, write_dataset("gym", squat=X, c=Y, row=Z), output_path, only=True
    ).labels == (
        "c",
        "row",
        "squat",
    )
    assert predict_labels(output_path, make_samples(Y)) == {"c"}
    teach(base_model_path, write_dataset("two", squat=X, row=Y), output_path, only=True, force=True)
    assert predict_labels(output_path, make_samples((9, -6, 0))) == {None}


def test_rest_class_has_scores_but_no_label_or_bout(
    base_model_path, write_dataset, make_samples, output_path
):
    gym = write_dataset("gym", squat=X, pause=Y)
    assert teach(base_model_path, gym, output_path, rest=["Pause", "b"]).rest == ("b", "pause")
    recognizer = Recognizer(output_path)
    assert predict_labels(output_path, make_samples(Y)) == {None}
    assert set(predict_scores(output_path, make_samples(Y)).argmax(axis=1)) == {
        recognizer.labels.index("pause")
    }
    assert not list(recognizer.events(gym / "pause/take.csv"))
    assert {event.label for event in recognizer.events(gym / "squat/take.csv")} == {"squat"}


def test_second_teach_call_preserves_previously_added_classes(
    base_model_path, write_dataset, make_samples, output_path, tmp_path
):
    teach(
        base_model_path,
        write_dataset("one", squat=X, pause=(0, 0, 0)),
        first := tmp_path / "1.tflite",
        rest="pause",
    )
    result = teach(first, write_dataset("two", row=Y, squat=Z), output_path)
    assert (result.added, result.rest) == (("row",), ("pause",))
    assert [predict_labels(output_path, make_samples(level)) for level in (X, Y, Z)] == [
        {"squat"},
        {"row"},
        {"squat"},
    ]
    assert read_graph_bytes(output_path) == read_graph_bytes(base_model_path)
    teach(output_path, write_dataset("three", row=Y, b=(-3, 0, 0)), first, only=True, force=True)
    assert (Recognizer(first).labels, predict_labels(first, make_samples(Y))) == (
        ["b", "row"],
        {"row"},
    )


def test_head_matches_its_documented_formula(
    base_model_path, write_dataset, make_samples, output_path
):
    teach(base_model_path, write_dataset("gym", squat=X, b=Y), output_path)
    model = Model.load(output_path)
    head, prediction = model.head, model.score_window(make_samples((1, 2, 0), 8))
    z = head.projection @ (model.embedding - head.origin)
    kernel = 1 / (1 + np.square(z - head.centres).sum(axis=1))
    activations = np.maximum(head.weights @ kernel + head.carry @ model.network_scores, 1e-4)
    np.testing.assert_allclose(prediction, activations / activations.sum(), atol=1e-5)


def test_recording_shorter_than_the_window_is_taught_and_classified(
    base_model_path, write_dataset, output_path
):
    short = write_dataset("short", count=7, squat=X, row=Y)
    teach(base_model_path, short, output_path)
    prediction = Recognizer(output_path).classify(short / "row/take.csv")
    assert prediction.label == "row" and prediction.time < 0.8
    for model, directory in (
        (base_model_path, short / "row"),
        (output_path, write_dataset("tiny", count=3, row=Y) / "row"),
    ):
        with pytest.raises(EdgeHarError, match="too short"):
            Recognizer(model).classify(directory / "take.csv")


def test_constant_recording_can_be_taught(base_model_path, output_path):
    constant = np.zeros((50, 3), "f4")
    teach(base_model_path, [Clip(base_model_path, "off", window=constant)], output_path)
    model = Model.load(output_path)  # a Recognizer would report an input fault
    assert model.spec.labels[model.score_window(constant[:8]).argmax()] == "off"


def test_evaluate_inspect_and_bench_accept_a_taught_model(
    base_model_path, write_dataset, output_path
):
    teach(base_model_path, gym := write_dataset("gym", squat=X, row=Y), output_path)
    assert evaluate(output_path, write_dataset("later", squat=X, row=Y)).accuracy == 1
    assert "trained on 2 of them" in evaluate(output_path, gym).protocol
    assert inspect(output_path)["labels"][-2:] == ("row", "squat")
    assert bench([output_path], seconds=0.01)


@pytest.mark.parametrize("spread", [False, True])
def test_frame_model_learns_from_videos(spread, clip, tmp_path, output_path):
    spec = Spec(FrameInput(6, 8, spread=spread), ("a", "b"), window=4, hop=1, rate=5)
    random = np.random.default_rng(0)

    def write_video(name, colour):
        return clip(random.normal(colour, 8, (30, 48, 64, 3)).clip(0, 255), 10, f"{name}.mkv")

    colours = {"red": (200, 40, 40), "blue": (40, 40, 200)}
    clips = [Clip(write_video(name, colour), name) for name, colour in colours.items()]
    assert (
        teach(write_tiny_model(tmp_path / "m.tflite", spec), clips, output_path).seconds["red"] == 3
    )
    for name, colour in colours.items():
        assert Recognizer(output_path).classify(new := write_video("new", colour)).label == name
        assert {prediction.label for prediction in Recognizer(output_path).run(new)} == {name}


def test_pose_model_is_taught_without_windows_that_have_no_person(tmp_path, output_path):
    model = write_tiny_model(tmp_path / "m.tflite", Spec(PoseInput(), ("a", "b"), 4, 1, 10))
    random = np.random.default_rng(0)
    poses = dict(zip(("tree", "plank"), random.uniform(0, 100, (2, 17, 2)), strict=True))

    def make_keypoints(name):
        return np.dstack([random.normal(poses[name], 1, (40, 17, 2)), np.full((40, 17), 0.9)])

    clips = [Clip(model, name, window=make_keypoints(name)) for name in poses]
    empty_clip = Clip(model, "tree", window=np.zeros((40, 17, 3)))
    teach(model, [*clips, empty_clip], output_path)
    assert [predict_labels(output_path, make_keypoints(name)) for name in poses] == [
        {"tree"},
        {"plank"},
    ]
    assert read_arrays(output_path)["examples.embeddings"].any(axis=1).all()
    with pytest.raises(EdgeHarError, match="away is too short, or shows no person"):
        teach(model, [*clips, replace(empty_clip, label="away")], output_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda gym, _: {"data": gym / "squat/take.csv"}, "has no labels"),
        (lambda gym, _: {"data": gym / "nothing"}, "no data at"),
        (
            lambda _, write_dataset: {"data": write_dataset("short", count=3, row=Y)},
            "row is too short",
        ),
        (lambda *_: {"only": True}, "would leave one label, squat"),
        (lambda *_: {"rest": ["paus"]}, "--rest names paus; choose from Old One, b, c, squat"),
        (lambda gym, _: {"output": gym / "squat/take.csv"}, r"ends in \.tflite"),
        (lambda gym, _: {"output": gym.parent / "base.tflite"}, "would overwrite"),
        (lambda gym, _: {"output": gym / "no/such.tflite"}, "no directory"),
    ],
)
def test_invalid_argument_raises_and_modifies_no_file(
    arguments, cause, base_model_path, write_dataset, output_path, tmp_path
):
    teach(base_model_path, gym := write_dataset("gym", squat=X), output_path)
    options = {"data": gym, "output": output_path} | arguments(gym, write_dataset)
    options["force"] = options["output"] == output_path
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    with pytest.raises(EdgeHarError, match=cause):
        teach(base_model_path, **options)
    assert before == {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}


def test_teach_command_requires_only_the_base_install(base_model_path, write_dataset, output_path):
    program = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(sys.argv.pop().split()))\n"
        "from edge_har.cli import main; main()"
    )
    absent = "tensorflow keras scipy sklearn pandas matplotlib cv2 edge_har_convert"
    arguments = (
        "teach",
        base_model_path,
        write_dataset("gym", squat=X, pause=Y),
        "-o",
        output_path,
        "--rest",
        "pause",
    )
    command = [sys.executable, "-c", program, *arguments, "--json", absent]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    result = json.loads(process.stdout)
    assert (result["added"], result["rest"]) == (["pause", "squat"], ["pause"])


@pytest.mark.parametrize("regions", [True, False])
def test_wrist_model_learns_new_class_and_preserves_accuracy_on_base_classes(
    regions, shared, tmp_path, output_path
):
    model = find_model("wrist")
    if not regions:
        (bare := tmp_path / "bare.tflite").write_bytes(read_graph_bytes(model))
        attach_spec(bare, read_spec(model))
        model = bare
    *clips, other = sorted((shared / "sensor/barbell").glob("A-ohp-heavy*"))[:3]
    teach(model, [Clip(path, "press") for path in clips], output_path)
    assert Recognizer(output_path).classify(other).label == "press"
    day = min((shared / "sensor/wisdm2019/watch").glob("*accel*"))
    assert evaluate(output_path, day).accuracy > evaluate(model, day).accuracy - 0.03


def test_teach_merges_equivalent_labels_and_preserves_distinct_labels(
    base_model_path, write_dataset, output_path
):
    names = ["push-up", "push up", "tilt+", "tilt-", "level 1.5", "level 15", "old_one"]
    data = write_dataset("gym", **{name: (index, 1, 0) for index, name in enumerate(names)})
    result = teach(base_model_path, data, output_path, only=True, rest=["Tilt-", "Push_Up"])
    assert result.labels == ("Old One", "level 1.5", "level 15", "push up", "tilt+", "tilt-")
    assert result.rest == ("push up", "tilt-")
