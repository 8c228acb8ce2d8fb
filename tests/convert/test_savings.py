"""The report's costs and first non-streaming layer, and the profile of the converted file."""

import pytest
from keras import layers as L

from edge_har.timing import bench
from edge_har_convert import convert
from tests.convert.oracle import SENSOR, build_sequential


def test_reported_costs_equal_multiply_accumulate_counts(tmp_path):
    layers = [L.Conv1D(8, 5), L.DepthwiseConv1D(3), L.GlobalAveragePooling1D()]
    costs = convert(
        build_sequential((40, 3), *layers), tmp_path / "m.tflite", hop=4, **SENSOR
    ).costs
    assert costs["whole window"].macs == 36 * 8 * 5 * 3 + 34 * 8 * 3 + 8 * 3
    assert costs["streaming"].macs == 4 * 8 * 5 * 3 + 4 * 8 * 3 + 8 * 3
    assert all(cost.graph_us > 0 for cost in costs.values())


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        ([L.GlobalMaxPooling1D(name="first")], "pools over the whole window"),
        ([L.Flatten(), L.Dense(4, name="first")], "flattened"),
        ([L.Bidirectional(L.GRU(2), name="first")], "backwards"),
        ([L.Conv1D(2, 10, name="first"), L.Flatten()], "no output that two windows share"),
        ([L.GRU(2)], None),
    ],
)
def test_report_blocker_is_first_non_streaming_layer(tmp_path, layers, reason):
    model = build_sequential((12, 3), L.Conv1D(4, 3), *layers)
    blocker = convert(model, tmp_path / "m.tflite", hop=2, **SENSOR).blocker
    assert (blocker.layer == "first" and reason in blocker.reason) if reason else not blocker


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_profile_contains_source_layer_names(tmp_path, precision):
    layers = [L.Conv1D(4, 3, name="edges"), L.LSTM(4, name="memory"), L.Dense(2, name="head")]
    model, path = build_sequential((12, 3), *layers, head=False), tmp_path / "m.tflite"
    convert(model, path, precision=precision, task="regression", **SENSOR)
    layers_us = bench([path], 0.01, profile=True).models[0].layers_us
    assert layers_us.keys() - {"input"} == {"edges", "memory", "head"}
    assert min(layers_us.values()) > 0
