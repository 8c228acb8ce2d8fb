import tracemalloc

import cv2
import keras
import numpy as np
import pytest

from edge_har.datasets import load_windows
from edge_har_train import RECIPES, augment
from edge_har_train.backend import fold_time_into_batch
from edge_har_train.networks.resdc import build_resdc_gru

SPEC = RECIPES["cnn-lstm"].with_settings({"window": 4}).make_spec(("a", "b"))


@pytest.fixture
def clips(tmp_path):
    """Return a directory of 24 videos, each of 10 random frames at 5 Hz."""
    rng = np.random.default_rng(0)
    for index in range(24):
        path = tmp_path / "videos" / "ab"[index % 2] / f"{index}.avi"
        path.parent.mkdir(parents=True, exist_ok=True)
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 5, (32, 32))
        for frame in rng.integers(256, size=(10, 32, 32, 3), dtype=np.uint8):
            writer.write(frame)
        writer.release()
    return tmp_path / "videos"


def test_windows_on_disk_equal_windows_in_memory(clips):
    expected, actual = (load_windows(clips, SPEC, hop=3, on_disk=flag) for flag in (False, True))
    np.testing.assert_array_equal(np.asarray(actual.x), expected.x)
    np.testing.assert_array_equal(actual.split()[1].x[2], expected.split()[1].x[2])


def test_disk_backed_windows_limit_memory_to_one_clip(clips, tmp_path):
    tracemalloc.start()
    try:
        training, _ = load_windows(clips, SPEC, on_disk=True).split()
        np.asarray(training.x[np.arange(4)])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < training.x.size / 8
    assert not list((tmp_path / "cache" / "edge-har").iterdir())


def test_folding_time_into_batch_preserves_outputs():
    model = build_resdc_gru(3, window=3)
    x = np.random.default_rng(0).random((2, 3, 64, 64, 3), np.float32)
    with fold_time_into_batch(model):
        folded = keras.ops.convert_to_numpy(model(x))
    np.testing.assert_allclose(folded, model(x), atol=1e-5)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_frame_augmentation_is_constant_within_a_window(channel_count):
    rng = np.random.default_rng(0)
    frame = rng.integers(256, size=(16, 12, channel_count), dtype=np.uint8)
    x = np.tile(frame, (2, 3, 1, 1, 1))
    np.testing.assert_array_equal(augment.augment_frames(x, rng), x)
    for options in ({"max_shift": 0.3}, {"color_std": 0.3}):
        first, second = augment.augment_frames(x, rng, **options)
        assert (first == first[0]).all()
        assert (first != second).mean() > 0.5
