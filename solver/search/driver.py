"""Drives the exact search on one component, first straight at the goal and then down from the best plan."""

from functools import partial
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import UNLIMITED, Floats, Ints
from memplan.heuristics.packing import Packing
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.search.kernel import FOUND, REFUTED, advance
from memplan.solver.search.state import BY_BULK, LEAST_SLACK, LOWEST_FIRST, SAVED, Search, lay_out, new_search

_CALL = 20_000  # A call from Python amounts to this much work.

_AFRESH = np.array([LOWEST_FIRST]), np.array([LOWEST_FIRST + BY_BULK, LOWEST_FIRST, 0])
FROM_BEST = SAVED + np.array([0, LOWEST_FIRST, LEAST_SLACK, BY_BULK, LOWEST_FIRST + BY_BULK])


class Round(NamedTuple):
    offsets: Ints  # the best plan so far
    refuted: int  # the highest top that was shown to be too low, or -1
    work: int


class Descent:
    """Keeps the best plan and the highest refuted top of one component, between rounds of the search."""

    def __init__(
        self, packing: Packing, context: SolveContext, offsets: Ints, length: Floats | None = None
    ) -> None:
        self.packing = packing
        self.context = context
        self.tuning = context.tuning
        length = (packing.stop - packing.first).astype(float) if length is None else length
        self.layout = lay_out(packing, length)
        self.searches: dict[tuple[int, bool], Search] = {}
        self.best = offsets
        self.refuted = -1
        self.work = 0
        self.rounds = 0
        self.stalled = 0  # This counts the rounds since the last better plan.

    def run_to(self, goal: int, budget: Budget) -> None:
        while self.packing.top(self.best) > max(goal, self.refuted + 1) and not budget.is_spent:
            budget.spend(self.round(goal).work)

    def round(self, goal: int, top: int = UNLIMITED) -> Round:
        """Gives each stream one slice of work. `top` is that of the best plan known elsewhere."""
        goal = max(goal, self.refuted + 1)
        work = min(max(self.tuning.shortest_slice, self.work // 8), self.tuning.longest_slice)
        jobs = [partial(self._stream, stream, goal, top, work) for stream in range(self.context.streams)]
        if self.work >= self.tuning.threaded_work:
            rounds = self.context.side_by_side(jobs)
        else:
            rounds = [jobs[0]()]
            rounds += [jobs[1]()] if self.packing.top(rounds[0].offsets) > goal else []
        best = min((self.best, *(r.offsets for r in rounds)), key=self.packing.top)
        self.stalled = self.stalled + 1 if best is self.best and self.work >= self.tuning.at_goal_work else 0
        self.best, self.refuted = best, max(self.refuted, *(r.refuted for r in rounds))
        work = max(r.work for r in rounds) + 3 * _CALL
        self.work += work
        self.rounds += 1
        return Round(best, self.refuted, work)

    def _stream(self, stream: int, goal: int, top: int, work: int) -> Round:
        """Searches for one slice. After the first rounds, only one in five aims straight at the goal."""
        slice_number = self.rounds * self.context.streams + stream
        at_goal = self.work < self.tuning.at_goal_work or slice_number % 5 == 0
        if (stream, at_goal) not in self.searches:
            seed = (self.context.seed * 1009 + 2 * stream + at_goal) % UNLIMITED
            self.searches[stream, at_goal] = new_search(self.packing, self.best, seed)
        search = self.searches[stream, at_goal]
        best, top, refuted, spent = self.best, min(top, self.packing.top(self.best)), -1, 0
        while spent < work and goal < top:
            if at_goal:
                capacity, styles = goal + (top - goal) // 2 * (refuted >= 0), _AFRESH[stream % 2]
            else:  # The strides are long while they succeed, and then shrink to single units.
                stride = max(1, (top - goal) >> (3 + stream % 2 + self.stalled // 2))
                capacity, styles = top - stride, FROM_BEST
                search.best[:] = best
            verdict, more = advance(self.packing, self.layout, search, capacity, styles, work - spent)
            spent += more + _CALL
            if verdict == FOUND:
                best = search.offset.copy()
                top = self.packing.top(best)
            elif verdict == REFUTED:
                refuted, goal = capacity, capacity + 1
        return Round(best, refuted, spent)
