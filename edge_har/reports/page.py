"""A self-contained HTML page of headings, tables and charts, with no scripts."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from edge_har._utils.files import PathLike, check_replacement, write_atomically
from edge_har._utils.types import Array

WIDTH_INCHES = 10
MAX_TICK_LABELS = 40
"""Above this number of labels or people, a chart omits their names."""
# Okabe and Ito's colours, which colour-blind readers can distinguish.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555", "#b8ab00")

_STYLE: dict[str, Any] = {
    "axes.prop_cycle": f"cycler(color={list(COLORS)})".replace("#", ""),
    "axes.edgecolor": "#999999",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "edge-har",
    "text.parse_math": False,  # a label with dollar signs stays text
}


class Page:
    """An HTML page builder. Every string is escaped, and never interpreted as markup."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title, self._subtitle = title, subtitle
        self._blocks: list[dict[str, Any]] = []

    def add_heading(self, text: str) -> None:
        self._blocks.append({"kind": "heading", "text": text})

    def add_text(self, text: str) -> None:
        self._blocks.append({"kind": "text", "text": text})

    def add_metrics(self, metrics: Mapping[str, object]) -> None:
        """Add a row of headline values, each under its name."""
        self._blocks.append({"kind": "metrics", "metrics": metrics})

    def add_table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self._blocks.append({"kind": "table", "header": header, "rows": list(rows)})

    @contextmanager
    def add_figure(
        self, caption: str, height: float = 3.5, width: float = WIDTH_INCHES
    ) -> Iterator[Figure]:
        """Yield a matplotlib figure of `width` by `height` inches, and add it after the block."""
        image = io.BytesIO()
        with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure((width, height), layout="constrained")
            yield figure
            figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
        svg = base64.b64encode(image.getvalue()).decode()
        self._blocks.append({"kind": "figure", "text": caption, "svg": svg})

    def write_html(self, path: PathLike, command: str, force: bool = False) -> None:
        check_replacement(path, command=command, force=force)
        template = Path(__file__).with_name("page.html").read_text("utf-8")
        html = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
            title=self._title, subtitle=self._subtitle, blocks=self._blocks
        )
        with write_atomically(path, command) as temporary_path:
            temporary_path.write_text(html, "utf-8", errors="replace")


def plot_heat_map(
    axes: Axes, cells: Array, names: Sequence[str], colors: str, limits: tuple[int, int], fmt: str
) -> AxesImage:
    """Plot the square matrix `cells` with each value as text. NaN cells are left blank."""
    image = axes.imshow(cells, colors, vmin=limits[0], vmax=limits[1])
    if len(names) <= MAX_TICK_LABELS:
        axes.set_xticks(range(len(names)), shorten_names(names), rotation=40, ha="right")
        axes.set_yticks(range(len(names)), shorten_names(names))
        for row, column in np.argwhere(~np.isnan(cells)):
            value = cells[row, column]
            color = "white" if abs(value) > 0.6 * limits[1] else "black"
            axes.text(column, row, format(value, fmt), ha="center", va="center", color=color)
    return image


def shorten_names(names: Sequence[str], max_length: int = 28) -> list[str]:
    head = max_length // 3
    tail = head + 1 - max_length
    return [name if len(name) <= max_length else f"{name[:head]}…{name[tail:]}" for name in names]
