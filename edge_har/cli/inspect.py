from collections.abc import Iterator
from typing import Any

import click

from edge_har.cli._command import Command, CommandResult
from edge_har.cli._options import report_option

_UNKNOWN_VALUE_HINTS = {
    "rate": "unknown: there are no timestamps, so give --rate",
    "units": "unknown: give --units, or --counts-per-g for raw counts",
    "gravity": "unclear",
}


@click.command(cls=Command, sensor_flags=True)
@click.argument("file")
@report_option(help="Plot a recording's signals and their correlations.")
def inspect_file(file: str, **options: Any) -> CommandResult:
    """Describe a recording, a video, a model file or a data set."""
    from edge_har.inspection import inspect

    description = inspect(file, **options)
    return CommandResult(description, [list(_format_rows(description))])


def _format_rows(description: dict[str, Any], indent: str = "") -> Iterator[tuple[str, str]]:
    for name, value in description.items():
        if value is None and not indent:
            value = _UNKNOWN_VALUE_HINTS.get(name)
        if value in (None, {}, [], ()):
            continue
        if isinstance(value, dict):
            yield indent + name, ""
            yield from _format_rows(value, indent + "  ")
        elif isinstance(value, list | tuple) and isinstance(value[0], dict):
            yield indent + name, ""
            for entry in value:
                (_, title), *rest = dict(entry).items()
                details = (f"{key}: {_format_value(x, key)}" for key, x in rest if x is not None)
                yield f"{indent}  {title}", ", ".join(details)
        else:
            yield indent + name, _format_value(value)


def _format_value(value: object, key: str = "") -> str:
    if key == "shape" and isinstance(value, list):
        return " × ".join("any" if size is None else str(size) for size in value)
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.5g}" if isinstance(value, float) and value < 1e4 else str(value)
