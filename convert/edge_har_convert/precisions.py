"""Serializes a graph at each precision."""

import functools
from dataclasses import replace

import numpy as np

from edge_har._utils.types import Array
from edge_har.model import Model
from edge_har.model.interpreter import Interpreter
from edge_har.model.stream import INPUT
from edge_har.progress import track_progress
from edge_har.spec import Spec
from edge_har_convert.tflite import build, flatbuffer, int8, pairing, weights
from edge_har_convert.tflite.graph import Graph, Tensor

PRECISIONS = ("float32", "float16", "dynamic", "int8")


def encode_graph(
    graph: Graph, precision: str, spec: Spec, calibration: Array | None = None
) -> bytes:
    """Quantize `graph` in place and serialize it. int8 needs `calibration` windows of steps."""
    if precision == "float16":
        weights.convert_to_float16(graph)
    elif precision == "dynamic":
        weights.convert_to_dynamic_range(graph)
    elif precision == "int8":
        assert calibration is not None
        pairing.pair_pixels(graph)
        int8.convert_to_int8(graph, functools.partial(_calibrate_ranges, graph, spec, calibration))
    return flatbuffer.write_graph(graph)


def _calibrate_ranges(
    graph: Graph, spec: Spec, windows: Array, tensors: list[Tensor]
) -> int8.Ranges:
    """Measure the ranges of `tensors` on `windows` as one stream, so that caches are populated."""
    watched = {f"watched_{i}": x for i, x in enumerate(dict.fromkeys(tensors))}
    flat = {name: build.reshape(x, (-1, *(x.shape[-1:] or [1]))) for name, x in watched.items()}
    rows = {name: build.copy(x) for name, x in flat.items()}
    interpreter = Interpreter(flatbuffer.write_graph(Graph(graph.inputs, graph.outputs | rows)))
    hop = graph.inputs[INPUT].shape[0]
    model = Model(interpreter, replace(spec, hop=hop))
    bounds = {name: np.zeros((2, *x.shape), np.float32) for name, x in rows.items()}
    steps = np.concatenate([*windows, windows[0]])
    for start in track_progress(range(0, len(steps), hop), "calibrating int8"):
        if model.feed(steps[start : start + hop]):
            for name, (low, high) in bounds.items():
                np.fmin(low, interpreter.outputs[name], out=low)
                np.fmax(high, interpreter.outputs[name], out=high)
    return {watched[k]: np.array([x[0].min(0), x[1].max(0)], float) for k, x in bounds.items()}
