"""This module chooses the next branch: the most constrained section of any valley, and a buffer for it.

A section's count of options is divided by a weight that grows with its failures, as in dom/wdeg (Boussemart,
Hemery, Lecoutre and Sais, "Boosting Systematic Search by Weighting Constraints", 2004).
"""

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

_WORK_PER_SEGMENT, _WORK_TO_ASSESS, _WORK_PER_SECTION = 2, 8, 2
_TIE_BREAK = 1e-3  # Among sections of equal slack, the one with fewer options wins.

_TOUCHES_WALL, _LEVEL_WITH_WALL, _AT_SAVED_OFFSET = 2, 4, 1e3
"""A candidate's priority is multiplied by these. The first two favour a skyline with few segments."""


@inline_kernel
def most_constrained_valley(packing: Packing, layout: Layout, search: Search) -> int:
    """Returns the first section of the lowest-scoring valley. Only changed segments are assessed again."""
    best, best_score, first = NONE, math.inf, 0
    while first < packing.sections and best_score >= FORCED:
        valley = search.valleys[first]
        if valley.stop == 0:
            _assess(packing, layout, search, first)
        if valley.score < best_score:
            best, best_score = first, valley.score
        first = valley.stop
        search.registers[0].work += _WORK_PER_SEGMENT
    return best


@inline_kernel
def _assess(packing: Packing, layout: Layout, search: Search, first: int) -> None:
    """Finds where the segment that begins at `first` ends, and scores it if it is a valley."""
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
    search.registers[0].work += _WORK_TO_ASSESS + stop - first
    if min(left, right) > floor:
        _score_valley(packing, layout, search, first, min(left, right))


@inline_kernel
def _score_valley(packing: Packing, layout: Layout, search: Search, first: int, wall: int) -> None:
    """Scores a valley by its candidates, the buffers that can sit on its floor. With none, it must rise."""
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
    elif smallest_banned <= rise - floor:  # A banned buffer fits in the gap, and that was already tried.
        valley.score = DEAD_END
    else:
        valley.score, valley.rise_to = MUST_RISE, rise


@inline_kernel
def _score_sections(packing: Packing, layout: Layout, search: Search, first: int, next_floor: int) -> None:
    """Gives a valley the score of its most constrained section.

    A section's options are its candidates, and staying empty up to `next_floor` if it has room for that.
    """
    registers, valley, floor = search.registers[0], search.valleys[first], search.floor[first]
    room, room_if_skipped = room_above(packing, search, floor), room_above(packing, search, next_floor)
    registers.work += _WORK_PER_SECTION * (valley.stop - first)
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
            freedom = slack + 1 + options * _TIE_BREAK if registers.style & LEAST_SLACK else options
            score = FORCED if options == 1 else freedom / search.weight[section]
            if score < valley.score:
                valley.score, valley.section = score, section
    if registers.style & LOWEST_FIRST and valley.score != FORCED:
        valley.score = floor + valley.score / (valley.score + 1)


@inline_kernel
def _next_level(packing: Packing, layout: Layout, search: Search, buffer: int, floor: int) -> int:
    """Returns the buffer's lowest allowed offset from `floor` up, or UNLIMITED until its twin is placed."""
    twin = layout.twin[buffer]
    if twin != NONE and search.offset[twin] == NONE:
        return UNLIMITED
    search.registers[0].work += len(packing.reserved)
    return lowest_allowed(packing, search.offset, buffer, max(floor, packing.pin[buffer]))


@inline_kernel
def preferred_candidate(packing: Packing, layout: Layout, search: Search, first: int) -> int:
    """Returns the candidate to try in the chosen section, favouring long, often failing and snug buffers."""
    valley, floor = search.valleys[first], search.floor[first]
    best, best_priority = NONE, -1.0
    begin, end = layout.from_section[first], layout.from_section[valley.section + 1]
    for index in range(gather(layout, search, begin, end, valley.section, valley.stop)):
        buffer = search.gathered[index]
        if search.banned_at[buffer] == floor or _next_level(packing, layout, search, buffer, floor) > floor:
            continue
        priority = search.priority[buffer] * (1 + search.activity[buffer])
        top = floor + packing.padded_size[buffer]
        if packing.first[buffer] == first:
            priority *= _LEVEL_WITH_WALL if first and search.floor[first - 1] == top else _TOUCHES_WALL
        if packing.stop[buffer] == valley.stop:
            is_level = valley.stop < packing.sections and search.floor[valley.stop] == top
            priority *= _LEVEL_WITH_WALL if is_level else _TOUCHES_WALL
        if search.registers[0].style & SAVED and search.saved[buffer] == floor:
            priority *= _AT_SAVED_OFFSET
        if priority > best_priority:
            best, best_priority = buffer, priority
    return best
