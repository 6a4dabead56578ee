"""The three algorithms of TVM's Unified Static Memory Planner."""

import numpy as np

from memplan.heuristics.arrays import NONE, Bools, Ints
from memplan.heuristics.baselines.ranking import shortfall
from memplan.heuristics.first_fit import Fit, place_in_order
from memplan.heuristics.packing import Packing
from memplan.heuristics.task import Task

_ROUNDS = 500
_CLIMB_WORK = 2_000_000_000
"""Each round places every buffer again, so a large problem gets fewer rounds: a few seconds' worth."""


def greedy_by_size(task: Task) -> Ints:
    """Largest first, then most conflicts, each above everything that it meets."""
    return place_in_order(task.packing, _by_size(task), Fit.ON_TOP, task.capacity).offsets


def greedy_by_conflicts(task: Task) -> Ints:
    """Most conflicts first, then largest, each above everything that it meets."""
    order = _descending(task, task.conflicts(), task.packing.size)
    return place_in_order(task.packing, order, Fit.ON_TOP, task.capacity).offsets


def hill_climb(task: Task) -> Ints:
    """First-fit by size, then rounds that each swap two buffers that come before one at the top.

    Unlike TVM's, it returns the best plan seen, not the last one accepted.
    """
    packing, rng = task.packing, np.random.default_rng(task.seed)
    order = _by_size(task)
    offsets, work = place_in_order(packing, order, Fit.FIRST, task.capacity)
    best, score = offsets, shortfall(packing, offsets)
    best_score = score
    for attempt in range(1, _ROUNDS):
        if best_score <= (0, task.bound) or work > _CLIMB_WORK or task.expired():
            break
        swapped = _swap_below_the_top(packing, order, offsets, rng)
        if swapped is None:
            continue
        placed = place_in_order(packing, swapped, Fit.FIRST, task.capacity)
        work += placed.work
        new_score = shortfall(packing, placed.offsets)
        if new_score <= score or rng.random() < 0.5 / attempt:
            order, offsets, score = swapped, placed.offsets, new_score
        if score < best_score:
            best, best_score = offsets, score
    return best


def conflict_counts(packing: Packing) -> Ints:
    """By buffer: how many others it conflicts with, by overlapping lifetime or by declaration."""
    first, stop = packing.first, packing.stop
    overlapping = first.searchsorted(stop) - np.sort(stop).searchsorted(first, side="right") - 1
    one, other = np.unique(packing.separations.pairs()[:, :2], axis=0).T
    apart = (stop[one] <= first[other]) | (stop[other] <= first[one])
    return overlapping + np.bincount(np.concatenate([one[apart], other[apart]]), minlength=len(first))


def _by_size(task: Task) -> Ints:
    return _descending(task, task.packing.size, task.conflicts())


def _descending(task: Task, major: Ints, minor: Ints) -> Ints:
    """The buffers by `major`, then `minor`, then name, all descending."""
    names = task.names()
    by_name = np.array(sorted(range(len(names)), key=names.__getitem__))
    return by_name[np.lexsort((minor[by_name], major[by_name]))[::-1]]


def _swap_below_the_top(
    packing: Packing, order: Ints, offsets: Ints, rng: np.random.Generator
) -> Ints | None:
    """Swap an earlier neighbour of a topmost buffer with another, or with a neighbour's earlier neighbour."""
    topmost = np.flatnonzero((offsets != NONE) & (offsets + packing.size == packing.top(offsets)))
    if not len(topmost):
        return None
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    buffer = rng.choice(topmost)
    neighbours = _neighbours(packing, buffer)
    near = position[neighbours & (position < position[buffer])]
    if not len(near):
        return None
    neighbour = rng.choice(np.flatnonzero(neighbours))
    far = position[_neighbours(packing, neighbour) & (position < position[neighbour])]
    one, other = rng.choice(near), rng.choice(far if len(far) and rng.random() < 0.75 else near)
    if one == other:
        return None
    swapped = order.copy()
    swapped[[one, other]] = order[[other, one]]
    return swapped


def _neighbours(packing: Packing, buffer: int) -> Bools:
    separations = packing.separations
    meets: Bools = (packing.first < packing.stop[buffer]) & (packing.stop > packing.first[buffer])
    meets[separations.partner[separations.begin[buffer] : separations.begin[buffer + 1]]] = True
    meets[buffer] = False
    return meets
