"""Prevents a model file from running code: every referenced object must be a Keras built-in."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.utils import python_utils

from edge_har.errors import EdgeHarError
from edge_har_convert.importers.keras.keras2 import CUSTOM_OBJECTS, MODELS, Config
from edge_har_convert.importers.keras.names import OPERATION_MODULES

_LOADS_CODE_OR_FILES = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_LOADS_CODE_OR_FILES |= {"StringLookup", "IntegerLookup", "TextVectorization"}
_DATA_CLASSES = {"__keras_tensor__", "__tuple__", "__slice__", "__ellipsis__", "__numpy__"}
_DATA_CLASSES |= {"__tensor__", "TensorShape"}
_LAYERS = {name for name in dir(keras.layers) if name[0].isupper()} - _LOADS_CODE_OR_FILES


def require_built_in(entry: Config, layer: str) -> None:
    kind, module = entry["class_name"], entry.get("module") or "keras"
    package = module.partition(".")[0]
    if kind == "function":
        built_in = _is_activation(entry["config"]) and package in ("keras", "builtins")
        kind = f"the function {entry['config']}"
    elif module in OPERATION_MODULES:
        built_in = kind[0].isupper()
    else:
        known = kind in {*_LAYERS, *_DATA_CLASSES, *MODELS, *CUSTOM_OBJECTS}
        built_in = known and package == "keras"
    if not built_in:
        raise EdgeHarError(
            f"layer {layer} uses {kind}, so loading it would run code from outside Keras; if you "
            "trust the file, add --trust-code, and for custom layers --custom-objects FILE.py"
        )


def add_lambda_globals(objects: Mapping[str, Any]) -> None:
    """Add `objects` and common imports to the module that provides a loaded lambda's globals."""
    imports = {"keras": keras, "ops": keras.ops, "np": np, "tf": tf, "K": tf.keras.backend}
    for name, value in (imports | dict(objects)).items():
        vars(python_utils).setdefault(name, value)


def _is_activation(name: Any) -> bool:
    return name in {*dir(keras.activations), *CUSTOM_OBJECTS} - {"get", "deserialize", "serialize"}
