"""This module defines and allocates the arrays that the exact search works on."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memplan.heuristics.arrays import NONE, Floats, Ints
from memplan.heuristics.intervals import group_starts, section_totals
from memplan.heuristics.packing import Packing

Records = NDArray[Any]

PLACE, BAN, RAISE = range(3)
"""A decision places a buffer on a valley's floor, bans it from that level, or raises the valley."""

DECISION = np.dtype(
    [
        ("kind", np.int64),
        ("buffer", np.int64),
        ("first", np.int64),  # the sections whose floor it changed
        ("stop", np.int64),
        ("floor", np.int64),  # their floor before the decision
        ("trail", np.int64),  # the trail's length before the decision
        ("banned_at", np.int64),  # for a ban: the level that the buffer was banned from before
        ("seen_first", np.int64),  # for a raise: the sections it depends on, the valley and its walls
        ("seen_stop", np.int64),
    ]
)

REGISTERS = np.dtype(
    [
        ("capacity", np.int64),  # the top being tried, or NONE if the next call starts afresh
        ("ceiling", np.int64),  # the capacity, plus the padding that may stick out of it
        ("depth", np.int64),  # the count of decisions in force
        ("trail", np.int64),  # the trail's length
        ("unplaced", np.int64),  # the count of unplaced buffers
        ("failures_left", np.int64),  # until the next restart
        ("restarts", np.int64),
        ("style", np.int64),
        ("random", np.uint64),  # the random generator's state
        ("work", np.int64),
    ]
)

DEAD_END, MUST_RISE, FORCED = -3.0, -2.0, -1.0
"""These scores are below all others, so a valley that leaves no choice is dealt with first."""

VALLEY = np.dtype(
    [
        ("stop", np.int64),  # the segment's stop section, or 0 if it must be assessed again
        ("section", np.int64),  # its most constrained section
        ("rise_to", np.int64),  # its next floor, if the score is MUST_RISE
        ("score", np.float64),  # the lowest is branched on; infinite if the segment is not a valley
    ]
)

LOWEST_FIRST, LEAST_SLACK, BY_BULK, SAVED = 1, 2, 4, 8
"""A style is a sum of these flags, and guides one dive. The search branches on the section with the fewest
options, unless LOWEST_FIRST picks the lowest valley or LEAST_SLACK the section with the least spare room.
BY_BULK prefers large buffers as well as long-lived ones. SAVED prefers a buffer at its last offset."""


class Layout(NamedTuple):
    """A layout holds the read-only tables that all streams share. Bit sets hold 64 buffers to a word."""

    from_section: Ints  # by section: the first buffer that starts there or later
    ended_by: Ints  # by section: the bit set of buffers that stop there or earlier
    first_word: Ints  # by section: the first word of `ended_by` that is not full
    load: Ints  # by section: the total padded size of its buffers
    initial_crossing: Ints  # by section: how many of its buffers are also live in the next
    length: Floats  # by buffer: its base priority, usually the length of its lifetime
    twin: Ints  # by buffer: an interchangeable buffer that must be placed before it, or NONE


class Search(NamedTuple):
    """A search holds the state of one stream, so that it can pause and resume between slices of work."""

    registers: Records  # a single record of the scalars, so that kernels can change them
    floor: Ints  # by section: the height of the skyline
    remaining: Ints  # by section: the total padded size of its unplaced buffers
    crossing: Ints  # by section: how many of its unplaced buffers are also live in the next
    weight: Floats  # by section: how often it failed lately
    valleys: Records  # by a segment's first section: its cached assessment
    unplaced: Ints  # a bit set of buffers
    offset: Ints  # by buffer: its offset, or NONE while it is unplaced
    lowest: Ints  # by buffer: the lowest offset still possible, given the floors under it
    latest: Ints  # by buffer: the highest offset allowed
    banned_at: Ints  # by buffer: a level at which it is known not to sit
    priority: Floats  # by buffer: how early this dive tries it
    activity: Floats  # by buffer: how often it was left with no room lately
    saved: Ints  # by buffer: where it sat last
    best: Ints  # by buffer: where it sits in the best plan
    decisions: Records  # by depth: the stack of decisions in force
    conflict_sets: Ints  # by depth: a ban's conflict set; the last row is the current failure's
    trail: Ints  # the undo log: rows of a buffer and its previous `lowest`
    gathered: Ints  # scratch: the buffers that `gather` found
    scratch: Ints  # two rows of working space


def lay_out(packing: Packing, length: Floats) -> Layout:
    """Builds the read-only tables for a packing."""
    count, sections = len(packing.padded_size), packing.sections
    buffers = np.arange(count)
    ended_by = np.zeros((sections + 1, count // 64 + 1), np.int64)
    np.bitwise_or.at(ended_by, (packing.stop, buffers >> 6), 1 << (buffers & 63))
    ended_by = np.bitwise_or.accumulate(ended_by)
    return Layout(
        from_section=group_starts(packing.first, sections),
        ended_by=ended_by,
        first_word=(ended_by != -1).argmax(axis=1),
        load=section_totals(packing.first, packing.stop, packing.padded_size, sections),
        initial_crossing=section_totals(packing.first, packing.stop - 1, 1, sections),
        length=length,
        twin=_twins(packing, length),
    )


def _twins(packing: Packing, length: Floats) -> Ints:
    """Links each buffer to an interchangeable one to place before it, which breaks their symmetry."""
    separated = np.diff(packing.separations.begin) * np.arange(1, len(packing.padded_size) + 1)
    traits = np.array([packing.first, packing.stop, packing.size, packing.alignment, packing.pin, separated])
    order = np.lexsort((-length, *traits))
    traits = traits[:, order]
    twin = np.full(len(order), NONE)
    twin[order[1:]] = np.where((traits[:, 1:] == traits[:, :-1]).all(axis=0), order[:-1], NONE)
    return twin


def new_search(packing: Packing, best: Ints, seed: int) -> Search:
    """Allocates a stream's state, given the best plan so far. The first restart fills in the rest."""
    count, sections = len(packing.padded_size), packing.sections
    depth = 16 * count + 256

    def ints(*shape: int) -> Ints:
        return np.empty(shape, np.int64)

    registers = np.zeros(1, REGISTERS)
    registers["random"], registers["capacity"] = seed, NONE
    return Search(
        registers=registers,
        floor=ints(sections),
        remaining=ints(sections),
        crossing=ints(sections),
        weight=np.ones(sections),
        valleys=np.empty(sections, VALLEY),
        unplaced=ints(count // 64 + 1),
        offset=ints(count),
        lowest=ints(count),
        latest=ints(count),
        banned_at=ints(count),
        priority=np.empty(count),
        activity=np.zeros(count),
        saved=best.copy(),
        best=best.copy(),
        decisions=np.empty(depth, DECISION),
        conflict_sets=ints(depth + 1, sections // 64 + 1),
        trail=ints(min(depth * count, 1 << 22) + count, 2),
        gathered=ints(count),
        scratch=ints(2, max(count, sections) + 1),
    )
