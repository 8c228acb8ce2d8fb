"""The recipes: eight from the papers, and those of the bundled models."""

from functools import partial

from edge_har.errors import BadValueError
from edge_har.spec import Channel, FrameInput, MotionInput, PoseInput
from edge_har_train import augment, sensor_augment
from edge_har_train.networks import attention, bundled, cnn_lstm, gwf, resdc, tiny, wisdm
from edge_har_train.recipe import Recipe

ACCELEROMETER = MotionInput(tuple(Channel(f"acc_{axis}", "m/s2") for axis in "xyz"))
_make_wisdm_recipe = partial(Recipe, input=ACCELEROMETER, rate=20.0, standardize=True)
_make_bundled_recipe = partial(
    Recipe, batch_size=64, weight_decay=0.05, label_smoothing=0.1, class_weighting=0.5
)
_make_wearable_recipe = partial(
    _make_bundled_recipe,
    learning_rate=0.008,
    weight_decay=0.1,
    muon=True,
    mixup=0.2,
    make_outliers=sensor_augment.make_white_noise,
)

# fmt: off
RECIPES = {
    "wisdm-lstm": _make_wisdm_recipe(
        wisdm.build_wisdm_lstm, window=200, hop=20, training_hop=20,
        epochs=50, batch_size=512, learning_rate=0.0025,
        # Not in the paper: without it, the LSTM overfits each person's phone orientation.
        augment=sensor_augment.augment_orientation,
    ),
    "wisdm-cnn": _make_wisdm_recipe(
        wisdm.build_wisdm_cnn, window=80, hop=40, training_hop=40,
        epochs=10, batch_size=32, learning_rate=0.001,
    ),
    "wisdm-cnn-lstm": _make_wisdm_recipe(
        wisdm.build_wisdm_cnn_lstm, window=128, hop=32, training_hop=64,
        epochs=50, batch_size=64, learning_rate=0.001,
    ),
    "resdc-gru": Recipe(
        resdc.build_resdc_gru, FrameInput(64, 64, spread=True), window=15, hop=1, rate=5.0,
        training_hop=15, epochs=30, batch_size=4, learning_rate=1e-4,
        label_smoothing=0.13, class_weighting=1.0,
        augment=partial(augment.augment_frames, max_zoom=0.15, max_rotation=10, lighting_range=0.3),
    ),
    "attention-rb": Recipe(
        attention.build_attention_rb, FrameInput(64, 64, interpolation="area"), window=1, hop=1,
        rate=3.0, training_hop=1, epochs=100, batch_size=32, learning_rate=0.00036, momentum=0.663,
        head=attention.build_small_classifier, head_epochs=20,
    ),
    "cnn-lstm": Recipe(
        cnn_lstm.build_feature_extractor, FrameInput(224, 224), window=12, hop=1, rate=5.0,
        training_hop=12, epochs=20, batch_size=32, learning_rate=0.001,
        head=cnn_lstm.build_lstm_classifier,
    ),
    "skeleton-lstm": _make_bundled_recipe(
        cnn_lstm.build_skeleton_lstm, PoseInput("chen"), window=30, hop=1, rate=10.0,
        training_hop=4, epochs=24, learning_rate=0.006, even_clips=True,
        # Not in the paper: augmentation, and the mean of the LSTM's outputs.
        augment=augment.augment_angles,
    ),
    "gwf-3dcnn": Recipe(
        gwf.build_gwf_3dcnn,
        FrameInput(54, 34, "grey", "-1..1", spread=True, merge=5, person_crop=True),
        window=20, hop=1, rate=5.0, training_hop=20, epochs=300, batch_size=4, learning_rate=1e-4,
        augment=partial(augment.augment_frames, max_rotation=30, mirror=True),
        head=gwf.build_neighbourhood_lstm,
    ),
    "pocket": _make_wearable_recipe(
        bundled.build_pocket, ACCELEROMETER, window=128, hop=16, rate=20.0,
        training_hop=32, epochs=120, balance=0.7, overhang=0.15,
        augment_calibration=True,
        augment=partial(sensor_augment.augment_thigh, tilt_std=12, yaw_std=45),
    ),
    "pocket-tiny": _make_bundled_recipe(
        tiny.build_pocket_tiny, ACCELEROMETER, window=128, hop=8, rate=20.0,
        training_hop=32, epochs=45, learning_rate=0.02, muon=True,
        balance=0.7, overhang=0.15,
        augment_calibration=True,
        augment=partial(sensor_augment.augment_thigh, tilt_std=8, yaw_std=15),
    ),
    "wrist": _make_wearable_recipe(
        bundled.build_wrist, ACCELEROMETER, window=200, hop=16, rate=20.0,
        training_hop=100, epochs=64,
        augment=partial(sensor_augment.augment_motion, speed_range=0.1, tilt_std=9),
    ),
    "gym": _make_wearable_recipe(
        bundled.build_gym, ACCELEROMETER, window=160, hop=16, rate=20.0,
        training_hop=40, epochs=40, batch_size=128, learning_rate=0.01,
        class_weighting=0.0, balance=0.5, overhang=0.35,
        augment_calibration=True, augment=sensor_augment.augment_exercise,
    ),
    "workout": _make_bundled_recipe(
        bundled.build_workout, PoseInput("moving"), window=24, hop=2, rate=10.0,
        training_hop=2, epochs=16, batch_size=128, learning_rate=0.008, weight_decay=0.1,
        muon=True, even_clips=True, augment=augment.augment_poses,
    ),
}
# fmt: on


def find_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise BadValueError(f"there is no recipe {name}; choose from {', '.join(RECIPES)}")
    return RECIPES[name]
