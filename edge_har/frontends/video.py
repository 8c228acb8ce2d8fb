"""The base of the frame and pose front ends: validates frames, and samples them by time."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from edge_har._utils.types import Array, Floats
from edge_har.errors import BadValueError
from edge_har.frontends.base import Steps, check_time_precision
from edge_har.frontends.freeze import FreezeDetector
from edge_har.results import Fault
from edge_har.spec import Spec
from edge_har.vision.sampling import FrameSampler, get_frame_rate
from edge_har.vision.skeleton import KEYPOINTS_SHAPE

_ZERO_KEYPOINTS = np.zeros(KEYPOINTS_SHAPE, np.float32)
_Row = tuple[Array, float, Floats, Fault | None, bool]
"""A step, its start time, its keypoints, its fault and whether it is empty."""


class VideoFrontEnd(ABC):
    keypoints: Floats | None = None
    last_time = math.nan
    is_empty = False
    """Whether the latest step of a pose model has no person in it."""
    has_seen_person = False
    """Whether any frame since `reset` had keypoints."""

    def __init__(self, spec: Spec) -> None:
        self._frame_rate = get_frame_rate(spec)
        self._sampler = FrameSampler(self._frame_rate)
        self.freeze_detector = FreezeDetector(self._frame_rate)
        self._delay = (spec.input.merge - 1) / self._frame_rate
        self._takes_keypoints = spec.input.takes_keypoints
        self._gap = False

    def process(self, values: ArrayLike, times: ArrayLike | None) -> list[Steps]:
        items = self._validate_input(values)
        count, rate = len(items), self._frame_rate
        seconds = [None] * count if times is None else _validate_times(times, count, rate)
        segments: list[tuple[list[_Row], bool]] = []
        for item, time in zip(items, seconds, strict=True):
            ticks, gap = ([0.0], False) if time is None else self._sampler.sample_frame(time)
            self.last_time = math.nan if time is None else time
            if gap:
                self._gap = True
                self._reset_state()
            if not ticks:
                continue
            steps = self._compute_steps(item, len(ticks))
            is_frozen = self.freeze_detector.check_frame(item, len(ticks))
            # A compressed video of an empty room repeats frames too, and has no label anyway.
            lacks_person = self._takes_keypoints and self.keypoints is None
            fault: Fault | None = "frozen" if is_frozen and not lacks_person else None
            self.has_seen_person |= self.keypoints is not None
            joints = _ZERO_KEYPOINTS if self.keypoints is None else self.keypoints
            for step, tick in zip(steps, ticks, strict=True):
                if step is not None:
                    if self._gap or not segments:
                        segments.append(([], self._gap))
                        self._gap = False
                    segments[-1][0].append((step, tick - self._delay, joints, fault, self.is_empty))
        return [self._build_segment(rows, gap, times is not None) for rows, gap in segments]

    def _build_segment(self, rows: list[_Row], gap: bool, has_times: bool) -> Steps:
        steps, starts, joints, *flags = zip(*rows, strict=True)
        keypoints = np.array(joints) if self._takes_keypoints else None
        times = np.array(starts) if has_times else None
        faults, is_empty = (list(each) if any(each) else None for each in flags)
        return Steps(np.array(steps), times, gap, keypoints, faults, is_empty)

    def reset(self) -> None:
        self._sampler.reset()
        self.freeze_detector.reset()
        self._gap, self.has_seen_person, self.last_time = False, False, math.nan
        self._reset_state()

    @abstractmethod
    def _validate_input(self, values: ArrayLike) -> Array: ...

    @abstractmethod
    def _compute_steps(self, item: Array, tick_count: int) -> list[Array | None]:
        """Return a step, or None if incomplete, for each of `tick_count` ticks on `item`."""

    @abstractmethod
    def _reset_state(self) -> None: ...


def convert_to_array(values: ArrayLike) -> Array:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise BadValueError("the frames of one push must all have the same shape") from error


def validate_frames(frames: Array) -> Array:
    """Return one or many frames as `(n, h, w, c)`. A grey frame may lack its channel axis."""
    shape = frames.shape
    if frames.ndim == 2 or (frames.ndim == 3 and shape[2] > 4):
        frames = frames[..., None]
    if frames.ndim == 3:
        frames = frames[None]
    if frames.ndim != 4 or frames.shape[3] not in (1, 3) or 0 in frames.shape[1:]:
        raise BadValueError(f"frames must be (n, h, w, 3) RGB or (n, h, w, 1) grey, not {shape}")
    if frames.dtype != np.uint8:
        raise BadValueError(f"frames must be uint8, not {frames.dtype}; pass unscaled pixels")
    return frames


def _validate_times(times: ArrayLike, count: int, rate: float) -> list[float]:
    try:
        seconds: list[float] = np.asarray(times, np.float64).reshape(count).tolist()
    except (ValueError, TypeError) as error:
        raise BadValueError(f"times must be {count} numbers in seconds, one per frame") from error
    if not all(abs(time) < 1e11 for time in seconds):
        raise BadValueError("times must be finite and below 1e11; give them in seconds")
    check_time_precision(np.asarray(times), rate)
    return seconds
