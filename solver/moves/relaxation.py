"""Solves the linear relaxation of the covering problem, in which a gap may be evicted in part."""

from typing import Any, NamedTuple

import numpy as np
from ortools.linear_solver import pywraplp  # type: ignore[import-untyped]

from memplan.heuristics.arrays import Floats
from memplan.solver.budget import WORK_PER_SECOND, Budget, SolveContext
from memplan.solver.moves.covering import Covering
from memplan.solver.moves.stopping import run_stoppable
from memplan.solver.moves.uses import CLEAN, Scratchpad

_FOREVER = 1e6  # The solver takes no infinite limit.
_TIE_BREAK = 0.01
"""Evicting a gap that spans all the steps is made cheaper by this much for each byte."""


class Relaxation(NamedTuple):
    """These are floating-point numbers. They guide the search, and `bound_from_prices` makes them a proof."""

    evicted: Floats  # by gap: the share of it that is evicted
    prices: Floats  # by row: the dual value


def work_to_relax(cover: Covering) -> float:
    """Estimate the work, which grows faster than the number of columns."""
    columns = len(cover.gaps) + 2 * len(cover.direct) + len(cover.excess)
    return 25_000 * columns + 0.1 * columns**2


def relax(pad: Scratchpad, cover: Covering, context: SolveContext, budget: Budget) -> Relaxation | None:
    """Solve the LP. Each row is stated as its difference from the last, which leaves two entries a column."""
    # CLP would be somewhat faster, but it swallows Ctrl-C and has no repeatable limit.
    uses, solver = pad.uses, pywraplp.Solver.CreateSolver("GLOP")
    scale, objective = float(uses.padded.max()), solver.Objective()
    rows = [solver.Constraint(each, each) for each in (np.diff(cover.excess, prepend=0) / scale).tolist()]

    def column(first: int, stop: int, sign: int, most: float, cost: float) -> Any:
        variable = solver.NumVar(0, most, "")
        if first < stop:
            rows[first].SetCoefficient(variable, sign)
        if first < stop < len(rows):
            rows[stop].SetCoefficient(variable, -sign)
        objective.SetCoefficient(variable, cost)
        return variable

    def at_least(larger: Any, smaller: Any) -> None:
        row = solver.Constraint(0, solver.infinity())
        row.SetCoefficient(larger, 1)
        row.SetCoefficient(smaller, -1)

    for row in range(len(rows)):
        column(row, row + 1, -1, solver.infinity(), 0)
    sharing = np.bincount(uses.version[cover.gaps], minlength=len(uses.store)).tolist()
    begin, end, until = cover.begin.tolist(), cover.end.tolist(), cover.until.tolist()
    most, cost = (uses.padded / scale).tolist(), (uses.size / uses.padded).tolist()
    evicted, stores = {}, {}
    for gap, version in zip(cover.gaps.tolist(), uses.version[cover.gaps].tolist(), strict=True):
        stores_alone = version != CLEAN and sharing[version] == 1
        evicted[gap] = column(end[gap], until[gap], 1, most[gap], cost[gap] * (1 + stores_alone))
        if version != CLEAN and not stores_alone:
            if version not in stores:
                stores[version] = column(0, 0, 1, most[gap], cost[gap])
            at_least(stores[version], evicted[gap])
    for use in cover.direct.tolist():
        freed = column(begin[use], end[use], 1, most[use], 0)
        for gap in evicted.keys() & (use - 1, use):
            at_least(evicted[gap], freed)

    def shares() -> Floats:
        by_gap = np.zeros(len(uses.size))
        by_gap[cover.gaps] = [variable.solution_value() / most[gap] for gap, variable in evicted.items()]
        return by_gap

    limit = max(0, min(budget.work / WORK_PER_SECOND, _FOREVER))
    solver.SetSolverSpecificParametersAsString(f"use_dual_simplex:true max_deterministic_time:{limit:f}")
    budget.spend(work_to_relax(cover))
    if not _solve(solver, context, budget):
        return None
    first = Relaxation(shares(), -np.diff([row.dual_value() for row in rows], append=0))
    # Many choices usually tie. Evicting the longest gaps among them leaves the most slack for packing.
    lengths = (uses.until - uses.end) / len(pad.steps)
    for gap, variable in evicted.items():
        objective.SetCoefficient(variable, objective.GetCoefficient(variable) - _TIE_BREAK * lengths[gap])
    return first._replace(evicted=shares()) if _solve(solver, context, budget) else first


def _solve(solver: Any, context: SolveContext, budget: Budget) -> bool:
    """Tell whether an optimum was found."""
    solver.SetTimeLimit(1 + int(1000 * min(budget.seconds, _FOREVER)))
    return bool(run_stoppable(solver.Solve, solver.InterruptSolve, "LP", context) == solver.OPTIMAL)
