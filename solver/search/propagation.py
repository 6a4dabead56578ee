"""This module checks that the unplaced buffers still have room after a floor rises.

That is forward checking (Haralick and Elliott, 1980), with a check for overload in each section.
"""

from memplan.heuristics.arrays import NONE
from memplan.heuristics.jit import inline_kernel
from memplan.heuristics.packing import Packing
from memplan.solver.search.conflicts import note_failure, set_conflict, set_overload_conflict
from memplan.solver.search.queries import gather_meeting, room_above
from memplan.solver.search.state import Layout, Search

_SECTIONS_PER_WORK = 2


@inline_kernel
def lift_neighbours(
    packing: Packing, layout: Layout, search: Search, first: int, stop: int, top: int
) -> bool:
    """Lifts the unplaced buffers over `[first, stop)` to `top` or higher. Returns whether they still fit."""
    registers, left, right = search.registers[0], packing.sections, 0
    for index in range(gather_meeting(layout, search, first, stop)):
        buffer = search.gathered[index]
        if search.lowest[buffer] < top:
            search.trail[registers.trail, 0], search.trail[registers.trail, 1] = buffer, search.lowest[buffer]
            registers.trail += 1
            search.lowest[buffer] = top
            if top > search.latest[buffer]:
                section = max(first, packing.first[buffer])
                note_failure(layout, search, section, top)
                set_conflict(search, section, section + 1)
                return False
            left, right = min(left, packing.first[buffer]), max(right, packing.stop[buffer])
    room = room_above(packing, search, top)
    registers.work += max(0, right - left) // _SECTIONS_PER_WORK
    for section in range(left, right):
        if search.remaining[section] > room:
            level = _overloaded_level(packing, layout, search, section)
            if level != NONE:
                note_failure(layout, search, section, level)
                set_overload_conflict(search, section, level)
                return False
    return True


@inline_kernel
def _overloaded_level(packing: Packing, layout: Layout, search: Search, section: int) -> int:
    """Returns a level above which more of the section's buffers must sit than there is room for, or NONE."""
    levels, amounts, count = search.scratch[0], search.scratch[1], 0  # in descending order of level
    for index in range(gather_meeting(layout, search, section, section + 1)):
        buffer = search.gathered[index]
        level = search.lowest[buffer]
        if room_above(packing, search, level) < search.remaining[section]:
            at = 0
            while at < count and levels[at] > level:
                at += 1
            if at == count or levels[at] != level:
                for later in range(count, at, -1):
                    levels[later], amounts[later] = levels[later - 1], amounts[later - 1]
                levels[at], amounts[at] = level, 0
                count += 1
            amounts[at] += packing.padded_size[buffer]
    above = 0
    for at in range(count):
        above += amounts[at]
        if above > room_above(packing, search, levels[at]):
            return int(levels[at])
    return NONE
