"""What each `method` does with a problem."""

from collections.abc import Callable
from functools import partial

from numpy.typing import ArrayLike

from memplan.heuristics.methods import HEURISTICS
from memplan.heuristics.task import Refusal
from memplan.solver.assignment import portfolio as assignment
from memplan.solver.assignment.bounds import set_bounds, sharpen_peak_bound
from memplan.solver.assignment.greedy import fill_pools, named_filler
from memplan.solver.assignment.incumbent import Incumbent
from memplan.solver.assignment.packing import cannot_fit, pack_pools, peak_bound
from memplan.solver.model.errors import InvalidInput, Refused
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.placement import portfolio as placement
from memplan.solver.placement.portfolio import Schedule

UserHeuristic = Callable[[Problem], Plan | ArrayLike]
Method = Callable[[Incumbent], None]


def _pipeline(pack: Schedule, choose: Method, best: Incumbent) -> None:
    if assignment.has_choices(best):
        set_bounds(best)
        with best.run.interruptible():
            choose(best)
        return
    packers = best.packers(best.cheapest)
    pack_pools(packers, pack, best.run, best.run.budget, best.run.minimize)
    best.offer_packed(packers)
    best.prove_cost(best.plan.cost if best.plan else 0)
    best.prove_peak(peak_bound(packers))
    if cannot_fit(packers):
        best.prove_infeasible()


def _named(name: str, best: Incumbent) -> None:
    try:
        fill_pools(best, named_filler(best, HEURISTICS[name]), name)
    except Refusal as refusal:
        raise Refused(f"Method {name!r} {refusal}") from None
    set_bounds(best)
    sharpen_peak_bound(best)


def _users(heuristic: UserHeuristic, best: Incumbent) -> None:
    result = heuristic(best.problem)
    placed = (result.offsets, result.pool_index) if isinstance(result, Plan) else (result, best.cheapest)
    plan = Plan.from_offsets(best.problem, *placed)  # Checks that there is one integer per buffer.
    best.offer(plan.offsets, plan.pool_index, getattr(heuristic, "__name__", "custom"))
    set_bounds(best)
    sharpen_peak_bound(best)


METHODS: dict[str, Method] = {
    "auto": partial(_pipeline, placement.auto, assignment.choose_by_search),
    "cpsat": partial(_pipeline, placement.cpsat, assignment.choose_by_cpsat),
    "cpsat_cold": partial(_pipeline, partial(placement.cpsat, hinted=False), assignment.choose_by_cpsat),
    "greedy": partial(_pipeline, placement.greedy, assignment.choose_greedily),
    **{name: partial(_named, name) for name in HEURISTICS},
}


def find_method(method: str | UserHeuristic) -> Method:
    if callable(method):
        return partial(_users, method)
    if not isinstance(method, str) or method not in METHODS:
        raise InvalidInput(f"There is no method {method!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[method]
