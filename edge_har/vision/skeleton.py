"""The 17 keypoints of a person, each (y, x, score)."""

import numpy as np

from edge_har._utils.types import Array
from edge_har.errors import BadValueError

JOINTS = (
    "nose",
    *(
        f"{side}_{joint}"
        for joint in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in ("left", "right")
    ),
)
KEYPOINTS_SHAPE = (len(JOINTS), 3)
MIN_JOINT_SCORE = 0.2
"""The minimum score at which a joint's position is reliable."""
DETECTION_SCORE, TRACKING_SCORE = 0.3, 0.2
"""Minimum mean scores to detect a person, and to keep tracking one. Empty scenes reach 0.2."""
ANGLE_ENDPOINTS = {
    "shoulder": ("elbow", "hip"),
    "elbow": ("shoulder", "wrist"),
    "hip": ("shoulder", "knee"),
    "knee": ("hip", "ankle"),
}
"""For each joint that has an angle, the joints at the far ends of its two segments."""
ANGLES = tuple(f"{side}_{joint}" for joint in ANGLE_ENDPOINTS for side in ("left", "right"))
ANGLE_JOINT_INDICES = np.array(
    [
        [JOINTS.index(f"{side}_{name}") for name in (joint, *endpoints)]
        for joint, endpoints in ANGLE_ENDPOINTS.items()
        for side in ("left", "right")
    ]
)


def compute_joint_angles(keypoints: Array) -> Array:
    """Return the `ANGLES` of `keypoints` in the image plane, in degrees. 180 is straight."""
    points = keypoints[..., ANGLE_JOINT_INDICES, :]
    segments = points[..., 1:, :] - points[..., :1, :]
    directions = np.degrees(np.arctan2(segments[..., 0], segments[..., 1]))
    difference = np.abs(directions[..., 0] - directions[..., 1])
    return np.asarray(np.minimum(difference, 360 - difference))


def validate_keypoints(items: Array) -> Array:
    """Return one pose or several as an array of shape `(n, 17, 3)`, or raise if invalid."""
    if items.shape[-2:] != KEYPOINTS_SHAPE or items.ndim > 3:
        raise BadValueError(f"keypoints must have the shape (n, 17, 3), not {items.shape}")
    if items.dtype.kind not in "fiu" or not (np.abs(items) < 1e9).all():
        raise BadValueError("keypoints must be finite; give a missing joint a score of 0")
    if ((items[..., 2] < 0) | (items[..., 2] > 1)).any():
        raise BadValueError("keypoints must be (y, x, score), with scores from 0 to 1")
    return items.reshape(-1, *KEYPOINTS_SHAPE)
