"""Adapts `memplan plan` and `memplan check` to an ONNX model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import memplan as mp
from memplan.cli.options import Memory, Reading
from memplan.cli.plan.request import Outcome, Request
from memplan.cli.problems import adjusted
from memplan.common.text import counted
from memplan.inputs import identify
from memplan.ir.lowering import WORKSPACE
from memplan.runtimes import onnx
from memplan.runtimes.onnx.loading import has_external_data
from memplan.runtimes.onnx.planning import LoadedModel, PlannedModel, load, plan_loaded
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.plan import Plan
from memplan.solver.model.units import format_bytes

_ESTIMATE_EFFORT = 0.1


def plan(request: Request) -> Outcome:
    emit, reorder = request.outputs.emit, not request.rewriting.no_reorder
    if not emit and not reorder:
        raise InvalidInput("--no-reorder needs --emit: without it the order is kept anyway. Leave it out.")
    options = _options(request.reading, request.memory)
    model = load(request.input, sort=bool(emit), **options)
    if emit and has_external_data(model.proto) and emit.parent.resolve() != request.input.parent.resolve():
        raise InvalidInput(
            f"{request.input}: the weights are in separate files, which {emit} would not find. "
            "Give --emit a file in the model's own folder."
        )
    planned, model = plan_loaded(model, bool(emit) and reorder, request.solve)
    rows = {} if request.interrupted and not model.in_place else {"Kernels": _kernels(model, planned.plan)}
    rows |= _dimension_rows(model, options.get("dims", {})) | _boundary_rows(model)
    if not emit:
        return Outcome(planned.plan, rows=rows)
    rows["Node order"] = _order(planned, model, reorder)
    return Outcome(planned.plan, rows=rows, files={emit: planned.model.SerializeToString()})


def read_plan(path: Path, plan_path: Path, memory: Memory, reading: Reading) -> Plan:
    options = _options(reading, memory)
    return onnx.read_plan(path, plan_path, adjust=lambda p: adjusted(p, identify(path), memory), **options)


def _options(reading: Reading, memory: Memory) -> dict[str, Any]:
    return reading.keywords | {"alignment": memory.pool_alignment}


def _kernels(model: LoadedModel, plan: Plan) -> str:
    if model.in_place:
        return "in-place: correct ONLY if the kernels allow an output on top of an input"
    other = mp.solve(replace(model, in_place=True).problem(), effort=_ESTIMATE_EFFORT)
    saving = plan.pool_sizes[WORKSPACE] - other.pool_sizes[WORKSPACE]
    return f"any\n--kernels in-place would save {format_bytes(saving) if saving > 0 else 'nothing'}"


def _dimension_rows(model: LoadedModel, dims: Mapping[str, int | range]) -> dict[str, str]:
    def described(name: str, sizes: int | range) -> str:
        least, most = (sizes[0], sizes[-1]) if isinstance(sizes, range) else (sizes, sizes)
        if name not in model.input_dimensions:
            return f"{name} up to {most}, which the run must keep to"
        return f"{name} = {most} ONLY" if least == most else f"{name} from {least} to {most}"

    lines = [described(name, sizes) for name, sizes in dims.items()]
    if any(isinstance(dims[name], int) for name in model.input_dimensions.intersection(dims)):
        lines.append("(--dim NAME=1..N plans for every size in a range)")
    return {"Valid for": "\n".join(lines)} if lines else {}


def _boundary_rows(model: LoadedModel) -> dict[str, str]:
    boundary = model.boundary
    rows = {
        "Kept": counted(len(boundary.kept), "tensor") if boundary.kept else "",
        "External": f"{counted(len(boundary.external), 'tensor')}, not placed" if boundary.external else "",
        "Tied": f"{counted(len(boundary.ties), 'output')}, updated in place" if boundary.ties else "",
        "NOT tied": "\n".join(boundary.untied.values()),
    }
    return {label: text for label, text in rows.items() if text}


def _order(planned: PlannedModel, model: LoadedModel, reorder: bool) -> str:
    if planned.reordered:
        given = f"the original order needs at least {format_bytes(planned.given_bound)}"
        return f"changed, so the plan is for the emitted model only\n{given}"
    if model.was_sorted:
        return "sorted, so the plan is for the emitted model only"
    return "as given: no better order was found" if reorder else "as given"
