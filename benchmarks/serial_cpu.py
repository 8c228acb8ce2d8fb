"""Compare the CPU time from serial bytes to predictions with a readline + deque + invoke script.

Both read the same text lines from a pty that another process feeds, and predict once a hop with the
same network. The baseline script calls pyserial's `readline`, splits the line, appends to a deque
and, once a hop, invokes the stock converter's whole-window file. edge-har is `Recognizer.run` on
our converter's file. Each runs its fastest variant whose scores are within 0.05 of Keras's.

The result is the CPU time of the whole process, all threads, from the first prediction to the last.
Implementations are interleaved, and the median is reported. Unthrottled, it is the cost of the
work alone. In real time, it includes waking up for the data, with cold caches. The minimal loop
sleeps for a hop, splits the received bytes and pushes them, with no validation or reconnection.
"""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from time import process_time, sleep
from typing import Any

import numpy as np
import serial
from ai_edge_litert.interpreter import Interpreter

from benchmarks._board import generate_recording, start_board
from benchmarks.peers import convert_with_stock_tflite
from edge_har import Recognizer
from edge_har._utils.types import Array
from edge_har.model import BUNDLED, read_spec
from edge_har.spec import Spec
from edge_har_convert import convert, load_model
from edge_har_convert.backend import keras
from edge_har_train.networks.wisdm import build_wisdm_lstm

TOLERANCE = 0.05
ROUNDS, EDGE_HAR_PREDICTIONS, BASELINE_PREDICTIONS, REAL_TIME_PREDICTIONS = 3, 3000, 200, 20
Implementation = Callable[[str], Generator[Array, None, None]]


def run_baseline_script(
    interpreter: Interpreter, spec: Spec, name: str
) -> Generator[Array, None, None]:
    [input_details], [output_details] = (
        interpreter.get_input_details(),
        interpreter.get_output_details(),
    )
    window, count = deque(maxlen=spec.window), 0
    with serial.Serial(name, 115200, timeout=1) as port:
        while True:
            try:
                x, y, z = map(float, port.readline().decode().split(","))
            except ValueError:
                continue
            window.append((x, y, z))
            count += 1
            if count >= spec.window and (count - spec.window) % spec.hop == 0:
                interpreter.set_tensor(input_details["index"], np.array(window, np.float32)[None])
                interpreter.invoke()
                yield interpreter.get_tensor(output_details["index"])[0]


def run_edge_har(recognizer: Recognizer, name: str) -> Generator[Array, None, None]:
    with closing(recognizer.run(name, rate=recognizer.spec.rate)) as predictions:
        for prediction in predictions:
            yield prediction.scores


def run_minimal_loop(recognizer: Recognizer, name: str) -> Generator[Array, None, None]:
    spec, remainder = recognizer.spec, b""
    with serial.Serial(name, 115200, timeout=1) as port:
        port.readline()
        while True:
            sleep(spec.hop_seconds)
            lines, _, remainder = (remainder + os.read(port.fileno(), 1 << 16)).rpartition(b"\n")
            values = np.array(lines.replace(b",", b" ").split(), np.float32).reshape(-1, 3)
            yield from (prediction.scores for prediction in recognizer.push(values))


def measure_cpu_per_sample(
    implementation: Implementation, spec: Spec, prediction_count: int, real_time: bool = False
) -> float:
    """Return the CPU microseconds per sample."""
    with (
        start_board(spec.rate, real_time=real_time) as port,
        closing(implementation(port)) as scores,
    ):
        deque(islice(scores, 1 if real_time else prediction_count // 10), maxlen=0)
        start = process_time()
        deque(islice(scores, prediction_count), maxlen=0)
        return 1e6 * (process_time() - start) / prediction_count / spec.hop


def find_fastest_variant(
    variants: dict[str, Implementation], spec: Spec, expected: Array, prediction_count: int
) -> str:
    costs = {}
    for name, variant in variants.items():
        with start_board(spec.rate) as port, closing(variant(port)) as scores:
            error = np.abs(list(islice(scores, len(expected))) - expected).max()
        if error < TOLERANCE:
            costs[name] = measure_cpu_per_sample(variant, spec, prediction_count)
    return min(costs, key=costs.__getitem__)


def compare_unthrottled_cpu_time(
    name: str, network: Any, spec: Spec, directory: Path
) -> tuple[Implementation, Implementation]:
    values = generate_recording(spec.rate)
    starts = range(0, len(values) - spec.window + 1, spec.hop)
    windows = np.array([values[start : start + spec.window] for start in starts])
    expected = np.asarray(network(windows))
    np.save(data := directory / "windows.npy", windows)
    path = directory / f"{name}.tflite"
    convert(network, path, spec=spec, data=data, max_drop=100, keep_candidates=True)
    edge_har_variants = {
        path.suffixes[0][1:]: partial(run_edge_har, Recognizer(path))
        for path in directory.glob(f"{name}.*.tflite")
    }
    stock_variants = {}
    for recipe, content in convert_with_stock_tflite(network, windows).items():
        interpreter = Interpreter(model_content=content, num_threads=1)
        interpreter.allocate_tensors()
        stock_variants[recipe] = partial(run_baseline_script, interpreter, spec)
    precision = find_fastest_variant(edge_har_variants, spec, expected, EDGE_HAR_PREDICTIONS)
    recipe = find_fastest_variant(stock_variants, spec, expected, BASELINE_PREDICTIONS)
    edge_har_result, baseline_result = edge_har_variants[precision], stock_variants[recipe]
    rounds = [
        (
            measure_cpu_per_sample(edge_har_result, spec, EDGE_HAR_PREDICTIONS),
            measure_cpu_per_sample(baseline_result, spec, BASELINE_PREDICTIONS),
        )
        for _ in range(ROUNDS)
    ]
    print_comparison(
        f"{name} ({precision} against {recipe}), unthrottled", *np.median(rounds, axis=0)
    )
    return edge_har_result, baseline_result


def print_comparison(title: str, edge_har_cost: float, baseline_cost: float) -> None:
    print(
        f"{title}: {edge_har_cost:.1f} µs of CPU a sample against {baseline_cost:.1f}: "
        f"{baseline_cost / edge_har_cost:.1f}× less (target: 10×)"
    )


def main(directory: Path) -> None:
    spec = read_spec(BUNDLED / "pocket.keras")
    keras.utils.set_random_seed(0)
    compare_unthrottled_cpu_time(
        "wisdm-lstm",
        build_wisdm_lstm(len(spec.labels)),
        replace(spec, window=200, hop=20),
        directory,
    )
    implementations = compare_unthrottled_cpu_time(
        "pocket", load_model(BUNDLED / "pocket.keras"), spec, directory
    )
    implementations += (partial(run_minimal_loop, *implementations[0].args),)
    edge_har_result, baseline_result, minimal_cost = (
        measure_cpu_per_sample(each, spec, REAL_TIME_PREDICTIONS, real_time=True)
        for each in implementations
    )
    print_comparison(f"pocket, in real time at {spec.rate:g} Hz", edge_har_result, baseline_result)
    print_comparison("the minimal loop, in real time", minimal_cost, baseline_result)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
