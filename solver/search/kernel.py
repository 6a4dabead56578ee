"""This module is the main loop of the exact search, a depth-first search over the valleys of a skyline.

Any plan can be lowered until each buffer rests on another, or on the next offset that it is allowed, so only
such plans are searched. In a valley, a buffer either sits on the floor or is banned from that level, and a
valley with no buffer left to sit there rises. After a failure, the search jumps back past the decisions that
touched no section of its conflict set. That is conflict-directed backjumping (Prosser, "Hybrid Algorithms for
the Constraint Satisfaction Problem", 1993).
"""

from typing import Any

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.jit import inline_kernel, kernel
from memplan.heuristics.packing import Packing
from memplan.solver.search.branching import most_constrained_valley, preferred_candidate
from memplan.solver.search.conflicts import add_to_conflict, meets_conflict, set_conflict
from memplan.solver.search.propagation import lift_neighbours
from memplan.solver.search.restarts import aim, restart
from memplan.solver.search.state import BAN, DEAD_END, MUST_RISE, PLACE, RAISE, Layout, Search

PAUSED, FOUND, REFUTED = range(3)
_WORK_TO_SET_FLOOR = 15


@kernel
def advance(
    packing: Packing, layout: Layout, search: Search, capacity: int, styles: Ints, work: int
) -> tuple[int, int]:
    """Searches for a plan within `capacity` until about `work` is done. Returns the verdict and the work."""
    registers = search.registers[0]
    registers.work = 0
    if capacity != registers.capacity and not aim(packing, layout, search, capacity):
        return REFUTED, registers.work
    while registers.work < work:
        trail_is_full = registers.trail + len(search.offset) > len(search.trail)
        if registers.failures_left <= 0 or registers.depth == len(search.decisions) or trail_is_full:
            restart(packing, layout, search, styles)
        if not _descend(packing, layout, search) and not _backjump(packing, search):
            registers.capacity = NONE
            return REFUTED, registers.work
        if registers.unplaced == 0:
            registers.capacity = NONE
            return FOUND, registers.work
    return PAUSED, registers.work


@inline_kernel
def _descend(packing: Packing, layout: Layout, search: Search) -> bool:
    """Makes one decision. If that fails, it fills the conflict set and returns False."""
    registers = search.registers[0]
    first = most_constrained_valley(packing, layout, search)
    valley, floor = search.valleys[first], search.floor[first]
    seen_first = first - int(first > 0 and search.crossing[first - 1] > 0)
    seen_stop = valley.stop + int(search.crossing[valley.stop - 1] > 0)
    if valley.score == DEAD_END:
        set_conflict(search, seen_first, seen_stop)
        return False
    decision = search.decisions[registers.depth]
    registers.depth += 1
    decision.floor, decision.trail = floor, registers.trail
    if valley.score == MUST_RISE:
        decision.kind, decision.first, decision.stop = RAISE, first, valley.stop
        decision.seen_first, decision.seen_stop = seen_first, seen_stop
        top = valley.rise_to
    else:
        buffer = preferred_candidate(packing, layout, search, first)
        decision.kind, decision.buffer = PLACE, buffer
        decision.first, decision.stop = packing.first[buffer], packing.stop[buffer]
        _set_placed(packing, search, buffer, floor)
        search.saved[buffer] = floor
        top = floor + packing.padded_size[buffer]
    _set_floor(search, decision.first, decision.stop, top)
    return lift_neighbours(packing, layout, search, decision.first, decision.stop, top)


@inline_kernel
def _backjump(packing: Packing, search: Search) -> bool:
    """Undoes decisions up to a placement in the conflict set, and bans it. Returns False if there is none."""
    registers, conflict_set = search.registers[0], search.conflict_sets[-1]
    registers.failures_left -= 1
    while registers.depth:
        registers.depth -= 1
        decision = search.decisions[registers.depth]
        in_conflict = meets_conflict(search, decision.first, decision.stop)
        _undo(packing, search, decision)
        if in_conflict and decision.kind == RAISE:
            add_to_conflict(search, decision.seen_first, decision.seen_stop)
        elif in_conflict and decision.kind == BAN:
            for word in range(len(conflict_set)):
                conflict_set[word] |= search.conflict_sets[registers.depth, word]
        elif in_conflict:
            add_to_conflict(search, decision.first, decision.stop)
            for word in range(len(conflict_set)):
                search.conflict_sets[registers.depth, word] = conflict_set[word]
            decision.kind, decision.banned_at = BAN, search.banned_at[decision.buffer]
            search.banned_at[decision.buffer] = decision.floor
            registers.depth += 1
            return True
    return False


@inline_kernel
def _undo(packing: Packing, search: Search, decision: Any) -> None:
    registers = search.registers[0]
    if decision.kind == BAN:
        search.banned_at[decision.buffer] = decision.banned_at
    elif decision.kind == PLACE:
        _set_placed(packing, search, decision.buffer, NONE)
    while registers.trail > decision.trail:
        registers.trail -= 1
        search.lowest[search.trail[registers.trail, 0]] = search.trail[registers.trail, 1]
    _set_floor(search, decision.first, decision.stop, decision.floor)


@inline_kernel
def _set_placed(packing: Packing, search: Search, buffer: int, offset: int) -> None:
    """Places the buffer at `offset`, or takes it back if that is NONE."""
    change = 1 if offset == NONE else -1
    search.offset[buffer] = offset
    search.unplaced[buffer >> 6] ^= 1 << (buffer & 63)
    search.registers[0].unplaced += change
    first, stop, size = packing.first[buffer], packing.stop[buffer], packing.padded_size[buffer]
    for section in range(first, stop):
        search.remaining[section] += change * size
        search.crossing[section] += change
    search.crossing[stop - 1] -= change
    if packing.separations.begin[buffer] < packing.separations.begin[buffer + 1]:
        for section in range(packing.sections):  # Its partners may be in any valley.
            search.valleys[section].stop = 0


@inline_kernel
def _set_floor(search: Search, first: int, stop: int, floor: int) -> None:
    """Sets the floor of `[first, stop)`, and marks as stale every assessment that read those sections."""
    for section in range(first, stop):
        search.floor[section], search.valleys[section].stop = floor, 0
    if stop < len(search.floor):
        search.valleys[stop].stop = 0
    for section in range(first - 1, -1, -1):
        search.valleys[section].stop = 0
        if section and search.floor[section - 1] != search.floor[section] and search.remaining[section]:
            break
    search.registers[0].work += _WORK_TO_SET_FLOOR + stop - first
