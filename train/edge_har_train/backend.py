"""Compiled training and inference functions for the Keras backend: TensorFlow, or JAX."""

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from edge_har.errors import BadValueError

_REQUESTED_BACKEND = os.environ.get("KERAS_BACKEND") or "tensorflow"
if _REQUESTED_BACKEND == "tensorflow":
    importlib.import_module("edge_har_convert.backend")  # suppresses TensorFlow's start-up log
elif _REQUESTED_BACKEND != "jax":
    raise BadValueError(
        f"cannot train with KERAS_BACKEND={_REQUESTED_BACKEND}; use jax, or unset it"
    )

import keras  # noqa: E402

LossFunction = Callable[..., tuple[Any, Any]]
"""Maps `(scores, targets, weights)` to the loss and a vector of metrics."""


class TensorFlowTrainer:
    """Applies one optimizer update per batch, directly to the Keras variables."""

    def __init__(
        self, model: keras.Model, optimizer: keras.Optimizer, compute_loss: LossFunction
    ) -> None:
        import tensorflow as tf

        def apply_update(x: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor) -> Any:
            with tf.GradientTape() as tape:
                loss, metrics = compute_loss(model(x, training=True), targets, weights)
            variables = model.trainable_variables
            optimizer.apply(tape.gradient(loss, variables), variables)
            return metrics

        self.train_batch: Callable[..., Any] = tf.function(apply_update, autograph=False)

    def sync_variables(self) -> None:
        """Do nothing, because training updates the Keras variables directly."""


class JaxTrainer:
    """Applies one optimizer update per batch, to arrays in device memory."""

    def __init__(
        self, model: keras.Model, optimizer: keras.Optimizer, compute_loss: LossFunction
    ) -> None:
        import jax

        def run_forward(trainable: Any, non_trainable: Any, x: Any, *labels: Any) -> Any:
            scores, non_trainable = model.stateless_call(trainable, non_trainable, x, training=True)
            loss, metrics = compute_loss(scores, *labels)
            return loss, (non_trainable, metrics)

        def apply_update(state: Any, *batch: Any) -> Any:
            trainable, non_trainable, optimizer_state = state
            compute_gradients = jax.grad(run_forward, has_aux=True)
            gradients, (non_trainable, metrics) = compute_gradients(
                trainable, non_trainable, *batch
            )
            trainable, optimizer_state = optimizer.stateless_apply(
                optimizer_state, gradients, trainable
            )
            return [trainable, non_trainable, optimizer_state], metrics

        self._variables = [
            model.trainable_variables,
            model.non_trainable_variables,
            optimizer.variables,
        ]
        self._state: list[Any] = []
        self._apply_update = jax.jit(apply_update)

    def train_batch(self, *batch: Any) -> Any:
        state = self._state or [[each.value for each in group] for group in self._variables]
        self._state, metrics = self._apply_update(state, *batch)
        return metrics

    def sync_variables(self) -> None:
        """Move the current arrays to the Keras variables. Keras invalidates them in `predict`."""
        for variables, values in zip(self._variables, self._state, strict=True):
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
        self._state = []


IS_JAX: bool = keras.backend.backend() == "jax"
Trainer = JaxTrainer if IS_JAX else TensorFlowTrainer


@contextmanager
def fold_time_into_batch(model: keras.Model) -> Iterator[None]:
    """Make each `TimeDistributed` layer of `model` process all timesteps in one call.

    Keras unrolls it into one call per timestep, which multiplies the size of the compiled graph.
    """

    def call_layer(layer: keras.Layer, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        outputs = layer(keras.ops.reshape(inputs, (-1, *inputs.shape[2:])), training=training)
        return keras.ops.reshape(outputs, (-1, inputs.shape[1], *outputs.shape[1:]))

    wrappers = [layer for layer in model.layers if type(layer) is keras.layers.TimeDistributed]
    for wrapper in wrappers:
        vars(wrapper)["call"] = partial(call_layer, wrapper.layer)
    try:
        yield
    finally:
        for wrapper in wrappers:
            vars(wrapper).pop("call", None)
