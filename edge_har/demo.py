"""Runs a model on a simulated wearable, read through pyserial."""

from collections.abc import Iterator
from contextlib import closing

from edge_har._utils.files import PathLike
from edge_har.results import Prediction
from edge_har.runtime.recognizer import Recognizer
from firmware_bridge.wearer import Wearer


def simulated_run(
    model: PathLike = "pocket", seconds: float = 33
) -> Iterator[tuple[str, Prediction]]:
    """Yield the simulator's ground-truth activity and the model's prediction, in real time."""
    recognizer, wearer = Recognizer(model), Wearer()
    with closing(recognizer.run("simulated")) as predictions:
        for prediction in predictions:
            window_middle = prediction.time - recognizer.spec.window_seconds / 2
            yield wearer.get_activity(window_middle), prediction
            if prediction.time >= seconds:
                return
