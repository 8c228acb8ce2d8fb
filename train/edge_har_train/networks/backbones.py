"""Pretrained image networks, built in Keras from their weights on Hugging Face."""

import fnmatch
from collections.abc import Callable
from functools import partial

import keras
import numpy as np
from keras import KerasTensor, layers

from edge_har._utils.types import Array
from edge_har.errors import BadValueError, EdgeHarError

VGG16 = "timm/vgg16.tv_in1k"
MOBILENET = "timm/mobilenetv3_small_100.lamb_in1k"
MOBILENET_LARGE = "timm/mobilenetv3_large_100.ra_in1k"
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
MAX_TIMEOUT_SECONDS = 86_400

Weights = dict[str, Array]


def build_backbone(name: str, height: int, width: int) -> keras.Model:
    """Return a frozen model from RGB in 0..1 to the last layer's feature maps."""
    builders: dict[str, Callable[[KerasTensor, Weights], KerasTensor]] = {
        VGG16: _build_vgg16,
        MOBILENET: partial(_build_mobilenet_v3, strides=(2, 2, 2, 1, 2), relu_stages=2),
        MOBILENET_LARGE: partial(_build_mobilenet_v3, strides=(1, 2, 2, 2, 1, 2), relu_stages=3),
    }
    if name not in builders:
        raise BadValueError(f"backbone must be {' or '.join(builders)}, not {name}")
    image = keras.Input((height, width, 3))
    x = layers.Rescaling((1 / STD).tolist(), (-MEAN / STD).tolist())(image)
    model = keras.Model(image, builders[name](x, download_weights(name)), name="backbone")
    model.trainable = False
    return model


def download_weights(name: str) -> Weights:
    import huggingface_hub
    import safetensors.numpy

    # The client passes this environment setting to poll(), which overflows above 24 days.
    constants = huggingface_hub.constants
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)
    try:
        path = huggingface_hub.hf_hub_download(name, "model.safetensors")
    except OSError as error:
        raise EdgeHarError(
            f"cannot fetch {name} from Hugging Face ({type(error).__name__}); check the "
            "network, or copy another machine's ~/.cache/huggingface here"
        ) from error
    return safetensors.numpy.load_file(path)


def _build_vgg16(x: KerasTensor, weights: Weights) -> KerasTensor:
    for stage in ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)):
        for index in stage:
            x = _apply_convolution(x, weights, f"features.{index}", activation="relu")
        x = layers.MaxPooling2D(2)(x)
    return x


def _build_mobilenet_v3(
    x: KerasTensor, weights: Weights, strides: tuple[int, ...], relu_stages: int
) -> KerasTensor:
    """Build MobileNetV3. `weights` determine the blocks, but not strides or activations."""
    x = _apply_convolution(x, weights, "conv_stem", "bn1", "hard_silu", stride=2)
    for stage, stride in enumerate(strides):
        activation = "relu" if stage < relu_stages else "hard_silu"
        for block in fnmatch.filter(sorted(weights), f"blocks.{stage}.?.conv_dw.weight"):
            x = _apply_inverted_residual(x, weights, block.rsplit(".", 2)[0], activation, stride)
            stride = 1
    last = f"blocks.{len(strides)}.0"
    return _apply_convolution(x, weights, f"{last}.conv", f"{last}.bn1", "hard_silu")


def _apply_inverted_residual(
    x: KerasTensor, weights: Weights, block: str, activation: str, stride: int
) -> KerasTensor:
    expands = f"{block}.conv_pwl.weight" in weights
    norms = (f"{block}.bn{number}" for number in (1, 2, 3))
    y = (
        _apply_convolution(x, weights, f"{block}.conv_pw", next(norms), activation)
        if expands
        else x
    )
    y = _apply_convolution(y, weights, f"{block}.conv_dw", next(norms), activation, stride)
    if f"{block}.se.conv_reduce.weight" in weights:
        y = _apply_squeeze_excitation(y, weights, block)
    y = _apply_convolution(
        y, weights, f"{block}.{'conv_pwl' if expands else 'conv_pw'}", next(norms)
    )
    return layers.Add()([x, y]) if x.shape == y.shape else y


def _apply_squeeze_excitation(x: KerasTensor, weights: Weights, block: str) -> KerasTensor:
    gate = layers.GlobalAveragePooling2D(keepdims=True)(x)
    gate = _apply_convolution(gate, weights, f"{block}.se.conv_reduce", activation="relu")
    gate = _apply_convolution(gate, weights, f"{block}.se.conv_expand", activation="hard_sigmoid")
    return layers.Multiply()([x, gate])


def _apply_convolution(
    x: KerasTensor,
    weights: Weights,
    name: str,
    norm: str | None = None,
    activation: str | None = None,
    stride: int = 1,
) -> KerasTensor:
    """Apply PyTorch's convolution `name`, with the batch normalization `norm` folded in."""
    kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
    if norm:
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        kernel = kernel * gain
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
    else:
        bias = weights[f"{name}.bias"]
    kernel_size, _, inputs, outputs = kernel.shape
    if stride > 1:  # PyTorch pads symmetrically; a strided "same" does not
        x = layers.ZeroPadding2D(kernel_size // 2)(x)
    options = {"padding": "valid" if stride > 1 else "same", "activation": activation}
    if inputs == 1:
        layer, kernel = (
            layers.DepthwiseConv2D(kernel_size, stride, **options),
            kernel.swapaxes(2, 3),
        )
    else:
        layer = layers.Conv2D(outputs, kernel_size, stride, **options)
    x = layer(x)
    layer.set_weights([kernel, bias])
    return x
