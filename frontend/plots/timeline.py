"""The timeline: the bytes live at each step, and the groups that make up the peak."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from memplan.heuristics.arrays import Ints
from memplan.plots import frame
from memplan.plots.style import (
    FAINT,
    INK,
    Target,
    figure_of,
    panels,
    set_heading,
    set_note,
    side_legend,
    side_legend_room,
)
from memplan.plots.text import shown
from memplan.reports.colours import FILLS, OTHER, Colouring, colouring
from memplan.reports.geometry import PoolContents, StepRange, TimeScale, pools_of
from memplan.solver.model.boxes import Boxes, live_bytes
from memplan.solver.model.labels import GROUPS_SHOWN
from memplan.solver.model.plan import Plan
from memplan.solver.model.units import short_bytes


def plot_timeline(plan: Plan, ax: Target = None, *, steps: StepRange = None) -> Figure:
    """Draw each pool's live bytes against its size, capacity and bound, naming the peak's largest groups.

    Each pool gets a panel: `ax` is one `Axes`, which is divided as needed, or one per pool.
    With `steps=(first, stop)`, only those steps and their peak are shown.
    """
    pools = pools_of(plan)
    axes = panels(ax, 11, [frame.panel_height([pool], len(pools)) for pool in pools])
    scale = TimeScale.covering(pools, steps)
    colours = colouring(pools, scale)
    for panel, pool in zip(axes, pools, strict=True):
        frame.set_byte_axis(panel, frame.ceiling(pool), "live bytes")
        if pool.changes:
            frame.set_time_axis(panel, scale, plan.problem.step_names)
        else:
            panel.set_xlim(scale.limits)
            frame.set_timeless_axis(panel, pool)
        if not plan.problem.timeline:
            set_note(panel, "no live bytes to show")
        elif len(pool.boxes.owner):
            _draw_live_bytes(panel, pool, scale, colours)
        set_heading(panel, frame.title_of(pool), frame.draw_levels(panel, pool))
    if len(pools) > 1:
        frame.set_caption(axes[0], frame.summary(plan))
    return figure_of(axes[0])


def _draw_live_bytes(ax: Axes, contents: PoolContents, scale: TimeScale, colours: Colouring) -> None:
    """Draw the curve, and under it a band for each group that the legend names."""
    steps, live = contents.thinned_curve(scale)
    edges, peak = scale(steps), int(live.argmax())
    rows, held = contents.held_at(steps[peak])
    by_group = np.zeros(len(colours.names), np.int64)
    np.add.at(by_group, colours.member_of[rows], held)
    groups = np.argsort(-by_group, kind="stable")[: np.count_nonzero(by_group)].tolist()
    # Groups that are gone at the peak come last. Without them, much of the curve could stay unexplained.
    absent = colours.groups_in_view(contents, scale).difference(groups) if colours.needs_legend else set()
    coloured = [group for group in (*groups, *sorted(absent)) if colours.fills[group] != OTHER]
    named = coloured[: min(GROUPS_SHOWN, side_legend_room(ax))]
    # Where each buffer has its own colour, two at the peak may have the same.
    fills = [colours.fills[group] for group in named] if colours.needs_legend else FILLS

    ax.stairs(live[:-1], edges, fill=True, color=FAINT, linewidth=0)
    keys: list[Artist] = []
    bands = []
    for group, fill in zip(named, fills, strict=False):
        share = "none then" if group in absent else short_bytes(by_group.item(group))
        keys.append(Patch(color=fill, label=f"{shown(colours.names[group])}  ({share})"))
        members = contents.boxes.take(colours.member_of[contents.boxes.owner] == group)
        bands.append((_held_at(members, steps), fill))
    floor = np.zeros_like(live)
    # The longest-lived go lowest, where they lie flat.
    for band, fill in sorted(bands, key=lambda entry: -np.count_nonzero(entry[0])):
        top = np.minimum(floor + band, live)  # Bytes shared at a hand-over count once in the curve.
        ax.stairs(top[:-1], edges, baseline=floor[:-1], fill=True, color=fill, linewidth=0)
        floor = top
    if unnamed := set(groups).difference(named):
        rest = int(by_group.sum() - by_group[named].sum())
        keys.append(Patch(color=FAINT, label=f"{len(unnamed):,} more  ({short_bytes(rest)})"))
    ax.stairs(live[:-1], edges, baseline=None, color=INK, linewidth=1.0, label="live bytes", zorder=2.5)

    title = f"Peak: {short_bytes(live.item(peak))}"
    if contents.changes:
        name = contents.plan.problem.step_names.get(steps.item(peak))
        title += f"\nat step {steps[peak]:,}" + (f" ({shown(name)})" if name else "")
        dot: dict[str, Any] = {"color": INK, "mec": "white", "markersize": 7, "clip_on": False, "zorder": 5}
        ax.plot(edges[peak] + 0.5, live[peak], "o", label="peak", **dot)
    side_legend(ax, title, keys)


def _held_at(boxes: Boxes, steps: Ints) -> Ints:
    changes, held = live_bytes(boxes)
    return np.concatenate([[0], held])[changes.searchsorted(steps, side="right")]
