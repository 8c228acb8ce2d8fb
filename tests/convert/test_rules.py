"""Lowering rules: each layer matches Keras on every window and has the expected streaming mode."""

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops

from tests.convert.oracle import (
    SENSOR,
    VIDEO,
    assert_streams_like_keras,
    build_sequential,
    compute_keras_scores,
    randomize_weights,
)

TD = L.TimeDistributed


def parametrize_cases(table):
    return pytest.mark.parametrize("build", table.values(), ids=table)


def build_functional(shape, body):
    inputs = keras.Input(shape)
    return randomize_weights(keras.Model(inputs, L.Dense(3, "softmax")(body(inputs))))


def apply_residual(x):
    x = L.Conv1D(4, 1)(x)
    for dilation in (1, 2):
        y = L.Conv1D(4, 3, padding="causal", dilation_rate=dilation)(x)
        x = L.ReLU()(L.Add()([x, L.BatchNormalization()(y)]))
    return x


def apply_inception(x):
    branches = [L.Conv1D(2, size, padding="same")(x) for size in (1, 3, 6)]
    return L.Concatenate()([*branches, L.MaxPooling1D(3, 1, "same")(x)])


def apply_keras_ops(x):
    size = ops.sqrt(ops.sum(ops.square(x), axis=-1, keepdims=True) + 1)
    return L.Conv1D(4, 3)(
        ops.concatenate([x[..., :2] / size, 1 - ops.abs(-x + 1) * np.float32([1, 2, 3])], -1)
    )


def apply_height_1_convs(x):
    x = L.BatchNormalization()(L.Conv2D(4, (1, 3), activation="elu")(L.ZeroPadding2D((0, 1))(x)))
    x = L.Add()([x, L.SeparableConv2D(4, 3, padding="same", dilation_rate=2)(x)])
    return L.AveragePooling2D(2, padding="same")(L.MaxPooling2D((1, 2))(x))


def apply_stacked_grus(x):
    first = L.GRU(4, return_sequences=True)(x)
    second = L.GRU(4, return_sequences=True)(L.Dense(5, "relu")(first))
    return L.GRU(4)(L.Concatenate()([first, second]))


def apply_joint_mixing(x):
    adjacency = np.random.default_rng(0).random((2, 3, 3), np.float32)
    x = L.Reshape((31, 3, 2, 2))(L.Conv2D(4, 1)(L.Reshape((31, 3, 1))(x)))
    x = ops.einsum("ntvkc,kvw->ntwc", x, adjacency)
    return L.Conv2D(4, (3, 1))(ops.matmul(adjacency[0], x))


def apply_channel_attention(x):
    x = L.Conv2D(4, (3, 1))(L.Reshape((31, 3, 1))(x))
    return L.Conv2D(4, (3, 1))(L.MultiHeadAttention(2, 3, attention_axes=2)(x, x))


def apply_temporal_shift(x):
    advanced = ops.pad(x[:, 1:, :1], ((0, 0), (0, 1), (0, 0)))
    delayed = ops.concatenate([ops.zeros_like(x[:, :1, 1:]), x[:, :-1, 1:]], 1)
    return L.Conv1D(4, 1)(ops.concatenate([advanced, delayed], -1))


def apply_channels_first(x):
    x = L.Conv1D(4, 3, data_format="channels_first")(L.Permute((2, 1))(x))
    return L.Conv1D(4, 3)(L.Permute((2, 1))(L.BatchNormalization(axis=1)(x)))


