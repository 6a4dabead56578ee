"""Works out which bytes each buffer holds at which steps, as boxes in the plane of steps and bytes.

A plain buffer is one box. Gaps cut parts out of it, and views that outlive it add parts.
All the boxes of one buffer move together with its offset.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Bools, Ints
from memplan.heuristics.intervals import merged_ranges, stable_order
from memplan.solver.model.errors import MAX_STEP, MIN_STEP
from memplan.solver.model.problem import Problem
from memplan.solver.model.rules import Window


class Boxes(NamedTuple):
    """This table has one row per box, in order of `owner`. One buffer's boxes never overlap each other."""

    owner: Ints  # the buffer's row
    lo: Ints  # bytes from the buffer's offset
    hi: Ints
    start: Ints
    stop: Ints

    def take(self, which: Ints | Bools) -> "Boxes":
        return Boxes(*(column[which] for column in self))


def boxes_of(problem: Problem) -> Boxes:
    """Return the boxes of all buffers. A read-only buffer holds all its bytes throughout.

    Without a timeline, each writable buffer is live at a step of its own, which is its row number.
    """
    columns = problem.columns
    start, stop = columns.start, columns.stop
    if not problem.timeline:
        start, stop = np.arange(len(problem)), np.arange(1, len(problem) + 1)
    if np.count_nonzero(columns.read_only):
        start, stop = (
            np.where(columns.read_only, MIN_STEP, start),
            np.where(columns.read_only, MAX_STEP, stop),
        )
    plain = Boxes(np.arange(len(problem)), np.zeros(len(problem), np.int64), columns.size, start, stop)
    is_plain = columns.size > 0
    if not (problem.timeline and (columns.gaps or problem.views)):
        return plain if is_plain.all() else plain.take(is_plain)
    is_plain[list(columns.gaps)] = False
    is_plain |= columns.read_only & (columns.size > 0)
    own = _joined(plain.take(is_plain), _around_gaps(problem))
    if not (views := _irregular_windows(problem)):
        return own
    has_views = np.isin(own.owner, list(views))
    for window in map(Window._make, np.column_stack(own.take(has_views)).tolist()):
        views[window.owner].append(window)
    shaped = chain.from_iterable(_disjoint(row, windows) for row, windows in views.items())
    table = np.fromiter(chain.from_iterable(shaped), np.int64).reshape(-1, len(Boxes._fields))
    return _joined(own.take(~has_views), Boxes(*table.T))


def live_bytes(boxes: Boxes) -> tuple[Ints, Ints]:
    """Return the steps at which the load changes, and the bytes live from each until the next.

    Both sides of a hand-over count, although a plan may overlap them.
    """
    steps, position = np.unique(np.concatenate([boxes.start, boxes.stop]), return_inverse=True)
    change = np.zeros(len(steps), np.int64)
    np.add.at(change, position, np.concatenate([boxes.hi - boxes.lo, boxes.lo - boxes.hi]))
    return steps, np.cumsum(change)


def _joined(*tables: Boxes) -> Boxes:
    merged = Boxes(*map(np.concatenate, zip(*tables, strict=True)))
    return merged.take(stable_order(merged.owner))


def _irregular_windows(problem: Problem) -> dict[int, list[Window]]:
    """Return, by row, the views that may hold bytes at a step at which their buffer does not."""
    columns = problem.columns
    windows: dict[int, list[Window]] = defaultdict(list)
    for view in problem.resolved_rules.views.values():
        row = view.owner
        outlives = view.start < columns.start.item(row) or view.stop > columns.stop.item(row)
        holds_bytes = view.lo < view.hi and view.start < view.stop
        if (outlives or row in columns.gaps) and holds_bytes and not columns.read_only[row]:
            windows[row].append(view)
    return windows


def _around_gaps(problem: Problem) -> Boxes:
    """Return what the writable buffers with gaps hold, each in order of time."""
    columns = problem.columns
    listed = (
        (row, gap.start, gap.stop, *(gap.keep or (0, 0)))
        for row, gaps in columns.gaps.items()
        for gap in gaps
    )
    row, start, stop, lo, hi = np.fromiter(chain.from_iterable(listed), np.int64).reshape(-1, 5).T
    is_first, is_last = np.diff(row, prepend=NONE) != 0, np.diff(row, append=NONE) != 0
    whole = row, np.zeros_like(row), columns.size[row]
    before = *whole, np.where(is_first, columns.start[row], np.roll(stop, 1)), start
    after = (
        *whole,
        stop,
        np.where(is_last, columns.stop[row], stop),
    )  # It is empty unless the gap is the last.
    boxes = Boxes(*np.stack([before, (row, lo, hi, start, stop), after], axis=-1).reshape(5, -1))
    return boxes.take((boxes.lo < boxes.hi) & (boxes.start < boxes.stop) & ~columns.read_only[boxes.owner])


def _disjoint(row: int, windows: Sequence[Window]) -> Iterator[Window]:
    """Cut the union of `windows` into disjoint boxes, with a sweep over the steps.

    The windows' edges cut the bytes into strips, and each run of held strips is a box. A step looks only at
    the runs that its windows touch, so many views of one buffer stay cheap.
    """
    edges = sorted({edge for window in windows for edge in (window.lo, window.hi)})
    strip = {edge: index for index, edge in enumerate(edges)}
    changes: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for window in windows:
        changes[window.start].append((strip[window.lo], strip[window.hi], 1))
        changes[window.stop].append((strip[window.lo], strip[window.hi], -1))
    holders, is_held = np.zeros(len(edges), np.int64), bytearray(len(edges))
    since: dict[tuple[int, int], int] = {}
    for step in sorted(changes):
        touched = merged_ranges(change[:2] for change in changes[step])
        before = {run for lo, hi in touched for run in _runs_touching(is_held, lo, hi)}
        for lo, hi, change in changes[step]:
            holders[lo:hi] += change
        for lo, hi in touched:
            is_held[lo:hi] = (holders[lo:hi] > 0).tobytes()
        after = {run for lo, hi in touched for run in _runs_touching(is_held, lo, hi)}
        for lo, hi in sorted(before - after):
            yield Window(row, edges[lo], edges[hi], since.pop((lo, hi)), step)
        since |= dict.fromkeys(after - before, step)


def _runs_touching(is_held: bytearray, lo: int, hi: int) -> Iterator[tuple[int, int]]:
    """Yield the runs of held strips that overlap `[lo, hi)` or border on it. The last strip is never held."""
    end = is_held.rfind(0, 0, lo) + 1
    while (begin := is_held.find(1, end, hi + 1)) >= 0:
        end = is_held.find(0, begin)
        yield begin, end
