"""Benchmark workloads: callables that each compute one prediction from seeded noise."""

import itertools
from collections.abc import Callable

import numpy as np

from edge_har._utils.types import Array
from edge_har.model.interpreter import Interpreter
from edge_har.runtime.recognizer import Recognizer
from edge_har.sensors.channels import ACCELERATION_UNITS, MAGNITUDE
from edge_har.spec import Input, Spec
from edge_har.vision.sampling import get_frame_rate

CAMERA_FRAME = (480, 640, 3)
DISTINCT_HOPS = 7
"""The input cycles through this many hops, since one repeated hop can be an input fault."""


def make_invoke_workload(interpreter: Interpreter) -> Callable[[], object]:
    """Return a call that runs only the graph."""
    fill_inputs(interpreter)
    interpreter.invoke()
    return interpreter.invoke_again


def fill_inputs(interpreter: Interpreter) -> None:
    """Fill the input tensors with noise, because some kernels have a fast path for zeros."""
    random = np.random.default_rng(0)
    for tensor in interpreter.inputs.values():
        if tensor.dtype.kind == "f":
            tensor[...] = random.random(tensor.shape, np.float32)
        else:  # wider integers may be indices
            tensor[...] = random.integers(0, 128 if tensor.itemsize == 1 else 1, tensor.shape)


def make_push_workload(recognizer: Recognizer) -> Callable[[], object]:
    """Return a call that pushes one hop in the model's own format, with minimal preprocessing."""
    spec = recognizer.spec
    recognizer.push(generate_input_noise(spec, spec.window))
    hops = np.split(generate_input_noise(spec, DISTINCT_HOPS * spec.hop), DISTINCT_HOPS)
    return map(recognizer.push, itertools.cycle(hops)).__next__


def make_front_end_workload(recognizer: Recognizer) -> Callable[[], object]:
    """Return a call that pushes one timed hop, which is resampled, resized or pose-tracked."""
    spec = recognizer.spec
    count = spec.hop * spec.input.merge
    if spec.input.is_sensor:
        values = generate_input_noise(spec, DISTINCT_HOPS * count)
        hops = itertools.cycle(np.split(values, DISTINCT_HOPS))
    else:
        frames = np.random.default_rng(0).integers(0, 256, (2, *CAMERA_FRAME), np.uint8)
        hops = itertools.cycle([np.broadcast_to(frame, (count, *CAMERA_FRAME)) for frame in frames])
    times = np.arange(count) / get_frame_rate(spec)
    starts = (index * spec.hop_seconds for index in itertools.count())

    def push_hop() -> object:
        return recognizer.push(next(hops), times + next(starts))

    for _ in range(spec.count_warmup_hops(spec.hop) + 1):
        push_hop()
    return push_hop


def generate_input_noise(spec: Spec, count: int) -> Array:
    """Return seeded values for `push` that produce `count` steps."""
    model_input = spec.input
    if model_input.takes_keypoints:
        return np.random.default_rng(0).uniform(0.5, 1, (count, 17, 3)).astype(np.float32)
    if model_input.takes_pixels:
        return generate_step_noise(model_input, count * model_input.merge)
    samples = generate_step_noise(model_input, count)
    for index, channel in enumerate(
        model_input.channels
    ):  # acceleration needs gravity to be valid input
        if channel.name.startswith("acc_") and channel.unit in ACCELERATION_UNITS:
            mean_g = 1 if channel.name in ("acc_z", MAGNITUDE) else 0
            in_g = np.random.default_rng(index).normal(mean_g, 0.1, count)
            samples[:, index] = in_g / ACCELERATION_UNITS[channel.unit]
    return samples


def generate_step_noise(model_input: Input, count: int) -> Array:
    """Return `count` seeded steps in the range that the model's normalization expects."""
    random, shape = np.random.default_rng(0), (count, *model_input.step_shape)
    if model_input.takes_pixels:
        return random.integers(0, 256, shape, np.uint8)
    return random.normal(*model_input.get_normalization(), shape).astype(np.float32)
