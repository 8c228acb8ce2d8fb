"""Rewrites a whole-window network as a streaming graph that computes only each hop's new rows."""

import math
from dataclasses import dataclass
from typing import Self

from edge_har.model.stream import EMBEDDING, INPUT, NEXT_STATE_PREFIX, SCORES
from edge_har_convert import network as net
from edge_har_convert.network import Node
from edge_har_convert.stream.batching import BatchedValue
from edge_har_convert.stream.rules import RULES, FinalOutputValue
from edge_har_convert.stream.state import StateRegistry
from edge_har_convert.stream.values import Grid, StreamingValue, Value
from edge_har_convert.tflite import build
from edge_har_convert.tflite.graph import Graph, Tensor, list_producers

STREAMS, BATCHED_WINDOWS, WHOLE_WINDOW = "streams", "lanes", "whole window"
_EXPENSIVE_OPS = (net.Conv, net.Pool, net.Recurrent, net.FallbackOp)


@dataclass
class StreamingPlan:
    """A value for every node. No operator is emitted until `build_graph` requests the outputs."""

    values: dict[Node, Value]
    steps: Tensor
    states: StateRegistry

    @classmethod
    def from_network(cls, root: Node, hop: int | None, early_heads: bool = False) -> Self:
        """Plan `root`, on the whole window if `hop` is None or streaming has no lower cost."""
        plan = cls.plan_nodes(root, hop, early_heads)
        expensive = (node for node in plan.values if isinstance(node.op, _EXPENSIVE_OPS))
        saves = any(plan.get_mode(node) != WHOLE_WINDOW for node in expensive)
        return plan if saves or not hop else cls.plan_nodes(root, None)

    @classmethod
    def plan_nodes(cls, root: Node, hop: int | None, early_heads: bool = False) -> Self:
        """Plan `root` at `hop`, even if streaming does not reduce the cost."""
        source = next(node for node in root.walk_topologically() if isinstance(node.op, net.Input))
        window, states = source.shape[0], StateRegistry(early_heads)
        hop = hop if hop and hop < window else None
        assert isinstance(source.op, net.Input)
        steps = build.make_input_tensor((hop or window, *source.shape[1:]), source.op.pixels)
        values = {source: Value(lambda: steps)}
        if hop:
            grid = Grid(window, range(window), 1, hop)
            values[source] = StreamingValue(grid, lambda *_: steps, states)
        for node in root.walk_topologically():
            if node is not source:
                inputs = [values[parent] for parent in node.inputs]
                values[node] = next(filter(None, (rule(node, inputs, states) for rule in RULES)))
                values[node].layer = node.layer
        return cls(values, steps, states)

    def get_mode(self, node: Node) -> str:
        value = self.values[node]
        if isinstance(value, StreamingValue):
            return STREAMS
        batched = isinstance(value, BatchedValue | FinalOutputValue)
        return BATCHED_WINDOWS if batched else WHOLE_WINDOW

    def list_grids(self) -> list[Grid]:
        return [value.grid for value in self.values.values() if isinstance(value, StreamingValue)]

    def get_layer_modes(self) -> dict[str, str]:
        """Return the mode of the least streamable node of each compute-heavy layer."""
        modes: dict[str, list[str]] = {}
        for node in self.values:
            if isinstance(node.op, (*_EXPENSIVE_OPS, net.Reduce)):
                modes.setdefault(node.layer, []).append(self.get_mode(node))
        order = [STREAMS, BATCHED_WINDOWS, WHOLE_WINDOW]
        return {layer: max(parts, key=order.index) for layer, parts in modes.items()}

    def build_graph(self) -> Graph:
        *_, root = self.values
        marked = next((n for n in self.values if isinstance(n.op, net.Embedding)), root)
        inputs = {INPUT: self.steps}
        nodes = {SCORES: root, EMBEDDING: marked}
        outputs = {k: build.reshape(self.values[x].get_window(), (1, -1)) for k, x in nodes.items()}
        pending = dict(self.states.next_values)
        while read := [x for x in Graph({}, outputs).list_tensors() if x in pending]:
            for state in read:
                name = f"state_{len(inputs) - 1}"
                inputs[name], outputs[NEXT_STATE_PREFIX + name] = state, pending.pop(state)
        named = set(inputs.values())
        for name, tensor in outputs.items():
            outputs[name] = build.copy(tensor) if tensor in named else tensor
            named.add(outputs[name])
        graph = Graph(inputs, outputs)
        for op in graph.list_operators():  # updates of state belong to the layer that they store
            op.layer = op.layer or next((x.layer for x in list_producers(op.inputs[::-1])), "input")
        return graph


def build_streaming_graph(root: Node, hop: int | None) -> Graph:
    """Build a float32 graph, with or without `early_heads`, whichever has less state."""
    plan = StreamingPlan.from_network(root, hop)
    graphs = [plan.build_graph()]
    if any(grid.body.start for grid in plan.list_grids()):
        graphs.append(StreamingPlan.from_network(root, hop, early_heads=True).build_graph())
    return min(graphs, key=lambda graph: sum(x.size for x in graph.inputs.values()))


def find_best_stride(root: Node) -> int:
    """Return the stride whose multiples, as hops, minimize the computation per input step."""
    grids = StreamingPlan.from_network(root, 1).list_grids()
    window = grids[0].length if grids else 1
    return math.lcm(*(grid.stride for grid in grids if grid.stride <= window / 4))
