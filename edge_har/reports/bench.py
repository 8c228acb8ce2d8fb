"""The benchmark report."""

import functools

from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter

from edge_har._utils.files import PathLike
from edge_har.reports.page import Page, shorten_names
from edge_har.timing import Run, compare
from edge_har.timing.tables import build_sections, format_model_name


def write_bench_report(
    run: Run, path: PathLike, baseline: Run | None = None, *, force: bool = False
) -> None:
    """Write the benchmark tables and their charts as a self-contained HTML file."""
    page = Page("Benchmark", f"{run.machine.board or run.machine.cpu}, {run.date}")
    charts = {"latency": _plot_latency, "stages": _plot_stages, "sustained": _plot_sustained}
    if baseline:
        charts["comparison"] = functools.partial(_plot_ratios, baseline)
    for topic, title, rows, notes in build_sections(run, baseline):
        page.add_heading(title)
        if rows:
            page.add_table(rows[0], rows[1:])
        for note in notes:
            page.add_text(note)
        if topic in charts:
            charts[topic](page, run)
    page.write_html(path, "bench", force)


def _plot_latency(page: Page, run: Run) -> None:
    models = [(format_model_name(x, run), x.timings) for x in run.models]
    rows = {f"{name}: {key}": x for name, timings in models for key, x in timings.items()}
    caption = "One prediction. Right: each round's median, which is constant in an undisturbed run."
    with page.add_figure(caption, 1.6 + 0.3 * len(rows)) as figure:
        axes, rounds = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
        for row, x in enumerate(rows.values()):
            axes.plot([x.p50_us, x.max_us], [row] * 2, color="#cccccc")
            offsets = [100 * (median / x.p50_us - 1) for median in x.rounds_us]
            rounds.plot(offsets, [row] * len(offsets), "o", color="C0", alpha=0.4)
        for name, marker in (("p50", "o"), ("p90", "s"), ("p99", "D"), ("max", "|")):
            times = [getattr(x, f"{name}_us") for x in rows.values()]
            axes.plot(times, range(len(rows)), marker, label=name)
        axes.set(xscale="log", xlabel="µs")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter(LogFormatter())
        rounds.set(xlabel="% from p50")
        _label_rows(axes, list(rows))
        figure.legend(loc="outside upper center", ncols=4)


def _plot_stages(page: Page, run: Run) -> None:
    stages_by_model = {format_model_name(x, run): x.live.stages_us for x in run.models if x.live}
    with page.add_figure("CPU time of a prediction.", 1.4 + 0.4 * len(stages_by_model)) as figure:
        axes = figure.subplots()
        for row, stages in enumerate(stages_by_model.values()):
            left = 0.0
            for index, (stage, duration_us) in enumerate(stages.items()):
                label = None if row else stage
                axes.barh(row, duration_us, left=left, color=f"C{index}", label=label)
                left += duration_us
        axes.set(xlabel="µs")
        _label_rows(axes, list(stages_by_model))
        figure.legend(loc="outside upper center", ncols=5)


def _plot_sustained(page: Page, run: Run) -> None:
    seconds = [sample.seconds for sample in run.sustained]
    series = {
        unit: [getattr(sample.condition, name) for sample in run.sustained]
        for name, unit in (("celsius", "°C"), ("mhz", "MHz"))
        if getattr(run.after, name) is not None
    }
    with page.add_figure("Sustained load. Red marks throttling.", 3 + len(series)) as figure:
        heights = [2] + [1] * len(series)
        grid = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)
        latency_axes, *others = grid[:, 0]
        ratios = [[us / x.latency.p50_us for us in x.sustained_us] for x in run.models]
        lines = [latency_axes.plot(seconds, model_ratios)[0] for model_ratios in ratios]
        latency_axes.set(ylabel="median ÷ p50 before", ylim=(0, None))
        names = [format_model_name(x, run) for x in run.models]
        figure.legend(lines, names, loc="outside upper center", ncols=2)
        for axes, (unit, values) in zip(others, series.items(), strict=True):
            axes.plot(seconds, values, color="#555555")
            axes.set(ylabel=unit)
        for start, sample in zip([0, *seconds], run.sustained, strict=False):
            if sample.condition.throttling:
                latency_axes.axvspan(start, sample.seconds, color="red", alpha=0.1, linewidth=0)
        grid[-1, 0].set(xlabel="seconds")


def _plot_ratios(baseline: Run, page: Page, run: Run) -> None:
    names = {(x.model, x.threads): format_model_name(x, run) for x in run.models}
    ratios = compare(baseline, run)
    with page.add_figure("Ratio to the baseline, with 95% CI.", 1.2 + 0.3 * len(ratios)) as figure:
        axes = figure.subplots()
        axes.axvline(1, color="#cccccc")
        for row, x in enumerate(ratios):
            axes.plot([x.low, x.ratio, x.high], [row] * 3, "C0-o", markevery=[1])
        axes.set(xlabel="median ÷ the baseline's")
        _label_rows(axes, [f"{names[x.model, x.threads]}: {x.timed}" for x in ratios])


def _label_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), shorten_names(names, 56))
    axes.set_ylim(len(names) - 0.5, -0.5)
