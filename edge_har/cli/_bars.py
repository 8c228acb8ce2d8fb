"""Terminal progress bars. They redraw only on update, so no thread perturbs a measurement."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from edge_har._utils.formatting import sanitize_text
from edge_har.progress import Task, display

REDRAW_SECONDS = 0.1


@contextmanager
def show_progress_bars() -> Iterator[None]:
    """Show a transient bar for each open task. Warnings scroll above the bars."""
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[status]}", "dim", markup=False),
        console=Console(stderr=True, soft_wrap=True),  # a path in a warning is not wrapped
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    bar_ids: dict[Task, TaskID] = {}
    redraw_time = 0.0

    def update_bars(tasks: Sequence[Task]) -> None:
        nonlocal redraw_time
        if list(tasks) == list(bar_ids) and monotonic() < redraw_time:
            return
        for task in bar_ids.keys() - tasks:
            bars.remove_task(bar_ids.pop(task))
        for task in tasks:
            if task not in bar_ids:
                bar_ids[task] = bars.add_task(sanitize_text(task.what), total=task.total, status="")
            bars.update(bar_ids[task], completed=task.done, status=sanitize_text(task.status))
        bars.refresh()
        redraw_time = monotonic() + REDRAW_SECONDS

    token = display.set(update_bars)
    try:
        with bars:
            yield
    finally:
        display.reset(token)
