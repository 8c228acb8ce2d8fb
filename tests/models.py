"""Build minimal TFLite models for any spec, without TensorFlow."""

import math

import numpy as np

from edge_har.model import attach_spec
from edge_har.model.stream import EMBEDDING, INPUT, SCORES
from edge_har.spec import Channel, FrameInput, MotionInput, Spec
from edge_har_convert.tflite import build, flatbuffer
from edge_har_convert.tflite.graph import ABSENT, Graph, Quantization, Tensor, make_constant


def write_tiny_model(path, spec, seed=0):
    """Write a random linear classifier over the whole window, and return its path."""
    x = steps = Tensor((spec.window, *spec.input.step_shape))
    if isinstance(spec.input, FrameInput):
        steps.dtype, steps.quantization = np.dtype(np.uint8), Quantization(np.ones(1))
        x = build.apply_affine(build.dequantize(steps), 1 / 64, -2)
    x = build.copy(build.reshape(x, (1, -1)))
    weights = np.random.default_rng(seed).normal(size=(len(spec.labels), x.size))
    weights /= math.sqrt(x.size)
    options = flatbuffer.schema.FullyConnectedOptionsT()
    logits = build.apply_operator(
        "FULLY_CONNECTED", [x, make_constant(weights), ABSENT], (1, len(weights)), options
    )
    graph = Graph({INPUT: steps}, {SCORES: build.softmax(logits), EMBEDDING: x})
    path.write_bytes(flatbuffer.write_graph(graph))
    attach_spec(path, spec)
    return path


def write_constant_model(path, task, scores):
    """Write a sensor model that returns `scores` for every window, and return its path."""
    channels = tuple(Channel(f"acc_{axis}", "raw") for axis in "xyz")
    spec = Spec(MotionInput(channels), tuple("abc"[: len(scores)]), 20, 10, 20, task=task)
    steps = Tensor((spec.window, len(channels)))
    x = build.copy(build.reshape(steps, (1, -1)))
    output = build.apply_dense(x, np.zeros((len(scores), x.size)), scores)
    path.write_bytes(flatbuffer.write_graph(Graph({INPUT: steps}, {SCORES: output, EMBEDDING: x})))
    attach_spec(path, spec)
    return path
