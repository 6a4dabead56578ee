"""States each family of constraints in a function of its own. It holds only for the buffers in the pool."""

from collections.abc import Sequence

import numpy as np
from ortools.sat.python.cp_model import CpModel, IntVar, LinearExpr

from memplan.heuristics.arrays import NONE
from memplan.heuristics.intervals import merged_ranges
from memplan.solver.cpsat.variables import PoolVariables


def add_placement_rules(model: CpModel, pool: PoolVariables) -> None:
    for add in add_top, add_pins, add_clear_of_pins, add_reserved_ranges, add_no_overlap, add_separations:
        add(model, pool)
    if any(pool.present):
        add_load_limits(model, pool)


def add_top(model: CpModel, pool: PoolVariables) -> None:
    """The pool holds every buffer whole."""
    for buffer, size in enumerate(pool.packing.size.tolist()):
        if size:
            model.add(pool.offset(buffer) + size <= pool.top).only_enforce_if(pool.present[buffer])


def add_pins(model: CpModel, pool: PoolVariables) -> None:
    """A pinned buffer stays at its offset."""
    for buffer in np.flatnonzero(pool.packing.pin != NONE).tolist():
        model.add(pool.offset(buffer) == pool.packing.pin.item(buffer))


def add_clear_of_pins(model: CpModel, pool: PoolVariables) -> None:
    """Nothing overlaps a pinned buffer.

    Pins stay out of `no_overlap_2d`: it studies a few hundred fixed boxes for minutes, deaf to any limit.
    """
    packing, shapes = pool.packing, pool.packing.shapes
    pin = packing.pin[shapes.owners()]
    fixed = np.flatnonzero(pin != NONE)
    for buffer in np.flatnonzero(packing.pin == NONE).tolist() if len(fixed) else ():
        barred: list[tuple[int, int]] = []
        for box in range(shapes.begin[buffer], shapes.begin[buffer + 1]):
            met = fixed[(shapes.first[fixed] < shapes.stop[box]) & (shapes.first[box] < shapes.stop[fixed])]
            below, above = (
                pin[met] + shapes.lo[met] - shapes.hi[box],
                pin[met] + shapes.hi[met] - shapes.lo[box],
            )
            barred += zip((below + 1).tolist(), above.tolist(), strict=True)
        for lo, hi in merged_ranges(barred):
            _add_outside(model, pool.offset(buffer), lo - 1, hi, pool.present[buffer])


def add_reserved_ranges(model: CpModel, pool: PoolVariables) -> None:
    """Nothing touches a reserved range."""
    for lo, hi in pool.packing.reserved.tolist():
        for buffer, size in enumerate(pool.packing.size.tolist()):
            _add_outside(model, pool.offset(buffer), lo - size, hi, pool.present[buffer])


def add_no_overlap(model: CpModel, pool: PoolVariables) -> None:
    """Boxes whose lifetimes meet share no byte. `views`, `gaps` and `read_only` data are all boxes."""
    shapes = pool.packing.shapes
    sections, addresses = [], []
    boxes = np.column_stack([shapes.owners(), *shapes[1:]])
    for buffer, first, stop, lo, hi in boxes[pool.packing.pin[boxes[:, 0]] == NONE].tolist():
        present = pool.present[buffer][0] if pool.present[buffer] else True
        sections.append(model.new_optional_fixed_size_interval_var(first, stop - first, present, ""))
        addresses.append(
            model.new_optional_fixed_size_interval_var(pool.offset(buffer) + lo, hi - lo, present, "")
        )
    model.add_no_overlap_2d(sections, addresses)


def add_separations(model: CpModel, pool: PoolVariables) -> None:
    """Each rule of `conflicts`, `in_place` or `overlaps` forbids some distances between two buffers."""
    for a, b, below, above in pool.packing.separations.pairs().tolist():
        _add_outside(
            model, pool.offset(a) - pool.offset(b), below, above, [*pool.present[a], *pool.present[b]]
        )


def _add_outside(model: CpModel, value: LinearExpr, below: int, above: int, when: Sequence[IntVar]) -> None:
    """Keeps `value` out of a range, by a literal, since a domain with a hole trips OR-Tools' presolve."""
    if below + 1 < above:
        is_below = model.new_bool_var("")
        model.add(value <= below).only_enforce_if([is_below, *when])
        model.add(value >= above).only_enforce_if([~is_below, *when])


def add_load_limits(model: CpModel, pool: PoolVariables) -> None:
    """What is live together fits under the top. The other rules imply this, so alone it relaxes them."""
    packing, shapes = pool.packing, pool.packing.shapes
    owner, height = shapes.owners(), shapes.hi - shapes.lo
    padding = int((packing.padded_size - packing.size).max())
    room = packing.room_below(pool.horizon + padding)
    shares = [literal[0] if literal else 1 for literal in pool.present]
    for section in range(packing.sections):
        live = np.flatnonzero((shapes.first <= section) & (section < shapes.stop))
        load = LinearExpr.weighted_sum(
            [shares[buffer] for buffer in owner[live].tolist()], height[live].tolist()
        )
        model.add(load <= pool.top + padding)
        model.add(load <= room)
    for buffer, alone in enumerate((np.maximum(packing.pin, packing.phase) + packing.size).tolist()):
        model.add(pool.top >= alone).only_enforce_if(pool.present[buffer])
