"""Compare the time from frames to ResDC-GRU predictions with an OpenCV + deque + TFLite loop.

Both implementations use the same random weights and one thread, and predict on every frame. Each
runs its fastest variant whose scores are within 0.05 of Keras's. The input is a real clip, scaled
up. Implementations are interleaved, and each result is a median over the rounds.

camera  640 × 480 BGR frames in memory, as OpenCV returns them; CPU time of the whole process.
file    a 720p H.264 file, compared with a `VideoCapture.read` loop; wall time.

Requires ../shared/data and ffmpeg.
"""

import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.camera_pose import CLIP
from benchmarks.peers import convert_with_stock_tflite
from edge_har import Recognizer
from edge_har._utils.types import Array
from edge_har.spec import FrameInput, Spec
from edge_har_convert import convert
from edge_har_convert.backend import keras
from edge_har_train.networks.resdc import build_resdc_gru

WINDOW, SIDE, RATE, CLASSES = 15, 64, 25, 10
TOLERANCE = 0.05
Implementation = Callable[[Iterable[Array]], list[Array]]


def decode_frames(path: Path) -> Iterator[Array]:
    capture = cv2.VideoCapture(str(path))
    while (frame := capture.read()[1]) is not None:
        yield frame


def preprocess_frame(bgr: Array) -> Array:
    return cv2.cvtColor(cv2.resize(bgr, (SIDE, SIDE)), cv2.COLOR_BGR2RGB).astype(np.float32) / 255


def run_baseline_loop(interpreter: Interpreter, frames: Iterable[Array]) -> list[Array]:
    [input_details], [output_details] = (
        interpreter.get_input_details(),
        interpreter.get_output_details(),
    )
    window, outputs = deque(maxlen=WINDOW), []
    for frame in frames:
        window.append(preprocess_frame(frame))
        if len(window) == WINDOW:
            interpreter.set_tensor(input_details["index"], np.array(window)[None])
            interpreter.invoke()
            outputs.append(interpreter.get_tensor(output_details["index"])[0])
    return outputs


def run_edge_har_loop(recognizer: Recognizer, frames: Iterable[Array]) -> list[Array]:
    recognizer.reset()
    pushes = (recognizer.push(bgr[..., ::-1], index / RATE) for index, bgr in enumerate(frames))
    return [prediction.scores for predictions in pushes for prediction in predictions]


def measure_median_times(
    runs: dict[str, Callable[[], object]], clock: Callable[[], float]
) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(5):
        for name, run in runs.items():
            start = clock()
            run()
            times[name].append(clock() - start)
    return {name: median(seconds) for name, seconds in times.items()}


def find_fastest_variant(
    variants: dict[str, Implementation], frames: list[Array], expected: Array
) -> str:
    accurate = [
        n for n, variant in variants.items() if abs(variant(frames)[0] - expected).max() < TOLERANCE
    ]
    seconds = measure_median_times(
        {name: partial(variants[name], frames[:40]) for name in accurate}, process_time
    )
    return min(seconds, key=seconds.__getitem__)


def main(directory: Path) -> None:
    video = directory / "720p.mp4"
    encode = ["-vf", "scale=1280:720", "-frames:v", "400", "-c:v", "libx264", "-preset", "fast"]
    source = ["-v", "error", "-stream_loop", "9", "-i", CLIP]
    subprocess.run(["ffmpeg", *source, *encode, video], check=True)
    frames = [cv2.resize(frame, (640, 480)) for frame in decode_frames(CLIP)][:50]
    keras.utils.set_random_seed(0)
    network = build_resdc_gru(CLASSES)
    window = np.array([preprocess_frame(frame) for frame in frames[:WINDOW]])
    expected = np.asarray(network(window[None]))[0]

    spec = Spec(FrameInput(SIDE, SIDE), tuple(map(str, range(CLASSES))), WINDOW, 1, RATE)
    convert(
        network, directory / "m.tflite", spec=spec, data=CLIP, max_drop=100, keep_candidates=True
    )
    recognizers = {path.stem[2:]: Recognizer(path) for path in directory.glob("m.*.tflite")}
    stock = {}
    for recipe, content in convert_with_stock_tflite(network, window[None]).items():
        interpreter = Interpreter(model_content=content, num_threads=1)
        interpreter.allocate_tensors()
        stock[recipe] = partial(run_baseline_loop, interpreter)
    edge_har_variants = {
        name: partial(run_edge_har_loop, recognizer) for name, recognizer in recognizers.items()
    }
    precision, recipe = (
        find_fastest_variant(edge_har_variants, frames, expected),
        find_fastest_variant(stock, frames, expected),
    )
    print(f"edge-har runs {precision}, and stock TFLite {recipe}")

    frames *= 10
    runs = {
        "edge-har": partial(edge_har_variants[precision], frames),
        "baseline": partial(stock[recipe], frames),
    }
    cpu = {
        name: 1e6 * time / len(frames)
        for name, time in measure_median_times(runs, process_time).items()
    }
    print(
        f"camera: {cpu['edge-har']:.0f} µs of CPU a frame against {cpu['baseline']:.0f}: "
        f"{cpu['baseline'] / cpu['edge-har']:.1f}× less (target: 8×)"
    )
    runs = {
        "edge-har": lambda: list(recognizers[precision].run(video)),
        "baseline": lambda: stock[recipe](decode_frames(video)),
        "bare": lambda: deque(decode_frames(video), maxlen=0),
    }
    wall = measure_median_times(runs, perf_counter)
    elapsed = wall["edge-har"]
    print(
        f"file: {400 / elapsed:.0f} fps, {wall['baseline'] / elapsed:.1f}× the baseline loop, "
        f"{elapsed / wall['bare'] - 1:+.0%} time against bare decoding (target: 3×, or +10%)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
