"""Extracts the keypoints of a whole clip."""

from dataclasses import replace
from typing import Unpack

import numpy as np

from edge_har._utils.files import PathLike
from edge_har._utils.types import Floats, Times
from edge_har.progress import start_task
from edge_har.sources import open_source
from edge_har.sources.options import SourceOptions
from edge_har.spec import PoseInput, Spec
from edge_har.vision.movenet import PoseTracker
from edge_har.vision.skeleton import KEYPOINTS_SHAPE


def clip_keypoints(
    path: PathLike,
    spec: Spec | None = None,
    tracker: PoseTracker | None = None,
    **options: Unpack[SourceOptions],
) -> tuple[Floats, Times]:
    """Return keypoints `(n, 17, 3)` in pixels and their times, which `push` accepts as input.

    They are zero where no person is detected. With `spec`, only the frames it samples are used.
    `options` are those of `open_source`.
    """
    tracker = tracker or PoseTracker()
    tracker.reset()
    keypoints, times = [], []
    with (
        open_source(path, spec and replace(spec, input=PoseInput()), **options) as video,
        start_task("following the person", getattr(video, "stated_frames", 0)) as task,
    ):
        for chunk in video:
            joints = tracker.track_person(chunk.values[0])
            keypoints.append(np.zeros(KEYPOINTS_SHAPE, np.float32) if joints is None else joints)
            times.append(chunk.times)
            task.update_progress(video.health.received)
    return np.array(keypoints), np.array(times, np.float64).reshape(-1)
