"""Baselines: the minimum work for each input, without edge-har. Each imports only what it uses."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

HOP_SAMPLES = 40
"""At 50 Hz, for `pocket` and `wrist`."""


def create_step_function(path: str) -> Callable[[], object]:
    """Return a function that sets one hop, invokes and reads the scores. It copies no state."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=1)
    interpreter.allocate_tensors()
    input_details, output_details = (
        interpreter.get_input_details()[0],
        interpreter.get_output_details()[0],
    )
    hop = np.ones(input_details["shape"], input_details["dtype"])

    def run_step() -> object:
        interpreter.set_tensor(input_details["index"], hop)
        interpreter.invoke()
        return interpreter.get_tensor(output_details["index"])

    return run_step


def repeat_step(run_step: Callable[[], object], count: int) -> None:
    for _ in range(count):
        run_step()


def load_tables(pattern: str) -> list[np.ndarray]:
    """Load each matching file into memory with a fixed schema; raise on a malformed row."""
    return [np.loadtxt(path, delimiter=",", skiprows=1) for path in Path().glob(pattern)]


def recognise_files(pattern: str, run_step: Callable[[], object]) -> None:
    repeat_step(run_step, sum(map(len, load_tables(pattern))) // HOP_SAMPLES)


def read_port(name: str, samples: int) -> None:
    """Parse `samples` text lines from the port in bulk."""
    import serial

    with serial.Serial(name, timeout=1) as port:
        rest = port.readline()[:0]
        while samples > 0:
            lines, _, rest = (rest + port.read(1 << 14)).rpartition(b"\n")
            samples -= len(np.array(lines.replace(b",", b" ").split(), np.float32)) // 3


def process_video(pose_rate: float = 0, output: str = "") -> None:
    """Decode the video, run MoveNet at `pose_rate` Hz, and encode it to `output` if given."""
    import cv2

    capture, writer, frames_due = cv2.VideoCapture("squats.mp4"), None, 0.0
    rate = capture.get(cv2.CAP_PROP_FPS)
    movenet = create_step_function(os.environ["EDGE_HAR_POSE_MODEL"]) if pose_rate else None
    while (frame := capture.read()[1]) is not None:
        frames_due += pose_rate / rate
        if movenet and frames_due >= 1:
            movenet()
            frames_due -= 1
        if output:
            code, size = cv2.VideoWriter.fourcc(*"mp4v"), frame.shape[1::-1]
            writer = writer or cv2.VideoWriter(output, code, rate, size)
            writer.write(frame)


def save_chart(path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure()
    figure.subplots().plot([1, 2])
    figure.savefig(path)


def count_peaks(values: np.ndarray) -> int:
    """Count signal peaks offline, as a baseline rep counter that assumes a known cadence."""
    from scipy import signal

    smooth = signal.filtfilt(*signal.butter(2, 3, fs=50), np.linalg.norm(values, axis=1))
    return len(signal.find_peaks(smooth, prominence=2, distance=15)[0])


def fit_one_epoch() -> None:
    """Train the Keras model for one epoch on windows with a stride of one hop."""
    import keras

    model = keras.saving.load_model("pocket.keras", compile=False)
    segments = [table[::5, 1:].repeat(2, axis=0) for table in load_tables("people/*[0-9].csv")]
    size = model.input_shape[1]
    x = np.array(
        [
            segment[start : start + size]
            for segment in segments
            for start in range(0, len(segment) - size, 16)
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, np.arange(len(x)) % 4, batch_size=64, verbose=0)
