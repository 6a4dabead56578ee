"""Adapts `memplan plan` to a program in the IR."""

import time
from dataclasses import replace
from functools import partial

from memplan import ir
from memplan.cli.plan.request import Outcome, Request
from memplan.cli.problems import adjusted
from memplan.common.files import in_file
from memplan.solver.model.problem import Problem


def plan(request: Request) -> Outcome:
    emit, io_in_workspace = request.outputs.emit, request.reading.io_in_workspace
    program = ir.read(request.input, alignment=request.memory.pool_alignment)
    with in_file(request.input):
        if not emit:
            return Outcome(request.solve_any(ir.lower(program, io_in_workspace=io_in_workspace)))
        if program.has_moves:  # The best order depends on the capacities, so the program must have them.
            program = replace(
                program, pools=adjusted(Problem([], program.pools), request.kind, request.memory).pools
            )
        bundle = ir.plan(
            program,
            io_in_workspace=io_in_workspace,
            solve=request.solve_any,
            reorder=False if request.rewriting.no_reorder else partial(_reordered, request),
        )
    savings = [
        f"{saving.name}: {count:,} bytes of {what}"
        for saving in bundle.savings
        for what, count in (("workspace", saving.workspace), ("constants", saving.constants))
        if count
    ]
    rows = {"Passes saved": "\n".join(savings) or "nothing"}
    rows["Order"] = f"{'changed' if bundle.is_reordered else 'as given'}; the bound is for this order"
    return Outcome(bundle.plan, rows, {emit: ir.to_text(bundle.program)}, moves=bundle.moves)


def _reordered(request: Request, program: ir.Program) -> ir.Program:
    """Search for an order as --effort says, or for about half of --time-limit, which the solves then lack."""
    effort, seconds, began = request.search.effort, request.search.time_limit, time.perf_counter()
    effort = seconds / 6 if seconds is not None else 1 if effort is None else effort
    reordered = ir.passes.reorder(program, io_in_workspace=request.reading.io_in_workspace, effort=effort)
    request.seconds += time.perf_counter() - began
    return reordered
