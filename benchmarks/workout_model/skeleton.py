"""A procedural 3-D skeleton: from segment angles to the 17 joint positions, in metres.

The axes are x to the person's left, y up and z forward. A pose is a `(10, 2)` array of degrees.
Row `TRUNK` is (pitch, roll) and row `HEAD` is (head pitch, shoulder twist). Each limb segment has
a left and a right row of (sagittal, lateral) angles from straight down, so (90, 0) points forward
and (0, 90) points outward, independent of trunk orientation.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

TRUNK, HEAD = 0, 1
ARMS, LEGS = slice(2, 6), slice(6, 10)
LEFT_ARM, RIGHT_ARM, LEFT_LEG, RIGHT_LEG = [2, 4], [3, 5], [6, 8], [7, 9]
WRISTS, HIPS, ANKLES = slice(9, 11), slice(11, 13), slice(15, 17)
SEGMENT_LENGTHS = np.array([0.29, 0.25, 0.41, 0.40])
"""Upper arm, forearm, thigh and shin."""
FACE_OFFSETS = np.array(
    [
        (0, 0, 0.1),
        (0.033, 0.035, 0.08),
        (-0.033, 0.035, 0.08),
        (0.075, 0.015, 0),
        (-0.075, 0.015, 0),
    ]
)


class Motion(NamedTuple):
    poses: np.ndarray
    anchor: slice = ANKLES
    """The joints that do not move. Unless they are the wrists, the lowest joint is on the floor."""
    jump_height: np.ndarray | float = 0
    speed: np.ndarray | float = 0
    """The forward speed, in metres per frame."""
    heading: np.ndarray | float = 0


def make_pose(trunk=0, arm=0, forearm=None, thigh=0, shin=None):
    """Return a symmetric pose. Each argument is a sagittal angle or a pair of angles.

    `forearm` and `shin` default to a straight limb.
    """
    limbs = arm, arm if forearm is None else forearm, thigh, thigh if shin is None else shin
    rows = [trunk, 0, *(limb for limb in limbs for _ in range(2))]
    return np.array([row if np.ndim(row) else (row, 0) for row in rows], float)


def replace_rows(pose, rows, source):
    """Return a copy of `pose` with `rows` copied from `source`."""
    result = pose.copy()
    result[rows] = source[rows]
    return result


def mirror_pose(pose):
    mirrored = pose[[0, 1, 3, 2, 5, 4, 7, 6, 9, 8]]
    mirrored[:2, 1] *= -1
    return mirrored


def compute_joints(motion, rng):
    """Return the joints `(frames, 17, 3)` of a body with random proportions."""
    poses = np.radians(motion.poses)
    (pitch, roll), (head_pitch, twist) = poses[:, TRUNK].T, poses[:, HEAD].T
    trunk = Rotation.from_euler("XZY", np.column_stack([pitch, roll, twist]))
    head_yaw = np.full_like(pitch, rng.normal(0, 0.4))
    head = trunk * Rotation.from_euler("XY", np.column_stack([head_pitch, head_yaw]))
    scales = np.exp(rng.normal(0, 0.07, 9))
    sides = np.array([[1, 0, 0], [-1, 0, 0]])

    sagittal, lateral = poses[:, 2:, 0], poses[:, 2:, 1]
    directions = np.stack(
        [
            np.sin(lateral) * np.tile([1, -1], 4),
            -np.cos(lateral) * np.cos(sagittal),
            np.cos(lateral) * np.sin(sagittal),
        ],
        axis=-1,
    )
    segments = directions * np.repeat(SEGMENT_LENGTHS * scales[:4], 2)[:, None]
    upper_arms, forearms, thighs, shins = np.split(segments, 4, axis=1)
    neck = trunk.apply([0, 0.5 * scales[4], 0])[:, None]
    shoulders = neck + 0.175 * scales[5] * sides @ trunk.inv().as_matrix()
    face = neck + (FACE_OFFSETS * scales[6] + (0, 0.19 * scales[7], 0.03)) @ head.inv().as_matrix()
    hips = np.zeros_like(shoulders) + 0.105 * scales[8] * sides
    elbows, knees = shoulders + upper_arms, hips + thighs
    joints = np.hstack([face, shoulders, elbows, elbows + forearms, hips, knees, knees + shins])

    joints -= joints[:, motion.anchor].mean(axis=1, keepdims=True)
    if motion.anchor != WRISTS:
        joints[..., 1] -= (joints[..., 1].min(axis=1) - motion.jump_height)[:, None]
    heading = Rotation.from_rotvec(np.outer(motion.heading + 0 * pitch, (0, 1, 0)), degrees=True)
    path = np.cumsum(heading.apply(np.outer(motion.speed + 0 * pitch, (0, 0, 1))), axis=0)
    return joints @ heading.inv().as_matrix() + path[:, None]
