"""The questions put to CP-SAT: pack one pool, choose pools by load alone, or do both at once."""

import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from ortools.sat.python.cp_model import CpModel

from memplan.heuristics.arrays import NONE, Ints
from memplan.solver.assignment.bounds import cheapest_cost
from memplan.solver.assignment.incumbent import Incumbent
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.cpsat import objectives
from memplan.solver.cpsat.constraints import add_load_limits, add_placement_rules
from memplan.solver.cpsat.driver import minimize
from memplan.solver.cpsat.scaling import narrowed
from memplan.solver.cpsat.variables import add_hint, new_variables
from memplan.solver.model.plan import Plan
from memplan.solver.reduction.pool import Reduction

Objective = Literal["overflow", "cost", "peak"]


class Answer(NamedTuple):
    bound: int
    """On the objective. It only says something new if it is above the `least` that was asked for."""
    offsets: Ints | None = None
    pool_index: Ints | None = None


def pack_pool(
    reduction: Reduction, start: Ints, least: int, context: SolveContext, budget: Budget, hinted: bool
) -> Answer:
    """Looks for a plan lower than `start`, and for a bound on the top. Both are in units."""
    (narrow,) = narrowed([reduction], [reduction.packing.top(start)], one_unit=False)
    share = 1 if narrow is reduction else 0.5
    bound, offsets, _ = lower_top(reduction, start, least, context, budget.portion(share), hinted)
    if narrow is not reduction and not budget.is_spent:
        coarse = lower_top(narrow, start * reduction.unit // narrow.unit, 0, context, budget, hinted).bound
        bound = max(least, coarse * narrow.unit // reduction.unit)
    return Answer(bound, offsets)


def lower_top(
    reduction: Reduction, start: Ints, least: int, context: SolveContext, budget: Budget, hinted: bool
) -> Answer:
    """Solves the model of one pool, in which no plan is higher than `start`."""
    model = CpModel()
    (pool,) = new_variables(model, [reduction], [reduction.packing.top(start)])
    add_placement_rules(model, pool)
    if hinted:
        add_hint(model, pool, [True] * len(start), start)
    outcome = minimize(model, [pool], objectives.top(pool), least, context, budget)
    return Answer(outcome.bound, outcome.offsets(pool) if outcome.solver else None)


def improve_plan(
    reductions: Sequence[Reduction],
    best: Incumbent,
    objective: Objective,
    least: int,
    budget: Budget,
    *,
    with_offsets: bool,
    margin: float = 0,
) -> Answer:
    """Lower one objective of the best plan, keeping those before it. `reductions` are by pool.

    Without offsets, only the loads must fit: that gives a choice of pools to try, and a valid bound.
    Buffers that are then left out of the reductions go to their cheapest pools.
    A `margin` keeps that fraction of each capacity free, and voids the bound.
    """
    start = best.plan
    assert start is not None
    horizons = [_horizon(reduction, start, objective, margin) for reduction in reductions]

    def solve(stated: Sequence[Reduction], least: int, budget: Budget) -> Answer:
        tops = [top * r.unit // s.unit for top, r, s in zip(horizons, reductions, stated, strict=True)]
        return _solve_pools(stated, tops, best, objective, least, budget, with_offsets, not margin)

    narrow = narrowed(reductions, horizons, one_unit=objective == "peak")
    if all(map(operator.is_, narrow, reductions)):
        answer = solve(reductions, least, budget)
    elif with_offsets:
        answer = solve(reductions, least, budget.portion(0.5))._replace(bound=solve(narrow, 0, budget).bound)
    else:
        answer = solve(narrow, 0, budget)
    is_proof = not margin and all(reduction.with_handovers.is_exact for reduction in reductions)
    return answer._replace(bound=max(least, answer.bound) if is_proof else least)


def _solve_pools(
    reductions: Sequence[Reduction],
    horizons: Sequence[int],
    best: Incumbent,
    objective: Objective,
    least: int,
    budget: Budget,
    with_offsets: bool,
    no_dearer: bool,
) -> Answer:
    """States the model of several pools and solves it, starting from the best plan."""
    model, start, context = CpModel(), best.plan, best.context
    assert start is not None
    pools = new_variables(model, reductions, horizons, with_offsets)
    for pool in pools:
        context.checkpoint()
        (add_placement_rules if with_offsets else add_load_limits)(model, pool)
        rows, index = pool.reduction.rows, pool.reduction.pool_index
        add_hint(model, pool, (start.pool_index[rows] == index).tolist(), pool.reduction.hints(start.offsets))
    if objective == "overflow":
        target = objectives.overflow(model, pools)
    else:
        left_out = best.occupied.copy()
        left_out[np.concatenate([reduction.rows for reduction in reductions])] = False
        cost = objectives.cost(pools, cheapest_cost(best, left_out))
        if no_dearer:  # With a margin, a dearer choice may still win once its holes are filled.
            model.add(cost.expression <= (start.cost - cost.constant) // cost.factor)
        target = cost if objective == "cost" else objectives.peak(model, pools)
    outcome = minimize(model, pools, target, least, context, budget)
    if outcome.solver is None:
        return Answer(outcome.bound)
    offsets, pool_index = start.offsets.copy(), best.cheapest.copy()
    for pool in pools:
        placed = outcome.offsets(pool)
        rows = pool.reduction.rows[placed != NONE]
        offsets[rows] = placed[placed != NONE] * pool.reduction.unit
        pool_index[rows] = pool.reduction.pool_index
    return Answer(outcome.bound, offsets, pool_index)


def _horizon(reduction: Reduction, start: Plan, objective: Objective, margin: float) -> int:
    """A top that no plan worth having exceeds."""
    packing = reduction.packing
    fixed = max(int((packing.pin + packing.padded_size).max()), int(packing.reserved.max(initial=0)))
    stacked = fixed + int(np.sum(packing.padded_size + packing.alignment - 1))
    stacked = max(stacked, start.pool_sizes[reduction.pool.name] // reduction.unit)
    if objective == "overflow":
        return stacked
    limit = reduction.capacity - int(reduction.capacity * margin)
    return min(stacked, limit, start.peak // reduction.unit if objective == "peak" else limit)
