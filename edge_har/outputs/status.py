"""A run's state and health as JSON, for outputs that report from their own thread."""

import math
import threading
import time
from collections import deque
from dataclasses import asdict
from typing import Any

from edge_har._utils.system_info import read_condition
from edge_har.activity.events import Event
from edge_har.outputs.base import Update
from edge_har.outputs.summary import Summary
from edge_har.sources import Source
from edge_har.spec import Spec

RECENT_BOUTS = 12
CONDITION_SECONDS = 5.0


class Status(Summary):
    """A `Summary` that one other thread may read while the run calls `write`."""

    def __init__(self, source: Source, spec: Spec) -> None:
        super().__init__()
        self._source, self._labels = source, spec.labels
        self._start_time, self._update_time = time.time(), time.monotonic()
        self._ended_bouts: deque[Event] = deque(maxlen=RECENT_BOUTS)
        self._condition: dict[str, Any] = {}
        self._condition_time = -math.inf
        self._lock = threading.Lock()

    def write(self, update: Update) -> None:
        self._update_time = time.monotonic()
        with self._lock:
            super().write(update)
            self._ended_bouts.extendleft(e for e in update.events if e.kind == "bout_end")

    def get_state(self) -> dict[str, Any]:
        """Return the latest prediction, the recent bouts (newest first) and the reps by label."""
        with self._lock:
            bouts = list(self._ended_bouts)
            reps = {label: total.reps for label, total in self.totals.items()}
            if bout := self.bout:
                bouts.insert(0, bout)
                reps[bout.label] = reps.get(bout.label, 0) + bout.count
        prediction = self.prediction if self._source.health.connected else None
        return {
            "labels": self._labels,
            "prediction": prediction and prediction.to_dict(),
            "bouts": [bout.to_dict() for bout in bouts[:RECENT_BOUTS]],
            "reps": reps,
        }

    def get_health(self) -> dict[str, Any]:
        now = time.monotonic()
        if now - self._condition_time > CONDITION_SECONDS:  # on a Pi this starts a process
            self._condition, self._condition_time = asdict(read_condition()), now
        run = {"source": self._source.name, "started": round(self._start_time, 3)}
        silence = {"silent": round(max(0, now - self._update_time), 1)}
        return run | silence | asdict(self._source.health) | self._condition
