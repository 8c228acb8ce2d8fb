from dataclasses import asdict
from typing import Any

import click

from edge_har.cli._command import Command, CommandResult
from edge_har.cli._options import POSITIVE_FLOAT, output_option


@click.command(cls=Command, sensor_flags=True)
@click.argument("source")
@output_option(
    required=False,
    default="recordings",
    metavar="DIR",
    help="The data set's directory, or a new .csv or .mkv file. Default: recordings.",
)
@click.option("--label", metavar="NAME", help="The activity. Adds the file to the manifest.")
@click.option("--person", metavar="NAME", help="The subject, for splitting data by person.")
@click.option("--reps", type=click.IntRange(0), metavar="N", help="Repetitions in the set.")
@click.option("--seconds", type=POSITIVE_FLOAT, metavar="S", help="Default: until Ctrl-C.")
def record_source(source: str, output: str, **options: Any) -> CommandResult:
    """Capture a sensor or a camera, for teach, train and eval."""
    from edge_har.recorder import record

    result = record(source, output, **options)
    kind = "samples" if result.path.suffix.lower() == ".csv" else "frames"
    losses = [(name, getattr(result.health, name)) for name in ("lost", "rejected", "gaps")]
    rows = [("file", result.path), ("seconds", f"{result.seconds:.2f}"), (kind, result.count)]
    rows += [row for row in losses if row[1]]
    return CommandResult(asdict(result) | {"path": str(result.path)}, [rows])
