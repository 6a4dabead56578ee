"""`memplan plan` on an ONNX model."""

from memplan.cli.plan.request import Outcome, Request
from memplan.runtimes.onnx import PlannedModel, plan_model, read_problem
from memplan.runtimes.onnx.loading import has_external_data
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.units import format_bytes

OPTIONS = frozenset({"--dim", "--emit", "--no-reorder"})
OUTPUTS: frozenset[str] = frozenset()


def plan(request: Request) -> Outcome:
    if request.emit is None:
        if not request.reorder:
            raise InvalidInput(
                "--no-reorder needs --emit: without it the order is kept anyway. Leave it out."
            )
        return Outcome(
            request.solve(read_problem(request.input, dims=request.dims, alignment=request.alignment))
        )
    planned = plan_model(
        request.input,
        dims=request.dims,
        alignment=request.alignment,
        reorder_nodes=request.reorder,
        solve=request.solve,
    )
    if has_external_data(planned.model) and request.emit.parent.resolve() != request.input.parent.resolve():
        raise InvalidInput(
            f"{request.input}: the weights are in separate files, which {request.emit} would not find. "
            "Give --emit a file in the model's own folder."
        )
    rows = {"Node order": _order(planned) if request.reorder else "as given"}
    return Outcome(planned.plan, rows=rows, files={request.emit: planned.model.SerializeToString()})


def _order(planned: PlannedModel) -> str:
    if not planned.reordered:
        return "as given: no better order was found"
    given = f"the original order needs at least {format_bytes(planned.given_bound)}"
    return f"changed, so the plan is for the emitted model only\n{given}"
