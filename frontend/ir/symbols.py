"""Where every value of a planned program is."""

from typing import NamedTuple

from memplan.ir.program import Program
from memplan.ir.tensors import Kind, TensorType, View
from memplan.solver.model.plan import Plan

_NUMBERING = {Kind.CONSTANT: 0, Kind.INPUT: 1, Kind.OUTPUT: 1, Kind.STATE: 1, Kind.EXTERNAL: 1}
_LAST = 2


class Symbol(NamedTuple):
    name: str
    number: int
    type: TensorType
    kind: Kind  # A view's is its origin's.
    origin: str
    pool: str | None  # None for what has no place in the plan: registers, parameters, external tensors.
    offset: int | None  # Also None for a view whose position in its origin is unknown.

    @property
    def size(self) -> int:
        return self.type.nbytes

    @property
    def is_input(self) -> bool:
        return self.kind in (Kind.INPUT, Kind.STATE)

    @property
    def is_output(self) -> bool:
        return self.kind in (Kind.OUTPUT, Kind.STATE)


def symbol_table(program: Program, plan: Plan) -> dict[str, Symbol]:
    """Numbered in declared order: first the constants, then the caller's tensors, then the rest."""
    ordered = sorted(
        program.values.values(), key=lambda v: _LAST if isinstance(v, View) else _NUMBERING.get(v.kind, _LAST)
    )
    table = {}
    for number, value in enumerate(ordered):
        origin = program.tensors[program.windows[value.name].origin]
        pool = plan[origin.name].pool if origin.name in plan else None
        offset = plan[value.name].offset if value.name in plan else None
        table[value.name] = Symbol(value.name, number, value.type, origin.kind, origin.name, pool, offset)
    return table
