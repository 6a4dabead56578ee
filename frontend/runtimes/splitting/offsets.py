"""Finds offsets for rigid blocks: first fit gives a layout, and CP-SAT lowers its top.

Each block meets only the few others of its stripe, so CP-SAT often finds the optimum in milliseconds.
Its verdicts only end the search. They never become a claim about the plan.
"""

from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import Ints
from memplan.heuristics.packing import Separations

_CONFLICTS_PER_WORK = 40_000  # CP-SAT can crawl through conflicts while its deterministic clock barely moves.
_WORK_PER_SEPARATION = 3e-6  # This is for stating the model, which that clock does not count.


class Lowered(NamedTuple):
    offsets: Ints | None
    """These keep every separation below the top that was asked for, if any were found."""
    is_exhausted: bool
    """More work would find nothing lower."""
    work: float


def dropped(separations: Separations, places: Ints | None = None) -> Ints:
    """Drop each block into the lowest gap that the others leave. With no `places`, it is first fit."""
    begin, partner, below, above = (column.tolist() for column in separations)
    offsets: dict[int, int] = {} if places is None else dict(enumerate(places.tolist()))
    for block in range(len(begin) - 1):
        entries = (entry for entry in range(begin[block], begin[block + 1]) if partner[entry] in offsets)
        level = 0
        for lo, hi in sorted(
            (offsets[partner[e]] + below[e], offsets[partner[e]] + above[e]) for e in entries
        ):
            level = hi if lo < level < hi else level
        offsets[block] = level
    return np.array(list(offsets.values()), np.int64)


def lower(sizes: Ints, separations: Separations, near: Ints, top: int, work: float) -> Lowered:
    """Look for the lowest layout within `top`, starting from the one that is `near`.

    `work` is CP-SAT's deterministic time, so the result does not depend on the machine or its load.
    """
    from ortools.sat.python import cp_model

    model, pairs, hints = cp_model.CpModel(), separations.pairs().tolist(), near.tolist()
    height = model.new_int_var(0, top, "")
    model.add_hint(height, min(top, int((near + sizes).max())))
    offsets = [model.new_int_var(0, top, "") for _ in sizes]
    for offset, size, hint in zip(offsets, sizes.tolist(), hints, strict=True):
        model.add(offset + size <= height)
        model.add_hint(offset, min(hint, top))
    for block, partner, below, above in pairs:
        is_below, distance = model.new_bool_var(""), offsets[block] - offsets[partner]
        model.add(distance <= below).only_enforce_if(is_below)
        model.add(distance >= above).only_enforce_if(~is_below)
        model.add_hint(is_below, hints[block] - hints[partner] <= below)
    model.minimize(height)

    solver = cp_model.CpSolver()
    parameters = solver.parameters
    parameters.num_workers, parameters.catch_sigint_signal = 1, False
    parameters.max_deterministic_time = work
    parameters.max_number_of_conflicts = int(work * _CONFLICTS_PER_WORK) + 1
    # Presolve, probing and the linear relaxation would use up so short a search.
    parameters.cp_model_presolve = False
    parameters.cp_model_probing_level = parameters.linearization_level = parameters.symmetry_level = 0
    status = solver.solve(model)
    is_solved = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    # CP-SAT leaves blocks floating away from the peak, where a runtime may want to put scratch on top.
    return Lowered(
        dropped(separations, np.array(list(map(solver.value, offsets)))) if is_solved else None,
        status in (cp_model.OPTIMAL, cp_model.INFEASIBLE),
        solver.deterministic_time + len(pairs) * _WORK_PER_SEPARATION,
    )
