"""Measures the cost saved by streaming, and finds the first layer that does not stream."""

import timeit
from dataclasses import dataclass

from edge_har.model.interpreter import Interpreter
from edge_har.timing.workloads import make_invoke_workload
from edge_har_convert import network as net
from edge_har_convert.network import Node
from edge_har_convert.stream import STREAMS, WHOLE_WINDOW, StreamingPlan, build_streaming_graph
from edge_har_convert.stream.batching import BatchedValue
from edge_har_convert.stream.values import StreamingValue
from edge_har_convert.tflite import flatbuffer, weights
from edge_har_convert.tflite.graph import Operator

TIMED_MACS, MIN_CALLS, MAX_CALLS = 200_000_000, 3, 300
"""Each graph runs about this many multiply-accumulates, within these numbers of calls."""
MAX_PACKED_BYTES = 256 << 20
"""XNNPACK copies the weights for each unrolled timestep, so a larger graph is not timed."""


@dataclass(frozen=True)
class Cost:
    """The cost of one prediction in float32."""

    macs: int
    """Multiply-accumulates in convolutions and matrix products."""
    graph_us: float | None
    """The fastest of a few calls of the graph alone, on the machine that converted it."""


@dataclass(frozen=True)
class Blocker:
    """The first layer that does not stream."""

    layer: str
    reason: str


def measure_costs(root: Node, hop: int | None) -> dict[str, Cost]:
    """Return the cost of `root` on the `whole window`, then `streaming` at `hop` if it streams."""
    costs = {WHOLE_WINDOW: _measure_cost(root, None)}
    if StreamingPlan.from_network(root, hop).list_grids():
        costs["streaming"] = _measure_cost(root, hop)
    return costs


def _measure_cost(root: Node, hop: int | None) -> Cost:
    graph = build_streaming_graph(root, hop)
    macs = sum(map(_count_macs, graph.list_operators()))
    if (
        hop is None
        and sum(x.nbytes for x in weights.find_float_kernels(graph).values()) > MAX_PACKED_BYTES
    ):
        return Cost(macs, None)
    call = make_invoke_workload(Interpreter(flatbuffer.write_graph(graph, inner_names=False)))
    count = min(max(TIMED_MACS // (macs + 1), MIN_CALLS), MAX_CALLS)
    return Cost(macs, 1e6 * min(timeit.repeat(call, number=1, repeat=count)))


def _count_macs(op: Operator) -> int:
    output = op.outputs[0]
    if op.code in ("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "FULLY_CONNECTED"):
        return output.size * op.inputs[1].size // output.shape[-1]
    if op.code == "BATCH_MATMUL":
        return output.size * op.inputs[0].shape[-2 if op.options.adjX else -1]
    return 0


def find_blocker(root: Node, hop: int | None) -> Blocker | None:
    """Return the first layer that requires the whole window of a streaming input, or None."""
    plan = StreamingPlan.plan_nodes(root, hop)
    for node in plan.values:
        modes = {plan.get_mode(x) for x in node.inputs}
        has_steps = any(
            isinstance(plan.values[x], StreamingValue | BatchedValue) for x in node.inputs
        )
        if has_steps and node.layer != "output" and plan.get_mode(node) == WHOLE_WINDOW:
            reader = node
            while isinstance(reader.op, net.Reshape | net.Transpose | net.Embedding):
                if not (following := [x for x in plan.values if reader in x.inputs]):
                    break
                reader = following[0]
            return Blocker(reader.layer, _explain_blocker(node, modes))
    return None


def _explain_blocker(node: Node, input_modes: set[str]) -> str:
    match node.op:
        case net.FallbackOp():
            return "has no lowering rule"
        case net.Recurrent(backwards=True) | net.Reverse():
            return "runs backwards in time"
        case net.Recurrent():
            return "is a convolutional recurrence"
        case net.Reduce():
            return "pools over the whole window"
        case net.Softmax():
            return "normalizes over time"
        case net.Transpose():
            return "combines steps across the whole window"
        case net.Reshape():
            return "reads the window flattened or regrouped"
        case _ if len(input_modes) > 1:
            return "combines its steps with a value that differs between windows or positions"
        case net.Concat() | net.Slice():
            return "selects or joins steps by their position in the window"
        case _ if input_modes != {STREAMS}:
            return "reads several steps of a recurrent layer's output, which no two windows share"
    return "has no output that two windows share at this hop"
