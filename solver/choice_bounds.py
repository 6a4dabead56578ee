"""What can be proved without search when buffers have a choice of pools."""

import numpy as np

from memplan.heuristics.arrays import NONE, Bools
from memplan.solver.bounds import lower_bound
from memplan.solver.diagnosis import overload
from memplan.solver.incumbent import Incumbent
from memplan.solver.reduction import reduce
from memplan.solver.spills import spill_cost


def set_bounds(best: Incumbent) -> None:
    best.prove_cost(cheapest_cost(best) + spill_cost(best))
    best.prove_peak(_peak_bound(best, best.candidates))
    if overload(best):
        best.prove_infeasible()


def sharpen_peak_bound(best: Incumbent) -> None:
    """If nothing need leave its cheapest pools, the plans of least cost use only those."""
    if best.fits and best.plan and best.plan.cost == cheapest_cost(best) and not best.is_settled:
        best.prove_peak(_peak_bound(best, cheapest_pools(best)))


def cheapest_pools(best: Incumbent) -> Bools:
    """By buffer and pool: whether no other candidate would cost the buffer less."""
    problem, prices = best.problem, np.array(best.problem.pool_costs)
    as_cheap: Bools = (prices == prices[best.cheapest, None]) | (problem.columns.weight == 0)[:, None]
    return best.candidates & as_cheap


def cheapest_cost(best: Incumbent, among: Bools | None = None) -> int:
    prices = np.array(best.problem.pool_costs)[best.cheapest]
    return int((best.problem.columns.weight * prices).sum(where=best.occupied if among is None else among))


def _peak_bound(best: Incumbent, candidates: Bools) -> int:
    """Each pool holds its captive buffers, and the pools that share buffers hold the load between them."""
    free = best.occupied & (candidates.sum(axis=1) > 1)
    captive = best.reductions((candidates & ~free[:, None]).T)
    sizes = {reduction.pool.name: reduction.pool_size(lower_bound(reduction).top) for reduction in captive}
    if not free.any():
        return sum(sizes.values())
    sharing = candidates[free].any(axis=0)
    apart = sum(sizes.get(best.problem.pools[index].name, 0) for index in np.flatnonzero(~sharing))
    rows = np.flatnonzero(best.occupied & candidates[:, sharing].any(axis=1))
    together = reduce(best.problem, best.boxes, NONE, rows)
    return max(sum(sizes.values()), apart + together.pool_size(lower_bound(together).top))
