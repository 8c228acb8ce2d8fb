from itertools import islice

import cv2
import numpy as np
import pytest

from edge_har import EdgeHarError
from edge_har.frontends import create_front_end
from edge_har.frontends.clip import clip_keypoints
from edge_har.frontends.pose import (
    compute_body_position,
    compute_chen_features,
    normalize_keypoints,
)
from edge_har.sources import open_source
from edge_har.spec import PoseInput, Spec
from edge_har.vision.movenet import PoseTracker, find_movenet
from edge_har.vision.skeleton import JOINTS

SPEC = Spec(PoseInput(), ("a", "b"), 4, 1, 10)
SQUATS = "video/ucf101_workout/BodyWeightSquats/v_BodyWeightSquats_g08_c01.mp4"


@pytest.fixture
def reference_directory(shared, movenet):
    return shared / "models/pretrained/movenet_reference"


def read_rgb_image(path):
    return cv2.imread(str(path))[..., ::-1]


def load_true_keypoints(reference_directory, row):
    table = np.loadtxt(reference_directory / "pose_landmark_truth.csv", delimiter=",", skiprows=1)
    return table[row].reshape(17, 2)[:, ::-1]


def make_pose():
    """Return a pose with the left arm horizontal, and the right elbow and knee at 90 degrees."""
    left = {"shoulder": (0, 1), "elbow": (0, 2), "wrist": (0, 3), "hip": (3, 1), "knee": (5, 1)}
    right = {"shoulder": (0, -1), "elbow": (1, -1), "wrist": (1, -2), "hip": (3, -1)}
    left |= {"ankle": (7, 1)}
    right |= {"knee": (5, -1), "ankle": (5, -3)}
    positions = {f"left_{k}": v for k, v in left.items()} | {
        f"right_{k}": v for k, v in right.items()
    }
    return np.array([(*positions.get(joint, (-1, 0)), 0.9) for joint in JOINTS], np.float32)


def test_keypoints_match_the_reference_output(reference_directory):
    table = reference_directory / "movenet_single_pose_lightning_ptq_reference.csv"
    expected = np.loadtxt(table, delimiter=",", skiprows=1)[:, [5, 4]]
    image = cv2.resize(
        read_rgb_image(reference_directory / "squat.bmp"), (192, 192), interpolation=cv2.INTER_AREA
    )
    np.testing.assert_allclose(PoseTracker().track_person(image)[:, :2] / 192, expected, atol=0.03)


@pytest.mark.parametrize(("row", "name"), [(0, "image1.png"), (1, "image2.jpeg")])
def test_keypoints_match_ground_truth(reference_directory, row, name):
    tracker, image = PoseTracker(), read_rgb_image(reference_directory / name)
    for _ in range(3):
        np.testing.assert_allclose(
            tracker.track_person(image)[:, :2],
            load_true_keypoints(reference_directory, row),
            atol=21,
        )


def test_crop_tracks_a_small_person_across_the_frame(reference_directory):
    person = cv2.resize(
        read_rgb_image(reference_directory / "image1.png"), (192, 320), interpolation=cv2.INTER_AREA
    )
    tracker, errors = PoseTracker(), []
    for left in range(100, 1000, 60):
        frame = np.full((720, 1280, 3), 255, np.uint8)
        frame[300:620, left : left + 192] = person
        expected = load_true_keypoints(reference_directory, 0) / 2 + (300, left)
        estimates = [
            each_tracker.track_person(frame)[:, :2] for each_tracker in (tracker, PoseTracker())
        ]
        errors.append([np.abs(keypoints - expected).mean() for keypoints in estimates])
    tracked_error, untracked_error = np.mean(errors, axis=0)
    assert tracked_error < min(4, 0.75 * untracked_error)


def test_no_person_is_detected_in_empty_scenes(shared, movenet):
    tracker, seen = PoseTracker(), []
    for path in sorted(shared.glob("video/ucf101_workout/*/*_c01.mp4"))[::4]:
        with open_source(path) as video:
            [chunk] = islice(video, 1)
        tracker.reset()
        top_left_corner = chunk.values[0, :80, :100]
        seen.append(tracker.track_person(top_left_corner) is not None)
    assert len(seen) > 30
    assert np.mean(seen) < 0.1


def test_missed_detection_reuses_last_pose_until_timeout_then_is_empty():
    keypoints = np.zeros((9, 17, 3))
    keypoints[[0, 8]] = make_pose()
    [segment] = create_front_end(SPEC).process(keypoints, None)
    assert segment.values.any(axis=1).tolist() == [True] * 6 + [False] * 2 + [True]
    assert segment.is_empty == [False] * 6 + [True] * 2 + [False]


def test_features_are_invariant_to_translation_and_scale():
    moved = make_pose() * (30, 30, 1) + (100, 250, 0)
    for features in (normalize_keypoints, compute_chen_features):
        np.testing.assert_allclose(features(moved), features(make_pose()), atol=1e-5)
    points = normalize_keypoints(moved).reshape(17, 3)[:, :2]
    np.testing.assert_allclose([*points.mean(0), (points**2).sum(1).mean()], [0, 0, 1], atol=1e-5)


