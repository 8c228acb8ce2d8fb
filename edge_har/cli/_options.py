"""The options and parameter types that commands share."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from edge_har.errors import EdgeHarError


class _FiniteFloatRange(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return float(number)


POSITIVE_FLOAT = _FiniteFloatRange(0, min_open=True)
POSITIVE_INT = click.IntRange(1)
THREAD_COUNT = click.IntRange(1, 64)


def make_list_parser(item_type: Callable[[str], Any] = str.strip) -> Callable[[str], list[Any]]:
    return lambda text: [item_type(part) for part in text.split(",")]


NAMES = make_list_parser()


def make_output_type(*suffixes: str) -> Callable[[str], str]:
    """Return a type that validates an output path while parsing, before the work starts."""

    def check_path(path: str) -> str:
        from edge_har._utils.files import check_output

        context = click.get_current_context()
        force = context.params.get("force") is True
        try:
            check_output(path, suffixes, command=context.command.name, force=force)
        except ValueError as error:  # click would replace a ValueError's message
            raise EdgeHarError(str(error)) from error
        return path

    return check_path


def _check_argument_order(ctx: click.Context, argument: click.Parameter, text: str) -> str:
    from edge_har.model import BUNDLED

    def is_model(name: str) -> bool:
        return name.lower().endswith(".tflite") or (BUNDLED / f"{name}.tflite").is_file()

    if is_model(text) and not (is_model(ctx.params["model"]) or Path(text).is_dir()):
        raise click.UsageError(f"{text} is a model, so put it first")
    return text


argument_after_model = partial(click.argument, callback=_check_argument_order)
output_option = partial(click.option, "-o", "--out", "--output", "output", required=True)
report_option = partial(
    click.option, "-o", "--report", type=make_output_type(".html", ".htm"), metavar="OUT.html"
)


FORCE_FLAG = click.Option(
    ["--force"],
    is_flag=True,
    is_eager=True,  # `make_output_type` reads it
    help="Replace a file that this command did not write.",
)


def _make_option(name: str, metavar: str, help_text: str, value_type: Any = str) -> click.Option:
    return click.Option([name], type=value_type, metavar=metavar, help=help_text)


_ROTATIONS, _ROTATE_HELP = click.Choice([90, 180, 270]), "Rotate video clockwise, in degrees."
rotate_option = click.option("--rotate", type=_ROTATIONS, help=_ROTATE_HELP)
SENSOR_FLAGS = (
    _make_option("--rate", "HZ", "The source's samples or frames per second.", POSITIVE_FLOAT),
    click.Option(["--rotate"], type=_ROTATIONS, help=_ROTATE_HELP),
    _make_option("--units", "UNITS", "g, mg or m/s2; for a gyroscope deg/s or rad/s, as g,deg/s."),
    _make_option("--counts-per-g", "N", "Raw counts in 1 g, such as 16384.", POSITIVE_FLOAT),
    _make_option("--counts-per-dps", "N", "Raw counts in 1 deg/s, such as 131.", POSITIVE_FLOAT),
    click.Option(["--trust-units"], is_flag=True, help="Skip the gravity check of the unit."),
    _make_option("--axes", "X,Y,Z", "The sensor's axis for each of the model's, as y,-x,z."),
    _make_option("--baud", "N", "A port's baud rate. Default: 115200.", POSITIVE_INT),
    _make_option("--columns", "A,B,C", "The columns to read, x, y and z first."),
    _make_option("--time-column", "COLUMN", "The timestamp column."),
    _make_option("--time-unit", "UNIT", "The timestamp unit: s, ms, us, ns, min or days."),
)
"""The flags whose values are passed to `open_source`."""
