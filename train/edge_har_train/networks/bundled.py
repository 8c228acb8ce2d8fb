"""The bundled models: valid convolutions over a few fixed features, so every layer streams."""

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers, ops

from edge_har.sensors.channels import GRAVITY
from edge_har.spec import POSE_FEATURES

GRAVITY_SAMPLES = 21


def build_pocket(class_count: int, window: int = 128, dropout: float = 0.2) -> keras.Model:
    """Build a network whose features are invariant to the sign of each axis."""
    samples = keras.Input((window, 3))
    total, gravity, motion = _separate_gravity(layers.Rescaling(1 / GRAVITY)(samples))
    up = gravity / _compute_norm(gravity)
    vertical = ops.sum(motion * up, axis=-1, keepdims=True)
    features = [
        vertical,
        _compute_norm(motion - vertical * up),
        _compute_norm(total),
        ops.abs(gravity),
        ops.abs(motion),
        motion * _compute_soft_sign(gravity),
    ]
    early = _apply_convolutions(_concatenate_and_normalize(features), [(32, 5, 2), (64, 5, 2)])
    x = layers.GlobalAveragePooling1D()(_apply_convolutions(early, [(64, 5, 2), (96, 3, 1)]))
    return keras.Model(
        samples, _add_classifier(layers.Dropout(dropout)(x), early, class_count), name="pocket"
    )


def build_wrist(class_count: int, window: int = 200, dropout: float = 0.2) -> keras.Model:
    """Build a network invariant to the signs of x and y, which vary with watch orientation."""
    samples = keras.Input((window, 3))
    x = layers.Rescaling(1 / GRAVITY)(samples)
    total, gravity, motion = _separate_gravity(x)
    difference = _subtract_previous_sample(total, x)
    vertical = ops.sum(motion * gravity, axis=-1, keepdims=True) / _compute_norm(gravity)
    sign, compressed_motion, compressed_difference = (
        _compute_soft_sign(gravity),
        _compress_norm(motion),
        _compress_norm(difference),
    )
    features = [
        ops.abs(gravity),
        gravity[:, :, 2:],
        compressed_motion * sign,
        compressed_motion[:, :, 2:],
        compressed_difference * sign,
        ops.abs(compressed_difference),
        ops.sqrt(_compute_norm(difference)),
        _compress_norm(vertical),
    ]
    early = _apply_convolutions(_concatenate_and_normalize(features), [(48, 5, 2), (96, 5, 2)])
    x = _apply_convolutions(early, [(96, 5, 2), (128, 3, 2), (160, 3, 1)])
    x = layers.Dense(128, use_bias=False)(layers.Dropout(dropout)(_pool_mean_and_max(x)))
    x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    return keras.Model(samples, _add_classifier(x, early, class_count), name="wrist")


def build_gym(class_count: int, window: int = 160, dropout: float = 0.1) -> keras.Model:
    """Build a network invariant to the signs of x and y, and small enough for a wristband.

    Every feature is bounded by tanh, so int8 resolves a push-up as well as a jumping jack, and
    no feature requires a division or a square root.
    """
    samples = keras.Input((window, 3))
    x = layers.Rescaling(1 / GRAVITY)(samples)
    total, gravity, motion = _separate_gravity(x)
    difference = ops.tanh(_subtract_previous_sample(total, x) * 4.0)
    sign, gravity, motion = _compute_soft_sign(gravity), ops.tanh(gravity), ops.tanh(motion * 2.0)
    features = [
        *(ops.abs(each) for each in (gravity, motion, difference)),
        *(each * sign for each in (motion, difference)),
        *(each[:, :, 2:] for each in (gravity, motion)),
        ops.tanh(ops.sum(ops.square(total), axis=-1, keepdims=True) - 1.0),
    ]
    x, early_means = _concatenate_and_normalize(features), []
    for size in (32, 5, 2), (40, 4, 2), (48, 4, 2):
        x = _apply_convolutions(x, [size])
        early_means.append(layers.GlobalAveragePooling1D()(x))
    x = _pool_mean_and_max(_apply_convolutions(x, [(48, 3, 2), (56, 3, 1)]))
    x = layers.Dense(40, use_bias=False)(layers.Dropout(dropout)(x))
    x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    scores = layers.Dense(class_count, activation="softmax")(
        layers.Concatenate()([x, *early_means])
    )
    return keras.Model(samples, scores, name="gym")


