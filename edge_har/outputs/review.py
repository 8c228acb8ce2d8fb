"""Drawing a form review on its video."""

from edge_har._utils.files import PathLike, check_output
from edge_har.activity.review import Review
from edge_har.outputs.drawing import draw_overlay, format_form_notes
from edge_har.outputs.video import CODECS, open_video_writer
from edge_har.progress import start_task
from edge_har.sources import open_source


def draw_review(video: PathLike, review: Review, output: PathLike, *, force: bool = False) -> None:
    """Write `video` with the skeleton, the rep count, and a ring on each deviating joint."""
    check_output(output, CODECS, video, command="form", force=force)
    with (
        open_video_writer(output, round(review.rate, 2), command="form", force=force) as write,
        open_source(video, **review.source_options) as source,
        start_task("drawing seconds", len(review.keypoints) / review.rate) as task,
    ):
        for frames, times, _ in source:
            assert times is not None
            task.update_progress(now := times[0])
            count = sum(rep.end <= now + 1.5 / review.rate for rep in review.reps)
            form = next((rep.form for rep in review.reps if rep.start <= now < rep.end), None)
            notes, marks = format_form_notes(form)
            for departure in review.departures or ():
                if departure.start <= now < departure.end:
                    joint = departure.joint.replace("_", " ")
                    notes.append(f"{joint} {departure.degrees:+.0f} deg")
                    marks.append(departure.joint)
            keypoints = review.keypoints[min(round(now * review.rate), len(review.keypoints) - 1)]
            write(draw_overlay(frames[0], None, keypoints, [f"reps: {count}", *notes], marks), now)
