"""Recovers the source model's layer names from the tensor names of a `.tflite`."""

import re
from collections.abc import Iterable


def name_layers(operators: Iterable[tuple[str, Iterable[str]]]) -> list[str]:
    """Return a layer name for each of `operators`, given its code and its tensors' names.

    An operator without a layer name inherits that of the previous operator. If there is none, as in
    a file without names, the operator code is used as the layer name.
    """
    layers, layer = [], None
    for code, tensor_names in operators:
        layer = next(filter(None, map(_parse_layer_name, tensor_names)), layer)
        layers.append(layer or code)
    return layers


def _parse_layer_name(tensor_name: str) -> str | None:
    if own := re.fullmatch("[0-9a-f]+ (.+)", tensor_name):  # edge-har writes `index layer`
        return own[1]
    fused = tensor_name.split(";")  # the names of all the operations that were fused into one
    name = next((x for x in fused if re.search("(?i)conv|matmul", x.rpartition("/")[2])), fused[0])
    root, *scopes = dict.fromkeys(name.split("/"))
    if root.count(".") and all("." in scope for scope in scopes):  # litert-torch's class paths
        return "/".join(scope.rpartition(".")[2] for scope in scopes) or None
    return scopes[0] if scopes else None  # TensorFlow's `model/layer/operation`