STREAMING = {
    "valid": lambda x: L.Conv1D(4, 5, activation="relu")(x),
    "same": lambda x: L.Conv1D(4, 4, padding="same", activation="elu")(x),
    "causal dilated": lambda x: L.Conv1D(4, 3, padding="causal", dilation_rate=3)(x),
    "strided": lambda x: L.Conv1D(4, 3, strides=2, padding="same", activation="gelu")(x),
    "stride past kernel": lambda x: L.Conv1D(4, 1, strides=3, use_bias=False)(x),
    "grouped": lambda x: L.Conv1D(4, 3, groups=2)(L.BatchNormalization()(L.Conv1D(4, 2)(x))),
    "separable": lambda x: L.SeparableConv1D(4, 3, depth_multiplier=2, activation="silu")(x),
    "depthwise": lambda x: L.DepthwiseConv1D(3, padding="same", activation="hard_silu")(x),
    "max pool": lambda x: L.MaxPooling1D(3, 2, "same")(L.Conv1D(4, 3, activation="tanh")(x)),
    "mean pool": lambda x: L.AveragePooling1D(3, 2, "same")(x),
    "floor pool": lambda x: L.MaxPooling1D(4)(L.BatchNormalization()(L.Conv1D(4, 2, 1)(x))),
    "pad and crop": lambda x: L.Conv1D(4, 2)(L.Cropping1D((1, 2))(L.ZeroPadding1D((4, 3))(x))),
    "layer norm": lambda x: L.Conv1D(4, 3)(L.LayerNormalization()(L.Dense(5)(x))),
    "rarer activation": lambda x: L.Conv1D(4, 3)(L.Conv1D(4, 3, activation="selu")(x)),
    "activation layers": lambda x: L.Conv1D(4, 3)(
        L.PReLU(shared_axes=[1])(L.ELU(0.5)(L.LeakyReLU(0.1)(L.ReLU(6)(x + 1) - 1)))
    ),
    "residual": apply_residual,
    "inception": apply_inception,
    "keras.ops": apply_keras_ops,
    "lambda": lambda x: L.Conv1D(4, 3)(L.Lambda(lambda x: x * x - 1)(x)),
    "joint mixing": apply_joint_mixing,
    "channel attention": apply_channel_attention,
    "temporal shift": apply_temporal_shift,
    "channels first": apply_channels_first,
    "log spectrogram": lambda x: L.STFTSpectrogram(frame_length=6, frame_step=2)(x),
    "power spectrogram": lambda x: L.STFTSpectrogram("psd", 4, 1, padding="same", expand_dims=True)(
        x
    ),
    "one row high": lambda x: apply_height_1_convs(L.Reshape((1, 31, 3))(x)),
    "over time as 2-D": lambda x: L.MaxPooling2D((2, 2), padding="same")(
        L.Conv2D(4, (3, 2), padding="same")(L.Reshape((31, 3, 1))(x))
    ),
}


@parametrize_cases(STREAMING)
@pytest.mark.parametrize("hop", [3, 4])
def test_temporal_layers_are_streamed_and_match_keras(build, hop, tmp_path):
    model = build_functional((31, 3), lambda x: L.Flatten()(build(x)))
    *before, _ = assert_streams_like_keras(model, tmp_path, hop=hop, **SENSOR).layers.values()
    assert set(before) == {"streams"}


RECURRENT = {
    "lstm": lambda x: L.LSTM(5)(L.LSTM(4, return_sequences=True)(x)),
    "gru": apply_stacked_grus,
    "gru reset before": lambda x: L.GRU(4, reset_after=False, recurrent_activation="hard_sigmoid")(
        x
    ),
    "simple": lambda x: L.SimpleRNN(4, use_bias=False, activation="relu")(x),
    "after edges": lambda x: L.LSTM(4)(L.MaxPooling1D()(L.Conv1D(4, 5, padding="same")(x))),
    "every output": lambda x: L.Flatten()(
        L.GRU(4, return_sequences=True)(L.Conv1D(4, 3, 2, padding="same")(x))
    ),
}


@parametrize_cases(RECURRENT)
@pytest.mark.parametrize("hop", [1, 4, 7])
def test_recurrent_layers_batch_concurrent_windows(build, hop, tmp_path):
    *before, _ = assert_streams_like_keras(
        build_functional((30, 3), build), tmp_path, hop=hop, **SENSOR
    ).layers.values()
    assert before[-1] == "lanes"
    assert "whole window" not in before