def build_workout(class_count: int, window: int = 24, dropout: float = 0.2) -> keras.Model:
    """Build a network on keypoints, limb directions, and velocities in the body and the image.

    Keypoint scores are not features: they identify the video, and differ between estimators.
    """
    poses = keras.Input((window, POSE_FEATURES["moving"]))
    current, previous = layers.Cropping1D((1, 0))(poses), layers.Cropping1D((0, 1))(poses)
    y, x, old_y, old_x = (steps[:, :, i:51:3] for steps in (current, previous) for i in (0, 1))
    shift_y, shift_x, log_scale_change = (current[:, :, i : i + 1] for i in range(51, 54))
    old_size = ops.exp(-log_scale_change)
    image_velocities = [y - old_y * old_size + shift_y, x - old_x * old_size + shift_x]
    velocities = layers.Concatenate()([*image_velocities, y - old_y, x - old_x])
    limb_y, limb_x = _compute_limb_vectors(y), _compute_limb_vectors(x)
    lengths = ops.sqrt(limb_y * limb_y + limb_x * limb_x + 0.04)
    features = [y, x, ops.tanh(velocities * 3.0), limb_y / lengths, limb_x / lengths, lengths]
    normalized = layers.SpatialDropout1D(0.1)(_concatenate_and_normalize(features))
    early = _apply_convolutions(normalized, [(128, 1, 1)])
    late = _apply_convolutions(early, [(80, 3, 1), (80, 3, 2), (80, 3, 1), (80, 4, 1)])
    pooled = layers.Dropout(dropout)(_pool_mean_and_max(early, late))
    hidden = layers.BatchNormalization(momentum=0.9)(layers.Dense(128, use_bias=False)(pooled))
    scores = _add_classifier(layers.ReLU()(hidden), early, class_count)
    return keras.Model(poses, scores, name="workout")


def _compute_limb_vectors(joints: KerasTensor) -> KerasTensor:
    """Return one coordinate of the arm segments, the leg segments and the sides of the torso."""
    arms, legs = joints[:, :, 5:11], joints[:, :, 11:17]
    segments = [limbs[:, :, 2:] - limbs[:, :, :4] for limbs in (arms, legs)]
    return layers.Concatenate()([*segments, legs[:, :, :2] - arms[:, :, :2]])


def _separate_gravity(x: KerasTensor) -> tuple[KerasTensor, KerasTensor, KerasTensor]:
    """Return the signal, its moving average and their difference, aligned in time."""
    gravity = layers.AveragePooling1D(GRAVITY_SAMPLES, strides=1)(x)
    total = layers.Cropping1D(GRAVITY_SAMPLES // 2)(x)
    return total, gravity, total - gravity


def _subtract_previous_sample(total: KerasTensor, x: KerasTensor) -> KerasTensor:
    """Return the first difference of `x`, aligned with the `total` of `_separate_gravity`."""
    return total - layers.Cropping1D((GRAVITY_SAMPLES // 2 - 1, GRAVITY_SAMPLES // 2 + 1))(x)


def _compute_norm(vectors: KerasTensor, epsilon: float = 1e-3) -> KerasTensor:
    return ops.sqrt(ops.sum(ops.square(vectors), axis=-1, keepdims=True) + epsilon**2)


def _compress_norm(vectors: KerasTensor) -> KerasTensor:
    """Scale `vectors` to the square root of their norm, to compress the dynamic range."""
    return vectors / ops.sqrt(_compute_norm(vectors, epsilon=0.01))


def _compute_soft_sign(gravity: KerasTensor) -> KerasTensor:
    """Return the sign of each gravity component, attenuated near zero to suppress noise."""
    return ops.tanh(gravity * 8.0)


def _concatenate_and_normalize(features: list[KerasTensor]) -> KerasTensor:
    standardize = layers.BatchNormalization(momentum=0.9, center=False, scale=False)
    return standardize(layers.Concatenate()(features))


def _apply_convolutions(x: KerasTensor, sizes: Sequence[tuple[int, int, int]]) -> KerasTensor:
    """Apply one Conv1D block for each `(filters, kernel_size, stride)` in `sizes`."""
    for filters, kernel, stride in sizes:
        x = layers.Conv1D(filters, kernel, stride, use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    return x


def _pool_mean_and_max(*sequences: KerasTensor) -> KerasTensor:
    pools = layers.GlobalAveragePooling1D, layers.GlobalMaxPooling1D
    return layers.Concatenate()([pool()(x) for x in sequences for pool in pools])


def _add_classifier(x: KerasTensor, early: KerasTensor, class_count: int) -> KerasTensor:
    """Classify `x` with pooled `early` features, which transfer better to new labels."""
    embedding = layers.Concatenate()([x, layers.GlobalAveragePooling1D()(early)])
    return layers.Dense(class_count, activation="softmax")(embedding)
