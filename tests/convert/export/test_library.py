"""The exported directory: compilation, footprint, examples and file replacement."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.cortex_m import GCC, STRICT, read_predictions, run_command, run_in_emulator
from edge_har import EdgeHarError
from edge_har.datasets import load_windows
from edge_har.model import Model, find_model
from edge_har.spec import Channel, FrameInput, MotionInput, Spec
from edge_har.teaching.adaptation import teach
from edge_har_convert.export import export
from edge_har_convert.export.micro import MicroInterpreter
from firmware_bridge.decoder import Decoder
from tests.convert.export.conftest import run_python_model
from tests.firmware_bridge import test_firmware as arduino
from tests.models import write_tiny_model

AXES = MotionInput(tuple(Channel(f"acc_{axis}", "g") for axis in "xyz"))
SPEC = Spec(AXES, ("a", "b", "c"), window=8, hop=2, rate=20.0)
BUNDLED = ["pocket-tiny", "pocket", "wrist"]


@pytest.fixture
def tiny_model_path(tmp_path):
    return write_tiny_model(tmp_path / "small.tflite", SPEC)


def assert_close_for_int8(actual, expected):
    """Assert `actual` matches `expected` within tolerance: only Python quantizes activations."""
    assert actual[0] == expected[0]
    assert np.mean(actual[1] == expected[1]) > 0.95 and len(set(actual[1])) > 2
    assert np.abs(actual[2] - expected[2]).mean() < 0.01


@pytest.mark.parametrize("model", BUNDLED)
def test_bundled_models_match_python(model, wisdm_samples, run_c_model):
    assert_close_for_int8(run_c_model(model, wisdm_samples), run_python_model(model, wisdm_samples))


@pytest.mark.parametrize("model", BUNDLED)
def test_cortex_m4_matches_python_within_reported_footprint(model, wisdm_samples, tool, tmp_path):
    tool("arm-none-eabi-gcc"), tool("qemu-system-arm")
    reported = export(model, tmp_path, name="model").c99
    cost = run_in_emulator(tmp_path, wisdm_samples)
    predictions = read_predictions(tmp_path, Model.load(model).spec)
    assert_close_for_int8(predictions, run_python_model(model, wisdm_samples))
    assert 0.85 * reported.flash_bytes < cost.flash_bytes <= reported.flash_bytes
    assert cost.state_bytes == reported.state_bytes
    assert cost.state_bytes < cost.state_bytes + cost.stack_bytes <= reported.ram_bytes
    assert 0.5 < cost.self_test_instructions / cost.max_push_instructions < 2


def test_object_file_has_no_undefined_symbols_or_global_state(tool, tmp_path):
    tool("arm-none-eabi-gcc")
    export("pocket", tmp_path)
    run_command(tmp_path, *GCC, *STRICT, "-O2", "-ffreestanding", "-c", "src/pocket.c")
    symbols = [line.split()[-2:] for line in run_command(tmp_path, "nm", "pocket.o").splitlines()]
    assert {kind.lower() for kind, _ in symbols} == {"t", "r"}  # code and constants
    assert all(name.startswith("pocket_") for kind, name in symbols if kind.isupper())


def test_two_models_link_into_cpp_program_with_escaped_labels(tiny_model_path, tool, tmp_path):
    labels = ('*/ "quoted" \\', "??/ %s\n#error", "Übung ${name}")
    odd = replace(SPEC, labels=labels, input=MotionInput((Channel("*/ x\n#error\\", "raw"),)))
    export(tiny_model_path, tmp_path)
    assert (
        export(write_tiny_model(tmp_path / "2 Odd-ones.tflite", odd), tmp_path).name
        == "model_2_odd_ones"
    )
    (tmp_path / "main.cpp").write_text("""
    #include <cstdio>
    #include "model_2_odd_ones.h"
    #include "small.h"
    int main() {
      small_state a;
      model_2_odd_ones_state b;
      for (auto label : model_2_odd_ones_labels) std::printf("%s|", label);
      return !(small_self_test(&a, nullptr, nullptr) && model_2_odd_ones_self_test(&b, 0, 0));
    }
    """)
    run_command(
        tmp_path, tool("gcc"), *STRICT, "-O3", "-ffast-math", "-c", *tmp_path.glob("src/*.c")
    )
    run_command(
        tmp_path, tool("g++"), "-Wall", "-Werror", "-Isrc", "main.cpp", *tmp_path.glob("*.o")
    )
    assert run_command(tmp_path, tmp_path / "a.out") == "|".join(labels) + "|"


def test_self_test_detects_corrupted_kernel(tiny_model_path, tool, tmp_path):
    export(tiny_model_path, tmp_path)
    source = (tmp_path / "src/small.c").read_text()
    source += "int main(void) { small_state state; return !small_self_test(&state, 0, 0); }"
    for code, status in ((source, 0), (source.replace("x * w[", "1.1f * x * w["), 1)):
        (tmp_path / "main.c").write_text(code)
        run_command(tmp_path, tool("gcc"), *STRICT, "main.c")
        assert subprocess.run(tmp_path / "a.out").returncode == status


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_non_finite_sample_resets_stream(bad, tiny_model_path, run_c_model):
    samples = np.random.default_rng(0).normal(size=(40, 3))
    samples[14, 2] = bad
    ends, _, scores = run_c_model(tiny_model_path, samples)
    assert ends == [8, 10, 12, 14, *range(23, 41, 2)]
    np.testing.assert_allclose(
        scores[4:], run_python_model(tiny_model_path, samples[15:])[2], atol=1e-5
    )


def test_rest_class_returns_label_index_minus_one(tmp_path, assert_c_matches_python):
    model = write_tiny_model(tmp_path / "resting.tflite", replace(SPEC, rest=("b",)))
    labels = assert_c_matches_python(model, np.random.default_rng(0).normal(size=(100, 3)))
    assert set(labels) == {-1, 0, 2}


def test_tflite_micro_export_runs_in_reported_arena(
    require_tflite_micro, wisdm_samples, tool, tmp_path
):
    result, directory = export("pocket", tmp_path).micro, tmp_path / "extras/tflite_micro"
    header = (directory / "pocket_tflite.h").read_text()
    methods = re.findall(r"resolver\.(\w+)", header)
    assert {"AddConv2D", "AddFullyConnected", "AddAveragePool2D"} < set(methods)
    assert f"OPERATORS = {len(methods)};" in header
    assert f"ARENA_BYTES = {result.arena_bytes};" in header
    (directory / "main.cc").write_text("""
    #include <cstdio>
    #include "pocket_tflite.h"
    int main() { std::fwrite(pocket_tflite, sizeof pocket_tflite, 1, std::fopen("array", "wb")); }
    """)
    run_command(
        directory, tool("g++"), "-Wall", "-Wextra", "-Werror", "main.cc", "pocket_tflite.cc"
    )
    run_command(directory, directory / "a.out")
    content = (directory / "array").read_bytes()
    assert len(content) == result.model_bytes and b"edge_har.json" not in content

    model = Model(MicroInterpreter(content, result.arena_bytes), Model.load("pocket").spec)
    scores = [prediction[1] for prediction in model.feed(wisdm_samples)]
    assert np.abs(scores - run_python_model("pocket", wisdm_samples)[2]).mean() < 0.01


def test_arduino_example_sends_predictions(tiny_model_path, tool, tmp_path):
    export(tiny_model_path, tmp_path)
    assert "includes=small.h" in (tmp_path / "library.properties").read_text()
    example, core = tmp_path / "examples/small_report", arduino.CORE
    flags = [flag for flag in arduino.FLAGS if not re.search("EdgeHar|-std", flag)]
    run_command(
        tmp_path, tool("cc"), arduino.__file__.replace("test_firmware.py", "uno.c"), "-lsimavr"
    )
    run_command(
        tmp_path, tool("avr-gcc"), *arduino.FLAGS, "-c", *core.glob("*.c"), *core.glob("*.cpp")
    )
    run_command(tmp_path, "avr-gcc", *flags, *STRICT, "-c", "src/small.c")
    sketch = ["-xc++", example / "small_report.ino", example / "EdgeHar.cpp", "-xnone"]
    objects = tmp_path.glob("*.o")
    run_command(
        tmp_path,
        "avr-gcc",
        *flags,
        "-std=gnu++11",
        "-Werror",
        "-Isrc",
        *sketch,
        *objects,
        "-o",
        "s.elf",
    )
    sent = subprocess.run(["./a.out", "s.elf", "2"], cwd=tmp_path, input=b"", capture_output=True)

    assert b"The self-test passes" in sent.stdout
    (segment,) = Decoder().feed(sent.stdout)
    assert (segment.layout.names, segment.layout.rate) == (("label", "percent"), 10)
    volts = np.c_[np.arange(1, 41) / 20, np.full((40, 2), (1.65, 1.98))]
    _, labels, scores = run_python_model(tiny_model_path, (volts / 5 * 1024 - 512) / 102)
    count = len(segment.values)
    assert count >= 12 and segment.values[:, 0].tolist() == labels[:count].tolist()
    np.testing.assert_allclose(segment.values[:, 1], 100 * scores.max(axis=1)[:count], atol=5)


def test_command_prints_channels_and_footprint_without_tensorflow(cli, tmp_path):
    result = cli(
        "export", "pocket", "-o", tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert "ai_edge_litert" in result.stderr and not re.search("tensorflow|keras", result.stderr)
    footprint = json.loads(cli("export", "pocket", "-o", tmp_path, "--json").stdout)["c99"]
    for text in (
        "acc_x in m/s2",
        "20 Hz",
        f"{footprint['flash_bytes']:,}",
        f"{footprint['ram_bytes']:,}",
    ):
        assert text in result.stdout
    assert '[2] "acc_z" in "m/s2": acceleration, gravity' in (tmp_path / "src/pocket.h").read_text()


def test_export_does_not_overwrite_edited_files(tiny_model_path, tmp_path):
    export(tiny_model_path, tmp_path)
    sketch, header = tmp_path / "examples/small_report/small_report.ino", tmp_path / "src/small.h"
    sketch.write_text("my sensor")
    export("pocket", tmp_path, name="small")
    assert sketch.read_text() == "my sensor" and "SMALL_WINDOW 128" in header.read_text()

    (tmp_path / "src/small.c").write_text("mine")
    with pytest.raises(EdgeHarError, match=r"small\.c exists.*did not write"):
        export(tiny_model_path, tmp_path)
    assert "SMALL_WINDOW 128" in header.read_text()


def test_invalid_arguments_report_cause(tiny_model_path, tmp_path):
    video = write_tiny_model(tmp_path / "video.tflite", replace(SPEC, input=FrameInput(4, 4)))
    with pytest.raises(EdgeHarError, match="only sensor models"):
        export(video, tmp_path)
    with pytest.raises(EdgeHarError, match="is not a C identifier"):
        export(tiny_model_path, tmp_path, name="../x")
    with pytest.raises(EdgeHarError, match="edge-har convert"):
        export(find_model("pocket").with_suffix(".keras"), tmp_path)


def test_export_includes_taught_head(shared, tmp_path, run_c_model, require_tflite_micro):
    def list_recordings(lift):
        return sorted((shared / "sensor/barbell").glob(f"A-{lift}-*.csv"))

    lifts, taught = ("squat", "bench", "rest"), tmp_path / "taught.tflite"
    for lift in lifts:
        (tmp_path / "recordings" / lift).mkdir(parents=True)
        shutil.copy(list_recordings(lift)[0], tmp_path / "recordings" / lift)
    teach("wrist", tmp_path / "recordings", taught, rest=["rest"])
    spec = Model.load(taught).spec
    later = [
        load_windows(list_recordings(lift)[1], spec, hop=spec.window).x for lift in (*lifts, "ohp")
    ]
    samples = np.concatenate(later).reshape(-1, 3)

    actual = run_c_model(taught, samples)
    assert_close_for_int8(actual, run_python_model(taught, samples))
    assert {-1, spec.labels.index("squat"), spec.labels.index("bench")} <= set(actual[1])
    assert export(taught, tmp_path / "out").micro.arena_bytes


def test_pocket_tiny_fits_flash_and_ram_limits(tmp_path):
    footprint = export("pocket-tiny", tmp_path).c99
    assert footprint.flash_bytes <= 8192 and footprint.ram_bytes <= 1536
