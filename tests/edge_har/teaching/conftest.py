import numpy as np
import pytest

from edge_har.spec import Channel, MotionInput, Spec
from tests.models import write_tiny_model

FEATURES = MotionInput(tuple(Channel(f"f{n}", "raw") for n in range(3)))
SPEC = Spec(FEATURES, ("Old One", "b", "c"), window=8, hop=2, rate=10)


@pytest.fixture
def base_model_path(tmp_path):
    """Return the path of a linear model whose embedding equals its input window."""
    return write_tiny_model(tmp_path / "base.tflite", SPEC)


@pytest.fixture
def make_samples():
    """Return a function that generates noisy samples around a constant level."""
    random = np.random.default_rng(0)
    return lambda level, count=200, noise=0.1: random.normal(level, noise, (count, 3)).astype("f4")


@pytest.fixture
def write_dataset(tmp_path, make_samples):
    """Return a function that writes a data set with one class directory per keyword argument."""

    def write_recordings(name, count=200, **levels):
        for label, level in levels.items():
            (tmp_path / name / label).mkdir(parents=True)
            table = np.column_stack([np.arange(count) / SPEC.rate, make_samples(level, count)])
            path = tmp_path / name / label / "take.csv"
            np.savetxt(path, table, "%.4f", ",", header="time (s),f0,f1,f2", comments="")
        return tmp_path / name

    return write_recordings
