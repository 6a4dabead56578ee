"""The chart of a model's arena against its slowdown."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from memplan.plots.charts import count_percent
from memplan.plots.style import (
    BLUE,
    FAINT,
    INK,
    MUTED,
    RED,
    SMALL_POINTS,
    Target,
    count_bytes,
    figure_of,
    panels,
    set_heading,
    set_label,
)
from memplan.solver.model.units import short_bytes

if TYPE_CHECKING:
    from memplan.runtimes.tflite.trade_off import TradeOff


def plot_trade_off(trade_off: TradeOff, ax: Target = None, *, capacity: int | None = None) -> Figure:
    """Draw the least arena found for each slowdown, beside the stock arena and any `capacity`."""
    (panel,) = panels(ax, 7, [3.6])
    slowdowns, arenas = zip(*trade_off.points, strict=True)
    right = max(1.15 * slowdowns[-1], 0.01)
    panel.step([*slowdowns, right], [*arenas, arenas[-1]], where="post", color=BLUE)
    panel.plot(slowdowns, arenas, "o", color=BLUE, mec="white", clip_on=False, zorder=3)
    levels = [("stock", trade_off.stock_arena, MUTED), *([("capacity", capacity, RED)] if capacity else [])]
    for name, size, colour in levels:
        panel.axhline(size, color=colour, linestyle="--", linewidth=1)
        panel.text(right, size, f"{name}: {short_bytes(size)}", ha="right", va="bottom", size=SMALL_POINTS)
    notes = {len(arenas) - 1: "least", 0: "no operator added"}
    for position, note in notes.items():
        text, place = f"{note}: {short_bytes(arenas[position])}", trade_off.points[position]
        side = "right" if place.slowdown else "left"
        offset = (0, -13) if place.slowdown else (4, 5)
        panel.annotate(text, place, offset, textcoords="offset points", ha=side, size=SMALL_POINTS, color=INK)
    panel.set_xlim(-0.02 * right, right)
    panel.set_ylim(0, 1.1 * max(size for _, size, _ in levels))
    panel.grid(axis="y", color=FAINT)
    count_percent(panel.xaxis)
    count_bytes(panel.yaxis)
    set_label(panel.xaxis, "more instructions per inference (estimated)")
    set_heading(panel, f"Arena on {trade_off.device or 'any Cortex-M'}")
    return figure_of(panel)
