"""A complete training run: load, split, search, train, convert, evaluate and report."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from edge_har._utils.files import PathLike, write_atomically
from edge_har.datasets import Clip, Windows, load_windows
from edge_har.datasets.labels import find_label_indices
from edge_har.datasets.layouts import load_clips
from edge_har.errors import BadValueError
from edge_har.evaluation import (
    TRAINED_ON,
    Evaluation,
    compute_fingerprints,
    pool_evaluations,
    score_clips,
)
from edge_har.model import Model
from edge_har.progress import track_progress
from edge_har.reports.evaluation import write_evaluation_report
from edge_har.sources.options import SourceOptions
from edge_har_train import outputs, splits
from edge_har_train.batches import sample_epoch
from edge_har_train.distillation import add_pose_targets
from edge_har_train.fitting import compute_digest
from edge_har_train.recipe import Recipe
from edge_har_train.recipes import find_recipe
from edge_har_train.stages import TrainedModel, train_windows
from edge_har_train.transfer import BaseModel

log = logging.getLogger(__name__)

MAX_CALIBRATION_SAMPLE = 4000


@dataclass(frozen=True)
class TrainingResult:
    files: outputs.OutputPaths
    settings: dict[str, Any]
    precision: str
    evaluation: Evaluation
    """The evaluation of the `.tflite`, or the pooled evaluation of each fold's."""
    float32: Evaluation
    """The same evaluation before quantization."""


