"""Splitting windows into training and test sets, by person or recording."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge_har._utils.types import Array
from edge_har.datasets import Clip, Windows
from edge_har.datasets.clip import describe_split_groups
from edge_har.datasets.labels import find_label_indices
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.evaluation import select_clips_by_person


class Split(NamedTuple):
    """The window indices of a train/test split, so that all folds share one copy of the data."""

    training: Array
    test: Array


def select_labelled_clips(clips: list[Clip], classes: Sequence[str] | None) -> list[Clip]:
    labels = list(dict.fromkeys(clip.label for clip in clips if clip.label))
    indices = dict(
        zip(classes or labels, find_label_indices(labels, classes or labels), strict=True)
    )
    if missing := [name for name, index in indices.items() if index < 0]:
        raise BadValueError(
            f"the data has no class {', '.join(missing)}; it has {', '.join(labels)}"
        )
    selected = {labels[index] for index in indices.values()}
    if len(selected) < 2:
        raise EdgeHarError(
            "training needs at least two classes; use one directory per class, or a manifest"
        )
    return [clip for clip in clips if clip.label in selected]


def assign_groups(windows: Windows, clips: Sequence[Clip]) -> tuple[Windows, str]:
    """Return `windows` with at least two groups if possible, and a description of the groups."""
    if windows.people is None or len(set(windows.groups)) > 1:
        return windows, describe_split_groups(clips)
    paths = np.array([str(clip.path) for clip in clips])
    return replace(windows, groups=paths[windows.clips]), "whole recordings (all of one person)"


def plan_splits(
    windows: Windows,
    clips: Sequence[Clip],
    test_people: Sequence[str] | None = None,
    folds: int | None = None,
    seed: int = 0,
) -> list[Split]:
    """Return `folds` splits, or one: `test_people`, the data's test split or a fifth of groups."""
    indexed = replace(windows, x=np.arange(len(windows)))
    if test_people:
        test_clips = set(select_clips_by_person(test_people, clips))
        held_out = np.array([clip in test_clips for clip in clips])[windows.clips]
        if not held_out.any():
            raise EdgeHarError("the --test-people have no complete window; choose others")
        pairs = [(indexed.select_windows(~held_out), indexed.select_windows(held_out))]
    else:
        pairs = list(indexed.folds(folds, seed)) if folds else [indexed.split(seed=seed)]
    for training, _ in pairs:
        if missing := [
            name for y, name in enumerate(windows.classes) if not np.any(training.y == y)
        ]:
            raise EdgeHarError(
                f"the test set would contain every recording of {', '.join(missing)}; record more, "
                "choose other --test-people, or train on everything with --no-test"
            )
    return [Split(training.x, test.x) for training, test in pairs]
