"""Check that documentation links resolve, and execute each page's examples in order.

A recording replaces a board, and a clip replaces a camera. Other examples are only parsed.
"""

import re
import shlex
import shutil
import subprocess
import sys
from inspect import getmembers, isfunction, signature
from pkgutil import resolve_name
from unittest.mock import patch

import click
import keras
import numpy as np
import pytest

import edge_har
from edge_har.cli import cli
from edge_har.model import BUNDLED
from edge_har_convert.lower import layers
from tests import samples
from tests.conftest import ROOT
from tests.convert.oracle import SENSOR, assert_streams_like_keras, build_sequential

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(BUNDLED.glob("*.md"))]
TESTED_SEPARATELY = {"count.md": "tests/edge_har/teaching/test_tutorial.py"}
SUBSTITUTIONS = {
    r"/dev/ttyACM0|simulated\b(?! wearer)": "walk.csv",
    r"\bpicamera\b": "squats.mp4",
    r"(\], seconds=)[\d.]+": r"\g<1>0.02",
    r"--sustain \d+": "--sustain 0.1",
    r"(edge-har bench(?![^\n]*\.json (-o|--comp))[^\n>#]*)": r"\1 --seconds 0.02 ",
}
ONLY_PARSED = re.compile(
    r"://|--baud|0\.0\.0\.0|Mqtt|features\.py"  # a network, a real port or another program
    r"|uci\.tflite|lstm\.keras|lrcn|mobilenet|har_int8"  # trained models, tested elsewhere
    r"|\.onnx|from torch"  # PyTorch runs in a process of its own
    r"|edge-har (demo|train)|edge_har_train import train"  # long, and tested elsewhere
)


def find_code_blocks(page):
    return re.findall(r"^ *```(sh|python)\n(.*?)^ *```", page.read_text(), re.M | re.S)


def parse_commands(block):
    """Yield each command's line, its arguments, and the pipe or redirection that follows."""
    for line in re.findall(r"(?m)^.*\bedge-har [a-z].*", block.replace("\\\n", " ")):
        if found := re.search(r"(?:^ *|\| )edge-har ([^|>]*)(.*)", line):
            yield line, shlex.split(found[1], comments=True), found[2]


def get_page_id(page):
    return page.name


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve_and_commands_parse(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], target
    for _, (name, *arguments), _ in parse_commands(
        "".join(text for _, text in find_code_blocks(page))
    ):
        command = cli.get_command(click.Context(cli), name)
        command.make_parser(click.Context(command)).parse_args(arguments)


def test_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in ROOT.glob("docs/**/*.md") if page.name not in readme] == []


def test_architecture_page_paths_exist():
    prefixes = ("", "edge_har", "edge_har/*", "convert/*", "train", "train/*", "tests/*")
    for name in re.findall(r"`([\w/]+(?:/|\.py))`", (ROOT / "docs/architecture.md").read_text()):
        assert any(any(ROOT.glob(f"{home}/{name}".strip("/"))) for home in prefixes), name


