"""Adapts `memplan plan` to a program in the IR."""

from memplan import ir
from memplan.cli.plan.request import Outcome, Request
from memplan.common.files import in_file


def plan(request: Request) -> Outcome:
    emit, io_in_workspace = request.outputs.emit, request.reading.io_in_workspace
    program = ir.read(request.input, alignment=request.memory.pool_alignment)
    with in_file(request.input):
        bundle = ir.plan(program, None if emit else (), io_in_workspace=io_in_workspace, solve=request.solve)
    if not emit:
        return Outcome(bundle.plan)
    savings = [
        f"{saving.name}: {count:,} bytes of {what}"
        for saving in bundle.savings
        for what, count in (("workspace", saving.workspace), ("constants", saving.constants))
        if count
    ]
    rows = {"Passes saved": "\n".join(savings) or "nothing"}
    return Outcome(bundle.plan, rows, {emit: ir.to_text(bundle.program)})
