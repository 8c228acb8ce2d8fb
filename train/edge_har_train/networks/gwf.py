"""Basha et al.'s 3D CNN on frames merged with Gaussian weights, and its LSTM stage."""

import keras
from keras import KerasTensor, layers

WINDOW, CONVOLVED_STEPS, NEIGHBOURHOOD = 20, 12, 4


def build_gwf_3dcnn(
    class_count: int, height: int = 54, width: int = 34, dropout: float = 0.4
) -> keras.Model:
    """Build the 3D CNN: 1,437,712 parameters before the classifier, or 4,485,136 at 64 × 48."""
    stack = [keras.Input((WINDOW, height, width, 1))]
    for filters, kernel_size, has_pooling in (
        (16, 3, True),
        (16, 5, True),
        (32, 3, False),
        (32, 3, False),
    ):
        stack.append(layers.Conv3D(filters, (3, kernel_size, kernel_size), activation="relu"))
        if has_pooling:
            stack.append(layers.MaxPooling3D((1, 2, 2)))
        stack.append(layers.Dropout(dropout))
    stack += [
        layers.Flatten(name="features"),
        layers.Dense(256, activation="relu"),
        layers.Dropout(dropout),
        layers.Dense(class_count, activation="softmax"),
    ]
    return keras.Sequential(stack, name="gwf_3dcnn")


def build_neighbourhood_lstm(
    features: KerasTensor, class_count: int, dropout: float = 0.4
) -> KerasTensor:
    """Add the second stage: 256 features for every four steps of the convolutions, then LSTM 50.

    The paper omits how its Dense layer, whose input spans 20 frames, encodes only four.
    A new Dense layer is trained for that, on the frozen convolutions.
    """
    x = layers.Reshape((CONVOLVED_STEPS // NEIGHBOURHOOD, -1))(features)
    x = layers.Dropout(dropout)(layers.Dense(256, activation="relu")(x))
    return layers.Dense(class_count, activation="softmax")(layers.LSTM(50)(x))
