"""Where to branch next: the most constrained section of any valley, and the buffer to try there."""

import math

from memplan.heuristics.arrays import NONE, UNLIMITED
from memplan.heuristics.jit import inline_kernel
from memplan.heuristics.packing import Packing, lowest_allowed
from memplan.solver.search.conflicts import note_failure
from memplan.solver.search.queries import gather, room_above
from memplan.solver.search.state import (
    DEAD_END,
    FORCED,
    LEAST_SLACK,
    LOWEST_FIRST,
    MUST_RISE,
    SAVED,
    Layout,
    Search,
)


@inline_kernel
def most_constrained_valley(packing: Packing, layout: Layout, search: Search) -> int:
    """Its first section. Only the segments that changed since the last call are assessed again."""
    best, best_score, first = NONE, math.inf, 0
    while first < packing.sections and best_score >= FORCED:
        valley = search.valleys[first]
        if valley.stop == 0:
            _assess(packing, layout, search, first)
        if valley.score < best_score:
            best, best_score = first, valley.score
        first = valley.stop
        search.registers[0].work += 2
    return best


@inline_kernel
def _assess(packing: Packing, layout: Layout, search: Search, first: int) -> None:
    """Find where the level segment from `first` ends, and score it if it is a valley."""
    valley, floor, stop = search.valleys[first], search.floor[first], first + 1
    valley.score = math.inf
    if search.remaining[first] == 0:
        while stop < packing.sections and search.remaining[stop] == 0:
            stop += 1
        valley.stop = stop
        return
    while search.crossing[stop - 1] and search.floor[stop] == floor:
        stop += 1
    valley.stop = stop
    left = search.floor[first - 1] if first and search.crossing[first - 1] else UNLIMITED
    right = search.floor[stop] if search.crossing[stop - 1] else UNLIMITED
    search.registers[0].work += 8 + stop - first
    if min(left, right) > floor:
        _score_valley(packing, layout, search, first, min(left, right))


@inline_kernel
def _score_valley(packing: Packing, layout: Layout, search: Search, first: int, wall: int) -> None:
    valley, floor, change = search.valleys[first], search.floor[first], search.scratch[0]
    for section in range(first, valley.stop + 1):
        change[section] = 0
    smallest, smallest_banned, rise = UNLIMITED, UNLIMITED, wall
    begin, end = layout.from_section[first], layout.from_section[valley.stop]
    for index in range(gather(layout, search, begin, end, first, valley.stop)):
        buffer = search.gathered[index]
        level = _next_level(packing, layout, search, buffer, floor)
        if level > floor:
            rise = min(rise, level)
        elif search.banned_at[buffer] == floor:
            smallest_banned = min(smallest_banned, packing.padded_size[buffer])
        else:
            change[packing.first[buffer]] += 1
            change[packing.stop[buffer]] -= 1
            smallest = min(smallest, packing.padded_size[buffer])
    if smallest < UNLIMITED:
        _score_sections(packing, layout, search, first, min(rise, floor + smallest))
    elif smallest_banned <= rise - floor:  # The branch that placed it covered this one.
        valley.score = DEAD_END
    else:
        valley.score, valley.rise_to = MUST_RISE, rise


@inline_kernel
def _score_sections(packing: Packing, layout: Layout, search: Search, first: int, next_floor: int) -> None:
    """A section's options are its candidates, and staying empty up to `next_floor` if it has the room."""
    registers, valley, floor = search.registers[0], search.valleys[first], search.floor[first]
    room, room_if_skipped = room_above(packing, search, floor), room_above(packing, search, next_floor)
    registers.work += 2 * (valley.stop - first)
    candidates = 0
    for section in range(first, valley.stop):
        candidates += search.scratch[0, section]
        options = candidates + int(search.remaining[section] <= room_if_skipped)
        if options == 0:
            note_failure(layout, search, section, floor)
            valley.score = DEAD_END
            return
        if candidates:
            slack = room - search.remaining[section]
            score = (
                slack + 1 + options * 1e-3 if registers.style & LEAST_SLACK else options
            ) / search.weight[section]
            score = FORCED if options == 1 else score
            if score < valley.score:
                valley.score, valley.section = score, section
    if registers.style & LOWEST_FIRST and valley.score != FORCED:
        valley.score = floor + valley.score / (valley.score + 1)


@inline_kernel
def _next_level(packing: Packing, layout: Layout, search: Search, buffer: int, floor: int) -> int:
    """The lowest offset from `floor` up that the buffer may take. Of equal buffers, the first goes first."""
    twin = layout.twin[buffer]
    if twin != NONE and search.offset[twin] == NONE:
        return UNLIMITED
    search.registers[0].work += len(packing.reserved)
    return lowest_allowed(packing, search.offset, buffer, max(floor, packing.pin[buffer]))


@inline_kernel
def preferred_candidate(packing: Packing, layout: Layout, search: Search, first: int) -> int:
    """Of the buffers that can sit on the valley's chosen section: long, troublesome, flush with a wall."""
    valley, floor = search.valleys[first], search.floor[first]
    best, best_priority = NONE, -1.0
    begin, end = layout.from_section[first], layout.from_section[valley.section + 1]
    for index in range(gather(layout, search, begin, end, valley.section, valley.stop)):
        buffer = search.gathered[index]
        if search.banned_at[buffer] == floor or _next_level(packing, layout, search, buffer, floor) > floor:
            continue
        priority, top = (
            search.priority[buffer] * (1 + search.activity[buffer]),
            floor + packing.padded_size[buffer],
        )
        if packing.first[buffer] == first:
            priority *= 4 if first and search.floor[first - 1] == top else 2
        if packing.stop[buffer] == valley.stop:
            priority *= 4 if valley.stop < packing.sections and search.floor[valley.stop] == top else 2
        if search.registers[0].style & SAVED and search.saved[buffer] == floor:
            priority *= 1e3
        if priority > best_priority:
            best, best_priority = buffer, priority
    return best
