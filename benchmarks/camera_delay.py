"""Measure latency and memory when inference time is three times the camera's frame period.

The picamera2 double runs at 30 fps. Each inference of a small model adds MoveNet calls as CPU load
until `INFERENCE_SECONDS` have elapsed. Latency is measured from the sensor timestamp of the
frame to the time when `Recognizer.run` yields its prediction. Memory is the resident set
size, from the end of the first quarter of the run to its end. Requires ../shared/data.
"""

import os
import sys
import tempfile
from itertools import islice
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.camera_pose import MOVENET
from edge_har import Recognizer
from edge_har.model.interpreter import Interpreter
from edge_har.spec import FrameInput, Spec
from tests.models import write_tiny_model
from tests.picamera2_double import Rig

RATE, PREDICTION_COUNT = 30, 300
INFERENCE_SECONDS = 3 / RATE


def read_resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def add_inference_load(recognizer: Recognizer) -> None:
    invoke, work = recognizer._model._invoke, Interpreter(MOVENET).invoke

    def invoke_with_cpu_load() -> None:
        end = perf_counter() + INFERENCE_SECONDS
        invoke()
        while perf_counter() < end:
            work()

    recognizer._model._invoke = invoke_with_cpu_load


def main() -> None:
    module = Rig().create_module()
    sys.modules.update({"picamera2": module, "picamera2.allocators": module.allocators})
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.tflite")
        write_tiny_model(path, Spec(FrameInput(64, 64), ("a", "b"), 15, 1, RATE))
        recognizer = Recognizer(path)
    add_inference_load(recognizer)
    samples = [
        (p.delay, read_resident_mib()) for p in islice(recognizer.run("picamera"), PREDICTION_COUNT)
    ]
    delays, memory = np.array(samples).T
    middle, worst = np.percentile(delays / INFERENCE_SECONDS, [50, 100])
    print(f"{recognizer.health.lost} of {recognizer.health.received} frames dropped")
    print(f"delay in inference times: median {middle:.2f}, worst {worst:.2f} (target: under 2)")
    print(f"memory growth: {memory[-1] - memory[PREDICTION_COUNT // 4]:+.2f} MiB (target: flat)")


if __name__ == "__main__":
    main()
