"""Lists every way to put a buffer in a pool, as the arrays that the ejection search works on.

An option is one buffer in one pool. The pools' packings are joined one after another in time, so options in
different pools never meet, and each pool keeps its own unit and rules.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import Ints
from memplan.heuristics.intervals import group_starts
from memplan.heuristics.packing import Packing, Separations, Shapes
from memplan.solver.reduction.pool import Reduction

OPTION, FIRST, LO, HI = range(4)  # These are the columns of `Options.boxes`.


class Options(NamedTuple):
    """These tables do not change during a search. Pools are numbered by position in the list given."""

    packing: Packing  # Its buffers are the options.
    row: Ints  # by option: its buffer's row in the problem
    pool: Ints  # by option
    latest: Ints  # by option: its highest offset
    reserved_begin: Ints  # by pool: its first range in `packing.reserved`; a last value ends the table
    by_row: Ints  # the options, in order of row
    row_begin: Ints  # by row: its first entry in `by_row`; a last value ends the table
    boxes: Ints  # all the boxes, in order of first section
    rank: Ints  # by box of `packing.shapes`: its place in `boxes`


class Prices(NamedTuple):
    """The search lowers the sum of these prices, which are whole numbers."""

    of_option: Ints
    outside: Ints  # by row: the price of taking no option
    least: Ints  # by row: the lowest price that it could have
    regret: Ints  # by option: what its buffer would probably lose if it were ejected
    home: Ints  # by option: the offset at which it is wanted, or NONE
    of_moving: int  # This is added for an option that is not at its home.


def list_options(reductions: Sequence[Reduction], tops: Sequence[int]) -> Options:
    """Returns the options of these pools, each of which may be filled up to its top, in its own unit."""
    packings = [reduction.with_handovers.packing for reduction in reductions]
    packing = _one_after_another(packings)
    row = np.concatenate([reduction.rows for reduction in reductions])
    pool = np.repeat(np.arange(len(packings)), [len(each.size) for each in packings])
    by_row, shapes = row.argsort(kind="stable"), packing.shapes
    by_first = shapes.first.argsort(kind="stable")
    return Options(
        packing=packing,
        row=row,
        pool=pool,
        latest=np.array(tops)[pool] - packing.size,
        reserved_begin=np.cumsum([0, *(len(each.reserved) for each in packings)]),
        by_row=by_row,
        row_begin=group_starts(row[by_row], len(reductions[0].problem)),
        boxes=np.column_stack([shapes.owners(), shapes.first, shapes.lo, shapes.hi])[by_first],
        rank=by_first.argsort(),
    )


def most_obstacles(options: Options) -> int:
    """Returns a limit on how many boxes, separations and reserved ranges can be in one option's way."""
    packing, shapes = options.packing, options.packing.shapes
    meeting = group_starts(options.boxes[:, FIRST], packing.sections)[shapes.stop]
    meeting -= np.bincount(shapes.stop, minlength=packing.sections + 1).cumsum()[shapes.first]
    counts = np.diff(packing.separations.begin) + len(packing.reserved)
    np.add.at(counts, shapes.owners(), meeting)
    return int(counts.max())


def _one_after_another(packings: Sequence[Packing]) -> Packing:
    sections = np.cumsum([0, *(each.sections for each in packings)])
    buffers = np.cumsum([0, *(len(each.size) for each in packings)])
    shapes, separations = [each.shapes for each in packings], [each.separations for each in packings]

    def joined(tables: Sequence[tuple[object, ...]], column: str, shifts: Ints | None = None) -> Ints:
        columns = [getattr(table, column) for table in tables]
        return np.concatenate(columns if shifts is None else list(map(np.add, columns, shifts)))

    def begins(tables: Sequence[Shapes | Separations]) -> Ints:
        return np.concatenate([[0], *(np.diff(table.begin) for table in tables)]).cumsum()

    return Packing(
        first=joined(packings, "first", sections),
        stop=joined(packings, "stop", sections),
        padded_size=joined(packings, "padded_size"),
        size=joined(packings, "size"),
        alignment=joined(packings, "alignment"),
        phase=joined(packings, "phase"),
        pin=joined(packings, "pin"),
        reserved=joined(packings, "reserved"),
        sections=int(sections[-1]),
        shapes=Shapes(
            begins(shapes),
            *(joined(shapes, column, sections) for column in ("first", "stop")),
            *(joined(shapes, column) for column in ("lo", "hi")),
        ),
        separations=Separations(
            begins(separations),
            joined(separations, "partner", buffers),
            *(joined(separations, column) for column in ("below", "above")),
        ),
    )
