"""Keeps the best whole plan so far, and what is proved. No plan gets in without passing the verifier."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.solver.budget import SolveContext
from memplan.solver.model.errors import InvalidPlan, warn_of_own_fault
from memplan.solver.model.plan import Plan
from memplan.solver.model.pools import capacity_of
from memplan.solver.model.problem import Problem
from memplan.solver.placement.state import PoolState
from memplan.solver.reduction.instance import Instance
from memplan.solver.verifier.checks import verify


def overflow(plan: Plan, problem: Problem) -> int:
    """Returns the bytes by which the plan's pools exceed the problem's capacities."""
    limited = (pool for pool in problem.pools if pool.capacity is not None)
    return sum(max(0, plan.pool_sizes[pool.name] - capacity_of(pool)) for pool in limited)


class Incumbent:
    """Ranks plans by overflow, then cost, then peak. It changes only through its methods."""

    def __init__(self, instance: Instance, context: SolveContext) -> None:
        self.instance = instance
        self.problem = instance.problem
        self.context = context
        self.hints = self.problem.columns.hint  # Packing starts from these offsets.
        self.hinted_pools = np.full(len(self.problem), NONE)  # An earlier plan had the buffers in these.
        self.plan: Plan | None = None
        self.engine = ""
        self.fits = False
        self.is_infeasible = False
        self.cost_bound = 0
        self.peak_bound = 0  # It holds among the plans of least cost.

    @property
    def has_least_cost(self) -> bool:
        return self.fits and self.plan is not None and self.plan.cost <= self.cost_bound

    @property
    def is_settled(self) -> bool:
        if self.is_infeasible or (self.fits and not self.context.minimize):
            return True
        return self.has_least_cost and self.plan is not None and self.plan.peak <= self.peak_bound

    def offer_packed(self, states: Sequence[PoolState]) -> None:
        offsets, pool_index = np.full(len(self.problem), NONE), self.instance.cheapest.copy()
        for state in states:
            reduction = state.reduction
            offsets[reduction.rows] = state.offsets * reduction.unit
            pool_index[reduction.rows] = reduction.pool_index
        engines = dict.fromkeys(engine for state in states for engine in state.engine.split(" + "))
        self.offer(offsets, pool_index, " + ".join(engines) or "skyline")

    def offer(self, offsets: Ints, pool_index: Ints, engine: str) -> None:
        """Keeps the plan if it is better. An invalid one raises, unless `verify_all` is already on."""
        plan = self.plan_of(offsets, pool_index)
        if self.plan is None or self._rank(plan) < self._rank(self.plan):
            self.replace_plan(plan, engine)

    def plan_of(self, offsets: Ints, pool_index: Ints) -> Plan:
        """Returns an unverified plan, in which the empty buffers are also given a place."""
        problem, occupied = self.problem, self.instance.occupied
        offsets = np.where(occupied, offsets, np.maximum(problem.columns.offset, 0))
        return Plan.from_offsets(problem, offsets, np.where(occupied, pool_index, self.instance.cheapest))

    def replace_plan(self, plan: Plan, engine: str) -> None:
        """Verifies the plan and keeps it, whether or not it is better."""
        problem = self.problem
        fits = not overflow(plan, problem)
        try:
            verify(problem if fits else self.uncapped, plan)
        except InvalidPlan:
            if self.context.verify_all and self.plan is not None:
                return
            raise
        self.plan, self.engine, self.fits = plan, engine, fits
        self._drop_false_proofs()

    def prove_cost(self, bound: int) -> None:
        """Records that no plan that fits costs less than `bound`."""
        self.cost_bound = max(self.cost_bound, bound)
        self._drop_false_proofs()

    def prove_peak(self, bound: int) -> None:
        """Records that no plan of least cost has a peak below `bound`."""
        self.peak_bound = max(self.peak_bound, bound)
        self._drop_false_proofs()

    def prove_infeasible(self) -> None:
        """Records that no plan fits."""
        self.is_infeasible = True
        self._drop_false_proofs()

    def _drop_false_proofs(self) -> None:
        """Drops all proofs if the verified plan contradicts one, since later proofs build on earlier ones."""
        if not (self.plan and self.fits):
            return
        if self.is_infeasible or (self.plan.cost, self.plan.peak) < (self.cost_bound, self.peak_bound):
            warn_of_own_fault("a proof that a verified plan contradicts.")
            self.is_infeasible, self.cost_bound, self.peak_bound = False, 0, 0

    @cached_property
    def uncapped(self) -> Problem:
        return self.problem.without_capacities()

    def _rank(self, plan: Plan) -> tuple[int, int, int]:
        return overflow(plan, self.problem), plan.cost, plan.peak
