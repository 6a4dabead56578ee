"""This module follows the three algorithms of TVM's Unified Static Memory Planner (USMP)."""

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
    """Stacks each buffer above all that it conflicts with, in descending order of size, then of conflicts."""
    return place_in_order(task.packing, _by_size(task), Fit.ON_TOP, task.capacity).offsets


def greedy_by_conflicts(task: Task) -> Ints:
    """Stacks each buffer above all that it conflicts with, in descending order of conflicts, then of size."""
    order = _descending(task, task.conflicts(), task.packing.size)
    return place_in_order(task.packing, order, Fit.ON_TOP, task.capacity).offsets


def hill_climb(task: Task) -> Ints:
    """Improves on first-fit decreasing by hill climbing: each round swaps two buffers in the order.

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
    """Returns how many others each buffer conflicts with, by overlapping lifetime or by declaration."""
    first, stop = packing.first, packing.stop
    overlapping = first.searchsorted(stop) - np.sort(stop).searchsorted(first, side="right") - 1
    one, other = np.unique(packing.separations.pairs()[:, :2], axis=0).T
    apart = (stop[one] <= first[other]) | (stop[other] <= first[one])
    return overlapping + np.bincount(np.concatenate([one[apart], other[apart]]), minlength=len(first))


def _by_size(task: Task) -> Ints:
    return _descending(task, task.packing.size, task.conflicts())


def _descending(task: Task, major: Ints, minor: Ints) -> Ints:
    """Returns the buffers sorted by `major`, then `minor`, then name, all descending."""
    names = task.names()
    by_name = np.array(sorted(range(len(names)), key=names.__getitem__))
    return by_name[np.lexsort((minor[by_name], major[by_name]))[::-1]]


def _swap_below_the_top(
    packing: Packing, order: Ints, offsets: Ints, rng: np.random.Generator
) -> Ints | None:
    """Returns `order` with an earlier neighbour of a topmost buffer swapped with one nearby, or None."""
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
    """Returns a mask of the buffers that conflict with `buffer`."""
    separations = packing.separations
    meets: Bools = (packing.first < packing.stop[buffer]) & (packing.stop > packing.first[buffer])
    meets[separations.partner[separations.begin[buffer] : separations.begin[buffer + 1]]] = True
    meets[buffer] = False
    return meets
