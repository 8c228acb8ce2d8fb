"""Compare `edge-har bench` with a baseline interpreter loop.

The command's `graph` median is compared with a loop that does not import edge-har: the stock
interpreter on random inputs, with `perf_counter` around each `invoke()`. Each runs in a separate
process, interleaved, and the medians of the rounds are compared. `push` is also reported: it
includes the front end, copying and smoothing, so it has no baseline equivalent. Requires
../shared/data.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

from edge_har.model import find_model

PRETRAINED = Path(__file__).parents[2] / "shared/data/models/pretrained"
ROUNDS, SECONDS = 5, 0.5
BARE_LOOP = """
import sys, time
import numpy as np
from ai_edge_litert.interpreter import Interpreter

interpreter = Interpreter(sys.argv[1], num_threads=1)
interpreter.allocate_tensors()
for x in interpreter.get_input_details():
    top = 1 if x["dtype"] == np.float32 else 127
    interpreter.set_tensor(x["index"], (top * np.random.random(x["shape"])).astype(x["dtype"]))
times, end = [], time.perf_counter() + float(sys.argv[2])
while time.perf_counter() < end:
    start = time.perf_counter()
    interpreter.invoke()
    times.append(time.perf_counter() - start)
print(1e6 * np.median(times))
"""


def run_python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def main():
    print(
        f"{'median µs':42} {'bare invoke':>11} {'bench graph':>11} {'delta':>7} {'bench push':>11}"
    )
    for path in (find_model("pocket"), *sorted(PRETRAINED.glob("*.tflite"))):
        bare, rounds = [], []
        for _ in range(ROUNDS):
            bare.append(run_python("-c", BARE_LOOP, path, SECONDS))
            run = run_python("-m", "edge_har.cli", "bench", path, "--seconds", SECONDS, "--json")
            rounds.append(run["models"][0]["timings"])
        bare_median = statistics.median(bare)
        medians = {name: statistics.median(x[name]["p50_us"] for x in rounds) for name in rounds[0]}
        push = f"{medians['push']:,.2f}" if "push" in medians else "-"
        difference = medians["graph"] / bare_median - 1
        print(
            f"{path.name:42} {bare_median:11,.2f} {medians['graph']:11,.2f} "
            f"{difference:+7.1%} {push:>11}"
        )
    print("target: bench graph within 5% of bare invoke")


if __name__ == "__main__":
    main()
