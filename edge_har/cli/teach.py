from dataclasses import asdict
from typing import Any

import click

from edge_har.cli._command import Command, CommandResult
from edge_har.cli._options import NAMES, argument_after_model, make_output_type, output_option


@click.command(cls=Command, sensor_flags=True)
@click.argument("model")
@argument_after_model("data")
@output_option(type=make_output_type(".tflite"), metavar="OUT.tflite", help="The new model.")
@click.option("--only", is_flag=True, help="Keep only the classes in DATA.")
@click.option("--rest", type=NAMES, metavar="A,B", help="Classes of inactivity.")
def teach_model(model: str, data: str, output: str, **options: Any) -> CommandResult:
    """Add classes to a model, or adapt it, from 30 s of each.

    MODEL is a converted .tflite or a bundled model's name. DATA is a directory that `record`
    wrote, or any labelled data.
    """
    from edge_har.teaching import teach

    result = teach(model, data, output, **options)
    rows = [
        (label, f"{seconds:.0f}", "new" if label in result.added else "adapted")
        for label, seconds in result.seconds.items()
    ]
    rest_note = f"; rest: {', '.join(result.rest)}" if result.rest else ""
    summary = f"Wrote {output} with {len(result.labels)} labels{rest_note}."
    return CommandResult(asdict(result), [[("label", "seconds", ""), *rows], summary])
