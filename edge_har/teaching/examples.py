"""Extracting embeddings and scores from labelled recordings."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from edge_har._utils.archives import translate_read_errors
from edge_har._utils.types import Array, Floats
from edge_har.datasets import Clip, load_segments
from edge_har.errors import EdgeHarError
from edge_har.frontends.motion import repeat_segment
from edge_har.model import Model
from edge_har.model.file import read_arrays
from edge_har.model.head import EXAMPLES_ARRAYS, ArrayGroup
from edge_har.sources import is_video_source
from edge_har.sources.options import SourceOptions

log = logging.getLogger(__name__)

MIN_SECONDS = 15
MAX_EXAMPLES_PER_LABEL = 64
MIN_DETECTED_FRACTION = 0.5  # of a pose window's frames that must show a person
SPEED_FACTORS = (1, 0.8, 1.25)
"""Augmentation: a sensor recording is resampled at each speed, as later sets vary in tempo."""


@dataclass(eq=False)
class Examples(ArrayGroup):
    """The examples of all previous `teach` calls. Only the next call reads them."""

    STORED_ARRAYS = EXAMPLES_ARRAYS
    embeddings: Floats
    scores: Floats
    truth: Floats
    """The one-hot label of each row."""


def load_examples(model: Model, path: Path) -> dict[str, list[Floats]]:
    """Return the feature rows that the model file stores, by label."""
    with translate_read_errors(path):
        if not (stored := Examples.from_stored_arrays(read_arrays(path), model.sizes)):
            return {}
    rows, y = np.hstack([stored.embeddings, stored.scores]), stored.truth.argmax(axis=1)
    return {label: list(rows[y == index]) for index, label in enumerate(model.spec.labels)}


def extract_examples(
    model: Model, clips: Sequence[Clip], **options: Unpack[SourceOptions]
) -> tuple[dict[str, list[Floats]], dict[str, float]]:
    """Return a uniform sample of feature rows, and the usable duration in seconds, by label."""
    spec, clips_by_index = model.spec, dict(enumerate(clips))
    rows: dict[str, list[Floats]] = {str(clip.label): [] for clip in clips}
    seconds, unusable_count = dict.fromkeys(rows, 0.0), 0
    if spec.input.spread and is_video_source(clips[0].path):
        # `classify` will spread one window over a clip, and `run` will not, so learn both.
        for index, (window,) in load_segments(clips_by_index, spec, **options):
            rows[str(clips[index].label)] += compute_feature_rows(model, window)
        spec = spec.replace_spread(False)
    speeds = SPEED_FACTORS if spec.input.is_sensor else SPEED_FACTORS[:1]
    for index, segments in load_segments(clips_by_index, spec, **options):
        label, clip_rows = str(clips[index].label), []
        for segment in segments:
            variants = (repeat_segment(segment, spec, speed) for speed in speeds)
            if features := [
                row for steps in variants for row in compute_feature_rows(model, steps)
            ]:
                clip_rows += features
                seconds[label] += len(segment) / spec.rate
        rows[label] += subsample_rows(clip_rows)
        unusable_count += not clip_rows

    for label, features in rows.items():
        if not np.isfinite(features).all():
            raise EdgeHarError(f"the model overflows on {label}; check the recordings' units")
    if empty := ", ".join(label for label, features in rows.items() if not features):
        raise EdgeHarError(f"{empty} is too short, or shows no person; record about 30 s of it")
    if unusable_count:
        log.warning("left out %d recordings that are too short, or show no person", unusable_count)
    if short := ", ".join(label for label in rows if seconds[label] < MIN_SECONDS):
        log.warning("there is less than %d s of %s; 30 s is recommended", MIN_SECONDS, short)
    return {label: subsample_rows(features) for label, features in rows.items()}, seconds


def subsample_rows(rows: list[Floats]) -> list[Floats]:
    indices = np.linspace(0, len(rows) - 1, min(len(rows), MAX_EXAMPLES_PER_LABEL))
    return [rows[round(index)] for index in indices]


def compute_feature_rows(model: Model, segment: Array) -> Iterator[Floats]:
    """Yield the embedding, followed by the network's scores, for each window of `segment`."""
    window, hop = model.spec.window, model.spec.hop
    is_pose = model.spec.input.takes_keypoints
    model.reset()
    start = 0
    for end in range(window, len(segment) + 1, hop):
        model.feed(segment[start:end])
        start = end
        if not is_pose or segment[end - window : end].any(axis=1).mean() >= MIN_DETECTED_FRACTION:
            yield np.concatenate([model.embedding, model.network_scores])
