import json
import logging
from contextlib import suppress

import click

from edge_har.cli._command import Command
from edge_har.cli._console import ignore_broken_pipe, print_text
from edge_har.cli._options import POSITIVE_FLOAT

log = logging.getLogger(__name__)


@click.command(cls=Command, streams=True)
@click.argument("model", default="pocket")
@click.option("--seconds", type=POSITIVE_FLOAT, metavar="S", help="How long to run. Default: 33.")
def run_demo(model: str, as_json: bool = False, **options: float) -> None:
    """Recognise a simulated wearer's activities, with no hardware.

    A phone in a pocket streams through a serial port, in real time.
    """
    from edge_har.demo import simulated_run
    from edge_har.outputs.summary import format_prediction

    log.info("the first prediction comes once the model's window has filled")
    with suppress(KeyboardInterrupt), ignore_broken_pipe():
        for index, (truth, prediction) in enumerate(simulated_run(model, **options)):
            if as_json:
                click.echo(json.dumps(prediction.to_dict() | {"simulated": truth}))
                continue
            header = [] if index else ["   time  simulated   recognised"]
            row = f"{prediction.time:5.1f} s  {truth:<10}  {format_prediction(prediction)}"
            print_text([*header, row])
    log.info("with a board of your own: edge-har run %s /dev/ttyACM0", model)
