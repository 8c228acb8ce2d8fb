"""Dynamic time warping of joint angles to a reference, and detection of deviations from it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edge_har._utils.types import Array
from edge_har.activity.form import compute_filtered_angles, interpolate_nans
from edge_har.errors import BadValueError
from edge_har.vision.skeleton import ANGLES

RATE = 20
TOLERANCE = 25.0
MIN_SECONDS, MIN_EXCEEDING_SECONDS, HYSTERESIS = 0.45, 0.3, 0.7
"""A departure exceeds `HYSTERESIS` × tolerance for `MIN_SECONDS`, and the tolerance for
`MIN_EXCEEDING_SECONDS`. MoveNet's outliers and left-right swaps are slightly shorter."""
MAX_FRAME_PAIRS = 200_000_000
# Costs are in degrees per frame. `MAX_COST` keeps one departing joint from distorting the path.
OCCLUSION_COST, MAX_COST, WARP_COST = 15, 30, 8
JUMP_SECONDS = 0.25
"""A jump within the reference, such as to its start, costs as much as a mismatch this long."""
JUMP = 3
"""The transition code of a jump. Codes 0 to 2 advance the reference by that many frames."""


@dataclass(frozen=True, slots=True)
class Departure:
    """An interval in which one joint's angle differs from the reference's."""

    joint: str
    """The joint's name, such as `left_elbow`."""
    start: float
    end: float
    degrees: float
    """The median difference. It is positive if the angle is larger than the reference's."""
    reference_time: float
    """The time in the reference that is aligned with `start`."""


def resample_angles(keypoints: Array, rate: float) -> Array:
    """Return the filtered joint angles of `keypoints`, resampled from `rate` to `RATE`."""
    indices, positions = np.arange(len(keypoints)), np.arange(0, len(keypoints), rate / RATE)
    angles = compute_filtered_angles(keypoints, rate)
    return np.transpose([np.interp(positions, indices, angle) for angle in angles.T])


def find_departures(angles: Array, reference: Array, tolerance: float) -> list[Departure]:
    """Return the deviations of `angles` from `reference`, both at `RATE`, by start time."""
    path = align_frames(angles, reference)
    differences = angles - reference[path]
    interpolated = np.nan_to_num(interpolate_nans(differences))
    all_signs = np.sign(interpolated) * (np.abs(interpolated) > HYSTERESIS * tolerance)
    departures = []
    for joint, difference, signs in zip(ANGLES, differences.T, all_signs.T, strict=True):
        for start, end in pairwise(np.flatnonzero(np.diff(signs, prepend=0, append=0))):
            frames = start + np.flatnonzero(np.abs(difference[start:end]) > tolerance)
            if end - start >= MIN_SECONDS * RATE and len(frames) >= MIN_EXCEEDING_SECONDS * RATE:
                degrees = round(float(np.median(difference[frames])), 1)
                interval = int(frames[0]) / RATE, int(frames[-1] + 1) / RATE
                departures.append(Departure(joint, *interval, degrees, int(path[frames[0]]) / RATE))
    return sorted(departures, key=lambda departure: departure.start)


def check_alignment_size(recording_seconds: float, reference_seconds: float) -> None:
    """Raise if aligning recordings of these durations would exceed `MAX_FRAME_PAIRS`."""
    if recording_seconds * reference_seconds * RATE**2 > MAX_FRAME_PAIRS:
        raise BadValueError(
            f"the recording ({recording_seconds:.0f} s) and the reference "
            f"({reference_seconds:.0f} s) are too long to align; trim them until the product of "
            f"their durations is at most {MAX_FRAME_PAIRS // RATE**2:,} s²"
        )


def align_frames(angles: Array, reference: Array) -> Array:
    """Return the index in `reference` of each frame, by dynamic time warping with jumps.

    Jumps allow different starting phases and different numbers of repetitions.
    """
    check_alignment_size(len(angles) / RATE, len(reference) / RATE)
    deviation = np.nanmean(np.abs(reference - np.ma.masked_invalid(reference).mean(axis=0).data))
    jump_cost = JUMP_SECONDS * RATE * deviation
    transitions = np.zeros((len(angles), len(reference)), np.int8)
    jump_origins = np.zeros(len(angles), int)
    totals, candidates = np.zeros(len(reference)), np.full((JUMP + 1, len(reference)), np.inf)
    for frame, pose in enumerate(angles):
        jump_origins[frame] = totals.argmin()
        candidates[0], candidates[1, 1:] = totals + WARP_COST, totals[:-1]
        candidates[2, 2:], candidates[JUMP] = totals[:-2] + WARP_COST, totals.min() + jump_cost
        transitions[frame] = candidates.argmin(axis=0)
        costs = np.nan_to_num(np.abs(reference - pose).clip(max=MAX_COST), nan=OCCLUSION_COST)
        totals = candidates.min(axis=0) + costs.mean(axis=1)
    path, index = np.zeros(len(angles), int), int(totals.argmin())
    for frame in reversed(range(len(angles))):
        path[frame], transition = index, int(transitions[frame, index])
        index = int(jump_origins[frame]) if transition == JUMP else index - transition
    return path
