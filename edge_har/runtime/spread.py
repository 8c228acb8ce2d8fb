"""Extraction and classification of one window of frames sampled uniformly across a video.

A `spread` model trains on such windows, and a clip shorter than a window is read as one.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Unpack

import numpy as np

from edge_har._utils.files import PathLike
from edge_har._utils.types import Array, Times
from edge_har.errors import EdgeHarError
from edge_har.frontends import FrontEnd, create_front_end
from edge_har.frontends.video import VideoFrontEnd
from edge_har.results import Prediction
from edge_har.runtime.stream import Stream
from edge_har.sources import Source
from edge_har.sources.options import SourceOptions
from edge_har.sources.video.factory import open_video_file
from edge_har.sources.video.file import VideoFile
from edge_har.spec import Spec

MAX_STATED_FRAMES = 1_000_000
WHOLE_VIDEO = {0: (0.0, math.inf)}


def predict_spread(stream: Stream, video: Source) -> Prediction:
    """Classify one window of frames sampled uniformly across a video file."""
    if not isinstance(video, VideoFile):
        raise EdgeHarError(
            f"{video.name} is not a video file, so one window cannot be spread over it; "
            "save it as one, or `run` it for a whole window"
        )
    spec, front_end = stream.spec, stream.front_end
    assert isinstance(front_end, VideoFrontEnd)
    [(_, steps, seconds)] = read_spread_windows(
        video.address, spec, WHOLE_VIDEO, front_end, rate=video.given_rate, rotate=video.rotate
    )
    [(_, scores, distance)] = stream.model.feed(steps, stream.model.create_state())
    is_frozen = front_end.freeze_detector.is_still_image
    is_empty = spec.input.takes_keypoints and not front_end.has_seen_person
    stream.restart_after_gap()
    if not (is_empty or is_frozen):
        return stream.label_scores(seconds, scores, distance)
    fault = None if is_empty else stream.monitor.report_clip_fault("frozen")
    prediction = Prediction(seconds, scores, None, 0.0, fault=fault, is_empty=is_empty)
    prediction.apply_task(spec)
    return prediction


def sample_frame_indices(times: Times, size: int, start: float, end: float) -> list[int]:
    """Return the indices of `size` frames at uniform times, spanning those in `[start, end)`."""
    indices = np.arange(times.searchsorted(start), times.searchsorted(end))
    if not len(indices):
        return []
    sample_times = np.linspace(times[indices[0]], times[indices[-1]], size)
    # The extra 0.0001 breaks ties, which rounding errors would otherwise decide.
    return [int(index + 0.5001) for index in np.interp(sample_times, times[indices], indices)]


def read_spread_windows(
    path: PathLike,
    spec: Spec,
    spans: dict[int, tuple[float, float]],
    front_end: FrontEnd,
    **options: Unpack[SourceOptions],
) -> Iterator[tuple[int, Array, float]]:
    """Yield the key, uniformly sampled window and video duration for each `[start, end)` span.

    The first pass over the video collects the frame times, and the second reads the selected
    frames. For a single span the first pass reads the frames that the header predicts, and the
    second is skipped if the prediction was correct.
    """
    frame_count = spec.window * spec.input.merge

    def select_frames(times: Times) -> dict[int, list[int]]:
        return {key: sample_frame_indices(times, frame_count, *span) for key, span in spans.items()}

    with open_video_file(path, **options) as video:
        stated_times = np.arange(min(video.stated_frames, MAX_STATED_FRAMES)) / video.rate
        predicted = select_frames(stated_times) if len(spans) == 1 else {}
        windows = list(_read_selected_frames(video, predicted, spec, front_end))
    selected, duration = select_frames(np.array(video.times)), video.duration
    for key, (start, end) in spans.items():
        if not selected[key]:
            raise EdgeHarError(
                f"{video.name} lasts {duration:.1f} s and has no frames to read from {start:g} s "
                f"to {min(end, duration):g} s; check the start and the end"
            )
    if selected == predicted and windows:
        yield *windows[0], duration
        return
    with open_video_file(path, **options) as video:
        for key, window in _read_selected_frames(video, selected, spec, front_end):
            del selected[key]
            yield key, window, duration
            if not selected:
                return
    raise EdgeHarError(f"{video.name} is damaged: a frame does not decode; copy it again")


def _read_selected_frames(
    video: VideoFile, selected: dict[int, list[int]], spec: Spec, front_end: FrontEnd
) -> Iterator[tuple[int, Array]]:
    """Yield the key and the window of each list of frame indices, as its last frame is read."""
    repeats: dict[int, Counter[int]] = defaultdict(Counter)
    for key, indices in selected.items():
        for index in indices:
            repeats[index][key] += 1
    frame_indices = count()
    video.frame_filter = lambda _: next(frame_indices) in repeats
    # A front end has state, so overlapping spans each need their own.
    idle_front_ends = [front_end]
    active: dict[int, tuple[FrontEnd, list[Array]]] = {}
    for frames, times, _ in video:
        assert times is not None
        for key, repeat_count in repeats[bisect_left(video.times, times[0])].items():
            if key not in active:
                front_end = idle_front_ends.pop() if idle_front_ends else create_front_end(spec)
                front_end.reset()
                active[key] = front_end, []
            front_end, steps = active[key]
            for _ in range(repeat_count):
                steps += [step for x in front_end.process(frames, None) for step in x.values]
            if len(steps) == spec.window:
                idle_front_ends.append(active.pop(key)[0])
                yield key, np.array(steps)
