"""The base class of all commands. docs/reference.md documents its behaviour."""

import json
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import click

from edge_har.cli._console import Text, ignore_broken_pipe, print_text
from edge_har.cli._options import FORCE_FLAG, SENSOR_FLAGS
from edge_har.errors import EdgeHarError

EXTRAS = {
    "convert": ("tensorflow", "keras", "h5py"),
    "formats": ("cbor2", "openpyxl", "pyarrow"),
    "mqtt": ("paho",),
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "report": ("matplotlib", "jinja2"),
    "train": ("sklearn", "scipy", "optuna", "sqlalchemy", "huggingface_hub", "safetensors"),
}


class CommandResult(NamedTuple):
    json_fields: dict[str, Any]
    """The object that `--json` prints."""
    text: Iterable[Text]
    status: int = 0


class Command(click.Command):
    """A command whose callback receives only explicit flags, and returns a `CommandResult`.

    With `streams`, the callback prints its own output instead, and receives `as_json`. A command
    that writes a file also accepts `--force`.
    """

    def __init__(self, *, sensor_flags: bool = False, streams: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._streams = streams
        if any(parameter.name in ("output", "report", "video") for parameter in self.params):
            self.params.append(FORCE_FLAG)
        json_help = "Print JSON Lines." if streams else "Print one JSON object."
        self.params.append(click.Option(["--json", "as_json"], is_flag=True, help=json_help))
        self.params += SENSOR_FLAGS if sensor_flags else ()

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [flag for flag in self.get_params(ctx) if isinstance(flag, click.Option)]
        for title, is_source in (("Options", False), ("Options for the source", True)):
            rows = (x.get_help_record(ctx) for x in flags if (x in SENSOR_FLAGS) == is_source)
            if records := list(filter(None, rows)):
                with formatter.section(title):
                    formatter.write_dl(records)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if type(error) is click.BadParameter:  # its message names the valid values
                raise
            usage = " ".join([ctx.command_path, *self.collect_usage_pieces(ctx)])
            cause = error.format_message().rstrip(".")
            raise click.UsageError(f"{cause} (usage: {usage}; see --help)") from error

    def invoke(self, ctx: click.Context) -> int:
        ctx.params = {k: v for k, v in ctx.params.items() if v is not None and v is not False}
        try:
            if self._streams:
                super().invoke(ctx)
                return 0
            return self._run_callback(ctx, ctx.params.pop("as_json", False))
        except ModuleNotFoundError as error:
            package = (error.name or "").partition(".")[0]
            extra = next((name for name, packages in EXTRAS.items() if package in packages), None)
            if extra is None:
                raise
            extra = "train" if self.name == "train" else extra  # train includes convert
            remedy = f'in the edge-har directory run: pip install ".[{extra}]"'
            raise EdgeHarError(f"{package} is missing; {remedy}") from error

    def _run_callback(self, ctx: click.Context, as_json: bool) -> int:
        with ExitStack() as stack:
            if sys.stderr.isatty():
                from edge_har.cli._bars import show_progress_bars

                stack.enter_context(show_progress_bars())
            result: CommandResult = super().invoke(ctx)
        with ignore_broken_pipe():
            if as_json:
                output = {"output": ctx.params["output"]} if "output" in ctx.params else {}
                click.echo(json.dumps(output | result.json_fields, allow_nan=False))
            else:
                print_text(result.text)
        return result.status
