import numpy as np
import pytest

from edge_har.frontends import Steps
from edge_har.runtime.pacing import Pacer
from edge_har.spec import FrameInput, Spec

SPEC = Spec(FrameInput(8, 8), ("a", "b"), window=10, hop=1, rate=10)


@pytest.mark.parametrize(
    ("cost", "expected", "faults"),
    [(0.001, [0, 1, 2], None), (0.07, [0, 1, 2], None), (0.3, [2], ["too_slow"])],
)
def test_pacer_skips_steps_only_if_the_model_is_too_slow(monkeypatch, cost, expected, faults):
    clock = iter([0, 0] * 9 + [0, cost, cost])
    monkeypatch.setattr("edge_har.runtime.pacing.perf_counter", lambda: next(clock))
    pacer = Pacer(SPEC)
    for _ in range(10):  # steps cost nothing until the window is full
        pacer.limit_steps([Steps(np.zeros(1), np.zeros(1))])
        pacer.record_inference(False)
    [steps] = pacer.limit_steps([Steps(np.arange(3), np.arange(3.0))])
    assert steps.values.tolist() == steps.times.tolist() == expected
    assert steps.faults == faults


def test_gap_restarts_the_window_only_once_between_predictions():
    pacer, gaps = Pacer(SPEC), []
    for has_predicted in (True, False, False, True, False):
        gaps.append(pacer.limit_steps([Steps(np.zeros(1), np.zeros(1), gap=True)])[0].gap)
        pacer.record_inference(has_predicted)
    assert gaps == [False, True, False, False, True]
