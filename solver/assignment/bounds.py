"""Bounds the cost and the peak without search, for buffers that have a choice of pools."""

import heapq
from fractions import Fraction
from itertools import pairwise
from math import ceil

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Bools, Ints
from memplan.heuristics.intervals import section_totals
from memplan.solver.assignment.incumbent import Incumbent
from memplan.solver.infeasibility import overload
from memplan.solver.model.pools import capacity_of
from memplan.solver.reduction.bounds import lower_bound
from memplan.solver.reduction.instance import Instance
from memplan.solver.reduction.pool import Reduction

_DENSITY_LEVELS = 8


def prove_without_search(best: Incumbent) -> None:
    """Records the bounds on cost and peak, and any overload, that follow from the loads alone."""
    instance = best.instance
    best.prove_cost(instance.cheapest_cost() + spill_cost(instance))
    best.prove_peak(_peak_bound(instance, instance.candidates))
    if overload(instance):
        best.prove_infeasible()


def sharpen_peak_bound(best: Incumbent) -> None:
    """Bounds the peak again if nothing need leave its cheapest pools, since the best plans use only those."""
    if best.fits and best.plan and best.plan.cost == best.instance.cheapest_cost() and not best.is_settled:
        best.prove_peak(_peak_bound(best.instance, best.instance.cheapest_pools()))


def _peak_bound(instance: Instance, candidates: Bools) -> int:
    """Bounds the peak by the buffers that have only one pool, and by the load that pools share."""
    free = instance.occupied & (candidates.sum(axis=1) > 1)
    captive = instance.reductions((candidates & ~free[:, None]).T)
    sizes = {reduction.pool.name: reduction.pool_size(lower_bound(reduction).top) for reduction in captive}
    if not free.any():
        return sum(sizes.values())
    sharing = candidates[free].any(axis=0)
    apart = sum(sizes.get(instance.problem.pools[index].name, 0) for index in np.flatnonzero(~sharing))
    rows = np.flatnonzero(instance.occupied & candidates[:, sharing].any(axis=1))
    together = instance.reduce(NONE, rows)
    return max(sum(sizes.values()), apart + together.pool_size(lower_bound(together).top))


def fractional_spill(reduction: Reduction, capacity: int, movable: Bools, must_stay: Bools) -> Ints:
    """Returns, by buffer, the fewest units to spill if buffers could be cut to fit `capacity`.

    Buffers in neither mask are ignored. What is needed longest goes first, as in Belady's MIN (1966).
    """
    first, stop, size = _cores(reduction)
    counted = size * (movable | must_stay)
    excess = section_totals(first, stop, counted, reduction.packing.sections) - capacity
    waiting = np.flatnonzero(movable & (counted > 0))
    waiting = waiting[np.argsort(first[waiting], kind="stable")]
    arrivals = zip(first[waiting].tolist(), (-stop[waiting]).tolist(), waiting.tolist(), strict=True)
    arriving = next(arrivals, None)
    kept = size.tolist()
    live: list[tuple[int, int]] = []
    spilled: list[tuple[int, int]] = []  # stop, units
    relief = 0
    for section, over in zip(np.flatnonzero(excess > 0).tolist(), excess[excess > 0].tolist(), strict=True):
        while arriving and arriving[0] <= section:
            heapq.heappush(live, arriving[1:])
            arriving = next(arrivals, None)
        while spilled and spilled[0][0] <= section:
            relief -= heapq.heappop(spilled)[1]
        while relief < over and live and -live[0][0] > section:
            buffer = live[0][1]
            units = min(kept[buffer], over - relief)
            kept[buffer] -= units
            relief += units
            heapq.heappush(spilled, (-live[0][0], units))
            if not kept[buffer]:
                heapq.heappop(live)
    return size - np.array(kept, np.int64)


def _cores(reduction: Reduction) -> tuple[Ints, Ints, Ints]:
    """Returns, by buffer, the first section, stop and size of a box that it shares with no other."""
    packing, shapes = reduction.packing, reduction.packing.shapes
    first, stop, size = np.zeros((3, len(packing.padded_size)), np.int64)
    height = shapes.hi - shapes.lo
    by_area = np.argsort(height * (shapes.stop - shapes.first).astype(float), kind="stable")
    largest = np.full(len(size), -1)
    np.maximum.at(largest, shapes.owners()[by_area], np.arange(len(by_area)))
    held, box = largest >= 0, by_area[largest[largest >= 0]]
    first[held], stop[held], size[held] = shapes.first[box], shapes.stop[box], height[box]
    outputs = np.unique(reduction.handovers[:, 0])
    first[outputs] = np.minimum(np.maximum(first[outputs], packing.first[outputs] + 1), stop[outputs])
    return first, stop, size * (first < stop)


def spill_cost(instance: Instance) -> int:
    """Bounds what buffers pay beyond their cheapest pools, by what must spill at each step up in price."""
    problem = instance.problem
    prices = np.array(problem.pool_costs)
    bound = 0
    limited = np.array([pool.capacity is not None for pool in problem.pools])
    levels = np.unique(prices).tolist()
    for price, next_price in pairwise(levels):
        cheap = instance.candidates & (prices <= price)
        rows = np.flatnonzero(instance.occupied & cheap.any(axis=1) & ~(cheap & ~limited).any(axis=1))
        if len(rows):
            usable = cheap[rows].any(axis=0).tolist()
            room = sum(capacity_of(pool) for pool, used in zip(problem.pools, usable, strict=True) if used)
            reduction = instance.reduce(NONE, rows)
            movable = (instance.candidates & ~cheap)[reduction.rows].any(axis=1)
            bound += (next_price - price) * _spilled_weight(reduction, min(room, UNLIMITED), movable)
    return bound


def _spilled_weight(reduction: Reduction, room: int, movable: Bools) -> int:
    """Bounds the weight that spills, by what must spill among the buffers above each of a few densities."""
    weight, size = reduction.problem.columns.weight[reduction.rows], reduction.packing.padded_size
    # Densities are rounded down to a multiple of 2^-20, through integers, so the bound stays true.
    density = np.array([(w << 20) // s for w, s in zip(weight.tolist(), size.tolist(), strict=True)], object)
    ranked = sorted(density[movable])
    levels = sorted(
        {ranked[len(ranked) * step // _DENSITY_LEVELS] for step in range(_DENSITY_LEVELS) if ranked}
    )
    total = 0
    for below, level in zip([0, *levels], levels, strict=False):
        spill = fractional_spill(reduction, room // reduction.unit, movable & (density >= level), ~movable)
        total += (level - below) * int(spill.sum())
    return ceil(Fraction(total, 1 << 20))