def apply_temporal_attention(x):
    x = L.LSTM(4, return_sequences=True)(x)
    weights = L.Softmax(axis=1)(L.Dense(1, "tanh")(x))
    return ops.sum(x * weights, axis=1)


def apply_transformer(x):
    x = L.Conv1D(4, 3)(x)
    x = L.LayerNormalization()(x + L.MultiHeadAttention(2, 3, dropout=0.1)(x, x))
    return L.GlobalAveragePooling1D()(L.Attention()([x, x]))


def apply_squeeze_and_excite(x):
    x = L.Conv1D(4, 3)(x)
    gains = L.Dense(4, "sigmoid")(L.GlobalAveragePooling1D()(x))
    return L.GlobalMaxPooling1D()(L.Multiply()([x, gains]))


def apply_initial_state(x):
    _, *state = L.LSTM(4, return_state=True)(x)
    return L.LSTM(4)(x, initial_state=state)


class RequiresTrainingArgument(keras.Layer):
    def call(self, x, training):
        return x if training else ops.tanh(x)


OTHERS = {
    "requires training argument": lambda x: L.GRU(3)(RequiresTrainingArgument()(x, training=False)),
    "steps as a batch": lambda x: ops.reshape(L.Dense(2)(ops.reshape(x, (-1, 3))), (-1, 24)),
    "channels-first kernel": lambda x: L.GRU(3)(L.Conv1D(4, 2, data_format="channels_first")(x)),
    "bidirectional": lambda x: L.Bidirectional(L.LSTM(3), merge_mode="ave")(
        L.Bidirectional(L.GRU(3, return_sequences=True))(x)
    ),
    "backwards": lambda x: L.Flatten()(L.LSTM(3, go_backwards=True, return_sequences=True)(x)),
    "attention over time": apply_temporal_attention,
    "transformer": apply_transformer,
    "squeeze and excite": apply_squeeze_and_excite,
    "last step": lambda x: apply_residual(x)[:, -1],
    "repeated": lambda x: L.GRU(3)(x * L.RepeatVector(12)(L.GRU(3)(x))),
    "permuted": lambda x: L.LSTM(4)(L.Permute((2, 1))(x)),
    "channels first": lambda x: L.Flatten()(L.GlobalMaxPooling1D(data_format="channels_first")(x)),
    "masked": lambda x: L.LSTM(3, dropout=0.2)(L.Masking()(L.ReLU()(x - 0.5))),
    "initial state": apply_initial_state,
    "recurrence in each group": lambda x: L.GRU(3)(TD(L.LSTM(3))(L.Reshape((4, 3, 3))(x))),
    "convolutional cell": lambda x: L.Flatten()(
        L.ConvLSTM2D(2, (1, 2))(L.Reshape((4, 1, 3, 3))(x))
    ),
}


@parametrize_cases(OTHERS)
def test_whole_window_layers_match_keras(build, tmp_path):
    assert_streams_like_keras(build_functional((12, 3), build), tmp_path, hop=3, **SENSOR)


def apply_dilated_residual(x):
    y = TD(L.Conv2D(3, 3, padding="same", dilation_rate=2, activation="elu"))(x)
    return L.Add()([x, TD(L.BatchNormalization())(y)])


def build_backbone():
    image = keras.Input((12, 10, 3))
    x = L.DepthwiseConv2D(3, 2)(L.ZeroPadding2D(((0, 1), (0, 1)))(L.Conv2D(4, 1)(image)))
    gains = L.Conv2D(4, 1, activation="hard_sigmoid")(L.GlobalAveragePooling2D(keepdims=True)(x))
    return keras.Model(image, L.GlobalMaxPooling2D()(L.GroupNormalization(2)(x * gains)))


