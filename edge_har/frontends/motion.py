"""Converts sensor samples, or any features, to a model's steps."""

import math

import numpy as np
from numpy.typing import ArrayLike

from edge_har._utils.types import Array, Floats, Times
from edge_har.errors import BadValueError
from edge_har.frontends.base import Steps, check_time_precision
from edge_har.frontends.resampling import Resampler
from edge_har.spec import Spec

_FLOAT32, _FLOAT64 = np.dtype("<f4"), np.dtype(np.float64)
_TOP_BYTES_32, _TOP_BYTES_64 = slice(3, None, 4), slice(7, None, 8)


class MotionFrontEnd:
    """Validates samples, and resamples them to the model's rate if they have timestamps."""

    keypoints: Floats | None = None

    def __init__(self, spec: Spec) -> None:
        self._shape, self._rate = spec.input.step_shape, spec.rate
        self._resampler = Resampler(spec)
        self.reset()

    def reset(self) -> None:
        # Whether the last samples had times. A switch is a gap, since the clocks are unrelated.
        self._has_times: bool | None = None

    @property
    def last_time(self) -> float:
        return self._resampler.last_time if self._has_times else math.nan

    def process(self, values: ArrayLike, times: ArrayLike | None) -> list[Steps]:
        if not (
            type(values) is np.ndarray
            and values.dtype is _FLOAT32
            and values.shape[1:] == self._shape
        ):
            values = self._validate_samples(values)
        if _has_non_finite(values, _TOP_BYTES_32):
            row = np.argmin((np.abs(values) < 2.0**127).all(axis=1))
            raise BadValueError(f"sample {row} holds NaN or infinity; leave such samples out")
        if times is None:
            had_times, self._has_times = self._has_times, False
            return [Steps(values, None, had_times is True)]
        timestamps = _validate_times(times, len(values), self._rate)
        if _has_non_finite(timestamps, _TOP_BYTES_64):
            raise BadValueError("times holds NaN or infinity; leave those samples out")
        if not len(timestamps):
            return []
        if self._has_times:
            return self._resampler.feed(values, timestamps)
        self._resampler.reset()
        segments = self._resampler.feed(values, timestamps)
        segments[0].gap, self._has_times = self._has_times is False, True
        return segments

    def _validate_samples(self, values: ArrayLike) -> Floats:
        samples, (width,) = _convert_to_numeric_array("values", values), self._shape
        if samples.ndim < 2 and (samples.size in (0, width) or width == 1):
            samples = samples.reshape(-1, width)
        if samples.shape[1:] != self._shape:
            raise BadValueError(
                f"values must have the shape (n, {width}), a row for each sample, "
                f"not {samples.shape}"
            )
        with np.errstate(over="ignore"):
            return samples.astype(_FLOAT32)


def repeat_segment(segment: Array, spec: Spec, speed: float = 1) -> Array:
    """Extend `segment` periodically at `speed` times its rate, for a window at every offset.

    A segment shorter than `spec.window / 2`, or of non-sensor input, is returned unchanged.
    """
    if not spec.input.is_sensor or len(segment) < spec.window / 2:
        return segment
    positions = np.arange(len(segment) / speed + spec.window - 1) * speed
    indices, length = np.arange(len(segment)), len(segment)
    return np.column_stack([np.interp(positions, indices, x, period=length) for x in segment.T])


def _has_non_finite(floats: Array, top_byte_slice: slice) -> bool:
    """Return whether any value is NaN, infinite or over 1e38, from its most significant byte.

    On a hop of samples, this is several times faster than np.isfinite.
    """
    top_bytes = floats.tobytes()[top_byte_slice]
    return 0x7F in top_bytes or 0xFF in top_bytes


def _validate_times(times: ArrayLike, count: int, rate: float) -> Times:
    if type(times) is np.ndarray and times.dtype is _FLOAT64 and times.shape == (count,):
        return times
    timestamps = _convert_to_numeric_array("times", times)
    if timestamps.ndim > 1 or timestamps.size != count:
        raise BadValueError(
            f"times must have the shape ({count},), one for each sample, not {timestamps.shape}"
        )
    check_time_precision(timestamps, rate)
    return timestamps.astype(np.float64, copy=False).reshape(count)


def _convert_to_numeric_array(name: str, argument: ArrayLike) -> Array:
    try:
        array = np.asarray(argument)
    except ValueError as error:
        raise BadValueError(f"{name} must be numbers in rows of one length") from error
    if array.dtype.kind not in "fiub":
        raise BadValueError(f"{name} must be real numbers, not {array.dtype.name}")
    return array
