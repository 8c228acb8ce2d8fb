"""The form of one repetition: range of motion, symmetry and tempo."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_har._utils.types import Array
from edge_har.vision import skeleton

MEDIAN_RADIUS_SECONDS = 0.1
"""The radius of the median filter that removes MoveNet's single-frame outliers."""
MIN_VISIBLE_FRACTION = 0.8
MIN_RANGE_DEGREES = 15
LAGGING_RATIO, LAGGING_DEGREES = 0.7, 20
JOINT_SWITCH_RATIO = 1.5
"""Another joint's range must be this many times the preferred joint's to replace it."""


@dataclass(frozen=True, slots=True)
class Form:
    """The motion of one pair of joints in one repetition, in the image plane."""

    joint: str
    """`shoulder`, `elbow`, `hip` or `knee`."""
    range: float
    """The maximum minus the minimum angle in degrees, averaged over the visible sides."""
    left: float | None
    """The range of the left side, or None if it is occluded."""
    right: float | None
    symmetry: float | None
    """The smaller range divided by the larger."""
    closing: float
    """The seconds that the angle takes to fall from 90% of its range to 10%."""
    opening: float

    @property
    def lagging(self) -> str | None:
        """The joint with a clearly smaller range than the opposite side, such as `left_knee`."""
        if self.left is None or self.right is None:
            return None
        smaller, larger = sorted((self.left, self.right))
        if smaller >= min(LAGGING_RATIO * larger, larger - LAGGING_DEGREES):
            return None
        return f"{'left' if smaller == self.left else 'right'}_{self.joint}"


def compute_filtered_angles(keypoints: Array, rate: float) -> Array:
    """Return median-filtered joint angles `(n, len(ANGLES))`, with NaN where occluded."""
    is_occluded = (keypoints[:, skeleton.ANGLE_JOINT_INDICES, 2] < skeleton.MIN_JOINT_SCORE).any(2)
    angles = skeleton.compute_joint_angles(keypoints.astype(float))
    angles = interpolate_nans(np.where(is_occluded, np.nan, angles))
    radius = round(MEDIAN_RADIUS_SECONDS * rate)
    # Edge padding would preserve an outlier in the first or last frame.
    padded = np.pad(angles, ((radius, radius), (0, 0)), "reflect")
    filtered = np.median(sliding_window_view(padded, 2 * radius + 1, axis=0), axis=2)
    return np.where(is_occluded, np.nan, filtered)


def interpolate_nans(values: Array) -> Array:
    """Return `values` with NaNs interpolated per column. All-NaN columns are unchanged."""
    indices, result = np.arange(len(values)), values.copy()
    for column, is_valid in zip(result.T, ~np.isnan(values.T), strict=True):
        if is_valid.any():
            column[:] = np.interp(indices, indices[is_valid], column[is_valid])
    return result


def measure_form(
    keypoints: Array, rate: float, joints: tuple[str, ...] = (), previous_joint: str | None = None
) -> Form | None:
    """Return the form of one repetition, or None if no visible joint moves.

    It describes the first of `joints` that is visible and moves. With no `joints`, it describes
    the joint with the largest range, with a bias toward `previous_joint`.
    """
    if len(keypoints) < 3:
        return None
    angles = compute_filtered_angles(keypoints, rate)
    is_visible = np.isfinite(angles).mean(axis=0) >= MIN_VISIBLE_FRACTION
    angles = interpolate_nans(angles)
    ranges = np.where(is_visible, np.ptp(angles, axis=0), 0).round(1).reshape(-1, 2)
    names = list(skeleton.ANGLE_ENDPOINTS)
    scores = {
        name: max_range * (JOINT_SWITCH_RATIO if name == previous_joint else 1)
        for name, max_range in zip(names, ranges.max(axis=1), strict=True)
        if max_range >= MIN_RANGE_DEGREES
    }
    candidates = joints or sorted(scores, key=scores.__getitem__, reverse=True)
    if not (joint := next((name for name in candidates if name in scores), None)):
        return None
    row = names.index(joint)
    left, right = (float(ranges[row, i]) if is_visible[2 * row + i] else None for i in (0, 1))
    sides = [side for side in (left, right) if side is not None]
    symmetry = round(min(sides) / max(sides), 3) if len(sides) == 2 else None
    frame_counts = _count_transition_frames(angles[:, 2 * row + ranges[row].argmax()])
    closing, opening = (round(count / rate, 3) for count in frame_counts)
    return Form(joint, round(sum(sides) / len(sides), 1), left, right, symmetry, closing, opening)


def _count_transition_frames(angle: Array) -> tuple[float, float]:
    """Return the frames in which `angle` falls, and rises, between 10% and 90% of its range.

    The repetition is treated as periodic, so the result does not depend on its starting phase.
    """
    cycle = np.roll((angle - angle.min()) / np.ptp(angle), -int(angle.argmax()))
    cycle, min_index = np.append(cycle, 1), int(cycle.argmin())
    low, high = np.minimum(cycle[:-1], cycle[1:]), np.maximum(cycle[:-1], cycle[1:]) + 1e-9
    fractions = (high.clip(0.1, 0.9) - low.clip(0.1, 0.9)) / (high - low)
    return float(fractions[:min_index].sum()), float(fractions[min_index:].sum())