VIDEOS = {
    "lrcn": lambda x: L.LSTM(4)(TD(L.Flatten())(TD(L.MaxPooling2D(4))(TD(L.Conv2D(4, 3))(x)))),
    "dead taps": lambda x: L.Flatten()(apply_dilated_residual(TD(L.AveragePooling2D(5))(x))),
    "backbone": lambda x: L.GRU(4)(TD(build_backbone())(x)),
    "conv3d": lambda x: L.Flatten()(L.Conv3D(3, (2, 3, 3))(L.MaxPooling3D()(L.Conv3D(8, 3)(x)))),
    "conv3d same": lambda x: L.GlobalAveragePooling3D()(
        L.AveragePooling3D(3, 2, "same")(L.Conv3D(4, 3, padding="same", activation="relu")(x))
    ),
    "conv3d causal": lambda x: L.GlobalMaxPooling3D()(
        L.Conv3D(4, 3, dilation_rate=(2, 1, 1))(L.ZeroPadding3D(((4, 0), (1, 1), (1, 1)))(x))
    ),
    "conv3d grouped": lambda x: L.Flatten()(L.Conv3D(4, 2, groups=2)(L.Conv3D(6, 3, 2)(x))),
    "conv3d strided": lambda x: L.Flatten()(L.Conv3D(2, 3, strides=2, padding="same")(x)),
    "convlstm": lambda x: L.Flatten()(
        L.MaxPooling3D((1, 2, 2), padding="same")(L.ConvLSTM2D(2, 3, return_sequences=True)(x))
    ),
}


@parametrize_cases(VIDEOS)
@pytest.mark.parametrize("options", [{}, {"hop": 2}, {"whole_window": True}], ids=str)
def test_video_networks_match_keras(build, options, tmp_path):
    report = assert_streams_like_keras(
        build_functional((10, 12, 10, 3), build), tmp_path, **VIDEO | options
    )
    streams = "streams" in report.layers.values()
    assert streams == ("whole_window" not in options and build is not VIDEOS["convlstm"])


@pytest.mark.parametrize("pixels", ["0..1", "-1..1", "0..255"])
def test_single_frame_model_applies_color_order_and_pixel_range(pixels, tmp_path):
    low, high = map(float, pixels.split(".."))
    model = build_sequential(
        (16, 16, 3), L.Rescaling(1 / high), L.Conv2D(4, 3, padding="same"), L.Flatten()
    )

    def compute_expected_scores(model, windows):
        return compute_keras_scores(model, windows[..., ::-1] / 255 * (high - low) + low)

    assert_streams_like_keras(
        model, tmp_path, compute_expected_scores, rate=5, color="bgr", pixels=pixels
    )


@pytest.mark.parametrize("hop", [1, 7, 12, 13, 30])
def test_stream_matches_keras_at_any_hop(hop, tmp_path):
    model = build_sequential((12, 2), L.Conv1D(4, 3, 2), L.LSTM(3))
    assert_streams_like_keras(model, tmp_path, hop=hop, **SENSOR)


@pytest.mark.parametrize(
    ("shape", "layers", "window", "hop"),
    [
        ((80, 3, 1), lambda: [L.Conv2D(4, 2), L.Flatten()], 80, 8),
        ((1, 80, 3), lambda: [L.Conv2D(4, (1, 5)), L.Reshape((76, 4)), L.GRU(4)], 80, 8),
        ((4, 32, 9), lambda: [TD(L.Conv1D(4, 3)), TD(L.Flatten()), L.LSTM(4)], 128, 32),
        ((60,), lambda: [L.Reshape((20, 3)), L.Conv1D(4, 3), L.Flatten()], 20, 2),
        ((None, 5), lambda: [L.GRU(4)], 30, 3),
    ],
)
def test_reshaped_and_dynamic_inputs_accept_unreshaped_samples(
    shape, layers, window, hop, tmp_path
):
    report = assert_streams_like_keras(
        build_sequential(shape, *layers()), tmp_path, window=window, **SENSOR
    )
    assert report.hop == hop
    assert next(iter(report.layers.values())) != "whole window"


def test_dynamic_axis_indexes_subsequences_when_channels_are_specified(tmp_path):
    model = build_sequential((None, 8, 9), TD(L.Conv1D(4, 3)), TD(L.Flatten()), L.LSTM(4))
    options = {"rate": 50, "channels": "uci-har", "no_scaling": True, "window": 32}
    assert assert_streams_like_keras(model, tmp_path, **options).hop == 8


