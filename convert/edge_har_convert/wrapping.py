"""Wraps another tool's whole-window `.tflite` as an edge-har model, without TensorFlow.

steps ─ scale, quantize ─▶ the original graph ─▶ dequantize, activation ─ scores
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from edge_har._utils.files import PathLike, check_output, write_atomically
from edge_har._utils.types import Array, Floats
from edge_har.errors import EdgeHarError
from edge_har.model import Model, attach_spec
from edge_har.model.interpreter import Interpreter
from edge_har.model.stream import EMBEDDING, INPUT, SCORES
from edge_har.spec import REGRESSION, Spec
from edge_har_convert import task
from edge_har_convert.emit import emit_network
from edge_har_convert.importers.endpoints import JoinedInputs
from edge_har_convert.importers.tflite.file import TFLiteFile
from edge_har_convert.lower import io_adapters
from edge_har_convert.network import Input, Node
from edge_har_convert.reference import resolve_input_shape
from edge_har_convert.settings import Settings, build_spec, check_keywords, choose_default_hop
from edge_har_convert.tflite import build
from edge_har_convert.tflite.flatbuffer import ModelEditor
from edge_har_convert.tflite.graph import Graph, Operator, Quantization, Tensor, make_constant

_LAST_LAYERS = ("FULLY_CONNECTED", "CONV_2D")


def wrap(
    model: PathLike, output: PathLike, *, force: bool = False, **settings: Unpack[Settings]
) -> Spec:
    """Write a float or quantized `model` with the spec that `settings` describe.

    The graph is not rewritten for streaming, and its precision is preserved.
    """
    check_keywords(settings, wrap)
    check_output(output, [".tflite"], path := Path(model), command="convert", force=force)
    with write_atomically(output, "convert") as temporary_path:
        return write_wrapped_file(TFLiteFile(path, settings), temporary_path, settings)


def write_wrapped_file(source: TFLiteFile, path: Path, settings: Settings) -> Spec:
    activation = source.final_activation
    spec = build_spec(
        settings, source.inputs.shape, None, task.requires_task_flag(activation, None)
    )
    spec = replace(spec, hop=settings.get("hop") or choose_default_hop(spec))
    spec, layout = task.infer_output(_run_on_noise(source, spec), activation, None, spec, settings)
    path.write_bytes(_wrap_graph(source, spec, layout))
    attach_spec(path, spec)
    return spec


def _wrap_graph(source: TFLiteFile, spec: Spec, layout: task.OutputLayout | None) -> bytes:
    """Return the wrapped graph. Without a `layout`, its scores are the flattened raw output."""
    file = ModelEditor(source.content)
    indices = source.output_index, _find_embedding(source), *source.input_indices
    output, features, *model_inputs = map(file.get_tensor, indices)
    for x in (output, features, *model_inputs):
        if x.dtype.kind != "f" and not x.quantization:  # unscaled integers
            x.quantization = Quantization(np.ones(1))
    steps = _emit_preprocessing(spec, source.inputs, model_inputs)
    before = {f"input_{index}": x for index, x in enumerate(model_inputs)}
    # A fused LSTM keeps its state in variables, and every window must start from zero.
    for index in (index for index, x in enumerate(file.main.tensors) if x.isVariable):
        state = before[f"state_{index}"] = file.get_tensor(index)
        zero = state.quantization.zero_point if state.quantization else 0
        zeros = make_constant(np.full(state.shape, zero), state.dtype, state.quantization)
        Operator("MAXIMUM", [zeros, zeros], [state])  # a copy would be folded
    file.insert_operators(Graph({}, before).list_operators(), 0)

    scoring = Node(Input(pixels=False), (), output.shape)
    scoring = io_adapters.build_output_adapter(scoring, layout) if layout else scoring
    scores = build.reshape(emit_network(scoring, _ensure_float_tensor(output)), (1, -1))
    after = {SCORES: build.copy(scores), EMBEDDING: build.copy(_ensure_float_tensor(features))}
    return file.serialize_model(Graph({INPUT: steps}, after))


def _emit_preprocessing(spec: Spec, joined: JoinedInputs, model_inputs: list[Tensor]) -> Tensor:
    """Return the runtime's input tensor, and compute each of `model_inputs` from it."""
    input_spec, scales, raw = spec.input, model_inputs[0].quantization, False
    steps = build.make_input_tensor((spec.window, *input_spec.step_shape), input_spec.takes_pixels)
    if input_spec.takes_pixels and [x.dtype for x in model_inputs] == [np.uint8] and scales:
        # Most uint8 models are scaled so that they take raw pixels.
        mean, std = input_spec.get_normalization()
        levels = (np.array([[0], [255]]) - mean) / std / scales.scale + scales.zero_point
        if raw := np.allclose(levels, [[0], [255]], atol=1.5):
            steps.quantization = scales
    shape = resolve_input_shape(joined.shape, steps.shape)
    adapter = io_adapters.build_input_adapter(spec, shape, scaled=not raw)
    for part, target in zip(joined.split_node(adapter), model_inputs, strict=True):
        x = emit_network(part, steps)
        x = x if x.dtype == target.dtype else build.quantize(x, target.quantization, target.dtype)
        Operator("RESHAPE", [x, build.make_indices((1, *part.shape))], [target])
    return steps


def _find_embedding(source: TFLiteFile) -> int:
    """Return the index of the last layer's input if that is a vector, or else of the output."""
    for layer in (op for op in source.final_operators if op.code in _LAST_LAYERS):
        is_vector = set(source.graph.tensors[layer.inputs[0]].shape[:-1]) <= {1, None}
        return layer.inputs[0] if is_vector else source.output_index
    return source.output_index


def _ensure_float_tensor(x: Tensor) -> Tensor:
    return build.dequantize(x) if x.quantization else x


def _run_on_noise(source: TFLiteFile, spec: Spec) -> Floats:
    """Return the model's raw outputs on the probe windows."""
    windows: Array = task.generate_probe_windows(spec)
    if spec.input.takes_pixels:
        windows = np.rint(windows).clip(0, 255).astype(np.uint8)
    output_shape = tuple(x or 1 for x in source.graph.tensors[source.output_index].shape)
    labels = tuple(map(str, range(math.prod(output_shape))))
    raw_spec = replace(spec, task=REGRESSION, labels=labels)
    content = _wrap_graph(source, spec, None)
    try:
        model = Model(Interpreter(content), raw_spec)
        outputs = np.array([model.score_window(x) for x in (*windows, windows[0])])
    except (EdgeHarError, RuntimeError) as error:
        message = "the model's types or dynamic shapes cannot be wrapped; convert its Keras file"
        raise EdgeHarError(message) from error
    if not np.array_equal(outputs[0], outputs[-1]):
        raise EdgeHarError("the model outputs NaN or keeps state; convert its Keras file")
    shape = output_shape[1:] if output_shape[:1] == (1,) else output_shape
    return outputs.reshape(len(outputs), *shape)
