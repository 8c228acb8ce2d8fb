"""Rebuilds the table in docs/models.md, and the bundled models.

    python -m benchmarks.models             train every row that has no result yet, then tabulate
    python -m benchmarks.models ROW...      train these rows again
    python -m benchmarks.models --table     only measure size and latency, and write the table

Each row is one call of `train`, with disjoint people or groups. If the paper splits at random, the
recipe is also trained on a random split of its windows, and scored with Keras. Results and models
are kept in build/models. The video rows take hours on a CPU; KERAS_BACKEND=jax uses a GPU. The
latency measurement takes seconds, and needs an idle machine.
"""

import argparse
import csv
import json
import logging
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from edge_har import Recognizer
from edge_har.datasets import load_dataset, load_windows
from edge_har.model import BUNDLED, Model
from edge_har.spec import MotionInput
from edge_har.timing import make_push_workload, measure_interleaved

ROOT = Path(__file__).parent.parent
OUTPUT_DIRECTORY = ROOT / "build" / "models"
AXIS_SIGNS = np.float32([[-1, -1, 1], [-1, 1, 1], [1, -1, 1]])
"""A watch's z axis always points away from the wrist."""
SILHOUETTE_CROP_SIZE = (72, 96)


def write_manifest(name, clips):
    path = OUTPUT_DIRECTORY / f"{name}.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "person"), *clips])
    return path


