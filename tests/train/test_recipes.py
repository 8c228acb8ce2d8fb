from dataclasses import replace
from functools import partial

import keras
import numpy as np
import pytest
from keras import layers
from sklearn.datasets import load_sample_image

from edge_har import EdgeHarError, Recognizer
from edge_har.datasets import Windows, load_dataset
from edge_har.evaluation import evaluate
from edge_har.model import BUNDLED, Model, read_spec
from edge_har.vision.skeleton import JOINTS
from edge_har_convert import load_model
from edge_har_convert.scaling import scale_steps
from edge_har_train import RECIPES, augment, stages, train
from edge_har_train.distillation import add_regression_head
from edge_har_train.fitting import fit_model, predict_windows
from edge_har_train.networks import attention, backbones, gwf, resdc
from edge_har_train.training import load_training_windows

SMALL_FRAMES = {"height": 32, "width": 32}


@pytest.fixture(scope="module")
def mobilenet():
    try:
        return backbones.download_weights(backbones.MOBILENET)
    except EdgeHarError as error:
        pytest.skip(str(error))


@pytest.fixture
def videos(shared, tmp_path, monkeypatch):
    pose = shared / "models/pretrained/movenet_single_pose_lightning_ptq.tflite"
    monkeypatch.setenv("EDGE_HAR_POSE_MODEL", str(pose))
    rows = [
        f"{shared}/video/weizmann/{label}/{person}_{label}.mp4,{label},{person}"
        for label in ("bend", "jack")
        for person in ("p1", "p2")
    ]
    (tmp_path / "videos.csv").write_text("\n".join(["path,label,person", *rows]))
    return tmp_path / "videos.csv"


def test_parameter_counts_match_papers():
    classifier = 257 * 6
    assert gwf.build_gwf_3dcnn(6).count_params() - classifier == 1_437_712
    assert gwf.build_gwf_3dcnn(6, 64, 48).count_params() - classifier == 4_485_136
    assert resdc.build_resdc_gru(11).count_params() // 1000 == 405
    assert round(attention.build_attention_rb(51).count_params() / 1e6, 1) == pytest.approx(
        11.2, abs=0.11
    )


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("wisdm-cnn-lstm", {}),
        ("wrist", {"window": 128}),
        ("workout", {}),
        ("skeleton-lstm", {}),
        ("resdc-gru", {"window": 4}),
        ("gwf-3dcnn", {**SMALL_FRAMES, "merge": 3, "head_epochs": 1}),
        (
            "attention-rb",
            {**SMALL_FRAMES, "blocks": 2, "classifier": "bilayered", "head_epochs": 1},
        ),
    ],
)
def test_recipe_trains_converts_and_writes_report(request, tmp_path, recipe, settings):
    data = request.getfixturevalue("people" if RECIPES[recipe].input.kind == "motion" else "videos")
    result = train(
        recipe, data, tmp_path / "m", settings={"epochs": 1, **settings}, precision="float32"
    )
    assert read_spec(result.files.keras) == read_spec(result.files.tflite)
    assert len(result.evaluation.per_person) == 1
    assert "Feature maps" in result.files.report.read_text()


def test_distillation_trains_features_to_predict_pose(videos):
    settings = {"spread": False, "window": 2, "training_hop": 2, "epochs": 8}
    recipe = RECIPES["resdc-gru"].with_settings(
        settings | {"distillation": 3, "learning_rate": 0.002}
    )
    windows = load_training_windows(recipe, load_dataset(videos))
    targets = windows.regression_targets
    assert targets.shape == (len(windows), 2, 21)
    assert (targets[..., 0] < targets[..., 6]).mean() > 0.9  # the ears are above the ankles

    student = add_regression_head(recipe.build_models(2)[0], targets.shape)
    scale_input = partial(scale_steps, recipe.make_spec(windows.classes))

    def measure_error():
        regression = predict_windows(student, scale_input, windows.x)[:, 2:]
        return np.abs(regression - targets.reshape(len(windows), -1)).mean()

    initial_error = measure_error()
    fit_model(student, recipe, windows, scale_input)
    assert measure_error() < 0.6 * initial_error


def test_second_stage_is_augmented_and_does_not_change_first_stage():
    def build_network(class_count):
        stack = [layers.Flatten(), layers.Dense(4, name="features")]
        return keras.Sequential([keras.Input((80, 3)), *stack, layers.Dense(2, "softmax")])

    def record_batch(x, rng):
        batch_sizes.append(len(x))
        return x

    y, batch_sizes = np.arange(8) % 2, []
    x = np.random.default_rng(0).normal(size=(8, 80, 3)).astype("f4")
    recipe = replace(RECIPES["wisdm-cnn"], network=build_network, augment=record_batch, epochs=1)
    kernels = []
    for head in (None, attention.build_small_classifier):
        windows = Windows(x, y, ("a", "b"), None, y, y)
        model = stages.train_windows(replace(recipe, head=head, head_epochs=2), windows).model
        kernels.append(model.get_layer("features").get_weights()[0])
    assert batch_sizes == [8] * 4
    np.testing.assert_array_equal(*kernels)


