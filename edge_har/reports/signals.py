"""A recording's signals, their autocorrelation, and the correlation between its axes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_har._utils.files import PathLike
from edge_har._utils.types import Array, Times
from edge_har.reports.page import Page, plot_heat_map
from edge_har.sources import Chunk
from edge_har.spec import Channel
from firmware_bridge.column_names import MOTION

MAX_CHANNELS = 12
MAX_PLOT_POINTS = 1200
DETAIL_SECONDS = 10
MAX_LAG_SECONDS = 5
NOMINAL_RATE = 50
"""The sample rate that converts the durations above for a recording without timestamps."""


def write_signal_report(
    output: PathLike,
    name: str,
    info: dict[str, Any],
    channels: Sequence[Channel],
    chunks: list[Chunk],
    *,
    force: bool = False,
) -> None:
    """Write an HTML report of `info` and signal plots, limited to motion channels if present."""
    motion = [index for index, channel in enumerate(channels) if MOTION.fullmatch(channel.name)]
    indices = (motion or list(range(len(channels))))[:MAX_CHANNELS]
    channels = [channels[index] for index in indices]
    values = np.concatenate([chunk.values[:, indices] for chunk in chunks])
    timestamps = [chunk.times for chunk in chunks if chunk.times is not None]
    times = np.concatenate(timestamps) if timestamps else np.arange(len(values), dtype=float)
    starts = np.cumsum([0, *(len(chunk.values) for chunk in chunks)])[:-1]
    gaps = starts[[chunk.gap for chunk in chunks]]
    rate, axis = (info["rate"] or 1, "seconds") if timestamps else (1, "samples")
    scale = rate if timestamps else NOMINAL_RATE

    page = Page("Recording", name)
    page.add_metrics(
        {
            "samples": f"{info['samples']:,}",
            "rate": f"{rate:.4g} Hz" if timestamps else "unknown",
            "units": info["units"] or "unknown",
            "gravity": {True: "included", False: "absent", None: "unclear"}[info["gravity"]],
            "gaps": info["gaps"],
            "malformed rows": info["rejected"],
        }
    )
    page.add_heading("Signals")
    is_complete = len(values) == info["samples"]
    extent = "The whole recording" if is_complete else f"The first {len(values):,} samples"
    _plot_signals(page, extent, channels, values, times, gaps, axis)
    if len(values) > 3 * (size := max(2, round(DETAIL_SECONDS * scale))):
        part = slice((len(values) - size) // 2, (len(values) + size) // 2)
        inside = gaps[(gaps > part.start) & (gaps < part.stop)] - part.start
        _plot_signals(page, "Its middle", channels, values[part], times[part], inside, axis)

    page.add_heading("Autocorrelation")
    segment = max(np.split(np.arange(len(values)), gaps), key=len)
    lags = min(round(MAX_LAG_SECONDS * scale), len(segment) // 2) + 1
    # Lags are times, so irregular samples are resampled uniformly first.
    grid = np.linspace(times[segment[0]], times[segment[-1]], len(segment))
    caption = "In the longest segment without a gap. The first tall peak is the movement's period."
    with page.add_figure(caption, 2.8) as figure:
        groups = _group_channels(channels)
        plots = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
        for plot, group in zip(plots, groups.values(), strict=True):
            for index in group:
                resampled = np.interp(grid, times[segment], values[segment, index])
                curve = compute_autocorrelation(resampled, lags)
                plot.plot(grid[:lags] - grid[0], curve, label=channels[index].name)
            plot.axhline(0, color="#999999", linewidth=0.6)
            plot.set(xlabel=f"lag in {axis}", ylim=(-1, 1.05))
            plot.legend(loc="lower right", fontsize="small")

    page.add_heading("Correlation between axes")
    _plot_correlation(page, [channel.name for channel in channels], values)
    page.write_html(output, "inspect", force)


def compute_autocorrelation(signal: Array, lags: int) -> Array:
    """Return the autocorrelation, normalized to 1 at lag 0, or zeros for a constant `signal`."""
    size = 1 << (len(signal) + lags).bit_length()
    sums: Array = np.fft.irfft(np.abs(np.fft.rfft(signal - signal.mean(), size)) ** 2)[:lags]
    return sums / sums[0] if np.ptp(signal) else np.zeros(lags)


def _group_channels(channels: Sequence[Channel]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for index, channel in enumerate(channels):
        kind = channel.name[:-2] if MOTION.fullmatch(channel.name) else "value"
        groups[f"{kind} ({channel.unit})" if channel.unit else kind].append(index)
    return groups


def _plot_signals(
    page: Page,
    caption: str,
    channels: Sequence[Channel],
    values: Array,
    times: Times,
    gaps: Array,
    axis: str,
) -> None:
    if len(values) > 2 * MAX_PLOT_POINTS:
        # Keep each bin's minimum and maximum, so that no peak is lost.
        edges = np.linspace(0, len(values) - 1, MAX_PLOT_POINTS, dtype=int)
        edges = np.union1d(edges, gaps[:MAX_PLOT_POINTS])
        extremes = np.minimum.reduceat(values, edges), np.maximum.reduceat(values, edges)
        values = np.stack(extremes, axis=1).reshape(-1, len(channels))
        times, gaps = times[edges].repeat(2), 2 * edges.searchsorted(gaps[:MAX_PLOT_POINTS])
    values, times = (np.insert(array, gaps, np.nan, axis=0) for array in (values, times))
    groups = _group_channels(channels)
    with page.add_figure(caption, 0.6 + 1.9 * len(groups)) as figure:
        plots = figure.subplots(len(groups), sharex=True, squeeze=False)[:, 0]
        for plot, (title, group) in zip(plots, groups.items(), strict=True):
            labels = [channels[index].name for index in group]
            lines = plot.plot(times, values[:, group], linewidth=0.7, alpha=0.85)
            plot.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
            plot.set(ylabel=title, xmargin=0)
        plots[-1].set_xlabel(axis)


def _plot_correlation(page: Page, names: list[str], values: Array) -> None:
    with np.errstate(all="ignore"):
        centred = values - values.mean(axis=0, dtype=float)
        centred /= np.linalg.norm(centred, axis=0)
    matrix = centred.T @ centred
    side = 1.8 + 0.5 * len(names)
    caption = "Pearson's r. It is undefined for a constant channel."
    with page.add_figure(caption, side, side + 1) as figure:
        image = plot_heat_map(figure.subplots(), matrix, names, "RdBu_r", (-1, 1), ".2f")
        figure.colorbar(image, shrink=0.8)
