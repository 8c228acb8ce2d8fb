import base64
import importlib
import itertools
import json
import re
import subprocess
from dataclasses import asdict, replace

import numpy as np
import pytest

from edge_har import EdgeHarError, Recognizer
from edge_har._utils.system_info import Condition
from edge_har.reports.bench import write_bench_report
from edge_har.spec import Channel, MotionInput, PoseInput, Spec
from edge_har.timing import Run, bench, compare, measure, measure_interleaved
from edge_har.timing.bench import find_disturbances
from edge_har.timing.tables import build_sections
from edge_har.timing.workloads import make_front_end_workload
from tests.models import write_tiny_model

SPEC = Spec(MotionInput((Channel("x", "raw"),)), ("a", "b"), 20, 5, 100)
COOL = Condition(50, 1500, [], [])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("bench") / "<b>$a$.tflite", SPEC)


@pytest.fixture(scope="module")
def run(model):
    return bench([model], 0.02, sustain=0.1)


def format_sections(*runs):
    return json.dumps(list(build_sections(*runs)), ensure_ascii=False)


def replace_timings(run, **changes):
    (result,) = run.models
    timings = {name: replace(x, **changes) for name, x in result.timings.items()}
    return replace(run, models=[replace(result, timings=timings)])


def test_calls_are_interleaved_and_warmup_is_excluded(monkeypatch):
    now, order = 0, []

    def simulate_call(name, micros):
        nonlocal now
        is_cold = order[-1:] != [name]
        now += 1000 * (50 if is_cold else micros)
        order.append(name)

    monkeypatch.setattr(measure.time, "perf_counter_ns", lambda: now)
    results = measure_interleaved(
        {"a": lambda: simulate_call("a", 2), "b": lambda: simulate_call("b", 5)}, 0.002
    )
    assert [name for name, _ in itertools.groupby(order)] == ["a", "b"] * 10
    assert (results["a"].p50_us, results["a"].max_us, results["a"].spread) == (2, 2, 0)
    assert (results["b"].p99_us, results["b"].per_second) == (5, 200_000)


def test_each_timed_push_returns_one_prediction(model):
    feed = make_front_end_workload(Recognizer(model))
    assert [len(feed()) for _ in range(200)] == [1] * 200


def test_converted_and_third_party_models_are_timed_per_thread_count(cli, model, shared):
    foreign = shared / "models/pretrained/mobilenet_v1_0.25_128_quant.tflite"
    run = json.loads(
        cli("bench", model, foreign, "--threads", "1,2", "--seconds", 0.02, "--json").stdout
    )
    cases = [(x["model"], x["threads"], list(x["timings"])) for x in run["models"]]
    assert cases == [
        *((str(model), n, ["graph", "push"]) for n in (1, 2)),
        *((str(foreign), n, ["graph"]) for n in (1, 2)),
    ]
    converted, _, third_party, _ = run["models"]
    assert converted["cpu_ms_per_second"] == pytest.approx(
        converted["timings"]["push"]["cpu_us"] / 50
    )
    assert third_party["cpu_ms_per_second"] is None
    assert run["versions"]["numpy"] == np.__version__


def test_peak_memory_excludes_the_calling_process(model):
    large_array = np.ones(200 << 20, np.uint8)
    assert 10 < bench([model], 0.01).models[0].startup.peak_mib < large_array.nbytes / 2**20


def test_data_argument_adds_macro_f1_to_results(model, tmp_path):
    x = np.random.default_rng(0).normal(size=(30, 20, 1)).astype(np.float32)
    wrong = [int(Recognizer(model).push(window)[0].scores.argmin()) for window in x]
    for score, y in ((0, wrong), (1, 1 - np.array(wrong))):
        np.savez(tmp_path / "p.npz", x=x, y=y, classes=["a", "b"])
        assert bench([model], 0.01, data=tmp_path / "p.npz").models[0].macro_f1 == score


