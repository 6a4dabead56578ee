"""Gives each life of a reused activation a tensor of its own, to be shared and placed on its own."""

from collections import defaultdict
from itertools import count

from msgspec.structs import replace

from memplan.ir.analysis.accesses import Access, Site, common_scope, trace
from memplan.ir.collector import gc_paused
from memplan.ir.expressions import Load
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.program import Program
from memplan.ir.rewriting import rewrite, with_values
from memplan.ir.statements import Call, Handover, Instruction, Operand, Statement, transform_expressions
from memplan.ir.tensors import Kind


@gc_paused()
def split_lifetimes(program: Program) -> Program:
    """A life starts at a full write in the block that holds all the uses. `t` becomes `t`, `t.2`, `t.3`."""
    program = propagate_storage(program)
    taken = set(program.values)
    for each in trace(program).values():
        taken.update(site.statement.name for site in each.sites if isinstance(site.statement, Instruction))
    values = dict(program.values)
    renames: dict[Site, dict[str, str]] = defaultdict(dict)
    split = set()
    for each in trace(program).values():
        for name, accesses in each.accesses.items():
            tensor = program.tensors[name]
            if tensor.kind is not Kind.ACTIVATION or tensor.storage or name in program.viewed:
                continue
            new_names = (new for number in count(2) if (new := f"{name}.{number}") not in taken)
            for life in _lives(accesses)[1:]:
                new_name = next(new_names)
                values[new_name] = replace(tensor, name=new_name)
                split.add(name)
                for access in life:
                    renames[access.site][name] = new_name
    if not split:
        return program
    renamed = rewrite(
        program, lambda site, statement: [_renamed(statement, renames[site])], drop_allocs=split
    )
    return with_values(renamed, values)


def _lives(accesses: list[Access]) -> list[list[Access]]:
    scope = common_scope(accesses[0].site, accesses[-1].site)
    readers = {access.site for access in accesses if access.reads}
    lives: list[list[Access]] = []
    for access in accesses:
        if access.replaces and access.site.scope is scope and access.site not in readers:
            lives.append([])
        elif not lives:
            return []  # It may start from what the last iteration of a loop left in it.
        lives[-1].append(access)
    return lives


def _renamed(statement: Statement, names: dict[str, str]) -> Statement:
    def new(name: str) -> str:
        return names.get(name, name)

    if not names:
        return statement
    if isinstance(statement, Instruction):
        handovers = tuple(Handover(new(h.output), new(h.input), h.lead) for h in statement.handovers)
        statement = replace(statement, handovers=handovers)
    if isinstance(statement, Instruction | Call):
        return replace(statement, operands=tuple(Operand(o.mode, new(o.value)) for o in statement.operands))
    return transform_expressions(
        statement, lambda node: Load(new(node.tensor), node.indices) if isinstance(node, Load) else node
    )
