"""Defines `Subject`, which is all that a report tells, and makes one for a plan or for a failure."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from memplan.common.text import counted
from memplan.reports.summary import proof_rows, size_rows
from memplan.solver.model.errors import Infeasible, Overload, Undecided
from memplan.solver.model.labels import GROUPS_SHOWN
from memplan.solver.model.moves import MovePlan
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.solver.model.units import short_bytes

if TYPE_CHECKING:
    from memplan.traces import Recording


class Tile(NamedTuple):
    """A tile is one of the few figures at the top of a report."""

    label: str
    value: str
    detail: str = ""
    tone: Literal["", "good", "bad"] = ""


class Level(NamedTuple):
    """A level is a line across a pool's map."""

    label: str
    offset: int
    kind: Literal["size", "bound", "capacity", "other"] = "other"


class Region(NamedTuple):
    """A region is a labelled range, of offsets or of steps, that is shaded on a pool's map."""

    label: str
    lo: int
    hi: int


@dataclass(frozen=True)
class Layout:
    """A layout is a plan to draw, with what else its maps show."""

    plan: Plan
    caption: str = ""
    remark: str = ""
    """This follows the caption."""
    levels: Mapping[str, Sequence[Level]] = field(default_factory=dict)
    """By pool, these come on top of its size, bound and capacity."""
    bands: Sequence[Region] = ()
    """These offsets, above an arena's head, are taken by something that is not planned."""
    spans: Sequence[Region] = ()
    """These steps are singled out."""
    with_moves: MovePlan | None = None
    """If this is given, the buffers of `plan` are its segments."""


@dataclass(frozen=True)
class Subject:
    tiles: Sequence[Tile]
    layouts: Sequence[Layout]
    """The last one is the answer, and one before it is there for comparison."""
    notice: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)


def bytes_tile(label: str, count: int, remark: str = "") -> Tile:
    return Tile(label, short_bytes(count), f"{count:,} bytes" + (f", {remark}" if remark else ""))


def status_tile(status: str, gap: str) -> Tile:
    return Tile("Status", status, "proved", "good") if status == "optimal" else Tile("Status", status, gap)


def failure_tile(error: Infeasible | Undecided) -> Tile:
    if isinstance(error, Infeasible):
        return Tile("Status", "does not fit", "proved", "bad")
    return Tile("Status", "undecided", "no fit was found, but one may exist", "bad")


def capacity_tiles(problem: Problem, sizes: Mapping[str, int]) -> list[Tile]:
    return [
        bytes_tile(
            f"Capacity of {pool.name}" if len(problem.pools) > 1 else "Capacity",
            pool.capacity,
            f"{100 * sizes[pool.name] // pool.capacity}% full" if sizes and pool.capacity else "",
        )
        for pool in problem.pools
        if pool.capacity is not None
    ]


def layout_of(plan: Plan | MovePlan) -> Layout:
    """A layout has one place for each buffer, so each segment of a plan with moves becomes a buffer."""
    if isinstance(plan, Plan):
        return Layout(plan)
    from memplan.solver.moves.places import as_plan

    placed = as_plan(plan)
    if not plan.problem.columns.groups:
        placed = replace(placed, problem=placed.problem.replace(groups=_segment_groups(plan)))
    return Layout(placed, with_moves=plan)


def _segment_groups(plan: MovePlan) -> list[str]:
    """Group the segments by buffer or, if there are too many, by how often their buffer moves."""
    if len(plan.problem) <= GROUPS_SHOWN:
        return [segment.buffer for segment in plan.segments]
    counts = Counter(move.buffer for move in plan.moves)
    groups = "never moved", "moved once", "moved twice", "moved three times or more"
    return [groups[min(counts[segment.buffer], len(groups) - 1)] for segment in plan.segments]


def of_plan(plan: Plan | MovePlan) -> Subject:
    if isinstance(plan, MovePlan):
        return _of_moves(plan)
    tiles = [bytes_tile("Size of all pools" if len(plan.pool_sizes) > 1 else "Size", plan.peak)]
    proof = proof_rows(plan)
    if proof:
        tiles.append(bytes_tile("Lower bound", plan.lower_bound))
    tiles += capacity_tiles(plan.problem, plan.pool_sizes)
    if plan.cost:
        tiles.append(Tile("Cost", f"{plan.cost:,}", f"lower bound {plan.cost_bound:,}"))
    if proof:
        tiles.append(status_tile(plan.status, f"{proof['Gap']} over the bound"))
    return Subject(tiles, [Layout(plan)], facts=size_rows(plan) | proof)


def _of_moves(plan: MovePlan) -> Subject:
    proof = proof_rows(plan)
    tiles = [
        bytes_tile("Traffic", plan.traffic, counted(len(plan.moves), "move")),
        bytes_tile("Lower bound of the traffic", plan.traffic_bound),
        *capacity_tiles(plan.problem, plan.pool_sizes),
        status_tile(plan.status, f"{proof['Gap']} over the bound"),
    ]
    return Subject(tiles, [layout_of(plan)], facts=size_rows(plan) | proof)


def of_recording(recording: "Recording", plan: Plan) -> Subject:
    subject, reserved = of_plan(plan), recording.reserved
    tiles = [bytes_tile("A static plan needs", plan.peak), *subject.tiles[1:]]
    if reserved:
        tiles.insert(0, bytes_tile("PyTorch reserved", sum(reserved.values())))
    levels = {device: [Level("PyTorch reserved", size)] for device, size in reserved.items()}
    return Subject(
        tiles, [Layout(plan, levels=levels)], recording.NOTE, {**subject.facts, **recording.rows(plan)}
    )


def of_failure(
    problem: Problem, error: Infeasible | Undecided, solve: Callable[[Problem], Plan | MovePlan]
) -> Subject:
    """Describe a problem that has no plan. If more capacity would help, `solve` finds the plan to draw."""
    why = error.explanation if isinstance(error, Infeasible) else None
    tiles = [failure_tile(error)]
    if isinstance(why, Overload):
        tiles += [bytes_tile("Needed", why.needed), bytes_tile("Over by", why.over)._replace(tone="bad")]
    tiles += capacity_tiles(problem, {})
    nearest: Plan | MovePlan | None = error.nearest if isinstance(error, Undecided) else None
    if why and why.sufficient:
        with suppress(Infeasible):
            try:
                nearest = solve(problem.with_capacities(why.sufficient))
            except Undecided as undecided:
                nearest = undecided.nearest
    if nearest is None:
        return Subject(tiles, [], str(error))
    # This plan breaks the capacities, which is the very thing to show. It never leaves the report.
    layout = layout_of(nearest)
    stated = layout.plan.problem.with_capacities({pool.name: pool.capacity for pool in problem.pools})
    return Subject(
        tiles, [replace(layout, plan=replace(layout.plan, problem=stated, lower_bound=0))], str(error)
    )
