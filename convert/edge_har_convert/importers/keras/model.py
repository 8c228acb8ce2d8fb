"""A `keras.Model` as a SourceModel."""

from typing import Any

import keras
import numpy as np

from edge_har._utils.types import Floats
from edge_har.errors import BadValueError, EdgeHarError
from edge_har_convert.importers.endpoints import JoinedInputs, select_output
from edge_har_convert.importers.keras.calls import lower_call
from edge_har_convert.importers.keras.loading import get_loss_name
from edge_har_convert.lower.builder import GraphBuilder
from edge_har_convert.network import Node
from edge_har_convert.settings import Settings


class KerasModel:
    framework = "Keras"

    def __init__(self, model: Any, settings: Settings | None = None) -> None:
        self.loss_name = get_loss_name(getattr(model, "loss", None))
        self._model = model = _select_output(model, settings or {})
        shapes = _get_input_shapes(model)
        self._inputs = JoinedInputs({name: x[1:] for name, x in shapes.items()}, settings or {})
        self._batch_size, self.input_shape = next(iter(shapes.values()))[0], self._inputs.shape
        activation = getattr(_find_output_layer(model), "activation", None)
        self.final_activation: str | None = getattr(activation, "__name__", None)
        layers = model._flatten_layers()
        self._stateful = [x for x in layers if isinstance(x, keras.layers.RNN) and x.stateful]

    def lower(self, x: Node) -> Node:
        return lower_call(
            GraphBuilder("input"), self._model, _unwrap_single_input(self._inputs.split_node(x))
        )

    def run_batch(self, inputs: Floats, reset: bool) -> tuple[Floats, Floats | None]:
        size, parts = self._batch_size or len(inputs), []
        for batch in np.split(inputs, range(size, len(inputs), size)):
            for layer in self._stateful if reset else ():
                layer.reset_state()
            output = self._call_model(np.resize(batch, (size, *batch.shape[1:])))
            # Keras attaches these to the result of a softmax or sigmoid, for its cross-entropy.
            pair = output, getattr(output, "_keras_logits", np.full(output.shape, np.nan))
            leading = (size,) if output.shape[:1] == (size,) else (size, -1)
            shape = (*leading, *output.shape[1:])
            parts.append([np.asarray(y, np.float32).reshape(shape)[: len(batch)] for y in pair])
        outputs, logits = np.concatenate(parts, axis=1)
        return outputs, logits if np.isfinite(logits).all() else None

    def _call_model(self, batch: Floats) -> Any:
        try:
            # The eager call: graph mode, which predict() uses, miscomputes some networks.
            inputs = _unwrap_single_input(self._inputs.split_batch(batch))
            output, *others = keras.tree.flatten(self._model(inputs, training=False))
        except Exception as error:  # the user's code and TensorFlow may raise anything
            shape, reason = batch.shape[1:], " ".join(str(error).split())[:200]
            raise EdgeHarError(
                f"Keras cannot run the model on an input of {shape} ({reason}); check --window"
            ) from error
        if others:
            raise EdgeHarError(
                f"the subclassed model has {len(others) + 1} outputs; call it on a keras.Input, "
                "and convert keras.Model(inputs, outputs) with --output-name"
            )
        return output


def _unwrap_single_input(inputs: list[Any]) -> Any:
    return inputs if len(inputs) > 1 else inputs[0]


def _select_output(model: Any, settings: Settings) -> Any:
    """Return a model of the selected output, and of a flat list of the inputs that it reads."""
    if type(model).__name__ != "Functional":
        select_output(["output"], settings)
        return model
    keys = sorted(model.output) if isinstance(model.output, dict) else ()
    names = keys if len(keys) == len(model.outputs) else model.output_names
    output = model.outputs[select_output(names, settings)]
    if len(model.inputs) == len(model.outputs) == 1:
        return model
    used = set(map(id, keras.tree.flatten(keras.utils.get_source_inputs(output))))
    return keras.Model(
        _unwrap_single_input([x for x in model.inputs if id(x) in used]), output, name=model.name
    )


def _get_input_shapes(model: Any) -> dict[str, tuple[int | None, ...]]:
    """Return the shape of each input, with its batch axis."""
    if not isinstance(model, keras.Model):
        raise BadValueError(f"model is of type {type(model).__name__}; pass a keras.Model or path")
    try:
        shapes = {tensor.name: tensor.shape for tensor in model.inputs}
    except AttributeError:  # a subclassed model has only its build config
        shapes = dict(model.get_build_config() or {})
    if not shapes:
        raise EdgeHarError("the model is not built, so it has no weights; train it, then save it")
    if not all(size is None or isinstance(size, int) for x in shapes.values() for size in x):
        raise EdgeHarError(
            "the subclassed model has several inputs; call it on a keras.Input for each, and "
            "convert keras.Model(inputs, outputs)"
        )
    return {name: tuple(shape) for name, shape in shapes.items()}


def _find_output_layer(part: Any) -> Any:
    """Return the layer or operation that computes the output, or a subclassed model itself."""
    match type(part).__name__:
        case "Sequential":
            return _find_output_layer(part.layers[-1])
        case "Functional":
            return _find_output_layer(part.outputs[0]._keras_history.operation)
        case "GetItem" | "Squeeze":
            return _find_output_layer(keras.tree.flatten(part.input)[0]._keras_history.operation)
        case "TimeDistributed":
            return _find_output_layer(part.layer)
    return part
