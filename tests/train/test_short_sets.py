import numpy as np
import pytest

from edge_har import EdgeHarError, Recognizer
from edge_har.datasets import Clip, Windows
from edge_har.model import read_spec
from edge_har_train import RECIPES, train
from edge_har_train.batches import sample_epoch
from edge_har_train.training import load_training_windows


def write_recording(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = np.c_[np.arange(len(values)) / 20, values]
    np.savetxt(path, table, "%.3f", ",", header="time,x,y,z", comments="")
    return path


@pytest.fixture
def short_sets(tmp_path):
    """Return class directories of 4 s recordings, shorter than `pocket-tiny`'s 6.4 s window."""
    rng = np.random.default_rng(0)
    for label, amplitude in ("curl", 5), ("Pause", 0):
        for index in range(5):
            wave = amplitude * np.sin(np.arange(80) * np.pi / 20)[:, None]
            values = wave + rng.normal((0, 9.8, 0), 0.1, (80, 3))
            write_recording(tmp_path / "data" / label / f"{index}.csv", values)
    return tmp_path / "data"


def test_model_trained_on_short_sets_returns_no_label_for_rest_class(short_sets, tmp_path):
    options = {"settings": {"epochs": 60, "training_hop": 16}, "precision": "float32"}
    result = train("pocket-tiny", short_sets, tmp_path / "m", rest=["pause"], **options)
    assert result.evaluation.accuracy == 1
    assert read_spec(result.files.keras).rest == ("Pause",)
    recognizer = Recognizer(result.files.tflite)
    assert recognizer.classify(short_sets / "curl/0.csv").label == "curl"
    pause = recognizer.classify(short_sets / "Pause/0.csv")
    assert (pause.label, recognizer.labels[pause.scores.argmax()]) == (None, "Pause")


def test_unknown_rest_class_is_rejected(short_sets, tmp_path):
    with pytest.raises(EdgeHarError, match="--rest names idle; choose from Pause, curl"):
        train("pocket-tiny", short_sets, tmp_path / "m", rest=["idle"])


def test_overhang_extends_windows_beyond_clip_boundaries(tmp_path):
    ramp = np.c_[np.arange(800) / 1000, np.full(800, 9.8), np.zeros(800)]
    path = write_recording(tmp_path / "a.csv", ramp)
    clips = [Clip(path, "a", start=0, end=15), Clip(path, "b", start=15, end=30)]
    recipe = RECIPES["gym"].with_settings({"overhang": 0.25, "training_hop": 1})
    windows = load_training_windows(recipe, clips)
    indices = [windows.x[windows.y == y, :, 0] * 1000 for y in (0, 1)]
    np.testing.assert_allclose(
        [(x.min(), x.max()) for x in indices], [(0, 339), (260, 639)], atol=1
    )


def test_balance_equalizes_class_distribution_per_person():
    y, people = np.repeat([0, 1, 0], [9000, 900, 100]), np.repeat(["ann", "bo"], [9900, 100])
    windows = Windows(y, y, ("a", "b"), people, np.zeros_like(y), people)
    recipe = RECIPES["gym"].with_settings({"balance": 1})
    indices = sample_epoch(recipe, windows, np.random.default_rng(0))
    counts = np.histogram(indices, [0, 9000, 9900, 10000])[0]
    np.testing.assert_allclose(counts / len(y), 1 / 3, atol=0.02)
