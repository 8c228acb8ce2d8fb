import importlib.util

import numpy as np
import pytest

from benchmarks.cortex_m import DRIVER, STRICT, read_predictions, run_command
from edge_har.datasets import load_windows
from edge_har.model import Model
from edge_har_convert.export import export
from tests.conftest import skip_unless_ci

SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def run_python_model(model, samples):
    loaded = Model.load(model)
    ends, scores, distances = zip(*loaded.feed(np.asarray(samples, np.float32)), strict=True)
    best, labels = np.argmax(scores, axis=1), np.array(loaded.spec.labels)
    sure = (np.array(distances) <= 1) & ~np.isin(labels[best], loaded.spec.rest)
    return list(ends), np.where(sure, best, -1), np.array(scores)


@pytest.fixture
def run_c_model(tool, tmp_path):
    """Return a function that exports a model, builds it with sanitizers, and runs it."""

    def run_model(model, samples):
        export(model, tmp_path, name="model")
        np.asarray(samples, np.float32).tofile(tmp_path / "samples")
        run_command(
            tmp_path, tool("gcc"), *STRICT, *SANITIZERS, "src/model.c", DRIVER, "-o", "program"
        )
        run_command(tmp_path, tmp_path / "program")
        return read_predictions(tmp_path, Model.load(model).spec)

    return run_model


@pytest.fixture
def assert_c_matches_python(run_c_model):
    def assert_predictions_match(model, samples, tolerance=1e-4):
        ends, labels, scores = run_c_model(model, samples)
        expected_ends, expected_labels, expected_scores = run_python_model(model, samples)
        assert ends == expected_ends
        assert np.ptp(expected_scores, axis=0).max() > 10 * tolerance, "the scores are constant"
        np.testing.assert_allclose(scores, expected_scores, atol=tolerance)
        assert np.mean(labels == expected_labels) > 0.98
        return labels

    return assert_predictions_match


@pytest.fixture(scope="session")
def hapt_samples(shared):
    """Return 180 s of HAPT waist accelerometer samples (lying, walking, stairs) in g at 25 Hz."""
    return np.loadtxt(shared / "sensor/hapt/acc_exp01_user01.txt.xz")[5000:14000:2]


@pytest.fixture(scope="session")
def wisdm_samples(shared):
    """Return concatenated windows of every WISDM activity, in m/s² at 20 Hz."""
    windows = load_windows(shared / "sensor/wisdm_v1.1", Model.load("pocket").spec, limit=24)
    return windows.x.reshape(-1, 3)


@pytest.fixture(scope="session")
def require_tflite_micro():
    if not importlib.util.find_spec("tflite_micro"):
        skip_unless_ci("tflite-micro is not installed")
