"""A tensor is used only where it exists: in its own function, and between its alloc and dealloc."""

from memplan.ir.analysis.accesses import Trace
from memplan.ir.errors import InvalidProgram
from memplan.ir.program import Program
from memplan.ir.statements import Mode
from memplan.ir.tensors import Kind


def check_ownership(program: Program, traces: dict[str, Trace]) -> None:
    owners: dict[str, str] = {}
    for function in program.functions:
        for parameter in function.parameters:
            tensor = program.tensors.get(parameter.value)
            sound = tensor and tensor.kind is Kind.PARAMETER and parameter.mode is not Mode.SCRATCH
            if not sound or parameter.value in owners:
                fault = f"Function {function.name!r} lists {parameter.value!r}, which must be declared as a"
                raise InvalidProgram(f"{fault} parameter, listed once, and be in, out or inout.")
            owners[parameter.value] = function.name
    for function_name, trace in traces.items():
        first_uses = {name: accesses[0].site for name, accesses in trace.accesses.items()} | trace.allocs
        for name, site in first_uses.items():
            kind = program.tensors[name].kind if name in program.tensors else None
            if kind is Kind.PARAMETER and owners.get(name) != function_name:
                trace.fail(site, f"uses {name!r}, which is no parameter of this function.")
            if kind is Kind.ACTIVATION and owners.setdefault(name, function_name) != function_name:
                fault = f"uses {name!r}, an activation of function {owners[name]!r}"
                trace.fail(site, f"{fault}. Pass it as an operand, or make it state.")


def check_allocs(program: Program, trace: Trace) -> None:
    for name, dealloc in trace.deallocs.items():
        alloc = trace.allocs.get(name)
        if alloc is None or alloc.scope is not dealloc.scope or alloc.step > dealloc.step:
            trace.fail(dealloc, "has no alloc before it in the same block.")
    for name, alloc in trace.allocs.items():
        if name not in program.tensors or program.tensors[name].kind is not Kind.ACTIVATION:
            trace.fail(alloc, "names no activation. Only activations are allocated.")
        if name not in trace.deallocs:
            trace.fail(alloc, "has no dealloc. Add one, or drop the alloc to have the lifetime inferred.")
        if accesses := trace.accesses.get(name):
            if accesses[0].site.step < alloc.step:
                trace.fail(accesses[0].site, f"uses {accesses[0].label} before its alloc.")
            if accesses[-1].site.step > trace.deallocs[name].step:
                trace.fail(accesses[-1].site, f"uses {accesses[-1].label} after its dealloc.")
