"""What `memplan plan` hands to the module for its kind of input, and what it gets back."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import memplan as mp
from memplan.cli.inputs import adjusted
from memplan.cli.options import Memory, Reading, Search
from memplan.cli.terminal import showing_progress
from memplan.formats.csv.format import check_expressible
from memplan.heuristics.arrays import NONE
from memplan.solver.model.errors import Interrupted
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    rows: Mapping[str, str] = field(default_factory=dict)
    """More lines for the summary, by label."""
    files: Mapping[Path, bytes | str] = field(default_factory=dict)
    """What to write for --emit, and for an output that only this kind can make."""


@dataclass(kw_only=True)
class Request:
    """The command line of `memplan plan`, and what its solves have used and met so far."""

    input: Path
    output: Path | None
    plot: Path | None
    header: Path | None
    emit: Path | None
    explain: bool
    memory: Memory
    method: str
    search: Search
    reading: Reading
    reorder: bool
    reuse_io: bool
    verify: bool

    seconds: float = field(default=0.0, init=False)
    dropped_pins: int = field(default=0, init=False)
    interrupted: bool = field(default=False, init=False)

    @property
    def alignment(self) -> int | None:
        return self.memory.pool_alignment

    @property
    def dims(self) -> dict[str, int]:
        return self.reading.dims

    @property
    def kernels(self) -> str | None:
        return self.reading.kernels

    @property
    def particular_flags(self) -> list[str]:
        """The options given that apply to some kinds of input only."""
        flags = {
            "--emit": self.emit,
            "--no-reorder": not self.reorder,
            "--reuse-io": self.reuse_io,
            "--verify": self.verify,
        }
        return [*self.reading.given, *(flag for flag, given in flags.items() if given)]

    def solve(self, problem: Problem) -> Plan:
        """Solve as the command line says. All calls share one --time-limit.

        On Ctrl-C this returns the best plan so far, and later calls stop at their first.
        """
        if self.memory.replan:
            self.dropped_pins = count_pins(problem)
        problem = adjusted(problem, self.memory)
        if self.output and self.output.suffix.lower() == ".csv":
            check_expressible(problem)  # Before the search, not after it.
        options = self.search.solve_options()
        if self.interrupted:
            options["time_limit"] = 0
        elif self.search.time_limit and self.seconds:
            options["time_limit"] = max(self.search.time_limit - self.seconds, 0)
        if_it_fits = " if it fits" if any(pool.capacity is not None for pool in problem.pools) else ""
        began = time.perf_counter()
        try:
            with showing_progress(f"; Ctrl-C keeps it{if_it_fits}") as progress:
                return mp.solve(problem, method=self.method, progress=progress, **options)
        except Interrupted as interruption:
            if interruption.plan is None:
                raise
            self.interrupted = True
            return interruption.plan
        finally:
            self.seconds += time.perf_counter() - began


def count_pins(problem: Problem) -> int:
    return int(np.count_nonzero(problem.columns.offset != NONE))
