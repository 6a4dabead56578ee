"""`memplan plan` and `memplan check` on a TensorFlow Lite model."""

from pathlib import Path

from memplan.cli.plan.request import Outcome, Request
from memplan.runtimes import tflite
from memplan.runtimes.tflite import summary
from memplan.runtimes.tflite.checking import holds_plan
from memplan.runtimes.tflite.file.model import ALIGNMENT
from memplan.runtimes.tflite.host.execution import require_runtime
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.units import format_bytes

OPTIONS = frozenset({"--kernels", "--no-reorder", "--reuse-io", "--verify"})
OUTPUTS = frozenset({".tflite"})


def plan(request: Request) -> Outcome:
    kernels = request.kernels or "any"
    if request.alignment is not None and ALIGNMENT % request.alignment:
        raise InvalidInput(
            f"TFLite Micro aligns its arena, and the buffers that it places itself, to {ALIGNMENT} bytes "
            "and no more. Drop --alignment."
        )
    writes_model = request.output is not None and request.output.suffix.lower() in OUTPUTS
    if not request.reorder and not writes_model:
        raise InvalidInput(
            "--no-reorder needs -o FILE.tflite: without it the order is kept anyway. Leave it out."
        )
    if request.output and not writes_model:
        return _plan_as_given(request, kernels)
    if request.verify:
        require_runtime()
    # Only someone who receives the reordered model can use a plan for it.
    reorder = request.reorder and writes_model
    planned = tflite.plan_model(
        request.input, kernels=kernels, reorder=reorder, reuse_io=request.reuse_io, solve=request.solve
    )
    rows = summary.planned_rows(planned, kernels)
    if not writes_model:
        rows["Reordering"] = "not tried: it needs -o FILE.tflite"
    if request.verify:
        rows |= summary.verification_rows(tflite.verify_model(request.input, planned.data))
    return Outcome(planned.plan, rows=rows, files={request.output: planned.data} if request.output else {})


def _plan_as_given(request: Request, kernels: str) -> Outcome:
    """A plan file stands alone: it answers the very problem that `mp.read` gives, scratch offsets and all."""
    if request.verify:
        raise InvalidInput("--verify runs a planned model. Give -o FILE.tflite, or drop --verify.")
    if request.reuse_io:
        raise InvalidInput("--reuse-io needs -o FILE.tflite: a plan file reuses them anyway. Leave it out.")
    solved = request.solve(tflite.read_problem(request.input, kernels=kernels))
    stock = tflite.stock_head(request.input, kernels=kernels)
    return Outcome(solved, rows=summary.head_rows(solved.peak, stock) | summary.profile_rows(kernels))


def check(path: Path, kernels: str | None) -> dict[str, str]:
    kernels = kernels or "any"
    head = format_bytes(tflite.check_model(path, kernels=kernels).peak)
    if not holds_plan(path):
        return {"Plan": "none: TFLite Micro lays the model out itself", "Head": head}
    return {
        "Head": head,
        "Without the plan": format_bytes(tflite.stock_head(path, kernels=kernels)),
        **summary.profile_rows(kernels),
    }
