"""Restores layers that TFLite writes as several operators, which would not stream individually."""

import contextlib
import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_har_convert.importers.tflite.operators import require_support
from edge_har_convert.lower.builder import Declined
from edge_har_convert.tflite import build
from edge_har_convert.tflite.graph import ABSENT, Operator, Tensor, assign_layer

SLICING_OPS = ("STRIDED_SLICE", "SLICE", "UNPACK", "GATHER")
_RESHAPING_OPS = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")
_BATCHED_OPS = {*_RESHAPING_OPS, "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "CAST", "PAD"}
_BATCHED_OPS |= {"MAX_POOL_2D", "AVERAGE_POOL_2D", "ADD", "SUB", "MUL", "RELU", "RELU6", "TANH"}
_BATCHED_OPS |= {"LOGISTIC", "HARD_SWISH", "LEAKY_RELU", "ELU", "GELU", "MEAN", "REDUCE_MAX"}
"""These treat a first axis of length 1 as a batch."""


def has_value(x: Tensor, value: Any) -> bool:
    """Return whether the recorded sample of `x` approximately equals `value`, ignoring shape."""
    same_size = x.sample is not None and x.sample.size == value.size
    return same_size and np.allclose(x.sample.ravel(), value.ravel(), 1e-4, 1e-5)


def fuse_operators(op: Operator) -> None:
    """Rewrite the graph in place, if `op` ends one of the patterns."""
    if op.outputs[0].producer is not op:
        return
    if op.code == "BATCH_TO_SPACE_ND":
        _restore_dilation(op)
    if op.code in ("PACK", "CONCATENATION"):
        with contextlib.suppress(Declined):
            _restore_time_distributed(op)
    pad = op.inputs[0].match_producer("PADV2") if op.code == "MAX_POOL_2D" else None
    if pad and (value := pad.inputs[2].data) is not None and np.all(value < -1e30):
        op.inputs = pad.inputs[:2]


def _restore_time_distributed(op: Operator) -> None:
    """Replace per-slice copies of the same layers with one copy applied to the whole tensor."""

    def require_parts(whole: Tensor, parts: Sequence[Tensor]) -> None:
        require_support(all(x.sample is not None for x in parts))
        require_support(has_value(whole, np.concatenate([x.sample.ravel() for x in parts])))

    @functools.cache
    def merge_tensors(first: Tensor, *others: Tensor) -> Tensor:
        if not (head := first.producer):  # weights
            require_support(first.data is not None or first is ABSENT)
            require_support(all(x is first or np.all(x.data == first.data) for x in others))
            return first
        producers = [y for x in (first, *others) if (y := x.match_producer(head.code))]
        require_support(len(producers) > len(others) and first.shape[:1] == (1,))
        shape = (len(producers), *first.shape[1:])
        if head.code in SLICING_OPS:
            require_support(all(x.inputs[0] is head.inputs[0] for x in producers))
            require_parts(head.inputs[0], [first, *others])
            return build.reshape(head.inputs[0], shape)
        settings = [x.options and vars(x.options) for x in producers]
        same = head.code in _RESHAPING_OPS or all(x == settings[0] for x in settings)
        require_support(head.code in _BATCHED_OPS and same)
        inputs = [merge_tensors(*x) for x in zip(*(y.inputs for y in producers), strict=False)]
        Operator(head.code, inputs, [merged := Tensor(shape)], head.options, layer=head.layer)
        return merged

    require_support(len(op.inputs) > 1 and all(x.producer for x in op.inputs))
    require_support(not getattr(op.options, "fusedActivationFunction", 0))
    require_parts(op.outputs[0], op.inputs)
    Operator(
        "RESHAPE", [merge_tensors(*op.inputs), build.make_indices(op.outputs[0].shape)], op.outputs
    )
    assign_layer(op.outputs, op.layer)


def _find_producer(x: Tensor, *codes: str) -> Operator | None:
    while reshape := x.match_producer(*_RESHAPING_OPS):
        x = reshape.inputs[0]
    return x.match_producer(*codes)


def _restore_dilation(op: Operator) -> None:
    """Replace SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND with a dilated one."""
    conv = _find_producer(op.inputs[0], "CONV_2D", "DEPTHWISE_CONV_2D")
    split = _find_producer(conv.inputs[0], "SPACE_TO_BATCH_ND") if conv else None
    if not conv or not split:
        return
    (x, block, pads), crops, (y,) = split.inputs, op.inputs[2].data, op.outputs
    if block.data is None or pads.data is None or crops is None:
        return
    x = build.pad(x, ((0, 0), *map(tuple, pads.data.tolist()), (0, 0)))
    x = build.reshape(x, (1, -1, *x.shape[-2:]))
    options = copy.copy(conv.options)
    options.dilationHFactor, options.dilationWFactor = [1, *block.data.tolist()][-2:]
    shape = (1, *(np.array(y.shape[1:-1]) + crops.sum(1)).tolist(), y.shape[-1])
    dilated = build.apply_operator(conv.code, [x, *conv.inputs[1:]], shape, options)
    begin = build.make_indices([0, *crops[:, 0], 0])
    Operator("SLICE", [dilated, begin, build.make_indices(y.shape)], [y])
    assign_layer([y], conv.layer)
