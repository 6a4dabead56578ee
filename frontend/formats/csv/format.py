"""MiniMalloc's CSV: one pool, one row per buffer, and a plan as an `offset` column."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from memplan.formats.csv.columns import count_fields, find_fields, has_inclusive_heading
from memplan.formats.csv.table import Table, format_table, read_table
from memplan.formats.placements import in_problem_order
from memplan.heuristics.arrays import NONE, Ints
from memplan.solver.model.buffers import Columns, Gap
from memplan.solver.model.errors import MAX_STEP, MIN_STEP, InvalidInput, InvalidPlan
from memplan.solver.model.numbers import parse_integer, parse_size
from memplan.solver.model.plan import Placement, Plan
from memplan.solver.model.problem import Problem

Ends = Literal["inclusive", "exclusive"]

_TOTAL = re.compile(r"((?i:(grand )?totals?)|Sum|SUM):?")  # A plain `sum` is a likely name for a tensor.
_GAP = re.compile(r"(-?[\w.]+)-(-?[\w.]+)(?:@([\w.]+):([\w.]+))?")


class TableProblem(Problem):
    """A problem that remembers its CSV rows, so that they are written back as they came."""

    table: Table

    def __init__(self, problem: Problem, table: Table) -> None:
        super().__init__(problem.columns, problem.pools, step_names=problem.step_names)
        vars(self).update(table=table)

    def replace(self, **changes: Any) -> Problem:
        changed = super().replace(**changes)
        rows_still_hold = changes.keys() <= {"pools", "offset"}  # The offset column is always rewritten.
        return TableProblem(changed, self.table) if rows_still_hold else changed


def read_problem(path: Path, *, ends: Ends | None = None) -> Problem:
    return _problem_in(read_table(path, count_fields), ends)


def read_plan(path: Path, problem: Problem | None, *, ends: Ends | None = None) -> Plan:
    """The file's offsets as a plan for `problem`, or for the file's own rows."""
    table = read_table(path, count_fields)
    fields = find_fields(table, ["id", "offset"])
    names, offsets = table.columns[fields["id"]], table.columns[fields["offset"]]
    if problem is None:
        problem = _problem_in(table, ends).replace(offset=None)
    elif len(problem.pools) > 1:
        raise InvalidInput(f"{path}: CSV holds one pool, but the problem has several. Give a JSON plan.")
    if "" in offsets:
        name = names[offsets.index("")]
        raise InvalidPlan(f"Buffer {name!r} has no offset.", "complete", (name,))
    return Plan.from_offsets(problem, _integers(table, fields["offset"])[in_problem_order(names, problem)])


def read_placements(path: Path) -> dict[str, Placement]:
    """Read only the offset of each name in a plan. The file names no pool, so the pool is left blank."""
    table = read_table(path, count_fields)
    fields = find_fields(table, ["id", "offset"])
    rows = zip(table.columns[fields["id"]], _integers(table, fields["offset"], NONE).tolist(), strict=True)
    placements = {}
    for row, (name, offset) in enumerate(rows):
        if offset == NONE:
            continue
        if name in placements:
            raise table.error(f"the id {name!r} is repeated. Give each buffer one row.", row)
        if offset < 0:
            raise table.error(f"the offset of {name!r} is {offset}. Give 0 or more.", row)
        placements[name] = Placement("", offset)
    if table.lines and not placements:
        raise table.error("no row has an offset, so this is a problem, not a plan. Give the plan's file.")
    return placements


def format_problem(problem: Problem) -> str:
    check_expressible(problem)
    pool = problem.pools[0]
    if pool.capacity is not None or pool.alignment != 1:
        raise InvalidInput("CSV cannot express a pool's capacity or alignment. Write a .json file instead.")
    return _format_rows(problem, problem.columns.offset)


def format_plan(plan: Plan) -> str:
    check_expressible(plan.problem)
    return _format_rows(plan.problem, plan.offsets, is_plan=True)


def check_expressible(problem: Problem) -> None:
    """Refuse a problem whose rows, read back, would state other rules."""
    columns, pool = problem.columns, problem.pools[0]
    used = {
        "several pools": len(problem.pools) > 1,
        **problem.rules.by_kind(),
        "conflicts": problem.conflicts or not problem.timeline,
        "read_only": pool.read_only or columns.read_only.any(),
        "targets": pool.targets is not None and columns.targets,
        "a buffer with no pool to go to": not problem.candidates.any(axis=1).all(),
        "uses": columns.usage,
        "a pool's base": pool.base,
        "reserved ranges": pool.reserved,
    }
    if rules := [rule for rule, is_used in used.items() if is_used]:
        raise InvalidInput(
            f"CSV holds one plain pool and cannot express {', '.join(rules)}. Use JSON: write a .json file."
        )


def _problem_in(table: Table, ends: Ends | None) -> Problem:
    if ends not in (None, "inclusive", "exclusive"):
        raise InvalidInput(f"ends is {ends!r}. Give 'inclusive' or 'exclusive'.")
    fields = find_fields(table, ["id", "lower", "upper", "size"])
    inclusive = has_inclusive_heading(table) if ends is None else ends == "inclusive"
    names = table.columns[fields["id"]]
    if "" in names:
        raise table.error("the id is blank. Give every buffer a name.", names.index(""))
    start, stop = _lifetimes(table, fields, inclusive)
    size = _integers(table, fields["size"], parse=parse_size)
    if len(names) > 2 and _TOTAL.fullmatch(names[-1]) and size[-1] == size[:-1].sum():
        raise table.error(
            "this row sums the others, and is no buffer. Delete it, or rename it.", len(names) - 1
        )
    optional: dict[str, Any] = {
        field: _integers(table, fields[field], blank)
        for field, blank in [("alignment", 1), ("hint", NONE), ("offset", NONE)]
        if field in fields
    }
    if "offset" in fields:
        for row in np.flatnonzero(optional["offset"] == NONE).tolist():
            if table.columns[fields["offset"]][row]:
                raise table.error("the offset is -1. Give 0 or more, or leave it blank if it is free.", row)
    if "gaps" in fields:
        cells = enumerate(table.columns[fields["gaps"]])
        optional["gaps"] = {row: _gaps(table, row, cell, inclusive) for row, cell in cells if cell}
    if "group" in fields:
        optional["groups"] = table.columns[fields["group"]]
    if "step_name" in fields:
        # Where rows disagree about a step's name, the first one counts.
        named = zip(start[::-1].tolist(), table.columns[fields["step_name"]][::-1], strict=True)
        optional["step_names"] = {step: name for step, name in named if name}
    try:
        problem = Problem.from_arrays(start, stop, size, names=names, **optional)
    except InvalidInput as error:
        raise table.error(str(error), error.buffer) from error
    return TableProblem(problem, table)


def _lifetimes(table: Table, fields: dict[str, int], inclusive: bool) -> tuple[Ints, Ints]:
    start, end = _integers(table, fields["lower"]), _integers(table, fields["upper"])
    for row in np.flatnonzero(end < start if inclusive else end <= start).tolist():
        name = table.columns[fields["id"]][row]
        lower, upper = table.header[fields["lower"]], table.header[fields["upper"]]
        remedy = (
            "Check that the two are not swapped."
            if inclusive
            else "If your ends are inclusive, use --ends inclusive (in Python, ends='inclusive')."
        )
        raise table.error(
            f"buffer {name!r} is never live: {lower}={start[row]}, {upper}={end[row]}. {remedy}", row
        )
    if inclusive and MAX_STEP in end:
        raise table.error("the step after this inclusive end does not fit in 64 bits.", int(end.argmax()))
    return start, end + inclusive


def _integers(
    table: Table, column: int, blank: int | None = None, parse: Callable[[str], int] = parse_integer
) -> Ints:
    cells = table.columns[column]
    if blank is not None:
        cells = [cell or str(blank) for cell in cells]
    with suppress(ValueError, OverflowError):  # Nearly every column is plain digits.
        return np.fromiter(map(int, cells), np.int64, len(cells))
    numbers = dict.fromkeys(cells, 0)
    for cell in numbers:
        try:
            numbers[cell] = parse(cell)
        except ValueError as error:
            raise table.error(
                f"the {table.header[column]} {cell[:50]!r} {error}", cells.index(cell)
            ) from None
    return np.fromiter(map(numbers.__getitem__, cells), np.int64, len(cells))


def _gaps(table: Table, row: int, cell: str, inclusive: bool) -> list[Gap]:
    gaps = []
    for text in cell.split():
        match = _GAP.fullmatch(text)
        try:
            start, end, *keep = map(parse_integer, filter(None, match.groups() if match else ()))
        except ValueError:
            raise table.error(
                f"the gap {text[:50]!r} is malformed. Write gaps like 2-5 7-9@0:16, split by spaces.",
                row,
            ) from None
        gaps.append(Gap(start, end + inclusive, (keep[0], keep[1]) if keep else None))
    return gaps


def _format_rows(problem: Problem, offsets: Ints, *, is_plan: bool = False) -> str:
    if isinstance(problem, TableProblem):
        header, columns = list(problem.table.header), list(problem.table.columns)
        position = find_fields(problem.table, []).get("offset", len(header))
    else:
        cells = _cells(problem)
        header, columns, position = list(cells), list(cells.values()), len(cells)
    if is_plan or position < len(header) or (offsets != NONE).any():
        header[position : position + 1] = ["offset"]
        columns[position : position + 1] = [["" if at == NONE else str(at) for at in offsets.tolist()]]
    return format_table(header, columns)


def _cells(problem: Problem) -> dict[str, Sequence[str]]:
    columns = problem.columns
    if "" in columns.names:
        raise InvalidInput("CSV cannot express a buffer with an empty name. Write a .json file instead.")
    numbers = dict(zip(["lower", "upper"], _finite_lifetimes(columns), strict=True), size=columns.size)
    if (columns.alignment != 1).any():
        numbers["alignment"] = columns.alignment
    if (columns.hint != NONE).any():
        numbers["hint"] = columns.hint
    cells = {"id": columns.names, **{key: list(map(str, values.tolist())) for key, values in numbers.items()}}
    if columns.gaps:
        cells["gaps"] = [" ".join(map(_format_gap, columns.gaps.get(row, ()))) for row in range(len(columns))]
    if columns.groups:
        cells["group"] = [group or "" for group in columns.groups]
    if problem.step_names:
        cells["step_name"] = [problem.step_names.get(step, "") for step in numbers["lower"].tolist()]
    return cells


def _finite_lifetimes(columns: Columns) -> tuple[Ints, Ints]:
    """CSV has no word for "live throughout": such a buffer spans every step that the file mentions."""
    always = (columns.start == MIN_STEP) & (columns.stop == MAX_STEP)
    gap_steps = [step for gaps in columns.gaps.values() for gap in gaps for step in (gap.start, gap.stop)]
    steps = np.concatenate([columns.start[~always], columns.stop[~always], np.array(gap_steps, np.int64)])
    first, last = (int(steps.min()), int(steps.max())) if steps.size else (0, 1)
    if gap_steps:  # Outside all of its gaps, it still holds every byte.
        last = min(last + 1, MAX_STEP)
    return np.where(always, first, columns.start), np.where(always, last, columns.stop)


def _format_gap(gap: Gap) -> str:
    return f"{gap.start}-{gap.stop}" + (f"@{gap.keep[0]}:{gap.keep[1]}" if gap.keep else "")
