"""Lists the inputs, outputs and operators of a TFLite, ONNX or Keras file without executing it."""

import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from edge_har._utils.archives import iterate_members
from edge_har.errors import EdgeHarError
from edge_har.model.interpreter import describe_graph, is_tflite

MAX_CONFIG_BYTES = 64 << 20

Endpoint = tuple[str, Iterable[int | None] | None, str | None]
"""An input's or output's name, shape and type."""
Structure = tuple[str, list[Endpoint], list[Endpoint], Iterable[str]]
"""A file's format, inputs, outputs and operators."""


def describe_structure(path: Path) -> dict[str, Any]:
    """Describe the network in `path` for JSON. None in a shape is a dynamic length."""
    is_onnx = path.suffix.lower() == ".onnx"
    read = _read_tflite if is_tflite(path) else _read_onnx if is_onnx else _read_keras
    try:
        framework, inputs, outputs, operators = read(path)
        counts = dict(Counter(map(str, operators)).most_common())
        ends = [[_describe_endpoint(*x) for x in end] for end in (inputs, outputs)]
    except (EdgeHarError, ImportError):
        raise
    except Exception as error:  # an untrusted file can make a parser raise anything
        raise EdgeHarError(
            f"{path} is not a complete TFLite, ONNX or Keras model; copy or save it again"
        ) from error
    return {"framework": framework, "inputs": ends[0], "outputs": ends[1], "operators": counts}


def is_keras_json(path: Path) -> bool:
    """Return whether `path` starts with the prefix of Keras `model.to_json()` output."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(rb'\s*{\s*"(class_name|module|backend)"', file.read(256)))


def _describe_endpoint(name: str, shape: Any, dtype: str | None) -> dict[str, Any]:
    return {"name": str(name), "shape": None if shape is None else list(shape), "type": dtype}


def _read_tflite(path: Path) -> Structure:
    graph = describe_graph(path)
    inputs, outputs = (
        [(name, graph.tensors[i].shape, graph.tensors[i].dtype) for i, name in end.items()]
        for end in (graph.inputs, graph.outputs)
    )
    return "TFLite", [*inputs], [*outputs], (x.code for x in graph.operators)


def _read_onnx(path: Path) -> Structure:
    import onnx

    def describe_value(value: Any) -> Endpoint:
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.STRING)
        return value.name, [x.dim_value or None for x in tensor.shape.dim], dtype.name

    graph = onnx.load(path, "protobuf", load_external_data=False).graph
    weights = {x.name for x in graph.initializer}
    inputs = [describe_value(x) for x in graph.input if x.name not in weights]
    if not inputs:
        raise ValueError("the graph has no inputs")
    return "ONNX", inputs, [*map(describe_value, graph.output)], (x.op_type for x in graph.node)


def _read_keras(path: Path) -> Structure:
    if zipfile.is_zipfile(path):
        members = iterate_members(path, r"config\.json", MAX_CONFIG_BYTES)
        (text,) = (content.read(MAX_CONFIG_BYTES) for _, content in members)
    elif is_keras_json(path) and path.stat().st_size <= MAX_CONFIG_BYTES:
        text = path.read_bytes()
    else:
        import h5py

        with h5py.File(path) as file:
            text = file.attrs["model_config"]
    config = json.loads(text)["config"]
    config = {"layers": config} if isinstance(config, list) else config
    layers = {x["config"]["name"]: x["config"] for x in config["layers"]}
    inputs, outputs = (
        [x for x in _flatten_json(config.get(key, default)) if x in layers]
        for key, default in (("input_layers", next(iter(layers))), ("output_layers", [*layers][-1]))
    )
    shapes = {k: x.get("batch_shape", x.get("batch_input_shape")) for k, x in layers.items()}
    ends = [[(x, shapes[x], None) for x in end] for end in (inputs, outputs)]
    return "Keras", [*ends[0]], [*ends[1]], _walk_layer_classes(config["layers"])


def _flatten_json(value: Any) -> Iterator[Any]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _flatten_json(item)
    else:
        yield value


def _walk_layer_classes(layers: list[Any]) -> Iterator[str]:
    """Yield the class names of `layers`, and of those in their wrappers and nested models."""
    for layer in layers:
        config = layer["config"]
        if layer["class_name"] != "InputLayer" and "layers" not in config:
            yield layer["class_name"]
        yield from _walk_layer_classes(
            [config["layer"]] if "layer" in config else config.get("layers", [])
        )
