"""Multi-label and regression models in the runtime, its outputs and its tools."""

import json

import numpy as np
import pytest

from edge_har import EdgeHarError, Recognizer, teach
from edge_har.evaluation import evaluate
from edge_har.outputs.terminal import TerminalView
from edge_har_convert.export import export
from tests.models import write_constant_model


@pytest.fixture
def recording(tmp_path):
    rows = np.column_stack([np.arange(60) / 20, np.random.default_rng(0).normal(size=(60, 3))])
    np.savetxt(path := tmp_path / "r.csv", rows, "%.4f", ",", header="time,x,y,z", comments="")
    return path


CASES = [
    ("regression", [2.5, -4.0, 0.0], {"label": None}, "2.5  -4  0"),
    ("regression", [0.0], {"label": None}, "0  at"),
    ("multilabel", [0.75, 0.25, 1.0], {"label": "c", "labels": ["c", "a"]}, "c, a"),
    ("multilabel", [0.0], {"label": None, "labels": []}, "no active label"),
]


@pytest.mark.parametrize(("task", "scores", "fields", "headline"), CASES)
def test_prediction_has_task_fields(task, scores, fields, headline, recording, tmp_path, capsys):
    recognizer = Recognizer(write_constant_model(tmp_path / "m.tflite", task, scores))
    predictions = [*recognizer.run(recording, [TerminalView()]), recognizer.classify(recording)]
    assert len(predictions) > 2
    for prediction in predictions:
        assert prediction.to_dict().items() >= (fields | {"task": task, "scores": scores}).items()
    assert headline in capsys.readouterr().out


def test_run_prints_predictions_and_no_events(cli, recording, tmp_path):
    model = write_constant_model(tmp_path / "m.tflite", "multilabel", [1.0, 0.0])
    lines = [json.loads(line) for line in cli("run", model, recording).stdout.splitlines()]
    assert lines and all(line["labels"] == ["a"] for line in lines)


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_single_label_operations_are_rejected(task, recording, tmp_path):
    model = write_constant_model(tmp_path / "m.tflite", task, [1.0, 0.0])
    operations = {
        "events": lambda: list(Recognizer(model).events(recording)),
        "push_events": lambda: Recognizer(model).push_events(np.ones((20, 3))),
        "eval": lambda: evaluate(model, tmp_path),
        "teach": lambda: teach(model, tmp_path, tmp_path / "taught.tflite"),
        "export": lambda: export(model, tmp_path / "c"),
    }
    for name, operation in operations.items():
        with pytest.raises(EdgeHarError, match=f"^{name} needs .*task is {task}"):
            operation()
