"""Writing video files, and the output that saves a run's annotated frames."""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import cv2

from edge_har._utils.files import PathLike, check_output, write_atomically
from edge_har._utils.stderr import suppress_native_stderr
from edge_har._utils.types import Array, Floats
from edge_har.activity.events import Event
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.outputs.base import Output, Update, Write
from edge_har.outputs.drawing import draw_overlay, format_form_notes
from edge_har.outputs.summary import Summary
from edge_har.results import Prediction
from edge_har.sources import Chunk, Source, open_source
from edge_har.sources.video.capture import DEFAULT_FRAME_RATE, VideoSource, open_video
from edge_har.sources.video.truncation import is_truncated
from edge_har.spec import Spec
from edge_har.vision.sampling import FrameSampler

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG", ".webm": "VP80"}
MAX_QUEUED_FRAMES = 8


@contextmanager
def open_video_writer(
    path: PathLike,
    rate: float,
    *,
    keep_on_error: bool = False,
    command: str | None = None,
    force: bool = False,
) -> Iterator[Callable[[Array, float], None]]:
    """Yield a function that accepts an RGB frame and its time, and writes at constant `rate`.

    The partial file is preserved on SIGINT or a broken pipe, and on errors if `keep_on_error`.
    `command` and `force` are those of `check_output`.
    """
    check_output(path, CODECS, command=command, force=force)
    codec = int.from_bytes(CODECS[Path(path).suffix.lower()].encode(), "little")
    writer, sampler, size, interruption = cv2.VideoWriter(), FrameSampler(rate), None, None

    def write(frame: Array, time: float) -> None:
        nonlocal size
        size = size or (frame.shape[1], frame.shape[0])
        if not writer.isOpened():
            with suppress_native_stderr():  # OpenCV calls VP8 unsupported, and then encodes it
                if not writer.open(utf8_path, cv2.CAP_FFMPEG, codec, rate, size):
                    raise EdgeHarError(f"this OpenCV cannot encode {path}; end its name with .avi")
        # A camera can reconnect at another size, and the writer would drop those frames.
        bgr = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), size)
        for _ in sampler.sample_frame(time)[0]:
            writer.write(bgr)

    with (
        write_atomically(path, command) as temporary_path,
        _make_utf8_path(temporary_path) as utf8_path,
    ):
        try:
            yield write
        except BaseException as error:
            failed = isinstance(error, Exception) and not isinstance(error, BrokenPipeError)
            if (failed and not keep_on_error) or not writer.isOpened():
                raise
            interruption = error
        finally:
            writer.release()
        if not _is_complete(temporary_path):
            raise EdgeHarError(f"cannot finish {path}; check the free disk space")
    if interruption:
        raise interruption


@contextmanager
def _make_utf8_path(path: Path) -> Iterator[str]:
    """Yield `path`, or a temporary symlink to it if it is not UTF-8, on which OpenCV segfaults."""
    if os.fsencode(path) == str(path).encode("utf-8", "replace"):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as directory:
        symlink = Path(directory, "video" + path.suffix)
        symlink.symlink_to(path)
        yield str(symlink)


def _is_complete(path: Path) -> bool:
    """Return whether the video at `path` is readable, as OpenCV does not report write errors."""
    with suppress(EdgeHarError), closing(open_video(str(path))) as written:
        return written.stated_frames > 0 and not is_truncated(path)
    return False


class DrawnVideo(Output):
    """An output that draws and encodes on its own thread, and never blocks a live source."""

    shows_frames = True

    def __init__(self, path: PathLike, *, force: bool = False) -> None:
        self._path, self._force = Path(path), force

    @contextmanager
    def open(self, source: Source, spec: Spec) -> Iterator[Write]:
        if not isinstance(source, VideoSource):
            raise BadValueError(f"{source.name} is not a camera or a video; omit --video")
        input_name = getattr(source, "address", source.name)
        check_output(self._path, CODECS, input_name, command="run", force=self._force)
        rate = round(source.health.rate or DEFAULT_FRAME_RATE, 2)
        summary, jobs, clip_predictions = Summary(), deque[Future[None]](), list[Prediction]()

        def draw_frame(
            chunk: Chunk, latest: Prediction | None, keypoints: Floats | None, bout: Event | None
        ) -> None:
            assert chunk.times is not None
            notes, marks = format_form_notes(bout.form if bout else None)
            count = [f"reps: {bout.count}"] if bout and bout.count else []
            frame = draw_overlay(chunk.values[0], latest, keypoints, count + notes, marks)
            save(frame, chunk.times[0])

        def write(update: Update) -> None:
            summary.write(update)
            if update.chunk is None:
                clip_predictions.extend(update.predictions)
                return
            while jobs and (jobs[0].done() or (len(jobs) >= MAX_QUEUED_FRAMES and not source.live)):
                jobs.popleft().result()
            if len(jobs) < MAX_QUEUED_FRAMES:
                arguments = update.chunk, summary.prediction, update.keypoints, summary.bout
                jobs.append(pool.submit(draw_frame, *arguments))

        open_writer = partial(open_video_writer, self._path, rate, command="run", force=self._force)
        with open_writer(keep_on_error=source.live) as save, ThreadPoolExecutor(1, "draw") as pool:
            yield write
            for job in jobs:
                job.result()
        for prediction in clip_predictions:  # available only after the last frame
            with open_writer() as save, open_source(self._path) as video:
                for index, chunk in enumerate(video):
                    save(draw_overlay(chunk.values[0], prediction), index / rate)
