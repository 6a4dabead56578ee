"""This module is the main loop of the local search, which forces a plan under a top and then repairs it.

Buffers may collide on the way. Each that does moves to the offset where its collisions weigh least, which is
min-conflicts (Minton, Johnston, Philips and Laird, 1992). When it can do no better than stay, the pairs that
collide gain weight, so that one of them gives way later. That is the breakout method (Morris, 1993).
"""

from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Floats, Ints
from memplan.heuristics.jit import inline_kernel, kernel
from memplan.heuristics.packing import Packing, aligned, aligned_down
from memplan.solver.local_search.neighbours import ABOVE, BELOW, PARTNER, Neighbours, list_neighbours
from memplan.solver.local_search.queue import LENGTH, Queue, pop, push
from memplan.solver.search.primitives import insertion_sort, shell_sort, uniform
from memplan.solver.search.state import Records

COLLISION = 1 << 16
"""This is the weight of a collision at first, and what it gains each time. Weights are whole numbers."""

_HEAVIEST, _FORBIDDEN = 1 << 32, 1 << 60
"""No pair gains more than the first. A collision with the ground weighs the second, and is never chosen."""

_FORGETTING = 12
"""A pair that is seen apart loses one part in two to this power of the weight that it has gained."""

_WORK_PER_VISIT, _WORK_TO_CHECK, _WORK_TO_WEIGH, _WORK_PER_SORTING_STEP = 40, 2, 12, 3

REGISTERS = np.dtype([("random", np.uint64), ("work", np.int64), ("fewest_waiting", np.int64)])


class Repair(NamedTuple):
    """A repair holds the state of the local search, so that it can pause and resume."""

    registers: Records  # a single record of the scalars, so that kernels can change them
    offset: Ints  # by buffer, and then 0 for the ground
    gained: Ints  # by the hash of a pair: the weight that it has gained. Pairs that share a hash do no harm.
    pull: Floats  # by buffer: how strongly it is drawn to the bottom, or to the top if negative
    edge_order: Ints  # by entry, twice: the ends of a buffer's ranges, as last sorted. Few move in between.
    edge: Ints  # scratch, by end of a range: the offset at which the weight changes
    change: Ints  # scratch, by end of a range: how much it changes


@kernel
def repair(
    packing: Packing,
    table: Neighbours,
    state: Repair,
    suspects: Queue,
    top: int,
    restlessness: float,
    pull: float,
    noise: float,
    work: int,
) -> tuple[bool, int]:
    """Moves buffers until none is suspect, or about `work` is done. Returns a verdict, and the work.

    Every buffer that ends above `top` must be among the `suspects`, and one of each pair that collides. The
    verdict is False if pins and reserved ranges leave some buffer no room at all under `top`. A buffer that
    collides is forced to move with the chance `restlessness`. `pull` scales each buffer's own pull, and
    `noise` a random one. Both count in collisions over the whole height.
    """
    registers = state.registers[0]
    registers.work = 0
    while suspects.ends[LENGTH] and registers.work < work:
        buffer = pop(suspects)
        registers.work += _WORK_PER_VISIT
        if table.begin[buffer] == NONE:
            _meet(packing, table, state, buffer)
        entries = table.entries[table.begin[buffer] : table.end[buffer]]
        if state.offset[buffer] + packing.size[buffer] > top or _collides(state, entries, buffer):
            edges = state.edge_order[2 * table.begin[buffer] : 2 * table.end[buffer]]
            _set_edges(state, entries, buffer)
            registers.work += _WORK_PER_SORTING_STEP * insertion_sort(edges, state.edge, 1)
            shunned = state.offset[buffer] if uniform(registers) < restlessness else NONE
            slope = (pull * state.pull[buffer] + noise * (uniform(registers) - 0.5)) * COLLISION / top
            offset = _lightest_offset(packing, state, edges, buffer, top, shunned, slope)
            if offset == NONE:
                push(suspects, buffer)
                return False, registers.work
            _move(state, entries, suspects, buffer, offset)
        registers.fewest_waiting = min(registers.fewest_waiting, suspects.ends[LENGTH])
    return True, registers.work


