"""Distillation from the pose model: a video network also learns to regress MoveNet's keypoints."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers

from edge_har.datasets import Clip, Windows, load_windows
from edge_har.errors import BadValueError
from edge_har.spec import FrameInput, PoseInput
from edge_har_train.recipe import Recipe


def add_pose_targets(
    windows: Windows, clips: Sequence[Clip], recipe: Recipe, **options: Any
) -> Windows:
    """Return `windows` with the pose in each frame as their `regression_targets`.

    For each left-right pair of joints, the targets are the mean y, the absolute mean x and the
    horizontal distance. They are centred and scaled, so shift, zoom and mirroring preserve them.
    """
    if not isinstance(recipe.input, FrameInput) or recipe.input.merge > 1:
        raise BadValueError("distillation needs unmerged video frames; --set distillation=0")
    spec = replace(recipe.make_spec(windows.classes), input=PoseInput(spread=recipe.input.spread))
    poses = load_windows(clips, spec, hop=recipe.training_hop, **options).x
    joints = poses.reshape(len(windows), recipe.window, -1, 3)
    left, right = joints[:, :, 3::2], joints[:, :, 4::2]  # from the ears to the ankles
    mean, difference = (left + right) / 2, left - right
    targets = np.concatenate([mean[..., 0], abs(mean[..., 1]), abs(difference[..., 1])], axis=-1)
    return replace(windows, regression_targets=targets)


def add_regression_head(network: keras.Model, target_shape: tuple[int, ...]) -> keras.Model:
    """Return a model that outputs `network`'s scores followed by the flattened regression."""
    if "frame_features" not in {layer.name for layer in network.layers}:
        raise BadValueError("distillation needs a layer named frame_features; --set distillation=0")
    regression = layers.Dense(target_shape[-1])(network.get_layer("frame_features").output)
    output = layers.Concatenate()([network.outputs[0], layers.Flatten()(regression)])
    return keras.Model(network.inputs[0], output)
