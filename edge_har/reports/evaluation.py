"""The evaluation report."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from edge_har._utils.files import PathLike
from edge_har._utils.formatting import format_percent
from edge_har._utils.types import Array
from edge_har.evaluation import Evaluation
from edge_har.reports.page import COLORS, MAX_TICK_LABELS, Page, plot_heat_map, shorten_names

FEATURE_MAPS_PER_LAYER = 8

Curves = Mapping[str, Sequence[float]]
"""By epoch: `loss` and `accuracy`, and the same with the prefix `test_`."""


def write_evaluation_report(
    result: Evaluation,
    path: PathLike,
    name: str,
    curves: Mapping[str, Curves] | None = None,
    feature_maps: Mapping[str, Array] | None = None,
    *,
    command: str = "eval",
    force: bool = False,
) -> None:
    """Write the HTML evaluation report, with optional learning curves and feature maps.

    A layer's maps are `(time, channels)` or `(height, width, channels)`.
    """
    page = Page(f"Evaluation of {name}", result.protocol)
    metrics = {"accuracy": format_percent(result.accuracy)}
    metrics |= {"macro-F1": format_percent(result.macro_f1), "windows": f"{len(result.truth):,}"}
    if clips := result.whole_clips:
        metrics[f"accuracy on {len(clips.truth):,} whole clips"] = format_percent(clips.accuracy)
    page.add_metrics(metrics)
    if result.recordings:
        page.add_heading("Whole recordings")
        page.add_metrics(result.recordings.format_metrics())
    page.add_heading("Classes")
    header = "label", "windows", "precision", "recall", "F1", "false-negative rate", "ROC area"
    rows = result.per_class.items()
    page.add_table(header, [(name, f"{x[0]:,}", *map(format_percent, x[1:])) for name, x in rows])
    _plot_confusion(page, result)
    _plot_roc(page, result)
    _plot_accuracy_by_person(page, result.per_person)
    if curves:
        _plot_learning_curves(page, curves)
    if feature_maps:
        _plot_feature_maps(page, feature_maps)
    page.write_html(path, command, force)


def _plot_confusion(page: Page, result: Evaluation) -> None:
    size = len(result.labels)
    percents = 100 * result.confusion / np.maximum(1, result.confusion.sum(axis=1, keepdims=True))
    percents[percents <= 0.5] = np.nan
    page.add_heading("Confusion matrix")
    with page.add_figure("Percent of each true class's windows.", min(9, 3 + 0.3 * size)) as figure:
        axes = figure.subplots()
        plot_heat_map(axes, percents, result.labels, "Blues", (0, 100), ".0f")
        axes.set(xlabel="predicted label", ylabel="true label")


def _plot_roc(page: Page, result: Evaluation) -> None:
    page.add_heading("ROC curves")
    with page.add_figure("Each class against the rest.", 5) as figure:
        axes, lines, names = figure.subplots(), [], []
        for index, label in enumerate(shorten_names(result.labels)):
            if curve := result.compute_roc(index):
                lines += axes.plot(*curve, linestyle=("-", "--", ":")[index // len(COLORS) % 3])
                names.append(label)
        axes.plot([0, 1], [0, 1], color="#cccccc")
        axes.set(xlabel="false-positive rate", ylabel="true-positive rate", aspect="equal")
        if 0 < len(names) <= MAX_TICK_LABELS:
            columns = math.ceil(len(names) / 20)
            axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), ncols=columns)


def _plot_accuracy_by_person(page: Page, accuracies: Mapping[str, float]) -> None:
    names = sorted(accuracies, key=accuracies.__getitem__)
    values = np.array([accuracies[name] for name in names])
    page.add_heading("Spread between people")
    quantiles = {"lowest": values[0], "median": np.median(values), "highest": values[-1]}
    page.add_metrics({name: format_percent(value) for name, value in quantiles.items()})
    with page.add_figure("Accuracy for each person, group or recording.") as figure:
        axes = figure.subplots()
        axes.bar(range(len(names)), 100 * values)
        axes.set(ylabel="accuracy, %", ylim=(0, 100), xticks=[])
        if len(names) <= MAX_TICK_LABELS:
            axes.set_xticks(range(len(names)), shorten_names(names), rotation=60, ha="right")


def _plot_learning_curves(page: Page, stages: Mapping[str, Curves]) -> None:
    page.add_heading("Learning curves")
    page.add_text("Only training windows are augmented. Test windows do not affect training.")
    for stage, curves in stages.items():
        with page.add_figure(f"The {stage}.", 3) as figure:
            for axes, metric in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
                for name, prefix in (("training", ""), ("test", "test_")):
                    if values := curves.get(prefix + metric):
                        axes.plot(range(1, len(values) + 1), values, marker=".", label=name)
                axes.set(xlabel="epoch", ylabel=metric)
                axes.locator_params(axis="x", integer=True)
                axes.legend()


def _plot_feature_maps(page: Page, layers: Mapping[str, Array]) -> None:
    page.add_heading("Feature maps")
    for name, maps in layers.items():
        if maps.ndim == 2:
            with page.add_figure(f"{name}, on one test window.", 2) as figure:
                axes = figure.subplots()
                axes.imshow(maps.T, aspect="auto", interpolation="nearest")
                axes.set(xlabel="step", ylabel="channel")
            continue
        channels = np.argsort(-maps.std(axis=(0, 1)))[:FEATURE_MAPS_PER_LAYER]
        with page.add_figure(f"{name}: its most variable channels on a test frame.", 1.6) as figure:
            for position, channel in enumerate(channels, 1):
                axes = figure.add_subplot(1, FEATURE_MAPS_PER_LAYER, position)
                axes.imshow(maps[..., channel], interpolation="nearest")
                axes.set_axis_off()
