"""Slicing clips into windows."""

import itertools
import logging
import math
import mmap
import os
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_har._utils.files import PathLike
from edge_har._utils.types import Array
from edge_har.datasets.clip import Clip
from edge_har.datasets.disk_array import ArrayFile, DiskArray
from edge_har.datasets.layouts import load_clips
from edge_har.datasets.segments import load_segments
from edge_har.datasets.windows import Windows
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.frontends.motion import repeat_segment
from edge_har.sources.options import SourceOptions
from edge_har.spec import Spec

log = logging.getLogger(__name__)


def load_windows(
    data: PathLike | Sequence[Clip],
    spec: Spec,
    *,
    hop: int | None = None,
    limit: int | None = None,
    on_disk: bool = False,
    repeat_short: bool = False,
    **options: Unpack[SourceOptions],
) -> Windows:
    """Return the input windows for a model with `spec`, from a data set or a list of clips.

    No window spans a gap or a clip boundary. A video yields one window sampled across the clip if
    it is shorter than a window, or if `spec` requires it. `hop` defaults to the spec's. `limit`
    is the approximate window count, balanced over classes and people. `options` are those of
    `open_source`. `on_disk` stores each video frame once in a temporary file, not in memory.
    `repeat_short` applies `repeat_short_segments`.
    """
    hop = spec.hop if hop is None else hop
    if hop < 1 or (limit is not None and limit < 1):
        raise BadValueError(f"hop ({hop}) and limit ({limit}) must be at least 1")
    clips = load_clips(data, options)
    quotas = _compute_quotas(clips, limit) if limit else dict.fromkeys(range(len(clips)), 0)
    file = ArrayFile() if on_disk and spec.input.takes_pixels else None
    views = {}
    for index, segments in load_segments({n: clips[n] for n in sorted(quotas)}, spec, **options):
        if repeat_short:
            segments = repeat_short_segments(clips[index], segments, spec)
        if file:  # the windows are then sliced from the frames' file offsets
            segments = [file.append_rows(segment) for segment in segments]
        sliding = [_view_windows(s, spec.window, hop) for s in segments if len(s) >= spec.window]
        views[index] = _subsample_windows(sliding, quotas[index])
    windows = _build_windows(clips, dict(sorted(views.items())), spec)
    if file:
        x = DiskArray(file, windows.x[:, 0], (spec.window, *spec.input.step_shape), np.uint8)
        return replace(windows, x=cast(Array, x))
    return windows


def repeat_short_segments(clip: Clip, segments: list[Array], spec: Spec) -> list[Array]:
    """Extend a sensor recording's segments periodically if all are shorter than a window."""
    if clip.window is not None or any(len(segment) >= spec.window for segment in segments):
        return segments
    return [repeat_segment(segment, spec).astype(segment.dtype) for segment in segments]


def check_short_clips(short_count: int, clip_count: int, spec: Spec) -> None:
    """Warn that `short_count` clips are shorter than a window, or raise if all are."""
    length = f"{spec.window} steps ({spec.window_seconds:.3g} s) without a gap"
    if short_count == clip_count:
        raise EdgeHarError(f"the data is too short: one window of this model needs {length}")
    if short_count:
        log.warning("left out %d of %d clips that do not have %s", short_count, clip_count, length)


def _view_windows(steps: Array, window: int, hop: int) -> Array:
    if len(steps) == window:
        return steps[None]
    return np.moveaxis(sliding_window_view(steps, window, axis=0)[::hop], -1, 1)


def _subsample_windows(views: list[Array], quota: int) -> list[Array]:
    """Return copies of `quota` evenly spaced windows, or all `views` if `quota` is 0."""
    total = sum(map(len, views))
    if not 0 < quota < total:
        return views
    is_selected = np.zeros(total, bool)
    is_selected[((np.arange(quota) + 0.5) * total / quota).astype(int)] = True
    masks = np.split(is_selected, np.cumsum([len(view) for view in views]))
    return [view[mask] for view, mask in zip(views, masks, strict=False)]


def _compute_quotas(clips: Sequence[Clip], limit: int) -> dict[int, int]:
    """Return a window count by clip index: equal for each class, round-robin over people."""
    classes: dict[str | None, dict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index in random.Random(0).sample(range(len(clips)), len(clips)):
        classes[clips[index].label][clips[index].person].append(index)
    quotas: dict[int, int] = {}
    for people in classes.values():
        class_quota = math.ceil(limit / len(classes))
        round_robin = itertools.chain.from_iterable(itertools.zip_longest(*people.values()))
        selected = [index for index in round_robin if index is not None][:class_quota]
        quotient, remainder = divmod(class_quota, len(selected))
        quotas |= {index: quotient + (rank < remainder) for rank, index in enumerate(selected)}
    return quotas


def _concatenate_windows(views: list[Array]) -> Array:
    """Copy `views` into one C-contiguous array, or raise if it exceeds the physical memory."""
    byte_count = sum(view.nbytes for view in views)
    try:
        # Windows has no sysconf, but it does not overcommit, so the allocation itself fails.
        if hasattr(os, "sysconf") and byte_count > os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE:
            raise MemoryError
        windows = np.empty((sum(map(len, views)), *views[0].shape[1:]), views[0].dtype)
    except MemoryError as error:
        raise EdgeHarError(
            f"the windows would need {byte_count >> 20} MiB of memory; use a larger hop"
        ) from error
    return np.concatenate(views, out=windows)


def _build_windows(clips: Sequence[Clip], views: dict[int, list[Array]], spec: Spec) -> Windows:
    counts = [sum(map(len, clip_views)) for clip_views in views.values()]
    check_short_clips(counts.count(0), len(counts), spec)
    indices = np.repeat(list(views), counts)

    def make_column(values: list[str | None]) -> Array | None:
        return np.array([value or "" for value in values])[indices] if any(values) else None

    labels = make_column([clip.label for clip in clips])
    if labels is not None and not all(clips[index].label for index in views):
        raise EdgeHarError("only some of the data has labels; label the rest, or remove it")
    classes = np.unique([] if labels is None else labels)
    # Numbers take less memory than paths. A precomputed window with no person is its own group.
    ids: dict[object, int] = {}
    keys = (clip.split_group if clip.window is None else clip for clip in clips)
    groups = [
        clip.person or f"#{ids.setdefault(key, len(ids))}"
        for clip, key in zip(clips, keys, strict=True)
    ]
    return Windows(
        x=_concatenate_windows(list(itertools.chain.from_iterable(views.values()))),
        y=None if labels is None else classes.searchsorted(labels),
        classes=tuple(classes.tolist()),
        people=make_column([clip.person for clip in clips]),
        clips=indices,
        groups=np.array(groups)[indices],
        splits=make_column([clip.split for clip in clips]),
    )
