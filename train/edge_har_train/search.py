"""Bayesian search for a recipe's settings."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import optuna
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sqlalchemy.exc import SQLAlchemyError

from edge_har.errors import EdgeHarError
from edge_har_train.recipe import Recipe

log = logging.getLogger(__name__)

RANDOM_TRIAL_COUNT = 4
CANDIDATE_COUNT = 2000
SEARCH_SPACE: dict[str, Callable[[float], float]] = {
    "learning_rate": lambda unit: 10 ** (2 * unit - 4),
    "momentum": lambda unit: 0.5 + 0.45 * unit,
    "batch_size": lambda unit: round(2 ** (3 + 4 * unit)),
    "dropout": lambda unit: 0.6 * unit,
}
"""Maps each setting's normalized coordinate, from 0 to 1, to its value."""


def search_settings(
    recipe: Recipe,
    score_recipe: Callable[[Recipe], float],
    trial_count: int,
    *,
    name: str,
    storage: str | None = None,
    seed: int = 0,
) -> Recipe:
    """Return `recipe` with the best settings, once the study has `trial_count` results.

    Runs with the same Optuna `storage` URL and `name` share their trials, on any machine.
    """
    study = _open_study(name, storage, seed)
    names = [key for key in SEARCH_SPACE if key in recipe.settings]
    while (completed := len(study.get_trials(states=[TrialState.COMPLETE]))) < trial_count:
        trial = study.ask(dict.fromkeys(names, FloatDistribution(0, 1)))
        settings = {key: SEARCH_SPACE[key](unit) for key, unit in trial.params.items()}
        trial.set_user_attr("settings", settings)
        study.tell(trial, value := score_recipe(recipe.with_settings(settings)))
        _log_trial(f"trial {completed + 1}/{trial_count}", value, settings)
    best = study.best_trial.user_attrs["settings"]
    _log_trial("best trial", study.best_value, best)
    return recipe.with_settings(best)


class ExpectedImprovementSampler(optuna.samplers.BaseSampler):
    """A Gaussian process sampler. Optuna's own GPSampler requires PyTorch."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        completed = study.get_trials(states=[TrialState.COMPLETE])
        return dict(completed[0].distributions) if len(completed) >= RANDOM_TRIAL_COUNT else {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        if not search_space:
            return {}
        completed = study.get_trials(states=[TrialState.COMPLETE])
        values = [each.value for each in completed]
        kernel = Matern([0.5] * len(search_space), (0.1, 10), nu=2.5) + WhiteKernel(0.01)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            process = GaussianProcessRegressor(kernel, normalize_y=True)
            process.fit([[each.params[key] for key in search_space] for each in completed], values)
        candidates = self._create_rng(trial).random((CANDIDATE_COUNT, len(search_space)))
        mean, std = process.predict(candidates, return_std=True)
        gain = mean - max(values)
        improvement = gain * norm.cdf(gain / std) + std * norm.pdf(gain / std)
        return dict(zip(search_space, candidates[improvement.argmax()].tolist(), strict=True))

    def sample_independent(self, study: Any, trial: Any, name: str, distribution: Any) -> float:
        point = self._create_rng(trial).random(len(SEARCH_SPACE))
        return float(point[list(SEARCH_SPACE).index(name)])

    def _create_rng(self, trial: Any) -> np.random.Generator:
        """Return a generator seeded by the trial number, so parallel trials differ."""
        return np.random.default_rng([self._seed, trial.number])


def _open_study(name: str, storage: str | None, seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(
            storage=storage,
            sampler=ExpectedImprovementSampler(seed),
            study_name=name,
            direction="maximize",
            load_if_exists=True,
        )
    except (SQLAlchemyError, ImportError) as error:
        # The URL may contain a password, so the message omits it.
        raise EdgeHarError(
            f"cannot open the search's storage ({type(error).__name__}); pass a URL such as "
            "sqlite:///search.db, and install its database's driver"
        ) from error


def _log_trial(title: str, score: float, settings: dict[str, float]) -> None:
    text = ", ".join(f"{name}={value:.3g}" for name, value in settings.items())
    log.info("%s: %.3f with %s", title, score, text)
