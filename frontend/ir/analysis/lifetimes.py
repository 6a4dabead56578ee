"""When each tensor needs its bytes, on one timeline for the whole program.

Entry points follow one another, and a call stands for all the steps of its function. A function that
is called twice therefore gives each of its activations two sets of ranges.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from memplan.heuristics.intervals import merged_ranges
from memplan.ir.analysis.accesses import Trace
from memplan.ir.analysis.aliasing import offers
from memplan.ir.analysis.liveness import first_step, in_steps, live_ticks
from memplan.ir.analysis.ranges import Ranges, from_point
from memplan.ir.collector import gc_paused
from memplan.ir.program import Program
from memplan.ir.statements import Handover
from memplan.ir.tensors import Kind


class Timeline:
    """Where a function's steps fall, each time it runs."""

    def __init__(self, trace: Trace) -> None:
        self.starts: list[int] = []
        self._calls = [site.step for site, _ in trace.calls]
        self._delays = list(accumulate((callee.length - 1 for _, callee in trace.calls), initial=0))

    def expanded(self, step: int) -> int:
        """How far from the function's start a step falls, once the calls before it are expanded."""
        return step + self._delays[bisect_left(self._calls, step)]

    def steps(self, step: int) -> list[int]:
        distance = self.expanded(step)
        return [start + distance for start in self.starts]

    def ranges(self, local: Ranges) -> Ranges:
        spans = (
            [(self.expanded(start), self.expanded(stop)) for start, stop in local] if self._calls else local
        )
        if self.starts == [0]:
            return spans
        return merged_ranges((run + start, run + stop) for run in self.starts for start, stop in spans)


@dataclass(frozen=True)
class Lifetimes:
    program: Program
    steps: dict[str, Ranges]  # For the tensors that take turns in memory; the rest are live throughout.
    timelines: dict[str, Timeline]  # By function.
    handovers: list[Handover]  # Between tensors, where the input dies as the output is born.

    @property
    def peak_bytes(self) -> int:
        """The most bytes live at once among `steps`, alignment and hand-overs aside."""
        return self.peak_of(self.steps)

    def peak_of(self, names: Iterable[str]) -> int:
        """The most bytes live at once among some of the tensors in `steps`."""
        changes = defaultdict[int, int](int)
        for name in names:
            size = self.program.windows[name].high
            for start, stop in self.steps[name]:
                changes[start] += size
                changes[stop] -= size
        return max(accumulate((changes[step] for step in sorted(changes)), initial=0))


@gc_paused()
def lifetimes(program: Program, traces: dict[str, Trace], *, io_in_workspace: bool = False) -> Lifetimes:
    timelines = timelines_of(program, traces)
    steps: dict[str, Ranges] = {}
    for name, trace in traces.items():
        for tensor, local in _activation_steps(program, trace):
            steps[tensor] = timelines[name].ranges(local)
    if io_in_workspace:
        entries = [(trace, timelines[name]) for name, trace in traces.items() if trace.is_entry]
        steps |= _io_steps(program, entries)
    handovers = [
        handover
        for name, trace in traces.items()
        for handover in _handovers(program, trace, timelines[name], steps)
    ]
    return Lifetimes(program, steps, timelines, list(dict.fromkeys(handovers)))


def timelines_of(program: Program, traces: dict[str, Trace]) -> dict[str, Timeline]:
    timelines = {name: Timeline(trace) for name, trace in traces.items()}
    start = 0
    for function in program.functions:
        if traces[function.name].is_entry:
            timelines[function.name].starts.append(start)
            start += traces[function.name].length
    for name, trace in reversed(traces.items()):
        for site, callee in trace.calls:
            timelines[callee.function.name].starts += timelines[name].steps(site.step)
    return timelines


def _activation_steps(program: Program, trace: Trace) -> Iterator[tuple[str, Ranges]]:
    ticks = live_ticks(program, trace)
    for name in trace.accesses | trace.allocs:
        tensor = program.tensors[name]
        if tensor.kind is Kind.ACTIVATION and not tensor.is_register:
            alloc = trace.allocs.get(name)
            yield name, [(alloc.step, trace.deallocs[name].stop)] if alloc else in_steps(ticks[name])


def _io_steps(program: Program, entries: list[tuple[Trace, Timeline]]) -> dict[str, Ranges]:
    """Inputs live from the entry of each function that mentions them, and outputs until its exit."""
    steps: dict[str, Ranges] = {
        name: [] for name, tensor in program.tensors.items() if tensor.kind in (Kind.INPUT, Kind.OUTPUT)
    }
    for trace, timeline in entries:
        ticks = live_ticks(program, trace)
        for name in trace.accesses.keys() & steps.keys():
            is_output = program.tensors[name].kind is Kind.OUTPUT
            start = first_step(trace.accesses[name]) if is_output else 0
            steps[name] += timeline.ranges(from_point(in_steps(ticks[name]), start))
    # The caller still fills an input that nothing reads, and reads an output that nothing writes.
    at_entry = [step for _, timeline in entries for step in timeline.steps(0)]
    at_exit = [step for trace, timeline in entries for step in timeline.steps(trace.body.end)]
    for name, ranges in steps.items():
        moments = at_entry if program.tensors[name].kind is Kind.INPUT else at_exit
        steps[name] = merged_ranges(ranges or [(step, step + 1) for step in moments])
    return steps


def _handovers(
    program: Program, trace: Trace, timeline: Timeline, steps: dict[str, Ranges]
) -> Iterator[Handover]:
    for site in trace.sites:
        for offer in offers(site):
            output, input = program.windows[offer.output], program.windows[offer.input]
            if output.origin == input.origin or output.origin not in steps or input.origin not in steps:
                continue
            step = timeline.steps(site.step)[0]
            meet_only_here = steps[output.origin][0][0] == step == steps[input.origin][-1][1] - 1
            # The promise covers these two operands, not other windows on the same tensors.
            named = {
                access.value for access in site.accesses if access.origin in (output.origin, input.origin)
            }
            read_only = not any(access.writes for access in site.accesses if access.origin == input.origin)
            placed = output.whole and input.exact and (input.low == 0 or offer.lead is not None)
            if meet_only_here and len(named) == 2 and read_only and placed:
                yield Handover(output.origin, input.origin, offer.lead)
