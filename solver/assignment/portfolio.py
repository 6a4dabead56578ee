"""Chooses each buffer's pool and then packs the pools, which works better than one model of both."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from memplan.heuristics.arrays import NONE, Bools, Ints
from memplan.solver.assignment import local_search
from memplan.solver.assignment.banks import fill_banks
from memplan.solver.assignment.bounds import sharpen_peak_bound
from memplan.solver.assignment.greedy import (
    Filler,
    fill_pools,
    keep_densest,
    keep_fractional_optimum,
    keep_placed,
)
from memplan.solver.assignment.incumbent import Incumbent
from memplan.solver.assignment.loads import choose_in_a_window, contested_buffers, is_worth_stating
from memplan.solver.assignment.packing import cannot_fit, pack_pools, peak_bound, pool_states
from memplan.solver.budget import Budget
from memplan.solver.model.errors import Refused
from memplan.solver.placement import portfolio as placement
from memplan.solver.placement.portfolio import Portfolio
from memplan.solver.placement.state import PoolState
from memplan.solver.reduction.instance import Instance
from memplan.solver.reduction.pool import Reduction

if TYPE_CHECKING:
    from memplan.solver.cpsat.models import ObjectiveName


def has_choices(instance: Instance) -> bool:
    has_pools = len(instance.problem.pools) > 1
    return has_pools and bool((instance.candidates[instance.occupied].sum(axis=1) > 1).any())


def choose_by_search(best: Incumbent) -> None:
    budget, tuning = best.context.budget, best.context.tuning
    _warm_start(best, placement.auto, budget)
    boxes = len(best.instance.boxes.owner)
    is_small = boxes <= tuning.whole_model_boxes
    may_spill_nothing = best.cost_bound == best.instance.cheapest_cost()
    if may_spill_nothing and not (best.is_settled or best.has_least_cost or budget.is_spent):
        fill_banks(best, budget.portion(tuning.banks_share))
    if not is_small and (not best.fits or may_spill_nothing):
        _lower_cost(best, budget.portion(tuning.first_chains_share), tuning.chain_patience)
    if not (best.is_settled or budget.is_spent):
        share = tuning.load_model_share if boxes <= tuning.swapping_boxes else tuning.large_load_model_share
        share = tuning.small_load_model_share if is_small else share
        _choose_by_load(best, budget.portion(share))
    if not is_small:
        _lower_cost(best, budget.portion(tuning.cheaper_chains_share))
    _shrink_pools(best, placement.auto, budget.portion(tuning.shrinking_share))
    if is_small:
        _solve_whole_model(best, budget)
    _lower_cost(best, budget, tuning.chain_patience if best.fits else np.inf)
    if best.fits and not (best.is_settled or budget.is_spent):
        local_search.lower_peak(best, budget)


def choose_by_cpsat(best: Incumbent) -> None:
    budget, most = best.context.budget, best.context.tuning.cpsat_boxes
    _warm_start(best, placement.greedy, budget.portion(best.context.tuning.greedy_share))
    if not best.is_settled and len(best.instance.boxes.owner) > most:
        raise Refused(f"Method 'cpsat' chooses pools for up to {most:,} buffers and views. Use 'auto'.")
    _solve_whole_model(best, budget)


def choose_greedily(best: Incumbent) -> None:
    _warm_start(best, placement.greedy, best.context.budget)
    _shrink_pools(best, placement.greedy, best.context.budget)


def _warm_start(best: Incumbent, portfolio: Portfolio, budget: Budget) -> None:
    """Puts every buffer in its cheapest pool if that can work, or else spills as before or greedily."""
    instance, context = best.instance, best.context
    if best.cost_bound == instance.cheapest_cost():
        states = _pack(
            best, instance.cheapest, portfolio, budget.portion(context.tuning.cheapest_pools_share)
        )
        is_only_choice = (instance.cheapest_pools().sum(axis=1) == 1)[instance.occupied].all()
        if is_only_choice:
            if best.fits:
                pack_pools(states, portfolio, context, budget, context.minimize)
                best.offer_packed(states)
                best.prove_peak(peak_bound(states))
                return
            if cannot_fit(states):
                best.prove_cost(instance.cheapest_cost() + 1)
    fills: list[Filler] = [keep_fractional_optimum, keep_densest]
    if not np.array_equal(best.problem.columns.weight, best.problem.size):
        fills.reverse()  # The budget may allow only one, and the fractional optimum ignores weights.
    if (best.hinted_pools != NONE).any():
        fills.insert(0, partial(keep_placed, best.hinted_pools, best.hints))
    for fill in fills:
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
    states = pool_states(best.instance, pool_index, best.hints if hints is None else hints, best.context)
    pack_pools(states, portfolio, best.context, budget, minimize)
    best.offer_packed(states)
    return states


def _shrink_pools(best: Incumbent, portfolio: Portfolio, budget: Budget) -> None:
    """Keeps the best plan's choice of pools, and packs each one tighter."""
    if (plan := best.plan) and not best.is_settled and not budget.is_spent:
        _pack(best, plan.pool_index, portfolio, budget, minimize=best.context.minimize, hints=plan.offsets)


