from dataclasses import asdict
from pathlib import Path

import click

from edge_har.cli._command import Command, CommandResult
from edge_har.cli._options import output_option


@click.command(cls=Command)
@click.argument("model")
@output_option(type=click.Path(file_okay=False), metavar="DIR", help="Also an Arduino library.")
@click.option("--name", metavar="NAME", help="File and symbol prefix. Default: the model's.")
def export_c(
    model: str, output: str, name: str | None = None, force: bool = False
) -> CommandResult:
    """Write a sensor model as C for a microcontroller."""
    from edge_har_convert.export import export

    result = export(model, output, name=name, force=force)
    c99, micro = result.c99, result.micro
    rows = [
        ("samples", ", ".join(f"{channel.name} in {channel.unit}" for channel in result.channels)),
        (
            "rate",
            f"{result.rate:g} Hz; scores after {result.window} samples, then every {result.hop}",
        ),
        ("labels", ", ".join(result.labels)),
        ("", ""),
        ("C99", f"{Path(output, 'src', result.name)}.c and .h"),
        ("flash", f"about {c99.flash_bytes:,} bytes, {c99.constant_bytes:,} of them constants"),
        ("RAM", f"about {c99.ram_bytes:,} bytes, {c99.state_bytes:,} of them state"),
        ("", ""),
        ("TFLite Micro", f"{Path(output, 'extras/tflite_micro', result.name)}_tflite.cc and .h"),
        ("model", f"{micro.model_bytes:,} bytes, {micro.precision}"),
        ("arena", f"{micro.arena_bytes:,} bytes" if micro.arena_bytes else "not measured"),
        ("operators", ", ".join(micro.operators)),
    ]
    return CommandResult(asdict(result), [rows])
