"""Tracking the exercising person from frame to frame."""

from dataclasses import dataclass

from edge_har._utils.files import PathLike
from edge_har._utils.types import Array, Floats
from edge_har.vision.movenet.estimator import PoseEstimator, compute_body_extent, compute_mean_score
from edge_har.vision.movenet.motion_map import MotionMap
from edge_har.vision.resize import Box, compute_fit_box
from edge_har.vision.skeleton import DETECTION_SCORE, MIN_JOINT_SCORE, TRACKING_SCORE


@dataclass(frozen=True)
class TrackerConfig:
    """The tracker's thresholds. Motion is a `MotionMap` value, and the peak is its maximum."""

    max_uncertain_frames: int = 25  # in a row, with a mean score below DETECTION_SCORE
    crop_margin: float = 1.5  # crop side / body size
    lock_motion: float = 4.0  # summed motion (a few reps) after which the person is never switched
    search_interval_frames: int = 2
    min_peak_motion: float = 0.08  # a lower peak is not an exercising person
    min_peak_ratio: float = 4.0  # peak / tracked person's motion, to search for a candidate
    min_motion_ratio: float = 2.0  # candidate's motion / tracked person's motion
    min_peak_fraction: float = 0.2  # candidate's motion / peak
    min_size_ratio: float = 0.5  # candidate's size / tracked person's size
    fixed_crop_frames: int = 8  # after a switch, so that the crop excludes the previous person


class PoseTracker:
    """Crops around the last pose, so that a distant person still fills the network's input.

    MoveNet is biased toward an upright person who faces the camera. The tracker therefore
    switches from a stationary person to a moving person.
    """

    config = TrackerConfig()

    def __init__(self, model: PathLike | None = None) -> None:
        self._estimator = PoseEstimator(model)
        self.reset()

    def reset(self) -> None:
        self._crop: Box | None = None
        self._fixed_crops: list[Box] = []
        self._uncertain_frames_left = self._frame_count = 0
        self._motion_map, self._total_motion = MotionMap(), 0.0

    def track_person(self, frame: Array) -> Floats | None:
        """Return each joint's (y, x, score) in the pixels of the RGB `frame`, or None."""
        config, crop = self.config, self._fixed_crops.pop() if self._fixed_crops else self._crop
        person = self._detect_person(frame, crop or compute_fit_box(frame, 1, 1, "pad"))
        self._frame_count += 1
        if person is not None and self._total_motion > config.lock_motion:
            return person
        self._motion_map.add_frame(frame)
        if person is None:
            self._total_motion = 0
            return None
        motion, peak = self._motion_map.get_motion_at(person), self._motion_map.max_motion
        self._total_motion += motion
        is_due = self._frame_count % config.search_interval_frames == 0
        if is_due and peak > max(config.min_peak_motion, config.min_peak_ratio * motion):
            min_motion = max(config.min_motion_ratio * motion, config.min_peak_fraction * peak)
            return self._switch_to_moving_person(person, frame, min_motion)
        return person

    def _switch_to_moving_person(self, person: Floats, frame: Array, min_motion: float) -> Floats:
        """Return the pose at the motion peak, or `person` if below `min_motion` or too small."""
        box, previous = self._motion_map.get_motion_box(), (self._crop, self._uncertain_frames_left)
        self._uncertain_frames_left = 0
        candidate = self._detect_person(frame, box)
        if (
            candidate is None
            or self._motion_map.get_motion_at(candidate) <= min_motion
            or _compute_size(candidate) <= self.config.min_size_ratio * _compute_size(person)
        ):
            self._crop, self._uncertain_frames_left = previous
            return person
        self._total_motion, self._fixed_crops = 0, [box] * self.config.fixed_crop_frames
        return candidate

    def _detect_person(self, frame: Array, box: Box) -> Floats | None:
        """Return the pose in `box`, or None below the score thresholds. Update the next crop."""
        keypoints, self._crop = self._estimator.estimate_pose(frame, box), None
        score = compute_mean_score(keypoints)
        self._uncertain_frames_left -= 1
        if score >= DETECTION_SCORE:
            self._uncertain_frames_left = self.config.max_uncertain_frames
        if score < TRACKING_SCORE or self._uncertain_frames_left <= 0:
            return None
        y, x, height, width = compute_body_extent(keypoints)
        side = self.config.crop_margin * max(height, width)
        if _has_torso(keypoints) and side < max(frame.shape):
            self._crop = Box.from_centre(y, x, side, side)
        return keypoints


def _compute_size(keypoints: Array) -> float:
    return max(compute_body_extent(keypoints)[2:])


def _has_torso(keypoints: Array) -> bool:
    scores = keypoints[:, 2].tolist()
    shoulders, hips = scores[5:7], scores[11:13]
    return bool(max(shoulders) >= MIN_JOINT_SCORE and max(hips) >= MIN_JOINT_SCORE)
