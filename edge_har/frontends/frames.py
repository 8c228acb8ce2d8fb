"""Converts camera frames to a video model's steps: sample, crop, resize and merge."""

import numpy as np
from numpy.typing import ArrayLike

from edge_har._utils.types import Array, Floats
from edge_har.frontends.base import Steps
from edge_har.frontends.video import VideoFrontEnd, convert_to_array, validate_frames
from edge_har.spec import FrameInput, Spec
from edge_har.vision.movenet import PoseTracker, compute_body_extent
from edge_har.vision.resize import Box, fit_frame

PERSON_MARGIN = 1.35
"""Keypoints stop at the eyes, wrists and ankles, inside the body's outline."""
FOLLOW_SECONDS = 0.3
SHRINK_SECONDS = 3.0

_UINT8 = np.dtype(np.uint8)


def compute_merge_weights(count: int) -> Floats:
    """Return `count` Gaussian weights that span ±2 standard deviations and sum to 1."""
    weights = np.exp(-0.5 * np.linspace(-2, 2, count) ** 2)
    return np.asarray(weights / weights.sum(), np.float32)


class FrameFrontEnd(VideoFrontEnd):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert isinstance(spec.input, FrameInput)
        self._input, self._shape, self._rate = spec.input, spec.input.step_shape, spec.rate
        self._weights = compute_merge_weights(spec.input.merge)
        self._tracker = PoseTracker() if spec.input.person_crop else None
        can_pass_through = spec.input.merge == 1 and not spec.input.person_crop
        self._ready_shape = self._shape if can_pass_through else None
        self._pending_frames: list[Array] = []
        self._crop: tuple[float, float, float] | None = None
        """The crop's centre (y, x), and its scale in frame pixels per model pixel."""

    def process(self, values: ArrayLike, times: ArrayLike | None) -> list[Steps]:
        if (
            times is None
            and type(values) is np.ndarray
            and values.shape[1:] == self._ready_shape
            and values.dtype is _UINT8
        ):
            frozen = list(map(self.freeze_detector.check_frame, values))
            if any(frozen):
                return [Steps(values, None, faults=["frozen" if each else None for each in frozen])]
            return [Steps(values, None)]
        return super().process(values, times)

    def _validate_input(self, values: ArrayLike) -> Array:
        return validate_frames(convert_to_array(values))

    def _compute_steps(self, item: Array, tick_count: int) -> list[Array | None]:
        box = self._get_person_box(item)
        needs_resize = box or item.shape != self._shape
        frame = fit_frame(item, self._input, box) if needs_resize else item.copy()
        if len(self._weights) == 1:
            return [frame] * tick_count
        return [self._merge_frame(frame) for _ in range(tick_count)]

    def _merge_frame(self, frame: Array) -> Array | None:
        self._pending_frames.append(frame)
        if len(self._pending_frames) < len(self._weights):
            return None
        merged = self._weights @ np.reshape(self._pending_frames, (len(self._weights), -1))
        self._pending_frames = []
        return np.asarray(np.rint(merged), np.uint8).reshape(self._shape)

    def _get_person_box(self, frame: Array) -> Box | None:
        height, width, _ = self._shape
        # Merged frames share one box, so that only the person's motion blurs them.
        if self._tracker and not self._pending_frames:
            self.keypoints = self._tracker.track_person(frame)
            if self.keypoints is not None:
                self._update_crop(*compute_body_extent(self.keypoints))
        if self._crop is None:
            return None
        y, x, scale = self._crop
        return Box.from_centre(y, x, height * scale, width * scale)

    def _update_crop(self, y: float, x: float, height: float, width: float) -> None:
        """Update the crop to track the body. It shrinks slowly to keep the scale stable."""
        scale = PERSON_MARGIN * max(height / self._shape[0], width / self._shape[1])
        old_y, old_x, old_scale = self._crop or (y, x, scale)
        follow_weight = min(1, 1 / (self._rate * FOLLOW_SECONDS))
        shrink_weight = min(1, 1 / (self._rate * SHRINK_SECONDS))
        self._crop = (
            old_y + follow_weight * (y - old_y),
            old_x + follow_weight * (x - old_x),
            max(scale, old_scale + shrink_weight * (scale - old_scale)),
        )

    def _reset_state(self) -> None:
        self._pending_frames, self._crop, self.keypoints = [], None, None
        if self._tracker:
            self._tracker.reset()
