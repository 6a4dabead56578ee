"""Each engine as a stage, which improves a packer's plan or bound within a budget.

Engines are imported on first use: most problems never need the search, and few need OR-Tools.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from memplan.heuristics.first_fit import Placed, place_in_order
from memplan.heuristics.reweighting import largest_first, settled_runs
from memplan.solver.budget import Budget
from memplan.solver.placement.state import Packer

_THREADED_FROM = 2_000
"""Shorter greedy runs spend their time in Python, where threads only get in each other's way."""

_ONE_LANE_FROM = 500_000
"""A first-fit pass holds about 400 bytes per buffer, which is too much to have twice."""


def _has_work(packer: Packer, budget: Budget, needs_timeline: bool = True) -> bool:
    return not (packer.is_done or budget.is_spent) and (
        packer.reduction.problem.timeline or not needs_timeline
    )


def greedy(
    packer: Packer, budget: Budget, runs: float = math.inf, *, settle: bool = False, only: str | None = None
) -> None:
    """Up to `runs` more plans from each greedy engine, or `only` from one."""
    engines = {name: lanes for name, lanes in packer.greedy_engines.items() if only in (None, name)}
    for position, (engine, lanes) in enumerate(engines.items()):
        if not _has_work(packer, budget, needs_timeline=False):
            return
        if (settle or engine == "first_fit") and len(packer.offsets) > _ONE_LANE_FROM:
            lanes = lanes[:1]
        if settle:
            lanes = [settled_runs(packer.reduction.exact[0], lane, packer.checkpoint) for lane in lanes]
        _rerun(packer, engine, lanes, budget.portion(1 / (len(engines) - position)), runs)


def _rerun(
    packer: Packer, engine: str, lanes: Sequence[Iterator[Placed]], budget: Budget, runs: float
) -> None:
    jobs = [partial(next, lane) for lane in lanes]
    threaded = len(packer.offsets) >= _THREADED_FROM
    while runs > 0 and not (packer.is_done or budget.is_spent):
        results = packer.run.side_by_side(jobs) if threaded else [job() for job in jobs]
        for placed in results:
            packer.offer(placed.offsets, engine)
        budget.spend((max if threaded else sum)(placed.work for placed in results))
        runs -= packer.run.lanes
        packer.report("greedy reruns")


def search(packer: Packer, budget: Budget) -> None:
    """Search the highest stretch, again and again. Only for bare rectangles is a failure a proof."""
    if not _has_work(packer, budget):
        return
    from memplan.solver.search.driver import MAX_BUFFERS, Descent

    (hulls, position), is_plain = packer.reduction.fused, packer.reduction.is_plain
    hull_stretches = hulls.stretches()
    while _has_work(packer, budget):
        highest = int(packer.tops.argmax())
        begin, end = hull_stretches[highest : highest + 2]
        if end - begin > MAX_BUFFERS:
            return
        members = slice(*packer.stretches[highest : highest + 2])
        if highest not in packer.descents:
            part = hulls.take(np.arange(begin, end))
            # The search starts from a plan of hulls, which a plan of exact shapes is not.
            start = (
                packer.offsets[members]
                if is_plain
                else place_in_order(part, largest_first(part.size)).offsets
            )
            packer.descents = {k: old for k, old in packer.descents.items() if packer.tops[k] > packer.goal}
            packer.descents[highest] = Descent(part, packer.run, start.copy())
        goal = packer.goal if packer.top <= packer.capacity else max(packer.goal, packer.capacity)
        found, refuted, work = packer.descents[highest].round(goal, packer.top)
        budget.spend(work)
        packer.offer_stretch(highest, found[position[members] - begin], "search")
        if is_plain:
            packer.raise_bound(refuted + 1)
        elif refuted + 1 >= packer.tops[highest]:
            return
        packer.report("searching")


def search_core(packer: Packer, budget: Budget) -> None:
    if not _has_work(packer, budget):
        return
    from memplan.solver.search.near_peak import plans_around_core

    hulls, position = packer.reduction.fused
    for offsets, bound in plans_around_core(hulls, packer.goal, packer.run, budget):
        packer.offer(offsets[position], "search + skyline")
        if packer.reduction.is_plain:
            packer.raise_bound(bound)
        packer.report("searching")


def bound_by_sections(packer: Packer, budget: Budget) -> None:
    """With mixed alignments or pins, even one section can need more than its load. For bare rectangles."""
    if _has_work(packer, budget):
        from memplan.solver.search.near_peak import section_bound

        packer.raise_bound(
            section_bound(packer.reduction.strict, packer.offsets, packer.bound, packer.run, budget)
        )


def cpsat(packer: Packer, budget: Budget, hinted: bool = True) -> None:
    if not _has_work(packer, budget, needs_timeline=False):
        return
    from memplan.solver.cpsat.models import pack_pool

    goal = packer.goal
    bound, offsets, _ = pack_pool(packer.reduction, packer.offsets, goal, packer.run, budget, hinted)
    if offsets is not None:
        packer.offer(offsets, "cpsat")
    if bound > goal:
        packer.raise_bound(bound)


def cpsat_neighbourhoods(packer: Packer, budget: Budget) -> None:
    if not _has_work(packer, budget):
        return
    from memplan.solver.cpsat.neighbourhoods import lower_peaks

    for offsets in lower_peaks(packer.reduction, packer.offsets, packer.goal, packer.run, budget):
        packer.offer(offsets, "cpsat")
        packer.report("CP-SAT")
