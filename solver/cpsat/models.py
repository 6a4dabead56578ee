"""Asks CP-SAT to pack one pool, to choose pools by their loads alone, or to do both at once."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from ortools.sat.python.cp_model import CpModel

from memplan.heuristics.arrays import NONE, Ints
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.cpsat import objectives
from memplan.solver.cpsat.constraints import add_load_limits, add_placement_rules
from memplan.solver.cpsat.driver import minimize
from memplan.solver.cpsat.scaling import narrowed
from memplan.solver.cpsat.variables import add_hint, new_variables
from memplan.solver.model.plan import Plan
from memplan.solver.reduction.instance import Instance
from memplan.solver.reduction.pool import Reduction

ObjectiveName = Literal["overflow", "cost", "peak"]


class Answer(NamedTuple):
    bound: int  # on the objective; it only says something new if it is above the `least` asked for
    offsets: Ints | None = None
    pool_index: Ints | None = None


def pack_pool(
    reduction: Reduction, start: Ints, least: int, context: SolveContext, budget: Budget, hinted: bool
) -> Answer:
    """Looks for a plan lower than `start`, and for a bound on the top. Both are in units."""
    (narrow,) = narrowed([reduction], [reduction.packing.top(start)], one_unit=False)
    share = 1 if narrow is reduction else context.tuning.wide_model_share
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


@dataclass(frozen=True)
class Question:
    """Asks for a plan that is better than `start` in one objective, and no worse in those before it."""

    instance: Instance
    start: Plan
    objective: ObjectiveName
    with_offsets: bool
    """Without offsets, only the loads must fit. That gives a choice of pools to try, and a valid bound."""
    margin: float | None = None
    """Asks for no bound, but for a choice that packs easily, with this fraction of each capacity free."""


def improve_plan(
    question: Question, reductions: Sequence[Reduction], least: int, context: SolveContext, budget: Budget
) -> Answer:
    """Chooses pools for the buffers of `reductions`, which are by pool. Others go to their cheapest pools."""
    horizons = [_horizon(reduction, question) for reduction in reductions]

    def solve(stated: Sequence[Reduction], least: int, budget: Budget) -> Answer:
        tops = [top * r.unit // s.unit for top, r, s in zip(horizons, reductions, stated, strict=True)]
        return _solve_pools(question, stated, tops, least, context, budget)

    narrow = narrowed(reductions, horizons, one_unit=question.objective == "peak")
    if all(map(operator.is_, narrow, reductions)):
        answer = solve(reductions, least, budget)
    elif question.with_offsets:
        answer = solve(reductions, least, budget.portion(context.tuning.wide_model_share))
        answer = answer._replace(bound=solve(narrow, 0, budget).bound)
    else:
        answer = solve(narrow, 0, budget)
    is_proof = question.margin is None and all(each.with_handovers.is_exact for each in reductions)
    return answer._replace(bound=max(least, answer.bound) if is_proof else least)


def _solve_pools(
    question: Question,
    reductions: Sequence[Reduction],
    horizons: Sequence[int],
    least: int,
    context: SolveContext,
    budget: Budget,
) -> Answer:
    """States the model of several pools and solves it."""
    model, instance, start = CpModel(), question.instance, question.start
    pools = new_variables(model, reductions, horizons, question.with_offsets)
    for pool in pools:
        context.checkpoint()
        (add_placement_rules if question.with_offsets else add_load_limits)(model, pool)
        rows, index = pool.reduction.rows, pool.reduction.pool_index
        add_hint(model, pool, (start.pool_index[rows] == index).tolist(), pool.reduction.hints(start.offsets))
    if question.objective == "overflow":
        target = objectives.overflow(model, pools)
    elif question.margin is not None:  # A dearer choice than the plan's may win once its holes are filled.
        target = objectives.cost_with_rent(pools, context.tuning.rent)
    else:
        left_out = instance.occupied.copy()
        left_out[np.concatenate([reduction.rows for reduction in reductions])] = False
        cost = objectives.cost(pools, instance.cheapest_cost(left_out))
        model.add(cost.expression <= (start.cost - cost.constant) // cost.factor)
        target = cost if question.objective == "cost" else objectives.peak(model, pools)
    outcome = minimize(model, pools, target, least, context, budget)
    if outcome.solver is None:
        return Answer(outcome.bound)
    offsets, pool_index = start.offsets.copy(), instance.cheapest.copy()
    for pool in pools:
        placed = outcome.offsets(pool)
        rows = pool.reduction.rows[placed != NONE]
        offsets[rows] = placed[placed != NONE] * pool.reduction.unit
        pool_index[rows] = pool.reduction.pool_index
    return Answer(outcome.bound, offsets, pool_index)


def _horizon(reduction: Reduction, question: Question) -> int:
    """Returns a top that no plan worth having exceeds."""
    packing, start, objective = reduction.packing, question.start, question.objective
    fixed = max(int((packing.pin + packing.padded_size).max()), int(packing.reserved.max(initial=0)))
    stacked = fixed + int(np.sum(packing.padded_size + packing.alignment - 1))
    stacked = max(stacked, start.pool_sizes[reduction.pool.name] // reduction.unit)
    if objective == "overflow":
        return stacked
    limit = reduction.capacity - int(reduction.capacity * (question.margin or 0))
    return min(stacked, limit, start.peak // reduction.unit if objective == "peak" else limit)
