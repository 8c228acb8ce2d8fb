"""Jadoon et al.'s network of parallel bottlenecks and self-attention, and its classifiers."""

import keras
from keras import KerasTensor, layers

from edge_har.errors import BadValueError

BRANCHES = 8
CLASSIFIERS = {
    "narrow": (10,),
    "medium": (25,),
    "wide": (100,),
    "bilayered": (10, 10),
    "trilayered": (10, 10, 10),
}
"""Hidden layers. The paper only names them, so the sizes are those of MATLAB's presets."""


def build_attention_rb(
    class_count: int,
    height: int = 64,
    width: int = 64,
    blocks: int = 7,
    attention: bool = True,
    dropout: float = 0.5,
) -> keras.Model:
    """Build the frame classifier. The paper omits inner widths; these match its 11.2 M weights."""
    frame = keras.Input((1, height, width, 3))
    x = layers.Reshape((height, width, 3))(frame)
    x = layers.MaxPooling2D(2)(_apply_convolution(x, 16, 3, strides=2))
    for block in range(blocks):
        channels = min(16 << block, 1024)
        if channels != x.shape[-1]:
            x = _apply_convolution(x, channels, 3, strides=1 + block % 2)
        x = _apply_bottlenecks(x)
    x = layers.Reshape((-1, x.shape[-1]))(x)
    if attention:
        query, value, key = (layers.Dense(128)(x) for _ in range(3))
        attended = layers.Attention()([layers.Rescaling(128**-0.5)(query), value, key])
        x = layers.Add()([x, layers.Dense(x.shape[-1])(attended)])
    x = layers.Dropout(dropout)(layers.GlobalAveragePooling1D(name="features")(x))
    return keras.Model(frame, layers.Dense(class_count, "softmax")(x), name="attention_rb")


def build_small_classifier(
    features: KerasTensor, class_count: int, classifier: str = "wide"
) -> KerasTensor:
    """Add the second stage: the multilayer perceptron that `classifier` names."""
    if classifier not in CLASSIFIERS:
        raise BadValueError(f"classifier must be one of {', '.join(CLASSIFIERS)}, not {classifier}")
    x = layers.BatchNormalization(momentum=0.9)(features)
    for units in CLASSIFIERS[classifier]:
        x = layers.Dense(units, activation="relu")(x)
    return layers.Dense(class_count, activation="softmax")(x)


def _apply_bottlenecks(x: KerasTensor) -> KerasTensor:
    """Add the sum of eight 1×1, 3×3, 1×1 branches to `x`.

    The first convolutions of the branches are fused into one, as are the last ones and their sum.
    """
    channels = x.shape[-1]
    branch_width = channels // BRANCHES
    reduced = _apply_convolution(x, channels, 1)
    groups = [reduced[..., i : i + branch_width] for i in range(0, channels, branch_width)]
    branches = [layers.Conv2D(branch_width, 3, padding="same", use_bias=False)(y) for y in groups]
    normalized = layers.BatchNormalization(momentum=0.9)(layers.Concatenate()(branches))
    expanded = layers.Conv2D(channels, 1, use_bias=False)(layers.ReLU()(normalized))
    # Each block starts as the identity, which stabilizes training.
    expanded = layers.BatchNormalization(momentum=0.9, gamma_initializer="zeros")(expanded)
    return layers.ReLU()(layers.Add()([x, expanded]))


def _apply_convolution(x: KerasTensor, filters: int, size: int, strides: int = 1) -> KerasTensor:
    x = layers.Conv2D(filters, size, strides, padding="same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
