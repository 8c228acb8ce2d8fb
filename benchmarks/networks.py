"""The benchmarked networks, each with its target speed-up."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edge_har_convert import load_model
from edge_har_convert.backend import keras
from edge_har_train.networks.gwf import build_gwf_3dcnn
from edge_har_train.networks.resdc import build_resdc_gru

L = keras.layers
THIRD_PARTY = Path(__file__).parents[2] / "shared" / "data" / "models" / "third_party"
SENSOR = {"rate": 20, "units": "raw", "no_scaling": True}
WISDM = SENSOR | {"hop": 20}
VIDEO = {"rate": 10, "color": "rgb", "pixels": "0..1"}
PARITY = 0.95
"""The target of a network that cannot stream: the speed of stock TFLite."""


@dataclass(frozen=True)
class Entry:
    build: Callable[[], Any]
    target: float
    options: dict[str, Any] = field(default_factory=dict)
    split: bool = False
    """Whether to also time it manually split into an encoder and a head."""


def _build_sequential(shape: tuple[int, ...], *layers: Any) -> Any:
    return keras.Sequential([keras.Input(shape), *layers, L.Dense(6, "softmax")])


def _build_recurrent(kind: Any) -> Any:
    return _build_sequential((200, 3), kind(64, return_sequences=True), kind(64))


def _build_deep_conv_lstm(padding: str) -> Any:
    convolutions = [L.Conv1D(64, 5, padding=padding, activation="relu") for _ in range(4)]
    return _build_sequential(
        (200, 3), *convolutions, L.LSTM(128, return_sequences=True), L.LSTM(128)
    )


def _build_mobile_gru() -> Any:
    blocks = [L.Conv2D(16, 3, 2, "same", activation="relu")]
    for filters in (32, 64, 128):
        blocks += [L.SeparableConv2D(filters, 3, 2, "same"), L.BatchNormalization(), L.ReLU()]
    per_frame = map(L.TimeDistributed, [*blocks, L.GlobalAveragePooling2D()])
    return _build_sequential((16, 96, 96, 3), *per_frame, L.GRU(64))


def _build_conv3d(causal: bool, pool: tuple[int, int, int]) -> Any:
    layers = []
    for filters in (16, 32, 64):
        layers += [L.ZeroPadding3D(((2, 0), (0, 0), (0, 0)))] * causal
        layers += [L.Conv3D(filters, 3, activation="relu"), L.MaxPooling3D(pool)]
    frames = 16 if pool[0] == 1 else 32
    return _build_sequential((frames, 48, 48, 3), *layers, L.GlobalAveragePooling3D())


def _build_conv_lstm() -> Any:
    first = [L.ConvLSTM2D(8, 3, return_sequences=True), L.TimeDistributed(L.MaxPooling2D(4))]
    return _build_sequential((16, 32, 32, 3), *first, L.ConvLSTM2D(16, 3), L.Flatten())


def _build_transformer() -> Any:
    inputs = keras.Input((128, 3))
    x = L.Conv1D(32, 8, 4)(inputs)
    for _ in range(2):
        x = L.LayerNormalization()(x + L.MultiHeadAttention(2, 16)(x, x))
        x = L.LayerNormalization()(x + L.Dense(32)(L.Dense(64, "relu")(x)))
    return keras.Model(inputs, L.Dense(6, "softmax")(L.GlobalAveragePooling1D()(x)))


def _make_third_party_loader(name: str) -> Callable[[], Any]:
    return lambda: load_model(THIRD_PARTY / name)


NETWORKS = {
    "lstm": Entry(lambda: _build_recurrent(L.LSTM), 2, WISDM),
    "gru": Entry(lambda: _build_recurrent(L.GRU), 2, WISDM),
    "deepconvlstm": Entry(lambda: _build_deep_conv_lstm("valid"), 2, WISDM),
    "deepconvlstm-same": Entry(lambda: _build_deep_conv_lstm("same"), 2, WISDM),
    "resdc-gru": Entry(lambda: build_resdc_gru(10), 15, VIDEO, split=True),
    "3dcnn": Entry(lambda: build_gwf_3dcnn(6), 20, VIDEO),
    "lrcn": Entry(_make_third_party_loader("lrcn_ucf50.h5"), 10, VIDEO, split=True),
    "mobile-gru": Entry(_build_mobile_gru, 10, VIDEO, split=True),
    "conv3d": Entry(lambda: _build_conv3d(False, (1, 2, 2)), 10, VIDEO),
    "conv3d-pooled": Entry(lambda: _build_conv3d(False, (2, 2, 2)), 10, VIDEO),
    "conv3d-causal": Entry(lambda: _build_conv3d(True, (1, 2, 2)), 10, VIDEO),
    "resdc-gru-whole": Entry(lambda: build_resdc_gru(10), 2, VIDEO | {"whole_window": True}),
    "3dcnn-whole": Entry(lambda: build_gwf_3dcnn(6), 2, VIDEO | {"whole_window": True}),
    "convlstm": Entry(_build_conv_lstm, PARITY, VIDEO),
    "transformer": Entry(_build_transformer, PARITY, SENSOR),
    "bilstm": Entry(_make_third_party_loader("pose_bilstm_exercise.h5"), PARITY, SENSOR),
    "pose-lstm": Entry(
        _make_third_party_loader("pose_lstm_swing.h5"), PARITY, SENSOR | {"window": 10}
    ),
    "ucihar-lstm": Entry(_make_third_party_loader("accel_lstm_ucihar.keras"), PARITY, SENSOR),
    "ucihar-cnn-lstm": Entry(
        _make_third_party_loader("accel_cnn_lstm_ucihar.keras"), PARITY, SENSOR
    ),
    "respeck-cnn": Entry(_make_third_party_loader("accel_conv1d_respeck.keras"), PARITY, SENSOR),
    "st-cnn": Entry(_make_third_party_loader("accel_conv1d_st.h5"), PARITY, SENSOR),
}


def split_encoder_and_head(model: Any) -> tuple[Any, Any]:
    """Return the encoder for one frame, and the head for a window of its features."""
    per_frame = [x for x in model.layers if isinstance(x, L.TimeDistributed)]
    features = next(x.output for x in per_frame if len(x.output.shape) == 3)
    encoder, frame = (
        keras.Model(model.inputs[0], features),
        keras.Input((1, *model.inputs[0].shape[2:])),
    )
    one_frame = keras.models.clone_model(encoder, frame)
    one_frame.set_weights(encoder.get_weights())
    return one_frame, keras.Model(features, model.outputs[0])
