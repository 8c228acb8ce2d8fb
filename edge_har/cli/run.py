import logging
import os
import sys
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Unpack

import click

from edge_har.cli._command import Command
from edge_har.cli._console import ignore_broken_pipe, print_text
from edge_har.cli._options import THREAD_COUNT, argument_after_model

if TYPE_CHECKING:
    from edge_har.sources.options import SourceOptions

log = logging.getLogger(__name__)


@click.command(cls=Command, sensor_flags=True, streams=True)
@click.argument("model")
@argument_after_model("source")
@click.option("--video", metavar="OUT.mp4", help="Save the video with label, count and skeleton.")
@click.option("--web", is_flag=True, help="Serve a live page, on 127.0.0.1:8080 by default.")
@click.option("--web-address", metavar="[HOST:]PORT", help="Serve it here, as 0.0.0.0:8080.")
@click.option("--mqtt", metavar="URL", help="Report to mqtt[s]://HOST[:PORT][/TOPIC].")
@click.option("--threads", type=THREAD_COUNT, metavar="N", help="Default: 1.")
def run_model(
    model: str,
    source: str,
    as_json: bool = False,
    video: str | None = None,
    web: bool = False,
    web_address: str | None = None,
    mqtt: str | None = None,
    threads: int = 1,
    force: bool = False,
    **options: "Unpack[SourceOptions]",
) -> None:
    """Recognise activities from a sensor, a camera or a file.

    MODEL is a converted .tflite or a bundled model's name. SOURCE is a serial port, a recording,
    `-` for standard input, `simulated`, `picamera`, `usb:0`, a video file or a stream's URL.

    A terminal shows a live view, and a pipe gets JSON Lines of predictions and events. Ctrl-C
    ends the run, with a summary.
    """
    from edge_har.cli._signals import StopOnSignal
    from edge_har.outputs import Output
    from edge_har.outputs.json_lines import JsonLines
    from edge_har.outputs.summary import Summary
    from edge_har.runtime.recognizer import Recognizer

    recognizer = Recognizer(model, threads)
    summary = Summary()
    outputs: list[Output] = [summary]
    if video:
        from edge_har.outputs.video import DrawnVideo

        outputs.append(DrawnVideo(video, force=force))
    if web or web_address:
        from edge_har.outputs.web import ADDRESS, WebPage

        outputs.append(WebPage(web_address or ADDRESS))
    if mqtt is not None:
        from edge_har.outputs.mqtt import Mqtt

        outputs.append(Mqtt(mqtt))
    is_piped = as_json or not sys.stdout.isatty()
    if is_piped:
        outputs.append(JsonLines(sys.stdout))
    else:
        from edge_har.outputs.terminal import TerminalView

        outputs.append(TerminalView())
    if os.environ.get("NOTIFY_SOCKET"):
        from edge_har.outputs.watchdog import Watchdog

        outputs.append(Watchdog())
    outputs.append(StopOnSignal())
    predictions = recognizer.run(source, outputs, **options)
    with ignore_broken_pipe(), suppress(KeyboardInterrupt), closing(predictions):
        for _ in predictions:
            pass
    rows = [(label, t.bouts, t.reps, f"{t.seconds:.0f}") for label, t in summary.totals.items()]
    header = "activity", "bouts", "reps", "seconds"
    print_text([[header, *rows] if rows else "no bouts"], err=is_piped)
    health = recognizer.health
    if is_piped and (health.lost or health.rejected):
        log.warning("%(received)d received, %(lost)d lost, %(rejected)d rejected", vars(health))
