import subprocess
import sys

from edge_har.demo import simulated_run
from tests.conftest import ROOT


def test_bundled_model_labels_match_simulated_activity():
    results = list(simulated_run(seconds=22))
    settled = [(truth, p.label) for truth, p in results if 8 < p.time % 12 < 11.5]
    assert {truth for truth, _ in settled} == {"walking", "jogging"}
    assert all(label and label.lower() == truth for truth, label in settled), settled


def test_demo_script_converts_streams_and_reports_latency():
    script = [sys.executable, ROOT / "examples" / "convert_and_stream.py", "--seconds", "1"]
    done = subprocess.run(script, capture_output=True, text=True, timeout=200, check=True)
    for expected in ("streams", "Wrote", "simulated", "Walking", "Keras, unconverted"):
        assert expected in done.stdout
    assert "tensorflow" not in done.stderr.lower()