def test_greyscale_input_without_channel_axis_is_accepted(tmp_path):
    model = build_sequential((4, 16, 16), TD(L.Flatten()), L.GRU(3))
    assert_streams_like_keras(model, tmp_path, **VIDEO | {"color": "grey"})


@pytest.mark.parametrize("shape", [(3, 20), (3, 20, 1)])
def test_time_last_input_is_transposed(shape, tmp_path):
    model = build_sequential(shape, L.Reshape((3, 20)), L.Permute((2, 1)), L.GRU(4))
    assert_streams_like_keras(
        model, tmp_path, lambda m, x: compute_keras_scores(m, x.swapaxes(1, 2)), window=20, **SENSOR
    )


def expand_binary_probabilities(p):
    return np.concatenate([1 - p, p], 1)


@pytest.mark.parametrize(
    ("units", "activation", "to_scores"),
    [
        (3, None, lambda y: ops.softmax(y)),
        (3, "log_softmax", np.exp),
        (3, "sigmoid", lambda y: y),
        (1, "sigmoid", expand_binary_probabilities),
        (1, None, lambda y: expand_binary_probabilities(np.asarray(ops.sigmoid(y)))),
    ],
)
def test_classifier_outputs_are_converted_to_probabilities(units, activation, to_scores, tmp_path):
    model = build_sequential((10, 3), L.GRU(4), L.Dense(units, activation), head=False)

    def compute_expected_scores(model, windows):
        return np.asarray(to_scores(compute_keras_scores(model, windows)))

    options = {} if activation else {"task": "classify"}
    assert_streams_like_keras(model, tmp_path, compute_expected_scores, **SENSOR | options)


@pytest.mark.parametrize("activation", [ops.softmax, ops.sigmoid])
def test_final_keras_op_activation_is_not_applied_twice(activation, tmp_path):
    x = keras.Input((10, 3))
    model = randomize_weights(keras.Model(x, activation(L.Dense(3)(L.Flatten()(x)))))
    assert_streams_like_keras(model, tmp_path, **SENSOR)


def test_scalar_output_is_expanded_to_two_classes(tmp_path):
    x = keras.Input((10, 3))
    model = randomize_weights(keras.Model(x, L.Dense(1, "sigmoid")(L.Flatten()(x))[:, 0]))
    assert_streams_like_keras(
        model,
        tmp_path,
        lambda m, x: expand_binary_probabilities(compute_keras_scores(m, x)[:, None]),
        **SENSOR,
    )


def test_per_step_output_selects_last_step(tmp_path):
    model = build_sequential((10, 3), L.GRU(4, return_sequences=True))
    assert_streams_like_keras(
        model, tmp_path, lambda m, x: compute_keras_scores(m, x)[:, -1], **SENSOR
    )


def test_stateful_rnn_preserves_state_until_reset(tmp_path):
    inputs = keras.Input((6, 3), batch_size=2)
    cell = L.LSTM(4, stateful=True)
    model = randomize_weights(
        keras.Model(
            inputs, L.Dense(3, "softmax")(cell(ops.reshape(L.Conv1D(4, 2)(inputs), (2, 2, 10))))
        )
    )

    def compute_expected_scores(model, windows):
        cell.reset_state()
        return np.array([model(np.stack([window, window]))[0] for window in windows])

    assert assert_streams_like_keras(model, tmp_path, compute_expected_scores, **SENSOR).hop == 6


def test_subclassed_model_converts_to_streaming_model(tmp_path):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.conv, self.gru, self.out = L.Conv1D(4, 3), L.GRU(4), L.Dense(3)

        def call(self, x):
            return ops.softmax(self.out(self.gru(ops.tanh(self.conv(x)))))

    model = Net()
    model(np.zeros((1, 20, 3), np.float32))
    report = assert_streams_like_keras(model, tmp_path, lambda m, x: np.asarray(m(x)), **SENSOR)
    assert "lanes" in report.layers.values()
