"""Chooses each buffer's pool. Choice is split from packing, which beats one model of both."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from memplan.heuristics.arrays import NONE, Bools, Ints
from memplan.heuristics.intervals import span_totals
from memplan.solver.assignment.bounds import cheapest_cost, cheapest_pools, sharpen_peak_bound
from memplan.solver.assignment.greedy import fill_pools, keep_densest, keep_fractional_optimum
from memplan.solver.assignment.incumbent import Incumbent
from memplan.solver.assignment.packing import cannot_fit, pack_pools, peak_bound
from memplan.solver.budget import Budget
from memplan.solver.model.errors import Refused
from memplan.solver.placement import portfolio as placement
from memplan.solver.placement.portfolio import CPSAT_BOXES, Portfolio
from memplan.solver.placement.state import PoolState
from memplan.solver.reduction.bounds import section_loads
from memplan.solver.reduction.pool import Reduction

if TYPE_CHECKING:
    from memplan.solver.cpsat.models import Objective

_WHOLE_MODEL_BOXES = 120
_LOAD_MODEL_BOXES = 6_000
_REPAIRS = 8
_MARGIN_STEP = 0.025


def has_choices(best: Incumbent) -> bool:
    return len(best.problem.pools) > 1 and bool((best.candidates[best.occupied].sum(axis=1) > 1).any())


def choose_by_search(best: Incumbent) -> None:
    budget, boxes = best.context.budget, len(best.boxes.owner)
    _warm_start(best, placement.auto, budget)
    is_small = boxes <= _WHOLE_MODEL_BOXES
    if not (best.is_settled or budget.is_spent):
        _choose_by_load(best, budget.portion(0.6 if is_small else 0.95))
    _shrink_pools(best, placement.auto, budget.portion(0.3 if is_small else 1))
    if is_small:
        _solve_whole_model(best, budget)


def choose_by_cpsat(best: Incumbent) -> None:
    _warm_start(best, placement.greedy, best.context.budget.portion(0.1))
    if not best.is_settled and len(best.boxes.owner) > CPSAT_BOXES:
        raise Refused(
            f"Method 'cpsat' chooses pools for up to {CPSAT_BOXES:,} buffers and views. Use 'auto'."
        )
    _solve_whole_model(best, best.context.budget)


def choose_greedily(best: Incumbent) -> None:
    _warm_start(best, placement.greedy, best.context.budget)
    _shrink_pools(best, placement.greedy, best.context.budget)


def _warm_start(best: Incumbent, portfolio: Portfolio, budget: Budget) -> None:
    """Everything in its cheapest pool if that can work, and else a greedy spill."""
    context = best.context
    if best.cost_bound == cheapest_cost(best):
        states = _pack(best, best.cheapest, portfolio, budget.portion(0.5))
        if (cheapest_pools(best).sum(axis=1) == 1)[best.occupied].all():  # No other choice costs as little.
            if best.fits:
                pack_pools(states, portfolio, context, budget, context.minimize)
                best.offer_packed(states)
                best.prove_peak(peak_bound(states))
                return
            if cannot_fit(states):
                best.prove_cost(cheapest_cost(best) + 1)
    for fill in keep_fractional_optimum, keep_densest:
        if best.plan and (best.is_settled or context.interrupted or (best.fits and budget.is_spent)):
            break
        fill_pools(best, fill, "greedy spill")
    sharpen_peak_bound(best)


def _pack(
    best: Incumbent,
    pool_index: Ints,
    portfolio: Portfolio,
    budget: Budget,
    *,
    minimize: bool = False,
    hints: Ints | None = None,
) -> list[PoolState]:
    states = best.pool_states(pool_index, hints)
    pack_pools(states, portfolio, best.context, budget, minimize)
    best.offer_packed(states)
    return states


def _shrink_pools(best: Incumbent, portfolio: Portfolio, budget: Budget) -> None:
    """Keep the best plan's choice of pools, and pack each one tighter."""
    if best.plan and not best.is_settled and not budget.is_spent:
        _pack(
            best,
            best.plan.pool_index,
            portfolio,
            budget,
            minimize=best.context.minimize,
            hints=best.plan.offsets,
        )


