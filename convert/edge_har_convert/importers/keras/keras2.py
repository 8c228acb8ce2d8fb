"""Upgrades a Keras 2 config to an equivalent one for Keras 3."""

import json
from itertools import accumulate
from typing import Any

import keras
from keras import ops

from edge_har.errors import EdgeHarError

Config = dict[str, Any]

MODELS = ("Functional", "Model", "Sequential")

_DROPPED_SETTINGS = (
    *("implementation", "ragged", "autocast", "query_shape", "key_shape", "value_shape"),
    *("fused", "virtual_batch_size", "adjustment", "renorm", "renorm_clipping", "renorm_momentum"),
)

_TF_FUNCTIONS: dict[str, Any] = {
    "__operators__.add": ops.add,
    "__operators__.getitem": lambda x, slice_spec: x[tuple(keras.tree.flatten(slice_spec))],
    "math.truediv": ops.divide,
    "concat": lambda *parts, axis: ops.concatenate(parts, axis),
    "stack": lambda *parts, axis=0: ops.stack(parts, axis),
    "split": lambda x, num_or_size_splits, axis=0: _split_tensor(x, num_or_size_splits, axis),
    "expand_dims": ops.expand_dims,
    "compat.v1.squeeze": ops.squeeze,
    "reshape": lambda x, shape: ops.reshape(x, shape),
    "compat.v1.transpose": lambda x, perm, conjugate=False: ops.transpose(x, perm),
    "linalg.matmul": ops.matmul,
    **{f"math.{name}": getattr(ops, name) for name in ("add", "subtract", "multiply", "abs")},
    **{f"math.{name}": getattr(ops, name) for name in ("square", "sqrt", "tanh", "sigmoid")},
    **{f"math.{name}": getattr(ops, name) for name in ("exp", "log", "maximum", "minimum")},
    **{f"math.reduce_{name}": getattr(ops, name) for name in ("sum", "mean", "max", "min", "std")},
    **{f"nn.{name}": getattr(ops, name) for name in ("relu", "relu6", "softmax", "elu", "silu")},
    "nn.leaky_relu": lambda x, alpha=0.2: ops.leaky_relu(x, alpha),
    "nn.gelu": lambda x, approximate=False: ops.gelu(x, approximate),
}


def _split_tensor(x: Any, parts: int | list[int], axis: int) -> Any:
    """Split `x` with TensorFlow semantics: `parts` are sizes, whereas Keras expects indices."""
    return ops.split(x, parts if isinstance(parts, int) else list(accumulate(parts[:-1])), axis)


def keras2_hard_sigmoid(x: Any) -> Any:
    """Compute Keras 2's hard sigmoid, with slope 0.2. Keras 3 changed it to 1/6."""
    return ops.clip(0.2 * x + 0.5, 0.0, 1.0)


class TensorFlowFunction(keras.Layer):  # type: ignore[misc]
    """Replaces Keras 2's layer for `x + y` or `tf.reduce_sum(x, 1)` between layers."""

    def __init__(self, function: str, arguments: str, **kwargs: Any) -> None:
        """Store `arguments` as JSON, which Keras neither tracks nor interprets."""
        super().__init__(**kwargs)
        self._function, self._arguments = _TF_FUNCTIONS[function], arguments

    def call(self, inputs: Any) -> Any:
        arguments = json.loads(self._arguments, object_hook=_decode_tuple_or_slice)
        first, last = ([arguments.pop(name)] if name in arguments else [] for name in "xy")
        return self._function(*first, *keras.tree.flatten(inputs), *last, **arguments)


def _decode_tuple_or_slice(value: Config) -> Any:
    if value.keys() == {"start", "stop", "step"}:
        return slice(value["start"], value["stop"], value["step"])
    if value.get("class_name") == "__tuple__":
        return value.get("items") or value["config"]
    return ... if value.get("class_name") == "__ellipsis__" else value


CUSTOM_OBJECTS = {item.__name__: item for item in (keras2_hard_sigmoid, TensorFlowFunction)}


