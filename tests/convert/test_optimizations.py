"""Speed optimizations are applied, and change no output."""

import numpy as np
import pytest
from keras import layers as L

from edge_har.model import Model
from edge_har.model.interpreter import Interpreter
from edge_har.spec import FrameInput, Spec
from edge_har.timing.workloads import generate_step_noise
from edge_har_convert.importers.keras.model import KerasModel
from edge_har_convert.pipeline import _prepare_network
from edge_har_convert.precisions import encode_graph
from edge_har_convert.stream import StreamingPlan, build_streaming_graph
from edge_har_convert.tflite import flatbuffer
from edge_har_convert.tflite.pairing import pair_pixels
from tests.convert.oracle import build_sequential


def lower_layers(*layers, frames=1, color="bgr"):
    spec = Spec(FrameInput(12, 10, color), ("a", "b", "c"), frames, 1, 1.0)
    shape = (frames,) * (frames > 1) + spec.input.step_shape
    return _prepare_network(KerasModel(build_sequential(shape, *layers, L.Flatten())), {}, spec)


def list_rewritten_operators(rewrite, *layers, **options):
    reference, network = lower_layers(*layers, **options)
    graph, spec = build_streaming_graph(network, None), reference.spec
    rewrite(graph)
    window = generate_step_noise(spec.input, spec.window)
    scores = Model(Interpreter(flatbuffer.write_graph(graph)), spec).score_window(window)
    np.testing.assert_allclose(scores, reference.compute_scores(window[None])[0], atol=1e-5)
    return [op for op in graph.list_operators() if op.code != "RESHAPE"]


def test_scaling_color_order_and_normalization_fold_into_convolutions():
    layers = [L.ZeroPadding2D(), L.Conv2D(4, 3), L.BatchNormalization(), L.ELU(), L.MaxPooling2D()]
    layers += [L.BatchNormalization(), L.Conv2D(4, 2), L.ReLU()]
    codes = " ".join(op.code for op in list_rewritten_operators(lambda _: None, *layers))
    assert codes == "DEQUANTIZE CONV_2D MAX_POOL_2D ELU CONV_2D FULLY_CONNECTED SOFTMAX"


def test_padding_only_taps_are_dropped():
    layers = [L.MaxPooling2D(5), L.Conv2D(4, 3, padding="same", dilation_rate=2)]
    (conv,) = [
        op for op in list_rewritten_operators(lambda _: None, *layers) if op.code == "CONV_2D"
    ]
    assert conv.inputs[1].shape == (4, 1, 1, 3)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("size", [(3, 3), (2, 5)])
def test_pair_pixels_doubles_convolution_channels(size, padding):
    operators = list_rewritten_operators(
        pair_pixels, L.Conv2D(4, size, padding=padding, activation="relu")
    )
    (conv,) = [op for op in operators if op.code == "CONV_2D"]
    assert conv.inputs[1].shape == (8, size[0], size[1] // 2 + 1, 6)


def test_int8_pixel_quantization_is_exact_after_calibration_on_dark_frames():
    reference, network = lower_layers(L.Conv2D(4, 3, padding="same"))
    dark = generate_step_noise(reference.spec.input, 4)[:, None] // 4
    graph = flatbuffer.read_graph(
        encode_graph(build_streaming_graph(network, None), "int8", reference.spec, dark)
    )
    (conv,) = [op for op in graph.list_operators() if op.code == "CONV_2D"]
    assert conv.inputs[0].quantization.scale == 1


def test_grey_frames_are_interleaved_in_pixel_pairs():
    operators = list_rewritten_operators(pair_pixels, L.Conv3D(4, 3), frames=5, color="grey")
    (transpose,) = [op for op in operators if op.code == "TRANSPOSE"]
    assert transpose.outputs[0].shape == (3 * 12 * 5, 3, 2)


def test_boundary_frames_skip_kernel_taps_on_padding():
    layers = [L.ZeroPadding3D(((2, 0), (0, 0), (0, 0))), L.Conv3D(4, 3)]
    operators = list_rewritten_operators(lambda _: None, *layers, frames=4)
    assert [op.inputs[1].shape[3] for op in operators if op.code == "CONV_2D"] == [3, 6, 9]


@pytest.mark.parametrize(("filters", "early"), [(1, True), (8, False)])
def test_plan_with_smaller_state_is_selected(filters, early):
    _, network = lower_layers(L.Conv3D(filters, 3, padding="same"), frames=8)
    chosen, same, other = (
        sum(x.size for x in graph.inputs.values())
        for graph in (
            build_streaming_graph(network, 1),
            *(StreamingPlan.from_network(network, 1, x).build_graph() for x in (early, not early)),
        )
    )
    assert chosen == same < other
