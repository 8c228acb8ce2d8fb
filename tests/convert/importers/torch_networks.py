"""Exports PyTorch networks, each with a stream of steps and PyTorch's scores for every window.

    python torch_networks.py OUTPUT_DIRECTORY RANDOM_NETWORK_COUNT [NAME...]

This script runs in a subprocess, since PyTorch and TensorFlow can crash in the same process.
"""

import json
import random
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
VIDEO = {"rate": 10, "color": "bgr", "pixels": "0..1", "mean": MEAN, "std": STD}
SENSOR = {"rate": 20, "units": "raw", "no_scaling": True}


class Apply(nn.Module):
    """Calls `function(x, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


class JointMixing(nn.Module):
    """One ST-GCN block, on (batch, channels, time, joints)."""

    def __init__(self, inputs, outputs, joints):
        super().__init__()
        self.adjacency = nn.Parameter(torch.rand(3, joints, joints) / joints)
        self.spatial = nn.Conv2d(inputs, 3 * outputs, 1)
        self.temporal = nn.Conv2d(outputs, outputs, (5, 1), padding=(2, 0))
        self.norm, self.residual = nn.BatchNorm2d(outputs), nn.Conv2d(inputs, outputs, 1)

    def forward(self, x):
        y = self.spatial(x)
        y = y.view(y.size(0), 3, -1, y.size(2), y.size(3))
        y = torch.einsum("nkctv,kvw->nctw", y, self.adjacency)
        return (self.temporal(self.norm(y).relu()) + self.residual(x)).relu()


def normalize_skeletons(x, norm):
    n, c, t, v, m = x.shape
    x = norm(x.permute(0, 4, 3, 1, 2).reshape(n * m, v * c, t))
    return x.view(n, m, v, c, t).permute(0, 1, 3, 4, 2).reshape(n * m, c, t, v)


def shift_by_assignment(x):
    frames = x.view(-1, 8, *x.shape[1:])
    shifted = torch.zeros_like(frames)
    shifted[:, :-1, :2] = frames[:, 1:, :2]
    shifted[:, 1:, 2:4] = frames[:, :-1, 2:4]
    shifted[:, :, 4:] = frames[:, :, 4:]
    return shifted.view(x.shape)


def shift_by_concatenation(x):
    frames = x.view(-1, 8, *x.shape[1:])
    delayed = torch.cat([torch.zeros_like(frames[:, :1, :2]), frames[:, :-1, :2]], 1)
    return torch.cat([delayed, frames[:, :, 2:]], 2).view(x.shape)


def compute_spectrogram(x):
    spectra = torch.stft(x.flatten(0, 1), 32, 8, window=torch.hann_window(32), return_complex=True)
    return (spectra.abs() + 1).log().reshape(len(x), -1, spectra.shape[-1])


def attend_across_channels(x, encoder):
    n, c, t, v = x.shape
    tokens = encoder(x.permute(0, 2, 3, 1).reshape(n * t, v, c))
    return tokens.reshape(n, t, v * c).transpose(1, 2)


def build_head(channels):
    return nn.Sequential(Apply(lambda x: x.flatten(2).mean(2)), nn.Linear(channels, 4))


def build_st_gcn():
    layers = [Apply(normalize_skeletons, nn.BatchNorm1d(15)), JointMixing(3, 8, 5)]
    pool = Apply(lambda x: functional.avg_pool2d(x, (24, 5)).view(-1, 2, 8).mean(1))
    return nn.Sequential(*layers, JointMixing(8, 8, 5), pool, nn.Linear(8, 4))


def build_temporal_shift(shift):
    stem = [Apply(lambda x: x.flatten(0, 1)), nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU()]
    blocks = [x for _ in range(2) for x in (Apply(shift), nn.Conv2d(8, 8, 3, 1, 1), nn.ReLU6())]
    return nn.Sequential(*stem, *blocks, build_head(8), Apply(lambda x: x.view(-1, 8, 4).mean(1)))


def build_x3d():
    def build_block(inputs, outputs, stride):
        inner = outputs * 9 // 4
        expand = [nn.Conv3d(inputs, inner, 1, bias=False), nn.BatchNorm3d(inner), nn.ReLU()]
        depthwise = [nn.Conv3d(inner, inner, 3, (1, stride, stride), 1, groups=inner), nn.SiLU()]
        branch = nn.Sequential(*expand, *depthwise, nn.Conv3d(inner, outputs, 1))
        shortcut = nn.Conv3d(inputs, outputs, 1, (1, 2, 2)) if stride > 1 else nn.Identity()
        return Apply(lambda x, f, g: (f(x) + g(x)).relu(), branch, shortcut)

    stem = [nn.Conv3d(3, 24, (1, 3, 3), (1, 2, 2), (0, 1, 1))]
    stem += [nn.Conv3d(24, 24, (5, 1, 1), padding=(2, 0, 0), groups=24), nn.ReLU()]
    blocks = [build_block(*x) for x in ((24, 24, 2), (24, 24, 1), (24, 48, 2), (48, 48, 1))]
    return nn.Sequential(*stem, *blocks, build_head(48))


def build_spectrogram_network():
    return nn.Sequential(Apply(compute_spectrogram), nn.Conv1d(51, 8, 3), nn.Mish(), build_head(8))


def build_channel_attention():
    encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    layers = [Apply(lambda x: x[:, None]), nn.Conv2d(1, 8, (5, 1))]
    layers += [Apply(attend_across_channels, encoder), nn.Conv1d(24, 8, 3)]
    return nn.Sequential(*layers, build_head(8))


def build_transformer():
    mask = nn.Transformer.generate_square_subsequent_mask(25)
    token, positions = torch.randn(1, 1, 8), torch.randn(1, 25, 8)
    embed = Apply(lambda x: torch.cat([token.expand(len(x), -1, -1), x], 1) + positions)
    encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encode = Apply(lambda x, layer: layer(x, mask)[:, -1], encoder)
    return nn.Sequential(nn.Linear(3, 8), embed, encode, nn.Linear(8, 4), nn.LogSoftmax(1))


def build_deep_conv_lstm():
    def run_lstm(x, lstm):
        return lstm(x.permute(2, 0, 1, 3).flatten(2))[1][0][-1]

    layers = [Apply(lambda x: x[:, None]), nn.Conv2d(1, 4, (5, 1)), nn.ReLU()]
    return nn.Sequential(*layers, Apply(run_lstm, nn.LSTM(12, 6, 2)), nn.Linear(6, 4))


def build_frame_loop():
    def encode_frames(x, cnn):
        return torch.stack([cnn(x[:, step]) for step in range(x.size(1))], 1).transpose(1, 2)

    gate = Apply(lambda x: x * x.mean((2, 3), keepdim=True).sigmoid())
    cnn = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU(), nn.BatchNorm2d(4), gate, nn.Flatten())
    return nn.Sequential(Apply(encode_frames, cnn), nn.Conv1d(196, 8, 2), build_head(8))


NETWORKS = {
    # name: build, input axes (t is time, c colours or channels), input shape, hop
    "st_gcn": (build_st_gcn, "ctvm", (3, 24, 5, 2), 2),
    "stft": (build_spectrogram_network, "ct", (3, 160), 16),
    "x3d": (build_x3d, "cthw", (3, 16, 32, 32), 1),
    "channel_attention": (build_channel_attention, "tc", (24, 3), 2),
    "shift_assign": (lambda: build_temporal_shift(shift_by_assignment), "tchw", (8, 3, 16, 16), 1),
    "shift_cat": (lambda: build_temporal_shift(shift_by_concatenation), "tchw", (8, 3, 16, 16), 1),
    "frame_loop": (build_frame_loop, "tchw", (8, 3, 16, 16), 1),
    "transformer": (build_transformer, "tc", (24, 3), 2),
    "deep_conv_lstm": (build_deep_conv_lstm, "tc", (16, 3), 2),
}
DYNAMO_NETWORKS = ("stft", "shift_assign")


def build_random_layer(generator, channels):
    """Return a random layer whose input and output layouts are (batch, channels, time)."""
    choose, size = generator.choice, generator.randint(2, 4)
    dilation, stride = choose([1, 1, 2]), choose([1, 1, 2])
    span, mode = (
        (size - 1) * dilation,
        choose(["zeros", "zeros", "reflect", "replicate", "circular"]),
    )

    def build_conv(stride, padding, mode="zeros"):
        groups = choose([1, 1, 2, channels])
        return nn.Conv1d(
            channels, channels, size, stride, padding, dilation, groups, padding_mode=mode
        )

    def apply_time_first(layer, select=lambda y: y):
        return Apply(lambda x, f: select(f(x.transpose(1, 2))).transpose(1, 2), layer)

    def build_recurrence():
        directions = choose([1, 1, 2])
        options = {"batch_first": True, "bidirectional": directions == 2}
        layer = choose([nn.GRU, nn.LSTM, nn.RNN])(channels, channels // directions, **options)
        return apply_time_first(layer, lambda y: y[0])

    def fold_channels(x, conv):
        return conv(x.reshape(-1, 1, x.shape[2])).reshape(len(x), channels, -1)

    activations = [nn.ReLU, nn.Tanh, nn.GELU, nn.ELU, nn.SELU, nn.SiLU, nn.LeakyReLU, nn.Softplus]
    activations += [nn.Hardswish, nn.Hardsigmoid, nn.Hardtanh, lambda: nn.GELU("tanh")]
    ceil_mode, start = choose([True, False]), generator.randint(0, 2)
    builders = [
        lambda: build_conv(stride, generator.randint(0, span), mode),
        lambda: nn.Sequential(build_conv(1, span), Apply(lambda x: x[:, :, :-span].contiguous())),
        lambda: nn.Sequential(nn.ConstantPad1d((span, 0), 0), build_conv(stride, 0)),
        lambda: Apply(lambda x, f: x + f(x).relu(), build_conv(1, "same")),
        lambda: nn.MaxPool1d(size, stride, choose([0, 1]), ceil_mode=ceil_mode),
        lambda: nn.AvgPool1d(size, stride, choose([0, 1]), False, choose([True, False])),
        lambda: nn.Sequential(choose([nn.BatchNorm1d, nn.PReLU])(channels), choose(activations)()),
        lambda: choose(
            [nn.GroupNorm(2, channels), nn.InstanceNorm1d(channels, affine=True), nn.Softmax(2)]
        ),
        lambda: apply_time_first(choose([nn.LayerNorm(channels), nn.Linear(channels, channels)])),
        lambda: Apply(fold_channels, nn.Conv1d(1, 1, size, stride)),
        lambda: Apply(lambda x: x * x.amax(choose_axis, keepdim=True).sigmoid()),
        lambda: Apply(lambda x: torch.cat(x.chunk(2, 1)[::-1], 1)[:, :, start::stride]),
        lambda: Apply(lambda x: x.view(len(x), 2, -1, x.shape[2]).transpose(1, 2).flatten(1, 2)),
        lambda: Apply(lambda x: x + x.reshape(len(x), -1, channels).transpose(1, 2).flip(1)),
        build_recurrence,
    ]
    choose_axis = choose([1, 2])
    return choose(builders)()


def build_random_network(seed):
    generator, channels = random.Random(seed), 4
    window = generator.randint(24, 40)
    layers = [nn.Conv1d(3, channels, 3)]
    while len(layers) < 6 and nn.Sequential(*layers)(torch.zeros(2, 3, window)).shape[2] > 7:
        layers.append(build_random_layer(generator, channels))
    pools = [nn.AdaptiveAvgPool1d(1), nn.Identity(), Apply(lambda x: x[:, :, -1])]
    layers += [generator.choice(pools), nn.Flatten()]
    features = nn.Sequential(*layers)(torch.zeros(2, 3, window)).shape[1]
    model = nn.Sequential(*layers, nn.BatchNorm1d(features), nn.Linear(features, 4))
    return model, "ct", (3, window), generator.randint(1, 6)


def randomize_weights(model):
    """Randomize weights, preserving variance across layers so that scores depend on the input."""
    for name, weight in model.state_dict().items():
        if name.endswith("running_var"):
            weight.uniform_(0.5, 1.5)
        elif name.endswith("running_mean"):
            weight.normal_(0, 0.3)
        elif "weight" in name and weight.ndim > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
    return model.eval()


def save_case(path, model, axes, shape, hop):
    """Write the steps, PyTorch's scores and `convert`'s options, and return the options."""
    window, generator = shape[axes.index("t")], np.random.default_rng(0)
    step_axes = "t" + axes.replace("t", "").replace("c", "") + "c"
    stream_shape = (2 * window + 5 * hop + 1, *(shape[axes.index(x)] for x in step_axes[1:]))
    if "h" in axes:
        brightness = generator.random((stream_shape[0], 1, 1, 3))
        steps = (generator.integers(0, 256, stream_shape) * brightness).astype(np.uint8)
        x, options = (steps[..., ::-1] / 255 - MEAN) / STD, VIDEO
    else:
        x = generator.normal(size=stream_shape).astype(np.float32)
        steps, options = x.reshape(len(x), -1), SENSOR | {"window": window}
    windows = [x[i : i + window] for i in range(0, len(x) - window + 1, hop)]
    inputs = torch.tensor(np.einsum(f"n{step_axes}->n{axes}", np.float32(windows))).contiguous()
    np.savez(path.with_suffix(".npz"), steps=steps, scores=model(inputs).softmax(1).detach())
    options = options | {"hop": hop, "task": "classify"}
    path.with_suffix(".json").write_text(json.dumps(options))
    return options


def export_network(path, model, axes, shape, hop, opset):
    save_case(path, randomize_weights(model), axes, shape, hop)
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": opset}
    torch.onnx.export(model, (torch.zeros(1, *shape),), path, dynamo=False, **options)


def convert_module(path, model, axes, shape, hop):
    """Convert an in-memory module in training mode, which uses the dynamo exporter."""
    from edge_har_convert import convert

    options = save_case(path, randomize_weights(model), axes, shape, hop)
    report = convert(model.train(), path.with_suffix(".tflite"), input_shape=shape, **options)
    assert all(layer.training for layer in model.modules())
    path.with_suffix(".layers").write_text(json.dumps(report.layers))


def main(output_directory, random_count, *names):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    directory = Path(output_directory)
    for seed in range(int(random_count)):
        torch.manual_seed(seed)
        export_network(directory / f"{seed}.onnx", *build_random_network(seed), 11 + seed % 10)
    for name in names or NETWORKS:
        build, *case = NETWORKS[name]
        torch.manual_seed(0)
        if name != "stft":  # the legacy exporter has no complex numbers
            export_network(directory / f"{name}.onnx", build(), *case, 14)
        if name in DYNAMO_NETWORKS:
            convert_module(directory / f"{name}_live.onnx", build(), *case)


if __name__ == "__main__":
    main(*sys.argv[1:])
