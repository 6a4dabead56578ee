"""States each block of a function as a scheduling problem."""

from collections.abc import Iterator, Mapping, Sequence

from memplan.ir.analysis.accesses import Scope, Site, Trace, common_scope
from memplan.ir.analysis.aliasing import offers
from memplan.ir.passes.reorder.dataflow import Dataflow, Task
from memplan.ir.passes.reorder.precedence import precedence
from memplan.ir.program import Program
from memplan.ir.statements import Alloc, Dealloc
from memplan.ir.tensors import Kind


def owners(program: Program, trace: Trace, io_in_workspace: bool) -> dict[str, Scope]:
    """By tensor that takes turns in memory: the innermost block that holds its whole life."""
    found = {name: site.scope for name, site in trace.allocs.items()}
    for name, accesses in trace.accesses.items():
        kind = program.tensors[name].kind
        if kind is Kind.ACTIVATION:
            found.setdefault(name, common_scope(accesses[0].site, accesses[-1].site))
        elif kind in (Kind.INPUT, Kind.OUTPUT) and io_in_workspace and trace.is_entry:
            found[name] = trace.body
    return {name: scope for name, scope in found.items() if not program.tensors[name].is_register}


def to_dataflow(
    program: Program, trace: Trace, scope: Scope, owner: Mapping[str, Scope], inner_peaks: Sequence[int]
) -> Dataflow:
    """`inner_peaks` gives, by statement, the bytes that its own blocks or its callee need."""
    sizes: list[int] = []
    current: dict[str, int] = {}  # By tensor: the buffer that stands for its present contents.
    inputs, tasks = set(), []
    for site, inner_peak in zip(scope.sites, inner_peaks, strict=True):
        names = dict.fromkeys(name for name in _mentioned(site) if owner.get(name) is scope)
        # A tensor is dead between a last read and a full overwrite, so its new contents are a new buffer.
        renewed = _overwritten(site).difference(trace.allocs)
        born = [name for name in names if name not in current or name in renewed]
        for name in born:
            tensor = program.tensors[name]
            if tensor.kind is Kind.INPUT:
                inputs.add(len(sizes))
            current[name] = len(sizes)
            sizes.append(tensor.type.nbytes + -tensor.type.nbytes % (tensor.alignment or program.alignment))
        savings: dict[int, int] = {}
        for output, source, lead in _handovers(program, site):
            if output in born and source in names:
                shared = min(sizes[current[output]] - lead, sizes[current[source]])
                savings[current[source]] = max(savings.get(current[source], 0), shared)
        tasks.append(Task(frozenset(current[name] for name in names), inner_peak, savings))
    outputs = {buffer for name, buffer in current.items() if program.tensors[name].kind is Kind.OUTPUT}
    graph = precedence(program, trace.function, scope)
    return Dataflow(tasks, graph, sizes, frozenset(inputs), frozenset(outputs))


def _mentioned(site: Site) -> Iterator[str]:
    if isinstance(site.statement, Alloc | Dealloc):
        yield site.statement.tensor
    for inner in site.walk():
        yield from (access.origin for access in inner.accesses)


def _overwritten(site: Site) -> set[str]:
    read = {access.origin for inner in site.walk() for access in inner.accesses if access.reads}
    return {access.origin for access in site.accesses if access.replaces} - read


def _handovers(program: Program, site: Site) -> Iterator[tuple[str, str, int]]:
    """The tensor written, the tensor that it may run into, and by how many bytes it must lead."""
    for offer in offers(site):
        output, source = program.windows[offer.output], program.windows[offer.input]
        if output.whole and output.origin != source.origin:
            yield output.origin, source.origin, offer.lead or 0
