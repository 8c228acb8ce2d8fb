import json
import re

import numpy as np
import pytest

from edge_har import EdgeHarError
from edge_har.datasets import Clip
from edge_har.evaluation import evaluate
from edge_har.model import attach_spec
from edge_har.model.stream import EMBEDDING, INPUT, SCORES
from edge_har.spec import Channel, MotionInput, Spec
from edge_har_convert.tflite import build, flatbuffer
from edge_har_convert.tflite.graph import Graph, Tensor

RATE, REP_SECONDS = 20, 2
LABELS = ("curl", "row", "pause")
CHANNELS = tuple(Channel(f"acc_{axis}", "m/s2") for axis in "xyz")
SPEC = Spec(MotionInput(CHANNELS), LABELS, window=40, hop=10, rate=RATE, rest=("pause",))


@pytest.fixture
def model(tmp_path):
    """Return a model with three labels, one for gravity along each of the x, y and z axes."""
    steps, path = Tensor((SPEC.window, 3)), tmp_path / "model.tflite"
    x = build.copy(build.reshape(steps, (1, -1)))
    logits = build.apply_dense(x, np.tile(np.eye(3), SPEC.window) / SPEC.window, np.zeros(3))
    outputs = {SCORES: build.softmax(logits), EMBEDDING: x}
    path.write_bytes(flatbuffer.write_graph(Graph({INPUT: steps}, outputs)))
    attach_spec(path, SPEC)
    return path


def write_workout(path, spans):
    """Write a recording of `(performed, annotated, seconds, reps)` spans, and return its clips."""
    rng, parts, clips, start = np.random.default_rng(0), [], [], 0
    for performed, annotated, seconds, reps in spans:
        phase = 2 * np.pi * np.arange(round(seconds * RATE)) / RATE / REP_SECONDS
        norm = 9.8 + 4 * np.sin(phase) * (performed != "pause")
        parts.append(norm[:, None] * np.eye(3)[LABELS.index(performed)])
        if annotated:
            clips.append(Clip(path, annotated, "ann", start, start + seconds, reps))
        start += seconds
    values = rng.normal(np.concatenate(parts), 0.05)
    table = np.c_[np.arange(len(values)) / RATE, values]
    np.savetxt(path, table, "%.3f", ",", header="time,x,y,z", comments="")
    return clips


def add_pauses(*spans):
    pause = ("pause", "pause", 20, None)
    return [pause, *(each for span in spans for each in (span, pause))]


def test_set_metrics_distinguish_missed_mislabelled_and_miscounted_sets(model, tmp_path):
    correct, miscounted = ("curl", "curl", 16, 8), ("row", "row", 24, 5)
    misnamed, missed = ("curl", "row", 20, 10), ("pause", "row", 10, 1)
    clips = write_workout(tmp_path / "a.csv", add_pauses(correct, miscounted, misnamed, missed))
    result = evaluate(model, clips).recordings
    assert [each.bout_label for each in result.sets] == ["curl", "row", "curl", None]
    assert (result.sets_found, result.sets_named, result.counts_within_one) == (0.75, 0.5, 0.5)
    assert result.false_sets_per_hour == 0
    assert result.label_recall["row"] == pytest.approx(45 / (45 + 37 + 17), abs=0.02)


def test_only_a_bout_inside_annotated_rest_is_a_false_positive(model, tmp_path):
    spans = add_pauses(("curl", "pause", 20, None), ("curl", None, 20, None), ("row", "x", 20, 9))
    result = evaluate(model, write_workout(tmp_path / "a.csv", spans)).recordings
    assert [(each.label, round(each.start, -1)) for each in result.false_sets] == [("curl", 20)]
    assert result.false_sets_per_hour == pytest.approx(3600 / 100, rel=0.01)
    assert result.sets_found is None


def test_gap_in_a_recording_does_not_count_as_rest(model, tmp_path):
    [clip] = write_workout(tmp_path / "a.csv", [("pause", "pause", 60, None)])
    lines = clip.path.read_text().splitlines(keepends=True)
    clip.path.write_text("".join(lines[: 1 + 10 * RATE] + lines[1 + 50 * RATE :]))
    assert evaluate(model, [clip]).recordings.rest_seconds == pytest.approx(20, abs=0.2)


def test_set_in_a_file_shorter_than_half_a_window_is_not_detected(model, tmp_path):
    clips = write_workout(tmp_path / "a.csv", [("curl", "curl", 20, 10)])
    clips += write_workout(tmp_path / "b.csv", [("curl", "curl", 0.9, 1)])
    assert evaluate(model, clips).recordings.sets_found == 0.5


def test_merge_renames_classes_and_sums_the_scores_of_merged_labels(model, tmp_path):
    spans = add_pauses(("curl", "Biceps Curl", 20, 10), ("row", "pull", 20, 10))
    clips = write_workout(tmp_path / "a.csv", spans)
    renamed = evaluate(model, clips, merge={"curl": ["biceps_curl"], "Row": ["pull"]})
    assert (renamed.labels, renamed.accuracy, renamed.recordings.sets_named) == (LABELS, 1, 1)

    merged = evaluate(model, clips, merge={"pull": ["curl", "row", "biceps curl"]})
    assert (merged.labels, merged.accuracy) == (("pull", "pause"), 1)
    np.testing.assert_allclose(merged.scores.sum(axis=1), 1, atol=1e-5)
    assert [each.bout_label for each in merged.recordings.sets] == ["pull", "pull"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"merge": {"curl": ["swim"]}}, "no class swim to merge; choose from curl, row, pause"),
        ({"merge": {"arm": ["curl"]}, "rest": ["Curl"]}, "Curl is merged into two classes"),
    ],
)
def test_invalid_merge_is_rejected(model, tmp_path, options, message):
    clips = write_workout(tmp_path / "a.csv", [("curl", "curl", 5, None)])
    with pytest.raises(EdgeHarError, match=message):
        evaluate(model, clips, **options)


def test_command_treats_every_other_class_as_rest(model, cli, tmp_path):
    spans = add_pauses(("curl", "biceps", 20, 10), ("row", "cooking", 20, None))
    rows = [f"a.csv,{c.label},{c.start},{c.end}" for c in write_workout(tmp_path / "a.csv", spans)]
    (tmp_path / "manifest.csv").write_text("\n".join(["path,label,start,end", *rows]))
    arguments = "eval", model, tmp_path, "--merge", "curl=biceps", "--rest", "*"
    result = json.loads(cli(*arguments, "--json").stdout)["recordings"]
    assert (result["sets_named"], len(result["sets"]), len(result["false_sets"])) == (1, 1, 1)
    assert re.search(r"false sets an hour, in 0.0222 h of rest +45.0", cli(*arguments).stdout)
