import json
import logging
import shutil
from dataclasses import replace
from itertools import islice

import keras
import numpy as np
import optuna
import pytest

from edge_har import EdgeHarError, Recognizer, progress, teach
from edge_har.datasets import Windows, load_dataset, load_windows, open_clip
from edge_har.evaluation import evaluate
from edge_har.frontends import create_front_end
from edge_har.model import BUNDLED
from edge_har_convert import load_model
from edge_har_train import RECIPES, train
from edge_har_train.batches import compute_class_weights, iterate_batches
from edge_har_train.optimizers import Muon
from edge_har_train.search import search_settings
from edge_har_train.splits import plan_splits
from firmware_bridge.simulator import SimulatedBoard

FAST_OPTIONS = {"settings": {"epochs": 3}, "precision": "float32"}


def load_weights(path):
    return [layer.get_weights() for layer in load_model(path).layers if layer.weights]


def are_arrays_equal(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def test_wisdm_lstm_classifies_holdout_subject_over_serial_port(cli, shared, tmp_path):
    data = tmp_path / "phone"
    data.mkdir()
    *training_paths, test_path = sorted((shared / "sensor/wisdm2019/phone").iterdir())[:7]
    for path in (*training_paths, test_path):
        shutil.copy(path, data)
    person = test_path.name.split("_")[1]
    flags = f"--epochs 4 --set batch_size=32 --set training_hop=100 --test-people {person}".split()
    flags += ["--classes", "jogging,sitting", "--precision", "float32", "--json"]
    output = json.loads(cli("train", "wisdm-lstm", data, "-o", tmp_path / "m", *flags).stdout)
    assert list(output["per_person"]) == [person]

    recognizer = Recognizer(tmp_path / "m.tflite")
    spec, model = recognizer.spec, load_model(tmp_path / "m.keras")
    assert "lanes" in spec.report["layers"].values()
    clips = {clip.label: clip for clip in load_dataset(test_path)}
    with open_clip(clips["jogging"], spec) as source:
        values, times = (np.concatenate(part) for part in list(zip(*source, strict=True))[:2])
    for label in ("jogging", "sitting"):
        samples = values[times >= (clips[label].start or 0)][200:1000].round(2)
        with SimulatedBoard(samples, rate=20, real_time=False) as board:
            run = recognizer.run(board.port, rate=20, units="m/s2")
            predictions = list(islice(run, 30))
        ((steps, *_),) = create_front_end(spec).process(samples, np.arange(len(samples)) / 20)
        windows = np.array([steps[20 * k : 20 * k + 200] for k in range(30)])
        expected = model((windows - spec.input.mean) / spec.input.std)
        np.testing.assert_allclose([p.scores for p in predictions], expected, atol=1e-4)
        assert np.mean([spec.labels[p.scores.argmax()] == label for p in predictions]) > 0.8


def interrupt_after_one_epoch(tasks):
    if any(task.what == "epochs" and task.done for task in tasks):
        raise KeyboardInterrupt


def test_interrupted_run_resumes_to_identical_weights(people, tmp_path, caplog):
    options = FAST_OPTIONS | {"settings": {"epochs": 3, "muon": True, "mixup": 0.2}}
    uninterrupted = train("pocket", people, tmp_path / "uninterrupted", **options)
    caplog.set_level(logging.INFO, "edge_har_train")
    token = progress.display.set(interrupt_after_one_epoch)
    try:
        with pytest.raises(KeyboardInterrupt):
            train("pocket", people, tmp_path / "resumed", **options)
    finally:
        progress.display.reset(token)
    resumed = train("pocket", people, tmp_path / "resumed", **options)
    assert "resuming after epoch 1" in caplog.text
    assert all(
        map(
            are_arrays_equal,
            load_weights(uninterrupted.files.keras),
            load_weights(resumed.files.keras),
        )
    )
    assert sorted(path.suffix for path in tmp_path.glob("resumed*")) == [
        ".html",
        ".keras",
        ".tflite",
    ]
    # Evaluation finds the person who was held out.
    evaluation = evaluate(resumed.files.tflite, people)
    np.testing.assert_array_equal(evaluation.scores, resumed.evaluation.scores)


def test_folds_evaluate_each_person_once_and_final_model_uses_all_data(people, tmp_path):
    result = train("wisdm-cnn", people, tmp_path / "m", folds=2, settings={"epochs": 3})
    assert np.unique(result.evaluation.groups, return_counts=True)[1].tolist() == [64] * 5
    assert result.evaluation.accuracy > 0.9
    assert "trained on 5 of them" in evaluate(result.files.tflite, people).protocol


def test_training_and_test_people_are_disjoint(people):
    clips = load_dataset(people)
    windows = load_windows(clips, RECIPES["pocket"].make_spec(("a", "b")))
    for options in ({}, {"folds": 3}, {"test_people": ["p1", "p2"]}):
        for training, test in plan_splits(windows, clips, **options):
            assert len(training) + len(test) == len(windows)
            assert set(windows.people[training]).isdisjoint(windows.people[test])


def test_transfer_retrains_only_the_last_layers_for_new_classes(people, tmp_path):
    options = {"settings": {"epochs": 30}, "precision": "float32", "last_layers": 2}
    result = train("pocket", people, tmp_path / "m", start="pocket", **options)
    assert result.evaluation.labels == ("fast", "slow")
    assert result.evaluation.accuracy > 0.9
    pairs = zip(
        load_weights(BUNDLED / "pocket.keras"), load_weights(result.files.keras), strict=True
    )
    assert [are_arrays_equal(*pair) for pair in pairs].count(False) == 2


def test_search_converges_and_resumes_from_storage(tmp_path):
    learning_rates, url = [], f"sqlite:///{tmp_path}/search.db"

    def score_recipe(recipe):
        learning_rates.append(recipe.learning_rate)
        return -((np.log10(recipe.learning_rate) + 2.7) ** 2)

    for trials in (6, 14):
        best = search_settings(RECIPES["wisdm-cnn"], score_recipe, trials, name="job", storage=url)
    assert len(learning_rates) == len(set(learning_rates)) == 14
    errors = np.abs(np.log10(learning_rates) + 2.7)
    assert np.median(errors[-5:]) < 0.15  # random search has a median error of 0.5
    assert best.learning_rate == learning_rates[errors.argmin()]


def test_training_uses_best_trial_settings(people, tmp_path):
    url = f"sqlite:///{tmp_path}/search.db"
    result = train("wisdm-cnn", people, tmp_path / "m", search=2, storage=url, **FAST_OPTIONS)
    found = optuna.load_study(study_name=None, storage=url).best_trial.user_attrs["settings"]
    assert found.items() <= result.settings.items()


def test_class_weights_equalize_total_weight_per_class():
    y = np.array([0, 0, 0, 1])
    np.testing.assert_allclose(np.bincount(y, compute_class_weights(y, 2, 1)[y]), [2, 2], rtol=1e-6)


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("lstm", {}, "no recipe lstm"),
        ("pocket", {"settings": {"epoch": 1}}, "no setting epoch; it has .*epochs"),
        ("pocket", {"settings": {"epochs": "many"}}, "epochs takes a value such as"),
        ("pocket", {"settings": {"learning_rate": "nan"}}, "learning_rate must be between"),
        ("pocket", {"settings": {"window": 24}}, "cannot build the network"),
        ("pocket", {"classes": ["slow", "swim"]}, "no class swim"),
        ("pocket", {"classes": ["slow"]}, "at least two classes"),
        ("pocket", {"test_people": ["p0", "p1", "p2", "p3", "p4"]}, "every recording of fast"),
        ("pocket", {"folds": 2, "search": 2}, "search first"),
        ("pocket", {"search": 2, "storage": "nonsense"}, "cannot open the search's storage"),
        ("workout", {"start": "pocket"}, "takes motion input, not pose"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(people, tmp_path, recipe, options, message):
    with pytest.raises(EdgeHarError, match=message):
        train(recipe, people, tmp_path / "m", **options)
    assert not list(tmp_path.glob("m*"))


def test_training_does_not_overwrite_unrelated_files(people, tmp_path):
    (tmp_path / "m.html").write_text("my own page")
    with pytest.raises(EdgeHarError, match="did not write"):
        train("pocket", people, tmp_path / "m.tflite")
    start = shutil.copy(BUNDLED / "pocket.keras", tmp_path)
    with pytest.raises(EdgeHarError, match="overwrite the input"):
        train("pocket", people, tmp_path / "pocket", start=start)


def test_retraining_overwrites_previous_outputs_but_not_taught_model(people, tmp_path):
    options = {"settings": {"epochs": 1}, "precision": "float32", "no_test": True}
    model = tmp_path / "m.tflite"
    model.write_text("unrelated")
    train("wisdm-cnn", people, model, force=True, **options)
    train("wisdm-cnn", people, model, **options)
    teach(model, people, model, force=True)
    content = model.read_bytes()
    with pytest.raises(EdgeHarError, match=r"m\.tflite exists"):
        train("wisdm-cnn", people, model, **options)
    assert model.read_bytes() == content


def sample_batches(recipe, clips, epochs=20):
    """Concatenate the batches of `epochs` epochs. Each window's values are its clip index."""
    x = np.ones((len(clips), 8, 3), np.float32) * clips[:, None, None]
    windows = Windows(x, clips, ("a", "b"), None, clips, clips)
    rng = np.random.default_rng(0)
    parts = [batch for _ in range(epochs) for batch in iterate_batches(recipe, windows, rng)]
    return map(np.concatenate, zip(*parts, strict=True))


def test_even_clips_samples_clips_uniformly():
    recipe = replace(RECIPES["pocket"], augmentation=False, even_clips=True)
    _, targets, weights = sample_batches(recipe, np.repeat([0, 1], [95, 5]))
    assert targets[:, 1].mean() == pytest.approx(0.5, abs=0.05)
    assert weights.std() < 0.1  # class weights use the resampled counts


def test_mixup_uses_same_weights_for_windows_and_targets():
    recipe = replace(RECIPES["wisdm-cnn"], mixup=0.5)
    x, targets, _ = sample_batches(recipe, np.repeat([0, 1], 50))
    np.testing.assert_allclose(targets[:, 1], x[:, 0, 0], atol=1e-6)
    assert len(np.unique(targets)) > len(targets) / 4  # each window has its own mixup weight


def test_only_outliers_have_uniform_targets():
    x, targets, _ = sample_batches(
        replace(RECIPES["pocket"], augment=None, mixup=0), np.repeat([0, 1], 50)
    )
    noisy = x.std(axis=1).max(axis=1) > 0
    assert 20 < noisy.sum() < 120
    np.testing.assert_array_equal(targets.max(axis=1), np.where(noisy, 0.5, 1))


def test_muon_equalizes_singular_values_of_update():
    kernel = keras.Variable(np.zeros((2, 2, 2), np.float32))
    optimizer = Muon([kernel], 1.0, 0.0)
    gradient = np.float32([[10, 0], [0, 0], [0, 0], [0, -1]]).reshape(2, 2, 2)
    optimizer.apply([keras.ops.array(gradient)], [kernel])
    np.testing.assert_allclose(kernel.numpy(), -0.4 * np.sign(gradient), rtol=0.35)