def test_frozen_features_are_computed_once(videos, mobilenet, tmp_path, monkeypatch):
    settings = {**SMALL_FRAMES, "backbone": backbones.MOBILENET, "epochs": 2, "window": 4}
    settings |= {"motion": True, "limbs": True}
    first = train("cnn-lstm", videos, tmp_path / "m", settings=settings, precision="float32")
    monkeypatch.setattr(stages, "predict_windows", lambda *_: pytest.fail("cache miss"))
    second = train("cnn-lstm", videos, tmp_path / "m", settings=settings, precision="float32")
    np.testing.assert_array_equal(first.evaluation.scores, second.evaluation.scores)


@pytest.mark.parametrize("name", [backbones.MOBILENET, backbones.MOBILENET_LARGE])
@pytest.mark.usefixtures("mobilenet")
def test_mobilenet_classifies_imagenet_image(name):
    mobilenet = backbones.download_weights(name)
    image = load_sample_image("china.jpg")[None, :426:2, :426:2] / 255
    maps = backbones.build_backbone(name, 213, 213)(image).numpy()
    x = (
        mobilenet["conv_head.weight"][..., 0, 0] @ maps.mean((0, 1, 2))
        + mobilenet["conv_head.bias"]
    )
    logits = mobilenet["classifier.weight"] @ (x * np.clip(x / 6 + 0.5, 0, 1))
    bell_cote, castle, monastery, palace, stupa = 442, 483, 663, 698, 832
    assert logits.argmax() in (bell_cote, castle, monastery, palace, stupa)


def test_pose_mirroring_swaps_left_and_right_joints_in_majority_of_cases():
    poses = np.zeros((400, 8, 18, 3), np.float32)
    poses[:, :, :17, 2] = 1
    poses[:, :, JOINTS.index("left_wrist"), 1] = 4
    augmented = augment.augment_poses(poses.reshape(400, 8, -1), np.random.default_rng(0))
    left, right = (
        augmented[:, 0, 3 * JOINTS.index(f"{side}_wrist") + 1] for side in ("left", "right")
    )
    fractions = np.mean([left > 2, right < -2, left < -2, right > 2], axis=1)
    np.testing.assert_allclose(fractions, [0.35, 0.35, 0.15, 0.15], atol=0.06)


def test_pose_augmentation_preserves_mean_speed_and_empty_frames():
    poses = np.zeros((400, 12, 18, 3), np.float32)
    poses[200:, :, :17, 2], poses[200:, :, 17, 0] = 1, 0.2
    augmented = augment.augment_poses(poses.reshape(400, 12, -1), np.random.default_rng(0))
    assert not augmented[:200].any()
    assert np.abs(augmented[200:, 3:9, 51]).mean() == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize("name", ["pocket", "pocket-tiny", "wrist", "gym", "workout"])
def test_bundled_model_meets_size_limit_is_streaming_and_matches_recipe(name):
    spec = Model.load(name).spec
    assert (BUNDLED / f"{name}.tflite").stat().st_size < 300_000
    assert spec == read_spec(BUNDLED / f"{name}.keras")
    assert replace(spec, rest=()) == RECIPES[name].make_spec(spec.labels)
    network, _ = RECIPES[name].build_models(len(spec.labels))
    assert network.count_params() == load_model(BUNDLED / f"{name}.keras").count_params()
    assert {mode for layer, mode in spec.report["layers"].items() if "conv" in layer} == {"streams"}
    card = (BUNDLED / f"{name}.md").read_text()
    assert all(label in card for label in spec.labels)


@pytest.mark.parametrize(
    ("name", "axis_signs"),
    [
        ("pocket", (-1, -1, 1)),
        ("pocket", (-1, 1, -1)),
        ("pocket-tiny", (-1, -1, 1)),
        ("wrist", (-1, 1, 1)),
        ("wrist", (-1, -1, 1)),
        ("gym", (-1, 1, 1)),
        ("gym", (1, -1, 1)),
    ],
)
def test_scores_are_invariant_to_axis_signs(shared, name, axis_signs):
    model = Model.load(name)
    with np.load(min((shared / "sensor/wisdm_v1.1").glob("*.npz"))) as data:
        windows = np.resize(data["x"], (20, model.spec.window, 3))
    for window in windows:
        np.testing.assert_allclose(
            model.score_window(window * axis_signs), model.score_window(window), atol=1e-3
        )


def test_pocket_generalizes_to_another_dataset(shared):
    recording = min((shared / "sensor/wisdm2019/phone").iterdir())
    result = evaluate("pocket", recording)
    assert result.per_class["Jogging"].recall > 0.9
    assert result.per_class["Standing"].recall > 0.9


@pytest.mark.parametrize("name", ["pocket", "wrist", "gym"])
@pytest.mark.parametrize("gravity", [(0, 9.8, 0), (0, 0, 9.8)])
@pytest.mark.parametrize("noise_std", [1, 3, 8])
def test_white_noise_has_no_label(name, gravity, noise_std):
    predictions = Recognizer(name).push(
        np.random.default_rng(0).normal(gravity, noise_std, (999, 3))
    )
    assert {prediction.label for prediction in predictions} == {None}
