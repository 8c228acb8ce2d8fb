"""A dependency that fails to import is reported with its cause and a remedy."""

import os
import subprocess
import sys

import pytest


def inject_import_error(directory, package):
    (directory / f"{package}.py").write_text("raise AttributeError('no attribute float_')")
    return os.environ | {"PYTHONPATH": str(directory)}


@pytest.mark.parametrize(
    ("statement", "package"),
    [("from edge_har_convert import load_model", "keras"), ("from edge_har import teach", "numpy")],
)
def test_lazy_import_reports_cause(statement, package, tmp_path):
    command, environment = [sys.executable, "-c", statement], inject_import_error(tmp_path, package)
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    last_line = result.stderr.splitlines()[-1]
    assert f"{package} fails to import" in last_line
    assert "no attribute float_" in last_line and "pip install" in last_line


def test_command_reports_cause_in_one_line(cli, tmp_path):
    arguments = "convert", "m.keras", "-o", tmp_path / "m.tflite"
    result = cli(*arguments, env=inject_import_error(tmp_path, "keras"), check=False)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith("error: keras fails to import")
