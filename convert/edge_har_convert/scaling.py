"""Input scaling. Training imports it, so it must not import TensorFlow or LiteRT."""

import numpy as np

from edge_har._utils.types import Array, Floats
from edge_har.spec import Spec


def scale_steps(spec: Spec, steps: Array) -> Floats:
    """Return `steps` scaled for the Keras model. A converted graph scales its input internally."""
    mean, std = (np.array(x, np.float32) for x in spec.input.get_normalization())
    steps = steps[..., ::-1] if spec.input.color == "bgr" else steps
    return np.asarray((steps.astype(np.float32, copy=False) - mean) / std, np.float32)
