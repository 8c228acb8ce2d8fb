"""Writes the fixtures in this directory. Run it under TensorFlow 2.15, the last with Keras 2."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

HERE = Path(__file__).parent


def build_functional():
    inputs = keras.Input((24, 3))
    block = keras.Sequential([layers.SeparableConv1D(4, 3, padding="same"), layers.LeakyReLU(0.1)])
    x = layers.BatchNormalization()(block(inputs))
    inner = keras.Input((24, 4))
    x = x + keras.Model(inner, layers.DepthwiseConv1D(3, padding="same")(inner))(x) * 0.5
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 2)(x, x))
    gru = layers.GRU(3, return_sequences=True, recurrent_activation="hard_sigmoid")
    x = layers.Bidirectional(gru)(x)
    x = tf.concat([tf.reduce_mean(1 - x, axis=1), x[:, -1, :]], axis=-1)
    return keras.Model(inputs, layers.Dense(3, "softmax")(x))


def build_time_distributed():
    part = keras.Input((8, 3))
    x = layers.SpatialDropout1D(0.1)(layers.Conv1D(4, 3, activation="relu", name="a/b")(part))
    backbone = keras.Model(part, keras.Sequential([layers.MaxPooling1D(), layers.Flatten()])(x))
    return keras.Sequential(
        [
            layers.Reshape((3, 8, 3), input_shape=(24, 3)),
            layers.TimeDistributed(backbone),
            layers.LSTM(4, return_sequences=True, kernel_regularizer="l2"),
            layers.SimpleRNN(4),
            layers.Dense(3, "softmax"),
        ]
    )


def doubled(x):
    return 2 * x


def build_odd_spellings():
    inputs = keras.Input((24, 3))
    first, rest = tf.split(layers.Lambda(doubled)(inputs), [1, 2], axis=-1)
    x = tf.nn.gelu(layers.Conv1DTranspose(2, 3, padding="same")(first)) + rest
    _, *state = layers.LSTM(2, return_state=True)(x[:, :3])
    x = layers.LSTM(2)(layers.Attention()([x, x])[:, :3], initial_state=state)
    return keras.Model(inputs, layers.Dense(3, "softmax")(x))


keras.utils.set_random_seed(0)
x = np.random.default_rng(0).normal(size=(8, 24, 3)).astype(np.float32)
outputs = {"x": x}
for build in (build_functional, build_time_distributed, build_odd_spellings):
    name = build.__name__.removeprefix("build_")
    model = build()
    outputs[name] = model(x).numpy()
    for suffix in ("h5", "keras"):
        model.save(HERE / f"{name}.{suffix}")
np.savez(HERE / "answers.npz", **outputs)
