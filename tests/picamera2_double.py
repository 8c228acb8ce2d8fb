"""A test double for picamera2, which reproduces its failure modes.

Format names reverse channel order, small sizes select a cropped mode, other aspect ratios crop,
buffers are finite, unread frames are dropped, and a capture that timed out makes `stop` hang.
`sensor_modes` allocates buffers for every mode from a finite CMA pool, Camera Module 2 has faster
8-bit modes, and the constructor fails without access to /dev/dma_heap.
"""

import errno
import math
import time
import types
from dataclasses import dataclass, field

import cv2
import numpy as np


def _make_mode(size, fps, crop_limits, bit_depth=10):
    return {"size": size, "fps": fps, "crop_limits": crop_limits, "bit_depth": bit_depth}


V2 = [
    _make_mode((640, 480), 206.65, (1000, 752, 1280, 960), 8),
    _make_mode((1640, 1232), 83.7, (0, 0, 3280, 2464), 8),
    _make_mode((1920, 1080), 47.57, (680, 692, 1920, 1080), 8),
    _make_mode((3280, 2464), 21.19, (0, 0, 3280, 2464), 8),
    _make_mode((640, 480), 103.3, (1000, 752, 1280, 960)),
    _make_mode((1640, 1232), 41.85, (0, 0, 3280, 2464)),
    _make_mode((1920, 1080), 47.57, (680, 692, 1920, 1080)),
    _make_mode((3280, 2464), 21.19, (0, 0, 3280, 2464)),
]
V3 = [
    _make_mode((1536, 864), 120.13, (768, 432, 3072, 1728)),
    _make_mode((2304, 1296), 56.03, (0, 0, 4608, 2592)),
    _make_mode((4608, 2592), 14.35, (0, 0, 4608, 2592)),
]
CHANNELS = {"BGR888": [0, 1, 2], "RGB888": [2, 1, 0], "XBGR8888": [0, 1, 2, 0]}


@dataclass
class Rig:
    """The simulated hardware. `scene(seconds)` returns the RGB image on the whole sensor."""

    scene: object = lambda _: np.full((48, 64, 3), (200, 100, 10), np.uint8)
    modes: list = field(default_factory=lambda: V2)
    present: bool = True
    absent_error: type = RuntimeError
    busy: bool = False
    stalled: bool = False
    """No frames arrive until the camera is opened again."""
    dead: bool = False
    cma_bytes: int = 256 << 20
    """The free memory for frame buffers."""
    dma_heap_error: Exception | None = None
    cameras: list = field(default_factory=list)

    def create_module(self):
        module = types.ModuleType("picamera2")
        module.Picamera2 = type("Picamera2", (Picamera2,), {"rig": self})
        module.allocators = types.ModuleType("picamera2.allocators")
        module.allocators.Allocator = Allocator
        return module


class Allocator:
    def allocate(self, byte_count):
        pass


class DmaAllocator(Allocator):
    def __init__(self, rig):
        if rig.dma_heap_error:
            raise rig.dma_heap_error
        self.rig = rig

    def allocate(self, byte_count):
        if byte_count > self.rig.cma_bytes:
            raise OSError(errno.ENOMEM, "Cannot allocate memory")


class Picamera2:
    rig: Rig

    @classmethod
    def global_camera_info(cls):
        return [{"Model": "imx219", "Num": 0}] if cls.rig.present else []

    def __init__(self, camera_num=0):
        if camera_num >= len(self.global_camera_info()):
            raise self.rig.absent_error("no such camera")
        if self.rig.busy or any(not camera.closed for camera in self.rig.cameras):
            cause = RuntimeError("Failed to acquire camera: Device or resource busy")
            raise RuntimeError("Camera __init__ sequence did not complete.") from cause
        self.rig.stalled = self.started = self.closed = self.queued_job = False
        self.config = None
        self.request_count = 0
        self.allocator = DmaAllocator(self.rig)
        self.rig.cameras.append(self)

    @property
    def sensor_modes(self):
        for mode in self.rig.modes:
            if "size" in mode:
                sensor = {"output_size": mode["size"], "bit_depth": mode["bit_depth"]}
                self.configure(self.create_video_configuration({"size": (640, 480)}, sensor, {}, 4))
        return self.rig.modes

    def create_video_configuration(self, main=None, sensor=None, controls=None, buffer_count=6):
        main = {"format": "XBGR8888", "size": (1280, 720)} | (main or {})
        main["size"] = tuple(side // 2 * 2 for side in main["size"])
        return {"main": main, "sensor": sensor or {}, "controls": controls or {}, "n": buffer_count}

    def configure(self, config):
        if self.started:
            raise RuntimeError("Camera must be stopped before configuring")
        size = config["sensor"].get("output_size", config["main"]["size"])
        bit_depth = config["sensor"].get("bit_depth", 10)
        modes = [mode for mode in self.rig.modes if mode["bit_depth"] == bit_depth]
        self.mode = next((m for m in modes if min(np.subtract(m["size"], size)) >= 0), modes[-1])
        raw_bytes = math.prod(self.mode["size"]) * bit_depth // 8
        main_bytes = math.prod(config["main"]["size"]) * len(CHANNELS[config["main"]["format"]])
        self.allocator.allocate(config["n"] * (raw_bytes + main_bytes))
        self.config, self.has_buffers = config, isinstance(self.allocator, DmaAllocator)

    def start(self):
        assert self.has_buffers
        self.rate = min(self.config["controls"].get("FrameRate", 30), self.mode["fps"])
        self.started, self.start_time, self.index = True, _read_boot_time(), 0

    def capture_request(self, wait=None):
        if self.rig.stalled or self.rig.dead or self.request_count >= self.config["n"]:
            assert wait, "this would block for ever"
            time.sleep(min(wait, 0.1))
            self.queued_job = True
            raise TimeoutError
        self.index = max(
            self.index + 1, math.floor((_read_boot_time() - self.start_time) * self.rate)
        )
        time.sleep(max(0, self.start_time + self.index / self.rate - _read_boot_time()))
        self.request_count += 1
        return Request(self, self.index / self.rate)

    def cancel_all_and_flush(self):
        self.queued_job = False

    def stop(self):
        assert not self.queued_job, "this would hang"
        self.started = False

    def close(self):
        self.stop()
        self.closed = True


class Request:
    def __init__(self, camera, seconds):
        self._camera, self._seconds, self._released = camera, seconds, False

    def get_metadata(self):
        return {"SensorTimestamp": round((self._camera.start_time + self._seconds) * 1e9)}

    def make_array(self, name):
        assert not self._released
        camera, stream = self._camera, self._camera.config[name]
        scene = camera.rig.scene(self._seconds)
        width, height = stream["size"]
        visible_size = np.array(camera.mode["crop_limits"][2:])
        visible_size = np.array((width, height)) * min(visible_size / (width, height))
        margins = (1 - visible_size / camera.rig.modes[-1]["size"]) / 2
        x, y = np.rint(margins * scene.shape[1::-1]).astype(int)
        image = cv2.resize(scene[y : len(scene) - y, x : scene.shape[1] - x], (width, height))
        order = CHANNELS[stream["format"]]
        return image if order == [0, 1, 2] else image[..., order].copy()

    def release(self):
        assert not self._released, "released twice"
        self._released = True
        self._camera.request_count -= 1


def _read_boot_time():
    return time.clock_gettime(time.CLOCK_BOOTTIME)
