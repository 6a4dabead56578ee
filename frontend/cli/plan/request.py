"""Declares what `memplan plan` hands to an input's adapter, and what it gets back."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar, cast

import numpy as np

import memplan as mp
from memplan.cli.options import Memory, Outputs, Reading, Replanning, Rewriting, Search, given
from memplan.cli.problems import adjusted, checked_kind
from memplan.cli.terminal import showing_progress
from memplan.formats.csv.format import check_expressible
from memplan.heuristics.arrays import NONE
from memplan.inputs import Input, read_placements
from memplan.reports.subject import Subject, of_failure
from memplan.solver.model.errors import Infeasible, Interrupted, InvalidInput, Undecided
from memplan.solver.model.moves import MovePlan
from memplan.solver.model.plan import Placement, Plan
from memplan.solver.model.problem import Problem

AnyPlan = TypeVar("AnyPlan", bound=Plan | MovePlan)


@dataclass(frozen=True)
class Outcome:
    plan: Plan | MovePlan
    rows: Mapping[str, str] = field(default_factory=dict)
    """More lines for the summary, by label."""
    files: Mapping[Path, bytes | str] = field(default_factory=dict)
    """What to write for --emit, and for an output that only this adapter can make."""
    headline: Mapping[str, str] = field(default_factory=dict)
    """The summary begins with these lines."""
    subject: Callable[[], Subject] | None = None
    """This makes what --report tells, if that is more than the plan."""
    moves: MovePlan | None = None
    """These moves were written into the program that `plan` is for, and the summary is about them."""


@dataclass
class Request:
    """The command line of `memplan plan`, and what its solves have used and met so far."""

    input: Path
    outputs: Outputs
    memory: Memory
    method: str
    search: Search
    reading: Reading
    rewriting: Rewriting
    replanning: Replanning

    kind: Input = field(init=False)
    seconds: float = field(default=0.0, init=False)
    pins: int = field(default=0, init=False)  # This counts those that --replan frees, too.
    interrupted: bool = field(default=False, init=False)
    failure_subject: Callable[[Infeasible | Undecided], Subject] | None = field(default=None, init=False)
    """This makes what --report tells if the adapter ends with that error."""
    failure_files: Mapping[Path, bytes | str] = field(default_factory=dict, init=False)
    """These are written even if nothing fits."""

    def __post_init__(self) -> None:
        # The other outputs apply to every kind of input.
        outputs = [name for name in ("emit", "trade_off") if getattr(self.outputs, name)]
        self.kind = checked_kind(self.input, [*given(self.reading), *outputs, *given(self.rewriting)])

    @property
    def output_suffix(self) -> str | None:
        return self.outputs.output.suffix.lower() if self.outputs.output else None

    @cached_property
    def previous(self) -> Mapping[str, Placement] | None:
        return read_placements(self.replanning.previous) if self.replanning.previous else None

    def solve(self, problem: Problem) -> Plan:
        """Solve a problem without moves."""
        return self._solve_with(partial(mp.solve, previous=self.previous), problem)

    def solve_any(self, problem: Problem) -> Plan | MovePlan:
        """Solve a problem with moves or without."""
        if not problem.has_moves:
            return self.solve(problem)
        if self.replanning.previous:
            raise InvalidInput("--previous does not apply to a problem with a backed pool. Leave it out.")
        return self._solve_with(mp.solve_moves, problem)

    def _solve_with(self, solve: Callable[..., AnyPlan], problem: Problem) -> AnyPlan:
        """Solve as the command line says. All calls share one --time-limit.

        On Ctrl-C this returns the best plan so far, and later calls stop at their first.
        """
        self.pins = int(np.count_nonzero(problem.columns.offset != NONE))
        problem = adjusted(problem, self.kind, self.memory)
        if self.output_suffix == ".csv":
            check_expressible(problem)  # Before the search, not after it.
        options = self.search.solve_options() | self.replanning.solve_options()
        if self.interrupted:
            options["time_limit"] = 0
        elif self.search.time_limit and self.seconds:
            options["time_limit"] = max(self.search.time_limit - self.seconds, 0)
        if_it_fits = " if it fits" if any(pool.capacity is not None for pool in problem.pools) else ""
        began = time.perf_counter()
        try:
            with showing_progress(f"; Ctrl-C keeps it{if_it_fits}") as progress:
                return solve(problem, method=self.method, progress=progress, **options)
        except (Infeasible, Undecided):
            self.failure_subject = partial(of_failure, problem, solve=partial(solve, **options))
            raise
        except Interrupted as interruption:
            if interruption.plan is None:
                raise
            self.interrupted = True
            return cast(AnyPlan, interruption.plan)
        finally:
            self.seconds += time.perf_counter() - began
