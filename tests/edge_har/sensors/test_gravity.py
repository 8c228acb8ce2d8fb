import lzma

import numpy as np
import pytest
from scipy import signal

from edge_har.sensors.gravity import GravityFilter, measure_gravity


def test_filter_matches_scipy_butterworth():
    values = np.random.default_rng(0).normal(size=(6000, 3)).cumsum(axis=0) / 50
    expected = signal.sosfilt(signal.butter(3, 0.3, fs=100, output="sos"), values, axis=0)
    gravity = GravityFilter()(values, np.arange(6000) / 100 + 1.7e9)
    np.testing.assert_allclose(gravity[1500:], expected[1500:], atol=0.005)


def test_filter_has_no_transient_at_start_or_after_gap():
    low_pass, times = GravityFilter(), np.arange(50) / 50
    np.testing.assert_allclose(low_pass(np.tile([1, 2, 3], (50, 1)), times), [[1, 2, 3]] * 50)
    after = low_pass(np.tile([3, 2, 1], (50, 1)), times + 1, gap=True)
    np.testing.assert_allclose(after, [[3, 2, 1]] * 50)


def test_filter_is_chunk_invariant_and_stable_for_irregular_times():
    random = np.random.default_rng(1)
    values = random.normal(size=(3000, 3))
    times = np.cumsum(random.choice([0, 1e-6, 0.02, 5, -1], 3000))
    split_indices, low_pass = np.unique(random.integers(1, 3000, 300)), GravityFilter()
    parts = list(map(low_pass, np.split(values, split_indices), np.split(times, split_indices)))
    expected = GravityFilter()(values, times)
    assert np.abs(expected).max() < 5
    np.testing.assert_allclose(np.concatenate(parts), expected, atol=1e-8)


def test_unit_is_inferred_from_one_second_at_rest():
    chunks = ((np.array([[0, 6, 7.7]]), np.array([n / 50])) for n in range(1000))
    assert measure_gravity(chunks).unit == "m/s2"
    assert len(list(chunks)) > 945


@pytest.mark.parametrize(("unit", "scale"), [("g", 1 / 9.81), ("mg", 1000 / 9.81), ("m/s2", 1)])
def test_unit_inference_returns_no_incorrect_unit_on_wisdm(shared, unit, scale):
    with lzma.open(shared / "sensor/wisdm2019/watch/data_1601_accel_watch.txt.xz", "rt") as lines:
        values = np.loadtxt(lines, delimiter=",", usecols=(3, 4, 5), comments=";") * scale
    starts, times = range(0, len(values) - 200, 400), np.arange(200) / 20
    units = [measure_gravity([(values[start : start + 200], times)]).unit for start in starts]
    assert set(units) <= {unit, None} and units.count(unit) > 0.85 * len(units)


def test_no_unit_is_inferred_without_gravity(shared):
    table = np.genfromtxt(shared / "sensor/wild/physics_toolbox.csv", delimiter=",", skip_header=2)
    for start in range(0, len(table) - 400, 40):
        assert measure_gravity([(table[start:, 4:7], table[start:, 0])]).unit is None
