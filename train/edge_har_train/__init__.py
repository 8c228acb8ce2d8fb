"""The networks of the papers and of the bundled models, and the recipes that train them."""

import edge_har_train.backend  # noqa: F401  (first, because it selects the Keras backend)
from edge_har_train.recipe import Recipe
from edge_har_train.recipes import RECIPES
from edge_har_train.training import TrainingResult, train

__all__ = ["RECIPES", "Recipe", "TrainingResult", "train"]
