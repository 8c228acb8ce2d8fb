import runpy
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge_har._utils.formatting import format_percent
from edge_har.cli._command import Command, CommandResult
from edge_har.cli._console import Text
from edge_har.cli._options import (
    POSITIVE_FLOAT,
    POSITIVE_INT,
    make_list_parser,
    make_output_type,
    output_option,
    rotate_option,
)
from edge_har.errors import EdgeHarError
from edge_har.progress import start_task
from edge_har.spec import COLORS, INTERPOLATIONS, PIXEL_RANGES, RESIZE_MODES, TASKS

if TYPE_CHECKING:
    from edge_har_convert.pipeline import Report

PRECISIONS = click.Choice(["auto", "float32", "float16", "dynamic", "int8"])
_FLOATS = make_list_parser(float)


def _parse_labels(text: str) -> list[str] | str:
    if not text.lower().endswith(".txt"):
        return text
    try:
        lines = Path(text).read_text("utf-8-sig").splitlines()
    except UnicodeError as error:
        raise EdgeHarError(f"cannot read {text}; save it as UTF-8") from error
    names = [line.strip() for line in lines if line.strip()]
    if not names:
        raise EdgeHarError(f"{text} is empty; put one label on each line")
    counts = Counter(names)  # ImageNet has two kinds of crane
    return [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]


@click.command(cls=Command)
@click.argument("model")
@output_option(type=make_output_type(".tflite"), metavar="OUT.tflite", help="The new model.")
@click.option(
    "--labels", type=_parse_labels, metavar="A,B,C", help="In output order. Or a .txt, one a line."
)
@click.option(
    "--task",
    type=click.Choice(TASKS),
    help="Default: inferred from a final softmax or sigmoid, or from the saved loss.",
)
@click.option("--weights", metavar="FILE.h5", help="For a Keras model saved as JSON.")
@click.option("--input-names", metavar="A,B", help="Several inputs: their order in --channels.")
@click.option("--output-name", metavar="NAME", help="Several outputs: the name or index to keep.")
@click.option("--hop", type=POSITIVE_INT, metavar="N", help="Steps between predictions.")
@click.option("--rate", type=POSITIVE_FLOAT, metavar="HZ", help="The input rate in training.")
@click.option("--window", type=POSITIVE_INT, metavar="N", help="For a reshaped or open input.")
@click.option("--units", metavar="UNITS", help="Sensors: m/s2, g, mg, rad/s, deg/s, or raw.")
@click.option("--mean", type=_FLOATS, metavar="M,M", help="Subtracted in training.")
@click.option("--std", type=_FLOATS, metavar="S,S", help="Divided by in training.")
@click.option("--no-scaling", is_flag=True, help="Sensors: training used unscaled readings.")
@click.option("--channels", metavar="A,B", help="Sensors: as acc,gyro or uci-har.")
@click.option("--span", type=POSITIVE_FLOAT, metavar="S", help="Video: a training clip's length.")
@click.option("--color", type=click.Choice(COLORS), help="Video: colour order in training.")
@click.option("--pixels", type=click.Choice(PIXEL_RANGES), help="Video: pixel range in training.")
@click.option("--resize", type=click.Choice(RESIZE_MODES), help="Video. Default: stretch.")
@click.option("--interpolation", type=click.Choice(INTERPOLATIONS), help="Video. Default: linear.")
@click.option("--data", metavar="DATA", help="Real input, to calibrate and check quantizing on.")
@rotate_option
@click.option("--data-scaled", is_flag=True, help="The data's windows are already scaled.")
@click.option(
    "--precision",
    type=PRECISIONS,
    help="Default: auto, the fastest that passes on --data, or float32 with no data.",
)
@click.option(
    "--max-drop",
    type=float,
    metavar="POINTS",
    help="Accuracy that may be lost. 100 turns the checks on --data off. Default: 1.",
)
@click.option("--keep-candidates", is_flag=True, help="Also write OUT.<precision>.tflite for each.")
@click.option("--whole-window", is_flag=True, help="Do not stream.")
@click.option(
    "--trust-code", is_flag=True, help="Let Lambda and custom layers, or a SavedModel, run."
)
@click.option(
    "--custom-objects",
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE.py",
    help="Run this file for custom layers and replaced lambdas. Needs --trust-code.",
)
def convert_model(model: str, output: str, **options: Any) -> CommandResult:
    """Turn a trained model into a streaming, quantized TFLite file.

    MODEL is a Keras, ONNX or TFLite file, or a SavedModel directory.
    """
    from edge_har_convert import convert

    file = options.pop("custom_objects", None)
    if file or model.lower().endswith((".keras", ".h5", ".hdf5", ".json")):
        with start_task("loading TensorFlow"):
            import edge_har_convert.backend  # noqa: F401 (before --custom-objects imports Keras)
    if file and options.get("trust_code"):
        try:
            options["custom_objects"] = runpy.run_path(file)
        except (Exception, SystemExit) as error:
            raise EdgeHarError(f"{file} fails to run: {error!r}; fix it") from error
    with start_task("converting"):
        report = convert(model, output, **options)
    return CommandResult(asdict(report), _format_report(report, output))


def _format_costs(report: "Report") -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("one prediction", "multiply-accumulates", "float32 graph")]
    for name, x in report.costs.items():
        rows.append((name, f"{x.macs:,}", f"{x.graph_us:,.1f} µs" if x.graph_us else "-"))
    if len(report.costs) == 2:
        whole, part = report.costs.values()
        pairs = (whole.macs, part.macs), (whole.graph_us, part.graph_us)
        rows.append(("ratio", *(f"{a / b:.1f}×" if a and b else "-" for a, b in pairs)))
    return rows


def _format_report(report: "Report", output: str) -> Iterator[Text]:
    yield from (f"task {report.task}, window {report.window}, hop {report.hop}", "")
    groups = [(mode, list(names)) for mode, names in groupby(report.layers, report.layers.get)]
    yield [
        (mode, ", ".join(names if len(names) <= 5 else [*names[:2], "...", names[-1]]))
        for mode, names in groups
    ]
    if blocker := report.blocker:
        yield from ("", f"Streaming stops at {blocker.layer}, which {blocker.reason}.")
    if not report.candidates:
        yield f"Wrote {output}, which runs the original graph on each whole window."
        return
    if hops := ", ".join(map(str, report.faster_hops)):
        yield from ("", f"A hop of {hops} would fit the network's strides, and do less work.")
    yield from ("", _format_costs(report))
    rows: list[tuple[str, ...]] = [
        ("", "precision", "size", "latency", "agreement", "accuracy", "")
    ]
    for x in report.candidates:
        marker = "*" if x.precision == report.precision else ""
        cost = f"{x.size / 1000:,.1f} kB", f"{x.latency_us:,.1f} µs"
        metrics = map(format_percent, (x.agreement, x.accuracy))
        note = x.float_layers and f"{', '.join(x.float_layers)} in float"
        rows.append(
            (marker, x.precision, *cost, *metrics, note or ("" if x.passed else "fails the gate"))
        )
    if report.keras_accuracy is not None:
        rows.append(("", report.framework, "", "", "", format_percent(report.keras_accuracy), ""))
    yield from ("", rows, "")
    basis = f"{report.windows:,} windows of data" if report.windows else "a few windows of noise"
    yield f"Agreement with {report.framework} is on {basis}; times are on this CPU."
    yield f"The float32 relative error before any final softmax is {report.float32_error:.0e}."
    yield f"Wrote {output} in {report.precision}."
    if report.precision == "float32" and not report.windows:
        yield "For a smaller and faster file, give some recordings with --data."