def upgrade_entry(entry: Config) -> None:
    """Upgrade one layer's or model's `entry` in place."""
    kind, config = entry["class_name"], entry["config"]
    if config.pop("time_major", False):
        raise EdgeHarError(f"layer {config['name']} is time_major; rebuild it batch axis first")
    for setting in _DROPPED_SETTINGS:
        config.pop(setting, None)
    for setting in ("activation", "recurrent_activation"):
        if config.get(setting) == "hard_sigmoid":
            config[setting] = make_function_config(keras2_hard_sigmoid.__name__)
    if kind == "Lambda":
        _upgrade_lambda(config)
    if kind.startswith(("Depthwise", "Separable")) or kind.endswith("DTranspose"):
        config.pop("groups", None)
    if kind.startswith("SpatialDropout"):
        config.pop("trainable", None)
        config.pop("noise_shape", None)
    if "name" in config:
        config["name"] = _sanitize_layer_name(config["name"])
    if kind == "GRU":
        config.setdefault("reset_after", False)
    if isinstance(config.get("axis"), list) and len(config["axis"]) == 1:
        (config["axis"],) = config["axis"]
    shape = config.pop("batch_input_shape", None)
    if kind == "InputLayer":
        config["batch_shape"] = shape
    if kind in MODELS:
        if "module" in entry:
            entry["module"] = "keras.src.models"
        (_upgrade_graph if "input_layers" in config else _upgrade_sequence)(config)
    else:
        entry.pop("build_config", None)  # it lists only the first input; the call builds it


def _upgrade_lambda(config: Config) -> None:
    for part in ("function", "output_shape"):
        kind = config.pop(f"{part}_type", None)
        if kind == "lambda":
            saved = config[part]["items"] if isinstance(config[part], dict) else config[part]
            code = dict(zip(("code", "defaults", "closure"), saved, strict=True))
            config[part] = {"class_name": "__lambda__", "config": code}
        elif kind == "function":
            config[part] = make_function_config(config[part])
    for setting in ("module", "output_shape_module"):
        config.pop(setting, None)


def make_function_config(name: str) -> Config:
    return {"class_name": "function", "config": name, "module": "builtins"}


def _upgrade_sequence(config: Config) -> None:
    first = config["layers"][0]
    shape = first["config"].get("batch_input_shape") or config.get("build_input_shape")
    if first["class_name"] != "InputLayer" and shape:
        input_layer = {"class_name": "InputLayer", "config": {"batch_input_shape": shape}}
        config["layers"].insert(0, input_layer)


def _upgrade_graph(config: Config) -> None:
    # Keras 2 counted a nested model's own construction as its first call.
    nested = {layer["name"] for layer in config["layers"] if layer["class_name"] in MODELS}
    names = {layer["name"] for layer in config["layers"]}

    def is_tensor(value: Any) -> bool:
        return isinstance(value, list) and len(value) >= 3 and str(value[0]) in names

    def upgrade_links(value: Any) -> Any:
        if is_tensor(value):
            name, call, output = value[:3]
            history = [_sanitize_layer_name(name), max(0, call - (name in nested)), output]
            spec = {"shape": [], "dtype": "float32", "keras_history": history}
            return {"class_name": "__keras_tensor__", "config": spec}
        return list(map(upgrade_links, value)) if isinstance(value, list) else value

    for layer in config["layers"]:
        for index, call in enumerate(layer["inbound_nodes"]):
            links = call if isinstance(call[0], list) else [call]
            kwargs = dict(links[0][3]) if len(links[0]) > 3 else {}
            inputs = [link for link in links if is_tensor(link)]
            if layer["class_name"] in ("TFOpLambda", "SlicingOpLambda"):
                inputs += [kwargs.pop(name) for name in list(kwargs) if is_tensor(kwargs[name])]
                constant = {} if is_tensor(links[0]) else {"x": links[0][2]}
                _replace_tensorflow_function(layer, kwargs | constant)
                kwargs = {}
            elif "return_state" in layer["config"] and len(inputs) > 1:
                inputs, kwargs["initial_state"] = inputs[:1], inputs[1:]
            args = [upgrade_links(inputs[0] if len(inputs) == 1 else inputs)]
            kwargs = {name: upgrade_links(value) for name, value in kwargs.items()}
            layer["inbound_nodes"][index] = {"args": args, "kwargs": kwargs}
        layer["name"] = _sanitize_layer_name(layer["name"])
    for key in ("input_layers", "output_layers"):
        if isinstance(config[key], list):
            tensors = [upgrade_links(link)["config"]["keras_history"] for link in config[key]]
            config[key] = tensors[0] if len(tensors) == 1 else tensors


def _sanitize_layer_name(name: str) -> str:
    return name.replace("/", "|")


def _replace_tensorflow_function(layer: Config, arguments: Config) -> None:
    name, function = layer["name"], layer["config"]["function"]
    if function not in _TF_FUNCTIONS:
        raise EdgeHarError(
            f"cannot convert layer {name}: Keras 3 has no tf.{function} between layers; "
            "rebuild the model in Keras 3 with keras.ops, and load its weights"
        )
    arguments.pop("name", None)
    layer["class_name"] = TensorFlowFunction.__name__
    layer["config"] = {"name": name, "function": function, "arguments": json.dumps(arguments)}
    if "module" in layer:
        layer |= {"module": None, "registered_name": TensorFlowFunction.__name__}
