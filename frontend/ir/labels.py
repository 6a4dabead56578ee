"""Names a program's steps and groups its tensors, for reports and pictures."""

from collections.abc import Mapping

from memplan.ir.analysis.accesses import Trace
from memplan.ir.analysis.lifetimes import Lifetimes
from memplan.ir.statements import Instruction
from memplan.ir.tensors import Kind, Tensor


def opcodes_by_step(traces: Mapping[str, Trace], live: Lifetimes) -> dict[int, str]:
    """Return the opcode of the instruction at each step, with every call expanded."""
    return {
        step: site.statement.opcode
        for name, trace in traces.items()
        for site in trace.sites
        if isinstance(site.statement, Instruction)
        for step in live.timelines[name].steps(site.step)
    }


def activation_groups(traces: Mapping[str, Trace]) -> dict[str, str]:
    """Group each tensor by the first instruction that writes it, and by its function if there are several."""
    groups = {}
    for name, trace in traces.items():
        for tensor, accesses in trace.accesses.items():
            writer = next((access.site.statement for access in accesses if access.writes), None)
            kind = writer.opcode if isinstance(writer, Instruction) else type(writer).__name__.lower()
            if writer is not None:
                groups[tensor] = f"{name}/{kind}" if len(traces) > 1 else kind
    return groups


def group_of(tensor: Tensor, activations: Mapping[str, str]) -> str | None:
    return activations.get(tensor.name) if tensor.kind is Kind.ACTIVATION else tensor.kind.name.lower()