def test_moving_features_contain_body_displacement_per_timestep():
    radius = compute_body_position(make_pose()).radius
    keypoints = np.array([make_pose()] * 6)
    keypoints[..., 0] += radius * np.array([[0], [0.1], [0.5], [0], [0.7], [9]])
    keypoints[3] = 0
    spec = Spec(PoseInput("moving"), ("a", "b"), 4, 1, 10)
    [segment] = create_front_end(spec).process(keypoints, [0, 0.1, 0.3, 0.4, 0.5, 0.6])
    np.testing.assert_allclose(
        segment.values[:, :51], [normalize_keypoints(make_pose())] * 7, atol=1e-5
    )
    np.testing.assert_allclose(segment.values[:, 51], [0, 0.1, 0.2, 0.2, 0, 0, 1], atol=1e-5)
    np.testing.assert_allclose(segment.values[:, 52:], 0, atol=1e-5)


def test_chen_features_are_three_heights_and_six_angles():
    neck, left_wrist, right_wrist, *angles = compute_chen_features(make_pose())
    assert neck == left_wrist < right_wrist
    np.testing.assert_allclose(np.multiply(angles, 180), [90, 0, 180, 90, 180, 90], atol=1e-3)


def test_clip_keypoints_and_frames_produce_identical_steps(shared, movenet):
    front_end = create_front_end(SPEC)
    with open_source(shared / SQUATS) as video:
        live = [
            segment.values
            for chunk in video
            for segment in front_end.process(chunk.values, chunk.times)
        ]
    [from_keypoints] = create_front_end(SPEC).process(*clip_keypoints(shared / SQUATS, SPEC))
    assert from_keypoints.values.any(axis=1).all()
    np.testing.assert_array_equal(from_keypoints.values, np.concatenate(live))


@pytest.mark.parametrize(
    ("keypoints", "message"),
    [
        (np.zeros((2, 33, 4)), "17, 3"),
        (make_pose() * np.nan, "finite"),
        (make_pose() * 9, "scores"),
    ],
)
def test_invalid_keypoints_raise_with_their_cause(keypoints, message):
    with pytest.raises(EdgeHarError, match=message):
        create_front_end(SPEC).process(keypoints, None)


def test_tracker_rejects_a_model_that_is_not_movenet(movenet):
    with pytest.raises(EdgeHarError, match="not a single-pose MoveNet"):
        PoseTracker(movenet.with_name("mobilenet_v1_0.25_128_quant.tflite"))


@pytest.fixture
def pending_responses(movenet, serve, monkeypatch, tmp_path):
    """Provide the queue of response bodies for the mock download server."""
    responses = []

    def send_response(handler):
        handler.send_response(200 if responses else 404)
        handler.end_headers()
        handler.wfile.write(responses.pop() if responses else b"")

    monkeypatch.delenv("EDGE_HAR_POSE_MODEL")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("edge_har.vision.movenet.download.MOVENET_URL", serve(send_response))
    return responses


def test_movenet_download_is_cached_and_repeated_if_file_is_corrupt(pending_responses, movenet):
    pending_responses += [movenet.read_bytes()] * 2
    path = find_movenet()
    assert (find_movenet(), len(pending_responses)) == (path, 1)
    path.write_bytes(b"damaged")
    assert find_movenet().read_bytes() == movenet.read_bytes()


@pytest.mark.parametrize(("responses", "cause"), [([b"a login page"], "checksum"), ([], "404")])
def test_failed_download_creates_no_file(pending_responses, tmp_path, responses, cause):
    pending_responses += responses
    with pytest.raises(EdgeHarError, match=f"{cause}.*EDGE_HAR_POSE_MODEL"):
        find_movenet()
    assert not list((tmp_path / "edge-har").iterdir())


def render_two_people(shared, left, right):
    """Return 10 Hz frames of two people. `left` and `right` are per-frame motion flags."""
    clips = shared / "video/ucf101_workout/JumpingJack"
    with open_source(clips / "v_JumpingJack_g15_c03.mp4") as video:
        frames = [chunk.values[0][:, 70:250].copy() for chunk in video][::3]
    return [
        np.hstack([frames[n % len(frames) if moves else 0] for moves in pair])
        for n, pair in enumerate(zip(left, right, strict=True))
    ]


@pytest.mark.parametrize("active_side", [0, 1])
def test_tracker_selects_moving_person_and_retains_target_when_stationary(
    shared, movenet, active_side
):
    first, later = [True] * 50 + [False] * 20, [False] * 50 + [True] * 20
    frames = render_two_people(shared, *((later, first) if active_side else (first, later)))
    tracker = PoseTracker()
    sides = [tracker.track_person(frame)[:, 1].mean() // 180 for frame in frames]
    assert set(sides[10:]) == {active_side}
