"""Python API workloads. Each function performs the setup and returns the callable to time."""

from collections import deque
from collections.abc import Callable
from contextlib import closing

import numpy as np

from edge_har import Recognizer
from edge_har.sources.recording import RecordingSource

Work = Callable[[], object]


def prepare_push(rate: float | None, chunk: int, jitter: float = 0) -> Work:
    """Return a workload that pushes the session in chunks, without timestamps if `rate` is None."""
    recognizer, values = Recognizer("pocket"), np.load("session.npy")
    values = values[: round(len(values) * (rate or 20) / 50)]
    delays = np.random.default_rng(0).uniform(0, jitter, len(values))
    times = np.arange(len(values)) / rate + delays if rate else None

    def run_workload() -> None:
        for start in range(0, len(values), chunk):
            recognizer.push(
                values[start : start + chunk], times[start : start + chunk] if rate else None
            )

    return run_workload


def prepare_keypoint_push(hops: int) -> Work:
    recognizer = Recognizer("workout")
    poses = np.random.default_rng(0).uniform(0.5, 1, (100, recognizer.spec.hop, 17, 3))
    return lambda: deque((recognizer.push(poses[n % 100]) for n in range(hops)), 0)


def prepare_port_run(port: str, rate: float, samples: int) -> Work:
    recognizer = Recognizer("pocket")

    def run_workload() -> None:
        with closing(recognizer.run(port, rate=rate)) as predictions:
            next(each for each in predictions if each.time >= samples / rate)
        assert not (recognizer.health.lost or recognizer.health.gaps)

    return run_workload


def prepare_read(path: str) -> Work:
    return lambda: deque(RecordingSource(path), 0)
