"""Smaller or looser versions of a problem."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec

from memplan.heuristics.arrays import Ints
from memplan.solver.columns import make_columns
from memplan.solver.problem import Problem

Value = TypeVar("Value")


def only_rows(problem: Problem, rows: Ints) -> Problem:
    """The problem of these buffers alone, with their views and the rules among them."""
    columns, listed = problem.columns, rows.tolist()

    def renumbered(by_row: dict[int, Sequence[Value]]) -> dict[int, Sequence[Value]]:
        return {new: by_row[row] for new, row in enumerate(listed) if row in by_row} if by_row else {}

    arrays = "start", "stop", "size", "alignment", "offset", "hint", "weight", "read_only"
    kept = make_columns(
        **{key: getattr(columns, key)[rows] for key in arrays},
        names=[columns.name(row) for row in listed],
        gaps=renumbered(dict(columns.gaps)),
        pools=renumbered(dict(columns.pools)),
        targets=renumbered(dict(columns.targets)),
    )
    owners = set(listed)
    names = {*kept.names, *(name for name, view in problem.links.views.items() if view.owner in owners)}
    return problem.replace(
        buffers=kept,
        views=[view for view in problem.views if view.name in names],
        conflicts=[pair for pair in problem.conflicts if names.issuperset(pair)],
        in_place=[rule for rule in problem.in_place if {rule.output, rule.input} <= names],
        overlaps=[rule for rule in problem.overlaps if {rule.output, rule.input} <= names],
    )


def with_capacities(problem: Problem, capacities: Mapping[str, int | None]) -> Problem:
    """The problem with other capacities for the pools that are named."""
    pools = (msgspec.structs.replace(p, capacity=capacities.get(p.name, p.capacity)) for p in problem.pools)
    return problem.replace(pools=pools)


def without_capacities(problem: Problem) -> Problem:
    return with_capacities(problem, {pool.name: None for pool in problem.pools})
