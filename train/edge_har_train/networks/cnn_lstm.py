"""Chen et al.'s two models: an LSTM on frozen image features, and one on the skeleton."""

import keras
from keras import KerasTensor, layers, ops

from edge_har.spec import POSE_FEATURES
from edge_har_train.networks.backbones import VGG16, build_backbone


def build_feature_extractor(
    class_count: int,
    window: int = 10,
    height: int = 224,
    width: int = 224,
    backbone: str = VGG16,
    limbs: bool = False,
) -> keras.Model:
    """Build the frozen stage of `cnn-lstm`, which outputs one feature vector per frame.

    The paper omits how its feature maps are reduced to a vector. Here each row is averaged, which
    preserves vertical position and discards horizontal position.

    `limbs` is not in the paper, and is for person crops. It drops the outer columns, which are
    background, and adds an earlier layer's maps, which encode shape more than object identity.
    """
    network = build_backbone(backbone, height, width)
    maps = network.output
    _, rows, columns, _ = maps.shape
    if limbs:
        early_maps = next(layer.output for layer in network.layers if layer.output.shape[1] == rows)
        maps = layers.Cropping2D((0, columns // 7))(layers.Concatenate()([early_maps, maps]))
        maps = ops.sqrt(ops.relu(maps))
    vector = layers.Flatten()(layers.AveragePooling2D((1, maps.shape[2]))(maps))
    frames = keras.Input((window, height, width, 3))
    per_frame = layers.TimeDistributed(keras.Model(network.input, vector), name="features")
    return keras.Model(frames, per_frame(frames), name="cnn_lstm")


def build_lstm_classifier(
    features: KerasTensor,
    class_count: int,
    units: int = 64,
    dropout: float = 0.5,
    motion: bool = False,
) -> KerasTensor:
    """Classify the mean output of an LSTM. The paper specifies dropout, but no size or read-out.

    `motion` is not in the paper. It replaces each feature with its absolute deviation from the
    window's mean, which removes the static background.
    """
    x = features
    if motion:
        x = ops.sqrt(ops.abs(x - ops.mean(x, axis=1, keepdims=True)) + 0.01)
    x = layers.BatchNormalization(momentum=0.9)(x)
    x = layers.Dropout(dropout, noise_shape=(None, 1, x.shape[-1]))(x)
    x = layers.LSTM(units, return_sequences=True)(layers.Dense(units)(x))
    x = layers.Dropout(dropout)(layers.GlobalAveragePooling1D()(x))
    return layers.Dense(class_count, activation="softmax")(x)


def build_skeleton_lstm(
    class_count: int, window: int = 30, units: int = 128, dropout: float = 0.5
) -> keras.Model:
    """Build the skeleton LSTM. With only nine input features, dropout applies to its output."""
    stack = [
        keras.Input((window, POSE_FEATURES["chen"])),
        layers.BatchNormalization(momentum=0.9),
        layers.LSTM(units, return_sequences=True),
        layers.GlobalAveragePooling1D(),
        layers.Dropout(dropout),
        layers.Dense(class_count, activation="softmax"),
    ]
    return keras.Sequential(stack, name="skeleton_lstm")
