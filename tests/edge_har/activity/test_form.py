import json

import numpy as np
import pytest

from benchmarks.workouts.poses import change_speed, pad_with_rest, rotate_limb
from edge_har import EdgeHarError, Recognizer, count_reps, progress, review_form
from edge_har.activity.form import compute_filtered_angles
from edge_har.frontends.clip import clip_keypoints
from edge_har.outputs.review import draw_review
from edge_har.outputs.video import DrawnVideo
from edge_har.sources import open_source
from edge_har.vision.movenet import PoseTracker
from edge_har.vision.skeleton import ANGLE_ENDPOINTS, ANGLES

RATE = 25
SQUATS = "video/ucf101_workout/BodyWeightSquats/v_BodyWeightSquats_g17_c01.mp4"
MOVENET = "models/pretrained/movenet_single_pose_lightning_ptq.tflite"


@pytest.fixture(scope="module")
def squat_keypoints(shared):
    """Return the MoveNet keypoints of a video of four squats."""
    return clip_keypoints(shared / SQUATS, tracker=PoseTracker(shared / MOVENET))[0]


def measure_forms(keypoints):
    return [rep.form for rep in review_form(keypoints, rate=RATE).reps]


def compute_mean_form(keypoints, name):
    return np.mean([getattr(form, name) for form in measure_forms(keypoints)])


def reduce_range(keypoints, angle, fraction):
    degrees = compute_filtered_angles(keypoints, RATE)[:, ANGLES.index(angle)]
    return rotate_limb(
        keypoints, angle, np.nan_to_num((1 - fraction) * (np.nanmax(degrees) - degrees))
    )


def find_departures(keypoints, reference):
    return review_form(keypoints, reference, rate=RATE, joint=list(ANGLE_ENDPOINTS)).departures


def read_frames(path):
    with open_source(path) as video:
        return np.concatenate([chunk.values for chunk in video]).astype(int)


def test_count_is_invariant_to_units_rest_dropouts_and_left_right_swaps(squat_keypoints):
    keypoints = pad_with_rest(squat_keypoints, RATE) * (1 / 240, 1 / 240, 1)
    keypoints[::7] = 0
    keypoints[::3, 1:] = keypoints[::3, 1:].reshape(-1, 8, 2, 3)[:, :, ::-1].reshape(-1, 16, 3)
    assert count_reps(keypoints, RATE) == count_reps(squat_keypoints, RATE) == 4


def test_standing_drift_and_low_score_joints_have_zero_count(squat_keypoints):
    still = pad_with_rest(squat_keypoints[:1], 4 * RATE)
    drifting = still + np.linspace((0, 0, 0), (300, 0, 0), len(still))[:, None]
    occluded = still.copy()
    occluded[:, 13:, 0] += 60 * np.sin(np.arange(len(still)) / 2)[:, None]
    occluded[:, 13:, 2] = 0.1
    assert [count_reps(k, RATE) for k in (still, drifting, occluded, 0 * still)] == [0] * 4


def test_keypoint_jitter_of_a_static_person_has_zero_count(shared):
    frame = read_frames(shared / SQUATS.replace("g17_c01", "g14_c02"))[1]
    tracker, rng = PoseTracker(shared / MOVENET), np.random.default_rng(0)
    noisy = (frame + rng.normal(0, 3, (*frame.shape[:2], 1)) for _ in range(100))
    keypoints = [tracker.track_person(each.clip(0, 255).astype(np.uint8)) for each in noisy]
    assert count_reps(keypoints, 10) == 0


def test_side_with_smaller_range_is_reported_as_lagging(squat_keypoints):
    joint = measure_forms(squat_keypoints)[0].joint
    assert not any(form.lagging for form in measure_forms(squat_keypoints))
    asymmetric = reduce_range(squat_keypoints, f"right_{joint}", 0.6)
    assert {form.lagging for form in measure_forms(asymmetric)} == {f"right_{joint}"}
    assert compute_mean_form(asymmetric, "right") == pytest.approx(
        0.6 * compute_mean_form(squat_keypoints, "right"), rel=0.1
    )
    assert compute_mean_form(asymmetric, "left") == pytest.approx(
        compute_mean_form(squat_keypoints, "left"), rel=0.05
    )


def test_symmetry_is_none_with_an_occluded_side(squat_keypoints):
    sideways = squat_keypoints.copy()
    sideways[:, 1::2, 2] = 0.1
    assert {(form.left, form.symmetry, form.lagging) for form in measure_forms(sideways)} == {
        (None,) * 3
    }


