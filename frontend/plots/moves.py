"""Draws a plan with moves: each backed pool's segments and transfers, and the traffic as it adds up."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from memplan.plots import frame
from memplan.plots.style import BLUE, INK, RED, Target, figure_of, panels, set_heading, set_label
from memplan.plots.text import BoxLabel, shown
from memplan.reports.colours import FILLS
from memplan.solver.model.errors import MAX_STEP, MIN_STEP, InvalidInput
from memplan.solver.model.moves import MovePlan
from memplan.solver.model.pools import Pool
from memplan.solver.model.units import short_bytes

_MOST_LABELS = 200
_MANY_SEGMENTS = 3000  # Past this, outlines would hide the boxes, and an SVG or PDF would grow too large.
_MARKS = {"load": (">", BLUE), "store": ("s", RED)}


def plot_moves(plan: MovePlan, ax: Target = None, *, steps: tuple[int, int] | None = None) -> Figure:
    """Draw each stay of a buffer in a backed pool, with a mark where it is loaded or stored.

    Each backed pool gets a panel, and a last one shows the bytes moved so far. `ax` is one `Axes`, which
    is divided as needed, or one per panel. With `steps=(first, stop)`, only those steps are shown.
    """
    if not isinstance(plan, MovePlan):
        raise InvalidInput(
            f"plot_moves takes what solve_moves returns, not a {type(plan).__name__}. Use plot."
        )
    pools = [pool for pool in plan.problem.pools if pool.backing is not None]
    ends = {step for segment in plan.segments for step in (segment.start, segment.stop)} - {
        MIN_STEP,
        MAX_STEP,
    }
    ends |= {move.step for move in plan.moves}
    first, stop = steps or (min(ends, default=0), max(ends, default=0))
    limits = first, max(stop, first + 1)
    *axes, last = panels(ax, 10, [*(3.4 if len(pools) == 1 else 2.2 for _ in pools), 1.3])
    for panel, pool in zip(axes, pools, strict=True):
        _draw_pool(panel, plan, pool, limits)
    _draw_traffic(last, plan, limits)
    for panel in *axes, last:
        margin = (limits[1] - limits[0]) / 100
        panel.set_xlim(limits[0] - margin, limits[1] + margin)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    set_label(last.xaxis, "step")
    return figure_of(last)


def _draw_pool(ax: Axes, plan: MovePlan, pool: Pool, limits: tuple[int, int]) -> None:
    problem, (first, stop) = plan.problem, limits
    segments = [s for s in plan.segments if s.pool == pool.name and s.start < stop and s.stop > first]
    rows = np.array([problem.rows[segment.buffer] for segment in segments], np.int64)
    table = np.array([(max(s.start, first), min(s.stop, stop), s.offset) for s in segments], float)
    left, right, low = table.reshape(-1, 3).T
    high, is_crowded = low + problem.size[rows], len(segments) > _MANY_SEGMENTS
    corners = np.stack([left, low, left, high, right, high, right, low], axis=1).reshape(-1, 4, 2)
    colours = [FILLS[row % len(FILLS)] for row in rows.tolist()]
    style = {"edgecolors": "white", "linewidths": 0 if is_crowded else 0.6, "rasterized": is_crowded}
    ax.add_collection(PolyCollection(list(corners), facecolors=colours, **style))  # type: ignore[arg-type]
    for index in np.argsort((left - right) * (high - low))[:_MOST_LABELS]:
        box = Bbox.from_extents(left[index], low[index], right[index], high[index])
        ax.add_artist(BoxLabel(segments[index].buffer, box, ax, INK, colours[index]))

    moves = [move for move in plan.moves if move.pool == pool.name]
    keys = []
    for kind, (marker, colour) in _MARKS.items():
        points = [(m.step, m.offset + m.size / 2) for m in moves if m.kind == kind and m.offset is not None]
        if points:
            size = 5 if len(moves) <= _MOST_LABELS else 1.5
            keys += ax.plot(
                *np.array(points, float).T,
                marker,
                color=colour,
                markersize=size,
                label=kind,
                rasterized=is_crowded,
            )
    size, capacity = plan.pool_sizes[pool.name], pool.capacity or 0
    if 0 < capacity <= 2 * size:
        keys.append(
            ax.axhline(
                capacity, color=RED, linestyle=(0, (1, 1.5)), label=f"capacity {short_bytes(capacity)}"
            )
        )
        size = capacity
    frame.set_byte_axis(ax, size, "offset")
    set_heading(ax, f"{shown(pool.name)}: {short_bytes(sum(move.size for move in moves))} moved", keys)


def _draw_traffic(ax: Axes, plan: MovePlan, limits: tuple[int, int]) -> None:
    steps = np.array([limits[0], *(move.step for move in plan.moves), limits[1]], float).clip(*limits)
    moved = np.array([0, *(move.size for move in plan.moves), 0], float).cumsum()
    ax.step(steps, moved, where="post", color=INK, linewidth=1.2)
    frame.set_byte_axis(ax, plan.traffic, "moved so far")
    verdict = "optimal" if plan.status == "optimal" else f"bound {short_bytes(plan.traffic_bound)}"
    set_heading(ax, f"traffic: {short_bytes(plan.traffic)}, {verdict}")
