"""Adapts a multi-input or multi-output network to a SourceModel's single input and output."""

import logging
import math
from collections.abc import Mapping, Sequence

import numpy as np

from edge_har._utils.types import Floats
from edge_har.errors import BadValueError
from edge_har_convert.lower.builder import GraphBuilder
from edge_har_convert.network import Node
from edge_har_convert.settings import InputShape, Settings, describes_channels, parse_names

log = logging.getLogger(__name__)


def select_output(names: Sequence[str], settings: Settings) -> int:
    """Return the index of the output that --output-name selects, by name or by index."""
    requested = settings.get("output_name")
    for keys in (list(names), list(map(str, range(len(names))))):
        if str(requested) in keys:
            return keys.index(str(requested))
    if requested is None and len(names) == 1:
        return 0
    problem = f"{len(names)} outputs" if requested is None else f"no output {requested}"
    raise BadValueError(f"the model has {problem}; give --output-name {'|'.join(names)}")


class JoinedInputs:
    """The inputs of a network as a single input, concatenated along their channel axis.

    If --channels describes one of several equal inputs, each input receives the whole window.
    `shapes` and `shape` have no batch axis. Results are in the order of `shapes`.
    """

    def __init__(self, shapes: Mapping[str, InputShape], settings: Settings) -> None:
        order = parse_names(settings.get("input_names")) or tuple(shapes)
        if not shapes or sorted(order) != sorted(shapes):
            raise BadValueError(f"give --input-names {','.join(shapes)} in any order, each once")
        self._shapes, self.shape, self._axis = dict(shapes), shapes[order[0]], -1
        self._parts = dict.fromkeys(shapes, slice(None))
        if len(shapes) == 1:
            return
        columns = {x: shapes[x] if len(shapes[x]) > 1 else (*shapes[x], 1) for x in order}
        self._axis = axis = _find_channel_axis(columns, settings.get("window"))
        counts = [shape[axis] or 0 for shape in columns.values()]
        is_named = settings.get("channels") and describes_channels(settings, counts[0])
        if is_named and len(set(counts)) == 1:
            log.info("each of the inputs %s takes every channel", ", ".join(order))
            return
        for name, count, stop in zip(order, counts, np.cumsum(counts).tolist(), strict=True):
            self._parts[name] = slice(stop - count, stop)
        first = columns[order[0]]
        self.shape = (*first[:axis], sum(counts), *first[axis:][1:])
        ranges = (f"{x} takes {self._parts[x].start + 1}-{self._parts[x].stop}" for x in order)
        log.info("of the channels, %s; --input-names reorders the inputs", ", ".join(ranges))

    def split_batch(self, batch: Floats) -> list[Floats]:
        """Split `batch` into one array per network input."""
        last = batch.swapaxes(self._axis, -1)
        parts = (last[..., part].swapaxes(self._axis, -1) for part in self._parts.values())
        pairs = zip(parts, self._shapes.values(), strict=True)
        return [np.ascontiguousarray(x).reshape(x.shape[: len(shape) + 1]) for x, shape in pairs]

    def split_node(self, x: Node) -> list[Node]:
        """Split the input node `x` into one node per network input."""
        builder = GraphBuilder("input")
        parts = (builder.slice(x, self._axis, part) for part in self._parts.values())
        pairs = zip(parts, self._shapes.values(), strict=True)
        return [builder.reshape(part, part.shape[: len(shape)]) for part, shape in pairs]


def _find_channel_axis(shapes: Mapping[str, InputShape], window: int | None) -> int:
    """Return the negative axis in which `shapes` differ, else the last non-time axis (size > 1).

    Time is the axis of length `window`, or else the longest.
    """
    first, *_ = shapes.values()
    axes = range(-len(first), 0)
    if all(len(shape) == len(first) for shape in shapes.values()):
        time = max(axes, key=lambda x: (first[x] == window, first[x] or math.inf))
        differing = [x for x in axes if len({shape[x] for shape in shapes.values()}) > 1]
        channel_axes = [x for x in axes if x != time and all(y[x] for y in shapes.values())]
        candidates = differing or sorted(channel_axes, key=lambda x: first[x] != 1)[-1:]
        if len(candidates) == 1 and candidates[0] in channel_axes:
            return candidates[0]
    listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
    raise BadValueError(
        f"the inputs {listed} do not have the same steps, so one window cannot supply them; "
        "check --window, or compute the other inputs inside the model"
    )
