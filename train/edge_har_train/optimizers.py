"""The optimizer and its learning rate schedule."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from edge_har_train.recipe import Recipe

WARMUP_FRACTION = 0.05
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
ADAM_UPDATE_RMS = 0.2
"""Adam's typical update RMS per unit of learning rate. Muon is scaled to match it."""


def create_optimizer(recipe: Recipe, model: keras.Model, step_count: int) -> keras.Optimizer:
    """Return an optimizer whose learning rate warms up, then decays to zero at `step_count`."""
    warmup_steps, peak_rate = int(step_count * WARMUP_FRACTION), recipe.learning_rate
    schedule = keras.optimizers.schedules.CosineDecay(
        peak_rate / (warmup_steps + 1),
        step_count - warmup_steps,
        warmup_target=peak_rate,
        warmup_steps=warmup_steps,
    )
    *hidden_kernels, _classifier = (each for each in model.trainable_variables if each.ndim > 1)
    kernels = hidden_kernels if recipe.muon else []
    optimizer = Muon(kernels, schedule, recipe.weight_decay, recipe.momentum)
    optimizer.build(model.trainable_variables)
    return optimizer


class Muon(keras.optimizers.AdamW):  # type: ignore[misc]
    """AdamW, except that `kernels` are updated with their orthogonalized Nesterov momentum.

    The method is from Jordan et al. (2024). Keras's own Muon does not apply it to convolutions.
    """

    def __init__(self, kernels: Sequence[keras.Variable], *adamw_arguments: Any) -> None:
        super().__init__(*adamw_arguments)
        self._kernel_momentums = {
            self._var_key(kernel): self.add_variable_from_reference(kernel) for kernel in kernels
        }

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        momentum = self._kernel_momentums.get(self._var_key(variable))
        if momentum is None:
            super().update_step(gradient, variable, learning_rate)
            return
        self.assign(momentum, self.beta_1 * momentum + gradient)
        nesterov = ops.reshape(gradient + self.beta_1 * momentum, (-1, variable.shape[-1]))
        update = _orthogonalize_matrix(nesterov) * ADAM_UPDATE_RMS * max(nesterov.shape) ** 0.5
        self.assign_sub(variable, learning_rate * ops.reshape(update, variable.shape))


def _orthogonalize_matrix(matrix: Any) -> Any:
    """Move every singular value of `matrix` close to 1, by Newton-Schulz iteration."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrix /= ops.sqrt(ops.sum(ops.square(matrix))) + 1e-7
    for _ in range(4):
        gram = ops.transpose(matrix) @ matrix
        matrix = a * matrix + matrix @ (b * gram + c * gram @ gram)
    return matrix
