"""Decides which stages one pool goes through, and with what share of the budget. A proof skips the rest."""

from collections.abc import Callable
from functools import partial

import numpy as np

from memplan.heuristics.arrays import NONE
from memplan.solver.budget import Budget
from memplan.solver.model.errors import Refused
from memplan.solver.placement import stages
from memplan.solver.placement.state import PoolState

Portfolio = Callable[[PoolState, Budget], None]


def auto(state: PoolState, budget: Budget) -> None:
    """Runs the cheap engines first, and then the searches that suit the pool's rules and size."""
    if state.is_done:
        return
    tuning, boxes = state.context.tuning, len(state.reduction.boxes.owner)
    is_large, is_rectangles = boxes > tuning.small_boxes, state.reduction.bounding_boxes.is_exact
    if is_large or not is_rectangles:
        if boxes <= tuning.rerun_boxes:
            stages.greedy(state, budget, runs=2, only="skyline")
        stages.bound_by_cliques(state, budget.portion(tuning.clique_share, tuning.clique_work))
        if is_large and _suits_rectangle_engines(state):
            stages.stack_the_peak(state, budget.portion(tuning.stacking_share))
            share = tuning.near_peak_share if boxes <= tuning.cpsat_boxes else tuning.large_near_peak_share
            stages.search_near_peak(state, budget.portion(share))
        # First-fit is slower than the skyline, but better where sizes vary wildly.
        stages.greedy(state, budget, runs=2, only="first_fit")
    if is_large and _suits_rectangle_engines(state):
        share = tuning.settling_share if is_rectangles else tuning.shaped_settling_share
        stages.greedy(state, budget.portion(share), settle=True, only="skyline")
    is_plain = is_rectangles and not np.any(state.reduction.packing.pin != NONE)
    (_bare_rectangles if is_plain else _any_rules)(state, budget, boxes)
    stages.greedy(state, budget, settle=True)


def _suits_rectangle_engines(state: PoolState) -> bool:
    """Tells whether bounding boxes could beat the best plan, with few pins and conflicts in their way."""
    if state.is_done:
        return False
    packing = state.reduction.bounding_boxes.packing
    is_tied = (packing.pin != NONE) | (np.diff(packing.separations.begin) > 0)
    return bool(is_tied.mean() <= state.context.tuning.tied_share) and packing.heaviest_load() < state.top


def _bare_rectangles(state: PoolState, budget: Budget, boxes: int) -> None:
    """Relies on the search, which is exact here. CP-SAT only proves sooner that alignments waste."""
    tuning = state.context.tuning
    may_waste = bool(np.any(state.reduction.packing.alignment > 1))
    if may_waste:
        stages.bound_by_sections(state, budget.portion(tuning.section_bound_share, tuning.section_bound_work))
    stages.search(state, budget.portion(tuning.first_search_share, tuning.first_search_work))
    if tuning.tiny_boxes < boxes <= tuning.small_boxes:
        stages.stack_the_peak(state, budget.portion(tuning.stacking_share))
    if boxes <= tuning.tiny_boxes:
        stages.cpsat(state, budget.portion(tuning.tiny_cpsat_share))
    elif boxes > tuning.small_boxes:
        stages.local_search(state, budget.portion(tuning.plain_local_share))
    elif may_waste:
        stages.cpsat(state, budget.portion(tuning.small_cpsat_share))
    stages.search(state, budget)
    stages.local_search(state, budget.portion(tuning.local_share))


def _any_rules(state: PoolState, budget: Budget, boxes: int) -> None:
    """Relies on the local search for plans, and on CP-SAT, which is exact under every rule, for proofs."""
    tuning, is_rectangles = state.context.tuning, state.reduction.bounding_boxes.is_exact
    stages.local_search(state, budget.portion(tuning.first_local_share, tuning.local_work_per_box * boxes))
    if boxes > tuning.tiny_boxes:
        stages.bound_by_cliques(state, budget.portion(tuning.clique_share, tuning.clique_work))
        stages.bound_by_propagation(state, budget.portion(tuning.propagation_share))
    if is_rectangles:
        stages.bound_by_sections(state, budget.portion(tuning.section_bound_share, tuning.section_bound_work))
        stages.search(state, budget.portion(tuning.shaped_search_share, tuning.first_search_work))
    if boxes <= tuning.tiny_boxes:
        stages.cpsat(state, budget.portion(tuning.tiny_cpsat_share))
    if _suits_rectangle_engines(state):
        stages.search(state, budget.portion(tuning.shaped_search_share, tuning.shaped_work_per_box * boxes))
    if boxes <= tuning.small_boxes:
        stages.local_search(state, budget.portion(tuning.local_share, tuning.shaped_work_per_box * boxes))
        stages.cpsat(state, budget.portion(tuning.shaped_cpsat_share))
    if is_rectangles:
        stages.local_search(state, budget.portion(tuning.local_share))
        stages.search(state, budget)
    stages.local_search(state, budget)


def greedy(state: PoolState, budget: Budget) -> None:
    stages.greedy(state, budget, state.context.tuning.greedy_runs, settle=True)


def cpsat(state: PoolState, budget: Budget, hinted: bool = True) -> None:
    tuning = state.context.tuning
    most = tuning.cpsat_boxes
    is_too_large = len(state.reduction.boxes.owner) > most
    if hinted:  # A refusal should not wait for first-fit.
        stages.greedy(state, budget.portion(tuning.greedy_share), 2, only="skyline" if is_too_large else None)
    if is_too_large and not state.is_done:
        raise Refused(f"Method 'cpsat' takes up to {most:,} buffers and views in a pool. Use 'auto'.")
    stages.cpsat(state, budget, hinted)


cpsat_cold = partial(cpsat, hinted=False)
