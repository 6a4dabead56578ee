"""Checks the command line of `memplan plan`, plans, writes every output together, and sums up."""

from dataclasses import replace
from pathlib import Path

import memplan as mp
from memplan.cli.options import Outputs
from memplan.cli.outputs import check_outputs, picture
from memplan.cli.plan.request import Outcome, Request
from memplan.cli.problems import adapter_of
from memplan.cli.status import Exit
from memplan.cli.terminal import show, show_summary
from memplan.common.files import is_stream, write_files
from memplan.common.text import counted, format_seconds
from memplan.formats.header import c_header
from memplan.inputs import PLAN_FORMATS, data_extensions, format_plan, output_extension
from memplan.reports.subject import Subject, layout_of, of_plan
from memplan.reports.summary import proof_rows, size_rows, title
from memplan.solver.assignment.replanning import homes_of
from memplan.solver.model.errors import Infeasible, InvalidInput, Undecided
from memplan.solver.model.moves import MovePlan
from memplan.solver.model.plan import Plan


def run_plan(request: Request) -> Exit:
    _check_destinations(request)
    outcome = _plan_or_report_failure(request)
    plan, files = outcome.plan, _files(request.outputs, outcome)
    explanation = f"\n{layout_of(plan).plan.explain()}" if request.outputs.explain else None

    rows = {**outcome.headline, "Status": _status(request, outcome.moves or plan), **size_rows(plan)}
    rows |= proof_rows(outcome.moves or plan) | _pin_rows(request) | _kept_rows(request, plan)
    rows |= {"Engine": plan.engine, "Time": format_seconds(request.seconds), **outcome.rows}
    if request.outputs.report:
        subject = outcome.subject() if outcome.subject else of_plan(outcome.moves or plan)
        files[request.outputs.report] = _report(request, replace(subject, facts=rows))
    write_files(files)
    if files:
        rows["Wrote"] = ", ".join(map(str, files))
    show_summary(title(request.input, plan.problem), rows)
    if explanation:
        show(explanation)
    return Exit.INTERRUPTED if request.interrupted else Exit.DONE


def _plan_or_report_failure(request: Request) -> Outcome:
    try:
        outcome: Outcome = adapter_of(request.kind).plan(request)
    except (Infeasible, Undecided) as error:
        files = dict(request.failure_files)
        if request.outputs.report and request.failure_subject:
            files[request.outputs.report] = _report(request, request.failure_subject(error))
        if files:
            write_files(files)
            show_summary(str(request.input), {"Wrote": ", ".join(map(str, files))})
        raise
    return outcome


def _report(request: Request, subject: Subject) -> str:
    from memplan.reports.html import render

    return render(request.input.name, subject).html


def _check_destinations(request: Request) -> None:
    if request.outputs.step_range and not request.outputs.plot:
        raise InvalidInput("--steps needs --plot: it limits the picture, not the plan. Leave it out.")
    output, emit, header = request.outputs.output, request.outputs.emit, request.outputs.header
    if output:
        output_extension(output, [*PLAN_FORMATS, *request.kind.outputs])
    suffix = request.input.suffix.lower()
    if emit and emit.suffix.lower() != suffix and (emit.suffix or not is_stream(emit)):
        raise InvalidInput(f"{emit}: --emit keeps the input's format. Give a name that ends in {suffix}.")
    if header and header.suffix.lower() in data_extensions():
        raise InvalidInput(f"{header}: --header writes C. Give a name such as plan.h, or use -o.")
    check_outputs(
        {
            "-o": output,
            "--emit": emit,
            "--header": header,
            "--plot": request.outputs.plot,
            "--report": request.outputs.report,
            "--trade-off": request.outputs.trade_off,
        },
        [request.input, *([Path(request.reading.kernels)] if request.reading.kernels else [])],
    )


def _files(outputs: Outputs, outcome: Outcome) -> dict[Path, bytes | str]:
    plan, files = outcome.plan, dict(outcome.files)
    if outputs.output and outputs.output not in files:
        files[outputs.output] = format_plan(plan, outputs.output)
    if outputs.header and outputs.header not in files:
        files[outputs.header] = c_header(plan, prefix=outputs.header.stem)
    if outputs.plot:
        steps = outputs.step_range
        figure = (
            mp.plot_moves(plan, steps=steps) if isinstance(plan, MovePlan) else mp.plot(plan, steps=steps)
        )
        files[outputs.plot] = picture(figure, outputs.plot)
    return files


def _status(request: Request, plan: Plan | MovePlan) -> str:
    if plan.status == "optimal":
        return "optimal (proved)"
    if request.interrupted:
        return "feasible (the best plan so far: interrupted)"
    if request.previous is not None and plan.engine == "hints":
        return "feasible (a smaller --max-growth may give a better plan, and move more buffers)"
    if request.search.fit:
        return "feasible (the first plan that fits)"
    if request.method in ("auto", "cpsat"):
        more = "--time-limit" if request.search.time_limit else "--effort"
        return f"feasible (more {more} may find a better plan)"
    return "feasible (--method auto may find a better plan)"


def _kept_rows(request: Request, plan: Plan | MovePlan) -> dict[str, str]:
    if request.previous is None or isinstance(plan, MovePlan):
        return {}
    kept = homes_of(plan.problem.replace(hint=None), request.previous).kept_by(plan)
    known = counted(len(plan.problem), "buffer")
    return {"Kept": f"{kept:,} of {known} where {request.replanning.previous} has them"}


def _pin_rows(request: Request) -> dict[str, str]:
    if not request.kind.is_problem_file:
        return {}
    pinned = counted(request.pins, "buffer")
    if request.memory.replan:
        return {"Pinned": f"{pinned} in the input, freed by --replan"}
    return {"Pinned": f"{pinned} (--replan frees the input's pins)"} if request.pins else {}
