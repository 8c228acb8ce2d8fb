"""The live repetition counter, for an accelerometer or for keypoints."""

import math
from collections import deque
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from edge_har._utils.types import Array
from edge_har.activity.counter_input import (
    LeakyIntegrator,
    append_magnitude,
    compute_box_filter,
    compute_pose_channels,
    forward_fill_joints,
    validate_rate,
    validate_samples,
)
from edge_har.activity.cycle_detector import SETTLING_TIME, CycleDetector, Thresholds
from edge_har.activity.cycles import BLOCK, HISTORY, LENGTHS, RATE, Cycle
from edge_har.activity.form import Form, measure_form
from edge_har.activity.gait import StrideClassifier
from edge_har.vision.skeleton import KEYPOINTS_SHAPE

# Slow lifts accelerate little, and fidgets take about 2 s. Keypoints jitter quickly.
MOTION = Thresholds(
    {1: 0.04, 2: 0.1, 3.5: 0.024, 7: 0.013},
    drift=0.41,
    chance_distance=0.53,
    evidence=1.5,
    timeout=1,
    max_distance=0.56,
)
POSE = Thresholds(
    {0.4: 0.15, 1.2: 0.06},
    drift=0.35,
    chance_distance=0.7,
    evidence=0.5,
    timeout=0.5,
    max_distance=0.66,
)
CADENCE_REPS = 8


@dataclass(frozen=True, slots=True)
class Rep:
    """One repetition. Times are in seconds from the counter's first sample."""

    number: int
    """From 1 in each set. A set ends with a pause or a change of motion."""
    start: float
    end: float
    cadence: float
    """Repetitions a minute, over the last few."""
    form: Form | None
    """None unless keypoints show a moving joint."""


class RepCounter:
    """Counts reps in uniformly sampled `(n, channels)` values or `(n, 17, 3)` keypoints.

    counter = RepCounter(50)
    for samples in sensor:
        for rep in counter.push(samples):
            print(rep.number)
    """

    def __init__(self, rate: float) -> None:
        self.count = 0
        """Repetitions so far, in all sets."""
        self.joints: tuple[str, ...] = ()
        """The joints on which form is measured, such as `knee`. Empty means any."""
        self._rate = validate_rate(rate)
        self._reset_state()

    def push(self, values: ArrayLike) -> list[Rep]:
        """Return the reps confirmed by `values`. A set's first two or three are batched."""
        samples = validate_samples(values, self._samples[-1].shape[1:] if self._samples else None)
        if not len(samples):
            return []
        if samples.shape[1:] == KEYPOINTS_SHAPE:
            samples = forward_fill_joints(samples, self._samples[-1][-1] if self._samples else None)
        self._samples.append(samples)
        self._received += len(samples)
        return self._process_blocks(int(self._received * RATE / self._rate + 1e-6))

    def finish(self) -> list[Rep]:
        """End the input, and return the last repetition if it was not yet confirmed."""
        steps = self._received * RATE / self._rate + SETTLING_TIME * LENGTHS[-1] + 2 * BLOCK
        reps = self._process_blocks(int(steps)) if self._received else []
        self._reset_state()
        return reps

    def _reset_state(self) -> None:
        self._samples: list[Array] = []
        self._received = self._steps = 0
        self._detector: CycleDetector | None = None
        self._integrator = LeakyIntegrator()
        self._begin_set(0.0)

    def _process_blocks(self, steps: int) -> list[Rep]:
        if steps < self._steps + BLOCK:
            return []
        samples, reps = np.concatenate(self._samples), []
        is_pose = samples.shape[1:] == KEYPOINTS_SHAPE
        unread = min(int(self._steps * self._rate / RATE), self._received - 1)
        new_samples = samples[unread - self._received :]
        signal = compute_pose_channels(new_samples) if is_pose else append_magnitude(new_samples)
        while self._steps + BLOCK <= steps:
            first, part = divmod(self._steps * self._rate / RATE, 1)
            weights = compute_box_filter(part, self._rate / RATE)
            rows = np.arange(weights.shape[1]) + (int(first) - unread)
            covered = signal.take(rows, axis=0, mode="clip")  # the last sample is held
            block = np.einsum("bs,sc->bc", weights, covered)  # `@` would load more of BLAS
            sizes = block[:, -1].tolist()
            if is_pose:
                block = block[:, :-1]
            else:
                block[:, -1] = self._integrator(sizes)
            self._detector = self._detector or CycleDetector(block[0], POSE if is_pose else MOTION)
            cycles, new_set = self._detector.add_block(block, sum(sizes) / BLOCK)
            self._steps += BLOCK
            if cycles and new_set:
                self._begin_set(max(cycles[0].start / RATE, self._boundaries[-1]))
            for cycle in cycles:
                reps += self._make_reps(cycle, samples)
        self._samples = [samples[-math.ceil((HISTORY + LENGTHS[-1]) * self._rate / RATE) :]]
        return reps

    def _begin_set(self, time: float) -> None:
        self._boundaries = deque(
            [time], CADENCE_REPS + 1
        )  # the set's start, then each repetition's end
        self._number, self._strides = 0, StrideClassifier()
        self._joint: str | None = None

    def _make_reps(self, cycle: Cycle, recent: Array) -> list[Rep]:
        start = max(cycle.start / RATE, self._boundaries[-1])
        end = min(cycle.end / RATE, self._received / self._rate)
        if end <= start:
            return []
        dropped = self._received - len(recent)
        first, last = (max(round(time * self._rate) - dropped, 0) for time in (start, end))
        samples = recent[first:last]
        form = (
            measure_form(samples, self._rate, self.joints, self._joint)
            if samples.shape[1:] == KEYPOINTS_SHAPE
            else None
        )
        self._joint = form.joint if form else self._joint
        middle = [(start + end) / 2] if self._strides.is_stride(samples, self._rate) else []
        reps = []
        for since, until in pairwise([start, *middle, end]):
            self._boundaries.append(until)
            self._number, self.count = self._number + 1, self.count + 1
            reps.append(Rep(self._number, since, until, self._compute_cadence(), form))
        return reps

    def _compute_cadence(self) -> float:
        """Return the recent cadence, excluding intervals with a pause or a missed step."""
        intervals = sorted(later - earlier for earlier, later in pairwise(self._boundaries))
        steady = [each for each in intervals if each < 1.5 * intervals[len(intervals) // 2]]
        return 60 * len(steady) / sum(steady)


def find_reps(values: ArrayLike, rate: float, joints: tuple[str, ...] = ()) -> list[Rep]:
    """Run `RepCounter` over a whole recording, and return the detected repetitions."""
    counter = RepCounter(rate)
    counter.joints = joints
    return counter.push(values) + counter.finish()


def count_reps(values: ArrayLike, rate: float) -> int:
    """Return the number of repetitions in samples `(n, channels)` or keypoints `(n, 17, 3)`."""
    return len(find_reps(values, rate))
