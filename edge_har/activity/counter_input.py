"""Validation of the counter's input, and the signal that is searched for cycles."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from edge_har._utils.types import Array
from edge_har.activity.cycles import BLOCK, RATE
from edge_har.errors import BadValueError
from edge_har.spec import MAX_RATE
from edge_har.vision.skeleton import (
    DETECTION_SCORE,
    KEYPOINTS_SHAPE,
    TRACKING_SCORE,
    validate_keypoints,
)

MIN_RATE = 1
MAX_CHANNELS = 64
LEAK_SECONDS, VELOCITY_GAIN = 0.7, 4.5
GRAVITY_SECONDS = 120

_BODY = [0, *range(5, 17)]
_TOP, _ARMS, _HIPS, _LEGS = [0, 5, 6], [7, 8, 9, 10], [11, 12], [13, 14, 15, 16]
_LEFT_ENDS, _RIGHT_ENDS = [9, 15], [10, 16]
_LEAK = 1 - math.exp(-1 / RATE / LEAK_SECONDS)


def validate_rate(rate: float) -> float:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise BadValueError(f"rate must be from {MIN_RATE} to {MAX_RATE} Hz, not {rate:g}")
    return float(rate)


def validate_samples(values: ArrayLike, before: tuple[int, ...] | None) -> Array:
    """Copy `values` to one row per sample or pose. `before` is the previous row shape."""
    try:
        samples = np.array(values, np.float64)
    except (ValueError, TypeError) as error:
        raise BadValueError("values must be numbers in rows of one length") from error
    if not samples.size:
        return samples.reshape(0)
    if samples.ndim > 2 or (before == KEYPOINTS_SHAPE == samples.shape):
        samples = validate_keypoints(samples)
    elif samples.ndim < 2:
        one_sample = before != (1,) if before else samples.size in (3, 6)
        samples = samples.reshape((1, -1) if one_sample else (-1, 1))
    if samples.shape[1] > MAX_CHANNELS or before not in (None, samples.shape[1:]):
        raise BadValueError(
            f"values must have a row for each sample, and the same {MAX_CHANNELS} channels or "
            f"fewer in every push, not the shape {samples.shape}"
        )
    if not np.abs(samples).max() < 1e39:
        raise BadValueError("values contains NaN or infinity; omit those samples")
    return samples


@lru_cache(16)
def compute_box_filter(first: float, samples_per_step: float) -> Array:
    """Return each sample's weight in each step of a block that starts at sample offset `first`."""
    edges = first + np.arange(BLOCK + 1)[:, None] * samples_per_step
    rows = np.arange(np.ceil(edges[-1, 0]))
    overlaps = np.minimum(edges[1:], rows + 1) - np.maximum(edges[:-1], rows)
    return np.asarray(np.maximum(overlaps, 0) / samples_per_step)


def append_magnitude(samples: Array) -> Array:
    """Return `samples` with their Euclidean norm appended, which equals gravity at rest."""
    return np.column_stack((samples, np.linalg.norm(samples, axis=1)))


class LeakyIntegrator:
    """Estimates vertical velocity by leaky integration of the acceleration's magnitude.

    A slow repetition has the acceleration of incidental motion, but a much larger displacement.
    """

    def __init__(self) -> None:
        self._speed = self._gravity = -1.0

    def __call__(self, sizes: list[float]) -> list[float]:
        if self._gravity < 0:
            self._speed = self._gravity = sizes[0]
        speeds = []
        for size in sizes:
            # Without gravity the magnitude measures only effort, and jumps when a set starts.
            self._speed += _LEAK * (min(size, 3 * self._gravity) - self._speed)
            speeds.append(VELOCITY_GAIN * self._speed)
        self._gravity += (sizes[-1] - self._gravity) * len(sizes) / RATE / GRAVITY_SECONDS
        return speeds


def forward_fill_joints(keypoints: Array, before: Array | None) -> Array:
    """Return `keypoints` with each low-score joint at its last confident position."""
    poses = np.concatenate(([np.zeros(KEYPOINTS_SHAPE) if before is None else before], keypoints))
    present = poses[..., 2].mean(axis=1, keepdims=True) >= TRACKING_SCORE
    arriving = present & ~np.roll(present, 1, axis=0)
    usable = arriving | (present & (poses[..., 2] >= DETECTION_SCORE))
    rows = np.maximum.accumulate(usable * np.arange(len(poses))[:, None])
    poses[..., :2] = poses[rows, np.arange(KEYPOINTS_SHAPE[0]), :2]
    return poses[1:]


def compute_pose_channels(keypoints: Array) -> Array:
    """Return heights, widths, lean and radius, all invariant to swapping left and right."""
    y, x = keypoints[..., 0], keypoints[..., 1]
    ranked = np.sort(y[:, _BODY], axis=1)  # MoveNet also swaps the ends of someone upside down
    top = 2 * y[:, _TOP].mean(axis=1)  # the steadiest joints, and most exercises move them
    heights = [y[:, part].mean(axis=1) for part in (_ARMS, _HIPS, _LEGS)]
    halves = [1.2 * half.mean(axis=1) for half in (ranked[:, :7], ranked[:, 7:])]
    widths = 0.25 * np.abs(x[:, _LEFT_ENDS] - x[:, _RIGHT_ENDS])
    lean = 0.4 * (x[:, _TOP].mean(axis=1) - x[:, _HIPS + _LEGS].mean(axis=1))
    radius = np.sqrt(ranked.var(axis=1) + x[:, _BODY].var(axis=1))
    return np.column_stack((top, *heights, *halves, widths, lean, radius))
