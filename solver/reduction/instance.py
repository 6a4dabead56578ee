"""Holds a problem together with what every part of the solver derives from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from memplan.heuristics.arrays import Bools, Ints
from memplan.solver.model.boxes import Boxes, boxes_of
from memplan.solver.model.pools import capacity_of
from memplan.solver.model.problem import Problem
from memplan.solver.reduction.pool import Reduction, reduce
from memplan.solver.tuning import Tuning


@dataclass(frozen=True, eq=False)
class Instance:
    """A problem with its boxes and each buffer's choice of pools. It never changes during a solve."""

    problem: Problem
    tuning: Tuning

    @cached_property
    def boxes(self) -> Boxes:
        return boxes_of(self.problem)

    @cached_property
    def occupied(self) -> Bools:
        """Tells, by buffer, whether it takes any bytes."""
        return self.problem.size > 0

    @cached_property
    def candidates(self) -> Bools:
        """Tells, by buffer and pool, whether it may go there. Too small pools count only if all are."""
        problem = self.problem
        roomy = problem.candidates & (problem.size[:, None] <= list(map(capacity_of, problem.pools)))
        return np.where(roomy.any(axis=1, keepdims=True), roomy, problem.candidates)

    @cached_property
    def cheapest(self) -> Ints:
        """Gives, by buffer, the first of its candidate pools that costs least."""
        problem = self.problem
        if len(problem.pools) == 1:
            return np.zeros(len(problem), np.int64)
        by_cost = np.argsort(problem.pool_costs, kind="stable")
        cheapest: Ints = by_cost[self.candidates[:, by_cost].argmax(axis=1)]
        return cheapest

    def cheapest_pools(self) -> Bools:
        """Tells, by buffer and pool, whether no other candidate would cost the buffer less."""
        prices, weight = np.array(self.problem.pool_costs), self.problem.columns.weight
        as_cheap: Bools = (prices == prices[self.cheapest, None]) | (weight == 0)[:, None]
        return self.candidates & as_cheap

    def cheapest_cost(self, among: Bools | None = None) -> int:
        """Returns the cost of all buffers, or of those `among`, if each is in its cheapest pool."""
        costs = self.problem.columns.weight * np.array(self.problem.pool_costs)[self.cheapest]
        return int(costs.sum(where=self.occupied if among is None else among))

    def reduce(self, pool_index: int, rows: Ints) -> Reduction:
        return reduce(self.problem, self.boxes, pool_index, rows, self.tuning.handover_pairs)

    def reductions(self, members: Iterable[Bools]) -> list[Reduction]:
        """Returns a reduction for each pool that has any `members`, which are by pool and then by buffer."""
        rows = ((index, (inside & self.occupied).nonzero()[0]) for index, inside in enumerate(members))
        return [self.reduce(index, some) for index, some in rows if len(some)]
