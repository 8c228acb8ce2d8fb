"""Compare the bundled models' scores across CPUs: `save FILE` on one, `compare FILE` on ARM."""

import platform
import sys

import numpy as np

from edge_har import Recognizer
from edge_har.model import BUNDLED
from edge_har.spec import MotionInput, Spec
from firmware_bridge.wearer import MOVEMENTS, Wearer

RATE = 45.0  # differs from every model's rate, so the resampler runs
TOLERANCE = 0.02  # int8 kernels round differently on ARM, by a step or so in each layer
STANDING = [(10, 50), (8, 52), (8, 48), (9, 55), (9, 45), (22, 60), (22, 40), (36, 64), (36, 36)]
STANDING += [(49, 65), (49, 35), (52, 56), (52, 44), (73, 57), (73, 43), (94, 57), (94, 43)]


def generate_input(spec: Spec) -> np.ndarray:
    """Return the simulated wearer followed by curls, or a skeleton that swings and rotates."""
    if isinstance(spec.input, MotionInput):
        angles = 1.2 * np.cos(2.5 * np.arange(20 * RATE) / RATE)  # a forearm during curls
        curls = 9.81 * np.column_stack([np.sin(angles), np.cos(angles), 0.1 * angles])
        bouts = [Wearer(RATE).bout(n) for n in range(len(MOVEMENTS))]
        readings = np.concatenate([*bouts, curls, curls[:, ::-1]])
        channels = spec.input.channels
        scales = [1 / 9.81 if channel.unit == "g" else 1 for channel in channels]
        return readings[:, np.arange(len(channels)) % 3] * scales
    seconds = np.arange(30 * RATE)[:, None, None] / RATE
    reach = np.random.default_rng(0).normal(0, 6, (17, 2)) * np.cos(seconds / 5)
    upright = (STANDING + np.sin(4 * seconds) * reach - 50) @ np.array([[1], [1j]])
    joints = 100 + 100j + upright * np.exp(1j * np.pi * (seconds / 30) ** 2)
    return np.concatenate([joints.real, joints.imag, np.full(joints.shape, 0.7)], axis=-1)


def compute_scores(recognizer: Recognizer, values: np.ndarray) -> np.ndarray:
    return np.array([p.scores for p in recognizer.push(values, np.arange(len(values)) / RATE)])


def count_events(recognizer: Recognizer, values: np.ndarray) -> int:
    recognizer.reset()
    return len(recognizer.push_events(values, np.arange(len(values)) / RATE) + recognizer.finish())


def save_results(path: str, models: dict[str, Recognizer]) -> None:
    arrays = {}
    for name, recognizer in models.items():
        arrays[f"{name} input"] = values = generate_input(recognizer.spec)
        arrays[name] = compute_scores(recognizer, values)
        arrays[f"{name} events"] = count_events(recognizer, values)
    np.savez(path, **arrays)


def compare_results(path: str, models: dict[str, Recognizer]) -> None:
    assert platform.machine() == "aarch64" and np.__version__.startswith("1.")
    saved = np.load(path)
    assert len(saved.files) == 3 * len(models) > 0, "a bundled model was left out of the install"
    for name, recognizer in models.items():
        expected, found = saved[name], compute_scores(recognizer, saved[f"{name} input"])
        assert found.shape == expected.shape, f"{name} gives another number of predictions"
        assert np.ptp(expected, axis=0).max() > 5 * TOLERANCE, f"the input does not move {name}"
        difference = np.abs(found - expected).max()
        same = np.sum(found.argmax(axis=1) == expected.argmax(axis=1))
        events = count_events(recognizer, saved[f"{name} input"]), int(saved[f"{name} events"])
        print(
            f"{name} on aarch64 with numpy {np.__version__}: {same} of {len(found)} labels are "
            f"the same, and scores are within {difference:.1e}; {events[0]} events for {events[1]}"
        )
        assert difference <= TOLERANCE
        assert abs(events[0] - events[1]) <= 2  # a borderline bout or repetition may differ


if __name__ == "__main__":
    action, file = sys.argv[1:]
    bundled = {model.stem: Recognizer(model) for model in sorted(BUNDLED.glob("*.tflite"))}
    {"save": save_results, "compare": compare_results}[action](file, bundled)
