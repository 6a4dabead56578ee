"""Defines what one call of `solve` may spend, and how it uses its threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from memplan.heuristics.clock import now
from memplan.solver.tuning import Tuning

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Result = TypeVar("Result")

WORK_PER_SECOND = 1_000_000_000
"""Kernels count their steps in units of work, of about a nanosecond each."""

STREAMS = 2
"""Searches run in this many streams, in lock step, so that the number of threads changes nothing."""


class _OutOfTimeError(Exception):
    pass


class Progress(NamedTuple):
    """A report from a running solve, with the best peak and its bound where the stage knows them."""

    stage: str
    seconds: float
    peak: int | None
    lower_bound: int | None


@dataclass
class Budget:
    """A budget is an amount of work, which is repeatable, or a deadline. Its parent spends what it does."""

    work: float = math.inf
    deadline: float = math.inf
    parent: Budget | None = None

    def spend(self, work: float) -> None:
        self.work -= work
        if self.parent:
            self.parent.spend(work)

    @property
    def seconds(self) -> float:
        return max(0.0, self.deadline - now())

    @property
    def is_spent(self) -> bool:
        return self.work <= 0 or not self.seconds or (self.parent is not None and self.parent.is_spent)

    def affords(self, work: float) -> bool:
        """Tells whether that much work is left, or the time that it would take."""
        return work <= min(self.work, self.seconds * WORK_PER_SECOND)

    def portion(self, fraction: float = 1, most: float = math.inf) -> Budget:
        """Returns a budget with that fraction of what is left, and no more than the work `most`."""
        return Budget(min(fraction * self.work, most), now() + fraction * self.seconds, self)


@dataclass
class SolveContext:
    """Carries the options, budget and threads of one call of `solve` to every engine."""

    budget: Budget
    tuning: Tuning
    minimize: bool = True
    seed: int = 0
    workers: int = 1
    progress: Callable[[Progress], None] | None = None
    started: float = field(default_factory=now)
    interrupted: bool = False
    verify_all: bool = False
    """Whether every candidate is verified, as opposed to only those that would be returned."""

    @property
    def is_repeatable(self) -> bool:
        return self.budget.deadline == math.inf

    @property
    def streams(self) -> int:
        return STREAMS if self.is_repeatable else max(STREAMS, self.workers)

    @cached_property
    def threads(self) -> ThreadPoolExecutor:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(max(1, self.workers - 1), "memplan")

    @cached_property
    def random(self) -> np.random.Generator:
        """Gives the random numbers of the stages that run on the calling thread."""
        return np.random.default_rng(self.seed)

    def side_by_side(self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        if self.workers == 1:
            return [job() for job in jobs]
        others = [self.threads.submit(job) for job in jobs[1:]]
        return [jobs[0](), *(future.result() for future in others)]

    def report(self, stage: str, peak: int | None = None, lower_bound: int | None = None) -> None:
        if self.progress:
            self.progress(Progress(stage, now() - self.started, peak, lower_bound))

    def checkpoint(self) -> None:
        """Leaves the nearest `interruptible` block if the time is up or Ctrl-C was pressed."""
        if self.interrupted or not self.budget.seconds:
            raise _OutOfTimeError

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Makes the first Ctrl-C end the budget, so that callers wind down with what they have."""
        try:
            yield
        except _OutOfTimeError:
            pass
        except KeyboardInterrupt:
            if self.interrupted:
                raise
            self.interrupted, self.budget.work = True, 0

    def close(self) -> None:
        if "threads" in vars(self):
            self.threads.shutdown(wait=False, cancel_futures=True)
