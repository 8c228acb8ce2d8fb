"""The three accelerometer networks of Asghar et al."""

import keras
from keras import layers


def build_wisdm_lstm(class_count: int, window: int = 200) -> keras.Model:
    """Build the paper's ReLU input layer and two LSTM layers. Sizes are unspecified; 64 is used."""
    stack = [
        keras.Input((window, 3)),
        layers.Dense(64, activation="relu"),
        layers.LSTM(64, return_sequences=True),
        layers.LSTM(64),
        layers.Dense(class_count, activation="softmax"),
    ]
    return keras.Sequential(stack, name="wisdm_lstm")


def build_wisdm_cnn(class_count: int, window: int = 80) -> keras.Model:
    """Build a 2-D CNN over time and axes. The paper omits the kernel size; 3 axes allow 2 × 2."""
    stack = [
        keras.Input((window, 3)),
        layers.Reshape((window, 3, 1)),
        layers.Conv2D(16, 2, activation="relu"),
        layers.Dropout(0.1),
        layers.Conv2D(32, 2, activation="relu"),
        layers.Dropout(0.2),
        layers.Flatten(),
        layers.Dense(64, activation="relu"),
        layers.Dropout(0.5),
        layers.Dense(class_count, activation="softmax"),
    ]
    return keras.Sequential(stack, name="wisdm_cnn")


def build_wisdm_cnn_lstm(class_count: int, window: int = 128, piece: int = 32) -> keras.Model:
    """Build a CNN on subsequences of `piece` samples, then an LSTM. The paper omits the sizes."""
    subsequence_layers = [
        layers.Conv1D(32, 3, activation="relu"),
        layers.Conv1D(32, 3, activation="relu"),
        layers.MaxPooling1D(2),
        layers.Flatten(),
    ]
    stack = [
        keras.Input((window, 3)),
        layers.Reshape((window // piece, piece, 3)),
        *map(layers.TimeDistributed, subsequence_layers),
        layers.LSTM(64),
        layers.Dropout(0.5),
        layers.Dense(64, activation="relu"),
        layers.Dense(class_count, activation="softmax"),
    ]
    return keras.Sequential(stack, name="wisdm_cnn_lstm")
