"""Dey et al.'s dilated residual network with attention and GRUs."""

import keras
from keras import KerasTensor, layers
from keras.layers import TimeDistributed as PerFrame


def build_resdc_gru(class_count: int, window: int = 15, side: int = 64) -> keras.Model:
    """Build ResDC-GRU. The paper omits the attention width; 96 matches its 0.405 M parameters."""
    x = frames = keras.Input((window, side, side, 3))
    for filters, dropout in ((16, 0.1), (32, 0.13)):
        x = PerFrame(layers.Conv2D(filters, 3, padding="same", activation="elu"))(x)
        x = layers.Dropout(dropout)(PerFrame(layers.MaxPooling2D(4))(x))
    for filters in (64, 128):
        x = _apply_dilated_residual(x, filters)
        x = layers.Dropout(0.13)(PerFrame(layers.MaxPooling2D(2))(x))
    x = PerFrame(layers.Flatten(), name="frame_features")(x)

    attention_logits = layers.Dense(1)(layers.Dense(96, activation="tanh")(x))
    x = layers.Multiply()([x, layers.Softmax(axis=1)(attention_logits)])

    first = layers.GRU(64, return_sequences=True)(x)
    second = layers.GRU(64, return_sequences=True)(first)
    x = layers.Dropout(0.17)(layers.GRU(64)(layers.Concatenate()([first, second])))
    return keras.Model(frames, layers.Dense(class_count, activation="softmax")(x), name="resdc_gru")


def _apply_dilated_residual(x: KerasTensor, filters: int) -> KerasTensor:
    shortcut = PerFrame(layers.Conv2D(filters, 1))(x)
    for _ in range(2):
        dilated = layers.Conv2D(filters, 3, padding="same", dilation_rate=2, activation="elu")
        x = PerFrame(dilated)(x)
    return layers.Add()([layers.BatchNormalization(momentum=0.9)(x), shortcut])
