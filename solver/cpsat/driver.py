"""Runs CP-SAT within a budget, so that Ctrl-C works and a wrong verdict does no harm."""

from collections.abc import Sequence
from concurrent.futures import wait
from typing import NamedTuple

import numpy as np
from ortools.sat.python import cp_model
from ortools.sat.python.cp_model import CpModel, CpSolver

from memplan.heuristics.arrays import NONE, UNLIMITED, Ints
from memplan.solver.budget import WORK_PER_SECOND, Budget, SolveContext
from memplan.solver.cpsat.objectives import Objective
from memplan.solver.cpsat.scaling import NARROW, extent
from memplan.solver.cpsat.variables import PoolVariables

_WORK_PER_CONFLICT = 50_000
"""On wide domains CP-SAT can crawl through conflicts while its deterministic clock barely moves."""

_WORK_TO_STATE = 20_000


class Outcome(NamedTuple):
    solver: CpSolver | None  # It holds the best solution, if there is one.
    bound: int  # No solution has a lower objective.

    def offsets(self, pool: PoolVariables) -> Ints:
        """Returns each buffer's offset, which is NONE in another pool and 0 if the model has no offsets."""
        solver = self.solver
        assert solver is not None
        return np.array(
            [
                (solver.value(pool.offset(buffer)) if pool.slots else 0)
                if all(map(solver.value, present))
                else NONE
                for buffer, present in enumerate(pool.present)
            ]
        )


def minimize(
    model: CpModel,
    pools: Sequence[PoolVariables],
    objective: Objective,
    least: int,
    context: SolveContext,
    budget: Budget,
) -> Outcome:
    """Brings `objective` down to `least`. Every claim that rests on CP-SAT is the bound that this returns.

    No result rests on the verdict "infeasible", which CP-SAT is known to give wrongly at times:
    callers draw proofs only from models that a plan in hand satisfies. It counts as no answer, as
    does a model that CP-SAT refuses. A model that is not narrow gives a solution but no bound.
    """
    expression = objective.expression
    if objective.is_exact:
        model.add(expression >= -((objective.constant - least) // objective.factor))
    model.minimize(expression)
    is_linear = not any(pool.slots for pool in pools)
    # What one unit of CP-SAT's deterministic time amounts to. It undercounts large geometric models.
    work_per_tick = WORK_PER_SECOND * (2 if is_linear else 4 + len(model.proto.variables) / 50)
    solver = _configured_solver(context, budget)
    solver.parameters.max_deterministic_time = max(0, budget.work) / work_per_tick
    solver.parameters.relative_gap_limit = objective.tolerance
    if is_linear:
        solver.parameters.linearization_level = 2
        solver.parameters.subsolvers.append("max_lp")
    else:  # The packing is already reduced. Measured, these two prove more in half the time.
        solver.parameters.cp_model_presolve = False
        solver.parameters.search_branching = cp_model.PORTFOLIO_WITH_QUICK_RESTART_SEARCH
    solving = context.threads.submit(solver.solve, model)
    with context.interruptible():
        while wait([solving], 0.1).not_done:
            context.report("CP-SAT")
    while wait([solving], 0.01).not_done:
        solver.stop_search()  # Asked too early, it would not hear.
    status = solving.result()
    budget.spend(max(work_per_tick * solver.deterministic_time, _WORK_PER_CONFLICT * solver.num_conflicts))
    budget.spend(_WORK_TO_STATE * (len(model.proto.variables) + len(model.proto.constraints)))
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return Outcome(None, least)
    if max(objective.highest, *(extent(pool.reduction, pool.horizon) for pool in pools)) > NARROW:
        return Outcome(solver, least)
    bound = solver.response_proto.inner_objective_lower_bound  # Unlike the usual bound, it is no float.
    return Outcome(solver, max(least, objective.constant + objective.factor * bound))


def _configured_solver(context: SolveContext, budget: Budget) -> CpSolver:
    solver = CpSolver()
    parameters = solver.parameters
    parameters.catch_sigint_signal = False  # Else a later Ctrl-C kills the process.
    parameters.absolute_gap_limit = 0  # The gap is a float, and would round to 0 on large pools.
    parameters.random_seed = context.seed % (1 << 31)
    parameters.num_workers = 1 if context.is_repeatable else context.workers
    parameters.max_number_of_conflicts = int(min(max(1, budget.work / _WORK_PER_CONFLICT), UNLIMITED))
    parameters.max_time_in_seconds = budget.seconds
    return solver
