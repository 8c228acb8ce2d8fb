"""`teach`: writing a new model file from a model and a few labelled recordings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from edge_har._utils.files import PathLike, check_output, write_atomically
from edge_har._utils.types import Array, Floats
from edge_har.datasets import Clip
from edge_har.datasets.labels import find_label_indices
from edge_har.datasets.layouts import load_clips
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.evaluation.holdout import TRAINED_ON, compute_fingerprints, get_training_fingerprints
from edge_har.model import Model, attach_arrays, attach_spec, find_model, read_spec
from edge_har.model.file import read_graph_bytes
from edge_har.sources.options import SourceOptions
from edge_har.spec import Spec
from edge_har.teaching.examples import Examples, extract_examples, load_examples, subsample_rows
from edge_har.teaching.fitting import add_synthetic_negatives, fit_head
from edge_har.teaching.regions import is_bounded, update_regions

MAX_LABELS = 200
ANCHOR_EXAMPLES = 4
SYNTHETIC_NEGATIVE_WEIGHT = 0.25


@dataclass(frozen=True)
class TeachResult:
    labels: tuple[str, ...]
    """The new model's labels, in the order of its scores."""
    added: tuple[str, ...]
    rest: tuple[str, ...]
    seconds: dict[str, float]
    """The usable length of the new recordings, by label."""


def teach(
    model: PathLike,
    data: PathLike | Sequence[Clip],
    output: PathLike,
    *,
    only: bool = False,
    rest: Sequence[str] = (),
    force: bool = False,
    **options: Unpack[SourceOptions],
) -> TeachResult:
    """Write a copy of `model`, adapted to the labelled recordings in `data`, to `output`.

    A label that the model has is adapted, and any other is added. `only` drops the labels that
    `data` lacks. `rest` names labels that mean inactivity. `options` are those of `open_source`.
    Without `force`, a taught `output` is replaced only if the new model has all of its recordings.
    """
    path = find_model(model)
    check_output(output, [".tflite"], path, command="teach", force=force)
    base = Model.load(path)
    base.spec.require_classifier("teach")
    clips = _load_labelled_clips(data, base.spec.labels, options)
    spec = _build_taught_spec(base.spec, clips, only, [rest] if isinstance(rest, str) else rest)
    if not force:
        _check_previous_recordings(output, spec)
    with write_atomically(output, "teach") as temporary_path:
        stored = load_examples(base, path)
        new, seconds = extract_examples(base, clips, **options)
        rows = [subsample_rows(stored.get(name, []) + new.get(name, [])) for name in spec.labels]
        arrays = _fit_arrays(base, spec, rows, [spec.labels.index(label) for label in new])
        temporary_path.write_bytes(read_graph_bytes(path))
        attach_spec(temporary_path, spec)
        attach_arrays(temporary_path, arrays)
        Model.load(temporary_path)
    added = tuple(label for label in spec.labels if label not in base.spec.labels)
    return TeachResult(spec.labels, added, spec.rest, seconds)


def _check_previous_recordings(output: PathLike, spec: Spec) -> None:
    """Raise if the model at `output` was adapted on a recording that is missing from `spec`."""
    previous_spec = read_spec(output)
    if previous_spec and set(previous_spec.report[TRAINED_ON]) - set(spec.report[TRAINED_ON]):
        raise BadValueError(
            f"{output} exists, and was taught from other recordings; "
            "give another name, or --force to replace it"
        )


def _load_labelled_clips(
    data: PathLike | Sequence[Clip], labels: Sequence[str], options: SourceOptions
) -> list[Clip]:
    """Return the labelled clips of `data`, with the spelling of `labels` where one matches."""
    clips = load_clips(data, options)
    names = sorted({clip.label for clip in clips if clip.label})
    if not names:
        raise EdgeHarError("the data has no labels; use class directories, or `record --label`")
    if len(names) > MAX_LABELS:
        raise EdgeHarError(f"the data has over {MAX_LABELS} classes; `train` a model instead")
    pairs = zip(names, find_label_indices(labels, names), strict=True)
    spellings = {name: labels[index] if index >= 0 else name for name, index in pairs}
    return [replace(clip, label=spellings[clip.label]) for clip in clips if clip.label]


def _build_taught_spec(spec: Spec, clips: list[Clip], only: bool, rest: Sequence[str]) -> Spec:
    taught = {str(clip.label) for clip in clips}
    kept = [label for label in spec.labels if label in taught or not only]
    labels = (*kept, *sorted(taught - set(kept)))
    if len(labels) < 2:
        raise EdgeHarError(f"--only would leave one label, {labels[0]}; record a rest class too")
    rest_indices = dict(zip(rest, find_label_indices(labels, rest), strict=True))
    if unknown := ", ".join(name for name, index in rest_indices.items() if index < 0):
        raise BadValueError(f"--rest names {unknown}; choose from {', '.join(labels)}")
    rest_labels = {*spec.rest, *(labels[index] for index in rest_indices.values())}
    fingerprints = {*get_training_fingerprints(spec), *compute_fingerprints(clips)}
    return replace(
        spec,
        labels=labels,
        rest=tuple(label for label in labels if label in rest_labels),
        report=spec.report | {TRAINED_ON: sorted(fingerprints)},
    )


def _fit_arrays(
    base: Model, spec: Spec, rows: list[list[Floats]], taught: list[int]
) -> dict[str, Array]:
    """Return the new file's arrays, from each label's feature `rows`.

    `taught` holds the indices of the labels that have new recordings.
    """
    y = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    stacked = np.array([row for label_rows in rows for row in label_rows])
    embeddings, scores = np.split(stacked, [len(base.embedding)], axis=1)
    examples = Examples.from_arrays(embeddings, scores, np.eye(len(rows))[y])

    labels = base.spec.labels
    old_indices = np.array([labels.index(name) if name in labels else -1 for name in spec.labels])
    old_carry = base.head.carry > 0 if base.head else np.eye(len(labels))
    carry = old_carry[old_indices] * (old_indices >= 0)[:, None] * 1.0
    regions = update_regions(base.regions, old_indices, embeddings, y, np.array(taught))

    if base.regions:
        # A region's centre is the file's only record of its class's training data.
        has_region = (old_indices >= 0) & is_bounded(base.regions.limits[old_indices])
        anchored = np.flatnonzero(has_region).repeat(ANCHOR_EXAMPLES)
        anchors = base.regions.centres[old_indices[anchored]] / base.regions.scale
        embeddings = np.concatenate([embeddings, anchors])
        scores, y = np.concatenate([scores, carry[anchored]]), np.concatenate([y, anchored])
    background = embeddings
    if len(set(y)) < len(
        old_indices
    ):  # without all classes, the kernel bandwidth would be too small
        background = add_synthetic_negatives(embeddings, SYNTHETIC_NEGATIVE_WEIGHT)
    head = fit_head(embeddings, scores, y, carry, background)
    return head.get_stored_arrays() | regions.get_stored_arrays() | examples.get_stored_arrays()
