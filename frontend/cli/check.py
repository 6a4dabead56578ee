"""Runs `memplan check`, which verifies a plan that is already in a file."""

import math
from pathlib import Path

import msgspec
import numpy as np

from memplan.cli.options import Memory, Reading, given
from memplan.cli.problems import adapter_of, adjusted, checked_kind, read_adjusted
from memplan.cli.status import Exit
from memplan.cli.terminal import show_summary
from memplan.inputs import Input, read_plan
from memplan.reports.summary import size_rows, title, traffic_rows
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.moves import MovePlan
from memplan.solver.model.plan import Plan
from memplan.solver.model.pools import Pool
from memplan.solver.model.problem import Problem
from memplan.solver.verifier.checks import verify

_VALID = {"Status": "valid"}


def run_check(problem_path: Path, plan_path: Path | None, memory: Memory, reading: Reading) -> Exit:
    kind = checked_kind(problem_path, given(reading))
    if plan_path is not None and hasattr(adapter_of(kind), "read_plan"):
        plan = adapter_of(kind).read_plan(problem_path, plan_path, memory, reading)
    elif plan_path is not None:
        plan = read_plan(plan_path, read_adjusted(problem_path, reading, memory))
    elif not kind.may_hold_plan:
        raise InvalidInput(f"{problem_path}: give both files, as in `memplan check PROBLEM PLAN`.")
    elif not kind.is_problem_file:
        return _check_model(problem_path, kind, memory, reading)
    elif memory.replan:
        raise InvalidInput("--replan does not apply here: the offsets are the plan, not pins. Leave it out.")
    else:
        rows = read_plan(problem_path, ends=reading.ends)
        assert isinstance(rows, Plan)
        plan = Plan.from_offsets(adjusted(rows.problem, kind, memory), rows.offsets)
    verify(plan.problem if isinstance(plan, MovePlan) else _aligned_as_planned(plan), plan)
    traffic = traffic_rows(plan) if isinstance(plan, MovePlan) else {}
    show_summary(title(plan_path or problem_path, plan.problem), _VALID | size_rows(plan) | traffic)
    return Exit.DONE


def _check_model(path: Path, kind: Input, memory: Memory, reading: Reading) -> Exit:
    if memory != Memory(capacity=memory.capacity):
        raise InvalidInput(
            f"{path}: --alignment and --replan do not apply to a model's plan. Leave them out."
        )
    show_summary(str(path), _VALID | adapter_of(kind).check(path, reading, memory))
    return Exit.DONE


def _aligned_as_planned(plan: Plan) -> Problem:
    """Return the plan's problem, with each pool aligned as coarsely as its stated size shows it to have been.

    A plan made with --alignment states rounded sizes, and should pass without that option being repeated.
    A multiple of a pool's alignment only makes the problem stricter, so no invalid plan passes by it.
    """
    problem = plan.problem
    needed = Plan.from_offsets(problem, plan.offsets, plan.pool_index).pool_sizes

    def aligned(index: int, pool: Pool) -> Pool:
        stated = plan.pool_sizes[pool.name]
        offsets = np.unique(plan.offsets[(plan.pool_index == index) & (problem.size > 0)]).tolist()
        alignment = math.gcd(stated, *(pool.base + offset for offset in offsets))
        explains = 0 < stated - needed[pool.name] < alignment < 2**32 and alignment % pool.alignment == 0
        return msgspec.structs.replace(pool, alignment=alignment) if explains else pool

    if plan.pool_sizes == needed:
        return problem
    return problem.replace(pools=[aligned(index, pool) for index, pool in enumerate(problem.pools)])
