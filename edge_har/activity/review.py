"""Form analysis of a whole recording."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from edge_har._utils.files import PathLike
from edge_har._utils.types import Array
from edge_har.activity import alignment
from edge_har.activity.counter_input import validate_rate
from edge_har.activity.exercises import EXERCISE_JOINTS, STATIC_EXERCISES
from edge_har.activity.reps import Rep, find_reps
from edge_har.errors import BadValueError
from edge_har.frontends import create_front_end
from edge_har.model import Model
from edge_har.sources import is_video_source
from edge_har.sources.options import SourceOptions
from edge_har.vision.skeleton import ANGLE_ENDPOINTS, validate_keypoints

MAX_VIDEO_RATE = 60
MIN_EXERCISE_SCORE = 0.4
MIN_SCORE_OVERLAP = 0.2
"""Two recordings whose class scores intersect by less than this show different exercises."""


@dataclass(frozen=True)
class Review:
    """The result of `review_form`. Times are in seconds from the first frame."""

    reps: list[Rep]
    departures: list[alignment.Departure] | None
    """None without a reference."""
    keypoints: Array = field(repr=False)
    rate: float
    exercise: str | None
    """The label that `workout` gives the recording, or None if it recognizes no exercise."""
    joints: tuple[str, ...]
    """The joints that were measured. Empty means all."""
    scores: Array = field(repr=False)
    """The mean scores of `workout` over the repetitions, normalized without its rest class."""
    source_options: SourceOptions = field(repr=False)
    """The `open_source` options with which the recording's video was read."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "exercise": self.exercise,
            "joints": list(self.joints or ANGLE_ENDPOINTS),
            "reps": list(map(asdict, self.reps)),
            "departures": self.departures and list(map(asdict, self.departures)),
        }


def review_form(
    recording: PathLike | Array,
    reference: PathLike | Array | None = None,
    *,
    rate: float | None = None,
    tolerance: float = alignment.TOLERANCE,
    joint: str | Sequence[str] = (),
    rotate: int = 0,
) -> Review:
    """Measure each repetition's form, and find departures of `tolerance` degrees from `reference`.

    Each recording is a video file or keypoints `(n, 17, 3)`. `rate` is the frame rate of keypoints
    and of a raw video without timestamps. `joint` replaces the joints of the recognized exercise.
    `rotate` is a clockwise angle for each video.
    """
    if not 0 < tolerance < 180:
        raise BadValueError(f"tolerance must be between 0 and 180 degrees, not {tolerance}")
    joints = (joint,) if isinstance(joint, str) else tuple(joint or ())
    if unknown := [name for name in joints if name not in ANGLE_ENDPOINTS]:
        raise BadValueError(f"joint must be {', '.join(ANGLE_ENDPOINTS)}, not {unknown[0]!r}")
    options = _get_source_options(recording, rate, rotate)
    if reference is None:
        return _review_recording(recording, "the recording", options, joints)[0]
    reference_options = _get_source_options(reference, rate, rotate)
    durations = _get_duration(recording, options), _get_duration(reference, reference_options)
    alignment.check_alignment_size(*durations)
    expected, expected_angles = _review_recording(reference, "the reference", reference_options, ())
    review, angles = _review_recording(recording, "the recording", options, joints)
    overlap = np.minimum(review.scores, expected.scores).sum()
    if review.exercise != expected.exercise and overlap < MIN_SCORE_OVERLAP:
        names = [each.exercise or "another exercise" for each in (review, expected)]
        raise BadValueError(
            f"the recording shows {names[0]} but the reference shows {names[1]}; "
            "give a reference of the same exercise, filmed from the same side"
        )
    departures = alignment.find_departures(angles, expected_angles, tolerance)
    joints = review.joints or tuple(ANGLE_ENDPOINTS)
    return replace(review, departures=[d for d in departures if d.joint.endswith(joints)])


