"""The front end interface, its output type, and shared timestamp validation."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from edge_har._utils.types import Array, Floats
from edge_har.errors import BadValueError
from edge_har.results import Fault
from firmware_bridge.samples import Chunk

MAX_ERROR_PERIODS = 0.1


@dataclass(slots=True, eq=False)
class Steps(Chunk):
    """A segment of model input `(n, *spec.input.step_shape)`. `times` are the steps' starts."""

    keypoints: Array | None = None
    """The `(n, 17, 3)` of a pose model's steps. A step with no person in it has zeros."""
    faults: list[Fault | None] | None = None
    """The input fault detected at each step. None if there is none at any."""
    is_empty: list[bool] | None = None
    """For each step, whether no person was detected. None if all would be False."""


class FrontEnd(Protocol):
    """Validates input and converts it to steps. The result does not depend on the chunking."""

    keypoints: Floats | None
    """The latest (y, x, score) of 17 joints, in the input's units. None without a person."""

    @property
    def last_time(self) -> float:
        """The time of the latest input, or NaN if it had none."""

    def process(self, values: ArrayLike, times: ArrayLike | None) -> list[Steps]: ...

    def reset(self) -> None: ...


def check_time_precision(times: Array, rate: float) -> None:
    """Raise if the dtype of `times` cannot resolve a tenth of the period at `rate` Hz."""
    if times.dtype.kind != "f" or times.dtype.itemsize >= 8 or not times.size:
        return
    largest = np.abs(times).max()
    if np.isfinite(largest) and (spacing := np.spacing(largest)) > MAX_ERROR_PERIODS / rate:
        raise BadValueError(
            f"times is {times.dtype}, which resolves only {spacing:.3g} s at {largest:.4g} s; "
            "keep times in float64 from where they are read"
        )
