"""Recorded keypoints, and transformations with known effects. The tests import these too."""

import csv
import functools
from typing import NamedTuple

import numpy as np

from benchmarks.workouts import DATA
from edge_har.vision.skeleton import ANGLE_ENDPOINTS, JOINTS

UCF = DATA / "video/ucf101_workout"
MOVENET = DATA / "models/pretrained/movenet_single_pose_lightning_ptq.tflite"
DISTAL_JOINTS = {"shoulder": ("elbow", "wrist"), "elbow": ("wrist",), "hip": ("knee", "ankle")}


class Span(NamedTuple):
    exercise: str
    held_out: bool
    count: int
    keypoints: np.ndarray
    rate: float


@functools.cache
def load_ucfrep() -> list[Span]:
    """Return the 70 spans that UCFRep annotates. Odd-numbered groups are held out."""
    from edge_har.frontends.clip import clip_keypoints
    from edge_har.vision.movenet import PoseTracker

    tracker, spans = PoseTracker(MOVENET), []
    for row in csv.DictReader((UCF / "rep_counts.csv").read_text().splitlines()):
        keypoints, times = clip_keypoints(UCF / row["path"], tracker=tracker)
        frames = keypoints[int(row["first_frame"]) - 1 : int(row["last_frame"])]
        exercise, is_odd = row["path"].split("/")[0], int(row["path"].split("_")[2][1:]) % 2 == 1
        spans.append(Span(exercise, is_odd, int(row["count"]), frames, 1 / (times[1] - times[0])))
    return spans


def change_speed(keypoints: np.ndarray, speed: float) -> np.ndarray:
    return keypoints[np.arange(0, len(keypoints) - 0.6, speed).round().astype(int)]


def pad_with_rest(keypoints: np.ndarray, rate: float) -> np.ndarray:
    """Repeat the first and last poses for 3 s, with a jitter of 1% of the body's height."""
    rng, detected = np.random.default_rng(0), keypoints[keypoints.any(axis=(1, 2))]
    ends = np.repeat(detected[[0, -1], None], int(3 * rate), axis=1)
    ends[..., :2] += rng.normal(
        0, 0.01 * np.ptp(detected[0, :, :2], axis=0).max(), ends[..., :2].shape
    )
    return np.concatenate((ends[0], keypoints, ends[1]))


def rotate_limb(keypoints: np.ndarray, angle: str, degrees: np.ndarray) -> np.ndarray:
    """Rotate the limb distal to `angle`, such as `left_knee`, to increase it by `degrees`."""
    side, joint = angle.split("_")
    distal = DISTAL_JOINTS.get(joint, ("ankle",))
    [fixed] = set(ANGLE_ENDPOINTS[joint]) - {distal[0]}
    vertex, anchor, *limb = (JOINTS.index(f"{side}_{name}") for name in (joint, fixed, *distal))
    points = keypoints[..., 1] + 1j * keypoints[..., 0]
    offsets = points - points[:, [vertex]]
    rotations = np.sign(np.angle(offsets[:, limb[0]] * offsets[:, anchor].conj())) * np.radians(
        degrees
    )
    moved = points[:, [vertex]] + offsets[:, limb] * np.exp(1j * rotations)[:, None]
    changed = keypoints.copy()
    changed[:, limb, 0], changed[:, limb, 1] = moved.imag, moved.real
    return changed
