"""Scoring labelled clips with a model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np

from edge_har._utils.files import PathLike
from edge_har._utils.types import Array, Floats
from edge_har.datasets import Clip, load_segments
from edge_har.datasets.labels import remap_classes
from edge_har.datasets.layouts import load_clips
from edge_har.datasets.windowing import check_short_clips, repeat_short_segments
from edge_har.errors import EdgeHarError
from edge_har.evaluation.holdout import select_test_clips
from edge_har.evaluation.merging import merge_classes
from edge_har.evaluation.metrics import Evaluation
from edge_har.evaluation.recordings import evaluate_recordings
from edge_har.model import Model
from edge_har.sources import is_video_source
from edge_har.sources.options import SourceOptions

log = logging.getLogger(__name__)

ClipScores = tuple[Clip, Floats]
"""A clip, and scores of shape `(models, labels)`."""


def evaluate(
    model: PathLike,
    data: PathLike | Sequence[Clip],
    *,
    people: Sequence[str] | None = None,
    everyone: bool = False,
    merge: Mapping[str, Sequence[str]] | None = None,
    rest: Sequence[str] = (),
    **options: Unpack[SourceOptions],
) -> Evaluation:
    """Evaluate a `.tflite` file or bundled model on labelled data with the device runtime.

    It excludes the groups that the model trained on, and uses the data's own test split if there is
    one, unless `people` or `everyone` selects the groups. `merge` maps a new class name to the
    classes and labels that it replaces, and `rest` names classes in which no set should start.
    `options` are those of `open_source`.
    """
    loaded = Model.load(model)
    loaded.spec.require_classifier("eval")
    clips = [clip for clip in load_clips(data, options) if clip.label]
    if not clips:
        raise EdgeHarError(f"{data} has no labels; give a directory for each class, or a manifest")
    clips, label_map = merge_classes(clips, loaded.spec, merge or {}, rest)
    clips, protocol = select_test_clips(clips, loaded.spec, people, everyone)
    [result] = score_clips([loaded], clips, protocol, label_map=label_map, **options)
    if all(clip.window is not None for clip in clips):
        return result
    return replace(result, recordings=evaluate_recordings(model, clips, label_map, **options))


def score_clips(
    models: Sequence[Model],
    clips: Sequence[Clip],
    protocol: str = "",
    *,
    label_map: Mapping[str, str] | None = None,
    repeat_short: bool = False,
    **options: Unpack[SourceOptions],
) -> list[Evaluation]:
    """Evaluate models that share a spec, reading the clips only once.

    `label_map` renames their labels, and the scores of labels with one name are summed.
    `repeat_short` is as in `load_windows`.
    """
    names = list(label_map.values() if label_map else models[0].spec.labels)
    labels = tuple(dict.fromkeys(names))
    merge_matrix = np.eye(len(labels), dtype=np.float32)[list(map(labels.index, names))]
    truth = _map_clips_to_labels(clips, labels)
    live, whole = _score_windows_and_clips(models, list(truth), repeat_short, options)

    def build_evaluation(predictions: list[ClipScores], model: int) -> Evaluation:
        return Evaluation(
            labels=labels,
            truth=np.array([truth[clip] for clip, _ in predictions]),
            scores=np.array([scores[model] for _, scores in predictions]) @ merge_matrix,
            groups=np.array([clip.split_group for clip, _ in predictions]),
            protocol=protocol,
        )

    if not live:
        log.warning("no clip fills a window at the live rate, so all metrics are for whole clips")
    return [
        replace(
            build_evaluation(live or whole, model),
            whole_clips=build_evaluation(whole, model) if whole else None,
        )
        for model in range(len(models))
    ]


def _map_clips_to_labels(clips: Sequence[Clip], labels: Sequence[str]) -> dict[Clip, int]:
    """Return the label index of each clip whose class is among `labels`."""
    classes, y = np.unique([clip.label or "" for clip in clips], return_inverse=True)
    indices = remap_classes(y, classes.tolist(), labels).tolist()
    return {clip: index for clip, index in zip(clips, indices, strict=True) if index >= 0}


def _score_windows_and_clips(
    models: Sequence[Model], clips: list[Clip], repeat_short: bool, options: SourceOptions
) -> tuple[list[ClipScores], list[ClipScores]]:
    """Return the scores of each window at the live rate, and one score for each video clip.

    Unlike a whole clip, a live window cannot leak the label through its length or frame rate.
    """
    spec = models[0].spec
    live: list[ClipScores] = []
    whole: dict[int, ClipScores] = {}
    spread_clips: dict[int, Clip] = {}
    step_spec = replace(spec.replace_spread(False), window=1, hop=1)
    for index, segments in load_segments(dict(enumerate(clips)), step_spec, **options):
        clip = clips[index]
        if repeat_short:
            segments = repeat_short_segments(clip, segments, spec)
        scores = [row for segment in segments for row in _score_steps(models, segment)]
        live += [(clip, row) for row in scores]
        if not spec.input.is_sensor and is_video_source(clip.path):
            if spec.input.spread or not scores:
                spread_clips[index] = clip
            else:
                whole[index] = clip, np.mean(scores, axis=0)
    if spread_clips:
        for index, (window,) in load_segments(spread_clips, spec.replace_spread(True), **options):
            whole[index] = clips[index], _score_steps(models, window)[0]
    scored_clips = {clip for clip, _ in [*live, *whole.values()]}
    check_short_clips(len(clips) - len(scored_clips), len(clips), spec)
    return live, [whole[index] for index in sorted(whole)]


def _score_steps(models: Sequence[Model], steps: Array) -> Floats:
    """Return the scores for the segment `steps`, of shape `(windows, models, labels)`."""
    for model in models:
        model.reset()
    return np.stack([[scores for _, scores, _ in model.feed(steps)] for model in models], axis=1)
