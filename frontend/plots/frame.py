"""The frame around a pool's panel: its axes, its title, and the levels that the contents are held against."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from memplan.plots.style import BLUE, MUTED, RED, SMALL_POINTS, count_bytes, set_label, size_in_points
from memplan.plots.text import LITERAL, shown
from memplan.reports.geometry import PoolContents, TimeScale
from memplan.solver.model.plan import Plan
from memplan.solver.model.units import short_bytes

_MOST_STEPS_PER_NAME = 10
_LONGEST_STEP_NAME = 24


def panel_height(pools: Sequence[PoolContents], among: int) -> float:
    """Inches for a row that shows `pools`, in a figure of `among` rows."""
    if not any(pool.size for pool in pools):
        return 0.6
    if among > 1 and all(pool.plan.problem.timeline and not pool.changes for pool in pools):
        return 1.4
    return (3.8 if among == 1 else 2.5) + (0.8 if any(pool.plan.problem.step_names for pool in pools) else 0)


def ceiling(contents: PoolContents) -> int:
    """The highest offset to show. A far larger capacity would squash the plan, and is only named."""
    capacity = contents.pool.capacity or 0
    return max(contents.size, capacity if capacity <= 2 * contents.size else 0)


def set_byte_axis(ax: Axes, top: int, label: str) -> None:
    ax.set_ylim(0, 1.04 * max(top, 1))
    set_label(ax.yaxis, label if top else "")
    if top:
        count_bytes(ax.yaxis)
    else:
        ax.set_yticks([])


def set_time_axis(ax: Axes, scale: TimeScale, step_names: Mapping[int, str]) -> None:
    """Tick the steps by name, or by number if they have no names or far more than there is room for."""
    ax.set_xlim(scale.limits)
    set_label(ax.xaxis, "step" if scale.linear else "step (not to scale)")
    named = [step for step in step_names if scale.steps[0] <= step < scale.steps[-1]]
    room = max(int(size_in_points(ax)[0] / (2 * SMALL_POINTS)), 1)
    if not scale.linear or not 0 < len(named) <= _MOST_STEPS_PER_NAME * room:
        _number_steps(ax, scale)
        return
    spacing, ticked = np.ptp(scale.limits) / room, named[:1]
    for step in named:
        if step - ticked[-1] >= spacing:
            ticked.append(step)
    labels = [shown(step_names[step], _LONGEST_STEP_NAME) for step in ticked]
    ax.set_xticks(np.add(ticked, 0.5), labels, rotation=45, ha="right", rotation_mode="anchor", **LITERAL)


def _number_steps(ax: Axes, scale: TimeScale) -> None:
    def label(position: float, _: int) -> str:
        if scale.linear:
            return f"{position:,.0f}"
        return f"{scale.steps[int(position)]:,}" if 0 <= position < len(scale.steps) else ""

    widest = max(len(f"{step:,}") for step in scale.steps[[0, -1]])
    room = size_in_points(ax)[0] / (6 * widest + 30)
    ax.xaxis.set_major_locator(MaxNLocator(max(int(min(room, 10)), 1), integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(FuncFormatter(label))


def set_timeless_axis(ax: Axes, contents: PoolContents) -> None:
    ax.set_xticks([])
    if contents.size:
        timeline = contents.plan.problem.timeline
        set_label(ax.xaxis, "live throughout" if timeline else "no timeline: conflicts alone decide")


def draw_levels(ax: Axes, contents: PoolContents) -> list[Artist]:
    """Rule off the pool's size, bound and capacity, and return their legend keys."""
    plan, size, capacity = contents.plan, contents.size, contents.pool.capacity
    keys: list[Artist] = []

    def rule(name: str, level: int, color: str, dashes: object, width: float = 1.3, layer: float = 3) -> None:
        label = f"{name} {short_bytes(level)}" + (" (off the scale)" if level > ax.get_ylim()[1] else "")
        keys.append(
            ax.axhline(level, color=color, linestyle=dashes, linewidth=width, label=label, zorder=layer)
        )

    if size:
        rule("size", size, "#B4B4B4", "solid", 2.5, layer=2.2)
    if plan.lower_bound and size == plan.peak:  # The bound is on the sum of the pools.
        rule("bound", plan.lower_bound, BLUE, (0, (5, 3)))
    if capacity is not None and size:
        rule("capacity", capacity, RED, (0, (1, 1.5)), 1.8)
    return keys


def title_of(contents: PoolContents) -> str:
    plan = contents.plan
    name = shown(contents.pool.name)
    if not contents.size:
        return f"{name}: empty"
    if len(plan.pool_sizes) == 1:
        return f"{name}: {short_bytes(contents.size)}, {verdict(plan)}"
    capacity = contents.pool.capacity
    return f"{name}: {short_bytes(contents.size)}" + (
        f", {100 * contents.size // capacity}% full" if capacity else ""
    )


def summary(plan: Plan) -> str:
    """What belongs to no one pool."""
    cost = f", cost {plan.cost:,}" if plan.cost else ""
    return f"{short_bytes(plan.peak)} in all{cost}, {verdict(plan)}"


def verdict(plan: Plan) -> str:
    if plan.status == "optimal":
        return "optimal"
    if plan.cost > plan.cost_bound:
        return f"cost bound {plan.cost_bound:,}"
    if not plan.lower_bound or plan.peak <= plan.lower_bound:
        return "feasible"
    excess = f"{plan.gap:.1%}" if plan.gap >= 0.001 else short_bytes(plan.peak - plan.lower_bound)
    return f"{excess} over the bound"


def set_caption(ax: Axes, text: str) -> None:
    """A line above the title of `ax`."""
    where: dict[str, Any] = {"xycoords": ax.title, "xytext": (0, 6), "textcoords": "offset points"}
    ax.annotate(text, (0, 1), size=10, color=MUTED, va="bottom", **where, **LITERAL)