def test_pose_graph_is_timed_without_movenet(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("EDGE_HAR_POSE_MODEL", str(tmp_path / "absent.tflite"))
    path = write_tiny_model(tmp_path / "pose.tflite", replace(SPEC, input=PoseInput()))
    assert list(bench([path], 0.01).models[0].timings) == ["graph"]
    assert "only the graph is timed" in caplog.text


@pytest.mark.parametrize(
    ("changes", "after", "cores", "expected"),
    [
        ({}, COOL, 4, None),
        ({"cpu_us": 6}, COOL, 4, "40% of the time"),
        ({"spread": 0.3}, COOL, 4, "30% between rounds"),
        ({}, replace(COOL, throttling=["throttled"]), 4, "throttled"),
        ({}, replace(COOL, throttled_since_boot=["undervoltage"]), 4, "undervoltage"),
        ({}, COOL, 0, "share 0 cores"),
    ],
)
def test_benchmark_interference_is_reported_with_cause(run, changes, after, cores, expected):
    undisturbed = {"cpu_us": 10, "per_second": 1e5, "spread": 0.01}
    results = find_disturbances(
        replace_timings(run, **undisturbed | changes).models, [COOL, after], cores
    )
    assert [expected in reason for reason in results] == [True] * bool(expected)


def test_sustained_run_reports_temperature_and_throttling(model, monkeypatch):
    hot = Condition(84, 1000, ["throttled"], ["throttled"])
    conditions = itertools.chain([COOL], itertools.repeat(hot))
    module = importlib.import_module("edge_har.timing.bench")
    monkeypatch.setattr(module, "read_condition", lambda: next(conditions))
    run = bench([model], 0.01, sustain=0.1)
    assert run.sustained[-1].seconds >= 0.09
    assert "the board reported: throttled" in run.disturbances
    assert "reached 84 °C" in format_sections(run) and "Throttling began" in format_sections(run)


def test_ratios_have_confidence_intervals_and_list_differences(run):
    old = replace_timings(run, p50_us=100, spread=0.05)
    for p50, verdict in ((50, "faster"), (103, "no clear change"), (110, "slower")):
        new = replace_timings(run, p50_us=p50, spread=0.05)
        ratio = compare(old, new)[0]
        assert (ratio.ratio, ratio.differences) == (p50 / 100, [])
        assert ratio.high / ratio.ratio == pytest.approx(1.052, abs=1e-3)
        assert verdict in format_sections(new, old)
    other = replace(old.models[0], model="other", sha256="0" * 64, threads=4)
    differences = compare(replace(old, models=[other]), old)[0].differences
    assert [text.split()[0] for text in differences] == ["model", "threads"]
    assert compare(replace(old, models=[other, *old.models]), old)[0].baseline != "other"


def test_saved_run_supports_compare_and_budget(cli, run, tmp_path):
    saved = tmp_path / "run.json"
    saved.write_text(json.dumps(asdict(replace_timings(run, p50_us=900, p99_us=2000))))
    assert Run.load(saved) == replace_timings(run, p50_us=900, p99_us=2000)
    process = cli("bench", saved, "--compare", saved, "--budget-ms", 1, "--json", check=False)
    assert process.returncode == 3 and "p99 is 2 ms" in process.stderr
    assert [x["ratio"] for x in json.loads(process.stdout)["comparison"]] == [1, 1]
    assert "900" in cli("bench", saved, "--budget-ms", 1, "--budget-on", "p50").stdout


@pytest.mark.parametrize("p50", [0, float("nan"), "fast", None, [], 10**400])
def test_corrupt_saved_run_is_rejected(run, tmp_path, p50):
    (tmp_path / "run.json").write_text(json.dumps(asdict(replace_timings(run, p50_us=p50))))
    with pytest.raises(EdgeHarError, match="not a saved benchmark"):
        Run.load(tmp_path / "run.json")


def test_invalid_arguments_raise_with_their_cause(model, tmp_path):
    truncated = tmp_path / "truncated.tflite"
    truncated.write_bytes(model.read_bytes()[:300])
    for options, message in (
        ({}, "cannot load"),
        ({"source": "simulated"}, "need a spec"),
        ({"rate": 50}, "--rate needs --source"),
        ({"seconds": float("nan")}, "--seconds"),
    ):
        with pytest.raises(EdgeHarError, match=message):
            bench([truncated], **options)
    for models in ("pocket", []):
        with pytest.raises(EdgeHarError, match="lists of models"):
            bench(models)


def test_report_renders_in_a_browser_and_escapes_names(run, tmp_path, tool):
    write_bench_report(run, tmp_path / "report.html", baseline=run)
    command = [tool("chromium"), "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}/c"]
    command += ["--dump-dom", (tmp_path / "report.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<td>&lt;b&gt;$a$.tflite</td>" in page
    charts = [base64.b64decode(svg).decode() for svg in re.findall('base64,([^"]+)', page)]
    assert ["&lt;b&gt;$a$" in chart for chart in charts] == [True] * 3


def test_profile_of_third_party_model_has_layer_names_and_is_saved(cli, shared, tmp_path):
    model = shared / "models/imported/fall_zak.tflite"
    saved = cli("bench", model, "--profile", "--seconds=0.01", "--json").stdout
    layers = ["conv1d_1", "max_pooling1d_1", "flatten_1", "dense_1", "dense_1_2"]
    run = json.loads(saved)
    assert list(run["models"][0]["layers_us"]) == layers
    (path := tmp_path / "run.json").write_text(saved)
    assert "max_pooling1d_1" in cli("bench", path).stdout
    del run["models"][0]["layers_us"]  # as version 0.2 saves it
    path.write_text(json.dumps(run))
    assert Run.load(path).models[0].layers_us is None
