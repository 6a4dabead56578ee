"""The valley search's kernel.

Any plan can sink until each buffer rests on another, or on the next offset that it is allowed. So
in a valley of the skyline, a buffer either sits on the floor or is banned from it, and a valley
with nothing left to sit there rises. Each failure names the sections that caused it, and the search
jumps back past the decisions that touched none of them.
"""

from typing import Any

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.jit import kernel, step
from memplan.heuristics.packing import Packing
from memplan.solver.search.branching import most_constrained_valley, preferred_candidate
from memplan.solver.search.conflicts import blame, blame_only, is_blamed
from memplan.solver.search.propagation import lift_neighbours
from memplan.solver.search.restarts import aim, restart
from memplan.solver.search.state import BAN, DEAD_END, MUST_RISE, PLACE, RAISE, Layout, Search

PAUSED, FOUND, REFUTED = range(3)


@kernel
def advance(
    packing: Packing, layout: Layout, search: Search, capacity: int, styles: Ints, work: int
) -> tuple[int, int]:
    """Look for a plan within `capacity` for about `work`. Returns the verdict and the work done."""
    now = search.registers[0]
    now.work = 0
    if capacity != now.capacity and not aim(packing, layout, search, capacity):
        return REFUTED, now.work
    while now.work < work:
        is_full = now.depth == len(search.decisions) or now.trail + len(search.offset) > len(search.trail)
        if now.failures_left <= 0 or is_full:
            restart(packing, layout, search, styles)
        if not _descend(packing, layout, search) and not _backjump(packing, search):
            now.capacity = NONE
            return REFUTED, now.work
        if now.unplaced == 0:
            now.capacity = NONE
            return FOUND, now.work
    return PAUSED, now.work


@step
def _descend(packing: Packing, layout: Layout, search: Search) -> bool:
    """Make one decision. False if it fails, with the sections to blame noted."""
    now = search.registers[0]
    first = most_constrained_valley(packing, layout, search)
    valley, floor = search.valleys[first], search.floor[first]
    seen_first = first - int(first > 0 and search.crossing[first - 1] > 0)
    seen_stop = valley.stop + int(search.crossing[valley.stop - 1] > 0)
    if valley.score == DEAD_END:
        blame_only(search, seen_first, seen_stop)
        return False
    decision = search.decisions[now.depth]
    now.depth += 1
    decision.floor, decision.trail = floor, now.trail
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
        top = floor + packing.size[buffer]
    _set_floor(search, decision.first, decision.stop, top)
    return lift_neighbours(packing, layout, search, decision.first, decision.stop, top)


@step
def _backjump(packing: Packing, search: Search) -> bool:
    """Undo decisions until a placement is to blame, and ban it. False if none is: there is no plan."""
    now, blamed = search.registers[0], search.culprits[-1]
    now.failures_left -= 1
    while now.depth:
        now.depth -= 1
        decision = search.decisions[now.depth]
        guilty = is_blamed(search, decision.first, decision.stop)
        _undo(packing, search, decision)
        if guilty and decision.kind == RAISE:
            blame(search, decision.seen_first, decision.seen_stop)
        elif guilty and decision.kind == BAN:
            for word in range(len(blamed)):
                blamed[word] |= search.culprits[now.depth, word]
        elif guilty:
            blame(search, decision.first, decision.stop)
            for word in range(len(blamed)):
                search.culprits[now.depth, word] = blamed[word]
            decision.kind, decision.banned_at = BAN, search.banned_at[decision.buffer]
            search.banned_at[decision.buffer] = decision.floor
            now.depth += 1
            return True
    return False


@step
def _undo(packing: Packing, search: Search, decision: Any) -> None:
    now = search.registers[0]
    if decision.kind == BAN:
        search.banned_at[decision.buffer] = decision.banned_at
    elif decision.kind == PLACE:
        _set_placed(packing, search, decision.buffer, NONE)
    while now.trail > decision.trail:
        now.trail -= 1
        search.lowest[search.trail[now.trail, 0]] = search.trail[now.trail, 1]
    _set_floor(search, decision.first, decision.stop, decision.floor)


@step
def _set_placed(packing: Packing, search: Search, buffer: int, offset: int) -> None:
    """Place the buffer, or take it back if `offset` is NONE."""
    change = 1 if offset == NONE else -1
    search.offset[buffer] = offset
    search.unplaced[buffer >> 6] ^= 1 << (buffer & 63)
    search.registers[0].unplaced += change
    first, stop, size = packing.first[buffer], packing.stop[buffer], packing.size[buffer]
    for section in range(first, stop):
        search.remaining[section] += change * size
        search.crossing[section] += change
    search.crossing[stop - 1] -= change
    if packing.separations.begin[buffer] < packing.separations.begin[buffer + 1]:
        for section in range(packing.sections):  # Its partners may be in any valley.
            search.valleys[section].stop = 0


@step
def _set_floor(search: Search, first: int, stop: int, floor: int) -> None:
    """Also marks as stale every assessment that looked at these sections."""
    for section in range(first, stop):
        search.floor[section], search.valleys[section].stop = floor, 0
    if stop < len(search.floor):
        search.valleys[stop].stop = 0
    for section in range(first - 1, -1, -1):
        search.valleys[section].stop = 0
        if section and search.floor[section - 1] != search.floor[section] and search.remaining[section]:
            break
    search.registers[0].work += 15 + stop - first
