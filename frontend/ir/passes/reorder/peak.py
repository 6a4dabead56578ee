"""Reorders statements so that fewer bytes are live at once."""

import dataclasses

from msgspec.structs import replace

from memplan.ir.analysis.accesses import Scope, Site, Trace, trace
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.passes.reorder.blocks import owners, to_dataflow
from memplan.ir.passes.reorder.schedule import schedule
from memplan.ir.program import Program
from memplan.ir.statements import Block, Call, Statement, with_blocks

# The search's budget, which the blocks share by their length.
BASE_WORK = 4_000_000
WORK_PER_STATEMENT = 30


def reorder_for_peak(program: Program, io_in_workspace: bool) -> Program:
    """The program with each block in the order that has the lowest peak; itself, if all already are."""
    resolved = propagate_storage(program)  # Values that share a buffer must keep their order too.
    traces = trace(resolved)
    statements = sum(len(each.sites) for each in traces.values())
    sorter = _Sorter(resolved, io_in_workspace, WORK_PER_STATEMENT + BASE_WORK // max(statements, 1))
    bodies = {name: sorter.function(each) for name, each in traces.items()}
    if not sorter.changed:
        return program
    functions = tuple(replace(function, body=bodies[function.name]) for function in resolved.functions)
    return dataclasses.replace(resolved, functions=functions)


class _Sorter:
    """Works from the inside out: to its parent, a block or a callee is one step with a known peak."""

    def __init__(self, program: Program, io_in_workspace: bool, work_per_statement: int) -> None:
        self.program = program
        self.io_in_workspace = io_in_workspace
        self.work_per_statement = work_per_statement
        self.peaks: dict[str, int] = {}  # By function.
        self.changed = False

    def function(self, trace: Trace) -> Block:
        owner = owners(self.program, trace, self.io_in_workspace)
        body, self.peaks[trace.function.name] = self._block(trace, trace.body, owner)
        return body

    def _block(self, trace: Trace, scope: Scope, owner: dict[str, Scope]) -> tuple[Block, int]:
        inside = [self._statement(trace, site, owner) for site in scope.sites]
        flow = to_dataflow(self.program, trace, scope, owner, [peak for _, peak in inside])
        best = schedule(flow, self.work_per_statement * len(inside))
        self.changed |= best.order != sorted(best.order)
        return tuple(inside[position][0] for position in best.order), best.peak

    def _statement(self, trace: Trace, site: Site, owner: dict[str, Scope]) -> tuple[Statement, int]:
        if isinstance(site.statement, Call):
            return site.statement, self.peaks[site.statement.function]
        if not site.scopes:
            return site.statement, 0
        blocks, peaks = zip(*(self._block(trace, scope, owner) for scope in site.scopes), strict=True)
        return with_blocks(site.statement, blocks), max(peaks)