def drop_duplicate_clips(directory):
    """Return a manifest without the clips that duplicate a clip in another group."""
    with (directory / "manifest.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if not row["duplicate_of"]]
    clips = [(directory.resolve() / row["path"], row["label"], row["person"]) for row in rows]
    return write_manifest(directory.name, clips)


def crop_silhouettes(directory):
    """Return a manifest of person-centred crops. MoveNet's `person_crop` fails on silhouettes."""
    (OUTPUT_DIRECTORY / directory.name).mkdir(exist_ok=True)
    clips = []
    for clip in load_dataset(directory):
        capture, frames = cv2.VideoCapture(str(clip.path)), []
        while (frame := capture.read()[1]) is not None:
            frames.append(frame)
        centroids = np.array([np.argwhere(frame[..., 0] > 127).mean(axis=0) for frame in frames])
        path = OUTPUT_DIRECTORY / directory.name / f"{clip.path.stem}.avi"
        codec, rate = cv2.VideoWriter.fourcc(*"FFV1"), capture.get(cv2.CAP_PROP_FPS)
        writer = cv2.VideoWriter(str(path), codec, rate, SILHOUETTE_CROP_SIZE)
        for frame, (_, x) in zip(frames, centroids, strict=True):
            # The crop's y is constant, which preserves vertical motion.
            writer.write(
                cv2.getRectSubPix(frame, SILHOUETTE_CROP_SIZE, (x, centroids[:, 0].mean()))
            )
        writer.release()
        clips.append((path, clip.label, clip.person))
    return write_manifest(directory.name, clips)


@dataclass(frozen=True)
class Dataset:
    path: str
    prepare: Callable[[Path], Path] = Path
    """Maps the data set's directory to the path that `train` reads."""


@dataclass(frozen=True)
class Row:
    recipe: str
    dataset: Dataset
    paper_accuracy: str = ""
    paper_test_fraction: float | None = None
    """The fraction of windows in the paper's random test split. None if people are disjoint."""
    overrides: str = ""
    folds: int | None = None
    precision: str = "int8"
    paper_split_count: int = 1
    """The number of random splits to average, for a small data set."""
    pretraining: "Row | None" = None
    last_layers: int | None = None
    frame_augmentation: dict | None = None
    """Keyword arguments of `augment_frames`, which then replaces the recipe's augmentation."""

    def make_recipe(self):
        from edge_har_train import RECIPES, augment

        recipe = RECIPES[self.recipe]
        if self.frame_augmentation:
            return replace(
                recipe, augment=partial(augment.augment_frames, **self.frame_augmentation)
            )
        return recipe

    @property
    def settings(self):
        return dict(override.split("=") for override in self.overrides.split())


WISDM = Dataset("sensor/wisdm_v1_raw")
WATCH, WORKOUTS = Dataset("sensor/wisdm2019/watch"), Dataset("video/ucf101_workout")
UCF11 = Dataset("video/ucf11", drop_duplicate_clips)
WEIZMANN = Dataset("video/weizmann_masks", crop_silhouettes)
PERSON = "person_crop=true motion=true even_clips=true label_smoothing=0.1"
MOBILENET = f"{PERSON} limbs=true training_hop=6 backbone=timm/mobilenetv3"
SILHOUETTES = "person_crop=false height=64 width=48"
STUDENT = (
    "person_crop=true spread=false training_hop=2 even_clips=true distillation=3 "
    "muon=true learning_rate=0.004 weight_decay=0.1 batch_size=32"
)
JITTER = {"max_zoom": 0.3, "max_rotation": 10, "max_shift": 0.1, "mirror": True}
# fmt: off
ROWS = {
    "wisdm-lstm": Row("wisdm-lstm", WISDM, "98.5", 0.2, "augmentation=false"),
    "wisdm-lstm-augmented": Row("wisdm-lstm", WISDM),
    "wisdm-cnn": Row("wisdm-cnn", WISDM, "92", 0.2),
    "wisdm-cnn-lstm": Row("wisdm-cnn-lstm", WISDM, "90", 0.2, "epochs=25"),
    "resdc-gru": Row("resdc-gru", UCF11, "97.2", 0.21),
    "resdc-gru-distilled": Row(
        "resdc-gru", WORKOUTS, overrides=STUDENT,
        frame_augmentation=JITTER | {"lighting_range": 0.4, "color_std": 0.3},
    ),
    "attention-rb": Row("attention-rb", UCF11, "97.3", 0.5),
    "cnn-lstm-vgg16": Row("cnn-lstm", WORKOUTS, "96.43", None, PERSON),
    "cnn-lstm-small": Row(
        "cnn-lstm", WORKOUTS, overrides=f"{MOBILENET}_small_100.lamb_in1k", precision="auto"
    ),
    "cnn-lstm-large": Row(
        "cnn-lstm", WORKOUTS, overrides=f"{MOBILENET}_large_100.ra_in1k", precision="auto"
    ),
    "skeleton-lstm": Row("skeleton-lstm", WORKOUTS, "66.07"),
    "gwf-3dcnn": Row(
        "gwf-3dcnn", WEIZMANN, "95.27", 0.5, SILHOUETTES, folds=3, paper_split_count=3,
        frame_augmentation=JITTER | {"roll": True},
    ),
    "gwf-3dcnn-transfer": Row(
        "gwf-3dcnn", WEIZMANN, "", 0.5, folds=3, paper_split_count=3,
        frame_augmentation=JITTER | {"roll": True},
        pretraining=Row("gwf-3dcnn", UCF11, overrides=f"{SILHOUETTES} epochs=30 head_epochs=10"),
        last_layers=4,  # the paper's last convolution and Dense layer, the LSTM and the classifier
    ),
    "wrist": Row("wrist", WATCH, folds=5),
}
# fmt: on
BUNDLED_ROWS = ("wrist",)


def train_row(name, row, data_directory):
    data = row.dataset.prepare(data_directory / row.dataset.path)
    start = None
    if row.pretraining:
        train_row(f"{name}-source", row.pretraining, data_directory)
        start = OUTPUT_DIRECTORY / f"{name}-source.keras"
    result = evaluate_holdout(name, row, data, start)
    if row.paper_test_fraction:
        seeds = range(row.paper_split_count)
        result["paper_protocol"] = [evaluate_random_split(row, data, start, seed) for seed in seeds]
    if name in BUNDLED_ROWS:
        for suffix in ("keras", "tflite"):
            shutil.copy(OUTPUT_DIRECTORY / f"{name}.{suffix}", BUNDLED)
        if isinstance(Model.load(name).spec.input, MotionInput):
            changed_fraction = measure_orientation_sensitivity(name, data)
            print(f"Changing axis signs changes {changed_fraction:.1%} of {name}'s predictions.")
    (OUTPUT_DIRECTORY / f"{name}.json").write_text(json.dumps(result))


def evaluate_holdout(name, row, data, start):
    from edge_har_train import train

    options = {"settings": row.settings, "folds": row.folds, "precision": row.precision}
    options |= {"start": start, "last_layers": row.last_layers}
    result = train(row.make_recipe(), data, OUTPUT_DIRECTORY / name, **options)
    return {"converted": result.evaluation.to_dict(), "float32": result.float32.to_dict()}


def evaluate_random_split(row, data, start, seed):
    """Return the accuracy on a random split of the windows, stratified by class."""
    from sklearn.model_selection import train_test_split

    from edge_har_train.stages import train_windows
    from edge_har_train.training import load_training_windows
    from edge_har_train.transfer import BaseModel

    base_model = start and BaseModel.open(start, row.last_layers)
    recipe = row.make_recipe()
    recipe = base_model.adapt_recipe(recipe, {}) if base_model else recipe
    recipe = recipe.with_settings(row.settings)
    windows = load_training_windows(recipe, load_dataset(data))
    options = {"test_size": row.paper_test_fraction, "stratify": windows.y, "random_state": seed}
    indices = train_test_split(np.arange(len(windows)), **options)
    training, test = map(windows.select_windows, indices)
    trained = train_windows(recipe, training, base_model=base_model)
    return float(np.mean(trained.predict(test.x).argmax(axis=1) == test.y))


def measure_orientation_sensitivity(name, data):
    """Return the maximum fraction of predictions changed by any single axis sign flip."""
    model = Model.load(name)
    windows = load_windows(data, model.spec, limit=1000).x
    original, *flipped = (
        np.array([model.score_window(window * signs).argmax() for window in windows])
        for signs in (np.float32(1), *AXIS_SIGNS)
    )
    return max(float(np.mean(predictions != original)) for predictions in flipped)


def format_row(name, result):
    row, converted, float32 = ROWS[name], result["converted"], result["float32"]
    model = OUTPUT_DIRECTORY / f"{name}.tflite"
    timing = measure_interleaved({name: make_push_workload(Recognizer(model))}, 0.5)[name]
    paper_protocol = None
    if row.paper_test_fraction:
        paper_protocol = np.mean(result["paper_protocol"])
    elif row.paper_accuracy:
        paper_protocol = float32["whole_clips"]["accuracy"]
    fractions = (
        paper_protocol,
        float32["accuracy"],
        converted["accuracy"],
        converted["macro_f1"],
        (converted["whole_clips"] or {}).get("accuracy"),
    )
    cells = (
        f"`{name}`",
        row.paper_accuracy,
        *("" if fraction is None else f"{100 * fraction:.1f}" for fraction in fractions),
        Model.load(model).spec.report["precision"],
        f"{model.stat().st_size / 1000:,.0f}",
        f"{timing.p50_us:,.0f}",
    )
    return f"| {' | '.join(cells)} |"


def write_table():
    """Update the table rows that have a result, and preserve all other lines."""
    page = ROOT / "docs" / "models.md"
    text = page.read_text()
    table = re.search(r"(?m)^\| model \| paper .*\n.*\n((?:\|.*\n)*)", text)
    lines = {line.split("`")[1]: line for line in table[1].splitlines()}
    for name in ROWS:
        if (path := OUTPUT_DIRECTORY / f"{name}.json").exists():
            lines[name] = format_row(name, json.loads(path.read_text()))
    body = "".join(f"{lines[name]}\n" for name in ROWS if name in lines)
    print(body, end="")
    page.write_text(text[: table.start(1)] + body + text[table.end(1) :])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--table", action="store_true")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    movenet = arguments.data / "models/pretrained/movenet_single_pose_lightning_ptq.tflite"
    if movenet.exists():
        os.environ.setdefault("EDGE_HAR_POSE_MODEL", str(movenet))
    logging.basicConfig(format="%(message)s")
    for package in ("edge_har", "edge_har_train"):
        logging.getLogger(package).setLevel(logging.INFO)
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    missing = [name for name in ROWS if not (OUTPUT_DIRECTORY / f"{name}.json").exists()]
    for name in () if arguments.table else arguments.rows or missing:
        train_row(name, ROWS[name], arguments.data)
    if not arguments.rows:
        write_table()


if __name__ == "__main__":
    main()
