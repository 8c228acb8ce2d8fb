"""Input faults: their names, and which windows of a stream they affect."""

import logging
from dataclasses import replace

from edge_har.frontends import Steps
from edge_har.model.stream import ModelOutputs
from edge_har.results import FAULT_MESSAGES, Fault
from edge_har.sources import Health
from edge_har.spec import Spec

WindowFaults = dict[int, Fault | None]
"""The windows that get no label, by end index. None marks input that may or may not be faulty."""

log = logging.getLogger(__name__)


class FaultMonitor:
    """Tracks a stream's fault, which persists while the window contains a faulty step."""

    is_calibrating = False
    """Whether `calibrate` needs more of the raw input."""
    check_scale = True

    def __init__(self, spec: Spec) -> None:
        self.fault: Fault | None = None
        """The fault of the latest window."""
        self.fault_count = 0
        self._window = spec.window
        self._detected_fault: Fault | None = None
        self.reset()

    def reset(self) -> None:
        """Start a new window. `fault` is preserved until the next prediction."""
        self._step_count = self._fault_end = 0

    def add_faults(self, health: Health) -> Health:
        """Return a copy of `health` with this stream's `fault` and `faults`."""
        return replace(health, fault=self.fault, faults=self.fault_count)

    def calibrate(self, values: object) -> None:
        """Receive the raw input `values`, before resampling. This is a no-op by default."""

    def check_windows(self, steps: Steps, outputs: ModelOutputs) -> WindowFaults | None:
        """Return the fault of each faulty window in `outputs`, keyed by its end index."""
        offset = self._step_count
        self._step_count += len(steps.values)
        if not (steps.faults or self._detected_fault):
            return None
        ends, window_faults = {output[0] for output in outputs}, WindowFaults()
        for end, fault in enumerate(steps.faults or [None] * len(steps.values), 1):
            if fault:
                self._detected_fault, self._fault_end = fault, offset + end + self._window
            if end in ends and (fault := self._report_fault(offset + end)):
                window_faults[end] = fault
        return window_faults

    def report_clip_fault(self, fault: Fault) -> Fault | None:
        """Log and return a fault for a window sampled uniformly across a whole clip."""
        self._detected_fault, self._fault_end = fault, self._step_count + 1
        return self._report_fault(self._step_count)

    def _report_fault(self, step_count: int) -> Fault | None:
        """Return the fault of the window that ends at `step_count`, and log any change."""
        fault = self._detected_fault if step_count < self._fault_end else None
        if fault and not self.fault:
            self.fault_count += 1
            log.warning("input fault, so no label is given: %s", FAULT_MESSAGES[fault])
        elif self.fault and not fault:
            log.info("the input fault has cleared")
        self.fault = self._detected_fault = fault
        return fault
