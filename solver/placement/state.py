"""Holds the best plan, the bound and the engines of one pool while it is being packed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Ints
from memplan.heuristics.clock import Checkpoint
from memplan.heuristics.first_fit import Placed
from memplan.heuristics.reweighting import first_fit_runs, from_hints, skyline_runs
from memplan.solver.budget import SolveContext
from memplan.solver.model.errors import InvalidPlan, warn_of_own_fault
from memplan.solver.model.plan import Plan
from memplan.solver.reduction.bounds import lower_bound
from memplan.solver.reduction.pool import Formulation, Reduction
from memplan.solver.verifier.checks import verify

if TYPE_CHECKING:
    from memplan.solver.local_search.driver import LocalSearch
    from memplan.solver.search.driver import Descent


@dataclass
class _Checkpoint:
    """Lets the solve abandon a placement, but only once the pool has a plan.

    It is no method of `PoolState`, because that would tie the state's arrays into a reference cycle.
    """

    context: SolveContext
    has_plan: bool = False

    def __call__(self) -> None:
        if self.has_plan:
            self.context.checkpoint()


def _skyline_stream(
    reduction: Reduction, goal: int, context: SolveContext, stream: int, checkpoint: Checkpoint
) -> Iterator[Placed]:
    bounding_boxes, position, _ = reduction.bounding_boxes
    runs = skyline_runs(bounding_boxes, goal, context.seed, stream, checkpoint)
    # On a huge pool each run is dear, so the best goes first.
    if stream == 0 and len(position) > context.tuning.rerun_boxes:
        from memplan.solver.search.near_peak import greedy_plans_from_the_peak

        runs = chain(greedy_plans_from_the_peak(bounding_boxes, context.tuning, checkpoint), runs)
    for offsets, work in runs:
        yield Placed(offsets[position], work)


def _first_fit_stream(
    reduction: Reduction, goal: int, context: SolveContext, stream: int, checkpoint: Checkpoint
) -> Iterator[Placed]:
    yield from first_fit_runs(reduction.with_handovers.packing, goal, context.seed, stream, checkpoint)


class PoolState:
    """Keeps the best placement that any engine has given each component, in the reduction's units."""

    def __init__(self, reduction: Reduction, context: SolveContext, hints: Ints) -> None:
        self.reduction = reduction
        self.context = context
        self.hints = reduction.hints(hints)
        self.bound = lower_bound(reduction).top
        self.capacity = reduction.capacity
        self.enough = 0  # Packing stops at this top, even if it is above the bound.
        self.components = reduction.packing.components()
        self.tops = np.full(len(self.components) - 1, UNLIMITED)
        self.top = UNLIMITED
        self.offsets = np.full(len(reduction.rows), NONE)
        self.engine = ""
        self.checkpoint = _Checkpoint(context)
        self.descents: dict[int, Descent] = {}  # Each component's search goes on where it stopped.
        self.local_search: LocalSearch | None = None

    @property
    def goal(self) -> int:
        return max(self.bound, self.enough)

    @property
    def is_done(self) -> bool:
        return self.top < UNLIMITED and (self.top <= self.goal or self.bound > self.capacity)

    def start(self) -> None:
        """Makes a first plan, whatever the budget."""
        if np.count_nonzero(self.hints != NONE):
            self.offer(from_hints(self.reduction.with_handovers.packing, self.hints).offsets, "hints")
        for engine, streams in self.greedy_engines.items():
            if self.top == UNLIMITED:
                self.offer(next(streams[0]).offsets, engine)

    def offer(self, offsets: Ints, engine: str) -> None:
        """Takes from the plan `offsets` each component that is lower than before."""
        if self.context.verify_all and not self._is_valid(offsets):
            return
        tops = np.maximum.reduceat(offsets + self.reduction.packing.size, self.components[:-1])
        np.copyto(self.offsets, offsets, where=np.repeat(tops < self.tops, np.diff(self.components)))
        self.tops = np.minimum(tops, self.tops)
        self._note_top(engine)

    def offer_component(self, component: int, offsets: Ints, engine: str) -> None:
        """Takes the `offsets` of one component's buffers if they are lower than before."""
        members = slice(*self.components[component : component + 2])
        top = (offsets + self.reduction.packing.size[members]).max()
        if self.context.verify_all:
            self.offer(np.r_[self.offsets[: members.start], offsets, self.offsets[members.stop :]], engine)
        elif top < self.tops[component]:
            self.offsets[members], self.tops[component] = offsets, top
            self._note_top(engine)

    def raise_bound(self, top: int, formulation: Formulation | None = None) -> None:
        """Records that no plan is lower than `top`. If a `formulation` showed that, it must be exact."""
        if formulation and not formulation.is_exact:
            return
        if top > self.top:
            warn_of_own_fault(f"a false bound on pool {self.reduction.pool.name!r}.")
        elif top > self.bound:
            self.bound = self.reduction.highest_equal(top)

    @cached_property
    def greedy_engines(self) -> dict[str, list[Iterator[Placed]]]:
        """Gives, by engine, an endless series of plans for each stream."""
        pins = np.count_nonzero(self.reduction.packing.pin != NONE)
        suits_skyline = self.reduction.problem.timeline and pins <= self.context.tuning.skyline_pins
        engines = {"skyline": _skyline_stream} if suits_skyline else {}
        return {
            name: [
                runs(self.reduction, self.bound, self.context, stream, self.checkpoint)
                for stream in range(self.context.streams)
            ]
            for name, runs in (engines | {"first_fit": _first_fit_stream}).items()
        }

    def report(self, stage: str) -> None:
        if self.context.progress:
            self.context.report(stage, *map(self.reduction.pool_size, (self.top, self.bound)))

    def _note_top(self, engine: str) -> None:
        if (top := int(self.tops.max())) < self.top:
            self.top, self.engine, self.checkpoint.has_plan = top, engine, True
            if self.reduction.highest_equal(top) < self.bound and self._is_valid(self.offsets):
                warn_of_own_fault(f"a false bound on pool {self.reduction.pool.name!r}.")
                self.bound = 0

    def _is_valid(self, offsets: Ints) -> bool:
        reduction = self.reduction
        alone = reduction.problem.subset(reduction.rows).without_capacities()
        pool_index = np.full(len(alone), reduction.pool_index)
        try:
            verify(alone, Plan.from_offsets(alone, offsets * reduction.unit, pool_index))
        except InvalidPlan:
            return False
        return True
