"""Quantizes convolutions and dense layers to int8, with the fewest conversions between them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from edge_har._utils.types import Array
from edge_har.model.stream import NEXT_STATE_PREFIX
from edge_har_convert.tflite import build, weights
from edge_har_convert.tflite.graph import Graph, Operator, Quantization, Tensor, list_producers
from edge_har_convert.traversal import sort_topologically

Ranges = dict[Tensor, Array]
"""For each tensor, two rows: each channel's minimum and maximum, extended to include zero."""

LOW_RANGE_FRACTION, MIN_CHANNEL_LEVELS = 0.1, 16
"""A tensor is too uneven for one scale if this fraction of its channels span fewer levels."""

_DATA_MOVEMENT_OPS = {"RESHAPE", "SLICE", "CONCATENATION", "TRANSPOSE", "PAD", "MAX_POOL_2D"}
_ARITHMETIC_OPS = {"ADD", "ELU", "RELU", "RELU6", "LEAKY_RELU", "MEAN"}
"""These run in int8 if all their inputs come from operators that do. XNNPACK has no int8
HARD_SWISH, and leaving the delegate for one costs more than a conversion."""

Use = tuple[Operator | None, Tensor]
"""None is the graph's caller, whose inputs and outputs are float."""


@dataclass(eq=False)
class QuantizationGroup:
    """Tensors linked by data movement or by state, which share one type and scale."""

    writes: list[Use] = field(default_factory=list)
    reads: list[Use] = field(default_factory=list)
    quantization: Quantization | None = None
    stored_as_int8: bool = False


Groups = dict[Tensor, QuantizationGroup]


def convert_to_int8(graph: Graph, measure: Callable[[list[Tensor]], Ranges]) -> None:
    """Quantize a float32 `graph` in place. `keep_float` operators quantize only their weights."""
    kernels = {op: x for op, x in weights.find_float_kernels(graph).items() if not op.keep_float}
    candidates = [*kernels, *(op for op in graph.list_operators() if op.code in _ARITHMETIC_OPS)]
    ranges = measure([x for op in candidates for x in _get_activations(op) if x.data is None])
    for op in _find_sensitive_ops(kernels, ranges):
        del kernels[op]
    groups = _group_tensors(graph)
    integer = set(kernels)

    def are_all_integer(uses: list[Use]) -> bool:
        return bool(uses) and all(op in integer for op, _ in uses)

    for op in graph.list_operators():
        written_as_int8 = (are_all_integer(groups[x].writes) for x in _get_float_operands(op))
        if op.code in _ARITHMETIC_OPS and all(written_as_int8):
            integer.add(op)

    for group in dict.fromkeys(groups.values()):
        group.stored_as_int8 = are_all_integer(group.writes) or are_all_integer(group.reads)
        # Values that no reader uses, such as those that a max pool discards, may be clipped.
        uses = group.reads if are_all_integer(group.reads) else group.reads + group.writes
        if seen := [ranges[tensor] for op, tensor in uses if op in integer]:
            # Pixels stay exact, however dark the clips that calibrate them.
            pixels = {op and op.code for op, _ in group.writes} == {"DEQUANTIZE"}
            values = np.array([0.0, 255.0]) if pixels else np.hstack(seen)
            group.quantization = _compute_quantization(values)

    _assign_tensor_types(graph, groups, integer, kernels)
    for op, kernel in kernels.items():
        weights.quantize_weights(op, kernel)
    weights.convert_to_dynamic_range(graph)


def _get_float_operands(op: Operator) -> list[Tensor]:
    """Return the float inputs of `op`, excluding weights and bias."""
    operands = op.inputs[:1] if op.code in weights.OUTPUT_AXES else op.inputs
    return [x for x in operands if x.dtype == np.float32]


def _get_activations(op: Operator) -> list[Tensor]:
    return [*_get_float_operands(op), *op.outputs]


