"""Compares a conversion with Keras's outputs, computed independently of the converter."""

import keras
import numpy as np

import edge_har
from edge_har_convert import convert

SENSOR = {"rate": 20, "units": "raw", "no_scaling": True}
VIDEO = {"rate": 10, "color": "rgb", "pixels": "0..1"}


def randomize_weights(model, seed=0):
    """Randomize weights, biases and statistics, so that none is zero and the scores vary."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            signs = random.choice([1, 1, -1], weight.shape) if weight.name == "gamma" else 1
            weight.assign(random.uniform(0.5, 1.5, weight.shape) * signs)
        elif "kernel" in weight.name:
            fan_in = np.prod(weight.shape[: -2 if "depthwise" in weight.path else -1])
            gain = 0.8 if "recurrent" in weight.name else 1.3
            weight.assign(random.normal(0, gain / np.sqrt(fan_in), weight.shape))
        elif "float" in weight.dtype:
            weight.assign(random.normal(0, 0.2, weight.shape))
    return model


def build_sequential(shape, *layers, head=True):
    last = [keras.layers.Dense(3, "softmax")] if head else []
    return randomize_weights(keras.Sequential([keras.Input(shape), *layers, *last]))


def generate_steps(spec, steps, seed=0):
    random, shape = np.random.default_rng(seed), (steps, *spec.input.step_shape)
    if spec.input.kind == "frames":
        brightness = random.random((steps, 1, 1, shape[-1]))
        return (random.integers(0, 256, shape) * brightness).astype(np.uint8)
    amplitude = 1 + 0.9 * np.sin(np.arange(steps) * 2 / spec.window)[:, None]
    return (random.normal(size=shape) * amplitude).astype(np.float32)


def slice_windows(steps, spec):
    starts = range(0, len(steps) - spec.window + 1, spec.hop)
    return np.array([steps[start : start + spec.window] for start in starts])


def compute_keras_scores(model, windows):
    x = windows / 255 if windows.dtype == np.uint8 else windows
    x = x.astype(np.float32).reshape(len(x), *(size or -1 for size in model.inputs[0].shape[1:]))
    return np.asarray(model(x))


def push_in_chunks(recognizer, steps, seed=0):
    indices = np.sort(np.random.default_rng(seed).integers(0, len(steps), 5))
    chunks = [chunk for chunk in np.split(steps, indices) if len(chunk)]
    return np.array([p.scores for chunk in chunks for p in recognizer.push(chunk)])


def assert_streams_like_keras(
    model, directory, oracle=compute_keras_scores, tolerance=1e-4, **options
):
    """Assert scores match Keras before and after a mid-hop reset; return the conversion report."""
    path = directory / "model.tflite"
    report = convert(model, path, **options)
    recognizer = edge_har.Recognizer(path)
    spec = recognizer.spec
    for seed in (1, 2):
        steps = generate_steps(spec, 2 * spec.window + 5 * spec.hop + 1, seed)
        expected = oracle(model, slice_windows(steps, spec))
        assert np.ptp(expected, axis=0).max() > 10 * min(tolerance, 1e-4), "the scores are constant"
        np.testing.assert_allclose(push_in_chunks(recognizer, steps), expected, atol=tolerance)
        recognizer.reset()
    return report
