import http.server
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.picamera2_double import Rig


@pytest.fixture
def movenet(shared, monkeypatch):
    path = shared / "models/pretrained/movenet_single_pose_lightning_ptq.tflite"
    monkeypatch.setenv("EDGE_HAR_POSE_MODEL", str(path))
    return path


@pytest.fixture
def picamera(monkeypatch):
    """Provide the simulated hardware state of the picamera2 test double."""
    rig = Rig()
    module = rig.create_module()
    monkeypatch.setitem(sys.modules, "picamera2", module)
    monkeypatch.setitem(sys.modules, "picamera2.allocators", module.allocators)
    monkeypatch.setattr("edge_har.sources.video.camera.RETRY_SECONDS", 0.01)
    return rig


@pytest.fixture
def ffmpeg(tool):
    def run_ffmpeg(*arguments, **options):
        command = [tool("ffmpeg"), "-v", "error", "-y", *map(str, arguments)]
        subprocess.run(command, check=True, **options)

    return run_ffmpeg


@pytest.fixture
def clip(ffmpeg, tmp_path):
    """Return a lossless video writer. An integer `frames` generates grey levels 0, 1, 2..."""

    def write_clip(frames, fps=25, name="clip.mkv", options=("-c:v", "ffv1")):
        if isinstance(frames, int):
            frames = np.arange(frames, dtype=np.uint8)[:, None, None, None] * np.ones((48, 64, 3))
        frames = np.asarray(frames, np.uint8)
        size = f"{frames.shape[2]}x{frames.shape[1]}"
        raw = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", fps, "-i", "-")
        ffmpeg(*raw, *options, tmp_path / name, input=frames.tobytes())
        return tmp_path / name

    return write_clip


@pytest.fixture
def serve(monkeypatch):
    """Yield a function that starts a loopback HTTP server with GET handler `respond`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def start_server(respond):
        members = {"do_GET": respond, "log_message": lambda *_: None}
        handler = type("Handler", (http.server.BaseHTTPRequestHandler,), members)
        servers.append(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        servers[-1].handle_error = lambda *_: None  # a client that disconnects
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,)).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()
