"""Which stages a pool goes through, and with what share of the budget. A proof skips the rest."""

from collections.abc import Callable

import numpy as np

from memplan.heuristics.arrays import NONE
from memplan.solver.budget import Budget
from memplan.solver.model.errors import Refused
from memplan.solver.placement import stages
from memplan.solver.placement.state import PoolState

Portfolio = Callable[[PoolState, Budget], None]

CPSAT_BOXES = 3_000
"""The most that CP-SAT is given: past this it cannot even load the model within a usual budget."""

_TINY, _SMALL = 40, 600
"""Boxes. CP-SAT settles a tiny problem outright. On a small one, skyline reruns are wasted time."""

_GREEDY_RUNS = 32
_FIRST_SEARCH = 100_000_000


def auto(state: PoolState, budget: Budget) -> None:
    if state.is_done:
        return
    boxes, is_plain = len(state.reduction.boxes.owner), state.reduction.bounding_boxes.is_exact
    if boxes > _SMALL or not is_plain:
        stages.greedy(state, budget, runs=2, only="skyline")
        if boxes > _SMALL:
            stages.search_core(state, budget.portion(0.2 if boxes <= CPSAT_BOXES else 0.9))
        # Slower than the skyline, but better where sizes vary wildly.
        stages.greedy(state, budget, runs=2, only="first_fit")
    if boxes > _SMALL:
        stages.greedy(state, budget.portion(0.3 if is_plain else 0.15), settle=True, only="skyline")
    (_bare_rectangles if is_plain else _any_shapes)(state, budget, boxes)
    stages.greedy(state, budget, settle=True)


def _bare_rectangles(state: PoolState, budget: Budget, boxes: int) -> None:
    """The search is exact here, but CP-SAT is quicker to prove that alignments or pins force waste."""
    packing = state.reduction.packing
    is_awkward = bool(np.any(packing.alignment > 1) or np.any(packing.pin != NONE))
    if is_awkward:
        stages.bound_by_sections(state, budget.portion(0.1, most=_FIRST_SEARCH / 5))
    stages.search(state, budget.portion(0.5, most=_FIRST_SEARCH))
    if boxes <= (_SMALL if is_awkward else _TINY):
        stages.cpsat(state, budget.portion(0.5 if boxes <= _TINY else 0.15))
    stages.search(state, budget)


def _any_shapes(state: PoolState, budget: Budget, boxes: int) -> None:
    stages.greedy(state, budget.portion(0.1), _GREEDY_RUNS)
    stages.search(state, budget.portion(0.2, most=1e6 * boxes))
    stages.greedy(state, budget.portion(0.1), 4 * _GREEDY_RUNS, settle=True)
    if boxes > _TINY:
        stages.cpsat_neighbourhoods(state, budget.portion(0.5 if boxes <= _SMALL else 1))
    if boxes <= _SMALL:
        stages.cpsat(state, budget)


def greedy(state: PoolState, budget: Budget) -> None:
    stages.greedy(state, budget, _GREEDY_RUNS, settle=True)


def cpsat(state: PoolState, budget: Budget, hinted: bool = True) -> None:
    is_too_large = len(state.reduction.boxes.owner) > CPSAT_BOXES
    if hinted:  # A refusal should not wait for first-fit.
        stages.greedy(state, budget.portion(0.1), runs=2, only="skyline" if is_too_large else None)
    if is_too_large and not state.is_done:
        raise Refused(f"Method 'cpsat' takes up to {CPSAT_BOXES:,} buffers and views in a pool. Use 'auto'.")
    stages.cpsat(state, budget, hinted)
