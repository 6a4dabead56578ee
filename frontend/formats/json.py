"""Reads and writes problems and plans as JSON, the format that can state every rule."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from memplan.common.typed_json import JsonFile, block, encode
from memplan.formats.placements import entries, in_problem_order
from memplan.solver.model.buffers import Buffer
from memplan.solver.model.errors import MAX_STEP, MIN_STEP, InvalidInput, InvalidPlan
from memplan.solver.model.plan import Placement, Plan, Status
from memplan.solver.model.pools import Pool
from memplan.solver.model.problem import Problem
from memplan.solver.model.rules import Rules

VERSION = 1

NUMERIC_KEYS = {
    *("version", "size", "start", "stop", "alignment", "offset", "weight", "hint", "keep", "lead"),
    *("capacity", "base", "reserved", "cost", "cost_bound", "peak", "lower_bound"),
    *("uses", "writes", "prefetch", "step", "backing_offset", "traffic", "traffic_bound"),
}


_ProblemFile = msgspec.defstruct(
    "_ProblemFile",
    [
        ("version", int),
        ("buffers", list[Buffer]),
        ("pools", list[Pool], []),
        *((kind.name, kind.type, ()) for kind in msgspec.structs.fields(Rules)),
        ("timeline", bool, True),
        ("step_names", dict[int, str] | list[str], {}),
    ],
    forbid_unknown_fields=True,
)


class _Entry(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    pool: str
    offset: Annotated[int, msgspec.Meta(ge=MIN_STEP, le=MAX_STEP)]


class _PlanFile(msgspec.Struct, forbid_unknown_fields=True):
    """Another tool's plan may leave out everything that follows from `buffers`."""

    version: int
    # The file has an object here, but hashing a million names again would cost more than parsing.
    buffers: list[_Entry]
    status: Status = "feasible"
    cost: int | None = None
    cost_bound: int = 0
    peak: int | None = None
    lower_bound: int = 0
    pools: dict[str, int] | None = None


def read_problem(path: Path) -> Problem:
    file = open_file(path, is_plan=False)
    fields = msgspec.structs.asdict(file.convert(_ProblemFile, NUMERIC_KEYS))
    del fields["version"]
    try:
        return Problem(**fields)
    except InvalidInput as error:
        if error.place is None:
            raise InvalidInput(f"{path}: {error}") from error
        raise file.error(str(error), error.place, buffer=error.buffer) from error


def read_plan(path: Path, problem: Problem) -> Plan:
    """Read a plan with the sizes, cost and bounds that the file states, for `verify` to check."""
    names, stated = _read_stated(path)
    listed, known_views = stated.buffers, problem.resolved_rules.views
    views = {name: entry for name, entry in zip(names, listed, strict=True) if name in known_views}
    if views:
        listed = [entry for name, entry in zip(names, listed, strict=True) if name not in views]
        names = [name for name in names if name not in views]
    placed = _placed(problem, names, listed)
    sizes = placed.pool_sizes
    if stated.pools is not None:
        # Pools go in the problem's order, and one that is left out is stated to be empty.
        sizes = dict.fromkeys(sizes, 0) | stated.pools
    if stated.peak not in (None, total := sum(sizes.values())):
        raise InvalidPlan(
            f"The pools add up to {total:,} bytes, not the stated peak of {stated.peak:,}.", "size"
        )
    return dataclasses.replace(
        placed,
        pool_sizes=sizes,
        cost=placed.cost if stated.cost is None else stated.cost,
        status=stated.status,
        cost_bound=stated.cost_bound,
        lower_bound=stated.lower_bound,
        view_claims={name: Placement(entry.pool, entry.offset) for name, entry in views.items()},
    )


def read_placements(path: Path) -> dict[str, Placement]:
    """Read where a plan puts each name, for an input whose problem depends on that."""
    names, stated = _read_stated(path)
    return {name: Placement(e.pool, e.offset) for name, e in zip(names, stated.buffers, strict=True)}


def _read_stated(path: Path) -> tuple[list[str], _PlanFile]:
    file, names = open_file(path, is_plan=True), []
    if isinstance(file.data, dict) and isinstance(named := file.data.get("buffers"), dict):
        names, file.data["buffers"] = list(named), list(named.values())
    return names, file.convert(_PlanFile, NUMERIC_KEYS)


def format_problem(problem: Problem) -> str:
    members = {"version": encode(VERSION)}
    if not problem.timeline:
        members["timeline"] = encode(False)
    for key in "pools", "buffers", *problem.rules.by_kind():
        if (elements := getattr(problem, key)) or key == "buffers":
            members[key] = block((msgspec.json.format(encode(e), indent=0) for e in elements), "[]")
    if named := problem.step_names.items():
        members["step_names"] = block((f'"{step}": {encode(name)}' for step, name in named), "{}")
    return document(members)


def format_plan(plan: Plan) -> str:
    members = {"version": encode(VERSION)}
    members |= {
        key: encode(getattr(plan, key)) for key in ("status", "cost", "cost_bound", "peak", "lower_bound")
    }
    members["pools"] = block((f"{encode(name)}: {size}" for name, size in plan.pool_sizes.items()), "{}")
    pools = {name: encode(name) for name in plan.pool_sizes}
    members["buffers"] = block(
        (f'{encode(name)}: {{"pool": {pools[pool]}, "offset": {at}}}' for name, pool, at, _ in entries(plan)),
        "{}",
    )
    return document(members)


def document(members: Mapping[str, str]) -> str:
    return block((f'"{key}": {value}' for key, value in members.items()), "{}", indent="") + "\n"


def open_file(path: Path, *, is_plan: bool) -> JsonFile:
    """Parse the file, and refuse one of another version, or a problem and a plan that were mixed up."""
    file = JsonFile(path)
    if not isinstance(file.data, dict):
        return file
    version = file.data.get("version", VERSION)
    if version not in (VERSION, str(VERSION)):
        raise file.error(
            f"the file has version {version!r}, and this memplan reads version {VERSION}. "
            "Correct it, or upgrade memplan.",
            ["version"],
        )
    if is_plan and isinstance(file.data.get("buffers"), list):
        raise InvalidInput(f"{path}: this is a problem, not a plan. Give the file that planning it wrote.")
    has_places = "segments" in file.data or (
        "status" in file.data and isinstance(file.data.get("buffers"), dict)
    )
    if not is_plan and has_places:
        raise InvalidInput(f"{path}: this is a plan, not a problem. Give the file that it was planned from.")
    return file


def _placed(problem: Problem, names: Sequence[str], listed: Sequence[_Entry]) -> Plan:
    order = in_problem_order(names, problem)
    index = {pool.name: position for position, pool in enumerate(problem.pools)}
    for name, entry in zip(names, listed, strict=True):
        if entry.pool not in index:
            raise InvalidPlan(f"Buffer {name!r} is in the unknown pool {entry.pool!r}.", "pool", (name,))
    offsets = np.array([entry.offset for entry in listed], np.int64)
    pools = np.array([index[entry.pool] for entry in listed], np.int64)
    return Plan.from_offsets(problem, offsets[order], pools[order])
