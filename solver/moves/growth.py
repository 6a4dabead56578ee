"""Improves a layout by joining segments across evicted gaps, wherever the joined one has a free offset."""

from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Bools, Floats, Ints
from memplan.heuristics.jit import inline_kernel, kernel
from memplan.solver.budget import SolveContext
from memplan.solver.moves.uses import Layout, Scratchpad, Uses, lowest_allowed

_BLOCK = 16
_WORK_PER_SLICE = 50_000_000


class _State(NamedTuple):
    keep: Bools
    offset: Ints
    free: Ints  # by time: no gap with more bytes than this can be added
    by_begin: Ints
    reach: Ints  # by block of `by_begin`: the latest end of a gap in it
    found: Ints  # the uses that are in the way


def gains(uses: Uses) -> Floats:
    """Return the bytes that keeping each gap saves, with each store shared out among its version's gaps."""
    is_gap = uses.reload > 0
    sharing = np.bincount(uses.version[is_gap], minlength=len(uses.store)).clip(1)
    gain: Floats = uses.reload + is_gap * (uses.store / sharing)[uses.version]
    return gain


def priorities(uses: Uses) -> list[Floats]:
    """Return several rankings of the gaps, the one that is usually best first."""
    gain, length = gains(uses), uses.until - uses.end + 1
    area = uses.reload * length.astype(np.float64)
    total = np.bincount(uses.row, gain).astype(np.float64)
    density = total / (np.bincount(uses.row, area) + 1)
    return [gain / np.sqrt(length), gain / (area + 1), total[uses.row], density[uses.row]]


def grow(pad: Scratchpad, layout: Layout, priority: Floats, context: SolveContext) -> Layout:
    """Try the evicted gaps, highest priority first. Buffers with one direct use are tried as well."""
    uses = pad.uses
    is_alone = (uses.reload == 0) & (np.roll(uses.reload, 1) == 0) & (layout.offset == NONE)
    order = np.lexsort((-uses.size, -priority))
    order = order[((uses.reload > 0) & ~layout.keep | is_alone)[order]]
    by_begin = np.argsort(uses.begin, kind="stable")
    reach = np.maximum.reduceat(uses.until[by_begin], np.arange(0, len(by_begin), _BLOCK))
    free = pad.room - pad.load(layout.keep)
    state = _State(layout.keep.copy(), layout.offset.copy(), free, by_begin, reach, np.empty_like(by_begin))
    context.budget.spend(300 * len(by_begin))
    while len(order):
        done, work = _grow_slice(uses, state, order)
        order = order[done:]
        context.budget.spend(work)
        if context.budget.is_spent:
            break
    return Layout(state.keep, state.offset)


@kernel
def _grow_slice(uses: Uses, state: _State, order: Ints) -> tuple[int, int]:
    work = 0
    for done, gap in enumerate(order):
        if work > _WORK_PER_SLICE:
            return done, work
        time = uses.end[gap]
        while time < uses.until[gap] and state.free[time] >= uses.size[gap]:
            time += 1
        work += 20 + time - uses.end[gap]
        if time < uses.until[gap] or state.keep[gap] or uses.size[gap] > uses.capacity:
            continue
        head, tail = gap, gap + (uses.reload[gap] > 0)
        while state.keep[head - 1] or uses.tied[head - 1]:
            head -= 1
        while state.keep[tail]:
            tail += 1
        count, visited = _find_obstacles(uses, state, head, tail)
        work += 3 * visited + 60 * count
        obstacles = state.found[np.argsort(state.offset[state.found[:count]])]
        offset = _lowest_free(uses, state, gap, obstacles)
        if offset + uses.size[gap] <= uses.capacity:
            state.keep[head:tail], state.offset[head : tail + 1] = True, offset
            state.free[uses.end[gap] : uses.until[gap]] -= uses.size[gap]
    return len(order), work


@inline_kernel
def _find_obstacles(uses: Uses, state: _State, head: int, tail: int) -> tuple[int, int]:
    """List one use of each other segment that meets these uses in time. Also count the uses looked at."""
    start, stop, count, visited = uses.begin[head], uses.end[tail], 0, 0
    for block in range(len(state.reach)):
        if uses.begin[state.by_begin[block * _BLOCK]] >= stop:
            break
        visited += 1
        if state.reach[block] <= start:
            continue
        visited += _BLOCK
        for index in range(block * _BLOCK, min((block + 1) * _BLOCK, len(state.by_begin))):
            use = state.by_begin[index]
            meets = uses.begin[use] < stop and (uses.until[use] if state.keep[use] else uses.end[use]) > start
            is_first = uses.begin[use] <= start or not state.keep[use - 1]
            if meets and is_first and state.offset[use] != NONE and not head <= use <= tail:
                state.found[count], count = use, count + 1
    return count, visited


@inline_kernel
def _lowest_free(uses: Uses, state: _State, use: int, obstacles: Ints) -> int:
    offset = lowest_allowed(uses, state.offset, use, 0)
    for other in obstacles:
        if offset + uses.size[use] <= state.offset[other]:
            break
        if offset < state.offset[other] + uses.size[other]:
            offset = lowest_allowed(uses, state.offset, use, state.offset[other] + uses.size[other])
    return offset
