"""Frames through OpenCV: from a file, a stream or a USB camera."""

import math
import os
import re
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Protocol

import cv2

from edge_har._utils.types import Array
from edge_har.errors import EdgeHarError
from edge_har.sources.base import Source
from edge_har.spec import MAX_SIDE

OPEN_TIMEOUT_SECONDS = 10
READ_TIMEOUT_SECONDS = 3
DEFAULT_FRAME_RATE = 30.0
MAX_FRAME_RATE = 1000
PROBE_FRAME_COUNT = 5
ROTATE_CODES = {
    90: cv2.ROTATE_90_CLOCKWISE,
    180: cv2.ROTATE_180,
    270: cv2.ROTATE_90_COUNTERCLOCKWISE,
}

# Errors are reported here in one line, which the libraries' own logs would obscure.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", str(READ_TIMEOUT_SECONDS))
getattr(cv2.utils, "logging", cv2).setLogLevel(0)


class VideoSource(Source):
    """A source that yields one frame per chunk."""

    def __init__(self, name: str) -> None:
        super().__init__(redact_url(name))
        self.frame_filter: Callable[[float], bool] = lambda _: True
        """Called with each frame's time. A rejected frame is counted, but not converted."""


class Device(Protocol):
    """A frame reader with separate `grab` and `retrieve` stages, so skipping a frame is fast."""

    rate: float

    def grab(self) -> float | None:
        """Wait for a frame and return its timestamp: NaN if it has none, None on failure."""

    def retrieve(self) -> Array | None:
        """Return the grabbed frame in RGB."""

    def close(self) -> None: ...


class Capture:
    """A `Device` that OpenCV reads. Frames are rotated by the rotation tag plus `rotate`."""

    def __init__(
        self, name: object, capture: cv2.VideoCapture, failure: str, rotate: int, timed: bool = True
    ) -> None:
        if not capture.isOpened():
            raise EdgeHarError(f"{name} {failure}")
        self._capture, self._timed = capture, timed
        if max(map(capture.get, (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT))) > MAX_SIDE:
            self.close()
            raise EdgeHarError(f"{name} is over the limit of {MAX_SIDE} pixels per side; resize it")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
        self.rotate = rotate
        self._total_rotation = (_read_rotation_tag(capture) + rotate) % 360
        rate = capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate < MAX_FRAME_RATE else DEFAULT_FRAME_RATE
        self.stated_frames = max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        """The header's approximate frame count. Zero if it has none, as in a live stream."""

    def grab(self) -> float | None:
        if not self._capture.grab():
            return None
        return self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if self._timed else math.nan

    def retrieve(self) -> Array | None:
        is_valid, bgr = self._capture.retrieve()
        # A view: the channels are swapped after resizing, when there are few pixels left.
        return rotate_frame(bgr, self._total_rotation)[..., ::-1] if is_valid else None

    def close(self) -> None:
        self._capture.release()


def rotate_frame(frame: Array, degrees: int) -> Array:
    """Return `frame` rotated clockwise by 90, 180 or 270 `degrees`, or else unchanged."""
    return cv2.rotate(frame, ROTATE_CODES[degrees]) if degrees in ROTATE_CODES else frame


def _read_rotation_tag(capture: cv2.VideoCapture) -> int:
    """Return the clockwise rotation in degrees that makes the stored frames upright."""
    # A backend without the property, such as V4L2, returns 0 or -1.
    degrees = 90 * round(capture.get(cv2.CAP_PROP_ORIENTATION_META) / 90)
    # OpenCV 4.6 alone reports the counterclockwise angle (opencv#22088).
    return -degrees if cv2.__version__.startswith("4.6.") else degrees


def open_video(name: str, rotate: int = 0) -> Capture:
    return _open_url(name, rotate) if "://" in name else _open_file(Path(name), rotate)


def _open_file(path: Path, rotate: int) -> Capture:
    if not path.is_file():
        raise EdgeHarError(f"{path}: there is no such video file; check the path")
    with path.open("rb") as file:
        try:
            # The prefix stops FFmpeg from parsing a protocol out of the file name.
            location = "file:" + os.fsencode(path).decode()
        except UnicodeDecodeError:  # OpenCV crashes on such a name, which only Linux allows
            location = f"/dev/fd/{file.fileno()}"
        capture = cv2.VideoCapture(location, cv2.CAP_FFMPEG)
    return Capture(path, capture, "is truncated or not a video; copy it again", rotate)


def has_timestamps(path: Path) -> bool:
    """Return whether the video has timestamps. Raw H.264 and Motion JPEG streams have none."""
    with closing(_open_file(path, 0)) as capture, path.open("rb") as file:
        # FFmpeg generates timestamps at 25 fps for concatenated and multipart JPEG images.
        if file.read(2) in (b"\xff\xd8", b"--"):
            return False
        timestamps = list(islice(iter(capture.grab, None), PROBE_FRAME_COUNT))
    return len(timestamps) < 2 or len(set(timestamps)) > 1


def _open_url(url: str, rotate: int) -> Capture:
    timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, OPEN_TIMEOUT_SECONDS * 1000]
    timeouts += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, READ_TIMEOUT_SECONDS * 1000]
    capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, timeouts)
    failure = "gives no video; check the address, the login and the network"
    # A live Motion JPEG stream has no timestamps, and FFmpeg generates them at 25 fps.
    is_jpeg = capture.get(cv2.CAP_PROP_FOURCC) == int.from_bytes(b"MJPG", "little")
    timed = not is_jpeg or capture.get(cv2.CAP_PROP_FRAME_COUNT) > 0
    return Capture(redact_url(url), capture, failure, rotate, timed)


def open_usb(name: str, rotate: int = 0) -> Capture:
    path = re.sub("^usb:", "/dev/video", name)
    if not Path(path).exists():
        remedy = "plug it in and see `v4l2-ctl --list-devices`, or pass `picamera` for a Pi camera"
        raise EdgeHarError(f"no camera at {name}", remedy)
    if not os.access(path, os.R_OK | os.W_OK):
        raise EdgeHarError(f"no access to {path}; run `sudo adduser $USER video` and log in again")
    failure = f"is busy or not a camera; stop the program that `fuser -v {path}` names"
    return Capture(path, cv2.VideoCapture(path, cv2.CAP_V4L2), failure, rotate)


def redact_url(name: str) -> str:
    """Return `name` without a URL's credentials and query."""
    return re.sub(r"(?<=://).*@|\?.*", "", name) if "://" in name else name
