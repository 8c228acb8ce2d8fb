"""What `make demo` runs: convert a Keras model, stream into it, and compare the latency."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from edge_har import Recognizer
from edge_har.cli import cli
from edge_har.model import BUNDLED
from edge_har.timing import make_push_workload, measure_interleaved
from edge_har_convert import load_model

keras_file = BUNDLED / "pocket.keras"

with tempfile.TemporaryDirectory() as directory:
    converted = str(Path(directory, "pocket.tflite"))
    print("1. Convert a Keras model\n")
    cli(["convert", str(keras_file), "-o", converted], standalone_mode=False)

    print("\n2. Run it\n")
    cli(["demo", converted, *sys.argv[1:]], standalone_mode=False)

    print("\n3. Time one prediction on this CPU\n")
    recognizer, model = Recognizer(converted), load_model(keras_file)
    window = np.zeros((1, *model.inputs[0].shape[1:]), np.float32)
    ways = {
        "Keras, unconverted": lambda: model.predict_on_batch(window),
        "edge-har, streaming": make_push_workload(recognizer),
    }
    ways["Keras, unconverted"]()  # the first call compiles
    for way, latency in measure_interleaved(ways, seconds=1).items():
        print(f"{way:<20} {latency.p50_us:8,.1f} µs")
    print("\n`make race` compares with stock TFLite, ONNX Runtime and OpenVINO.")
