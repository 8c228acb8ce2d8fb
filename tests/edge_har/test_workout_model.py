import numpy as np
import pytest

from benchmarks.workout_model import data
from edge_har import Recognizer

RELEASED_LABELS = (
    "BodyWeightSquats HandstandPushups HandstandWalking JumpRope JumpingJack Lunges PullUps "
    "PushUps TrampolineJumping WallPushups"
)


def select_bouts(events):
    return [event for event in events if event.kind == "bout_end"]


def test_released_label_indices_are_stable():
    assert Recognizer("workout").labels[:10] == RELEASED_LABELS.split()


@pytest.mark.parametrize(
    ("name", "expected_labels"),
    [
        ("plank", ["Plank"]),
        ("alternating_curls", ["BicepCurls"]),
        ("high_knees", ["HighKnees"]),
        ("walk_and_stand", []),
    ],
)
def test_home_video_produces_expected_bouts(shared, movenet, name, expected_labels):
    bouts = select_bouts(Recognizer("workout").events(shared / f"video/home/{name}.mp4"))
    assert [bout.label for bout in bouts] == expected_labels
    assert all(bout.duration > 5 and (bout.count == 0) == (name == "plank") for bout in bouts)


@pytest.mark.parametrize("generator", data.GENERATORS, ids=lambda each: each.function.__name__)
def test_synthetic_clips_are_classified_as_their_label(generator):
    recognizer, rng, top_labels = Recognizer("workout"), np.random.default_rng(2000), []
    for _ in range(8):
        recognizer.reset()
        predictions = recognizer.push(data.synthesize_keypoints(generator, rng))
        top_labels.append(recognizer.labels[sum(each.scores for each in predictions).argmax()])
    assert top_labels.count(generator.label) >= 6
