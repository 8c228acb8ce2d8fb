"""Opens the camera, stream or video file that a name identifies."""

import logging
import statistics
from functools import partial
from itertools import pairwise
from typing import Unpack

from edge_har._utils.files import PathLike
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.sources import CAMERA_PATTERN, open_source
from edge_har.sources.options import SourceOptions, validate_options
from edge_har.sources.video.camera import Camera
from edge_har.sources.video.capture import (
    MAX_FRAME_RATE,
    ROTATE_CODES,
    VideoSource,
    open_usb,
    open_video,
    redact_url,
)
from edge_har.sources.video.file import VideoFile
from edge_har.sources.video.picamera import PiCamera
from edge_har.spec import FrameInput, Spec
from edge_har.vision.resize import fit_frame
from edge_har.vision.sampling import GAP_SECONDS, FrameSampler, get_frame_rate

FRAMES_TO_MEASURE = 10
WARNING_REPEAT_FACTOR, MAX_REPEAT_FACTOR = 2.1, 6.1
"""Limits on the model's frame rate divided by the source's."""

log = logging.getLogger(__name__)


def open_video_source(
    name: str, spec: Spec | None = None, **options: Unpack[SourceOptions]
) -> VideoSource:
    """Open `name`. With `spec`, frames are sampled and scaled for it, unless `every_frame`."""
    if spec and spec.input.is_sensor:
        raise EdgeHarError(
            f"this is a sensor model, and {redact_url(name)} is a video source; use a camera "
            "model such as workout or, if it takes another pose estimator's features (such as "
            "MediaPipe's), send them to `Recognizer.push` or to standard input (`-`)"
        )
    validate_options(options, "video source")
    rate, rotate = options.get("rate"), options.get("rotate") or 0
    every_frame = options.get("every_frame", False)
    if rate is not None and not 0 < rate <= MAX_FRAME_RATE:
        raise BadValueError(f"--rate must be above 0 and at most {MAX_FRAME_RATE} fps, not {rate}")
    if rotate not in (0, *ROTATE_CODES):
        raise BadValueError(f"--rotate must be 90, 180 or 270 degrees clockwise, not {rotate!r}")
    location = name.removeprefix("file:") if "://" in name else name
    source = _create_source(location, spec, rate, rotate)
    if source.live and rate is not None:
        source.close()
        raise BadValueError("--rate does not apply to a live camera, which has timestamps; omit it")
    if spec:
        source.frame_filter = _FrameFilter(source.name, get_frame_rate(spec), every_frame)
    input_spec = spec.input if spec and not (every_frame or spec.input.person_crop) else None
    if isinstance(source, VideoFile) and isinstance(input_spec, FrameInput):
        source.scale = lambda frame: fit_frame(frame, input_spec)
    return source


def _create_source(name: str, spec: Spec | None, rate: float | None, rotate: int) -> VideoSource:
    if CAMERA_PATTERN.match(name):
        opener = partial(PiCamera, spec=spec) if name.startswith("picamera") else open_usb
        return Camera(name, opener(name, rotate=rotate), partial(opener, name, rotate=rotate))
    capture = open_video(name, rotate)
    if "://" in name and not capture.stated_frames:
        return Camera(name, capture, partial(open_video, name, rotate))
    return VideoFile(name, capture, rate)


class _FrameFilter:
    """Selects the frames that a model needs, and checks that the frame rate is sufficient."""

    def __init__(self, name: str, rate: float, every_frame: bool) -> None:
        self._name, self._rate, self._every_frame = name, rate, every_frame
        self._sampler = FrameSampler(rate)
        self._first_times: list[float] = []

    def __call__(self, time: float) -> bool:
        if len(self._first_times) < FRAMES_TO_MEASURE:
            self._first_times.append(time)
            if len(self._first_times) == FRAMES_TO_MEASURE:
                self._check_rate()
        return self._every_frame or bool(self._sampler.sample_frame(time)[0])

    def _check_rate(self) -> None:
        interval = statistics.median(b - a for a, b in pairwise(self._first_times))
        repeat_factor, is_gap = interval * self._rate, interval >= GAP_SECONDS + 1 / self._rate
        if repeat_factor < WARNING_REPEAT_FACTOR and not is_gap:
            return
        problem = f"{self._name} gives {1 / interval:.3g} fps and the model needs {self._rate:.3g}"
        if repeat_factor > MAX_REPEAT_FACTOR or is_gap:
            raise EdgeHarError(f"{problem}; use a faster source, or --rate if a file's is wrong")
        log.warning("%s; frames are repeated, which can reduce accuracy", problem)


def open_video_file(path: PathLike, **options: Unpack[SourceOptions]) -> VideoFile:
    """Open `path` with the `options` of `open_source`, and raise if it is a live source."""
    source = open_source(path, **options)
    if not isinstance(source, VideoFile):
        source.close()
        raise EdgeHarError(f"{source.name} is not a video file; `record` it first")
    return source
