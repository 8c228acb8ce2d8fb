from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge_har._utils.formatting import format_percent
from edge_har.cli._command import Command, CommandResult
from edge_har.cli._console import Text
from edge_har.cli._options import NAMES, argument_after_model, report_option

if TYPE_CHECKING:
    from edge_har.evaluation import Evaluation


def _parse_merge_rule(text: str) -> tuple[str, list[str]]:
    new_name, _, old_names = text.partition("=")
    if not (new_name.strip() and old_names.strip()):
        raise click.BadParameter(f"expected NEW=A,B, such as stairs=up,down, not {text!r}")
    return new_name.strip(), NAMES(old_names)


@click.command(cls=Command, sensor_flags=True)
@click.argument("model")
@argument_after_model("data")
@click.option("--people", type=NAMES, metavar="A,B", help="Test only these people or groups.")
@click.option("--everyone", is_flag=True, help="Test the people that the model trained on too.")
@click.option(
    "--merge",
    type=_parse_merge_rule,
    multiple=True,
    metavar="NEW=A,B",
    help="Count these classes as one, named NEW.",
)
@click.option(
    "--rest",
    type=NAMES,
    metavar="A,B",
    help="Classes with no sets; '*' for all that the model lacks.",
)
@report_option(help="Write charts and tables here.")
def evaluate_model(
    model: str,
    data: str,
    merge: Iterable[tuple[str, list[str]]] = (),
    report: str | None = None,
    force: bool = False,
    **options: Any,
) -> CommandResult:
    """Evaluate a model on labelled data from unseen people."""
    from edge_har.evaluation import evaluate

    if report:  # a missing extra fails before the evaluation
        from edge_har.reports.evaluation import write_evaluation_report

    rules: dict[str, list[str]] = {}
    for new_name, old_names in merge:
        rules.setdefault(new_name, []).extend(old_names)
    result = evaluate(model, data, merge=rules, **options)
    if report:
        write_evaluation_report(result, report, Path(model).name, force=force)
    return CommandResult(result.to_dict(), format_evaluation(result))


def format_evaluation(result: "Evaluation") -> Iterator[Text]:
    rows = [
        (label, row.support, *map(format_percent, row[1:]))
        for label, row in result.per_class.items()
    ]
    yield [("label", "windows", "precision", "recall", "F1", "missed", "ROC area"), *rows]
    yield from ("", result.protocol)
    for unit, metrics in (("windows", result), ("whole clips", result.whole_clips)):
        if metrics:
            scores = f"accuracy {metrics.accuracy:.1%}, macro-F1 {metrics.macro_f1:.1%}"
            yield f"{len(metrics.truth):,} {unit}: {scores}"
    people = result.per_person.values()
    if len(people) > 1:
        yield f"Between them, accuracy ranges from {min(people):.1%} to {max(people):.1%}."
    if result.recordings and (summary := result.recordings.format_metrics()):
        yield from ("", [("on whole recordings", ""), *summary.items()])
