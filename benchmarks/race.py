"""Time one prediction in edge-har and in stock TFLite, ONNX Runtime and OpenVINO.

    python -m benchmarks.race [--all-forms] [NETWORK...]

Every runtime gets the same weights and one thread, interleaved in one run. edge-har is timed
through `Recognizer.push`, from raw samples or uint8 frames; peers receive a window that is
already assembled and scaled. They recompute that window, and edge-har does not.
A variant is included only if its scores on non-calibration inputs match Keras's within tolerance.
Each runtime's fastest variant is reported.
"""

import contextlib
import functools
import logging
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.networks import NETWORKS, PARITY, Entry, split_encoder_and_head
from benchmarks.peers import tflite
from benchmarks.peers.onnx_graph import convert_to_onnx
from benchmarks.peers.onnx_runtimes import create_onnx_runtime_runners, create_openvino_runners
from edge_har import Recognizer
from edge_har._utils.types import Array
from edge_har.timing import make_push_workload, measure_interleaved
from edge_har.timing.workloads import generate_step_noise
from edge_har_convert import convert
from edge_har_convert.backend import keras
from edge_har_convert.importers.keras.model import KerasModel
from edge_har_convert.precisions import PRECISIONS
from edge_har_convert.reference import Reference

EDGE_HAR, STOCK, SPLIT = "edge-har", "TFLite", "split by hand"
PEERS = (STOCK, "ONNX Runtime", "OpenVINO")
CALIBRATION_WINDOWS, CHECKED_WINDOWS = 16, 4
FLOAT_TOLERANCE, QUANTIZED_TOLERANCE = 1e-4, 0.05

Variant = tuple[str, str]


def measure_variants(
    entry: Entry, directory: Path, seconds: float
) -> tuple[dict[Variant, float], float]:
    """Return the median microseconds of each accurate variant, and the conversion seconds."""
    keras.utils.set_random_seed(0)
    model, path = entry.build(), directory / "ours.tflite"
    start = time.perf_counter()
    convert(model, path, **entry.options)
    conversion = time.perf_counter() - start

    spec = Recognizer(path).spec
    reference = Reference(KerasModel(model), spec)
    steps = generate_step_noise(spec.input, (CALIBRATION_WINDOWS + CHECKED_WINDOWS) * spec.window)
    windows = steps.reshape(-1, spec.window, *steps.shape[1:])
    calibration, checked = np.split(windows, [CALIBRATION_WINDOWS])
    expected = reference.compute_scores(checked)
    np.save(directory / "data.npy", calibration)
    convert(
        model,
        path,
        data=directory / "data.npy",
        max_drop=100,
        keep_candidates=True,
        **entry.options,
    )

    calls: dict[Variant, Callable[[], object]] = {}

    def add_variant_if_accurate(variant: Variant, scores: Any, call: Callable[[], object]) -> None:
        error = np.abs(np.array(scores) - expected[:, -len(scores[0]) :]).max()
        if error <= (FLOAT_TOLERANCE if variant[1] == "float32" else QUANTIZED_TOLERANCE):
            calls[variant] = call
        else:
            click.echo(f"left out {' '.join(variant)}: off by {error:.1g}", err=True)

    for precision in PRECISIONS:
        recognizer, scores = Recognizer(path.with_suffix(f".{precision}.tflite")), []
        for window in checked:
            scores.append(recognizer.push(window)[-1].scores)
            recognizer.reset()
        add_variant_if_accurate((EDGE_HAR, precision), scores, make_push_workload(recognizer))
    inputs = reference.prepare_inputs(checked)
    for variant, prepare in _create_peer_runners(
        entry, model, reference.prepare_inputs(calibration)
    ).items():
        add_variant_if_accurate(variant, [prepare(x)().copy() for x in inputs], prepare(inputs[0]))
    return {
        variant: x.p50_us for variant, x in measure_interleaved(calls, seconds).items()
    }, conversion


def _create_peer_runners(
    entry: Entry, model: Any, calibration: Array
) -> dict[Variant, tflite.Runner]:
    stock = tflite.convert_with_stock_tflite(model, calibration)
    runners = {STOCK: {recipe: tflite.create_runner(content) for recipe, content in stock.items()}}
    with contextlib.suppress(NotImplementedError):
        graph = convert_to_onnx(model)
        runners["ONNX Runtime"] = create_onnx_runtime_runners(graph, calibration)
        runners["OpenVINO"] = create_openvino_runners(graph, calibration)
    if entry.split:
        encoder, head = split_encoder_and_head(model)
        encoders = tflite.convert_with_stock_tflite(encoder, calibration[0][:, None])
        runners[SPLIT] = {
            first if first == second else f"{first} + {second}": tflite.create_split_runner(a, b)
            for second, b in tflite.convert_with_stock_tflite(head).items()
            for first, a in encoders.items()
        }
    return {
        (runtime, name): run
        for runtime, variants in runners.items()
        for name, run in variants.items()
    }


def _find_fastest_variant(times: dict[Variant, float], *runtimes: str) -> tuple[float, str]:
    variants = [(micros, name) for (runtime, name), micros in times.items() if runtime in runtimes]
    return min(variants, default=(np.inf, ""))


def _build_row(
    name: str, entry: Entry, times: dict[Variant, float], conversion: float
) -> list[str]:
    best = functools.partial(_find_fastest_variant, times)
    edge_har_micros, peers = best(EDGE_HAR)[0], (STOCK,) if entry.target == PARITY else PEERS
    cells = [
        f"{x:,.0f} {variant}" if variant else "-"
        for x, variant in map(best, (EDGE_HAR, *PEERS, SPLIT))
    ]
    met = best(*peers)[0] / edge_har_micros >= entry.target or (
        entry.target == PARITY and edge_har_micros < best(STOCK)[0] + 10
    )
    target = "level with TFLite" if entry.target == PARITY else f"{entry.target:g}×"
    lead = f"{best(*PEERS)[0] / edge_har_micros:.1f}×"
    return [name, *cells, lead, target + ("" if met else ", missed"), f"{conversion:.1f}"]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NETWORKS))
@click.option("--seconds", default=0.5, help="For each variant of each runtime.")
@click.option("--all-forms", is_flag=True, help="List the slower variants too.")
def main(names: tuple[str, ...], seconds: float, all_forms: bool) -> None:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    header = ["network, µs", EDGE_HAR, *PEERS, SPLIT, "lead", "target", "converts in, s"]
    click.echo(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name in names or NETWORKS:
        with tempfile.TemporaryDirectory() as directory:
            times, conversion = measure_variants(NETWORKS[name], Path(directory), seconds)
        click.echo(f"| {' | '.join(_build_row(name, NETWORKS[name], times, conversion))} |")
        if all_forms:
            click.echo(
                ", ".join(f"{' '.join(variant)} {x:,.1f}" for variant, x in times.items()), err=True
            )


if __name__ == "__main__":
    main()
