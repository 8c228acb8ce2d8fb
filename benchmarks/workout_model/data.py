"""The training and test clips of `workout`, as keypoints at 10 Hz."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.workout_model import motions
from benchmarks.workout_model.camera import (
    OPPOSITE_JOINTS,
    find_occluded_joints,
    project_joints,
    simulate_movenet,
)
from benchmarks.workout_model.motions import FRAME_COUNT, RATE, choose_option
from benchmarks.workout_model.skeleton import FACE_OFFSETS, compute_joints
from benchmarks.workouts import DATA
from benchmarks.workouts.poses import MOVENET
from edge_har.frontends.clip import clip_keypoints
from edge_har.spec import PoseInput, Spec
from edge_har.vision.movenet import PoseTracker
from edge_har.vision.skeleton import JOINTS

OTHER = "Other"
LABELS = (
    *("BodyWeightSquats", "HandstandPushups", "HandstandWalking", "JumpRope", "JumpingJack"),
    *("Lunges", "PullUps", "PushUps", "TrampolineJumping", "WallPushups"),
    *("SitUps", "BicepCurls", "LateralRaises", "HighKnees", "Plank", OTHER),
)
SPEC = Spec(PoseInput("moving"), LABELS, window=24, hop=2, rate=RATE)
CACHE_DIRECTORY = Path(__file__).parents[2] / "build/keypoints"
PENN_LABELS = {
    "squat": "BodyWeightSquats",
    "pushup": "PushUps",
    "pullup": "PullUps",
    "jumping_jacks": "JumpingJack",
    "jump_rope": "JumpRope",
    "situp": "SitUps",
}
PENN_OTHER_CLASSES = (
    *("baseball_pitch", "baseball_swing", "bowl", "golf_swing"),
    *("strum_guitar", "tennis_forehand", "tennis_serve"),
)
HIP, KNEE, ANKLE = (JOINTS.index(f"left_{name}") for name in ("hip", "knee", "ankle"))


class Generator(NamedTuple):
    function: Callable
    label: str
    clip_count: int
    yaw: tuple[float, float]
    """The mean and standard deviation of the camera's angle, from the front."""
    crops: tuple[int, ...] = (ANKLE,)
    """The joints at which the frame may end."""


ANY_VIEW, FRONT_VIEW, SIDE_VIEW = (0, 75), (0, 25), (85, 25)
UPPER_BODY = HIP, KNEE, KNEE, ANKLE
GENERATORS = (
    Generator(motions.generate_squats, "BodyWeightSquats", 400, ANY_VIEW),
    Generator(motions.generate_lunges, "Lunges", 350, (60, 45)),
    Generator(motions.generate_push_ups, "PushUps", 350, (70, 35), ()),
    Generator(motions.generate_wall_push_ups, "WallPushups", 300, (100, 25), (KNEE, ANKLE)),
    Generator(motions.generate_pull_ups, "PullUps", 200, (0, 120), (KNEE, ANKLE)),
    Generator(motions.generate_jumping_jacks, "JumpingJack", 200, (0, 35)),
    Generator(motions.generate_jump_rope, "JumpRope", 200, ANY_VIEW),
    Generator(motions.generate_trampoline_jumps, "TrampolineJumping", 150, (0, 180), ()),
    Generator(motions.generate_handstand_push_ups, "HandstandPushups", 120, (0, 180), ()),
    Generator(motions.generate_handstand_walking, "HandstandWalking", 120, (0, 180), ()),
    Generator(motions.generate_sit_ups, "SitUps", 500, (80, 35), ()),
    Generator(motions.generate_curls, "BicepCurls", 1000, (0, 55), UPPER_BODY),
    Generator(motions.generate_lateral_raises, "LateralRaises", 650, FRONT_VIEW, UPPER_BODY),
    Generator(motions.generate_high_knees, "HighKnees", 800, ANY_VIEW),
    Generator(motions.generate_plank, "Plank", 650, SIDE_VIEW, ()),
    Generator(motions.generate_idling, OTHER, 1700, ANY_VIEW, UPPER_BODY),
    Generator(motions.generate_walking, OTHER, 900, (0, 180), UPPER_BODY),
    Generator(motions.generate_transition, OTHER, 400, ANY_VIEW, (KNEE, ANKLE)),
    Generator(motions.generate_other_lift, OTHER, 450, ANY_VIEW),
    Generator(motions.generate_other_exercise, OTHER, 2000, ANY_VIEW, (KNEE, ANKLE)),
)
CROPPED_FRACTION, DISTANT_FRACTION = 0.35, 0.12


class PoseClip(NamedTuple):
    activity: str
    """The class name in the source data set."""
    group: str
    keypoints: np.ndarray


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def load_video_keypoints(path):
    """Return MoveNet's keypoints for a video under `DATA/video`, from the cache if possible."""
    cache_path = (CACHE_DIRECTORY / path.relative_to(DATA / "video")).with_suffix(".npz")
    if not cache_path.exists():
        keypoints, times = clip_keypoints(path, SPEC, PoseTracker(MOVENET))
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(cache_path, keypoints=keypoints, times=times)
    return np.load(cache_path)["keypoints"]


def load_ucf101(is_test) -> Iterator[PoseClip]:
    directory = DATA / "video/ucf101_workout"
    for row in read_rows(directory / "index.csv"):
        if (row["split"] == "test") == is_test:
            yield PoseClip(
                row["class"], row["group"], load_video_keypoints(directory / row["path"])
            )


