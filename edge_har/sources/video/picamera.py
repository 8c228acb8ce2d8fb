"""A Raspberry Pi camera, through picamera2."""

import errno
import os
import re
from concurrent.futures import CancelledError
from typing import Any

from edge_har._utils.types import Array
from edge_har.errors import EdgeHarError
from edge_har.sources.video.capture import DEFAULT_FRAME_RATE, READ_TIMEOUT_SECONDS, rotate_frame
from edge_har.spec import Spec
from edge_har.vision.sampling import get_frame_rate

RGB_FORMAT = "BGR888"  # libcamera names a pixel's bytes from last to first
ALIGNMENT = 64
FRAME_WIDTH, PERSON_WIDTH = 320, 640
"""The typical training width of video networks, and a width for cropping a distant person."""


class PiCamera:
    """A `Device` that captures the full field of view, downscaled by the camera's hardware."""

    def __init__(self, name: str, spec: Spec | None, rotate: int = 0) -> None:
        self._camera = _open_camera(int(name.partition(":")[2] or 0))
        self._request: Any = None
        self._rotate = rotate
        self.rate = max(DEFAULT_FRAME_RATE, get_frame_rate(spec) if spec else 0)
        try:
            self._camera.configure(self._create_configuration(spec))
            self._camera.start()
        except (RuntimeError, OSError) as error:
            self.close()
            remedy = "try it with `rpicam-hello`, or pass `usb:0` for a USB camera"
            if isinstance(error, OSError) and error.errno == errno.ENOMEM:
                remedy = (
                    "stop other camera and display programs, or enlarge the CMA pool with "
                    "`dtoverlay=vc4-kms-v3d,cma-128` in /boot/firmware/config.txt"
                )
            raise EdgeHarError(f"cannot start {name} ({error}); {remedy}") from error

    def _list_sensor_modes(self) -> list[dict[str, Any]]:
        """Return the raw sensor modes without allocating frame buffers.

        `sensor_modes` configures each mode in turn, and the buffers of the full-resolution mode
        exceed the CMA pool of a small Pi (picamera2#1358). The base `Allocator` allocates nothing.
        """
        from picamera2.allocators import Allocator

        allocator, self._camera.allocator = self._camera.allocator, Allocator()
        try:
            return [mode for mode in self._camera.sensor_modes if "crop_limits" in mode]
        finally:
            self._camera.allocator = allocator

    def _create_configuration(self, spec: Spec | None) -> Any:
        # By default, picamera2 selects a small mode that crops to the centre of the sensor.
        modes = self._list_sensor_modes()
        if not modes:
            raise RuntimeError("it is not a ribbon camera")
        widest = max(map(_compute_field_of_view, modes))
        # Camera Module 2 also has 8-bit modes, which are faster but lose shadow detail.
        mode = max(
            (mode for mode in modes if _compute_field_of_view(mode) > 0.95 * widest),
            key=lambda mode: (min(mode["fps"], self.rate), mode["bit_depth"] > 8, mode["fps"]),
        )
        self.rate = min(self.rate, mode["fps"])
        size = _choose_frame_size(mode["size"], spec, self._rotate)
        return self._camera.create_video_configuration(
            main={"format": RGB_FORMAT, "size": size},
            sensor={"output_size": mode["size"], "bit_depth": mode["bit_depth"]},
            controls={"FrameRate": self.rate},
        )

    def grab(self) -> float | None:
        self._release_request()
        try:
            self._request = self._camera.capture_request(wait=float(READ_TIMEOUT_SECONDS))
        except (TimeoutError, CancelledError):
            return None
        return float(self._request.get_metadata()["SensorTimestamp"] / 1e9)

    def retrieve(self) -> Array:
        return rotate_frame(self._request.make_array("main"), self._rotate)

    def close(self) -> None:
        self._release_request()
        self._camera.cancel_all_and_flush()  # otherwise a capture that timed out makes close() hang
        self._camera.close()

    def _release_request(self) -> None:
        if self._request is not None:
            self._request.release()
            self._request = None


def _compute_field_of_view(mode: dict[str, Any]) -> int:
    _, _, width, height = mode["crop_limits"]
    return int(width * height)


def _choose_frame_size(sensor: tuple[int, int], spec: Spec | None, rotate: int) -> tuple[int, int]:
    """Return a frame size sufficient for `spec`, with the aspect ratio of `sensor`."""
    aspect, width = sensor[0] / sensor[1], PERSON_WIDTH
    if spec and spec.input.takes_pixels and not spec.input.person_crop:
        min_height, min_width, _ = spec.input.step_shape
        if rotate in (90, 270):
            min_width, min_height = min_height, min_width
        width = max(FRAME_WIDTH, min_width, round(min_height * aspect))
    width = min(width + -width % ALIGNMENT, sensor[0])
    return width, 2 * round(width / aspect / 2)


def _open_camera(number: int) -> Any:
    os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:ERROR")
    try:
        from picamera2 import Picamera2
    except ImportError as error:
        remedy = "run `sudo apt install python3-picamera2`; make venvs with --system-site-packages"
        raise EdgeHarError("picamera2 is missing", remedy) from error
    except ValueError as error:
        raise EdgeHarError('picamera2 needs an older numpy; run: pip install "numpy<2"') from error
    if number >= len(Picamera2.global_camera_info()):
        remedy = "power off, reseat its ribbon cable, then check `rpicam-hello --list-cameras`"
        raise EdgeHarError(f"no Pi camera {number}", remedy)
    try:
        return Picamera2(number)
    except (RuntimeError, IndexError, OSError) as error:
        if re.search("dma_?heap", str(error), re.IGNORECASE):
            raise EdgeHarError(
                f"cannot open /dev/dma_heap ({error}); run `sudo adduser $USER video` and log in "
                "again, or in a container pass the devices in /dev/dma_heap through"
            ) from error
        remedy = "stop the program that `fuser -v /dev/media*` names"
        raise EdgeHarError(f"the Pi camera is busy ({error.__cause__ or error})", remedy) from error