def _lower_cost(best: Incumbent, budget: Budget, patience: float = np.inf) -> None:
    if not (best.is_settled or best.has_least_cost or budget.is_spent):
        local_search.lower_cost(best, budget, patience)


def _choose_by_load(best: Incumbent, budget: Budget) -> None:
    """Lets CP-SAT choose under load limits alone, and packs. After a miss, it leaves more room."""
    instance, tuning = best.instance, best.context.tuning
    everything = instance.reductions(instance.candidates.T)
    is_contested = contested_buffers(instance, everything)
    contested = instance.reductions((instance.candidates & is_contested[:, None]).T)
    if not is_worth_stating(contested, tuning, budget):
        return
    ask = partial(_ask_cpsat, best, contested, with_offsets=False)
    if not best.fits and (choice := ask("overflow", budget.portion(tuning.fitting_choice_share))) is not None:
        _pack_and_repair(best, choice, budget.portion(tuning.fitting_packing_share))
    margin: float | None = None
    may_swap = len(instance.boxes.owner) <= tuning.swapping_boxes
    choosing = budget.portion(tuning.cheaper_choices_share if may_swap else 1)
    for _ in range(tuning.repairs):
        if not best.fits or best.has_least_cost:
            break
        share = tuning.first_choice_share if margin is None else tuning.later_choice_share
        choice = ask("cost", choosing.portion(share), margin=margin)
        if choice is None:
            break
        miss = _pack_and_repair(best, choice, budget.portion(tuning.choice_packing_share))
        if not miss:
            break
        margin = 0 if margin is None else margin + min(miss / 2, tuning.margin_step)
    if may_swap and margin is None and is_contested.sum() > tuning.window_buffers:
        _choose_by_windows(best, is_contested, budget.portion(tuning.windows_share))
    if may_swap and best.fits and not (best.has_least_cost or best.is_settled or budget.is_spent):
        fill_pools(best, partial(_swap_in, best, budget), "search")
    if best.has_least_cost and is_worth_stating(everything, tuning, budget):
        choice = _ask_cpsat(
            best, everything, "peak", budget.portion(tuning.peak_choice_share), with_offsets=False
        )
        if choice is not None:
            _pack(best, choice, placement.auto, budget, minimize=True)


def _choose_by_windows(best: Incumbent, is_contested: Bools, budget: Budget) -> None:
    """Looks for a cheaper choice in one window of time after another, and packs it from the best plan."""
    most = best.context.tuning.window_work
    while best.plan and best.fits and not (best.is_settled or best.has_least_cost or budget.is_spent):
        if (choice := choose_in_a_window(best, is_contested, budget.portion(most=most))) is not None:
            hints = np.where(choice == best.plan.pool_index, best.plan.offsets, NONE)
            _pack(best, choice, placement.auto, budget.portion(most=most), hints=hints)


def _pack_and_repair(best: Incumbent, pool_index: Ints, budget: Budget) -> float:
    """Packs, moves on what sticks out, and fills holes. Returns the worst miss as a share of capacity."""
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
    """Returns the offsets of the best plan's buffers in this pool, improved by swaps."""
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
    """Lets CP-SAT choose pools and offsets at once, for a fit, then the least cost, then the least peak."""
    ask = partial(_ask_cpsat, best, best.instance.reductions(best.instance.candidates.T), with_offsets=True)
    if not best.fits:
        ask("overflow", budget)
    if best.fits and not best.has_least_cost:
        ask("cost", budget)
    if best.fits:  # On wide numbers, even the least cost may have no proof.
        ask("peak", budget)


def _ask_cpsat(
    best: Incumbent,
    reductions: Sequence[Reduction],
    objective: ObjectiveName,
    budget: Budget,
    *,
    with_offsets: bool,
    margin: float | None = None,
) -> Ints | None:
    """Records CP-SAT's bound, and its plan if it has offsets. Returns its choice of pools."""
    if best.plan is None or best.is_settled or budget.is_spent or not reductions:
        return None
    from memplan.solver.cpsat.models import Question, improve_plan

    least = {"overflow": 0, "cost": best.cost_bound, "peak": best.peak_bound}[objective]
    question = Question(best.instance, best.plan, objective, with_offsets, margin)
    bound, offsets, pool_index = improve_plan(question, reductions, least, best.context, budget)
    if with_offsets and offsets is not None and pool_index is not None:
        best.offer(offsets, pool_index, "cpsat")
    if objective == "cost":
        best.prove_cost(bound)
    elif objective == "peak":
        best.prove_peak(bound)
    elif bound > 0:
        best.prove_infeasible()
    return None if best.is_infeasible else pool_index