@inline_kernel
def _meet(packing: Packing, table: Neighbours, state: Repair, buffer: int) -> None:
    """Lists the buffer's neighbours, and sorts the ends of their ranges for the first time."""
    work = list_neighbours(packing, table, buffer)
    edges = state.edge_order[2 * table.begin[buffer] : 2 * table.end[buffer]]
    for index in range(len(edges)):
        edges[index] = index
    _set_edges(state, table.entries[table.begin[buffer] : table.end[buffer]], buffer)
    state.registers[0].work += work + _WORK_PER_SORTING_STEP * shell_sort(edges, state.edge)


@inline_kernel
def _collides(state: Repair, entries: Ints, buffer: int) -> bool:
    state.registers[0].work += _WORK_TO_CHECK * len(entries)
    for index in range(len(entries)):
        distance = state.offset[buffer] - state.offset[entries[index, PARTNER]]
        if (entries[index, BELOW] < distance) & (distance < entries[index, ABOVE]):
            return True
    return False


@inline_kernel
def _set_edges(state: Repair, entries: Ints, buffer: int) -> None:
    """Works out where each collision of the buffer would begin and end, and what it would weigh."""
    ground = len(state.offset) - 1
    state.registers[0].work += _WORK_TO_WEIGH * len(entries)
    for index in range(len(entries)):
        partner = entries[index, PARTNER]
        weight = _FORBIDDEN if partner == ground else COLLISION + state.gained[_pair(state, buffer, partner)]
        state.edge[2 * index] = state.offset[partner] + entries[index, BELOW] + 1
        state.edge[2 * index + 1] = state.offset[partner] + entries[index, ABOVE]
        state.change[2 * index], state.change[2 * index + 1] = weight, -weight


@inline_kernel
def _lightest_offset(
    packing: Packing, state: Repair, edges: Ints, buffer: int, top: int, shunned: int, slope: float
) -> int:
    """Sweeps up the sorted `edges`, and returns the best offset under `top`, or NONE if none is allowed.

    The weight is constant between two edges, so only the end to which the buffer is drawn is tried.
    """
    latest = top - packing.size[buffer]
    best, least, weight, lo = NONE, np.inf, 0, 0
    for index in range(len(edges) + 1):
        hi = min(state.edge[edges[index]] - 1, latest) if index < len(edges) else latest
        if lo <= hi:
            offset = aligned(packing, buffer, lo) if slope >= 0 else aligned_down(packing, buffer, hi)
            cost = weight + slope * offset + (_FORBIDDEN if offset == shunned else 0)
            if cost < least and lo <= offset <= hi and weight < _FORBIDDEN:
                best, least = offset, cost
            lo = hi + 1
        if index < len(edges):
            weight += state.change[edges[index]]
    return best


@inline_kernel
def _move(state: Repair, entries: Ints, suspects: Queue, buffer: int, offset: int) -> None:
    """Moves the buffer, makes suspects of those that it now collides with, and updates the weights."""
    is_stuck = offset == state.offset[buffer]
    state.offset[buffer] = offset
    for index in range(len(entries)):
        partner = entries[index, PARTNER]
        pair = _pair(state, buffer, partner)
        if (state.edge[2 * index] <= offset) & (offset < state.edge[2 * index + 1]):
            push(suspects, partner)
            if is_stuck:
                state.gained[pair] = min(state.gained[pair] + COLLISION, _HEAVIEST)
        else:
            state.gained[pair] -= state.gained[pair] >> _FORGETTING


@inline_kernel
def _pair(state: Repair, buffer: int, partner: int) -> int:
    """Returns a hash of two buffers, in either order. Pairs of near buffers stay near in memory."""
    return (min(buffer, partner) * 40_503 + max(buffer, partner)) & (len(state.gained) - 1)
