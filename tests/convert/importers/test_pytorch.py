"""PyTorch import: streaming scores match PyTorch's on every window."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from edge_har import Recognizer
from edge_har_convert import convert

RANDOM_NETWORK_COUNT = int(os.environ.get("RANDOM_NETWORKS", 20))


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pytorch")
    script = Path(__file__).with_name("torch_networks.py")
    subprocess.run([sys.executable, script, directory, str(RANDOM_NETWORK_COUNT)], check=True)
    return directory


def assert_matches_pytorch(stem):
    case, recognizer = np.load(f"{stem}.npz"), Recognizer(f"{stem}.tflite")
    scores = [x.scores for part in np.array_split(case["steps"], 7) for x in recognizer.push(part)]
    np.testing.assert_allclose(scores, case["scores"], atol=2e-5)


def convert_and_compare(stem):
    options = json.loads(stem.with_suffix(".json").read_text())
    report = convert(stem.with_suffix(".onnx"), stem.with_suffix(".tflite"), force=True, **options)
    assert_matches_pytorch(stem)
    return report


def assert_only_head_is_recomputed(layers, head_size):
    modes = list(layers.values())
    assert len(modes) > head_size and "whole window" not in modes[:-head_size], layers


def test_expected_scores_depend_on_input(export_directory):
    spreads = {
        x.stem: np.ptp(np.load(x)["scores"], axis=0).max() for x in export_directory.glob("*.npz")
    }
    constant = [name for name, spread in spreads.items() if spread < 1e-4]
    # A few random networks average what they have just normalized.
    assert all(map(str.isdigit, constant)) and len(constant) <= RANDOM_NETWORK_COUNT / 20


def test_random_networks_match_pytorch(export_directory, subtests):
    for seed in range(RANDOM_NETWORK_COUNT):
        with subtests.test(seed=seed):
            convert_and_compare(export_directory / str(seed))


HEAD_SIZES = {"st_gcn": 3, "x3d": 2, "channel_attention": 2, "deep_conv_lstm": 1}
HEAD_SIZES |= {"shift_assign": 1, "shift_cat": 1, "frame_loop": 2}


@pytest.mark.parametrize("name", HEAD_SIZES)
def test_architecture_recomputes_only_head_layers(export_directory, name):
    assert_only_head_is_recomputed(
        convert_and_compare(export_directory / name).layers, HEAD_SIZES[name]
    )


@pytest.mark.parametrize(("name", "head_size"), [("stft", 2), ("shift_assign", 1)])
def test_in_memory_module_converts_to_streaming_model(export_directory, name, head_size):
    assert_matches_pytorch(export_directory / f"{name}_live")
    layers = json.loads((export_directory / f"{name}_live.layers").read_text())
    assert_only_head_is_recomputed(layers, head_size)


@pytest.mark.parametrize("name", ["st_gcn", "x3d", "channel_attention", "shift_assign"])
def test_quantized_architecture_matches_pytorch_within_tolerance(export_directory, tmp_path, name):
    case, path = np.load(export_directory / f"{name}.npz"), tmp_path / "m.tflite"
    options = json.loads((export_directory / f"{name}.json").read_text())
    window = len(case["steps"]) - (len(case["scores"]) - 1) * options["hop"]
    window = options.get("window", window)
    data = np.resize(case["steps"], (16, window, *case["steps"].shape[1:]))
    convert(
        export_directory / f"{name}.onnx",
        path,
        data=data,
        precision="int8",
        max_drop=100,
        **options,
    )
    scores = [x.scores for x in Recognizer(path).push(case["steps"])]
    np.testing.assert_allclose(scores, case["scores"], atol=0.02)


def test_attention_across_time_matches_pytorch(export_directory):
    convert_and_compare(export_directory / "transformer")


def test_depthwise_conv_3d_file_size_is_within_150_percent_of_weight_size(export_directory):
    weights = onnx.load(export_directory / "x3d.onnx").graph.initializer
    size = convert_and_compare(export_directory / "x3d").candidates[0].size
    assert size <= 1.5 * sum(len(x.raw_data) for x in weights)
