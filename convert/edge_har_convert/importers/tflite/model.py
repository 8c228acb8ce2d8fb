"""A `.tflite` as a SourceModel, with the interpreter as its oracle.

One invocation on noise records every tensor's shape and folds constants, for all the rules.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_har._utils.stderr import suppress_native_stderr
from edge_har._utils.types import Floats
from edge_har.errors import EdgeHarError
from edge_har.model.interpreter import load_runtime
from edge_har.model.layers import name_layers
from edge_har_convert.importers.tflite import recurrent
from edge_har_convert.importers.tflite.dequantize import dequantize_file
from edge_har_convert.importers.tflite.file import TFLiteFile
from edge_har_convert.importers.tflite.fusion import fuse_operators
from edge_har_convert.importers.tflite.operators import FUSED_ACTIVATIONS, RULE_ERRORS, RULES, Rule
from edge_har_convert.lower.builder import Declined, GraphBuilder
from edge_har_convert.network import Activation, Node
from edge_har_convert.savings import Blocker
from edge_har_convert.tflite.flatbuffer import ModelEditor
from edge_har_convert.tflite.graph import ABSENT, Graph, Operator, Tensor

log = logging.getLogger(__name__)

MAX_ROUNDING_ERROR, ROUNDING_PROBES = 0.1, 9
"""The median change that dequantizing may cause on noise, as a fraction of the largest output."""
_RULES: dict[str, Rule] = RULES | recurrent.RULES
_OPAQUE_OPS = ("CUSTOM", "VAR_HANDLE", "DENSIFY")
"""These keep state, or have tensors that are not plain arrays."""


class Unlowerable(EdgeHarError):
    """Raised if the file cannot be lowered to the IR, and so can only be wrapped."""

    def __init__(self, layer: str, reason: str) -> None:
        super().__init__(f"{layer} {reason}")
        self.blocker = Blocker(layer, reason)


class TFLiteModel:
    """A `.tflite` source model. A quantized file is dequantized to the equivalent float network."""

    framework = "TFLite"
    loss_name: str | None = None

    def __init__(self, file: TFLiteFile) -> None:
        self.file, self.input_shape = file, file.inputs.shape
        self.final_activation = file.final_activation
        self._interpreters: dict[bytes, Any] = {}
        self._problem, twin = None, None
        try:
            for code in (x.code for x in file.graph.operators if x.code in _OPAQUE_OPS):
                raise Declined(code)
            twin = dequantize_file(file.content)
        except RULE_ERRORS as error:
            what = f"the operator {error}" if isinstance(error, Declined) else "a tensor type"
            self._problem = Unlowerable("the graph", f"has {what}, for which there is no rule")
        self.is_quantized, self._content = twin is not None, twin or file.content

    def run_batch(self, inputs: Floats, reset: bool) -> tuple[Floats, Floats | None]:
        if self._problem:
            raise self._problem
        last = (op for op in self.file.final_operators if op.code in ("SOFTMAX", "LOGISTIC"))
        logits = [next(last).inputs[0]] if self.final_activation in ("softmax", "sigmoid") else []
        results = [
            self._run_window(self._content, x, [self.file.output_index, *logits]) for x in inputs
        ]
        shape = _drop_batch_axis(results[0][0].shape)
        outputs, *rest = (np.array(x, np.float32) for x in zip(*results, strict=True))
        has_logits = (
            rest
            and rest[0].size == outputs.size
            and self.file.final_operators[0].code != "TRANSPOSE"
        )
        return outputs.reshape(-1, *shape), rest[0].reshape(-1, *shape) if has_logits else None

    def _run_window(self, content: bytes, window: Floats, indices: Sequence[int]) -> list[Any]:
        """Run the model `content` on `window`, and return the dequantized tensors `indices`."""
        try:
            with suppress_native_stderr():
                if content not in self._interpreters:
                    options = {"model_content": content, "experimental_preserve_all_tensors": True}
                    self._interpreters[content] = load_runtime().Interpreter(**options)
                interpreter = self._interpreters[content]
                ends = dict(
                    zip(self.file.graph.inputs, interpreter.get_input_details(), strict=True)
                )
                parts = self.file.inputs.split_batch(window[None])
                pairs = [(ends[k], x) for k, x in zip(self.file.input_indices, parts, strict=True)]
                for details, x in pairs:
                    interpreter.resize_tensor_input(details["index"], x.shape)
                interpreter.allocate_tensors()
                interpreter.reset_all_variables()
                for details, x in pairs:
                    interpreter.set_tensor(details["index"], _quantize_input(x, details))
                interpreter.invoke()
                return [_read_tensor(interpreter, index) for index in indices]
        except (RuntimeError, ValueError) as error:
            reason = " ".join(str(error).split())[:120]
            raise Unlowerable("the graph", f"does not run in float32 ({reason})") from error

    def lower(self, x: Node) -> Node:
        noise = np.random.default_rng(0).normal(size=(ROUNDING_PROBES, *x.shape)).astype("f")
        inputs, output = self._record_graph(noise[0])
        builder = GraphBuilder("input")
        parts = (builder.reshape(part, (1, *part.shape)) for part in self.file.inputs.split_node(x))
        values: dict[Tensor, Any] = dict(zip(inputs, parts, strict=True))
        for op in Graph({}, {"output": output}).list_operators():
            if op.code not in _RULES:
                raise Unlowerable(
                    op.layer, f"has the operator {op.code}, for which there is no rule"
                )
            try:
                values |= _lower_operator(
                    op,
                    [
                        values[y] if y.data is None and y is not ABSENT else y.data
                        for y in op.inputs
                    ],
                )
            except RULE_ERRORS as error:
                reason = f"uses the operator {op.code} in a way for which there is no rule"
                raise Unlowerable(op.layer, reason) from error
        if output not in values:
            raise Unlowerable("the output", "is a constant or a loop's inner state")
        if self.is_quantized:
            self._check_rounding(noise)
        return builder.reshape(values[output], _drop_batch_axis(output.shape))

    def _record_graph(self, window: Floats) -> tuple[list[Tensor], Tensor]:
        """Return the inputs and the output, with the shapes and constants of a run on `window`."""
        file = ModelEditor(self._content)
        tensors, operators = file.parse_subgraph(file.main)
        ends = dict(zip(self.file.graph.inputs, file.main.inputs, strict=True))
        inputs = [tensors[ends[index]] for index in self.file.input_indices]
        if any(x.dtype != np.float32 for x in inputs):
            raise Unlowerable("the input", "is an integer with no scale")
        computed = {*inputs, *(y for op in operators for y in op.outputs)}
        indices = [index for index, y in enumerate(tensors) if y in computed]
        for index, sample in zip(
            indices, self._run_window(self._content, window, indices), strict=True
        ):
            tensors[index].shape, tensors[index].sample = sample.shape, sample
        names = {
            y: (stored.name or b"").decode(errors="replace")
            for y, stored in zip(tensors, file.main.tensors, strict=True)
        }
        layers = name_layers(
            (op.code, (names.get(y, "") for y in (*op.outputs[:1], *op.inputs[-1:])))
            for op in operators
        )
        activations = set(inputs)
        for op, layer in zip(operators, layers, strict=True):
            op.layer = layer
            if op.code == "SHAPE" or activations.isdisjoint(op.inputs):
                for y in op.outputs:
                    y.data, y.producer = y.sample, None
                continue
            activations.update(op.outputs)
            for y in op.inputs:
                if y.data is None and y not in computed and y is not ABSENT:  # a fused LSTM's state
                    y.data = np.zeros(y.shape, y.dtype)
            if (body := getattr(op.options, "bodySubgraphIndex", None)) is not None:
                op.body = file.parse_subgraph(file.model.subgraphs[body])[1]
            fuse_operators(op)
        recurrent.restore_loops(operators)
        for op in operators:  # a restored loop's outputs are slices too
            fuse_operators(op)
        return inputs, tensors[self.file.output_index]

    def _check_rounding(self, noise: Floats) -> None:
        """Check the dequantized network's outputs against the outputs of the quantized file."""
        file, errors = ModelEditor(self.file.content), []
        quantization = file.get_tensor(index := self.file.output_index).quantization
        for window in noise:
            (expected,), (actual,) = (
                self._run_window(x, window, [index]) for x in (self.file.content, self._content)
            )
            if quantization:
                expected = (expected.astype(float) - quantization.zero_point) * quantization.scale
            errors.append(np.abs(actual - expected).max() / (np.abs(expected).max() or 1))
        if not (error := np.median(errors)) <= MAX_ROUNDING_ERROR:
            raise Unlowerable("the graph", f"changes its outputs by {error:.0%} when dequantized")
        log.info(
            "the file is quantized; without its rounding, outputs on noise move by %.2g%%",
            100 * error,
        )


