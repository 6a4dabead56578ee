"""Makes greedy plans for several pools, by filling the cheapest and passing on what does not fit."""

from collections.abc import Callable

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Bools, Ints
from memplan.heuristics.baselines.tvm import conflict_counts
from memplan.heuristics.first_fit import place_in_order
from memplan.heuristics.reweighting import largest_first
from memplan.heuristics.skyline import place_on_skyline
from memplan.heuristics.task import Heuristic, Task
from memplan.solver.assignment.bounds import fractional_spill
from memplan.solver.assignment.incumbent import Incumbent
from memplan.solver.reduction.bounds import lower_bound
from memplan.solver.reduction.instance import Instance
from memplan.solver.reduction.pool import Reduction

_WORK_TO_FILL = 1_000  # This is for each buffer that a pool is offered.

Filler = Callable[[Reduction, Bools], Ints]
"""A filler is told which buffers have no later pool. It returns offsets, or NONE to pass one on."""


def fill_pools(best: Incumbent, fill: Filler, engine: str) -> None:
    problem, instance = best.problem, best.instance
    offsets, pool_index = np.full((2, len(problem)), NONE)
    chances = instance.candidates.sum(axis=1)
    for index in np.argsort(problem.pool_costs, kind="stable").tolist():
        rows = np.flatnonzero(instance.candidates[:, index] & instance.occupied & (pool_index == NONE))
        chances[rows] -= 1
        if not len(rows):
            continue
        reduction = instance.reduce(index, rows)
        must_stay = chances[reduction.rows] == 0
        placed = _overflow_with(reduction, fill(reduction, must_stay), must_stay)
        best.context.budget.spend(_WORK_TO_FILL * len(rows))
        inside = placed != NONE
        offsets[reduction.rows[inside]] = placed[inside] * reduction.unit
        pool_index[reduction.rows[inside]] = index
    best.offer(offsets, pool_index, engine)


def _overflow_with(reduction: Reduction, offsets: Ints, must_stay: Bools) -> Ints:
    """Places past the capacity what has nowhere else to go, so that the miss can be measured."""
    stranded = must_stay & (offsets == NONE)
    if not stranded.any():
        return offsets
    packing = reduction.with_handovers.packing
    by_size = largest_first(packing.padded_size)
    order = np.concatenate([np.flatnonzero(offsets != NONE), by_size[stranded[by_size]]])
    return place_in_order(packing, order, preferred=offsets).offsets


def named_filler(best: Incumbent, heuristic: Heuristic) -> Filler:
    def fill(reduction: Reduction, must_stay: Bools) -> Ints:
        problem, rows = reduction.problem, reduction.rows
        task = Task(
            packing=reduction.with_handovers.packing,
            capacity=UNLIMITED if must_stay.all() else reduction.capacity,
            bound=lower_bound(reduction).top,
            seed=best.context.seed,
            row=rows,
            start=problem.start[rows],
            stop=problem.stop[rows],
            names=lambda: [problem.columns.name(row) for row in rows.tolist()],
            conflicts=lambda: _conflicts_by_row(best.instance)[rows],
            expired=lambda: not best.context.budget.seconds,
        )
        return heuristic(task)

    return fill


def _conflicts_by_row(instance: Instance) -> Ints:
    whole = instance.reduce(NONE, np.flatnonzero(instance.occupied))
    counts = np.zeros(len(instance.problem), np.int64)
    counts[whole.rows] = conflict_counts(whole.packing)
    return counts


def keep_densest(reduction: Reduction, must_stay: Bools, offsets: Ints | None = None) -> Ints:
    """Fits buffers around `offsets`: first those that must stay, then by weight per byte, then by size."""
    packing, problem = reduction.with_handovers.packing, reduction.problem
    density = problem.columns.weight[reduction.rows] / problem.size[reduction.rows]
    offsets = np.full(len(density), NONE) if offsets is None else offsets
    order = np.lexsort((-packing.padded_size, -np.where(must_stay, np.inf, density), offsets == NONE))
    return place_in_order(packing, order, capacity=reduction.capacity, preferred=offsets).offsets


def keep_placed(pool_index: Ints, offsets: Ints, reduction: Reduction, must_stay: Bools) -> Ints:
    """Keeps what a partial plan, by row and in bytes, has in this pool, and tops up with the rest."""
    here = np.where(pool_index == reduction.pool_index, offsets, NONE)
    return keep_densest(reduction, must_stay, reduction.hints(here))


def keep_fractional_optimum(reduction: Reduction, must_stay: Bools) -> Ints:
    """Packs what the fractional optimum keeps whole, and then tops up with the rest."""
    packing = reduction.packing
    spill = fractional_spill(reduction, reduction.capacity, ~must_stay, must_stay)
    area = (packing.stop - packing.first) * packing.padded_size.astype(float)
    priority = np.where(spill > 0, -1.0, area + must_stay * area.max())
    return keep_densest(reduction, must_stay, place_on_skyline(packing, priority, reduction.capacity).offsets)
