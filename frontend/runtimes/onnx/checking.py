"""Reads a saved plan for a model, which may have been made for a range of sizes around the present ones."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from memplan.formats import json as json_format
from memplan.formats.csv import format as csv_format
from memplan.ir.lowering import CONSTANTS
from memplan.runtimes.onnx.graph import all_graphs, names_defined
from memplan.runtimes.onnx.lowering import Sharing
from memplan.runtimes.onnx.planning import LoadedModel, Options, Source, load
from memplan.solver.model.buffers import Buffer
from memplan.solver.model.plan import Placement, Plan
from memplan.solver.model.pools import Pool
from memplan.solver.model.problem import Problem


def read_plan(
    source: Source,
    path: str | PathLike[str],
    *,
    adjust: Callable[[Problem], Problem] = lambda problem: problem,
    **options: Unpack[Options],
) -> Plan:
    """Return the plan in a `.json` or `.csv` file, for `verify` to check against the model at these sizes.

    Which tensors are views is taken from the plan, where the kernels allow it. A pool may be stated larger
    than these sizes need. `adjust` can change the problem first, as by giving it a capacity.
    """
    path, model = Path(path), load(source, **options)
    if path.suffix.lower() == ".csv":  # Such a plan has no views and no constants, and states no sizes.
        return csv_format.read_plan(path, adjust(model.lower(Sharing.HANDOVERS, {}).problem()))
    places = json_format.read_placements(path)
    offsets = {name: place.offset for name, place in places.items()}
    problem = model.lower(Sharing.CONCATENATIONS, offsets).problem().replace(offset=None)
    plan = json_format.read_plan(path, adjust(_with_skipped_branches(problem, model, places)))
    needed = Plan.from_offsets(plan.problem, plan.offsets, plan.pool_index)
    sizes = {name: min(size, needed.pool_sizes.get(name, size)) for name, size in plan.pool_sizes.items()}
    if sizes == plan.pool_sizes:
        return plan
    return replace(needed, pool_sizes=sizes, view_claims=plan.view_claims)


def _with_skipped_branches(problem: Problem, model: LoadedModel, places: dict[str, Placement]) -> Problem:
    """Add, as empty buffers, the tensors of branches that other sizes take and these do not."""
    in_bodies = {name for body in all_graphs(model.proto.graph)[1:] for name in names_defined(body)}
    known = {*problem.names, *(view.name for view in problem.views)}
    skipped = [
        Buffer(name, 0, read_only=place.pool == CONSTANTS)
        for name, place in places.items()
        if name not in known and not in_bodies.isdisjoint(_endings(name))
    ]
    if not skipped:
        return problem
    pools = list(problem.pools)
    if any(buffer.read_only for buffer in skipped) and all(pool.name != CONSTANTS for pool in pools):
        pools.insert(0, Pool(CONSTANTS, read_only=True))
    rules: dict[str, Any] = problem.rules.by_kind()
    return Problem([*problem.buffers, *skipped], pools=pools, **rules)


def _endings(name: str) -> list[str]:
    """A name that several graphs define is written after those of its bodies, with slashes between."""
    return [name, *(name[index + 1 :] for index, letter in enumerate(name) if letter == "/")]
