"""Makes the model's variables, which say for each pool who is in it, where, and how high it reaches."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ortools.sat.python.cp_model import CpModel, IntVar, LinearExpr

from memplan.heuristics.arrays import Ints
from memplan.heuristics.packing import Packing
from memplan.solver.reduction.pool import Reduction


@dataclass(frozen=True)
class PoolVariables:
    """Holds the variables of one pool. The lists are by buffer of `packing`."""

    reduction: Reduction
    packing: Packing
    horizon: int  # the highest top that the model considers
    top: IntVar
    present: Sequence[Sequence[IntVar]]  # the literal that puts it in this pool, or none if it has no choice
    slots: Sequence[IntVar]  # its offset divided by its alignment; empty if the model only chooses pools

    def offset(self, buffer: int) -> LinearExpr:
        """Returns the buffer's offset, which obeys its `alignment` by construction."""
        return self.slots[buffer] * self.packing.alignment.item(buffer) + self.packing.phase.item(buffer)


def new_variables(
    model: CpModel, reductions: Sequence[Reduction], horizons: Sequence[int], with_offsets: bool = True
) -> list[PoolVariables]:
    """Makes variables that put each buffer in exactly one pool that its `pools` and `targets` allow."""
    options = Counter(row for reduction in reductions for row in reduction.rows.tolist())
    choices: dict[int, list[IntVar]] = defaultdict(list)
    pools = []
    for reduction, horizon in zip(reductions, horizons, strict=True):
        packing, rows = reduction.with_handovers.packing, reduction.rows.tolist()
        present = [[model.new_bool_var("")] if options[row] > 1 else [] for row in rows]
        for row, literal in zip(rows, present, strict=True):
            choices[row] += literal
        highest = ((horizon - packing.size - packing.phase) // packing.alignment).clip(0).tolist()
        slots = [model.new_int_var(0, slot, "") for slot in highest] if with_offsets else []
        pools.append(
            PoolVariables(reduction, packing, horizon, model.new_int_var(0, horizon, ""), present, slots)
        )
    for literals in filter(None, choices.values()):
        model.add_exactly_one(literals)
    return pools


def add_hint(model: CpModel, pool: PoolVariables, inside: Sequence[bool], offsets: Ints) -> None:
    """Starts the search from a plan that has the buffers `inside` this pool at `offsets`, in units."""
    packing, top = pool.packing, 0
    for buffer, is_inside in enumerate(inside):
        for literal in pool.present[buffer]:
            model.add_hint(literal, is_inside)
        offset = offsets.item(buffer) if is_inside else 0
        top = max(top, (offset + packing.size.item(buffer)) * is_inside)
        if pool.slots:
            model.add_hint(pool.slots[buffer], offset // packing.alignment.item(buffer))
    model.add_hint(pool.top, top)
