"""The arrays of released model files are loaded, under the names defined by the file format."""

from pathlib import Path

import numpy as np
import pytest

from edge_har.model import Model
from edge_har.model.file import read_arrays
from edge_har.teaching.examples import Examples

HERE = Path(__file__).parent


def assert_same_arrays(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array)


@pytest.mark.parametrize("name", ["pocket", "pocket-tiny", "wrist", "workout"])
def test_released_bundled_model_loads_its_regions(name):
    path = HERE / "0.2.0" / f"{name}.tflite"
    model, stored = Model.load(path), read_arrays(path)
    assert_same_arrays(model.regions.get_stored_arrays(), stored)
    np.testing.assert_array_equal(model.regions.centres, stored["regions.centres"])


def test_released_taught_model_loads_its_head_regions_and_examples():
    path = HERE / "format-1.tflite"
    model, stored = Model.load(path), read_arrays(path)
    examples = Examples.from_stored_arrays(stored, model.sizes)
    assert_same_arrays(
        model.head.get_stored_arrays()
        | model.regions.get_stored_arrays()
        | examples.get_stored_arrays(),
        stored,
    )
    np.testing.assert_array_equal(model.head.carry, stored["head.carry"])
