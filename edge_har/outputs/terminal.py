"""A live terminal view of the prediction, the open bout, the scores and the source's health.

It is redrawn in place, and each ended bout prints a line above it.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich.bar import Bar
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from edge_har._utils.formatting import sanitize_text
from edge_har.outputs.base import Output, Update, Write
from edge_har.outputs.summary import Summary, format_event, format_prediction
from edge_har.results import FAULT_MESSAGES, Prediction
from edge_har.sources import Source
from edge_har.spec import CLASSIFY, REGRESSION, Spec

REFRESH_RATE = 4
MAX_ROWS = 12
BAR_WIDTH = 24


def _get_active_labels(prediction: Prediction) -> tuple[str | None, ...]:
    return prediction.labels or (prediction.label,)


class TerminalView(Output):
    """An output that redraws on its own thread, so it updates while the source is idle."""

    @contextmanager
    def open(self, source: Source, spec: Spec) -> Iterator[Write]:
        self._source, self._spec, self._summary = source, spec, Summary()
        self._console = Console()
        self._label_counts: Counter[str | None] = Counter()
        self._prediction_count = 0
        with Live(
            self,
            console=self._console,
            refresh_per_second=REFRESH_RATE,
            redirect_stderr=sys.stderr.isatty(),  # warnings then scroll above the view
        ):
            yield self._write_update

    def _write_update(self, update: Update) -> None:
        self._summary.write(update)
        self._prediction_count += len(update.predictions)
        for prediction in update.predictions:
            self._label_counts.update(_get_active_labels(prediction))
        for event in update.events:
            if event.kind == "bout_end":
                self._console.print(Text(format_event(event)))

    def __rich__(self) -> Group:
        latest, event = self._summary.prediction, self._summary.bout
        bout = Text(format_event(event, latest.time) if event and latest else "", "bold")
        headline, scores = self._render_headline(latest), self._render_scores(latest)
        return Group(headline, bout, "", scores, "", self._render_health(latest))

    def _render_headline(self, latest: Prediction | None) -> Text:
        if not self._source.health.connected:
            return Text("disconnected, reconnecting", "bold red")
        if latest is None:
            return Text(f"waiting for the first {self._spec.window_seconds:.3g} s of data", "dim")
        if latest.fault:
            return Text(f"input fault: {FAULT_MESSAGES[latest.fault]}", "bold red")
        is_certain = latest.label or (latest.task != CLASSIFY and latest.has_valid_input)
        headline = format_prediction(latest), "bold green" if is_certain else "bold yellow"
        return Text.assemble(headline, (f"  at {latest.time:.1f} s", "dim"))

    def _render_scores(self, latest: Prediction | None) -> Table:
        labels = self._spec.labels
        scores = latest.scores.tolist() if latest else [0.0] * len(labels)
        table = Table(box=None, pad_edge=False, header_style="dim")
        if self._spec.task == REGRESSION:
            table.add_column("output")
            table.add_column("value", justify="right")
            for label, value in zip(labels[:MAX_ROWS], scores, strict=False):
                table.add_row(Text(sanitize_text(label)), f"{value:.4g}" if latest else "")
            return table
        top_indices = sorted(range(len(labels)), key=lambda index: -scores[index])[:MAX_ROWS]
        table.add_column(no_wrap=True, max_width=30)
        table.add_column(max_width=BAR_WIDTH)
        table.add_column("now", justify="right", min_width=4)
        table.add_column("of the time", justify="right", style="dim", no_wrap=True)
        for index in sorted(top_indices):  # in the model's order, so that rows do not move
            label, score = labels[index], scores[index]
            color = "green" if latest and label in _get_active_labels(latest) else "bright_black"
            fraction = self._label_counts[label] / max(1, self._prediction_count)
            bar = Bar(1, 0, score, color=color)
            table.add_row(Text(sanitize_text(label)), bar, f"{score:.0%}", f"{fraction:.0%}")
        return table

    def _render_health(self, latest: Prediction | None) -> Text:
        health = self._source.health
        parts = [sanitize_text(self._source.name)]
        if health.rate:
            parts.append(f"{health.rate:.1f} Hz")
        if latest and latest.delay is not None:
            parts.append(f"delay {latest.delay * 1000:.0f} ms")
        line = Text.assemble(("  ".join(parts) + f"\n{health.received:,} received", "dim"))
        for name in ("lost", "rejected", "gaps", "reconnects", "faults"):
            count = getattr(health, name)
            line.append(f"  {count:,} {name}", "yellow" if count else "dim")
        return line
