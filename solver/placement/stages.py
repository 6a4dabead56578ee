"""Wraps each engine as a stage, which improves a pool's plan or bound within a budget.

Engines are imported on first use: most problems never need the search, and few need OR-Tools.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from memplan.heuristics.arrays import NONE
from memplan.heuristics.first_fit import Placed, place_in_order
from memplan.heuristics.reweighting import largest_first, settled_runs
from memplan.solver.budget import Budget
from memplan.solver.placement.state import PoolState
from memplan.solver.reduction.bounds import clique_bounds


def _has_work(state: PoolState, budget: Budget, needs_timeline: bool = True) -> bool:
    return not (state.is_done or budget.is_spent) and (state.reduction.problem.timeline or not needs_timeline)


def greedy(
    state: PoolState, budget: Budget, runs: float = math.inf, *, settle: bool = False, only: str | None = None
) -> None:
    """Makes up to `runs` more plans with each greedy engine, or with `only` one."""
    engines = {name: streams for name, streams in state.greedy_engines.items() if only in (None, name)}
    for position, (engine, streams) in enumerate(engines.items()):
        if not _has_work(state, budget, needs_timeline=False):
            return
        if (settle or engine == "first_fit") and len(state.offsets) > state.context.tuning.one_stream_buffers:
            streams = streams[:1]
        if settle:
            packing = state.reduction.with_handovers.packing
            streams = [settled_runs(packing, stream, state.checkpoint) for stream in streams]
        _rerun(state, engine, streams, budget.portion(1 / (len(engines) - position)), runs)


def _rerun(
    state: PoolState, engine: str, streams: Sequence[Iterator[Placed]], budget: Budget, runs: float
) -> None:
    jobs = [partial(next, stream) for stream in streams]
    threaded = len(state.offsets) >= state.context.tuning.threaded_buffers
    while runs > 0 and not (state.is_done or budget.is_spent):
        results = state.context.side_by_side(jobs) if threaded else [job() for job in jobs]
        for placed in results:
            state.offer(placed.offsets, engine)
        budget.spend((max if threaded else sum)(placed.work for placed in results))
        runs -= state.context.streams
        state.report("greedy reruns")


def search(state: PoolState, budget: Budget) -> None:
    """Runs the exact search on whichever component is highest, round after round."""
    if not _has_work(state, budget):
        return
    from memplan.solver.search.driver import Descent

    bounding_boxes, position, is_exact = formulation = state.reduction.bounding_boxes
    box_components = bounding_boxes.components()
    while _has_work(state, budget):
        highest = int(state.tops.argmax())
        begin, end = box_components[highest : highest + 2]
        if end - begin > state.context.tuning.search_buffers:
            return
        members = slice(*state.components[highest : highest + 2])
        if highest not in state.descents:
            part = bounding_boxes.take(np.arange(begin, end))
            # The search starts from a plan of bounding boxes, which a plan of exact shapes is not.
            start = (
                state.offsets[members]
                if is_exact
                else place_in_order(part, largest_first(part.padded_size)).offsets
            )
            state.descents = {k: old for k, old in state.descents.items() if state.tops[k] > state.goal}
            state.descents[highest] = Descent(part, state.context, start.copy())
        goal = state.goal if state.top <= state.capacity else max(state.goal, state.capacity)
        found, refuted, work = state.descents[highest].round(goal, state.top)
        budget.spend(work)
        state.offer_component(highest, found[position[members] - begin], "search")
        state.raise_bound(refuted + 1, formulation)
        if not is_exact and refuted + 1 >= state.tops[highest]:
            return
        state.report("searching")


def search_near_peak(state: PoolState, budget: Budget) -> None:
    if not _has_work(state, budget):
        return
    from memplan.solver.search.near_peak import plans_from_the_peak

    bounding_boxes, position, _ = formulation = state.reduction.bounding_boxes
    for offsets, bound in plans_from_the_peak(bounding_boxes, state.goal, state.context, budget):
        state.offer(offsets[position], "search + skyline")
        state.raise_bound(bound, formulation)
        state.report("searching")


def bound_by_sections(state: PoolState, budget: Budget) -> None:
    """Proves, for bare rectangles, that alignments or pins make a section need more than its load."""
    if _has_work(state, budget):
        from memplan.solver.search.near_peak import section_bound

        formulation = state.reduction.bounding_boxes
        bound = section_bound(formulation.packing, state.offsets, state.bound, state.context, budget)
        state.raise_bound(bound, formulation)


def cpsat(state: PoolState, budget: Budget, hinted: bool = True) -> None:
    if not _has_work(state, budget, needs_timeline=False):
        return
    from memplan.solver.cpsat.models import pack_pool

    goal = state.goal
    bound, offsets, _ = pack_pool(state.reduction, state.offsets, goal, state.context, budget, hinted)
    if offsets is not None:
        state.offer(offsets, "cpsat")
    if bound > goal:
        state.raise_bound(bound, state.reduction.with_handovers)


def local_search(state: PoolState, budget: Budget) -> None:
    """Lowers the best plan by moving one buffer at a time, which works under every rule and at any size."""
    if not _has_work(state, budget, needs_timeline=False):
        return
    from memplan.solver.local_search.driver import LocalSearch

    formulation = state.reduction.with_handovers
    search = state.local_search = state.local_search or LocalSearch(
        formulation.packing, state.context, budget
    )
    for offsets in search.lower_plans(state.offsets, state.goal, budget):
        if offsets is not None:
            state.offer(offsets, "local search")
        state.report("local search")
    state.raise_bound(search.refuted + 1, formulation)


def stack_the_peak(state: PoolState, budget: Budget) -> None:
    """Pins the heaviest section in an order that suits its alignments, and fits the rest around that."""
    if not _has_work(state, budget):
        return
    packing, _, is_exact = state.reduction.bounding_boxes
    is_free = is_exact and not len(packing.reserved) and np.all(packing.pin == NONE)
    if not (is_free and np.ptp(packing.alignment)):
        return
    from memplan.solver.local_search.driver import LocalSearch
    from memplan.solver.search.stacking import stacks_of_the_peak

    for pin in stacks_of_the_peak(packing, state.goal, state.context.seed, budget):
        pinned = packing._replace(pin=pin)
        start, work = place_in_order(
            pinned, state.offsets.argsort(kind="stable"), checkpoint=state.checkpoint
        )
        budget.spend(work)
        state.offer(start, "local search")
        attempt = budget.portion(most=state.context.tuning.local_work_per_box * len(pin))
        for offsets in LocalSearch(pinned, state.context, attempt).lower_plans(start, state.goal, attempt):
            if offsets is not None:
                state.offer(offsets, "local search")
        state.report("local search")
        if state.is_done:
            return


def bound_by_propagation(state: PoolState, budget: Budget) -> None:
    """Proves that pins or a chain of hand-overs leave some buffer no offset under a low top."""
    if _has_work(state, budget, needs_timeline=False) and state.reduction.with_handovers.is_exact:
        from memplan.solver.local_search.propagation import propagated_bound

        formulation = state.reduction.with_handovers
        bound = propagated_bound(formulation.packing, state.bound, state.top, state.context, budget)
        state.raise_bound(bound, formulation)


def bound_by_cliques(state: PoolState, budget: Budget) -> None:
    """Proves that lifetimes and conflicts together force more buffers apart than any one section holds."""
    if _has_work(state, budget, needs_timeline=False) and len(state.reduction.packing.separations.partner):
        for bound in clique_bounds(state.reduction, state.bound, state.top, budget):
            state.raise_bound(bound)
            if state.is_done:
                return
