"""Adapts `memplan plan` and `memplan check` to a TensorFlow Lite model."""

from pathlib import Path

from memplan.cli.options import Reading
from memplan.cli.plan.request import Outcome, Request
from memplan.runtimes import tflite
from memplan.runtimes.tflite import summary
from memplan.runtimes.tflite.checking import holds_plan
from memplan.runtimes.tflite.file.model import ALIGNMENT
from memplan.runtimes.tflite.host.execution import require_runtime
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.units import format_bytes


def plan(request: Request) -> Outcome:
    output, rewriting, alignment = request.outputs.output, request.rewriting, request.memory.pool_alignment
    kernels = request.reading.kernels or "any"
    if alignment is not None and ALIGNMENT % alignment:
        raise InvalidInput(
            f"TFLite Micro aligns its arena, and the buffers that it places itself, to {ALIGNMENT} bytes "
            "and no more. Drop --alignment."
        )
    writes_model = request.output_suffix in request.kind.outputs
    if rewriting.no_reorder and not writes_model:
        raise InvalidInput(
            "--no-reorder needs -o FILE.tflite: without it the order is kept anyway. Leave it out."
        )
    if output and not writes_model:
        return _plan_as_given(request, kernels)
    if rewriting.verify:
        require_runtime()
    # Only someone who receives the reordered model can use a plan for it.
    reorder = writes_model and not rewriting.no_reorder
    planned = tflite.plan_model(
        request.input, kernels=kernels, reorder=reorder, reuse_io=rewriting.reuse_io, solve=request.solve
    )
    rows = summary.planned_rows(planned, kernels)
    if not writes_model:
        rows["Reordering"] = "not tried: it needs -o FILE.tflite"
    if rewriting.verify:
        rows |= summary.verification_rows(tflite.verify_model(request.input, planned.data))
    return Outcome(planned.plan, rows=rows, files={output: planned.data} if output else {})


def _plan_as_given(request: Request, kernels: str) -> Outcome:
    """Solve the very problem that `mp.read` gives, scratch buffers and all, for a plan file stands alone."""
    if request.rewriting.verify:
        raise InvalidInput("--verify runs a planned model. Give -o FILE.tflite, or drop --verify.")
    if request.rewriting.reuse_io:
        raise InvalidInput("--reuse-io needs -o FILE.tflite: a plan file reuses them anyway. Leave it out.")
    solved = request.solve(tflite.read_problem(request.input, kernels=kernels))
    stock = tflite.stock_head(request.input, kernels=kernels)
    return Outcome(solved, rows=summary.head_rows(solved.peak, stock) | summary.profile_rows(kernels))


def check(path: Path, reading: Reading) -> dict[str, str]:
    """Check the plan that the model holds, and return the rows of the summary."""
    kernels = reading.kernels or "any"
    head = format_bytes(tflite.check_model(path, kernels=kernels).peak)
    if not holds_plan(path):
        return {"Plan": "none: TFLite Micro lays the model out itself", "Head": head}
    return {
        "Head": head,
        "Without the plan": format_bytes(tflite.stock_head(path, kernels=kernels)),
        **summary.profile_rows(kernels),
    }
