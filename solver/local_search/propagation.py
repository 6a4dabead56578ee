"""This module proves that a top is too low, by narrowing each buffer's range of offsets until one is empty.

A buffer cannot take an offset at which it would collide with a neighbour wherever that neighbour sits. That
is bounds consistency, kept with the queue of AC-3 (Mackworth, "Consistency in Networks of Relations", 1977).
It finds the optimum of a chain of overlapping operators, and sees when pins leave no gap for a buffer.
"""

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.jit import inline_kernel, kernel
from memplan.heuristics.packing import Packing, aligned, aligned_down
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.local_search.neighbours import (
    ABOVE,
    BELOW,
    PARTNER,
    Neighbours,
    list_neighbours,
    new_neighbours,
)
from memplan.solver.local_search.queue import LENGTH, Queue, pop, push, queue_of

_WORK_PER_CALL, _WORK_PER_BUFFER, _WORK_PER_ENTRY = 30_000, 30, 3


def propagated_bound(packing: Packing, bound: int, top: int, context: SolveContext, budget: Budget) -> int:
    """Raises `bound` as far as propagation can, by bisection. A plan with `top` is known."""
    table = new_neighbours(packing, context.tuning.neighbour_entries)
    tried = bound  # If the bound itself stands, as it mostly does, nothing higher can be refuted.
    while bound < top and table.longest <= context.tuning.longest_list and not budget.is_spent:
        if _refutes(packing, table, tried, context.tuning.longest_slice, budget):
            bound = tried + 1
        else:
            top = tried
        tried = (bound + top) // 2
    return bound


def _refutes(packing: Packing, table: Neighbours, top: int, longest_slice: int, budget: Budget) -> bool:
    lowest, highest = np.append(packing.phase, 0), np.append(top - packing.size, 0)
    changed = queue_of(packing.pin == NONE)  # Pinned buffers are part of the ground.
    while changed.ends[LENGTH] and not budget.is_spent:
        most = int(min(longest_slice, budget.work)) + 1
        is_empty, work = _propagate(packing, table, changed, lowest, highest, most)
        budget.spend(work + _WORK_PER_CALL)
        if is_empty:
            return True
    return False


@kernel
def _propagate(
    packing: Packing, table: Neighbours, changed: Queue, lowest: Ints, highest: Ints, most: int
) -> tuple[bool, int]:
    """Narrows ranges for up to about `most` work. Returns whether one became empty, and the work done."""
    work = 0
    while changed.ends[LENGTH] and work < most:
        buffer = pop(changed)
        if table.begin[buffer] == NONE:
            work += list_neighbours(packing, table, buffer)
        entries = table.entries[table.begin[buffer] : table.end[buffer]]
        work += _WORK_PER_BUFFER + _WORK_PER_ENTRY * len(entries)
        if _narrow(packing, entries, lowest, highest, buffer):
            push(changed, buffer)
            for index in range(len(entries)):
                if entries[index, PARTNER] < len(packing.size):
                    push(changed, entries[index, PARTNER])
        if lowest[buffer] > highest[buffer]:
            return True, work
    return False, work


@inline_kernel
def _narrow(packing: Packing, entries: Ints, lowest: Ints, highest: Ints, buffer: int) -> bool:
    """Moves both ends of the buffer's range out of certain collisions, and tells whether either moved."""
    lo, hi = lowest[buffer], highest[buffer]
    for index in range(len(entries)):
        partner = entries[index, PARTNER]
        below, above = highest[partner] + entries[index, BELOW], lowest[partner] + entries[index, ABOVE]
        if below < lo < above:
            lo = above
        if below < hi < above:
            hi = below
    lo, hi = aligned(packing, buffer, lo), aligned_down(packing, buffer, hi)
    has_moved: bool = lo != lowest[buffer] or hi != highest[buffer]
    lowest[buffer], highest[buffer] = lo, hi
    return has_moved
