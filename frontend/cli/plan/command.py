"""`memplan plan`: check the command line, plan, write every output together, then sum up."""

from pathlib import Path

import memplan as mp
from memplan.cli import Exit
from memplan.cli.inputs import Kind, kind_of
from memplan.cli.outputs import check_outputs, picture
from memplan.cli.plan.request import Outcome, Request, count_pins
from memplan.cli.terminal import show, show_summary
from memplan.common.files import is_stream, write_files
from memplan.common.text import counted, format_seconds
from memplan.formats.header import c_header
from memplan.inputs import PLAN_FORMATS, READ_FORMATS, output_extension
from memplan.reports.summary import proof_rows, size_rows, title
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.plan import Plan


def run_plan(request: Request) -> Exit:
    kind = kind_of(request.input, request.particular_flags)
    _check_destinations(request, kind)
    outcome = kind.plan(request)
    plan, files = outcome.plan, _files(request, outcome)
    explanation = f"\n{plan.explain()}" if request.explain else None
    write_files(files)

    rows = {
        "Status": _status(request, plan),
        **size_rows(plan),
        **proof_rows(plan),
        **_pin_rows(request, plan),
    }
    rows |= {"Engine": plan.engine, "Time": format_seconds(request.seconds), **outcome.rows}
    if files:
        rows["Wrote"] = ", ".join(map(str, files))
    show_summary(title(request.input, plan.problem), rows)
    if explanation:
        show(explanation)
    return Exit.INTERRUPTED if request.interrupted else Exit.DONE


def _check_destinations(request: Request, kind: Kind) -> None:
    output, emit, header = request.output, request.emit, request.header
    if output:
        output_extension(output, [*PLAN_FORMATS, *kind.OUTPUTS])
    suffix = request.input.suffix.lower()
    if emit and emit.suffix.lower() != suffix and (emit.suffix or not is_stream(emit)):
        raise InvalidInput(f"{emit}: --emit keeps the input's format. Give a name that ends in {suffix}.")
    if header and header.suffix.lower() in READ_FORMATS:
        raise InvalidInput(f"{header}: --header writes C. Give a name such as plan.h, or use -o.")
    check_outputs(
        {"-o": output, "--emit": emit, "--header": header, "--plot": request.plot},
        [request.input, *([Path(request.kernels)] if request.kernels else [])],
    )


def _files(request: Request, outcome: Outcome) -> dict[Path, bytes | str]:
    plan, files = outcome.plan, dict(outcome.files)
    if request.output and request.output not in files:
        files[request.output] = PLAN_FORMATS[output_extension(request.output, PLAN_FORMATS)](plan)
    if request.header:
        files[request.header] = c_header(plan, prefix=request.header.stem)
    if request.plot:
        files[request.plot] = picture(mp.plot(plan), request.plot)
    return files


def _status(request: Request, plan: Plan) -> str:
    if plan.status == "optimal":
        return "optimal (proved)"
    if request.interrupted:
        return "feasible (the best plan so far: interrupted)"
    if request.search.fit:
        return "feasible (the first plan that fits)"
    if request.method in ("auto", "cpsat"):
        more = "--time-limit" if request.search.time_limit else "--effort"
        return f"feasible (more {more} may find a better plan)"
    return "feasible (--method auto may find a better plan)"


def _pin_rows(request: Request, plan: Plan) -> dict[str, str]:
    if request.input.suffix.lower() not in (".csv", ".json"):
        return {}  # Only problem files hold pins. Any in a program's problem are of our own making.
    if request.memory.replan:
        return {"Pinned": f"{counted(request.dropped_pins, 'buffer')} in the input, freed by --replan"}
    if pins := count_pins(plan.problem):
        return {"Pinned": f"{counted(pins, 'buffer')} (--replan frees the input's pins)"}
    return {}
