"""Import rules that the import-linter contracts in pyproject.toml cannot express."""

import subprocess
import sys

from tests.conftest import ROOT

PACKAGES = ["firmware_bridge", "edge_har", "convert/edge_har_convert", "train/edge_har_train"]


def test_only_one_module_constructs_the_interpreter():
    files = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    users = [path.name for path in files if ".Interpreter(model_" in path.read_text()]
    assert users == ["interpreter.py"]


def test_sensor_run_imports_neither_tensorflow_nor_opencv():
    program = (
        "import sys, numpy, edge_har\n"
        "samples = numpy.random.default_rng(0).normal([0, 0, 9.8], 1, (500, 3))\n"
        "assert edge_har.Recognizer('pocket').push(samples, numpy.arange(500) / 50)\n"
        "print(*sorted({'tensorflow', 'keras', 'cv2'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, "", "")
