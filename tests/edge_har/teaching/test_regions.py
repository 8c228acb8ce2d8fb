"""Rejection of motion outside every class's region."""

from dataclasses import replace

import numpy as np
import pytest

from edge_har import Recognizer
from edge_har.datasets import Windows, load_windows
from edge_har.model import BUNDLED, Model, attach_arrays
from edge_har.teaching import fit_regions


def simulate_people(model, count, seed=0):
    """Return windows for `count` subjects, sampled around each class's highest-scoring input."""
    random = np.random.default_rng(seed)
    candidates = np.random.default_rng(0).normal(0, 4, (200, 1, 3)).repeat(8, axis=1).astype("f4")
    postures = candidates[
        np.array([model.score_window(window) for window in candidates]).argmax(axis=0)
    ]
    person_offsets = random.normal(0, 0.3, (count, 3, 1, 1, 3))
    x = postures[:, None] + person_offsets + random.normal(0, 0.05, (count, 3, 5, 8, 3))
    people, y, _ = np.indices(x.shape[:3]).reshape(3, -1)
    return Windows(x.reshape(-1, 8, 3).astype("f4"), y, model.spec.labels, people, y, people)


def compute_known_fraction(model, windows):
    def is_known(window):
        model.reset()
        return model.feed(window)[0][2] <= 1

    return np.mean([is_known(window) for window in windows])


def test_holdout_subjects_are_labelled_and_confident_outliers_are_rejected(
    base_model_path, tmp_path
):
    model = Model.load(base_model_path)
    unseen_windows = simulate_people(model, 40, seed=1).x
    np.savetxt(path := tmp_path / "far.csv", far := unseen_windows[0].repeat(5, axis=0) * 3)
    before = Recognizer(base_model_path).push(far)
    assert before[-1].label and before[-1].confidence > 0.9

    attach_arrays(
        base_model_path, fit_regions(model, simulate_people(model, 8)).get_stored_arrays()
    )
    assert compute_known_fraction(Model.load(base_model_path), unseen_windows) > 0.9
    assert compute_known_fraction(Model.load(base_model_path), unseen_windows * 3) == 0
    after = Recognizer(base_model_path).push(far)
    assert {prediction.label for prediction in after} == {None}
    np.testing.assert_array_equal([p.scores for p in after], [p.scores for p in before])
    assert Recognizer(base_model_path).classify(path, rate=10).label is None


def test_well_separated_classes_have_larger_regions(base_model_path):
    model = Model.load(base_model_path)
    windows = simulate_people(model, 8)
    model.regions = fit_regions(model, windows)
    assert compute_known_fraction(model, windows.x + 0.7 * windows.x.std(axis=0)) > 0.9


def test_class_with_insufficient_data_has_unbounded_region(base_model_path):
    model = Model.load(base_model_path)
    assert fit_regions(model, simulate_people(model, 2)) is None
    windows = simulate_people(model, 8)
    assert fit_regions(model, replace(windows, y=None)) is None
    model.regions = fit_regions(
        model, windows.select_windows((windows.y > 0) | (windows.people == 0))
    )
    assert compute_known_fraction(model, windows.x[windows.y == 0] * 3) == 1
    assert compute_known_fraction(model, windows.x[windows.y == 1] * 3) == 0


@pytest.mark.parametrize("name", [path.stem for path in sorted(BUNDLED.glob("*.tflite"))])
def test_bundled_models_have_bounded_region_for_every_class(name):
    assert Model.load(name).regions.limits.max() < 1e6


def test_pocket_model_rejects_synthetic_rotation_and_labels_real_motion(shared):
    angle = np.arange(400) / 20 * np.pi
    spinning = 9.81 * np.column_stack([np.sin(angle), np.cos(angle), 0 * angle])
    assert {prediction.label for prediction in Recognizer("pocket").push(spinning)} == {None}
    model = Model.load("pocket")
    windows = load_windows(shared / "sensor/wisdm_v1.1", model.spec, limit=300)
    assert compute_known_fraction(model, windows.x) > 0.9


def test_convert_stores_regions_when_its_data_has_labels(base_model_path, tmp_path):
    import keras

    from edge_har_convert import convert

    linear = Model.load(base_model_path)
    network = keras.Sequential([keras.Input((8, 3)), keras.layers.Flatten(), keras.layers.Dense(3)])
    network.set_weights([np.random.default_rng(0).normal(size=(3, 24)).T, np.zeros(3)])
    windows, output = simulate_people(linear, 8), tmp_path / "out.tflite"
    convert(network, output, spec=linear.spec, data=windows, precision="int8")
    assert compute_known_fraction(Model.load(output), simulate_people(linear, 20, seed=1).x) > 0.9
    assert compute_known_fraction(Model.load(output), windows.x * 3) < 0.5
    convert(network, output, spec=linear.spec, data=replace(windows, y=None), precision="float32")
    assert Model.load(output).regions is None
