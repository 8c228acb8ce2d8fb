"""TensorFlow's stock TFLite converter, for layers with no lowering rule."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from edge_har._utils.stderr import suppress_native_stderr
from edge_har_convert.emit.fallback import make_conversion_error
from edge_har_convert.network import FallbackOp
from edge_har_convert.tflite.graph import Shape


def make_fallback_op(function: Callable[..., Any], ranks: Shape, layer: str) -> FallbackOp:
    @functools.cache
    def convert_function(shapes: tuple[Shape, ...]) -> bytes:
        discard_stdout = contextlib.redirect_stdout(io.StringIO())
        with translate_errors(layer), suppress_native_stderr(), discard_stdout:
            return bytes(create_stock_converter(function, shapes).convert())

    return FallbackOp(convert_function, ranks, layer)


def create_stock_converter(function: Callable[..., Any], shapes: Sequence[Shape]) -> Any:
    signature = [tf.TensorSpec(shape, name=f"input_{i}") for i, shape in enumerate(shapes)]
    traced = tf.function(function, autograph=False).get_concrete_function(*signature)
    frozen = convert_variables_to_constants_v2(traced)
    return tf.lite.TFLiteConverter.from_concrete_functions([frozen])


@contextlib.contextmanager
def translate_errors(layer: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the user's code and TensorFlow may raise anything
        raise make_conversion_error(layer, "TFLite has no built-in operators for it") from error
