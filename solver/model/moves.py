"""Defines `MovePlan`, the answer to a problem whose buffers may leave their pool and come back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from memplan.solver.model.errors import Refused
from memplan.solver.model.plan import Status
from memplan.solver.model.problem import Problem

MoveKind = Literal["store", "load", "read", "write"]

MOVE_KINDS: tuple[MoveKind, ...] = ("store", "load", "read", "write")
"""The moves of one step happen in this order."""


class Segment(NamedTuple):
    """A buffer holds its bytes at `offset` in `pool` during the steps `[start, stop)`.

    A segment that is open at one end has the least or the greatest 64-bit integer there.
    """

    buffer: str
    start: int
    stop: int
    pool: str
    offset: int


class Move(NamedTuple):
    """A `store` or `load` copies a buffer between `pool` and `backing`, just before `step` runs.

    A `read` or `write` is the operator's own direct access to `backing`, so it has no `offset`.
    """

    step: int
    kind: MoveKind
    buffer: str
    size: int
    pool: str
    offset: int | None
    backing: str
    backing_offset: int


@dataclass(frozen=True, eq=False, repr=False)
class MovePlan:
    """A plan with moves says where each buffer is at each step, and which transfers that takes."""

    problem: Problem
    segments: tuple[Segment, ...]
    """These are each buffer's stays in its pool, and its one place in the backing pool if it needs any."""
    moves: tuple[Move, ...]
    """These follow from the segments, and are in the order in which they must happen."""
    pool_sizes: Mapping[str, int]
    traffic: int
    """This is the sum of the moves' sizes."""
    traffic_bound: int = 0
    """It is proved that no plan has less traffic than this."""
    status: Status = "feasible"
    """`optimal` means that the traffic is proved least. It says nothing about the pools' sizes."""
    engine: str = ""
    seconds: float = 0.0

    @property
    def peak(self) -> int:
        """The peak is the sum of the pools' sizes."""
        return sum(self.pool_sizes.values())

    @property
    def pool_alignments(self) -> dict[str, int]:
        """Each pool's base address must be a multiple of its number here."""
        problem, alignment = self.problem, self.problem.columns.alignment
        needed = {pool.name: {pool.alignment} for pool in problem.pools}
        for segment in self.segments:
            needed[segment.pool].add(alignment.item(problem.rows[segment.buffer]))
        return {name: math.lcm(*each) for name, each in needed.items()}

    def __repr__(self) -> str:
        return (
            f"<MovePlan: {self.status}, traffic {self.traffic:,} (bound {self.traffic_bound:,}), "
            f"{len(self.moves):,} moves>"
        )


def check_movable(problem: Problem) -> None:
    """Raise `Refused`, naming the rule, if the problem has one that a plan with moves cannot honour."""
    stated = {
        **{kind: rules for kind, rules in problem.rules.by_kind().items() if kind != "conflicts"},
        "gaps": problem.columns.gaps,
        "timeline=False": not problem.timeline,
    }
    if refused := [rule for rule, is_stated in stated.items() if is_stated]:
        raise Refused(
            f"A plan with moves cannot honour {', '.join(refused)}. Leave that out, or drop the `backing`."
        )
    backed = [pool.backing is not None for pool in problem.pools]
    for row in np.flatnonzero(problem.candidates[:, backed].sum(axis=1) > 1).tolist():
        if row in problem.columns.usage:
            raise Refused(
                f"Buffer {problem.names[row]!r} has uses, and a choice of backed pools. Name one in `pools`.",
                buffer=row,
            )
