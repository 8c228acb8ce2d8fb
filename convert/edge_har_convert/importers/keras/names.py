"""Resolves the classes and functions that a file names to their Keras modules."""

import importlib

import keras

from edge_har_convert.importers.keras.keras2 import MODELS, Config

OPERATION_MODULES = [f"keras.src.ops.{name}" for name in ("numpy", "nn", "math", "core", "image")]

_TENSORFLOW_ACTIVATIONS = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax"} | {
    name: name
    for name in ("relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "swish", "sigmoid", "tanh")
}


def set_default_module(entry: Config, maybe_operation: bool) -> None:
    """Add the class's module, which HDF5 files omit and Keras needs to resolve many classes.

    `x + y` and the layer `Add` then differ only in that a layer config has a `trainable` key.
    """
    kind = entry["class_name"]
    if kind == "InputLayer":
        return  # a Sequential model builds itself only if this has no module
    modules = [*(OPERATION_MODULES if maybe_operation else ()), "keras.layers"]
    found = (module for module in modules if hasattr(importlib.import_module(module), kind))
    if module := "keras.src.models" if kind in MODELS else next(found, None):
        entry.setdefault("module", module)


def use_keras_activation(config: Config) -> None:
    """Replace an activation saved as external code, such as `tf.nn.relu`, with the built-in."""
    name = config.get("activation")
    if isinstance(name, dict) and str(name.get("module")).startswith("tensorflow."):
        name = name["config"]
    if isinstance(name, str) and name in _TENSORFLOW_ACTIVATIONS:
        config["activation"] = _TENSORFLOW_ACTIVATIONS[name]


def is_built_in(value: object) -> bool:
    """Return whether `value` is a Keras layer class, which would shadow a same-named operation."""
    return isinstance(value, type) and value is getattr(keras.layers, value.__name__, None)
