"""Draws a comparison: how far each method is from the best, and how long it takes."""

from __future__ import annotations

from itertools import cycle, product
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from memplan.common.text import counted, format_gap, format_seconds
from memplan.comparison import Comparison
from memplan.plots.style import (
    BLUE,
    FAINT,
    INK,
    SMALL_POINTS,
    STROKES,
    Target,
    figure_of,
    panels,
    set_heading,
    set_label,
    side_legend,
)
from memplan.plots.text import LITERAL, shown
from memplan.reports.colours import FILLS
from memplan.solver.model.units import short_bytes

if TYPE_CHECKING:
    import pandas as pd


def plot_comparison(comparison: Comparison, ax: Target = None) -> Figure:
    """Draw each method's gap and time, best first; over several problems, a dot for each and the mean."""
    frame = comparison.frame
    methods = [rows for _, rows in frame.groupby("method", sort=False)]
    methods.sort(key=lambda rows: (rows["gap"].isna().sum(), rows["gap"].fillna(0).mean()))
    gaps, times = panels(ax, 10, [0.3 * len(methods) + 0.3], columns=2)
    for position, rows in enumerate(methods):
        _draw_method(gaps, times, position, rows)
    for panel in gaps, times:
        panel.set_ylim(len(methods) - 0.4, -0.6)
        panel.tick_params(axis="y", length=0, labelsize=9)
        panel.grid(axis="x", color=FAINT)
        panel.set_axisbelow(True)
    gaps.set_yticks(range(len(methods)), [shown(rows["method"].iloc[0]) for rows in methods], **LITERAL)
    gaps.set_xlim(0, max(gaps.get_xlim()[1], 0.01))
    count_percent(gaps.xaxis)
    times.set_yticks([])
    times.set_xscale("log")
    times.set_xlim(frame["seconds"].min() / 3, frame["seconds"].max() * 3)
    count_seconds(times.xaxis)

    runs = counted(len(methods[0]), "run" if "seed" in frame else "problem")
    set_heading(gaps, "Above the bound")
    set_heading(times, "Time")
    if len(methods[0]) > 1:
        set_label(gaps.xaxis, f"a dot for each of {runs}; the bar is their mean")
        set_label(times.xaxis, "the large dot is their median")
    return figure_of(gaps)


def plot_profile(comparison: Comparison, ax: Target = None) -> Figure:
    """Draw the performance profiles of size and of time (Dolan and Moré, 2002).

    A method's curve gives the share of runs in which it is within a factor of the best method on that
    problem and seed. A run without a plan never is. Where plans differ in cost, that counts as their size.
    """
    frame = comparison.frame
    run = [frame[key] for key in ("problem", "seed") if key in frame]
    cost, size = frame["cost"].astype(float), frame["size"].astype(float)
    by_cost = cost.groupby(run).transform("nunique") > 1
    sizes, times = panels(ax, 11, [3.4], columns=2)
    _draw_profiles(sizes, frame["method"], _ratios(cost.where(by_cost, size), run) - 1, (0, 0.01))
    keys = _draw_profiles(times, frame["method"], _ratios(frame["seconds"].where(size.notna()), run), (1, 2))
    count_percent(sizes.xaxis)
    times.set_xscale("log")
    times.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if times.get_xlim()[1] < 100 else (1,)))
    times.xaxis.set_minor_locator(NullLocator())
    times.xaxis.set_major_formatter(FuncFormatter(lambda factor, _: f"{factor:g}×"))
    set_heading(sizes, "Size or cost" if by_cost.any() else "Size")
    set_heading(times, "Time")
    set_label(sizes.xaxis, "at most this far above the best")
    set_label(times.xaxis, "at most this many times the fastest")
    set_label(sizes.yaxis, f"share of {counted(frame.groupby(run).ngroups, 'run')}")
    side_legend(times, "Method", keys)
    return figure_of(sizes)


def _ratios(values: pd.Series[float], run: list[pd.Series[Any]]) -> pd.Series[float]:
    best = values.groupby(run).transform("min")
    return (values / best).mask(values == best, 1.0)


def _draw_profiles(
    ax: Axes, methods: pd.Series[str], ratios: pd.Series[float], narrowest: tuple[float, float]
) -> list[Artist]:
    first, last = narrowest[0], max([narrowest[1], *(1.1 * ratios[np.isfinite(ratios)])])
    keys: list[Artist] = []
    styles = cycle(product(["solid", "dashed", "dotted"], STROKES))
    for (name, values), (dashes, color) in zip(ratios.groupby(methods, sort=False), styles, strict=False):
        reached = np.sort(values[np.isfinite(values)])
        shares = np.r_[0 : len(reached) + 1, len(reached)] / len(values)
        style: dict[str, Any] = {"color": color, "linestyle": dashes, "clip_on": False}
        keys += ax.step(np.r_[first, reached, last], shares, where="post", label=shown(str(name)), **style)
    ax.set(xlim=(first, last), ylim=(0, 1.02))
    ax.grid(color=FAINT)
    count_percent(ax.yaxis)
    return keys


def count_percent(axis: Axis) -> None:
    """Tick `axis`, whose values are fractions, in percent."""
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda fraction, _: f"{100 * fraction:g}%"))


def count_seconds(axis: Axis) -> None:
    """Tick a logarithmic `axis` in milliseconds and seconds."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 3) if high < 100 * low else (1,)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda seconds, _: format_seconds(seconds)))


def _draw_method(gaps: Axes, times: Axes, position: int, rows: pd.DataFrame) -> None:
    finite = rows["gap"][np.isfinite(rows["gap"])]
    gaps.barh(position, finite.mean() if len(finite) else 0, height=0.62, color=FILLS[0])
    times.plot(rows["seconds"].median(), position, "o", color=BLUE, mec="white", markersize=9, zorder=3)
    if len(rows) > 1:
        for ax, values in (gaps, finite), (times, rows["seconds"]):
            spread = position + np.linspace(-0.22, 0.22, len(values))
            ax.scatter(values, spread, s=9, color=INK, alpha=0.45, linewidths=0, clip_on=False, zorder=2)
    beside = gaps.get_yaxis_transform()
    gaps.text(1.02, position, _outcome(rows), transform=beside, va="center", size=SMALL_POINTS, color=INK)


def _outcome(rows: pd.DataFrame) -> str:
    planned = rows.dropna(subset="gap")
    failures = rows["status"].drop(planned.index).value_counts()
    if len(rows) == 1:
        row = rows.iloc[0]
        if len(failures):
            return str(row["status"])
        quality = "optimal" if row["status"] == "optimal" else format_gap(row["gap"])
        return f"{short_bytes(int(row['size']))}, {quality}"
    optimal = (planned["status"] == "optimal").sum()
    parts = [format_gap(planned["gap"].mean()), f"{optimal} optimal"] if len(planned) else []
    return ", ".join(parts + [f"{count} {status}" for status, count in failures.items()])
