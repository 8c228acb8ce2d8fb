"""An ONNX model as a SourceModel, with ONNX Runtime as its oracle."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edge_har._utils.types import Floats
from edge_har.errors import EdgeHarError
from edge_har_convert import network as net
from edge_har_convert.importers.endpoints import JoinedInputs, select_output
from edge_har_convert.importers.onnx.rules import RULES
from edge_har_convert.lower.builder import Declined, GraphBuilder
from edge_har_convert.network import Node
from edge_har_convert.settings import InputShape, Settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
from onnx import helper, inliner, numpy_helper
from onnx.reference import ReferenceEvaluator

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)

MIN_OPSET = 11
_FINAL_ACTIVATIONS = {"Softmax": "softmax", "Sigmoid": "sigmoid", "Gemm": "linear"}
_SHAPE_OPERATORS = ("Shape", "Size")
_LOOPS = ("Loop", "Scan", "SequenceMap")


def load_onnx(path: Path, settings: Settings) -> "OnnxModel":
    """Open the file `path`. `onnx.load` refuses external weights outside its directory."""
    try:
        return OnnxModel(onnx.load(path, "protobuf"), settings)
    except EdgeHarError:
        raise
    except Exception as error:  # an untrusted file can make either library raise anything
        raise EdgeHarError(
            f"cannot open {path}: {describe_error(error)}; export it again, and keep any external "
            "weights as regular files in its directory"
        ) from error


def describe_error(error: BaseException) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


class OnnxModel:
    framework = "ONNX Runtime"
    loss_name: str | None = None

    def __init__(self, model: Any, settings: Settings) -> None:
        model = inliner.inline_local_functions(model) if model.functions else model
        self._graph = graph = model.graph
        self._opset = max((x.version for x in model.opset_import if _is_onnx_op(x)), default=0)
        if self._opset < MIN_OPSET:
            raise EdgeHarError(
                f"the model has ONNX opset {self._opset}; export it with {MIN_OPSET} or later"
            )
        constants = {x.name for x in graph.initializer}
        shapes = {x.name: _get_input_shape(x) for x in graph.input if x.name not in constants}
        self._input_names, self._inputs = list(shapes), JoinedInputs(shapes, settings)
        self.input_shape = self._inputs.shape
        self._output_index = select_output([x.name for x in graph.output], settings)
        self._outputs = [graph.output[self._output_index].name]
        self._nodes = _select_ancestors(graph.node, self._outputs[0])
        if unsupported := sorted(set(_find_unsupported(graph, self._nodes, set(shapes)))):
            raise _make_op_error(f"there is no rule for the ONNX operator {', '.join(unsupported)}")
        for node in self._nodes:
            _make_dilated_padding_explicit(node)
        last = self._nodes[-1]
        self.final_activation = _FINAL_ACTIVATIONS.get(last.op_type)
        if self.final_activation in ("softmax", "sigmoid"):
            self._outputs.append(last.input[0])
            graph.output.append(helper.make_empty_tensor_value_info(last.input[0]))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        content = model.SerializeToString()
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def run_batch(self, inputs: Floats, reset: bool) -> tuple[Floats, Floats | None]:
        results = [self._run_window(self._inputs.split_batch(x[None])) for x in inputs]
        outputs, *logits = (
            np.array([x.reshape(_drop_batch_axis(x.shape)) for x in column], np.float32)
            for column in zip(*results, strict=True)
        )
        return outputs, logits[0] if logits else None

    def _run_window(self, inputs: list[Floats]) -> Any:
        try:
            return self._session.run(
                self._outputs, dict(zip(self._input_names, inputs, strict=True))
            )
        except Exception as error:  # its exceptions share no base class
            raise EdgeHarError(
                f"ONNX Runtime cannot run the model on an input of {inputs[0].shape}: "
                f"{describe_error(error)}; check --window, or export it with a batch of 1"
            ) from error

    def lower(self, x: Node) -> Node:
        builder = GraphBuilder("input")
        parts = (builder.reshape(part, (1, *part.shape)) for part in self._inputs.split_node(x))
        values: dict[str, Any] = {"": None} | dict(zip(self._input_names, parts, strict=True))
        self._lower_nodes(self._graph, self._nodes, values)
        if not isinstance(y := values.get(self._outputs[0]), Node):
            raise _make_op_error(f"the output {self._outputs[0]} does not depend on the input")
        for node in y.walk_topologically():
            if isinstance(node.op, net.Activation) and node.op.name == "erf":
                raise _make_op_error(f"the ONNX operator Erf in {node.layer} is not part of a GELU")
        return builder.reshape(y, _drop_batch_axis(y.shape))

    def _lower_nodes(self, graph: Any, nodes: Iterable[Any], values: dict[str, Any]) -> None:
        """Add each output of `nodes` to `values`, as an IR node or a constant array."""
        values |= {x.name: numpy_helper.to_array(x) for x in graph.initializer}
        for node in nodes:
            name = (node.name or node.output[0]).lstrip("/").removeprefix("node_")
            try:
                results = self._lower_node(node, GraphBuilder(name), values)
            except (Declined, ArithmeticError, LookupError, TypeError, ValueError) as error:
                problem = f"the ONNX operator {node.op_type} is not supported as {name} uses it"
                raise _make_op_error(problem) from error
            results = results if isinstance(results, list) else [results]
            values |= {k: x for k, x in zip(node.output, results, strict=False) if k}

    def _lower_node(self, node: Any, builder: GraphBuilder, values: dict[str, Any]) -> Any:
        inputs = [values[name] for name in node.input]
        attributes = _read_attributes(node)
        if node.op_type == "If":
            branch = attributes["then_branch" if inputs[0].item() else "else_branch"]
            self._lower_nodes(branch, branch.node, values)
            return [values[x.name] for x in branch.output]
        if node.op_type in _SHAPE_OPERATORS:
            inputs = [np.broadcast_to(np.float32(0), inputs[0].shape)]
        if not any(isinstance(x, Node) for x in inputs):  # shape arithmetic, or reordered weights
            outputs = list(map(helper.make_empty_tensor_value_info, filter(None, node.output)))
            graph = helper.make_graph([node], "constant", [], outputs)  # a node has no opset
            evaluator = ReferenceEvaluator(graph, opsets={"": self._opset})
            results = evaluator.run(None, dict(zip(node.input, inputs, strict=True)))
            return [x if isinstance(x, list) else np.asarray(x) for x in results]
        if node.op_type == "Split":
            attributes["num_outputs"] = len(node.output)
        if node.op_type in ("Softmax", "LogSoftmax") and self._opset < 13:
            attributes = {"axis": 1, "flatten": True} | attributes
        return RULES[node.op_type](builder, *inputs, **attributes)


def _is_onnx_op(proto: Any) -> bool:
    return proto.domain in ("", "ai.onnx")


def _read_attributes(node: Any) -> dict[str, Any]:
    return {x.name: helper.get_attribute_value(x) for x in node.attribute}


def _make_dilated_padding_explicit(node: Any) -> None:
    """Replace SAME_UPPER in a dilated Conv, which PyTorch exports and ONNX Runtime refuses."""
    values = _read_attributes(node) if node.op_type == "Conv" else {}
    is_dense = set(values.get("strides", ())) <= {1} and {"dilations", "kernel_shape"} <= set(
        values
    )
    if is_dense and values.pop("auto_pad", None) == b"SAME_UPPER":
        totals = (np.array(values["kernel_shape"]) - 1) * values["dilations"]
        values["pads"] = np.concatenate([totals // 2, totals - totals // 2]).tolist()
        node.ClearField("attribute")
        node.attribute.extend(helper.make_attribute(*item) for item in values.items())


def _drop_batch_axis(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[1:] if shape[:1] == (1,) else shape) or (1,)


def _get_input_shape(value: Any) -> InputShape:
    tensor = value.type.tensor_type
    shape = tuple(x.dim_value if x.dim_value > 0 else None for x in tensor.shape.dim)
    if tensor.elem_type != onnx.TensorProto.FLOAT or len(shape) < 2 or shape[0] not in (1, None):
        raise EdgeHarError(
            f"the input {value.name} is {helper.printable_type(value.type)} of shape {shape}; "
            "export it as float32, with a first axis that is a batch of 1 or of open length"
        )
    return shape[1:]


def _list_subgraphs(node: Any) -> list[Any]:
    return [x.g for x in node.attribute if x.HasField("g")]


def _list_inputs(node: Any) -> list[str]:
    """Return the names that `node` reads, including the inputs of its subgraphs."""
    inner = (x for graph in _list_subgraphs(node) for x in graph.node)
    return [*filter(None, node.input), *(name for x in inner for name in _list_inputs(x))]


def _select_ancestors(nodes: Any, output: str) -> list[Any]:
    """Return the `nodes` that `output` depends on, so that other outputs need no rules."""
    required, selected = {output}, []
    for node in reversed(nodes):
        if required.intersection(node.output):
            required.update(_list_inputs(node))
            selected.append(node)
    return selected[::-1]


def _find_unsupported(graph: Any, nodes: Iterable[Any], variables: set[str]) -> Iterator[str]:
    """Yield the operators that neither have a rule nor fold to a constant."""
    if graph.sparse_initializer:
        yield "SparseTensor"
    for node in nodes:
        for subgraph in _list_subgraphs(node):
            yield from _find_unsupported(subgraph, subgraph.node, variables)
        if not _is_onnx_op(node) or node.op_type in _LOOPS:
            yield node.op_type if _is_onnx_op(node) else f"{node.domain}.{node.op_type}"
        elif variables.intersection(node.input) and node.op_type not in (*RULES, *_SHAPE_OPERATORS):
            yield node.op_type
        if variables.intersection(_list_inputs(node)) and node.op_type not in _SHAPE_OPERATORS:
            variables.update(node.output)


def _make_op_error(problem: str) -> EdgeHarError:
    return EdgeHarError(
        f"cannot convert the model: {problem}; replace that layer, or remove it from the model "
        "and compute it before or after the recognizer"
    )
