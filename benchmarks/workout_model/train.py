"""Train the bundled `workout` model, and write its .keras and .tflite files."""

from dataclasses import replace

from benchmarks.workout_model import data, training_set
from benchmarks.workouts import DATA
from edge_har.datasets import load_dataset
from edge_har.evaluation import TRAINED_ON, compute_fingerprints
from edge_har.model import BUNDLED
from edge_har_train import RECIPES
from edge_har_train.outputs import save_keras, save_tflite
from edge_har_train.stages import train_windows


def main():
    windows = training_set.load_training_windows()
    trained = train_windows(RECIPES["workout"], windows)
    clips = [clip for clip in load_dataset(DATA / "video/ucf101_workout") if clip.split == "train"]
    report = {TRAINED_ON: sorted(set(compute_fingerprints(clips)))}
    trained = replace(trained, spec=replace(trained.spec, rest=(data.OTHER,), report=report))
    (BUNDLED / "workout.tflite").unlink(missing_ok=True)
    save_keras(trained, BUNDLED / "workout.keras")
    save_tflite(trained, BUNDLED / "workout.tflite", windows, "int8")


if __name__ == "__main__":
    main()
