from typing import TYPE_CHECKING, Any

import click

from edge_har.cli._command import Command, CommandResult
from edge_har.cli._console import Text
from edge_har.cli._options import NAMES, POSITIVE_FLOAT, rotate_option

if TYPE_CHECKING:
    from edge_har.activity.alignment import Departure
    from edge_har.activity.reps import Rep


@click.command(cls=Command)
@click.argument("recording", metavar="VIDEO")
@click.option("--reference", metavar="VIDEO", help="The exercise done well, from the same side.")
@click.option("--joint", type=NAMES, metavar="A,B", help="Default: the exercise's.")
@click.option("--tolerance", type=POSITIVE_FLOAT, metavar="DEGREES", help="Default: 25.")
@click.option("--rate", type=POSITIVE_FLOAT, metavar="HZ", help="For video without timestamps.")
@rotate_option
@click.option("--video", metavar="OUT.mp4", help="Save the video with count and marks.")
def review_video(
    recording: str, video: str | None = None, force: bool = False, **options: Any
) -> CommandResult:
    """Count the repetitions in a video, and review their form.

    Each repetition gets a range, a left-right symmetry and a tempo. With a reference, the
    intervals in which a joint departs from it are listed. The recognized exercise selects the
    joints; --joint selects from shoulder, elbow, hip and knee instead.
    """
    from edge_har._utils.files import check_output
    from edge_har.activity.review import review_form
    from edge_har.outputs.review import draw_review
    from edge_har.outputs.video import CODECS

    if video:
        inputs = recording, options.get("reference")
        check_output(video, CODECS, *inputs, command="form", force=force)
    review = review_form(recording, **options)
    if video:
        draw_review(recording, review, video, force=force)
    header = "rep", "from", "lasts", "joint", "range", "closing", "opening", "symmetry"
    rows = [(number, *_format_rep_row(rep)) for number, rep in enumerate(review.reps, 1)]
    title = f"{review.exercise or 'unknown exercise'}: {', '.join(review.joints) or 'all joints'}"
    text: list[Text] = [title, "", [header, *rows] if rows else "no repetitions"]
    if review.departures is not None:
        table = [("departs", "from", "to", "by", "reference at")]
        table += map(_format_departure_row, review.departures)
        text += ["", table if review.departures else "no departures from the reference"]
    return CommandResult(review.to_dict(), text)


def _format_rep_row(rep: "Rep") -> tuple[str, ...]:
    times = f"{rep.start:.1f} s", f"{rep.end - rep.start:.1f} s"
    if not (form := rep.form):
        return *times, *"-" * 5
    tempo = f"{form.closing:.1f} s", f"{form.opening:.1f} s"
    symmetry = "-" if form.symmetry is None else f"{form.symmetry:.0%}"
    lagging = f", {form.lagging} moves less" if form.lagging else ""
    return *times, form.joint, f"{form.range:.0f}°", *tempo, symmetry + lagging


def _format_departure_row(departure: "Departure") -> tuple[str, str, str, str, str]:
    times = departure.start, departure.end, departure.reference_time
    start, end, reference_time = (f"{time:.1f} s" for time in times)
    return departure.joint, start, end, f"{departure.degrees:+.0f}°", reference_time
