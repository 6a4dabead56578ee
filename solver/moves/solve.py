"""Defines `solve_moves`, which plans each backed pool, places the rest, and verifies the whole."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from memplan.heuristics.clock import now
from memplan.solver import infeasibility
from memplan.solver.budget import WORK_PER_SECOND, Budget, Progress, SolveContext
from memplan.solver.model.errors import (
    Explanation,
    Fragmentation,
    Infeasible,
    Interrupted,
    InvalidInput,
    InvalidPlan,
    Undecided,
    during,
)
from memplan.solver.model.moves import MovePlan, check_movable
from memplan.solver.model.plan import Plan
from memplan.solver.model.pools import capacity_of
from memplan.solver.model.problem import Problem
from memplan.solver.model.units import format_bytes
from memplan.solver.moves.covering import bound_by_furthest_use
from memplan.solver.moves.places import Places, as_problem, as_segments, homes, joined, stays, unmoved
from memplan.solver.moves.portfolio import Search, find_method, first_layout
from memplan.solver.moves.uses import Layout, forced_gaps, scratchpad, spread
from memplan.solver.solve import new_context, solve, solve_subproblem
from memplan.solver.verifier.moves import plan_from_segments
from memplan.solver.verifier.sweep import load_kernel

_SECONDS_TO_FINISH = 8e-6  # For each use, building and verifying the plan takes this long after a time limit.


@dataclass(frozen=True, kw_only=True)
class CrowdedStep(Fragmentation):
    """The operands of one step cannot all be placed, although their sizes fit."""

    steps: tuple[int, int]

    def cause(self) -> str:
        return f"{super().cause()}\nThey are all needed {during(self.steps)}."


def solve_moves(
    problem: Problem,
    method: str = "auto",
    minimize: bool = True,
    effort: float = 1,
    time_limit: float | None = None,
    workers: int | None = None,
    seed: int = 0,
    progress: Callable[[Progress], None] | None = None,
) -> MovePlan:
    """Plan when each buffer is in its pool, and where, so that the fewest bytes move. The plan is verified.

    `method` is "auto", "greedy", "furthest_next_use" or "lru". The other options, and the errors,
    are those of `solve`. A report of progress has the traffic in place of the peak.
    """
    if not isinstance(problem, Problem):
        raise InvalidInput(
            f"solve_moves takes a Problem, not a {type(problem).__name__}. To load one, use read."
        )
    if not problem.has_moves:
        raise InvalidInput("No pool has a `backing`, so nothing can move. Name one, or use solve.")
    victims, stages = find_method(method)
    context = new_context(minimize, effort, time_limit, workers, seed, progress)
    check_movable(problem)
    if fault := infeasibility.unreachable(problem):
        raise Infeasible(fault)
    load_kernel()
    try:
        planner = _Planner(problem, context, effort)
        planner.start(victims)
        planner.improve(stages)
        plan = None
        with context.interruptible():
            plan = planner.finish()
        if plan is None or context.interrupted:
            raise Interrupted(cast(Plan, plan or planner.finish()))
        return plan
    finally:
        context.close()


class _Planner:
    """This has a search for each backed pool that some buffer must use, and the rows of the other buffers."""

    def __init__(self, problem: Problem, context: SolveContext, effort: float) -> None:
        self.problem, self.context, self.effort = problem, context, effort
        self.searches: list[Search] = []
        has_no_choice = (problem.candidates.sum(axis=1) == 1) & (problem.size > 0)
        is_left = np.ones(len(problem), np.bool_)
        for index, pool in enumerate(problem.pools):
            rows = np.flatnonzero(has_no_choice & problem.candidates[:, index])
            if pool.backing is not None and len(rows):
                self.searches.append(Search(scratchpad(problem, index, rows), context))
                is_left[rows] = False
        self.others = np.flatnonzero(is_left)

    def start(self, victims: int) -> None:
        """Give every pool a layout. Where the allocator is blocked, evict every gap that can be evicted."""
        with self.context.interruptible():
            for search in self.searches:
                first_layout(victims, search)
                search.prove(bound_by_furthest_use(search.pad))
        if all(search.layout is not None for search in self.searches):
            return
        if self.context.interrupted:
            raise Interrupted
        offsets = self._place_least_stays().offsets
        for search in self.searches:
            keep = forced_gaps(search.pad.uses)
            offset, offsets = spread(search.pad.uses, keep, offsets)
            if search.layout is None:
                search.offer_grown(Layout(keep, offset), "least stays")

    def improve(self, stages: Callable[[Search], None]) -> None:
        """Give each open pool an equal share of what is left, the smallest first, since it may need less."""
        context, whole = self.context, self.context.budget
        waiting = sorted((s for s in self.searches if s.is_open), key=lambda s: len(s.pad.uses.size))
        whole.deadline -= _SECONDS_TO_FINISH * sum(len(search.pad.uses.size) for search in self.searches)
        for done, search in enumerate(waiting):
            context.budget = whole.portion(1 / (len(waiting) - done))
            with context.interruptible():
                if not context.interrupted:
                    stages(search)
        context.budget = whole

    def finish(self) -> MovePlan:
        problem, searches = self.problem, self.searches
        solved = [(search.pad, search.layout) for search in searches if search.layout is not None]
        fixed = [stays(pad, *layout) for pad, layout in solved]
        rest = joined(*(homes(pad, layout) for pad, layout in solved), unmoved(problem, self.others))
        if problem.candidates[self.others][:, [search.pad.pool for search in searches]].any():
            fixed, rest = [], joined(rest, *fixed)  # The other buffers may take the room that is left.
        plan = plan_from_segments(problem, as_segments(problem, joined(*fixed, self._place_rest(rest))))
        if plan.traffic != sum(search.pad.compulsory + search.traffic for search in searches):
            raise InvalidPlan("Please report this: the planner has miscounted the traffic.", "traffic")
        bound = sum(search.pad.compulsory + search.bound for search in searches)
        return replace(
            plan,
            traffic_bound=bound,
            status="optimal" if bound == plan.traffic else "feasible",
            engine=" + ".join(dict.fromkeys(search.engine for search in searches)),
            seconds=now() - self.context.started,
        )

    def _place_least_stays(self) -> Plan:
        """Place what every plan holds. Any plan contains such a placement, so a failure is the problem's."""
        problem, context, pads = self.problem, self.context, [search.pad for search in self.searches]
        places = joined(
            *(stays(pad, forced_gaps(pad.uses)) for pad in pads),
            *(homes(pad, None) for pad in pads),
            unmoved(problem, self.others),
        )
        least = as_problem(problem, places, named=True)
        try:
            return solve(least, "auto", False, self.effort, self._time_left, context.workers, context.seed)
        except Infeasible as error:
            cause = _in_users_terms(error.explanation, problem, least, places)
        except Undecided as error:
            raise Undecided(str(error)) from None
        except Interrupted:
            raise Interrupted from None
        raise Infeasible(replace(cause, sufficient=self._with_room_to_evict(cause.sufficient)))

    def _with_room_to_evict(self, sufficient: Mapping[str, int]) -> Mapping[str, int]:
        """Extend advice that counts only what every plan holds, so that a whole plan fits."""
        problem, context = self.problem, self.context
        backings = {pool.backing for pool in problem.pools}
        limited = [pool for pool in problem.pools if pool.name in backings and pool.capacity is not None]
        if not (sufficient and limited):
            return sufficient
        roomy = problem.with_capacities({**sufficient, **{pool.name: None for pool in limited}})
        try:
            plan = solve_moves(
                roomy, "auto", True, self.effort, self._time_left, context.workers, context.seed
            )
        except Undecided:
            return sufficient
        except Interrupted:
            raise Interrupted from None
        sizes = plan.pool_sizes
        return {**sufficient, **{p.name: sizes[p.name] for p in limited if sizes[p.name] > capacity_of(p)}}

    @property
    def _time_left(self) -> float | None:
        return None if self.context.is_repeatable else self.context.budget.seconds

    def _place_rest(self, places: Places) -> Places:
        """Place the backing pools, and the buffers that have a choice of pools."""
        if not len(places.row):
            return places
        rest, context = as_problem(self.problem, places), replace(self.context, interrupted=False)
        context.threads = self.context.threads
        # A smaller backing pool is worth a short search, and one that fits at all is worth a long one.
        best = solve_subproblem(rest, context, Budget(context.tuning.backing_work), minimize=True)
        if not (best.fits or best.is_infeasible or self.context.interrupted):
            best = solve_subproblem(rest, context, Budget(self.effort * WORK_PER_SECOND), minimize=True)
        if best.plan is not None and best.fits:
            index = {pool.name: position for position, pool in enumerate(self.problem.pools)}
            pools = np.array([index[pool.name] for pool in rest.pools])[best.plan.pool_index]
            return places._replace(pool=pools, offset=best.plan.offsets)
        if self.context.interrupted:
            raise Interrupted
        self._place_least_stays()
        sizes = best.plan.pool_sizes if best.plan else {}
        needs = [
            f"{format_bytes(sizes[pool.name])} in pool {pool.name!r}"
            for pool in rest.pools
            if sizes.get(pool.name, 0) > capacity_of(pool)
        ]
        raise Undecided(
            "No plan that fits was found, nor a proof that there is none. The plan with the least traffic "
            f"needs {' and '.join(needs) or 'more room'}. Add capacity."
        )


def _in_users_terms(cause: Explanation, problem: Problem, least: Problem, places: Places) -> Explanation:
    """Name buffers in place of their segments, and the steps at which they all meet."""
    segments = [least.rows[name] for name in cause.buffers]
    names = tuple(dict.fromkeys(problem.names[row] for row in places.row[segments].tolist()))
    steps = int(places.start[segments].max()), int(places.stop[segments].min())
    if isinstance(cause, Fragmentation) and steps[0] < steps[1]:
        return CrowdedStep(buffers=names, pools=cause.pools, sufficient=cause.sufficient, steps=steps)
    return replace(cause, buffers=names)