def _find_sensitive_ops(kernels: dict[Operator, Array], ranges: Ranges) -> set[Operator]:
    """Return the operators that per-tensor scales make inaccurate, as in MobileNetV3.

    A depthwise layer scales each channel separately, so a low-range channel may be as significant
    as any. Such layers stay float, as do their producers and the network's narrow layers, whose
    rounding error they would amplify.
    """

    def has_low_range_channels(x: Tensor) -> bool:
        low, high = ranges[x]
        levels = (high - low)[high > low] / _compute_quantization(ranges[x]).scale
        return bool(len(levels) and np.quantile(levels, LOW_RANGE_FRACTION) < MIN_CHANNEL_LEVELS)

    def get_upstream_ops(op: Operator) -> list[Operator]:
        return [] if op in kernels else list_producers(op.inputs)

    depthwise = [op for op in kernels if op.code == "DEPTHWISE_CONV_2D"]
    lossy = [op for op in depthwise if any(map(has_low_range_channels, _get_activations(op)))]
    producers = list_producers(x for op in lossy for x in _get_float_operands(op))
    upstream = sort_topologically(producers, get_upstream_ops)
    narrow = [op for op, x in kernels.items() if lossy and x.size < weights.MIN_DYNAMIC_KERNEL_SIZE]
    return kernels.keys() & {*lossy, *upstream, *narrow}


def _group_tensors(graph: Graph) -> Groups:
    operators = graph.list_operators()
    states = {x: graph.outputs.get(NEXT_STATE_PREFIX + name) for name, x in graph.inputs.items()}
    moves = (op for op in operators if op.code in _DATA_MOVEMENT_OPS)
    links = [(x, op.outputs[0]) for op in moves for x in _get_float_operands(op)]
    neighbours = defaultdict(list)
    for a, b in [*links, *((state, new) for state, new in states.items() if new)]:
        neighbours[a].append(b)
        neighbours[b].append(a)
    groups: Groups = {}
    for tensor in graph.list_tensors():
        if tensor.dtype == np.float32 and tensor not in groups:
            component = sort_topologically([tensor], neighbours.__getitem__)
            groups |= dict.fromkeys(component, QuantizationGroup())
    for op in operators:
        if op.code not in _DATA_MOVEMENT_OPS:
            for x in _get_float_operands(op):
                groups[x].reads.append((op, x))
            for x in filter(groups.__contains__, op.outputs):
                groups[x].writes.append((op, x))
    for x in filter(groups.__contains__, states):
        if not states[x]:
            groups[x].writes.append((None, x))
    for name, x in graph.outputs.items():
        if not name.startswith(NEXT_STATE_PREFIX):
            groups[x].reads.append((None, x))
    return groups


def _compute_quantization(values: Array) -> Quantization:
    low, high = values.min(), values.max()
    scale = (high - low) / 255 or 1.0
    return Quantization(np.array([scale]), round(-128 - low / scale))


def _assign_tensor_types(
    graph: Graph, groups: Groups, integer: set[Operator], kernels: dict[Operator, Array]
) -> None:
    """Set each tensor's type, and insert a conversion where a consumer requires the other type."""
    conversions: dict[Tensor, Tensor] = {}

    def make_int8(x: Tensor) -> None:
        x.dtype, x.quantization = np.dtype(np.int8), groups[x].quantization

    def convert_tensor(x: Tensor, int8: bool) -> Tensor:
        if int8 == (x.dtype == np.int8):
            return x
        if x not in conversions:
            quantization = groups[x].quantization
            conversions[x] = build.quantize(x, quantization) if int8 else build.dequantize(x)
        return conversions[x]

    def is_int8(x: Tensor) -> bool:
        return x in groups and groups[x].stored_as_int8

    for name, x in graph.inputs.items():
        if NEXT_STATE_PREFIX + name in graph.outputs and is_int8(x):
            make_int8(x)
    for op in graph.list_operators():
        int8 = op in integer or (op.code in _DATA_MOVEMENT_OPS and is_int8(op.outputs[0]))
        for index, operand in enumerate(op.inputs[:1] if op in kernels else op.inputs):
            if operand in groups:
                op.inputs[index] = convert_tensor(operand, int8)
        if int8:
            make_int8(op.outputs[0])
    for name, x in graph.outputs.items():
        if x in groups:
            is_state = name.startswith(NEXT_STATE_PREFIX)
            graph.outputs[name] = convert_tensor(x, is_state and is_int8(x))
