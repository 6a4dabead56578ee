"""Picks the buffers for the model that chooses pools under the limits on each section's load alone."""

from collections.abc import Sequence

import numpy as np

from memplan.heuristics.arrays import Bools, Ints
from memplan.heuristics.intervals import span_totals
from memplan.solver.assignment.incumbent import Incumbent
from memplan.solver.budget import Budget
from memplan.solver.reduction.bounds import section_loads
from memplan.solver.reduction.instance import Instance
from memplan.solver.reduction.pool import Reduction
from memplan.solver.tuning import Tuning


def contested_buffers(instance: Instance, reductions: Sequence[Reduction]) -> Bools:
    """Marks the buffers that are live when a pool could be overloaded. The others need no choosing."""
    contested = np.zeros(len(instance.problem), bool)
    for reduction in reductions:
        packing = reduction.packing
        is_overloaded = section_loads(reduction) > packing.room_below(reduction.capacity)
        contested[reduction.rows] |= span_totals(packing.first, packing.stop, is_overloaded) > 0
    return contested


def is_worth_stating(reductions: Sequence[Reduction], tuning: Tuning, budget: Budget) -> bool:
    boxes = sum(len(reduction.boxes.owner) for reduction in reductions)
    return boxes <= tuning.load_model_boxes and budget.affords(_work_to_state(reductions, tuning))


def _work_to_state(reductions: Sequence[Reduction], tuning: Tuning) -> int:
    """Estimates the work from the model's terms. It has one for each box in each section."""
    shapes = (reduction.packing.shapes for reduction in reductions)
    return tuning.work_per_load_term * sum(int((each.stop - each.first).sum()) for each in shapes)


def choose_in_a_window(best: Incumbent, is_contested: Bools, budget: Budget) -> Ints | None:
    """Returns a cheaper choice than the best plan's, which differs in one random window of time, or None.

    This is large neighbourhood search (Shaw, 1998). Where lifetimes are short, CP-SAT soon solves a window,
    but on the whole model it must get every window right in the same dive.
    """
    from memplan.solver.cpsat.models import Question, improve_plan

    instance, problem, context, plan = best.instance, best.problem, best.context, best.plan
    assert plan is not None
    rows, width = np.flatnonzero(is_contested), context.tuning.window_buffers
    rows = rows[problem.start[rows].argsort(kind="stable")]
    # The windows at both ends are drawn more often, or their outer buffers would seldom be free.
    begin = np.clip(context.random.integers(len(rows)) - width // 2, 0, max(0, len(rows) - width))
    free = rows[begin : begin + width]
    is_near = (problem.start < problem.stop[free].max()) & (problem.start[free].min() < problem.stop)
    may_go = (plan.pool_index[:, None] == np.arange(len(problem.pools))) & (is_near & is_contested)[:, None]
    may_go[free] = instance.candidates[free]
    question, reductions = Question(instance, plan, "cost", with_offsets=False), instance.reductions(may_go.T)
    # The other buffers are held where they are, so the answer's bound says nothing about the problem.
    chosen = improve_plan(question, reductions, 0, context, budget).pool_index
    budget.spend(_work_to_state(reductions, context.tuning))
    if chosen is None:
        return None
    pool_index = plan.pool_index.copy()
    pool_index[free] = chosen[free]
    return pool_index if best.plan_of(plan.offsets, pool_index).cost < plan.cost else None
