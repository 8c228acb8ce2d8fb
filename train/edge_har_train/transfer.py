"""Fine-tuning of a trained model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

import edge_har_convert
from edge_har._utils.files import PathLike
from edge_har.datasets.labels import find_label_indices
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.model import find_model, read_spec
from edge_har.spec import Spec
from edge_har_train.recipe import Recipe

FINE_TUNE_LR_FACTOR = 0.25
"""Fine-tuning multiplies the recipe's learning rate by this factor."""
FINE_TUNE_SETTINGS = {
    *("hop", "training_hop", "epochs", "batch_size", "learning_rate", "momentum"),
    *("weight_decay", "label_smoothing", "class_weighting", "even_clips", "muon"),
    *("augmentation", "mixup", "balance", "overhang"),
}
"""The settings that do not change the network or its input."""


@contextmanager
def freeze_layers(candidates: Iterable[keras.Layer]) -> Iterator[None]:
    """Exclude `candidates` from training inside the block."""
    frozen = [layer for layer in candidates if layer.trainable]
    for layer in frozen:
        layer.trainable = False
    yield
    for layer in frozen:
        layer.trainable = True


@dataclass(frozen=True)
class BaseModel:
    """A `.keras` file from `train`, and the number of final layers to retrain (None for all)."""

    path: Path
    spec: Spec
    last_layers: int | None = None

    @classmethod
    def open(cls, model: PathLike, last_layers: int | None = None) -> "BaseModel":
        """Open a `.keras` file, given its path, its `.tflite`'s path or a bundled model's name."""
        path = find_model(model).with_suffix(".keras")
        spec = read_spec(path) if path.is_file() else None
        if spec is None:
            raise EdgeHarError(
                f"cannot start from {model}: {path.name} is missing, truncated or has no spec; "
                "pass the .keras file that `train` wrote"
            )
        return cls(path, spec, last_layers)

    def adapt_recipe(self, recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
        """Return `recipe` with this model's input spec, a lower learning rate and `settings`."""
        spec, name = self.spec, self.path.name
        if spec.input.kind != recipe.input.kind:
            raise BadValueError(
                f"{name} takes {spec.input.kind} input, not {recipe.input.kind}; "
                "use the recipe that trained it"
            )
        if fixed := ", ".join(settings.keys() & recipe.settings.keys() - FINE_TUNE_SETTINGS):
            raise BadValueError(f"{name} determines {fixed}; remove that --set, or --from")
        recipe = replace(recipe, input=spec.input, window=spec.window, hop=spec.hop, rate=spec.rate)
        learning_rate = recipe.learning_rate * FINE_TUNE_LR_FACTOR
        return replace(recipe, learning_rate=learning_rate, distillation=0.0).with_settings(
            settings
        )

    @contextmanager
    def open_for_fine_tuning(self, labels: Sequence[str]) -> Iterator[keras.Model]:
        """Yield the model with a classifier for `labels`, with all non-retrained layers frozen."""
        model = self._replace_classifier(labels)
        trainable = [layer for layer in model.layers if layer.trainable_weights]
        # A small data set would bias the batch normalization statistics.
        frozen = [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]
        if self.last_layers:
            frozen += [layer for layer in trainable if layer not in frozen][: -self.last_layers]
        with freeze_layers(frozen):
            yield model

    def _replace_classifier(self, labels: Sequence[str]) -> keras.Model:
        """Load the model with a new output layer, preserving the weights of existing labels."""
        model = edge_har_convert.load_model(self.path)
        old, new = model.layers[-1], layers.Dense(len(labels), activation="softmax", name="scores")
        scores = new(old.input)
        indices, weights = np.array(find_label_indices(self.spec.labels, labels)), new.get_weights()
        for new_array, old_array in zip(weights, old.get_weights(), strict=True):
            new_array[..., indices >= 0] = old_array[..., indices[indices >= 0]]
        new.set_weights(weights)
        return keras.Model(model.inputs[0], scores, name=model.name)
