"""The timeline: the bytes live at each step, and the buffers that make up the peak."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from memplan.heuristics.arrays import Ints
from memplan.plots import frame
from memplan.plots.style import (
    FAINT,
    FILLS,
    INK,
    SMALL_POINTS,
    Target,
    figure_of,
    legend,
    panels,
    set_heading,
    set_note,
    size_in_points,
)
from memplan.plots.text import shown
from memplan.reports.geometry import PoolContents, TimeScale, pools_of
from memplan.solver.model.boxes import Boxes, live_bytes
from memplan.solver.model.plan import Plan
from memplan.solver.model.units import short_bytes


def plot_timeline(plan: Plan, ax: Target = None) -> Figure:
    """Draw each pool's live bytes against its size, capacity and bound, naming the peak's largest buffers.

    Each pool gets a panel: `ax` is one `Axes`, which is divided as needed, or one per pool.
    """
    pools = pools_of(plan)
    axes = panels(ax, 11, [frame.panel_height([pool], len(pools)) for pool in pools])
    scale = TimeScale.covering(pools)
    for panel, pool in zip(axes, pools, strict=True):
        frame.set_byte_axis(panel, frame.ceiling(pool), "live bytes")
        if pool.changes:
            frame.set_time_axis(panel, scale)
        else:
            panel.set_xlim(scale.limits)
            frame.set_timeless_axis(panel, pool)
        if not plan.problem.timeline:
            set_note(panel, "no live bytes to show")
        elif len(pool.boxes.owner):
            _draw_live_bytes(panel, pool, scale)
        set_heading(panel, frame.title_of(pool), frame.draw_levels(panel, pool))
    if len(pools) > 1:
        frame.set_caption(axes[0], frame.summary(plan))
    return figure_of(axes[0])


def _draw_live_bytes(ax: Axes, contents: PoolContents, scale: TimeScale) -> None:
    """The curve, and under it a band for each named buffer."""
    steps, live = contents.load(scale)
    edges, peak = scale(steps), int(live.argmax())
    rows, held = _largest_first(contents.boxes, steps[peak])
    legend_lines = int(size_in_points(ax)[1] / (1.5 * SMALL_POINTS)) - 2
    named = max(min(len(FILLS), legend_lines), 1)

    ax.stairs(live[:-1], edges, fill=True, color=FAINT, linewidth=0)
    keys: list[Artist] = []
    bands = []
    for row, size, color in zip(rows[:named].tolist(), held.tolist(), FILLS, strict=False):
        name = shown(contents.plan.problem.columns.name(row))
        keys.append(Patch(color=color, label=f"{name}  ({short_bytes(size)})"))
        bands.append((_held_at(contents.boxes, row, steps), color))
    floor = np.zeros_like(live)
    # The longest-lived go lowest, where they lie flat.
    for band, color in sorted(bands, key=lambda entry: -np.count_nonzero(entry[0])):
        top = np.minimum(floor + band, live)  # Bytes shared at a hand-over count once in the curve.
        ax.stairs(top[:-1], edges, baseline=floor[:-1], fill=True, color=color, linewidth=0)
        floor = top
    if len(rows) > named:
        keys.append(
            Patch(color=FAINT, label=f"{len(rows) - named:,} more  ({short_bytes(int(held[named:].sum()))})")
        )
    ax.stairs(live[:-1], edges, baseline=None, color=INK, linewidth=1.0, label="live bytes", zorder=2.5)

    title = f"Peak: {short_bytes(live.item(peak))}"
    if contents.changes:
        title += f"\nat step {max(steps[peak], scale.steps[0]):,}"
        middle = edges[peak : peak + 2].mean()
        ax.plot(middle, live[peak], "o", color=INK, mec="white", markersize=7, clip_on=False, zorder=5)
    heading = {"title": title, "title_fontproperties": {"size": 9, "weight": "bold"}, "alignment": "left"}
    names = legend(ax, keys, loc="upper left", bbox_to_anchor=(1.01, 1), **heading)
    ax.add_artist(names).set_clip_on(False)  # Else the legend under the title would replace it.


def _largest_first(boxes: Boxes, step: int) -> tuple[Ints, Ints]:
    """The rows of the buffers that are live at `step`, and the bytes that each holds then."""
    live = boxes.take((boxes.start <= step) & (step < boxes.stop))
    rows, first = np.unique(live.owner, return_index=True)
    held = np.add.reduceat(live.hi - live.lo, first)
    order = np.argsort(-held, kind="stable")
    return rows[order], held[order]


def _held_at(boxes: Boxes, row: int, steps: Ints) -> Ints:
    changes, held = live_bytes(boxes.take(boxes.owner == row))
    return np.concatenate([[0], held])[changes.searchsorted(steps, side="right")]
