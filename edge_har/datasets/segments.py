"""Reading clips through the same sources and front ends as a live run."""

import math
from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Unpack

import numpy as np

from edge_har._utils.archives import prefix_errors
from edge_har._utils.types import Array
from edge_har.datasets.clip import Clip, open_clip
from edge_har.frontends import FrontEnd, create_front_end
from edge_har.progress import track_progress
from edge_har.sources import is_video_source
from edge_har.sources.options import SourceOptions
from edge_har.spec import Spec

_EPSILON = 1e-6


def load_segments(
    clips: dict[int, Clip], spec: Spec, **options: Unpack[SourceOptions]
) -> Iterator[tuple[int, list[Array]]]:
    """Yield each clip's key and gap-free segments, ordered by clip end time within each file.

    A file is read at most three times, whatever its number of clips, and only the steps of
    unfinished clips are kept in memory.
    """
    keys_by_path = defaultdict(list)
    for key, clip in clips.items():
        keys_by_path[clip.path].append(key)
    front_end = create_front_end(spec)
    for path, keys in track_progress(keys_by_path.items(), "reading files"):
        with prefix_errors(path):
            yield from _load_clip_segments({n: clips[n] for n in keys}, spec, front_end, options)


def _load_clip_segments(
    clips: dict[int, Clip], spec: Spec, front_end: FrontEnd, options: SourceOptions
) -> Iterator[tuple[int, list[Array]]]:
    """Yield the key and the segments of each clip in `clips`, which must share one file."""
    first = next(iter(clips.values()))
    if first.window is not None:
        for key, clip in clips.items():
            yield key, _convert_window_to_steps(np.asarray(clip.window), spec, front_end)
        return
    spans = {key: (clip.start or 0, clip.end or math.inf) for key, clip in clips.items()}
    is_video = not spec.input.is_sensor and is_video_source(first.path)
    if not (is_video and spec.input.spread):
        with closing(_read_steps(first, spec, front_end, options)) as chunks:
            for key, segments in _slice_spans(chunks, spans):
                if not is_video or max(map(len, segments), default=0) >= spec.window:
                    del spans[key]
                    yield key, segments
    if spans:  # each remaining video clip gets one window, spread over its span
        from edge_har.runtime.spread import read_spread_windows

        windows = read_spread_windows(first.path, spec, spans, front_end, **options)
        yield from ((key, [window]) for key, window, _ in windows)


def _convert_window_to_steps(window: Array, spec: Spec, front_end: FrontEnd) -> list[Array]:
    width = spec.input.step_shape[0]
    # A network may take a reshaped window, such as 80 × 3 × 1 or 4 × 32 × 9.
    is_reshaped = window.ndim > 2 and window.squeeze().shape[-1:] == (width,)
    if is_reshaped and spec.input.is_sensor:
        window = window.reshape(-1, width)
    front_end.reset()
    return [steps.values for steps in front_end.process(window, None)]


def _read_steps(
    clip: Clip, spec: Spec, front_end: FrontEnd, options: SourceOptions
) -> Generator[tuple[int, Array, Array]]:
    """Yield the segment index, values and times of each chunk of steps in the clip's file.

    The file is read from its start, so that the filter state matches that of a live run.
    """
    segment_index = 0
    front_end.reset()
    with open_clip(clip, spec, **options) as source:
        for values, times, gap in source:
            assert times is not None, "given a spec, a source without timestamps is refused"
            if gap:
                front_end.reset()
                segment_index += 1
            for steps in front_end.process(values, times):
                segment_index += steps.gap
                if len(steps.values):
                    yield segment_index, steps.values, np.asarray(steps.times)


def _slice_spans(
    chunks: Iterator[tuple[int, Array, Array]], spans: dict[int, tuple[float, float]]
) -> Iterator[tuple[int, list[Array]]]:
    """Yield the key and segments of each `[start, end)` span once the input reaches `end`."""
    bounds = {key: (start - _EPSILON, end - _EPSILON) for key, (start, end) in spans.items()}
    pending = deque(sorted(bounds, key=bounds.__getitem__))
    active: dict[int, dict[int, list[Array]]] = {}
    for segment_index, values, times in chunks:
        while pending and bounds[pending[0]][0] <= times[-1]:
            active[pending.popleft()] = defaultdict(list)
        for key in list(active):
            if len(inside := values[slice(*times.searchsorted(bounds[key]))]):
                active[key][segment_index].append(inside)
            if bounds[key][1] <= times[-1]:
                yield key, list(map(np.concatenate, active.pop(key).values()))
        if not (pending or active):
            return
    for key in [*active, *pending]:
        yield key, list(map(np.concatenate, active.pop(key, {}).values()))
