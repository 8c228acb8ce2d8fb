"""Appends the adapted classifier head and known-motion regions as operators, for both exports."""

import numpy as np

from edge_har._utils.types import Array
from edge_har.model.head import MIN_VOTE, Head, Regions
from edge_har.model.stream import EMBEDDING, SCORES
from edge_har_convert.tflite import build
from edge_har_convert.tflite.graph import Graph, Tensor, make_constant

STRANGENESS = "strangeness"
"""An output with a value for each label. Above zero for the top label, the motion is unknown."""


def append_head(graph: Graph, head: Head | None, regions: Regions | None) -> None:
    embedding = graph.outputs[EMBEDDING]
    if head:
        z = build.apply_dense(build.apply_affine(embedding, 1, -head.origin), head.projection)
        distances = _emit_squared_distances(z, head.centres, 1)
        similarities = build.apply_binary("DIV", make_constant([1]), distances)
        features = build.concat([similarities, graph.outputs[SCORES]], -1)
        votes = build.apply_dense(features, np.hstack([head.weights, head.carry]))
        votes = build.apply_binary("MAXIMUM", votes, make_constant([MIN_VOTE]))
        graph.outputs[SCORES] = build.apply_binary("DIV", votes, build.reduce("SUM", votes, 1, 1))
    if regions:
        scaled = build.apply_affine(embedding, regions.scale)
        excess = _emit_squared_distances(scaled, regions.centres, -regions.limits)
        graph.outputs[STRANGENESS] = excess


def _emit_squared_distances(x: Tensor, centres: Array, offset: Array | float) -> Tensor:
    """Emit |x - c|² + `offset` as |x|² - 2 c·x + |c|², which stores no differences."""
    products = build.apply_dense(x, -2 * centres, np.square(centres).sum(axis=1) + offset)
    return build.add(products, build.reduce("SUM", build.apply_unary("SQUARE", x), 1, 1))
