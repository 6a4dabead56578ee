"""One pool being packed: its best plan, its bound, and the state of its engines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Ints
from memplan.heuristics.clock import Checkpoint
from memplan.heuristics.first_fit import Placed
from memplan.heuristics.reweighting import first_fit_runs, from_hints, skyline_runs
from memplan.solver.budget import Run
from memplan.solver.model.errors import InvalidPlan, warn_of_own_fault
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import only_rows, without_capacities
from memplan.solver.reduction.bounds import lower_bound
from memplan.solver.reduction.pool import Reduction
from memplan.solver.verifier.checks import verify

if TYPE_CHECKING:
    from memplan.solver.search.driver import Descent


@dataclass
class _Checkpoint:
    """The run's, once there is a plan. A method of `Packer` would tie its arrays into a reference cycle."""

    run: Run
    has_plan: bool = False

    def __call__(self) -> None:
        if self.has_plan:
            self.run.checkpoint()


def _skyline_lane(
    reduction: Reduction, goal: int, seed: int, lane: int, checkpoint: Checkpoint
) -> Iterator[Placed]:
    hulls, position = reduction.fused
    for offsets, work in skyline_runs(hulls, goal, seed, lane, checkpoint):
        yield Placed(offsets[position], work)


def _first_fit_lane(
    reduction: Reduction, goal: int, seed: int, lane: int, checkpoint: Checkpoint
) -> Iterator[Placed]:
    yield from first_fit_runs(reduction.exact[0], goal, seed, lane, checkpoint)


class Packer:
    """Amounts are in the reduction's units.

    Stretches of time that no rule links each keep the best that any candidate gave them.
    """

    def __init__(self, reduction: Reduction, run: Run, hints: Ints) -> None:
        self.reduction = reduction
        self.run = run
        self.hints = reduction.hints(hints)
        self.bound = lower_bound(reduction).top
        self.capacity = reduction.capacity
        self.enough = 0
        """A top at which to stop, even above the bound."""
        self.stretches = reduction.strict.stretches()
        self.tops = np.full(len(self.stretches) - 1, UNLIMITED)
        self.top = UNLIMITED
        self.offsets = np.full(len(reduction.rows), NONE)
        self.engine = ""
        self.checkpoint = _Checkpoint(run)
        self.descents: dict[int, Descent] = {}
        """By stretch: the search, kept so that it can go on where it stopped."""

    @property
    def goal(self) -> int:
        return max(self.bound, self.enough)

    @property
    def is_done(self) -> bool:
        return self.top < UNLIMITED and (self.top <= self.goal or self.bound > self.capacity)

    def start(self) -> None:
        """Make a first plan, whatever the budget."""
        if np.count_nonzero(self.hints != NONE):
            self.offer(from_hints(self.reduction.exact[0], self.hints).offsets, "hints")
        for engine, lanes in self.greedy_engines.items():
            if self.top == UNLIMITED:
                self.offer(next(lanes[0]).offsets, engine)

    def offer(self, offsets: Ints, engine: str) -> None:
        if self.run.wary and not self._is_valid(offsets):
            return
        tops = np.maximum.reduceat(offsets + self.reduction.strict.reach, self.stretches[:-1])
        np.copyto(self.offsets, offsets, where=np.repeat(tops < self.tops, np.diff(self.stretches)))
        self.tops = np.minimum(tops, self.tops)
        self._note_top(engine)

    def offer_stretch(self, stretch: int, offsets: Ints, engine: str) -> None:
        """Like `offer`, for the buffers of one stretch."""
        members = slice(*self.stretches[stretch : stretch + 2])
        top = (offsets + self.reduction.strict.reach[members]).max()
        if self.run.wary:
            self.offer(np.r_[self.offsets[: members.start], offsets, self.offsets[members.stop :]], engine)
        elif top < self.tops[stretch]:
            self.offsets[members], self.tops[stretch] = offsets, top
            self._note_top(engine)

    def raise_bound(self, top: int) -> None:
        """Record a proof that no plan is lower than `top`. The plan in hand outranks a proof against it."""
        if top > self.top:
            warn_of_own_fault(f"a false bound on pool {self.reduction.pool.name!r}.")
        elif top > self.bound:
            self.bound = self.reduction.highest_equal(top)

    @cached_property
    def greedy_engines(self) -> dict[str, list[Iterator[Placed]]]:
        """By name: endless plans for each lane. The skyline sees only hulls, and needs a timeline."""
        engines = {"skyline": _skyline_lane} if self.reduction.problem.timeline else {}
        return {
            name: [
                runs(self.reduction, self.bound, self.run.seed, lane, self.checkpoint)
                for lane in range(self.run.lanes)
            ]
            for name, runs in (engines | {"first_fit": _first_fit_lane}).items()
        }

    def report(self, stage: str) -> None:
        if self.run.progress:
            self.run.report(stage, self.reduction.pool_size(self.top), self.reduction.pool_size(self.bound))

    def _note_top(self, engine: str) -> None:
        if (top := int(self.tops.max())) < self.top:
            self.top, self.engine, self.checkpoint.has_plan = top, engine, True
            if self.reduction.highest_equal(top) < self.bound and self._is_valid(self.offsets):
                warn_of_own_fault(f"a false bound on pool {self.reduction.pool.name!r}.")
                self.bound = 0

    def _is_valid(self, offsets: Ints) -> bool:
        reduction = self.reduction
        alone = without_capacities(only_rows(reduction.problem, reduction.rows))
        pool_index = np.full(len(alone), reduction.pool_index)
        try:
            verify(alone, Plan.from_offsets(alone, offsets * reduction.unit, pool_index))
        except InvalidPlan:
            return False
        return True