def train(
    recipe: str | Recipe,
    data: PathLike | Sequence[Clip],
    output: PathLike,
    *,
    settings: Mapping[str, Any] | None = None,
    classes: Sequence[str] | None = None,
    rest: Sequence[str] = (),
    test_people: Sequence[str] | None = None,
    folds: int | None = None,
    no_test: bool = False,
    start: PathLike | None = None,
    last_layers: int | None = None,
    search: int | None = None,
    storage: str | None = None,
    precision: str = "auto",
    seed: int = 0,
    force: bool = False,
    **options: Unpack[SourceOptions],
) -> TrainingResult:
    """Train a recipe, and write `output` as a `.keras`, a `.tflite` and an `.html` report.

    The arguments are `edge-har train`'s flags, and `options` those of `open_source`. After an
    interruption, the same call resumes from the last checkpoint.
    """
    _check_flags(test_people, folds, no_test, start, last_layers, search, storage, precision)
    name, recipe = (recipe, find_recipe(recipe)) if isinstance(recipe, str) else ("model", recipe)
    base_model, settings = BaseModel.open(start, last_layers) if start else None, settings or {}
    files = outputs.OutputPaths.from_output(
        output, name, base_model.path if base_model else None, force
    )
    if base_model:
        recipe = base_model.adapt_recipe(recipe, settings)
    else:
        recipe = recipe.with_settings(settings)
        recipe.build_models(class_count=2)  # an invalid setting fails before the data is read

    clips = splits.select_labelled_clips(load_clips(data, options), classes)
    rest = _resolve_rest_labels(clips, rest, base_model)
    windows = load_training_windows(recipe, clips, **options)
    windows, group_kind = splits.assign_groups(windows, clips)
    plan = [] if no_test else splits.plan_splits(windows, clips, test_people, folds, seed)
    run = _TrainingRun(clips, rest, base_model, seed, precision, files.checkpoints, options)

    held_out = None if folds or no_test else windows.select_windows(plan[0].test)
    training = windows if held_out is None else windows.select_windows(plan[0].training)
    if search:
        recipe = run.search_settings(recipe, training, search, name, storage)
    results, first_fold = [], None
    for split in track_progress(plan, "folds") if folds else ():
        fold, test = windows.select_windows(split.training), windows.select_windows(split.test)
        trained = run.train_model(recipe, fold, test)
        results.append(run.evaluate_model(recipe, trained, fold, test))
        first_fold = first_fold or (trained, test)

    trained = run.train_model(recipe, training, held_out)
    files.check_replacement(force=force)  # a file may have been written during the training
    outputs.save_keras(trained, files.keras)
    with write_atomically(files.tflite, "train") as temporary_path:
        written_precision = run.save_tflite(recipe, trained, training, temporary_path)
    all_groups = f"{len(set(windows.groups))} {group_kind}"
    if folds:
        protocol = f"{folds} folds over {all_groups}; the saved model then trained on all."
    elif held_out is None:
        protocol = "Tested on its own training data, which says nothing about new people."
    else:
        protocol = f"Tested on {len(set(held_out.groups))} of {all_groups}, unseen in training."
    if not folds:
        test = held_out or training
        results.append(run.evaluate_model(recipe, trained, training, test, files.tflite))
    float32, converted = (pool_evaluations(each, protocol) for each in zip(*results, strict=True))

    model, test = first_fold or (trained, held_out or training)
    maps = outputs.compute_feature_maps(model, test.x[len(test) // 2])
    write_evaluation_report(
        converted, files.report, files.tflite.name, model.curves, maps, command="train", force=force
    )
    files.remove_checkpoints()
    return TrainingResult(files, recipe.settings, written_precision, converted, float32)


def load_training_windows(
    recipe: Recipe, clips: Sequence[Clip], **options: Unpack[SourceOptions]
) -> Windows:
    """Segment `clips` into the training windows of `recipe`. Video frames remain on disk."""
    spec = recipe.make_spec(tuple(sorted({str(clip.label) for clip in clips})))
    if margin := recipe.overhang * recipe.window / recipe.rate:
        clips = [
            replace(
                clip, start=max(0, (clip.start or 0) - margin), end=clip.end and clip.end + margin
            )
            for clip in clips
        ]
    windows = load_windows(
        clips, spec, hop=recipe.training_hop, on_disk=True, repeat_short=True, **options
    )
    return add_pose_targets(windows, clips, recipe, **options) if recipe.distillation else windows


@dataclass(frozen=True)
class _TrainingRun:
    """The state that the folds and search trials of one run share."""

    clips: list[Clip]
    rest: Sequence[str]
    base_model: BaseModel | None
    seed: int
    precision: str
    checkpoint_directory: Path
    source_options: SourceOptions

    def train_model(
        self, recipe: Recipe, windows: Windows, validation: Windows | None = None
    ) -> TrainedModel:
        """Train on `windows`, and record the fingerprints of their clips in the spec."""
        log.info("training on %d windows of %d classes", len(windows), len(windows.classes))
        trained = train_windows(
            recipe,
            windows,
            base_model=self.base_model,
            validation=validation,
            seed=self.seed,
            checkpoint_directory=self.checkpoint_directory,
        )
        inherited = self.base_model.spec.report.get(TRAINED_ON, []) if self.base_model else []
        trained_on = sorted({*map(str, inherited), *compute_fingerprints(self._get_clips(windows))})
        rest = tuple(label for label in windows.classes if label in self.rest)
        return replace(
            trained, spec=replace(trained.spec, rest=rest, report={TRAINED_ON: trained_on})
        )

    def save_tflite(
        self, recipe: Recipe, trained: TrainedModel, windows: Windows, path: Path
    ) -> str:
        """Convert `trained`, calibrating on a subset of `windows` sampled as in training."""
        if recipe.balance or recipe.augment_calibration:
            rng = np.random.default_rng(self.seed)
            indices = sample_epoch(recipe, windows, rng)[:MAX_CALIBRATION_SAMPLE]
            windows = windows.select_windows(np.unique(indices))
            if recipe.augment_calibration and recipe.augmentation and recipe.augment:
                windows = replace(windows, x=recipe.augment(np.asarray(windows.x), rng))
        return outputs.save_tflite(trained, path, windows, self.precision)

    def evaluate_model(
        self,
        recipe: Recipe,
        trained: TrainedModel,
        training: Windows,
        test: Windows,
        tflite: Path | None = None,
    ) -> list[Evaluation]:
        """Evaluate a float32 conversion and `tflite`, which is converted here if it is None."""
        log.info("converting and testing")
        with tempfile.TemporaryDirectory() as directory:
            float32 = Path(directory, "float32.tflite")
            outputs.convert_model(trained, float32, precision="float32")
            if tflite is None:
                tflite = Path(directory, "converted.tflite")
                self.save_tflite(recipe, trained, training, tflite)
            models = [Model.load(float32), Model.load(tflite)]
        return score_clips(models, self._get_clips(test), repeat_short=True, **self.source_options)

    def search_settings(
        self, recipe: Recipe, windows: Windows, trial_count: int, name: str, storage: str | None
    ) -> Recipe:
        """Tune `recipe` on a validation split of `windows`, which exclude the test people."""
        from edge_har_train.search import search_settings

        training, validation = replace(windows, splits=None).split(seed=self.seed)
        assert validation.y is not None and windows.y is not None
        evaluate = partial(Evaluation, windows.classes, validation.y, groups=validation.groups)

        def score_recipe(candidate: Recipe) -> float:
            return evaluate(self.train_model(candidate, training).predict(validation.x)).macro_f1

        # The study is identified by clip fingerprints: windows may round differently elsewhere.
        data = sorted(set(compute_fingerprints(self._get_clips(windows))))
        job = (recipe.settings, windows.classes, data, self.seed, bool(self.base_model))
        study_name = f"{name}-{compute_digest(repr(job))}"
        return search_settings(
            recipe, score_recipe, trial_count, name=study_name, storage=storage, seed=self.seed
        )

    def _get_clips(self, windows: Windows) -> list[Clip]:
        return [self.clips[index] for index in np.unique(windows.clips)]


def _resolve_rest_labels(
    clips: Sequence[Clip], names: Sequence[str], base_model: BaseModel | None
) -> list[str]:
    """Return the labels of `clips` that match `names`, or that `base_model` treats as rest."""
    labels = sorted({str(clip.label) for clip in clips})
    names = [names] if isinstance(names, str) else names
    indices = find_label_indices(labels, [*names, *(base_model.spec.rest if base_model else ())])
    if unknown := ", ".join(name for name, index in zip(names, indices, strict=False) if index < 0):
        raise BadValueError(f"--rest names {unknown}; choose from {', '.join(labels)}")
    return [labels[index] for index in indices if index >= 0]


def _check_flags(
    test_people: Sequence[str] | None,
    folds: int | None,
    no_test: bool,
    start: PathLike | None,
    last_layers: int | None,
    search: int | None,
    storage: str | None,
    precision: str,
) -> None:
    from edge_har_convert.precisions import PRECISIONS

    test_flag_count = sum(map(bool, (test_people, folds, no_test)))
    violations = {
        "pass only one of --test-people, --folds and --no-test": test_flag_count > 1,
        "--search would use every fold's test people; search first, then --set": search and folds,
        "--last-layers needs a model to retrain; add --from": last_layers and not start,
        "--storage is for a search; add --search TRIALS": storage and not search,
        f"precision must be auto, {', '.join(PRECISIONS)}": precision not in ("auto", *PRECISIONS),
    }
    for message, is_violated in violations.items():
        if is_violated:
            raise BadValueError(message)
