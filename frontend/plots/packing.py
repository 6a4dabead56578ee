"""The packing map: time across, offsets upward, a box per buffer and a panel per pool."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox

from memplan.heuristics.arrays import Floats
from memplan.plots import frame
from memplan.plots.style import (
    INK,
    MUTED,
    Target,
    figure_of,
    panels,
    set_heading,
    side_legend,
    side_legend_room,
    size_in_points,
)
from memplan.plots.text import LABEL_POINTS, BoxLabel, shown
from memplan.reports.colours import OTHER, Colouring, colouring, colourings
from memplan.reports.geometry import PoolContents, StepRange, TimeScale, in_lanes, pools_of
from memplan.solver.model.boxes import Boxes
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.plan import Plan

_MANY_BOXES = 3000  # Past this, an SVG or PDF would grow too large.
_THIN_POINTS = 2.5

_RESERVED: dict[str, Any] = {"facecolor": "#EEEEEE", "edgecolor": "#999999", "hatch": "///", "linewidth": 0}
_SHARED: dict[str, Any] = {"facecolor": "#FFFFFF66", "edgecolor": MUTED, "hatch": "xxx", "linewidth": 0}
_VIEW: dict[str, Any] = {"facecolor": "none", "edgecolor": INK, "linestyle": (0, (3, 2)), "linewidth": 0.7}


def plot(plan: Plan, ax: Target = None, *, steps: StepRange = None) -> Figure:
    """Draw where each buffer sits and when, against the live bytes, the bound and the capacity.

    Each pool gets a panel: `ax` is one `Axes`, which is divided as needed, or one per pool.
    With `steps=(first, stop)`, only those steps are shown.
    """
    pools = pools_of(plan)
    axes = panels(ax, 10, [frame.panel_height([pool], len(pools)) for pool in pools])
    scale = TimeScale.covering(pools, steps)
    colours = colouring(pools, scale)
    for panel, pool in zip(axes, pools, strict=True):
        _name_groups(panel, colours.groups_in_view(pool, scale), colours)
        _draw_pool(panel, pool, scale, frame.ceiling(pool), colours)
    if len(pools) > 1:
        frame.set_caption(axes[0], frame.summary(plan))
    return figure_of(axes[0])


def plot_side_by_side(
    first: Plan, second: Plan, ax: Target = None, names: Sequence[str] = (), *, steps: StepRange = None
) -> Figure:
    """Draw two plans on the same scales. `names` caption them; by default, the engines that found them do."""
    if list(first.pool_sizes) != list(second.pool_sizes):
        raise InvalidInput(
            f"One plan has the pools {list(first.pool_sizes)}, the other {list(second.pool_sizes)}. "
            "Give two plans with the same pools, or plot each by itself."
        )
    if names and len(names) != 2:
        raise InvalidInput(f"names is {names!r}. Give two, one per plan.")
    sides = pools_of(first), pools_of(second)
    rows = list(zip(*sides, strict=True))
    scales = [TimeScale.covering(pools, steps) for pools in sides]
    colours = colourings(sides, scales)
    axes = panels(ax, 12, [frame.panel_height(row, len(rows)) for row in rows], columns=2)
    for panel, row in zip(axes[1::2], rows, strict=True):
        _name_groups(panel, set().union(*map(Colouring.groups_in_view, colours, row, scales)), colours[1])
    for column, plan in enumerate((first, second)):
        for panel, row in zip(axes[column::2], rows, strict=True):
            _draw_pool(panel, row[column], scales[column], max(map(frame.ceiling, row)), colours[column])
        name = shown(names[column] if names else plan.engine or f"plan {column + 1}")
        frame.set_caption(axes[column], name if len(rows) == 1 else f"{name}: {frame.summary(plan)}")
    return figure_of(axes[0])


def _name_groups(ax: Axes, present: set[int], colours: Colouring) -> None:
    """List the colours of the groups that are `present`."""
    if not colours.needs_legend or not present:
        return
    named = [group for group in sorted(present) if colours.fills[group] != OTHER][: side_legend_room(ax) + 1]
    keys = [Patch(color=colours.fills[group], label=shown(colours.names[group])) for group in named]
    if len(present) > len(named):
        keys.append(Patch(color=OTHER, label=f"{len(present) - len(named):,} more"))
    side_legend(ax, "Groups", keys)


def _draw_pool(ax: Axes, contents: PoolContents, scale: TimeScale, top: int, colours: Colouring) -> None:
    frame.set_byte_axis(ax, top, "offset")
    keys: list[Artist] = []
    if contents.changes:
        frame.set_time_axis(ax, scale, contents.plan.problem.step_names)
        _draw_buffers(ax, contents, scale.in_view(contents.boxes), scale, colours)
        keys += _draw_load(ax, contents, scale)
        keys += _draw_overlay(ax, _corners(scale.in_view(contents.shared), scale), "shared", _SHARED)
        keys += _draw_overlay(ax, _corners(scale.in_view(contents.views), scale), "view", _VIEW)
    else:
        lanes = in_lanes(contents.boxes)
        scale = TimeScale(np.array([0, lanes.stop.max(initial=1)]), linear=True)
        ax.set_xlim(scale.limits)
        frame.set_timeless_axis(ax, contents)
        _draw_buffers(ax, contents, lanes, scale, colours)
    left, right = scale.limits
    reserved = [(left, lo, right, hi) for lo, hi in contents.pool.reserved if lo < top]
    keys += _draw_overlay(ax, np.array(reserved, np.float64), "reserved", _RESERVED)
    set_heading(ax, frame.title_of(contents), frame.draw_levels(ax, contents) + keys)


def _corners(boxes: Boxes, scale: TimeScale) -> Floats:
    """By box: left, bottom, right, top."""
    return np.column_stack([scale(boxes.start), boxes.lo, scale(boxes.stop), boxes.hi])


def _add_rectangles(ax: Axes, corners: Floats, **style: Any) -> None:
    outlines = corners[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    rectangles = PolyCollection(outlines, rasterized=len(corners) > _MANY_BOXES, **style)  # type: ignore[arg-type]
    ax.add_collection(rectangles, autolim=False)


def _draw_buffers(
    ax: Axes, contents: PoolContents, boxes: Boxes, scale: TimeScale, colours: Colouring
) -> None:
    corners = _corners(boxes, scale)
    palette, position = np.unique(colours.fills, return_inverse=True)
    fills = to_rgba_array(palette.tolist())[position[colours.member_of[boxes.owner]]]
    spans = np.array([np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())])
    points = (corners[:, 2:] - corners[:, :2]) / spans * size_in_points(ax)
    # A white outline would hide a thin box, where a hairline of its own colour keeps it in sight.
    is_thin = points.min(axis=1) < _THIN_POINTS
    edges = np.where(is_thin[:, None], fills, to_rgba_array("white"))
    widths = np.where(is_thin, 0.2, np.interp(len(corners), [30, 300, 1000], [1.0, 0.4, 0.2]))
    _add_rectangles(
        ax, corners, facecolor=fills, edgecolor=edges, linewidth=widths, snap=False, label="buffers"
    )
    # Only boxes with room for a letter get a label, which then measures itself.
    roomy = np.flatnonzero(points.min(axis=1) >= LABEL_POINTS)
    by_area = roomy[np.argsort(-points[roomy].prod(axis=1), kind="stable")]
    owners, largest = np.unique(boxes.owner[by_area], return_index=True)
    for row, box in zip(owners.tolist(), by_area[largest], strict=True):
        name = contents.plan.problem.columns.name(row)
        ax.add_artist(BoxLabel(name, Bbox.from_extents(*corners[box]), ax, INK, colours.fill_of(row)))


def _draw_load(ax: Axes, contents: PoolContents, scale: TimeScale) -> list[Artist]:
    steps, live = contents.thinned_curve(scale)
    width = float(np.interp(len(steps), [50, 400], [1.4, 0.8]))
    halo = [withStroke(linewidth=width + 1.2, foreground="white", alpha=0.6)]
    style: dict[str, Any] = {"color": INK, "linewidth": width, "path_effects": halo, "zorder": 2.5}
    return list(ax.step(scale(steps), live, where="post", label="live bytes", **style))


def _draw_overlay(ax: Axes, corners: Floats, name: str, style: dict[str, Any]) -> list[Artist]:
    if not len(corners):
        return []
    _add_rectangles(ax, corners, label=name, **style)
    return [Patch(label=name, **style)]
