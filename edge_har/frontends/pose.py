"""Converts frames or keypoints to a pose model's steps. A step with no person is all zeros."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edge_har._utils.types import Array, Floats
from edge_har.errors import BadValueError
from edge_har.frontends.video import VideoFrontEnd, convert_to_array, validate_frames
from edge_har.spec import PoseInput, Spec
from edge_har.vision import skeleton
from edge_har.vision.movenet import PoseTracker, compute_mean_score
from edge_har.vision.skeleton import KEYPOINTS_SHAPE, TRACKING_SCORE, validate_keypoints

HOLD_SECONDS = 0.5
"""How long the last pose is repeated when MoveNet misses the person."""

_CHEN_ANGLES = [index for index, name in enumerate(skeleton.ANGLES) if not name.endswith("hip")]


class BodyPosition(NamedTuple):
    """A body's centre and RMS radius."""

    y: float
    x: float
    radius: float


def compute_body_position(keypoints: Array) -> BodyPosition:
    """Return the centre and radius, with each joint weighted by its score."""
    joints = keypoints.tolist()
    total = sum(score for _, _, score in joints)
    mid_y = sum(y * score for y, _, score in joints) / total
    mid_x = sum(x * score for _, x, score in joints) / total
    spread = sum(((y - mid_y) ** 2 + (x - mid_x) ** 2) * score for y, x, score in joints)
    return BodyPosition(mid_y, mid_x, math.sqrt(spread / total) or 1)


def normalize_keypoints(keypoints: Array, position: BodyPosition | None = None) -> Floats:
    """Return 17 × (y, x, score), scaled to a centre of zero and a radius of one."""
    mid_y, mid_x, radius = position or compute_body_position(keypoints)
    rows = [((y - mid_y) / radius, (x - mid_x) / radius, s) for y, x, s in keypoints.tolist()]
    return np.array(rows, np.float32).reshape(-1)


def compute_body_motion(before: BodyPosition, now: BodyPosition, tick_count: int) -> list[float]:
    """Return the body's motion per tick: its shift in radii and the log of its scale change."""
    shift = (now.y - before.y) / now.radius, (now.x - before.x) / now.radius
    changes = (*shift, math.log(now.radius / before.radius))
    return [max(-1, min(1, change / tick_count)) for change in changes]


def compute_chen_features(keypoints: Array) -> Floats:
    """Return centred neck and wrist y, then shoulder, elbow and knee angles / π, left first."""
    y = normalize_keypoints(keypoints)[::3].tolist()
    angles = skeleton.compute_joint_angles(keypoints)[_CHEN_ANGLES] / 180
    return np.array([(y[5] + y[6]) / 2, y[9], y[10], *angles.tolist()], np.float32)


class PoseFrontEnd(VideoFrontEnd):
    """Accepts frames, or keypoints `(n, 17, 3)` as (y, x, score) with y and x in one unit."""

    is_empty = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert isinstance(spec.input, PoseInput)
        self._features = spec.input.features
        self._zero_step = np.zeros(spec.input.step_shape, np.float32)
        self._max_missed_ticks = HOLD_SECONDS * spec.rate
        self._tracker: PoseTracker | None = None  # keypoints need no MoveNet
        self._position: BodyPosition | None = None
        self._last_pose: Floats = self._zero_step
        self._missed_ticks = 0

    def _validate_input(self, values: ArrayLike) -> Array:
        items = convert_to_array(values)
        if items.ndim > 3 or items.shape[-2:] != KEYPOINTS_SHAPE:
            if items.dtype != np.uint8 and items.ndim < 4:
                raise BadValueError(f"give keypoints (n, 17, 3) or uint8 frames, not {items.shape}")
            return validate_frames(items)
        return validate_keypoints(items)

    def _compute_steps(self, item: Array, tick_count: int) -> list[Array | None]:
        if item.ndim == 3:
            self._tracker = self._tracker or PoseTracker()
            self.keypoints = self._tracker.track_person(item)
        else:
            is_visible = compute_mean_score(item) >= TRACKING_SCORE
            self.keypoints = item.astype(np.float32) if is_visible else None
        if self.keypoints is None:
            self._missed_ticks, self._position = self._missed_ticks + tick_count, None
            self.is_empty |= self._missed_ticks > self._max_missed_ticks
            return [self._zero_step if self.is_empty else self._last_pose] * tick_count
        self._missed_ticks, self.is_empty = 0, False
        if self._features == "moving":
            return [self._compute_motion_features(self.keypoints, tick_count)] * tick_count
        compute = compute_chen_features if self._features == "chen" else normalize_keypoints
        self._last_pose = compute(self.keypoints)
        return [self._last_pose] * tick_count

    def _compute_motion_features(self, keypoints: Floats, tick_count: int) -> Floats:
        before, self._position = self._position, compute_body_position(keypoints)
        self._last_pose = self._zero_step.copy()
        self._last_pose[:-3] = normalize_keypoints(keypoints, self._position)
        step = self._last_pose.copy()
        step[-3:] = compute_body_motion(before or self._position, self._position, tick_count)
        return step

    def _reset_state(self) -> None:
        self._last_pose, self._missed_ticks, self.is_empty = self._zero_step, 0, True
        self._position = self.keypoints = None
        if self._tracker:
            self._tracker.reset()