def test_tempo_scales_with_speed_and_swaps_under_time_reversal(squat_keypoints):
    slow = change_speed(squat_keypoints, 0.5)
    for phase in ("closing", "opening"):
        assert compute_mean_form(slow, phase) == pytest.approx(
            2 * compute_mean_form(squat_keypoints, phase), rel=0.15
        )
    assert compute_mean_form(squat_keypoints[::-1], "closing") == pytest.approx(
        compute_mean_form(squat_keypoints, "opening"), rel=0.15
    )


@pytest.mark.parametrize("speed", [0.6, 1, 1.5])
def test_alignment_is_invariant_to_speed_position_scale_and_rep_count(squat_keypoints, speed):
    attempt = change_speed(np.concatenate((squat_keypoints, squat_keypoints)), speed) * (
        2,
        2,
        1,
    ) + (30, 50, 0)
    assert find_departures(attempt, squat_keypoints) == []


@pytest.mark.parametrize("angle", ["left_elbow", "right_shoulder", "right_knee"])
def test_departure_reports_joint_interval_and_degrees(squat_keypoints, angle):
    attempt = change_speed(squat_keypoints, 0.8)
    before = compute_filtered_angles(attempt, RATE)[75:100, ANGLES.index(angle)].mean()
    degrees = np.zeros(len(attempt))
    degrees[75:100] = 40 if before < 90 else -40
    [departure] = find_departures(rotate_limb(attempt, angle, degrees), squat_keypoints)
    assert departure.joint == angle
    assert (departure.start, departure.end, departure.reference_time) == pytest.approx(
        (3, 4, 2.4), abs=0.15
    )
    assert departure.degrees == pytest.approx(degrees[75], abs=5)


@pytest.mark.parametrize(
    "outlier_frames", [slice(0, 1), slice(40, 48)], ids=["first frame", "0.3 s"]
)
def test_short_keypoint_outlier_is_not_a_departure(squat_keypoints, outlier_frames):
    degrees = np.zeros(len(squat_keypoints))
    degrees[outlier_frames] = -60
    attempt = rotate_limb(squat_keypoints, "right_knee", degrees)
    assert (
        find_departures(attempt, squat_keypoints) == find_departures(squat_keypoints, attempt) == []
    )
    first = (
        compute_filtered_angles(keypoints, RATE)[0] for keypoints in (attempt, squat_keypoints)
    )
    np.testing.assert_allclose(*first, atol=10)