def _review_recording(
    recording: PathLike | Array, name: str, options: SourceOptions, joints: tuple[str, ...]
) -> tuple[Review, Array]:
    """Return the review of one recording without departures, and its angles for alignment."""
    if isinstance(recording, str | os.PathLike):
        name, (keypoints, rate) = str(recording), _extract_keypoints(recording, options)
    else:
        keypoints, rate = validate_keypoints(np.asarray(recording)), cast(float, options["rate"])
    if not len(keypoints) or np.isnan(angles := alignment.resample_angles(keypoints, rate)).all():
        raise BadValueError(f"no arm or leg is visible in {name}; film one whole person")
    reps = find_reps(keypoints, rate, joints)
    exercise, scores = _classify_exercise(keypoints, rate, reps)
    if not joints and (joints := EXERCISE_JOINTS.get(exercise or "", ())):
        reps = find_reps(keypoints, rate, joints)
    reps = [] if exercise in STATIC_EXERCISES else reps
    return Review(reps, None, keypoints, rate, exercise, joints, scores, options), angles


def _classify_exercise(keypoints: Array, rate: float, reps: list[Rep]) -> tuple[str | None, Array]:
    """Return `workout`'s label and mean scores for the frames in `reps` (default: all frames)."""
    model = Model.load("workout")
    spec = model.spec
    intervals = [(rep.start, rep.end) for rep in reps] or [(0, len(keypoints) / rate)]
    times = np.hstack([np.arange(start, end, 1 / spec.rate) for start, end in intervals])
    frames = keypoints.take((times * rate).astype(int), axis=0, mode="clip")
    steps = np.concatenate([run.values for run in create_front_end(spec).process(frames, None)])
    steps = steps[steps.any(axis=1)]
    # A recording shorter than a window is repeated.
    steps = np.resize(steps, (max(len(steps), spec.window), steps.shape[1]))
    scores = np.mean([window_scores for _, window_scores, _ in model.feed(steps)], axis=0)
    label = spec.labels[scores.argmax()]
    is_known = label not in spec.rest and scores.max() >= MIN_EXERCISE_SCORE
    scores = scores[np.isin(spec.labels, spec.rest, invert=True)] + 1e-6
    return (label if is_known else None), scores / scores.sum()


def _get_source_options(
    recording: PathLike | Array, rate: float | None, rotate: int
) -> SourceOptions:
    """Validate a video path or keypoints, and return the options that apply to it."""
    if not isinstance(recording, str | os.PathLike):
        if rate is None:
            raise BadValueError("keypoints have no timestamps; pass rate, in frames per second")
        return {"rate": validate_rate(rate)}
    if not (Path(recording).is_file() and is_video_source(recording)):
        raise BadValueError(f"no video file at {recording}; create one with `edge-har record`")
    from edge_har.sources.video.capture import has_timestamps

    return {"rate": None if has_timestamps(Path(recording)) else rate, "rotate": rotate}


def _get_duration(recording: PathLike | Array, options: SourceOptions) -> float:
    """Return the duration in seconds, without running MoveNet."""
    if not isinstance(recording, str | os.PathLike):
        return float(len(validate_keypoints(np.asarray(recording))) / cast(float, options["rate"]))
    from edge_har.sources.video.factory import open_video_file

    with open_video_file(recording, **options) as video:
        if video.stated_frames:
            return video.stated_frames / video.rate
        video.frame_filter = lambda _: False
        list(video)  # collects the frame times
        return video.duration


def _extract_keypoints(path: PathLike, options: SourceOptions) -> tuple[Array, float]:
    """Return a video's keypoints, resampled to a constant frame rate, and that rate."""
    from edge_har.frontends.clip import clip_keypoints

    keypoints, times = clip_keypoints(path, **options)
    if len(times) < 2:
        raise BadValueError(f"{path} has only one frame; give a video of the exercise")
    rate = validate_rate(min((len(times) - 1) / float(times[-1] - times[0]), MAX_VIDEO_RATE))
    sample_times = np.arange(times[0], times[-1] + 0.5 / rate, 1 / rate)
    return keypoints[np.interp(sample_times, times, range(len(times))).round().astype(int)], rate
