"""`memplan plan` and `memplan check` on a TensorFlow Lite model."""

from pathlib import Path

from memplan.cli.plan.request import Outcome, Request
from memplan.common.text import counted
from memplan.runtimes import tflite
from memplan.runtimes.tflite.checking import holds_plan
from memplan.runtimes.tflite.file.model import ALIGNMENT
from memplan.runtimes.tflite.host.execution import require_runtime
from memplan.runtimes.tflite.kernels.profile import BUILT_IN
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.units import format_bytes

OPTIONS = frozenset({"--kernels", "--no-reorder", "--reuse-io", "--verify"})
OUTPUTS = frozenset({".tflite"})

_PROFILE_NOTES = {
    "any": "any: correct with every kernel library",
    "reference": "reference: correct ONLY with TFLite Micro's reference kernels, not with CMSIS-NN or others",
}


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
    rows = _head_rows(planned.head, planned.stock_head, planned.savings) | _profile_rows(
        planned.kernels, kernels
    )
    if planned.io_cost:
        rows["Inputs, outputs"] = (
            f"keeping them intact and apart as stock does costs {format_bytes(planned.io_cost)}\n"
            "--reuse-io gives that up"
        )
    if planned.head == planned.stock_head:
        fate = "is unchanged" if planned.unchanged else "loses the plan that it held"
        rows["Model"] = f"no plan saves anything, so the model {fate}"
    if not writes_model:
        rows["Reordering"] = "not tried: it needs -o FILE.tflite"
    if request.verify:
        rows |= _verification_rows(tflite.verify_model(request.input, planned.data))
    return Outcome(planned.plan, rows=rows, files={request.output: planned.data} if request.output else {})


def _plan_as_given(request: Request, kernels: str) -> Outcome:
    """A plan file stands alone: it answers the very problem that `mp.read` gives, scratch offsets and all."""
    if request.verify:
        raise InvalidInput("--verify runs a planned model. Give -o FILE.tflite, or drop --verify.")
    if request.reuse_io:
        raise InvalidInput("--reuse-io needs -o FILE.tflite: a plan file reuses them anyway. Leave it out.")
    solved = request.solve(tflite.read_problem(request.input, kernels=kernels))
    stock = tflite.stock_head(request.input, kernels=kernels)
    return Outcome(solved, rows=_head_rows(solved.peak, stock, {}) | _profile_rows(kernels, kernels))


def check(path: Path, kernels: str | None) -> dict[str, str]:
    kernels = kernels or "any"
    head = format_bytes(tflite.check_model(path, kernels=kernels).peak)
    if not holds_plan(path):
        return {"Plan": "none: TFLite Micro lays the model out itself", "Head": head}
    return {
        "Head": head,
        "Without the plan": format_bytes(tflite.stock_head(path, kernels=kernels)),
        **_profile_rows(kernels, kernels),
    }


def _head_rows(head: int, stock: int, savings: dict[str, int]) -> dict[str, str]:
    rows = {
        "Stock head": format_bytes(stock),
        "Planned head": _against_stock(head, stock),
    }
    if savings:
        rows["Saved by"] = "\n".join(
            f"{technique}: {format_bytes(size)}" for technique, size in savings.items()
        )
    return rows


def _profile_rows(needed: str, given: str) -> dict[str, str]:
    own_profile = f"{needed}: correct only with the kernels that this profile describes"
    scratch = "the reference kernels'" if given in BUILT_IN else "your profile's"
    return {
        "Kernel profile": _PROFILE_NOTES.get(needed, own_profile),
        "Note": "The head is the non-persistent part of the arena: the tail comes on top.\n"
        f"It is worked out with {scratch} scratch sizes.",
    }


def _verification_rows(verification: tflite.Verification) -> dict[str, str]:
    stock, planned = verification.stock, verification.planned
    verdict = (
        f"the same outputs in tflite-micro, bit for bit, over {len(planned.outputs)} invocations\n"
        f"and the same values in {counted(verification.tensors, 'tensor')} along the way"
    )
    if not verification.tensors_vary:
        verdict += "\nweak evidence: they were also the same for every random input"
    return {
        "Verified": verdict,
        "Measured head": f"{format_bytes(planned.head)}; stock {format_bytes(stock.head)}",
        "Smallest arena": (
            f"{_against_stock(planned.smallest_arena, stock.smallest_arena)}\n"
            f"head and tail on this host; stock {format_bytes(stock.smallest_arena)}"
        ),
    }


def _against_stock(size: int, stock: int) -> str:
    if size == stock:
        return f"{format_bytes(size)}, the same as stock"
    change = f"{abs(size - stock) / stock:.1%} {'less' if size < stock else 'more'}"
    return f"{format_bytes(size)}, {change} than stock"
