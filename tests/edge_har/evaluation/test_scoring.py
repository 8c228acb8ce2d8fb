import base64
import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from edge_har import EdgeHarError, Recognizer
from edge_har.datasets import load_dataset
from edge_har.evaluation import TRAINED_ON, Evaluation, compute_fingerprints, evaluate
from edge_har.reports.evaluation import write_evaluation_report
from edge_har.spec import Channel, FrameInput, MotionInput, Spec
from tests.models import write_tiny_model

MOTION = MotionInput(tuple(Channel(f"acc_{axis}", "m/s2") for axis in "xyz"))
SPEC = Spec(MOTION, ("Walk", "Sit"), window=20, hop=5, rate=20)


@pytest.fixture
def recordings(tmp_path):
    random, rows = np.random.default_rng(0), ["path,label,person"]
    for person in ("ann", "bo", "cy"):
        for label in ("sit", "walk"):
            (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
            table = np.c_[np.arange(100) / 20, random.normal((0, 0, 9.8), 1, (100, 3))]
            path = tmp_path / "data" / label / f"{person}.csv"
            np.savetxt(path, table, "%.3f", ",", header="time,x,y,z", comments="")
            rows.append(f"data/{label}/{person}.csv,{label},{person}")
    (tmp_path / "people.csv").write_text("\n".join(rows))
    return tmp_path / "people.csv"


def write_model_with_training_metadata(files, path):
    fingerprints = compute_fingerprints([clip for file in files for clip in load_dataset(file)])
    return write_tiny_model(path, replace(SPEC, report={TRAINED_ON: fingerprints}))


def test_scores_match_recognizer_run_output(recordings, tmp_path):
    model = write_tiny_model(tmp_path / "m.tflite", SPEC)
    result = evaluate(model, recordings, people=["bo"])
    for label in ("Sit", "Walk"):
        predictions = Recognizer(model).run(tmp_path / "data" / label.lower() / "bo.csv")
        is_label = result.truth == SPEC.labels.index(label)
        np.testing.assert_allclose(
            result.scores[is_label], [p.scores for p in predictions], atol=1e-6
        )


def test_person_is_excluded_if_any_of_their_recordings_is_training_data(recordings, tmp_path):
    renamed = shutil.copy(tmp_path / "data/sit/ann.csv", tmp_path / "other.csv")
    model = write_model_with_training_metadata([renamed], tmp_path / "m.tflite")
    assert list(evaluate(model, recordings).per_person) == ["bo", "cy"]
    everyone = evaluate(model, recordings, everyone=True)
    assert len(everyone.per_person) == 3
    assert "trained on 1 of them" in everyone.protocol


def test_data_without_people_is_grouped_by_recording(recordings, tmp_path):
    model = write_model_with_training_metadata(
        [tmp_path / "data/sit/ann.csv"], tmp_path / "m.tflite"
    )
    result = evaluate(model, tmp_path / "data")
    assert len(result.per_person) == 5
    assert "whole recordings" in result.protocol


def test_unknown_person_and_unusable_labels_raise_specific_errors(recordings, tmp_path):
    model = write_tiny_model(tmp_path / "m.tflite", SPEC)
    with pytest.raises(EdgeHarError, match="no person dan; it names ann, bo, cy"):
        evaluate(model, recordings, people=["dan"])
    with pytest.raises(EdgeHarError, match="has no labels"):
        evaluate(model, tmp_path / "data/sit/ann.csv")
    other = write_tiny_model(tmp_path / "o.tflite", replace(SPEC, labels=("up", "down")))
    with pytest.raises(EdgeHarError, match="match none"):
        evaluate(other, recordings)


@pytest.mark.parametrize("spread", [False, True])
def test_video_is_scored_by_live_window_and_by_whole_clip(shared, tmp_path, spread):
    labels = ("bend", "jack", "wave1", "wave2")
    spec = Spec(FrameInput(16, 16, spread=spread), labels, window=14, hop=1, rate=5)
    model, data = write_tiny_model(tmp_path / "m.tflite", spec), shared / "video/weizmann"
    result, recognizer = evaluate(model, data, people=["p1"]), Recognizer(model)
    paths = [clip.path for clip in load_dataset(data) if clip.person == "p1"]
    # Only jack is long enough for a window at the live rate.
    live = [p.scores for path in paths if "jack" in path.name for p in recognizer.run(path)]
    np.testing.assert_allclose(result.scores, live, atol=1e-6)
    whole = [recognizer.classify(path).scores for path in paths]
    np.testing.assert_allclose(result.whole_clips.scores, whole, atol=1e-6)


def test_eval_command_prints_json_and_writes_the_report(cli, recordings, tmp_path):
    model, page = write_tiny_model(tmp_path / "m.tflite", SPEC), tmp_path / "report.html"
    printed = json.loads(cli("eval", model, recordings, "--json", "--report", page).stdout)
    assert printed == evaluate(model, recordings).to_dict()
    assert f"{printed['macro_f1']:.1%}" in page.read_text()


def test_report_renders_every_section_and_escapes_labels(tool, tmp_path):
    labels, truth = ("<script>alert(1)</script>", "_$x^$"), np.arange(8) % 2
    result = Evaluation(labels, truth, np.eye(2)[truth], np.repeat(["<b>", "bo"], 4))
    curves = {"network": {"loss": [2, 1], "accuracy": [0.5, 1]}}
    maps = {"signal": np.ones((9, 4)), "image": np.ones((5, 5, 3))}
    write_evaluation_report(result, page := tmp_path / "report.html", "m", curves, maps)
    command = [
        tool("chromium"),
        "--headless",
        "--no-sandbox",
        f"--user-data-dir={tmp_path}/profile",
    ]
    dom = subprocess.check_output([*command, "--dump-dom", page.as_uri()], text=True, timeout=120)
    for heading in ("Confusion", "ROC", "Spread between", "Learning curves", "Feature maps"):
        assert f"<h2>{heading}" in dom
    assert "<script" not in dom
    confusion, roc, *_ = map(base64.b64decode, re.findall(r'base64,([^"]+)', dom))
    assert b"_$x^$" in confusion
    assert b"_$x^$" in roc
