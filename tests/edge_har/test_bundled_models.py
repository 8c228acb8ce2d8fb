"""Tests of the bundled sensor models on full recordings of holdout subjects."""

import pytest

from edge_har import Recognizer
from edge_har.datasets import load_dataset
from edge_har.evaluation import evaluate
from edge_har.model import find_model

UNSEEN = "trained on none of their recordings"


def test_gym_model_is_under_80_kb_and_has_ulift_labels(shared):
    labels = {clip.label for clip in load_dataset(shared / "sensor/ulift")} - {"unknown"}
    spec = Recognizer("gym").spec
    assert (set(spec.labels), spec.rest) == (labels, ("rest",))
    assert find_model("gym").stat().st_size < 80_000


def test_gym_model_classifies_and_counts_sets_recorded_on_opposite_arm(shared):
    result = evaluate("gym", shared / "sensor/ulift", people=["p09", "p34"], axes="-x,y,z")
    assert UNSEEN in result.protocol
    assert result.recordings.sets_named >= 0.9
    assert result.recordings.counts_within_one >= 0.8
    assert len(result.recordings.false_sets) <= 1
    assert result.recordings.label_recall["rest"] > 0.97


def test_gym_model_detects_no_set_in_non_exercise_motion(shared):
    result = evaluate(
        "gym", shared / "sensor/wisdm2019/watch/data_1604_accel_watch.txt.xz", rest="*"
    )
    assert UNSEEN in result.protocol
    assert result.recordings.rest_seconds == pytest.approx(18 * 180, rel=0.1)
    assert not result.recordings.false_sets


def test_gym_model_classifies_deadlifts_from_another_device_at_12_hz(shared):
    paths = (shared / "sensor/barbell").glob("A-dead-medium_*")
    assert {Recognizer("gym").classify(path).label for path in paths} == {"deadlift"}
