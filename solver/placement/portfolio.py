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
    """Runs the cheap engines first, and then the exact ones that suit the pool's rules and size."""
    if state.is_done:
        return
    tuning, boxes = state.context.tuning, len(state.reduction.boxes.owner)
    is_large, is_rectangles = boxes > tuning.small_boxes, state.reduction.bounding_boxes.is_exact
    if is_large or not is_rectangles:
        stages.greedy(state, budget, runs=2, only="skyline")
        if is_large:
            share = tuning.near_peak_share if boxes <= tuning.cpsat_boxes else tuning.large_near_peak_share
            stages.search_near_peak(state, budget.portion(share))
        # First-fit is slower than the skyline, but better where sizes vary wildly.
        stages.greedy(state, budget, runs=2, only="first_fit")
    if is_large:
        share = tuning.settling_share if is_rectangles else tuning.shaped_settling_share
        stages.greedy(state, budget.portion(share), settle=True, only="skyline")
    (_bare_rectangles if is_rectangles else _any_shapes)(state, budget, boxes)
    stages.greedy(state, budget, settle=True)


def _bare_rectangles(state: PoolState, budget: Budget, boxes: int) -> None:
    """Relies on the search, which is exact here. CP-SAT only proves sooner that alignments or pins waste."""
    tuning, packing = state.context.tuning, state.reduction.packing
    may_waste = bool(np.any(packing.alignment > 1) or np.any(packing.pin != NONE))
    if may_waste:
        stages.bound_by_sections(state, budget.portion(tuning.section_bound_share, tuning.section_bound_work))
    stages.search(state, budget.portion(tuning.first_search_share, tuning.first_search_work))
    if boxes <= tuning.tiny_boxes:
        stages.cpsat(state, budget.portion(tuning.tiny_cpsat_share))
    elif may_waste and boxes <= tuning.small_boxes:
        stages.cpsat(state, budget.portion(tuning.small_cpsat_share))
    stages.search(state, budget)


def _any_shapes(state: PoolState, budget: Budget, boxes: int) -> None:
    """Relies on CP-SAT, the only engine that is exact under every rule, after a start from the others."""
    tuning = state.context.tuning
    is_small = boxes <= tuning.small_boxes
    stages.greedy(state, budget.portion(tuning.greedy_share), tuning.greedy_runs)
    stages.search(state, budget.portion(tuning.shaped_search_share, tuning.shaped_work_per_box * boxes))
    stages.greedy(state, budget.portion(tuning.greedy_share), 4 * tuning.greedy_runs, settle=True)
    if boxes > tuning.tiny_boxes:
        stages.cpsat_neighbourhoods(state, budget.portion(tuning.neighbourhood_share if is_small else 1))
    if is_small:
        stages.cpsat(state, budget)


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
