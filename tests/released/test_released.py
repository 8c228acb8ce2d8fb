"""Compatibility with files that a release wrote. They must never be regenerated."""

from pathlib import Path

import numpy as np

from edge_har import Recognizer
from edge_har.datasets import load_dataset

HERE = Path(__file__).parent


def test_taught_format_1_model_reproduces_its_released_scores():
    (clip,) = load_dataset(HERE / "recordings")
    assert (clip.label, clip.person) == ("walk", "ann")
    recognizer = Recognizer(HERE / "format-1.tflite")
    *_, last = recognizer.run(clip.path)
    assert recognizer.labels == ["rest", "walk", "jog"]
    assert recognizer.health.received == 125
    np.testing.assert_allclose([last.time, *last.scores], [2.3, 0.025, 0.743, 0.233], atol=0.005)
