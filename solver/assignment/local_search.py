"""Improves the choice of pools of the best plan by ejection chains, at any size and under every rule."""

from functools import partial
from itertools import count

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Ints
from memplan.solver.assignment.ejection_driver import PRICE_BITS, EjectionSearch
from memplan.solver.assignment.greedy import fill_pools, keep_placed
from memplan.solver.assignment.incumbent import Incumbent
from memplan.solver.assignment.options import Prices
from memplan.solver.budget import Budget
from memplan.solver.reduction.instance import Instance

_ENGINE = "local search"


def lower_cost(best: Incumbent, budget: Budget, patience: float = np.inf) -> None:
    """Moves buffers into and among the limited pools, to make the plan fit and then to make it cheaper."""
    assert best.plan is not None
    problem, plan, prices = best.problem, best.plan, np.array(best.problem.pool_costs)
    may_go = best.instance.candidates
    is_limited = np.array([pool.capacity is not None for pool in problem.pools])
    # An unlimited pool takes whatever is left outside, so it needs no offsets until the end.
    fallback = np.where(may_go & ~is_limited, prices, UNLIMITED).min(axis=1)
    reductions = best.instance.reductions((may_go & is_limited & (prices < fallback[:, None])).T)
    if not reductions:
        return
    tops = [reduction.capacity for reduction in reductions]
    search = EjectionSearch(reductions, tops, (plan.pool_index, plan.offsets), best.context, budget)
    priced = _prices(search, best.instance, fallback)
    if search.fit(priced, budget, patience) and best.context.minimize:
        tuning, enough = best.context.tuning, _excess_of(best.cost_bound, best.instance)
        if not enough:
            search.fit(priced, budget.portion(tuning.no_spill_share), patience, everything=True)
        search.lower(priced, budget, patience, enough, tuning.chain_heat if patience == np.inf else 0)
    fill_pools(best, partial(keep_placed, *search.placement()), _ENGINE)


def lower_peak(best: Incumbent, budget: Budget) -> None:
    """Shrinks one pool after another, and looks for a plan that fits them and costs no more."""
    assert best.plan is not None
    instance, context = best.instance, best.context
    reductions = instance.reductions(instance.candidates.T)
    nowhere = np.full(len(best.problem), UNLIMITED)
    failures, patience = 0, float(context.tuning.first_chain_patience)
    for turn in count():
        plan = best.plan
        if best.is_settled or budget.is_spent:
            return
        sizes = [plan.pool_sizes[reduction.pool.name] for reduction in reductions]
        used = np.flatnonzero(sizes)
        shrunk = used[turn % len(used)]
        step = min(plan.peak - best.peak_bound, sizes[shrunk]) >> (1 + failures // len(used))
        sizes[shrunk] -= max(1, step)
        tops = [reduction.top_within(size) for reduction, size in zip(reductions, sizes, strict=True)]
        search = EjectionSearch(reductions, tops, (plan.pool_index, plan.offsets), context, budget)
        prices = _prices(search, instance, nowhere)
        if search.fit(prices, budget, patience):
            search.lower(prices, budget, patience, _excess_of(plan.cost, instance))
            pool_index, offsets = search.placement()
            best.offer(offsets, pool_index, _ENGINE)
        if best.plan is plan:
            failures, patience = failures + 1, patience * context.tuning.chain_patience_growth


def _scale(instance: Instance) -> float:
    """Returns the power of two that turns costs into the search's prices."""
    highest = int(instance.problem.columns.weight.max()) * max(instance.problem.pool_costs)
    return 2.0 ** (PRICE_BITS - highest.bit_length())


def _prices(search: EjectionSearch, instance: Instance, fallback: Ints) -> Prices:
    """Prices options at their cost. `fallback` is, by row, the cost per weight outside, or UNLIMITED."""
    weight = instance.problem.columns.weight * _scale(instance)
    of_option = weight[search.options.row] * np.array(instance.problem.pool_costs)[search.pool_index]
    outside = np.where(fallback == UNLIMITED, NONE, weight * fallback)
    return search.prices(of_option.astype(np.int64), outside.astype(np.int64))


def _excess_of(cost: int, instance: Instance) -> float:
    """Returns how far above their least the prices of a plan with this cost are."""
    return (cost - instance.cheapest_cost()) * _scale(instance)
