import base64
import csv
import json
import os
import re
import subprocess
import termios

import numpy as np
import pytest

from edge_har import EdgeHarError
from edge_har.inspection import inspect
from edge_har.model import attach_spec
from edge_har.model.file import find_model, read_graph_bytes
from edge_har.reports.signals import compute_autocorrelation
from edge_har.spec import Channel, MotionInput, Spec


def read_expected_rows(directory):
    with (directory / "expected.csv").open() as file:
        return [(directory / row["file"], row) for row in csv.DictReader(file)]


def test_every_real_world_recording_matches_expected_csv(shared):
    for path, row in read_expected_rows(shared / "sensor/wild"):
        description = inspect(path)
        motion = [
            c["column"] for c in description["channels"] if re.search("acc_[xyz]$", c["name"])
        ]
        columns = [column.removesuffix(" (m/s2)") for column in motion[:3]]
        assert columns == [row[f"{axis}_column"] for axis in "xyz"], path
        assert description["units"] == {"g": "g", "m/s^2": "m/s2"}.get(row["unit"], "raw"), path
        assert description["gravity"] is (row["gravity_included"] == "yes"), path
        assert (description["samples"], description["rejected"]) == (int(row["samples"]), 0), path
        for key in ("time_column", "time_unit"):
            assert (description[key] or "") == row[key], path
        assert round(description["rate"] or 0, 1) == float(row["rate_hz"] or 0), path


def test_every_real_world_video_matches_expected_csv(shared):
    for path, row in read_expected_rows(shared / "video/wild"):
        description = inspect(path)
        for key in ("frames", "width", "height"):
            assert description[key] == int(row[key]), path


def test_every_gym_recording_has_no_rejected_rows(shared):
    barbell = [inspect(path) for path in (shared / "sensor/barbell").iterdir()]
    assert {(f["units"], round(f["rate"], 1), f["rejected"]) for f in barbell} == {("g", 12.5, 0)}
    assert sum(description["gaps"] > 0 for description in barbell) == 4
    muvr = [inspect(path) for path in (shared / "sensor/muvr").iterdir()]
    assert {(f["rate"], f["rejected"], f["channels"][0]["column"]) for f in muvr} == {
        (None, 0, "#0")
    }


def test_inspect_command_describes_a_model_and_a_data_set(cli, tmp_path):
    spec = Spec(MotionInput((Channel("acc_x", "g"),)), ("sit", "run"), 20, 2, 50.0, {"size": 1})
    (model := tmp_path / "m.tflite").write_bytes(read_graph_bytes(find_model("pocket")))
    attach_spec(model, spec)
    description = json.loads(cli("inspect", model, "--json").stdout)
    assert (description["labels"], description["window"], description["report"]) == (
        ["sit", "run"],
        20,
        {"size": 1},
    )
    assert re.search(
        r"(?s)labels +sit, run.*input +shape: \d+ × 3.*CONV_2D", cli("inspect", model).stdout
    )
    np.savez(tmp_path / "ann.npz", x=np.zeros((3, 9, 1)), y=[0, 1, 1], classes=["a", "b"])
    assert inspect(tmp_path)["classes"] == {"a": 1, "b": 2}


def test_autocorrelation_matches_reference_formula():
    signal = np.random.default_rng(0).normal(5, 1, 100)
    direct = np.correlate(signal - signal.mean(), signal - signal.mean(), "full")[99:149]
    np.testing.assert_allclose(compute_autocorrelation(signal, 50), direct / direct[0], atol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [1, 5000])
def test_report_plots_the_signal_and_escapes_names(tmp_path, tool, rows):
    path, report = tmp_path / "<b>a.csv", tmp_path / "report.html"
    lines = (f"{n / 50 + 9 * (n > 99)},{np.sin(n / 9)},{-np.sin(n / 9)},1\n" for n in range(rows))
    path.write_text("time,<i>$\\a$,深,still\n" + "".join(lines))
    inspect(path, report=report)
    command = [tool("chromium"), "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}/c"]
    page = subprocess.run(
        [*command, "--dump-dom", report.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<p>&lt;b&gt;a.csv</p>" in page
    assert re.findall("<h2>(\\w+)", page) == ["Signals", "Autocorrelation", "Correlation"]
    matrix = base64.b64decode(re.findall('base64,([^"]+)', page)[-1]).decode()
    assert "&lt;i&gt;$\\a$" in matrix
    assert rows == 1 or ">-1.00<" in matrix
    with pytest.raises(EdgeHarError, match="overwrite"):
        inspect(path, report=path)


def test_serial_port_is_rejected_without_being_opened():
    master, port = os.openpty()
    settings = termios.tcgetattr(port)
    with pytest.raises(EdgeHarError, match="is a port"):
        inspect(os.ttyname(port))
    assert termios.tcgetattr(port) == settings
    os.close(master)
    os.close(port)


def test_column_name_that_ends_in_an_axis_letter_is_not_an_axis(tmp_path):
    rows = [f"{n / 20},0,1,9.7,{n}" for n in range(100)]
    path = tmp_path / "energy.csv"
    path.write_text("\n".join(["time,acc_x,acc_y,acc_z,acc_energy", *rows]))
    assert inspect(path)["units"] == "m/s2"


@pytest.mark.parametrize(
    ("name", "shape", "output", "operator", "count"),
    [
        ("imported/ei_int8.lite", [1, 33], "output_0", "FULLY_CONNECTED", 3),
        ("imported/gru.legacy_batch.onnx", [None, 128, 6], "logits", "GRU", 2),
        ("third_party/lrcn_ucf50.h5", [None, 25, 64, 64, 3], "dense", "Conv2D", 4),
        ("third_party/accel_lstm_ucihar.keras", [None, 128, 9], "output", "LSTM", 2),
    ],
)
def test_model_without_spec_reports_graph_structure(
    shared, tmp_path, name, shape, output, operator, count
):
    description = inspect(path := shared / "models" / name)
    assert [x["shape"] for x in description["inputs"]] == [shape]
    assert [x["name"] for x in description["outputs"]] == [output]
    assert description["operators"][operator] == count
    (truncated := tmp_path / path.name).write_bytes(path.read_bytes()[:1000])
    with pytest.raises(EdgeHarError, match="not a complete"):
        inspect(truncated)
