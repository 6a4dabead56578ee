"""Adapts `memplan plan` to an ONNX model."""

from typing import Any

from memplan.cli.plan.request import Outcome, Request
from memplan.runtimes.onnx import PlannedModel, plan_model, read_problem
from memplan.runtimes.onnx.loading import has_external_data
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.units import format_bytes


def plan(request: Request) -> Outcome:
    emit, reorder = request.outputs.emit, not request.rewriting.no_reorder
    if not emit and not reorder:
        raise InvalidInput("--no-reorder needs --emit: without it the order is kept anyway. Leave it out.")
    options: dict[str, Any] = request.reading.keywords | {"alignment": request.memory.pool_alignment}
    if not emit:
        return Outcome(request.solve(read_problem(request.input, **options)))
    planned = plan_model(request.input, **options, reorder_nodes=reorder, solve=request.solve)
    if has_external_data(planned.model) and emit.parent.resolve() != request.input.parent.resolve():
        raise InvalidInput(
            f"{request.input}: the weights are in separate files, which {emit} would not find. "
            "Give --emit a file in the model's own folder."
        )
    rows = {"Node order": _order(planned) if reorder else "as given"}
    return Outcome(planned.plan, rows=rows, files={emit: planned.model.SerializeToString()})


def _order(planned: PlannedModel) -> str:
    if not planned.reordered:
        return "as given: no better order was found"
    given = f"the original order needs at least {format_bytes(planned.given_bound)}"
    return f"changed, so the plan is for the emitted model only\n{given}"
