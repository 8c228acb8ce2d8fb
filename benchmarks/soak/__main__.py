import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path

import click

from benchmarks import soak
from benchmarks.soak.devices import STALL_SECONDS, Board, Camera, Device
from benchmarks.soak.run import WATCHDOG_SECONDS, Fault, Run
from edge_har.inspection import inspect
from edge_har.spec import FrameInput, Spec
from tests.models import write_tiny_model
from tests.runs import wait_until

MAX_GROWTH_MEGABYTES = 4
RUNS = ("binary board, JSON", "text board, terminal", "camera, JSON", "camera, terminal")

Finding = tuple[str, bool]
"""A measurement with its target, and whether the target is met."""


def inject_faults(run: Run, device: Device, seconds: float) -> Iterator[Finding]:
    faults = dict.fromkeys(
        (device.send_garbage, device.unplug, device.stall, device.restart, run.reset_connections),
        run.wait_for_prediction,
    ) | {run.restart_broker: run.wait_for_message}
    run.wait_for_prediction()
    run.wait_for_message()
    usages, recovery, end = [run.measure_usage()], defaultdict(list), time.monotonic() + seconds
    while len(usages) < 2 or time.monotonic() < end:
        for fault, recover in faults.items():
            fault()
            recovery[fault.__name__.replace("_", " ")].append(recover())
        usages.append(run.measure_usage())
    slowest = ", ".join(f"{name} {max(times):.1f} s" for name, times in recovery.items())
    yield f"recovered from {len(usages) - 1} of each fault, at worst: {slowest}", True
    before, halfway, last = usages[0], usages[len(usages) // 2], usages[-1]
    memory = f"memory {before[0]:.1f} MB, {halfway[0]:.1f} halfway, then {last[0]:.1f}"
    flat = last.megabytes - halfway.megabytes < MAX_GROWTH_MEGABYTES
    yield f"{memory} (target: within {MAX_GROWTH_MEGABYTES} of halfway)", flat
    for name in ("threads", "files"):
        first, final = getattr(before, name), getattr(last, name)
        yield f"{name} {first}, then {final} (target: no more)", final <= first


def check_outputs(run: Run, terminal: bool, video: Path | None) -> Iterator[Finding]:
    """Check the final content of each output."""
    wait_until(lambda: "stopped" in run.broker.get_payloads("status"))
    heard = run.broker.get_payloads("events")
    if terminal:
        yield "the live view ends with a summary", b"bouts" in run.printed[-2000:]
    else:
        printed = [line for line in map(json.loads, run.printed.splitlines()) if "kind" in line]
        for event in heard:  # only MQTT messages have these keys
            del event["run_id"], event["unix_time"]
        yield f"{len(heard)} events at the broker (target: all {len(printed)})", heard == printed
    times, notices = zip(*run.notices, strict=True)
    longest = max(later - earlier for earlier, later in pairwise(times))
    fed = longest < WATCHDOG_SECONDS and (notices[0], notices[-1]) == (b"READY=1", b"STOPPING=1")
    yield f"the watchdog waited {longest:.1f} s at most (target: {WATCHDOG_SECONDS})", fed
    if video:
        yield f"the drawn video opens, with {inspect(video)['frames']} frames", True


def run_soak(name: str, seconds: float, camera_model: str | None) -> list[Finding]:
    found: list[Finding] = []
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        video = directory / "drawn.mp4" if "camera" in name else None
        device = stack.enter_context(closing(Camera() if video else Board("binary" in name)))
        arguments = ["pocket", device.name]
        if video:
            spec = Spec(FrameInput(32, 32), ("dark", "light"), window=4, hop=1, rate=15)
            model = camera_model or write_tiny_model(directory / "frames.tflite", spec)
            arguments = [model, device.name, "--video", video]
        run = Run(arguments, "terminal" in name, directory, stack)
        try:
            found += inject_faults(run, device, seconds)
            with device.send_lock:
                time.sleep(STALL_SECONDS)
                run.stop()
            found += check_outputs(run, "terminal" in name, video)
        except Fault as fault:
            found.append((str(fault), False))
    return found


@click.command(help=soak.__doc__)
@click.argument("seconds", type=float, default=600)
@click.option("--camera-model", help="Such as workout. Default: a tiny one, with random weights.")
def main(seconds: float, camera_model: str | None) -> None:
    with ThreadPoolExecutor(len(RUNS)) as pool:
        results = list(pool.map(lambda name: run_soak(name, seconds, camera_model), RUNS))
    for name, found in zip(RUNS, results, strict=True):
        click.echo(name)
        for text, met in found:
            click.echo(f"  {text}" if met else f"  MISSED: {text}")
    missed = sum(not met for found in results for _, met in found)
    click.echo(f"{missed} crashes, hangs, leaks or losses (target: 0)")
    sys.exit(bool(missed))


main()
