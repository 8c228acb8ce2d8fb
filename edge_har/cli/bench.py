import logging
import sys
from dataclasses import asdict
from typing import Any

import click

from edge_har.cli._command import Command, CommandResult
from edge_har.cli._console import Text
from edge_har.cli._options import POSITIVE_FLOAT, THREAD_COUNT, make_list_parser, report_option

EXIT_OVER_BUDGET = 3

log = logging.getLogger(__name__)


@click.command(cls=Command, sensor_flags=True)
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@click.option("--seconds", type=POSITIVE_FLOAT, metavar="S", help="For each model. Default: 2.")
@click.option("--threads", type=make_list_parser(THREAD_COUNT), metavar="1,2,4", help="Default: 1.")
@click.option("--profile", is_flag=True, help="Also time each layer.")
@click.option("--source", metavar="SOURCE", help="Also run on this camera, port or file.")
@click.option("--data", metavar="DATA", help="Add macro-F1 on this labelled data.")
@click.option("--sustain", type=float, metavar="S", help="Test for throttling under load.")
@click.option("--compare", "baseline_path", metavar="SAVED.json", help="Compare with this run.")
@click.option("--budget-ms", type=POSITIVE_FLOAT, metavar="MS", help="Exit with 3 if slower.")
@click.option(
    "--budget-on",
    type=click.Choice(["p50", "p90", "p99", "max"]),
    help="The statistic that the budget limits. Default: p99.",
)
@report_option(help="Write charts and tables here.")
def bench_models(
    models: tuple[str, ...],
    baseline_path: str | None = None,
    budget_ms: float | None = None,
    budget_on: str = "p99",
    report: str | None = None,
    force: bool = False,
    **options: Any,
) -> CommandResult:
    """Measure the latency and memory of models on this CPU.

    MODEL is any .tflite, or a bundled model's name. It can also be one run saved with --json, to
    print, report or compare.
    """
    from edge_har.timing import Run, bench, compare
    from edge_har.timing.tables import build_sections, format_model_name

    if report:  # fail early if the extra is missing
        from edge_har.reports.bench import write_bench_report

    baseline = Run.load(baseline_path) if baseline_path else None
    if not any(model.lower().endswith(".json") for model in models):
        run = bench(models, **options)
    elif len(models) == 1 and not options:
        run = Run.load(models[0])
    else:
        raise click.UsageError("give a saved run alone; for two, use NEW.json --compare OLD.json")
    if report:
        write_bench_report(run, report, baseline, force=force)

    field = f"{budget_on}_us"
    times = {format_model_name(x, run): getattr(x.latency, field) / 1e3 for x in run.models}
    over_budget = {name: ms for name, ms in times.items() if budget_ms and not ms <= budget_ms}
    for name, ms in over_budget.items():
        log.warning("%s is over the budget of %g ms: %s is %.4g ms", name, budget_ms, budget_on, ms)
    for disturbance in () if sys.stdout.isatty() else run.disturbances:  # not visible in a pipe
        log.warning("disturbed: %s", disturbance)
    ratios = {"comparison": list(map(asdict, compare(baseline, run)))} if baseline else {}
    text: list[Text] = []
    for _, title, rows, notes in build_sections(run, baseline):
        text += ["", title, rows, *notes]
    return CommandResult(asdict(run) | ratios, text[1:], EXIT_OVER_BUDGET if over_budget else 0)
