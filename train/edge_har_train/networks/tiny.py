"""A network for a microcontroller: 8 KiB of flash, and 1.5 KiB of RAM."""

import keras
from keras import KerasTensor, layers, ops


def build_pocket_tiny(class_count: int, window: int = 128) -> keras.Model:
    """Build a network invariant to axis signs. Widths are multiples of the C kernels' 8."""
    samples = keras.Input((window, 3))
    # A length that every stride divides minimizes the streaming state.
    x = layers.Cropping1D(((window - 2) % 8, 0))(samples)
    x = layers.Concatenate()([ops.abs(x), ops.sqrt(ops.sum(ops.square(x), -1, keepdims=True))])
    x = layers.BatchNormalization(momentum=0.9, center=False, scale=False)(x)
    x = layers.MaxPooling1D(4)(_apply_convolution(x, 8, 3, 1))
    x = _apply_convolution(_apply_convolution(x, 24, 4, 2), 24, 3, 1)
    # Global pooling buffers every timestep, so the channels are reduced first.
    x = layers.BatchNormalization(momentum=0.9)(layers.Conv1D(8, 1, use_bias=False)(x))
    scores = layers.Dense(class_count, activation="softmax")(layers.GlobalAveragePooling1D()(x))
    return keras.Model(samples, scores, name="pocket_tiny")


def _apply_convolution(x: KerasTensor, filters: int, kernel: int, stride: int) -> KerasTensor:
    x = layers.Conv1D(filters, kernel, stride, use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
