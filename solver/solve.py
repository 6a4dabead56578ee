"""Defines `solve`, which runs a method and turns what it found into a plan or a verdict."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral, Real

from memplan.heuristics.arrays import NONE
from memplan.heuristics.clock import now
from memplan.solver import infeasibility
from memplan.solver.assignment.incumbent import Incumbent, overflow
from memplan.solver.assignment.replanning import Homes, Previous, homes_of, keep_homes
from memplan.solver.budget import WORK_PER_SECOND, Budget, Progress, SolveContext
from memplan.solver.methods import METHODS, PORTFOLIOS, Method, UserHeuristic, find_method
from memplan.solver.model.errors import (
    Explanation,
    Infeasible,
    Interrupted,
    InvalidInput,
    InvalidPlan,
    Undecided,
    warn_of_own_fault,
)
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.model.units import format_bytes
from memplan.solver.reduction.instance import Instance
from memplan.solver.tuning import TUNING
from memplan.solver.verifier.sweep import load_kernel

_WORK_PER_EFFORT = 3 * WORK_PER_SECOND
_MOST_WORKERS = 8


def method_names() -> list[str]:
    return list(METHODS)


def solve(
    problem: Problem,
    method: str | UserHeuristic = "auto",
    minimize: bool = True,
    effort: float = 1,
    time_limit: float | None = None,
    workers: int | None = None,
    seed: int = 0,
    progress: Callable[[Progress], None] | None = None,
    previous: Previous | None = None,
    max_growth: float = 0.01,
) -> Plan:
    """Place every buffer, at the least cost and then the least peak. The plan is verified.

    `method` is "auto", "cpsat", "greedy", a heuristic's name, or a function from the problem to
    offsets or to a `Plan`. With `minimize=False`, the first plan that fits is returned.

    The budget is counted in work, so the same input and options always give the same plan;
    `effort=1` is 3 to 6 s. `time_limit`, in seconds, replaces it by the clock. A proof ends the
    search at once.

    With a `previous` plan, as few buffers as can be found move from where it had them. For that, the
    cost and the peak may be up to the fraction `max_growth` above those of the best plan found.

    Raises `Infeasible` if it is proved that nothing fits, and `Undecided` if nothing was found to.
    """
    if not isinstance(problem, Problem):
        raise InvalidInput(
            f"solve takes a Problem, not a {type(problem).__name__}. To load a file, use read."
        )
    problem.refuse_moves()
    _check_amount("max_growth", max_growth)
    homes = homes_of(problem, previous)
    context = new_context(minimize, effort, time_limit, workers, seed, progress)
    context.budget.deadline -= _seconds_to_finish(problem)
    chosen = find_method(method)
    load_kernel()
    try:
        if fault := infeasibility.unreachable(problem) or infeasibility.bad_pin(problem):
            raise Infeasible(_with_remedy(fault, problem, None, context))
        if previous is not None or (chosen in PORTFOLIOS.values() and (homes.offsets != NONE).any()):
            chosen = partial(_run_near_homes, chosen, homes, 0 if previous is None else max_growth)
        best = _attempt(problem, chosen, context, may_retry=not callable(method))
        if context.interrupted:
            raise Interrupted(_finish(best) if best.fits else None)
        if best.fits:
            return _finish(best)
        if best.is_infeasible:
            raise Infeasible(_explain(best))
        raise _undecided(best)
    finally:
        context.close()


def new_context(
    minimize: bool,
    effort: float,
    time_limit: float | None,
    workers: int | None,
    seed: int,
    progress: Callable[[Progress], None] | None,
) -> SolveContext:
    _check_amount("effort", effort)
    _check_amount("time_limit", 0 if time_limit is None else time_limit)
    for name, count, least in ("workers", 1 if workers is None else workers, 1), ("seed", seed, 0):
        if not isinstance(count, Integral) or count < least:
            raise InvalidInput(f"{name} is {count!r}. Give a whole number, {least} or more.")
    if time_limit is None:
        budget = Budget(work=effort * _WORK_PER_EFFORT)
    else:
        budget = Budget(deadline=now() + time_limit)
    threads = min(int(workers or os.cpu_count() or 1), _MOST_WORKERS)
    return SolveContext(budget, TUNING, bool(minimize), int(seed), threads, progress)


def _check_amount(name: str, amount: float) -> None:
    if not isinstance(amount, Real) or not 0 <= amount < math.inf:
        raise InvalidInput(f"{name} is {amount!r}. Give a number, 0 or more.")


def _run_near_homes(method: Method, homes: Homes, growth: float, best: Incumbent) -> None:
    """Runs the method from the homes, and uses the last part of the budget to keep more of them."""
    context, whole = best.context, best.context.budget
    best.hinted_pools, best.hints = homes
    context.budget = whole.portion(context.tuning.before_replanning_share)
    try:
        method(best)
    finally:
        context.budget = whole
    if best.fits and not context.interrupted:
        with context.interruptible():
            keep_homes(best, homes, growth, whole)


def _seconds_to_finish(problem: Problem) -> float:
    """Estimates the time that the pass under way and the verifier take after a time limit."""
    return len(problem) * (5e-7 if len(problem.pools) == 1 else 4e-6)


def _attempt(problem: Problem, method: Method, context: SolveContext, may_retry: bool = True) -> Incumbent:
    """Runs the method. If a plan fails the verifier, it starts over and verifies every candidate."""
    best, work = Incumbent(Instance(problem, context.tuning), context), context.budget.work
    try:
        method(best)
    except InvalidPlan as fault:
        if context.verify_all or not may_retry:
            raise
        warn_of_own_fault(f"an invalid plan. {fault}")
        context.verify_all, context.budget.work = True, work
        return _attempt(problem, method, context)
    return best


def _finish(best: Incumbent) -> Plan:
    plan = best.plan
    assert plan is not None
    cost_bound = best.cost_bound
    # The bound on the peak is for the plans of least cost, so a dearer plan may lie below it.
    lower_bound = best.peak_bound if best.peak_bound <= plan.peak else 0
    return replace(
        plan,
        status="optimal" if (cost_bound, lower_bound) == (plan.cost, plan.peak) else "feasible",
        cost_bound=cost_bound,
        lower_bound=lower_bound,
        engine=best.engine,
        seconds=now() - best.context.started,
    )


def solve_subproblem(
    problem: Problem, context: SolveContext, budget: Budget, minimize: bool = False
) -> Incumbent:
    """Solves a changed problem for an explanation, with a part of `budget` and the same threads."""
    budget = budget.portion(1 if minimize else context.tuning.subproblem_share)
    side = replace(context, budget=budget, minimize=minimize, progress=None)
    side.threads = context.threads
    best = _attempt(problem, METHODS["auto"], side)
    if side.interrupted:
        raise Interrupted
    budget.spend(1_000_000 + 1_000 * len(problem))
    return best


def _budget_to_explain(context: SolveContext) -> Budget:
    return Budget(context.tuning.explaining_work, max(context.budget.deadline, now() + 0.1))


def _explain(best: Incumbent) -> Explanation:
    context, budget = best.context, _budget_to_explain(best.context)

    def is_infeasible(part: Problem) -> bool:
        return solve_subproblem(part, context, budget).is_infeasible

    cause: Explanation | None = infeasibility.overload(best.instance)
    if cause is None:  # Among fewer buffers, an overload of just their pools may show.
        subset = infeasibility.infeasible_subset(best.problem, is_infeasible, budget)
        cause = infeasibility.overload(Instance(subset, context.tuning))
        cause = cause or infeasibility.fragmentation(subset)
    return _with_remedy(cause, best.problem, best.plan, context)


def _with_remedy(
    cause: Explanation, problem: Problem, nearest: Plan | None, context: SolveContext
) -> Explanation:
    """Adds to the explanation the capacities that would do, if any would."""
    uncapped = problem.without_capacities()
    if infeasibility.unreachable(uncapped) or infeasibility.bad_pin(uncapped):
        return cause
    plans = [nearest, solve_subproblem(uncapped, context, _budget_to_explain(context), minimize=True).plan]
    plan = min(filter(None, plans), key=lambda plan: overflow(plan, problem))
    budget = _budget_to_explain(context).portion(context.tuning.advising_share)

    def fit(relaxed: Problem) -> Plan | None:
        best = solve_subproblem(relaxed, context, budget)
        return best.plan if best.fits else None

    return replace(cause, sufficient=infeasibility.sufficient_capacities(problem, plan, fit, budget))


def _undecided(best: Incumbent) -> Undecided:
    assert best.plan is not None
    return Undecided(
        "No plan that fits was found, nor a proof that there is none. The nearest is "
        f"{format_bytes(overflow(best.plan, best.problem))} over capacity. "
        "Raise the effort or the time limit, use the method 'auto', or add capacity.",
        replace(best.plan, problem=best.uncapped, engine=best.engine),
    )
