"""The accuracy gate: each precision must match the source model on held-out data."""

import logging
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edge_har._utils.archives import iterate_members, read_array, translate_read_errors
from edge_har._utils.files import PathLike
from edge_har._utils.types import Array
from edge_har.datasets import Clip, Windows, load_dataset, load_windows
from edge_har.datasets.npz import MAX_UNPACKED_BYTES, make_clips
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.model import Model
from edge_har.progress import track_progress
from edge_har.spec import CLASSIFY
from edge_har_convert.check.agreement import compute_agreement
from edge_har_convert.reference import Reference
from edge_har_convert.settings import make_default_labels

log = logging.getLogger(__name__)

Data = PathLike | Windows | Array | tuple[Array, Array]
"""A data set, or windows `x` or `(x, y)` as Keras's `evaluate` takes them."""

MAX_DROP = 1.0
GATE_DISABLED = 100
MAX_WINDOWS = 2000
MAX_VALUES = 150_000_000
"""In all windows together: about 500 clips of 25 × 64 × 64."""
MAX_CALIBRATION_WINDOWS = 100
MIN_OVERLAP_SAMPLES = 4
"""Windows with this many consecutive samples in common come from the same segment."""
MIN_WINDOWS_FOR_DIAGNOSIS = 5


class AccuracyGate:
    def __init__(self, reference: Reference, windows: Windows, max_drop: float, calibrate: bool):
        self.max_drop, self.framework = max_drop, reference.source.framework
        self.calibration, tested = windows.x[:0], np.ones(len(windows), bool)
        if calibrate:
            chosen, tested = _split_calibration_and_test(windows.x)
            self.calibration = windows.x[chosen]
        self.x = windows.x[tested]
        self._truth = None if windows.y is None else windows.y[tested]
        self.task, self._labels = reference.spec.task, reference.spec.labels
        self._expected_scores = reference.compute_scores(self.x)
        self._expected = self._expected_scores.argmax(1)
        self.keras_accuracy = self._compute_accuracy(self._expected)

    def evaluate_model(self, model: Model) -> tuple[float, float | None]:
        """Return the agreement with the source model, and the accuracy if the data has labels."""
        scores = np.array([model.score_window(x) for x in track_progress(list(self.x), "windows")])
        agreement = compute_agreement(self.task, scores, self._expected_scores)
        predicted = np.where(np.isfinite(scores).all(1), scores.argmax(1), -1)
        return agreement, self._compute_accuracy(predicted)

    def is_within_tolerance(self, agreement: float, accuracy: float | None, auto: bool) -> bool:
        """Return whether the loss is at most `max_drop` points.

        `auto` also counts changed predictions, whose errors may not cancel on other subjects.
        """
        losses = [1 - agreement] if auto or accuracy is None else []
        if accuracy is not None and self.keras_accuracy is not None:
            losses.append(self.keras_accuracy - accuracy)
        return round(100 * max(losses), 6) <= self.max_drop

    def diagnose_preprocessing(self) -> str | None:
        """Return a symptom of incorrect preprocessing, which agreement cannot detect, or None."""
        predicted, truth, classes = self._expected, self._truth, len(self._labels)
        if len(predicted) < MIN_WINDOWS_FOR_DIAGNOSIS or self.max_drop == GATE_DISABLED:
            return None
        if self.task != CLASSIFY:
            constant = not np.ptp(self._expected_scores, axis=0).any()
            return f"{self.framework} itself gives a constant output" if constant else None
        frequencies = np.bincount(predicted, minlength=classes) / len(predicted)
        symptom = None
        if truth is not None and self.keras_accuracy is not None:
            present = np.bincount(truth, minlength=classes) / len(truth)
            chance = max(1 / classes, frequencies @ present if present.max() < 1 else 0)
            if self.keras_accuracy < chance + 0.1 * (1 - chance):
                symptom = f"scores {self.keras_accuracy:.0%}, which is chance level,"
        if frequencies.max() == 1 and (truth is None or symptom):
            symptom = f"predicts {self._labels[predicted[0]]} for every window"
        return symptom and f"{self.framework} itself {symptom} on the data"

    def _compute_accuracy(self, predicted: Array) -> float | None:
        return None if self._truth is None else float(np.mean(predicted == self._truth))