def test_departure_spans_occluded_frames(squat_keypoints):
    attempt = rotate_limb(
        squat_keypoints, "right_knee", np.where(np.arange(len(squat_keypoints)) // 25 == 2, -45, 0)
    )
    attempt[57:75:8, :, 2] = 0
    [departure] = find_departures(attempt, squat_keypoints)
    assert (departure.start, departure.end) == pytest.approx((2, 3), abs=0.15)


def test_time_warping_does_not_mask_reduced_range(squat_keypoints):
    shallow = squat_keypoints
    for angle in ("left_hip", "right_hip", "left_knee", "right_knee"):
        shallow = reduce_range(shallow, angle, 0.3)
    departures = find_departures(shallow, squat_keypoints)
    assert len(departures) >= 4
    assert all(d.joint.endswith(("hip", "knee")) and d.degrees > 0 for d in departures)


def test_joints_are_selected_by_exercise_unless_joint_argument_is_set(squat_keypoints):
    elbow_motion = 80 * np.sin(
        np.arange(len(squat_keypoints)) * 2 * np.pi * 4 / len(squat_keypoints)
    )
    attempt = rotate_limb(squat_keypoints, "left_elbow", elbow_motion)
    review = review_form(attempt, squat_keypoints, rate=RATE)
    assert (review.exercise, review.joints) == ("BodyWeightSquats", ("knee", "hip"))
    assert {rep.form.joint for rep in review.reps} == {"knee"}
    assert review.departures == []
    review = review_form(attempt, squat_keypoints, rate=RATE, joint="elbow")
    assert {rep.form.joint for rep in review.reps} == {"elbow"}
    assert {departure.joint for departure in review.departures} == {"left_elbow"}


def test_occluded_primary_joint_falls_back_to_secondary_joint(squat_keypoints):
    without_ankles = squat_keypoints.copy()
    without_ankles[:, 15:, 2] = 0.1
    assert {form.joint for form in measure_forms(without_ankles)} == {"hip"}


def test_reference_of_another_exercise_is_rejected(shared, squat_keypoints):
    path = shared / "video/ucf101_workout/JumpingJack/v_JumpingJack_g05_c03.mp4"
    jacks = clip_keypoints(path, tracker=PoseTracker(shared / MOVENET))[0]
    with pytest.raises(EdgeHarError, match=r"shows BodyWeightSquats.*reference shows JumpingJack"):
        review_form(squat_keypoints, jacks, rate=RATE)


def test_invalid_arguments_are_rejected(squat_keypoints, tmp_path):
    for arguments, options, message in [
        ([squat_keypoints], {}, "pass rate"),
        (
            [squat_keypoints, 0 * squat_keypoints],
            {"rate": RATE},
            "no arm or leg is visible in the reference",
        ),
        ([squat_keypoints[:, :, :2]], {"rate": RATE}, r"\(n, 17, 3\)"),
        ([squat_keypoints], {"rate": RATE, "tolerance": 0}, "tolerance"),
        ([squat_keypoints], {"rate": RATE, "joint": "ankle"}, "joint must be shoulder.*'ankle'"),
        ([tmp_path / "none.mp4"], {}, "no video file"),
        (["picamera"], {}, "no video file"),
    ]:
        with pytest.raises(EdgeHarError, match=message):
            review_form(*arguments, **options)


def test_rep_events_include_form_and_missing_person_ends_the_bout(squat_keypoints):
    recognizer, keypoints = (
        Recognizer("workout"),
        np.concatenate((squat_keypoints, 0 * squat_keypoints)),
    )
    events = recognizer.push_events(keypoints, np.arange(len(keypoints)) / RATE)
    assert [event.kind for event in events] == ["bout_start", *["rep"] * 4, "bout_end"]
    assert all(event.form.joint == "knee" and event.form.range > 40 for event in events[1:-1])
    json.dumps([event.to_dict() for event in events], allow_nan=False)


def test_annotated_video_displays_rep_count(shared, movenet, tmp_path):
    list(Recognizer("workout").run(shared / SQUATS, [DrawnVideo(tmp_path / "out.avi")]))
    change = np.abs(read_frames(tmp_path / "out.avi") - read_frames(shared / SQUATS))
    second_line = change[:, 28:42, 2:40].mean(axis=(1, 2, 3))
    assert second_line[:60].max() < 10 < second_line[-20:].min()


def test_form_command_reports_and_draws_departures(cli, shared, movenet, tmp_path):
    reference, out = shared / SQUATS.replace("g17_c01", "g05_c01"), tmp_path / "out.avi"
    arguments = "--reference", reference, "--joint", "elbow,shoulder", "--video", out, "--json"
    result = json.loads(cli("form", shared / SQUATS, *arguments).stdout)
    assert (result["exercise"], result["joints"]) == ("BodyWeightSquats", ["elbow", "shoulder"])
    assert [rep["number"] for rep in result["reps"]] == [1, 2, 3, 4]
    frames, first = read_frames(out), result["departures"][0]
    red = ((frames[..., 0] > 200) & (frames[..., 1:].max(axis=3) < 90)).sum(axis=(1, 2))
    assert len(frames) == len(read_frames(shared / SQUATS))
    assert red[round(RATE * (first["start"] + first["end"]) / 2)] > 40
    text = cli("form", reference, "--reference", reference).stdout
    assert "BodyWeightSquats: knee, hip" in text
    assert "no departures" in text
    assert (
        "another name"
        in cli("form", reference, "--reference", out, "--video", out, check=False).stderr
    )


def test_keypoint_extraction_and_drawing_report_progress(shared, movenet, tmp_path):
    progress_by_task = {}

    def record_progress(tasks):
        for task in tasks:
            progress_by_task.setdefault(task.what.split()[0], set()).add(
                round(task.done / task.total, 1)
            )

    before = progress.display.set(record_progress)
    try:
        draw_review(shared / SQUATS, review_form(shared / SQUATS), tmp_path / "out.avi")
    finally:
        progress.display.reset(before)
    assert progress_by_task.keys() == {"following", "drawing"}
    assert all({0, 0.5, 1} <= fractions for fractions in progress_by_task.values())


@pytest.mark.parametrize("container_options", [(), ("-live", "1")], ids=["header", "no duration"])
def test_videos_over_duration_limit_are_rejected_before_movenet_inference(
    clip, monkeypatch, container_options
):
    monkeypatch.setattr("edge_har.frontends.clip.PoseTracker", lambda: pytest.fail("MoveNet ran"))
    path = clip(np.zeros((750, 16, 16, 3)), fps=1, options=("-c:v", "ffv1", *container_options))
    with pytest.raises(EdgeHarError, match=r"recording \(750 s\).*too long to align"):
        review_form(path, path)


def test_form_counts_reps_in_a_rotated_raw_stream(shared, movenet, ffmpeg, tmp_path):
    path = tmp_path / "sideways.h264"
    ffmpeg("-i", shared / SQUATS, "-vf", "transpose=cclock", "-crf", "12", path)
    with pytest.raises(EdgeHarError, match="--rate"):
        review_form(path)
    review = review_form(path, rate=RATE, rotate=90)
    assert len(review.reps) == 4
    nose_y, ankle_y = np.median(review.keypoints[:, [0, 15], 0], axis=0)
    assert ankle_y - nose_y > 50
