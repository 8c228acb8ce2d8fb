"""Seeded random architectures: streaming scores match Keras within each precision's tolerance."""

import os

import keras
import numpy as np
import pytest
from keras import layers as L

from edge_har import Recognizer
from edge_har_convert import convert
from tests.convert.oracle import (
    SENSOR,
    VIDEO,
    assert_streams_like_keras,
    compute_keras_scores,
    generate_steps,
    push_in_chunks,
    randomize_weights,
    slice_windows,
)

SEEDS = range(int(os.environ.get("RANDOM_NETWORKS", 30)))


class Sampler:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def __call__(self, *choices):
        return choices[self.random.integers(len(choices))]

    def sample_integer(self, low, high):
        return int(self.random.integers(low, high + 1))


def add_convolution(pick, x):
    rank = len(x.shape) - 2
    stride, dilation = pick((1, 1), (1, 1), (2, 1), (3, 1), (1, 2))
    size = [pick.sample_integer(1, 4 if rank == 1 else 3) for _ in range(rank)]
    fits = all((k - 1) * dilation < n for k, n in zip(size, x.shape[1:-1], strict=True))
    padding = pick("valid", "same", "causal" if rank == 1 else "valid") if fits else "same"
    kind = (
        L.Conv3D
        if rank == 3
        else L.Conv1D
        if padding == "causal"
        else pick(L.Conv1D, L.SeparableConv1D)
    )
    return kind(
        pick(3, 4, 5, 8, 8),
        size,
        strides=stride if rank == 1 or min(x.shape[1:-1]) > 3 else 1,
        dilation_rate=dilation,
        padding=padding,
        activation=pick(None, "relu", "elu", "tanh", "leaky_relu"),
    )(x)


def add_pooling(pick, x):
    rank = len(x.shape) - 2
    size = [min(pick.sample_integer(1, 3), n) for n in x.shape[1:-1]]
    kind = getattr(L, f"{pick('Max', 'Average')}Pooling{rank}D")
    return kind(size, pick(None, 1, 2), pick("valid", "same"))(x)


def add_branches(pick, x):
    kind = L.Conv1D if len(x.shape) == 3 else L.Conv3D
    other = kind(x.shape[-1], pick.sample_integer(1, 3), padding="same", activation="tanh")(x)
    return pick(L.Add, L.Concatenate, L.Average, L.Maximum)()([x, other])


def add_pointwise(pick, x):
    return pick(L.BatchNormalization, L.ELU, lambda: L.Dense(4), lambda: L.Dropout(0.5))()(x)


def add_recurrence(pick, x, sequences=True):
    if len(x.shape) > 3:
        x = L.TimeDistributed(L.Flatten())(x)
    kind = pick(L.LSTM, L.GRU, L.SimpleRNN, lambda *a, **k: L.GRU(*a, reset_after=False, **k))
    layer = kind(pick.sample_integer(3, 6), return_sequences=sequences)
    return pick(layer, layer, layer, L.Bidirectional(layer))(x)


def add_head(pick, x):
    rank = len(x.shape) - 2
    pool = getattr(L, f"Global{pick('Max', 'Average')}Pooling{rank}D")()
    last = pick(L.Flatten(), pool, lambda x: add_recurrence(pick, x, sequences=False))
    return L.Dense(4, "softmax")(last(x))


def build_random_network(seed):
    pick = Sampler(seed)
    video = seed % 3 == 0
    window = pick.sample_integer(6, 16) if video else pick.sample_integer(12, 48)
    x = inputs = keras.Input((window, 9, 8, 3) if video else (window, pick.sample_integer(2, 5)))
    for _ in range(pick.sample_integer(1, 5)):
        x = pick(
            add_convolution,
            add_convolution,
            add_pooling,
            add_branches,
            add_pointwise,
            add_recurrence,
        )(pick, x)
    hop = pick.sample_integer(1, 3) if video else pick.sample_integer(1, window // 3)
    model = randomize_weights(keras.Model(inputs, add_head(pick, x)), seed)
    return model, (VIDEO if video else SENSOR) | {"hop": hop}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_network_matches_keras_at_every_precision(seed, tmp_path):
    model, options = build_random_network(seed)
    assert_streams_like_keras(model, tmp_path, **options)

    spec = Recognizer(tmp_path / "model.tflite").spec
    data = generate_steps(spec, 200 * spec.window)
    np.save(tmp_path / "data.npy", data.reshape(200, spec.window, *data.shape[1:]))
    gate = {"data": tmp_path / "data.npy", "max_drop": 100, "keep_candidates": True}
    convert(model, tmp_path / "model.tflite", **options | gate)
    steps = generate_steps(spec, 3 * spec.window, seed=3)
    expected = compute_keras_scores(model, slice_windows(steps, spec))
    for precision, tolerance in {"float16": 0.002, "dynamic": 0.02, "int8": 0.03}.items():
        scores = push_in_chunks(Recognizer(tmp_path / f"model.{precision}.tflite"), steps)
        assert np.abs(scores - expected).mean() < tolerance, precision
