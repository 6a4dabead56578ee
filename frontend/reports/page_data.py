"""Puts a report's subject into the plain data that its page draws from. `page/layout.js` reads it.

Long tables go by column. A time is a position `x` on the map, which is the step itself on a linear scale.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from memplan.common.text import printable
from memplan.heuristics.arrays import Ints
from memplan.reports.colours import OTHER, Colouring, colourings
from memplan.reports.geometry import PoolContents, TimeScale, in_lanes, pools_of
from memplan.reports.subject import Layout, Level, Subject
from memplan.solver.model.boxes import Boxes
from memplan.solver.model.errors import MAX_STEP, MIN_STEP
from memplan.solver.model.labels import GROUPS_SHOWN

Data = dict[str, Any]

_EXACT_IN_JAVASCRIPT = 2**53


def page_data(title: str, subject: Subject) -> Data:
    plans = [pools_of(layout.plan) for layout in subject.layouts]
    scales = [TimeScale.covering(pools) for pools in plans]
    parts = zip(subject.layouts, plans, scales, colourings(plans, scales) if plans else (), strict=True)
    return {
        "title": printable(title),
        "tiles": [tile._replace(label=printable(tile.label))._asdict() for tile in subject.tiles],
        "notice": _lines(subject.notice),
        "facts": [[printable(label), _lines(text)] for label, text in subject.facts.items()],
        "groupsShown": GROUPS_SHOWN,
        "otherFill": OTHER,
        "layouts": [_layout(*each) for each in parts],
    }


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _layout(layout: Layout, pools: Sequence[PoolContents], scale: TimeScale, colours: Colouring) -> Data:
    plan, problem = layout.plan, layout.plan.problem
    timed = problem.timeline & ~problem.columns.read_only
    stated = list(dict.fromkeys(filter(None, problem.columns.groups or ())))
    spans = [(span.label, *_positions(scale, np.array([span.lo, span.hi]))) for span in layout.spans]
    return {
        "caption": layout.caption,
        "remark": layout.remark,
        "timeline": problem.timeline,
        "steps": None if scale.linear else list(map(str, scale.steps.tolist())),
        "stepNames": {str(step): printable(name) for step, name in problem.step_names.items()},
        "groups": {
            "name": list(map(printable, colours.names)),
            "fill": colours.fills,
            "needsLegend": colours.needs_legend,
            "stated": list(map(printable, stated)),
        },
        "buffers": {
            "name": list(map(printable, problem.names)),
            "group": colours.member_of.tolist(),
            "statedGroup": _positions_in(stated, problem.columns.groups),
            "pool": plan.pool_index.tolist(),
            "size": _exact(problem.size),
            "offset": _exact(plan.offsets),
            "start": _exact(np.where(timed, problem.start, MIN_STEP)),
            "stop": _exact(np.where(timed, problem.stop, MAX_STEP)),
        },
        "spans": spans,
        "pools": [_pool(layout, pool, scale) for pool in pools],
    }


def _positions_in(listed: Sequence[str], groups: Sequence[str | None] | None) -> list[int | None] | None:
    position: dict[str | None, int] = {group: index for index, group in enumerate(listed)}
    return list(map(position.get, groups)) if groups else None


def _pool(layout: Layout, contents: PoolContents, scale: TimeScale) -> Data:
    pool, boxes = contents.pool, contents.boxes
    levels = [*_own_levels(layout, contents), *layout.levels.get(pool.name, ())]
    bands = [*(("reserved", lo, hi) for lo, hi in pool.reserved), *layout.bands]
    top = max([contents.size, *(band.hi for band in layout.bands)])
    timed: Data = {}
    if contents.changes:
        steps, live = contents.curve(scale)
        timed = {
            "curve": {"x": _positions(scale, steps), "bytes": live.tolist()},
            "shared": _boxes(contents.shared, scale),
            "views": _boxes(contents.views, scale),
            "moves": _moves(layout, pool.name, scale),
        }
    else:
        boxes = in_lanes(boxes)
        scale = TimeScale(np.array([0, boxes.stop.max(initial=1)]), linear=True)
    return {
        "name": printable(pool.name),
        "size": contents.size,
        "base": str(pool.base),
        # A far higher level would squash the plan, and is only named.
        "top": max([top, *(level.offset for level in levels if level.offset <= 2 * top)]),
        "limits": scale.limits,
        "levels": [level._asdict() for level in levels],
        "bands": bands,
        "boxes": _boxes(boxes, scale),
        **timed,
    }


def _own_levels(layout: Layout, contents: PoolContents) -> list[Level]:
    plan, levels = contents.plan, [Level("head" if layout.bands else "size", contents.size, "size")]
    if plan.lower_bound and contents.size == plan.peak:  # The bound is on the sum of the pools.
        levels.append(Level("bound", plan.lower_bound, "bound"))
    if contents.pool.capacity is not None:
        levels.append(Level("capacity", contents.pool.capacity, "capacity"))
    return levels


def _moves(layout: Layout, pool: str, scale: TimeScale) -> Data:
    """List the transfers as this pool sees them, whether it is the scratchpad or the memory behind it."""
    moves = layout.with_moves.moves if layout.with_moves else ()
    ends = [(move, move.offset) for move in moves if move.pool == pool and move.offset is not None]
    ends += [(move, move.backing_offset) for move in moves if move.backing == pool]
    return {
        "x": _positions(scale, np.array([move.step for move, _ in ends], np.int64)),
        "y": [offset + move.size / 2 for move, offset in ends],
        "step": [str(move.step) for move, _ in ends],
        "kind": [move.kind for move, _ in ends],
        "buffer": [printable(move.buffer) for move, _ in ends],
        "size": [move.size for move, _ in ends],
    }


def _boxes(boxes: Boxes, scale: TimeScale) -> Data:
    return {
        "row": boxes.owner.tolist(),
        "left": _positions(scale, boxes.start),
        "right": _positions(scale, boxes.stop),
        "bottom": boxes.lo.tolist(),
        "top": boxes.hi.tolist(),
    }


def _positions(scale: TimeScale, steps: Ints) -> list[int]:
    positions: list[int] = scale(steps).astype(np.int64).tolist()
    return positions


def _exact(numbers: Ints) -> list[int | str | None]:
    """Send a number that JavaScript would round as text, and an open end of a lifetime as nothing."""
    listed: list[int | str | None] = numbers.tolist()
    for row in np.flatnonzero(
        (numbers <= -_EXACT_IN_JAVASCRIPT) | (numbers >= _EXACT_IN_JAVASCRIPT)
    ).tolist():
        listed[row] = None if listed[row] in (MIN_STEP, MAX_STEP) else str(listed[row])
    return listed
