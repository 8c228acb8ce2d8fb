"""Progress reporting for long tasks: sparse log lines, or a caller's `display` function."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

Item = TypeVar("Item")

MIN_LOG_INTERVAL_SECONDS = 10.0
LOG_INTERVAL_FRACTION = 0.1
"""The log interval as a fraction of the elapsed time, so one day gives under 100 lines."""

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Task:
    what: str
    total: float | None
    start_time: float
    done: float = 0
    note: str = ""
    last_log_seconds: float = 0
    """The task's elapsed seconds at its last log line."""

    def update_progress(self, done: float, note: str = "") -> None:
        self.done, self.note = done, note
        display.get()(_open_tasks.get())

    @property
    def status(self) -> str:
        """The progress as text, such as `3 of 20, about 40 s left, loss 0.31`."""
        count = f"{self.done:,.0f}" if self.done else ""
        remaining = ""
        if self.total:
            count = f"{self.done:,.0f} of {self.total:,.0f}"
            if 0 < self.done < self.total:
                seconds = (monotonic() - self.start_time) * (self.total / self.done - 1)
                span = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
                remaining = f"about {span} left"
        return ", ".join(filter(None, (count, remaining, self.note)))


def log_progress(tasks: Sequence[Task]) -> None:
    if not tasks:
        return
    outermost = tasks[0]
    elapsed = monotonic() - outermost.start_time
    interval = max(MIN_LOG_INTERVAL_SECONDS, LOG_INTERVAL_FRACTION * elapsed)
    if elapsed - outermost.last_log_seconds >= interval:
        outermost.last_log_seconds = elapsed
        log.info("; ".join(f"{task.what}: {task.status}".rstrip(": ") for task in tasks))


display: ContextVar[Callable[[Sequence[Task]], None]] = ContextVar("display", default=log_progress)
"""The callback that receives the open tasks, outermost first, when one starts, advances or ends."""
_open_tasks: ContextVar[tuple[Task, ...]] = ContextVar("open", default=())


@contextmanager
def start_task(description: str, total: float | None = None) -> Iterator[Task]:
    """Open a task for the duration of the block. Call its `update_progress` as work advances."""
    task = Task(description, total, monotonic())
    _open_tasks.set((*_open_tasks.get(), task))
    try:
        task.update_progress(0)
        yield task
    finally:
        _open_tasks.set(tuple(other for other in _open_tasks.get() if other is not task))
        display.get()(_open_tasks.get())


def track_progress(items: Collection[Item], description: str) -> Iterator[Item]:
    """Yield `items`, and report the count as the progress of a task named `description`."""
    with start_task(description, len(items)) as task:
        for done, item in enumerate(items, 1):
            yield item
            task.update_progress(done)
