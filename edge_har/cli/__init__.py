"""The `edge-har` command. Each public module here is the sub-command of its name.

A module defines one `Command`, which imports its dependencies lazily so that `--help` is instant.
"""

import importlib
import logging
import os
import signal
import sys
from typing import NoReturn

import click

from edge_har._utils.formatting import sanitize_text
from edge_har.cli._console import StderrLogHandler, configure_streams
from edge_har.errors import EdgeHarError

COMMANDS = (
    *("demo", "convert", "run", "record", "teach", "train"),
    *("eval", "bench", "form", "export", "inspect", "doctor"),
)
EXIT_INTERRUPTED = 130


class LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise click.UsageError(f"no command {cmd_name}; choose from {', '.join(COMMANDS)}")
        members = vars(importlib.import_module(f"{__name__}.{cmd_name}")).values()
        (command,) = (member for member in members if isinstance(member, click.Command))
        command.name = cmd_name
        return command


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="edge-har")
def cli() -> None:
    """Convert, run and measure activity-recognition models. Start with `edge-har demo`."""


def main() -> None:
    configure_streams()
    for package in ("edge_har", "edge_har_convert", "edge_har_train", "firmware_bridge"):
        logging.getLogger(package).addHandler(StderrLogHandler())
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in ("SIGHUP", "SIGBREAK"):  # the terminal closed, on POSIX and on Windows
        signal_number = getattr(signal, name, None)
        if (
            signal_number and signal.getsignal(signal_number) != signal.SIG_IGN
        ):  # nohup ignores SIGHUP
            signal.signal(signal_number, _handle_hangup)
    try:
        sys.exit(cli(prog_name="edge-har", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(EXIT_INTERRUPTED)
    except EdgeHarError as error:
        _exit_with_error(str(error))
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        message = f"{error.filename}: {reason}; check the path" if error.filename else reason
        _exit_with_error(message)


def _handle_hangup(signal_number: int, _frame: object) -> None:
    """Raise SIGTERM once. The shell and the kernel may each send SIGHUP for one hangup."""
    signal.signal(signal_number, lambda *_: None)
    signal.raise_signal(signal.SIGTERM)


def _exit_with_error(message: str, status: int = 1) -> NoReturn:
    click.echo(f"error: {sanitize_text(message)}", err=True)
    sys.exit(status)
