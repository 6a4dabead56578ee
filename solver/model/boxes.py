"""Works out which bytes each buffer holds at which steps, as boxes in the plane of steps and bytes.

A plain buffer is one box. Gaps cut parts out of it, and views that outlive it add parts.
All the boxes of one buffer move together with its offset.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import Bools, Ints
from memplan.heuristics.intervals import merged_ranges
from memplan.solver.model.buffers import Gap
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
    shaped: list[Window] = []
    for row, windows in _irregular_windows(problem).items() if problem.timeline else ():
        is_plain[row] = False
        shaped += windows
    if not shaped:
        return plain if is_plain.all() else plain.take(is_plain)
    table = np.fromiter(chain.from_iterable(shaped), np.int64).reshape(-1, len(Boxes._fields))
    merged = Boxes(*np.hstack([np.array(plain.take(is_plain)), table.T]))
    return merged.take(np.argsort(merged.owner, kind="stable"))


def live_bytes(boxes: Boxes) -> tuple[Ints, Ints]:
    """Return the steps at which the load changes, and the bytes live from each until the next.

    Both sides of a hand-over count, although a plan may overlap them.
    """
    steps, position = np.unique(np.concatenate([boxes.start, boxes.stop]), return_inverse=True)
    change = np.zeros(len(steps), np.int64)
    np.add.at(change, position, np.concatenate([boxes.hi - boxes.lo, boxes.lo - boxes.hi]))
    return steps, np.cumsum(change)


def _irregular_windows(problem: Problem) -> dict[int, list[Window]]:
    """Return, by row, the windows of each buffer that is not just one box. They do not overlap."""
    columns = problem.columns
    windows: dict[int, list[Window]] = {row: [] for row in columns.gaps}
    for view in problem.resolved_rules.views.values():
        row = view.owner
        if row in columns.gaps or view.start < columns.start.item(row) or view.stop > columns.stop.item(row):
            windows.setdefault(row, []).append(view)
    for row, held in windows.items():
        whole = Window(row, 0, columns.size.item(row), columns.start.item(row), columns.stop.item(row))
        own = _around_gaps(whole, columns.gaps.get(row, ()))
        held[:] = _disjoint(row, _not_empty([*held, *own])) if held else _not_empty(own)
    return {row: held for row, held in windows.items() if not columns.read_only[row]}


def _around_gaps(whole: Window, gaps: Sequence[Gap]) -> Iterator[Window]:
    row, lo, hi, step, stop = whole
    for gap in gaps:
        yield Window(row, lo, hi, step, gap.start)
        if gap.keep:
            yield Window(row, *gap.keep, gap.start, gap.stop)
        step = gap.stop
    yield Window(row, lo, hi, step, stop)


def _not_empty(windows: Iterable[Window]) -> list[Window]:
    return [window for window in windows if window.lo < window.hi and window.start < window.stop]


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
