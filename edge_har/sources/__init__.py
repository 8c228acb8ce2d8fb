"""Sources of samples and frames, each selected by one string."""

import re
from pathlib import Path
from typing import Unpack

from edge_har._utils.files import PathLike
from edge_har.sources.base import Chunk, Health, Source
from edge_har.sources.options import SourceOptions
from edge_har.spec import Spec

__all__ = ["Chunk", "Health", "Source", "is_video_source", "open_source"]

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv"}
    | {".flv", ".3gp", ".ogv", ".gif", ".h264", ".264", ".h265", ".hevc", ".mjpg", ".mjpeg"}
)
CAMERA_PATTERN = re.compile(r"picamera(:\d+)?$|usb:|/dev/video|/dev/v4l/")
_STREAM_PATTERN = re.compile(r"(https?|rtsps?|rtmps?|udp|tcp)://", re.IGNORECASE)


def is_video_source(name: PathLike) -> bool:
    is_device = CAMERA_PATTERN.match(str(name)) or _STREAM_PATTERN.match(str(name))
    return bool(is_device) or Path(name).suffix.lower() in VIDEO_SUFFIXES


def open_source(
    name: PathLike, spec: Spec | None = None, **options: Unpack[SourceOptions]
) -> Source:
    """Open the source `name`. With a model's `spec`, its chunks are valid input to `push`."""
    # Imported on demand, so that a sensor run never loads OpenCV.
    if is_video_source(name):
        from edge_har.sources.video.factory import open_video_source

        return open_video_source(str(name), spec, **options)
    from edge_har.sources.sensors import SensorSource

    return SensorSource(str(name), spec, **options)