def _choose_by_load(best: Incumbent, budget: Budget) -> None:
    """Let CP-SAT choose under load limits alone, then pack. If that misses, leave a margin and repeat."""
    everything = best.reductions(best.candidates.T)
    contested = best.reductions((best.candidates & _is_contested(best, everything)[:, None]).T)
    if _boxes(contested) > _LOAD_MODEL_BOXES:
        return
    ask = partial(_ask_cpsat, best, contested, with_offsets=False)
    if not best.fits and (choice := ask("overflow", budget.portion(0.3))) is not None:
        _pack_and_repair(best, choice, budget.portion(0.5))
    margin = 0.0
    choosing = budget.portion(0.65)
    for _ in range(_REPAIRS):
        if not best.fits or best.has_least_cost:
            break
        choice = ask("cost", choosing.portion(0.4 if margin else 0.8), margin=margin)
        if choice is None:
            break
        # A choice tends to pack at once or not at all, so short tries beat a long one.
        miss = _pack_and_repair(best, choice, budget.portion(0.07))
        if margin and not miss:
            break
        margin += min(0.5 * miss, _MARGIN_STEP)
    if best.fits and not (best.has_least_cost or best.is_settled or budget.is_spent):
        fill_pools(best, partial(_swap_in, best, budget), "search")
    if best.has_least_cost and _boxes(everything) <= _LOAD_MODEL_BOXES:
        choice = _ask_cpsat(best, everything, "peak", budget.portion(0.5), with_offsets=False)
        if choice is not None:
            _pack(best, choice, placement.auto, budget, minimize=True)


def _is_contested(best: Incumbent, reductions: Sequence[Reduction]) -> Bools:
    """By buffer: whether it is live when a pool could be overloaded. The others need no choosing."""
    contested = np.zeros(len(best.problem), bool)
    for reduction in reductions:
        packing = reduction.packing
        is_overloaded = section_loads(reduction) > packing.room_below(reduction.capacity)
        contested[reduction.rows] |= span_totals(packing.first, packing.stop, is_overloaded) > 0
    return contested


def _boxes(reductions: Sequence[Reduction]) -> int:
    return sum(len(reduction.boxes.owner) for reduction in reductions)


def _pack_and_repair(best: Incumbent, pool_index: Ints, budget: Budget) -> float:
    """Pack, move on what sticks out, and fill the holes. Returns the worst miss, as a share of capacity."""
    states = _pack(best, pool_index, placement.auto, budget)
    if not best.has_least_cost and not best.context.interrupted:
        fill_pools(best, partial(_keep_packed, states), "search")
    return max(0.0, *(state.top / max(1, state.capacity) - 1 for state in states))


def _keep_packed(states: Sequence[PoolState], reduction: Reduction, must_stay: Bools) -> Ints:
    offsets = np.full(len(reduction.problem), NONE)
    for state in states:
        if state.reduction.pool is reduction.pool:
            inside = state.offsets + state.reduction.packing.size <= state.capacity
            offsets[state.reduction.rows[inside]] = state.offsets[inside] * state.reduction.unit
    return keep_densest(reduction, must_stay, reduction.hints(offsets))


def _swap_in(best: Incumbent, budget: Budget, reduction: Reduction, must_stay: Bools) -> Ints:
    """The best plan's buffers for this pool, improved by swaps."""
    from memplan.solver.assignment.swaps import Swaps

    assert best.plan is not None
    problem, packing = best.problem, reduction.packing.bounding_boxes()
    was_here = best.plan.pool_index == reduction.pool_index
    offsets = reduction.hints(np.where(was_here, best.plan.offsets, NONE))
    if problem.timeline and not must_stay.all():
        weight = problem.columns.weight[reduction.rows].astype(float)
        gain = np.where(must_stay, 2 * weight.sum() + 1, weight)
        with best.context.interruptible():
            offsets = Swaps(packing, gain, reduction.capacity, best.context).improve(offsets, budget)
    return keep_densest(reduction, must_stay, offsets)


def _solve_whole_model(best: Incumbent, budget: Budget) -> None:
    """Pools and offsets at once: first a fit, then the least cost, then the least peak."""
    ask = partial(_ask_cpsat, best, best.reductions(best.candidates.T), with_offsets=True)
    if not best.fits:
        ask("overflow", budget)
    if best.fits and not best.has_least_cost:
        ask("cost", budget)
    if best.fits:  # On wide numbers, even the least cost may have no proof.
        ask("peak", budget)


def _ask_cpsat(
    best: Incumbent,
    reductions: Sequence[Reduction],
    objective: Objective,
    budget: Budget,
    *,
    with_offsets: bool,
    margin: float = 0,
) -> Ints | None:
    """Record CP-SAT's bound, and its plan if it has offsets. Returns its choice of pools."""
    if best.plan is None or best.is_settled or budget.is_spent or not reductions:
        return None
    from memplan.solver.cpsat.models import improve_plan

    least = {"overflow": 0, "cost": best.cost_bound, "peak": best.peak_bound}[objective]
    bound, offsets, pool_index = improve_plan(
        reductions, best, objective, least, budget, with_offsets=with_offsets, margin=margin
    )
    if with_offsets and offsets is not None and pool_index is not None:
        best.offer(offsets, pool_index, "cpsat")
    if objective == "cost":
        best.prove_cost(bound)
    elif objective == "peak":
        best.prove_peak(bound)
    elif bound > 0:
        best.prove_infeasible()
    return None if best.is_infeasible else pool_index
