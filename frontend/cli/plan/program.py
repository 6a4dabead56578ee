"""`memplan plan FILE.ir`."""

from memplan import ir
from memplan.cli.plan.request import Outcome, Request
from memplan.common.files import in_file

OPTIONS = frozenset({"--emit", "--io-in-workspace"})
OUTPUTS: frozenset[str] = frozenset()


def plan(request: Request) -> Outcome:
    program = ir.read(request.input, alignment=request.alignment)
    passes = None if request.emit else ()
    with in_file(request.input):
        bundle = ir.plan(
            program, passes, io_in_workspace=request.reading.io_in_workspace, solve=request.solve
        )
    if not request.emit:
        return Outcome(bundle.plan)
    savings = [
        f"{saving.name}: {count:,} bytes of {what}"
        for saving in bundle.savings
        for what, count in (("workspace", saving.workspace), ("constants", saving.constants))
        if count
    ]
    rows = {"Passes saved": "\n".join(savings) or "nothing"}
    return Outcome(bundle.plan, rows, {request.emit: ir.to_text(bundle.program)})
