"""Reads and writes a plan with moves as JSON."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec

from memplan.common.typed_json import block, encode
from memplan.formats.json import NUMERIC_KEYS, VERSION, document, open_file
from memplan.solver.model.errors import MAX_STEP, MIN_STEP, InvalidInput
from memplan.solver.model.moves import Move, MoveKind, MovePlan, Segment
from memplan.solver.model.plan import Status
from memplan.solver.model.problem import Problem

_Number = Annotated[int, msgspec.Meta(ge=MIN_STEP, le=MAX_STEP)]


class _Segment(msgspec.Struct, forbid_unknown_fields=True, kw_only=True, gc=False):
    buffer: str
    start: _Number = MIN_STEP
    stop: _Number = MAX_STEP
    pool: str
    offset: _Number


class _Move(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    step: int
    kind: MoveKind
    buffer: str
    size: int
    pool: str
    offset: int | None
    backing: str
    backing_offset: int


class _PlanFile(msgspec.Struct, forbid_unknown_fields=True):
    """Another tool's plan may leave out everything that follows from `segments`."""

    version: int
    segments: list[_Segment]
    status: Status = "feasible"
    traffic: int | None = None
    traffic_bound: int = 0
    pools: dict[str, int] | None = None
    moves: list[_Move] | None = None


def read_plan(path: Path, problem: Problem) -> MovePlan:
    """Read a plan with the moves, sizes and bound that the file states, for `verify` to check."""
    from memplan.solver.verifier.moves import plan_from_segments

    file = open_file(path, is_plan=True)
    if isinstance(file.data, dict) and "buffers" in file.data:
        raise InvalidInput(
            f"{path}: this plan has no segments, but the problem has a backed pool. Plan it again."
        )
    stated = file.convert(_PlanFile, NUMERIC_KEYS)
    plan = plan_from_segments(problem, (Segment(*msgspec.structs.astuple(each)) for each in stated.segments))
    if stated.moves is not None:
        plan = replace(plan, moves=tuple(Move(*msgspec.structs.astuple(each)) for each in stated.moves))
    if stated.pools is not None:
        plan = replace(plan, pool_sizes=dict.fromkeys(plan.pool_sizes, 0) | stated.pools)
    traffic = plan.traffic if stated.traffic is None else stated.traffic
    return replace(plan, traffic=traffic, traffic_bound=stated.traffic_bound, status=stated.status)


def format_plan(plan: MovePlan) -> str:
    """Write one segment or move on each line. A segment's open end is left out."""
    members = {"version": encode(VERSION)}
    members |= {key: encode(getattr(plan, key)) for key in ("status", "traffic", "traffic_bound")}
    members["pools"] = block((f"{encode(name)}: {size}" for name, size in plan.pool_sizes.items()), "{}")
    members["segments"] = block((_line(_segment(segment)) for segment in plan.segments), "[]")
    members["moves"] = block((_line(move._asdict()) for move in plan.moves), "[]")
    return document(members)


def _segment(segment: Segment) -> dict[str, object]:
    return {key: value for key, value in segment._asdict().items() if value not in (MIN_STEP, MAX_STEP)}


def _line(fields: dict[str, object]) -> str:
    return msgspec.json.format(encode(fields), indent=0)