def _lower_operator(op: Operator, inputs: list[Any]) -> dict[Tensor, Node]:
    builder = GraphBuilder(op.layer)
    results = _RULES[op.code](builder, op, *inputs)
    fused = FUSED_ACTIVATIONS[getattr(op.options, "fusedActivationFunction", 0)]
    if fused != "linear" and op.code not in recurrent.RULES:
        results = builder.node(Activation(fused), results)
    pairs = zip(op.outputs, results if isinstance(results, list) else [results], strict=True)
    if any(y.dtype != np.float32 for y in op.outputs[:1] if op.code != "WHILE"):
        raise Declined
    return {y: builder.reshape(node, y.shape or (1,)) for y, node in pairs if node}


def _read_tensor(interpreter: Any, index: int) -> Any:
    try:
        return interpreter.get_tensor(index)
    except ValueError:  # it is empty, or a loop's output that nothing reads
        return np.zeros(0, np.float32)


def _quantize_input(x: Floats, details: dict[str, Any]) -> Any:
    (scale, zero_point), dtype = details["quantization"], np.dtype(details["dtype"])
    if dtype.kind == "f":
        return x.astype(dtype)
    levels = np.rint(x / (scale or 1)) + zero_point
    return levels.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _drop_batch_axis(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[1:] if shape[:1] == (1,) else shape) or (1,)