@pytest.fixture(scope="module")
def files(shared, tmp_path_factory):
    """Return a directory with the input files that the pages refer to."""
    directory = tmp_path_factory.mktemp("manual")
    samples.write_recording(directory / "walk.csv", 0, 1, 2)
    for name in ("recordings", "more-recordings", "gym"):
        samples.write_dataset(directory / name)
    samples.write_recording(directory / "gym/pause/0.csv", 2, seed=5)
    counts = np.loadtxt(directory / "walk.csv", delimiter=",", skiprows=1) * [
        1,
        *[16384 / 9.81] * 3,
    ]
    np.savetxt(directory / "mpu6050.csv", counts, "%.2f", ",")
    squats = shared / "video/ucf101_workout/BodyWeightSquats/v_BodyWeightSquats_g05_c01.mp4"
    copies = {
        "squats.mp4": squats,
        "coach.mp4": squats,
        "squats.tflite": BUNDLED / "workout.tflite",
    }
    copies |= {f"{name}.tflite": BUNDLED / "pocket.tflite" for name in ("a", "b", "new", "gym")}
    for name, original in copies.items():
        shutil.copy(original, directory / name)
    (directory / "pi5.json").write_text(
        samples.run_command("bench", "pocket", "--seconds=0.02", "--json")
    )
    network = [keras.Input((40, 3)), keras.layers.LSTM(4), keras.layers.Dense(3, "softmax")]
    keras.Sequential(network).save(directory / "model.keras")
    inputs = [keras.Input((40, 3), name=name) for name in ("gyroscope", "accelerometer")]
    features = keras.layers.LSTM(4)(keras.layers.Concatenate()(inputs))
    outputs = [keras.layers.Dense(3, "softmax", name=x)(features) for x in ("person", "activity")]
    keras.Model(inputs, outputs).save(directory / "two.keras")
    return directory


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if find_code_blocks(page) and page.name not in TESTED_SEPARATELY],
    ids=get_page_id,
)
@patch.dict(layers.RULES)
def test_page_examples_run(page, files, shared, tool, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    if page.name == "teach.md":  # this page creates the file that other pages read
        (tmp_path / "gym.tflite").unlink()
    movenet = shared / "models/pretrained/movenet_single_pose_lightning_ptq.tflite"
    monkeypatch.setenv("EDGE_HAR_POSE_MODEL", str(movenet))
    walk = np.loadtxt("walk.csv", delimiter=",", skiprows=1)[:, 1:]
    names = {"edge_har": edge_har, "recording": walk, "sensor": np.split(walk, 10)}
    names["recognizer"] = edge_har.Recognizer("workout")
    for language, block in find_code_blocks(page):
        for pattern, substitute in SUBSTITUTIONS.items():
            block = re.sub(pattern, substitute, block)
        if language == "python":
            if not ONLY_PARSED.search(block):
                exec(block, names)
            continue
        for line, arguments, rest in parse_commands(block):
            if not ONLY_PARSED.search(line):
                printed = samples.run_command(*arguments)
                assert printed, line
                if rest:
                    shell = ["bash", "-eo", "pipefail", "-c", f"cat {rest}"]
                    piped = subprocess.check_output(shell, input=printed, text=True)
                    assert piped or ">" in rest, line


@patch.dict(layers.RULES)
def test_example_lowering_rule_matches_keras(tmp_path):
    exec(
        next(
            text for _, text in find_code_blocks(ROOT / "docs/architecture.md") if "@rule" in text
        ),
        {},
    )
    unit = keras.layers.UnitNormalization(name="unit")
    model = build_sequential((12, 3), unit, keras.layers.Conv1D(2, 3), keras.layers.Flatten())
    assert assert_streams_like_keras(model, tmp_path, hop=2, **SENSOR).layers["unit"] == "streams"


def test_readme_example_prints_live_predictions():
    (program,) = (text for language, text in find_code_blocks(PAGES[0]) if language == "python")
    with subprocess.Popen([sys.executable, "-uc", program], stdout=subprocess.PIPE) as running:
        first = running.stdout.readline()
        running.terminate()
    assert b"Walking" in first


def test_reference_signatures_match_the_api():
    calls = re.findall(r"(?m)^\| `([\w.]+)\((.*?)\)`", (ROOT / "docs/reference.md").read_text())
    for name, listed in calls:
        home, _, last = name.rpartition(".")
        parameters = signature(getattr(resolve_name(home), last)).parameters
        real = [name for name in parameters if name not in ("self", "root")]
        written = re.findall(r"\w+", listed)
        assert written == (real[: len(written)] if listed.endswith("...") else real), name
    functions = getmembers(edge_har.Recognizer, isfunction)
    methods = {f"Recognizer.{name}" for name, _ in functions if name[0] != "_"}
    public = {*edge_har.__all__, *methods} - {"EdgeHarError", "Event", "Prediction"}
    assert public <= {name.removeprefix("edge_har.") for name, _ in calls}