def load_gate_windows(
    reference: Reference, data: Data, scaled: bool, rotate: int | None = None
) -> Windows:
    """Load `data` as windows of front-end steps, with labels mapped to the model's labels."""
    if isinstance(data, Windows):
        windows = replace(data, x=reference.unscale_windows(data.x)) if scaled else data
    else:
        windows = _load_windows(reference, data, scaled, rotate)
    labels = reference.spec.labels
    if reference.spec.task != CLASSIFY:
        windows = replace(windows, y=None)
    unnamed = labels == make_default_labels(len(labels))
    if windows.y is not None and unnamed and labels[0] not in windows.classes:
        log.warning("with no --labels to match the data's classes to, only agreement is checked")
        windows = replace(windows, y=None)
    return windows.for_labels(labels)


def _load_windows(reference: Reference, data: Any, scaled: bool, rotate: int | None) -> Windows:
    spec = reference.spec
    on_disk = isinstance(data, str | os.PathLike)
    if spec.task != CLASSIFY:  # the targets are not class indices, and only `x` is needed
        if on_disk and Path(data).suffix.lower() == ".npz":
            data, on_disk = _read_inputs(data), False
        data = data[0] if isinstance(data, tuple) else data
    clips = load_dataset(data) if on_disk else _make_clips_from_arrays(data, spec.labels)
    if reference.input_shape != reference.window_shape:
        clips = [part for clip in clips for part in _unfold_clip(reference, clip)]
    if scaled:
        clips = [_unscale_clip(reference, clip) for clip in clips]
    limit = min(MAX_WINDOWS, max(MAX_VALUES // math.prod(reference.window_shape), 50))
    hop = spec.window if spec.input.takes_pixels else math.ceil(spec.window / 2)
    return load_windows(clips, spec, hop=hop, limit=limit, rotate=rotate)


def _read_inputs(path: PathLike) -> Array:
    with translate_read_errors(path):
        for _, content in iterate_members(path, r"(?i)x\.npy", MAX_UNPACKED_BYTES):
            return read_array(content)
    raise EdgeHarError(f"{path} has no array x; save it shaped (windows, steps, ...)")


def _make_clips_from_arrays(data: Any, labels: tuple[str, ...]) -> list[Clip]:
    x, y = data if isinstance(data, tuple) else (data, None)
    arrays = {"x": x} if y is None else {"x": x, "y": y, "classes": labels}
    return make_clips({name: np.asarray(value) for name, value in arrays.items()}, Path("data"))


def _unfold_clip(reference: Reference, clip: Clip) -> list[Clip]:
    """Reshape a precomputed window that has the network's input shape to windows of steps."""
    shape = reference.input_shape
    if clip.window is None or clip.window.shape[-len(shape) :] != shape:
        return [clip]
    return [replace(clip, window=window) for window in reference.unfold_inputs(clip.window)]


def _unscale_clip(reference: Reference, clip: Clip) -> Clip:
    if clip.window is None:
        raise BadValueError("--data-scaled is for precomputed windows in .npy or .npz files")
    return replace(clip, window=reference.unscale_windows(clip.window))


def _split_calibration_and_test(windows: Array) -> tuple[Array, Array]:
    """Return calibration indices, possibly empty, and a mask of the disjoint test windows.

    Overlap is detected from the values, because precomputed windows have no source offsets.
    """
    hashes = _hash_subsequences(windows)
    count = min(MAX_CALIBRATION_WINDOWS, math.ceil(len(windows) / 4))
    while count:
        chosen = ((np.arange(count) + 0.5) * len(windows) / count).astype(int)
        disjoint = np.isin(hashes, hashes[chosen]).sum(1) == 0
        if disjoint.mean() >= 0.4 or (count == 1 and disjoint.any()):
            return chosen, disjoint
        count = count * 2 // 3
    return np.arange(0), np.ones(len(windows), bool)


def _hash_subsequences(windows: Array) -> Array:
    steps = np.array([[hash(step.tobytes()) for step in window] for window in windows])
    is_signal = windows.ndim == 3 and windows.shape[1] >= 2 * MIN_OVERLAP_SAMPLES
    length = MIN_OVERLAP_SAMPLES if is_signal else 1
    subsequences = np.lib.stride_tricks.sliding_window_view(steps, length, axis=1)
    return np.asarray(subsequences @ np.arange(1, 2 * length, 2))
