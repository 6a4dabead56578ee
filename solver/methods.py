"""Defines what each name that `solve` accepts as its `method` runs."""

from collections.abc import Callable
from functools import partial

from numpy.typing import ArrayLike

from memplan.heuristics.methods import HEURISTICS
from memplan.solver.assignment import portfolio as assignment
from memplan.solver.assignment.bounds import prove_without_search, sharpen_peak_bound
from memplan.solver.assignment.greedy import fill_pools, named_filler
from memplan.solver.assignment.incumbent import Incumbent
from memplan.solver.assignment.packing import cannot_fit, pack_pools, peak_bound, pool_states
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.placement import portfolio as placement
from memplan.solver.placement.portfolio import Portfolio

UserHeuristic = Callable[[Problem], Plan | ArrayLike]
Method = Callable[[Incumbent], None]


def _run_portfolios(pack: Portfolio, choose: Method, best: Incumbent) -> None:
    """Runs `choose` if any buffer has a choice of pools, and otherwise packs each pool with `pack`."""
    instance, context = best.instance, best.context
    if assignment.has_choices(instance):
        prove_without_search(best)
        with context.interruptible():
            choose(best)
        return
    states = pool_states(instance, instance.cheapest, best.hints, context)
    pack_pools(states, pack, context, context.budget, context.minimize)
    best.offer_packed(states)
    best.prove_cost(best.plan.cost if best.plan else 0)
    best.prove_peak(peak_bound(states))
    if cannot_fit(states):
        best.prove_infeasible()


def _run_named_heuristic(name: str, best: Incumbent) -> None:
    fill_pools(best, named_filler(best, HEURISTICS[name]), name)
    prove_without_search(best)
    sharpen_peak_bound(best)


def _run_user_heuristic(heuristic: UserHeuristic, best: Incumbent) -> None:
    result = heuristic(best.problem)
    placed = (
        (result.offsets, result.pool_index) if isinstance(result, Plan) else (result, best.instance.cheapest)
    )
    plan = Plan.from_offsets(best.problem, *placed)  # Checks that there is one integer per buffer.
    best.offer(plan.offsets, plan.pool_index, getattr(heuristic, "__name__", "custom"))
    prove_without_search(best)
    sharpen_peak_bound(best)


PORTFOLIOS: dict[str, Method] = {
    "auto": partial(_run_portfolios, placement.auto, assignment.choose_by_search),
    "cpsat": partial(_run_portfolios, placement.cpsat, assignment.choose_by_cpsat),
    "cpsat_cold": partial(_run_portfolios, placement.cpsat_cold, assignment.choose_by_cpsat),
    "greedy": partial(_run_portfolios, placement.greedy, assignment.choose_greedily),
}
METHODS = PORTFOLIOS | {name: partial(_run_named_heuristic, name) for name in HEURISTICS}


def find_method(method: str | UserHeuristic) -> Method:
    if callable(method):
        return partial(_run_user_heuristic, method)
    if not isinstance(method, str) or method not in METHODS:
        raise InvalidInput(f"There is no method {method!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[method]
