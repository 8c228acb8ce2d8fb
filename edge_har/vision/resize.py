"""Resizing a box of a frame to a model's input size."""

from typing import NamedTuple

import cv2
import numpy as np

from edge_har._utils.types import Array
from edge_har.spec import INTERPOLATIONS, FrameInput

_CV2_FLAGS = {name: getattr(cv2, f"INTER_{name.upper()}") for name in INTERPOLATIONS}


class Box(NamedTuple):
    """A rectangle in a frame, in pixels. It may extend beyond the edges."""

    top: int
    left: int
    height: int
    width: int

    @classmethod
    def from_centre(cls, y: float, x: float, height: float, width: float) -> "Box":
        rows, columns = max(1, round(height)), max(1, round(width))
        return cls(round(y - rows / 2), round(x - columns / 2), rows, columns)


def compute_fit_box(frame: Array, height: int, width: int, mode: str) -> Box:
    """Return the box that stretches, crops or pads `frame` to `height` by `width`."""
    rows, columns = frame.shape[:2]
    if mode == "stretch":
        return Box(0, 0, rows, columns)
    scale = (min if mode == "crop" else max)(rows / height, columns / width)
    return Box.from_centre(rows / 2, columns / 2, height * scale, width * scale)


def fit_frame(frame: Array, input_spec: FrameInput, box: Box | None = None) -> Array:
    """Return `frame`, or its `box`, resized for `input_spec`. The operation is idempotent."""
    image = np.empty(input_spec.step_shape, np.uint8)
    box = box or compute_fit_box(frame, input_spec.height, input_spec.width, input_spec.resize)
    resize_box(image, frame, box, input_spec.interpolation)
    return image


def resize_box(out: Array, frame: Array, box: Box, interpolation: str = "linear") -> None:
    """Resize `box` of `frame` into `out`, converting channels and padding with black."""
    rows, out_rows = _compute_overlap(box.top, box.height, frame.shape[0], out.shape[0])
    columns, out_columns = _compute_overlap(box.left, box.width, frame.shape[1], out.shape[1])
    region, target = frame[rows, columns], out[out_rows, out_columns]
    if target.shape != out.shape or not region.size:
        out.fill(0)
    if not (region.size and target.size):
        return
    # OpenCV would copy a whole `bgr[..., ::-1]` view, so resize the underlying array.
    is_bgr = region.strides[2] < 0
    size, method = (target.shape[1], target.shape[0]), _CV2_FLAGS[interpolation]
    resized = cv2.resize(region[..., ::-1] if is_bgr else region, size, interpolation=method)
    if resized.ndim == 3 and out.shape[2] == 1:
        resized = cv2.cvtColor(resized, cv2.COLOR_BGR2GRAY if is_bgr else cv2.COLOR_RGB2GRAY)
    elif resized.ndim == 3 and is_bgr:
        resized = cv2.cvtColor(resized, cv2.COLOR_BGR2RGB)
    target[:] = resized if resized.ndim == 3 else resized[..., None]


def _compute_overlap(start: int, length: int, limit: int, size: int) -> tuple[slice, slice]:
    """Return, for one axis, the box's slice of the frame and the matching slice of the output."""
    low = max(start, 0)
    high = max(low, min(start + length, limit))
    scale = size / length
    return slice(low, high), slice(round((low - start) * scale), round((high - start) * scale))