def load_ucf11(is_test) -> Iterator[PoseClip]:
    """Yield one UCF11 clip per group (three for walking and golf). Test groups end at g07.

    Trampoline jumping is excluded, since it is one of the model's exercises.
    """
    directory, counts = DATA / "video/ucf11", Counter()
    for row in read_rows(directory / "manifest.csv"):
        activity, group = row["label"], row["person"]
        if row["duplicate_of"] or int(row["frames"]) < 30 or activity == "trampoline_jumping":
            continue
        counts[activity, group] += 1
        max_count = 3 if activity in ("walking", "golf_swing") else 1
        if counts[activity, group] <= max_count and (group <= "g07") == is_test:
            yield PoseClip(activity, group, load_video_keypoints(directory / row["path"]))


def simulate_camera(joints, rng, yaw=ANY_VIEW, crops=()):
    """Return simulated MoveNet keypoints for 3-D `joints`."""
    points, depth = project_joints(joints, rng, rng.normal(*yaw) * choose_option(rng, 1, -1))
    crop = choose_option(rng, *crops) if crops and rng.random() < CROPPED_FRACTION else None
    is_distant = not crop and rng.random() < DISTANT_FRACTION
    return simulate_movenet(points, find_occluded_joints(points, depth), rng, crop, is_distant)


def synthesize_keypoints(generator, rng):
    joints = compute_joints(generator.function(rng), rng)
    return simulate_camera(joints, rng, generator.yaw, generator.crops)


def loop_frames(frame_count, step, min_count):
    """Return frame indices with stride `step`, reflected at the ends to reach `min_count`."""
    positions = np.arange(max(min_count, int(frame_count / step))) * step
    last = frame_count - 1
    return np.rint(last - np.abs(positions % (2 * last) - last)).astype(int)


def select_joints(archive):
    """Return the indices of the 17 joints in a data set that has one `head` for the face."""
    names = archive["joints"].tolist()
    return [names.index(name if name in names else "head") for name in JOINTS]


def load_penn_action(rng, activities, is_test, min_frames=FRAME_COUNT) -> Iterator[PoseClip]:
    """Yield the clips with simulated MoveNet errors. Short clips are looped to `min_frames`."""
    directory, archives = DATA / "pose/penn_action", {}
    for row in read_rows(directory / "manifest.csv"):
        if row["label"] not in activities or (row["split"] == "test") != is_test:
            continue
        if row["path"] not in archives:
            archives[row["path"]] = dict(np.load(directory / row["path"]))
        archive = archives[row["path"]]
        indices = loop_frames(int(row["frames"]), rng.uniform(2, 3), min_frames)
        selection = np.ix_(int(row["first_frame"]) + indices, select_joints(archive))
        points, visible = archive["keypoints"][selection][..., ::-1], archive["visible"][selection]
        points = fill_hidden_joints(points.astype(float), visible)
        if points is not None:
            radius = np.sqrt(points.var(axis=1).sum(axis=1)).mean()
            face = FACE_OFFSETS @ [(0, np.cos(yaw := rng.uniform(0, 7))), (-1, 0), (0, np.sin(yaw))]
            points[:, :5] += 1.7 * radius * face
            keypoints = simulate_movenet(points, ~visible, rng)
            yield PoseClip(row["label"], row["person"], keypoints)


def fill_hidden_joints(points, visible):
    """Interpolate each joint over time, or copy the contralateral or preceding joint.

    Returns None if the head, the shoulders or the hips are never visible.
    """
    if not (visible[:, 0].any() and visible[:, 5:7].any() and visible[:, 11:13].any()):
        return None
    frames = np.arange(len(points))
    for joint in range(len(JOINTS)):
        opposite = OPPOSITE_JOINTS[joint]
        known = np.where(visible[:, joint, None], points[:, joint], points[:, opposite])
        mask = visible[:, joint] | visible[:, opposite]
        if visible[:, joint].mean() > 0.7:
            mask = visible[:, joint]
        if mask.any():
            points[:, joint] = np.transpose(
                [np.interp(frames, frames[mask], axis[mask]) for axis in known.T]
            )
        else:
            points[:, joint] = points[:, joint - 2]
    return points


def load_prmd_joints(path):
    """Return a UI-PRMD file's joints in the skeleton's axes, and the archive."""
    archive = np.load(path)
    joints = archive["keypoints"][:, select_joints(archive)] / 1000
    up, left = np.array([0, 0, 1]), (joints[:, 11] - joints[:, 12])[0] * (1, 1, 0)
    left /= np.linalg.norm(left)
    joints = joints @ np.transpose([left, up, np.cross(left, up)])
    joints[:, :5] += FACE_OFFSETS - (0, 0.07, 0)
    return joints, archive


def load_prmd(rng, activities, is_test) -> Iterator[PoseClip]:
    """Yield each UI-PRMD file projected to a random view. The test set is p07 to p09."""
    directory = DATA / "pose/ui_prmd"
    for row in read_rows(directory / "manifest.csv"):
        if row["label"] not in activities or (row["person"] >= "p07") != is_test:
            continue
        joints, archive = load_prmd_joints(directory / row["path"])
        joints = joints[loop_frames(len(joints), archive["rate_hz"] / RATE, 0)]
        yield PoseClip(row["label"], row["person"], simulate_camera(joints, rng))
