"""The arrays that the valley search works on."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memplan.heuristics.arrays import NONE, Floats, Ints
from memplan.heuristics.intervals import group_starts, section_totals
from memplan.heuristics.packing import Packing

Records = NDArray[Any]

PLACE, BAN, RAISE = range(3)

DECISION = np.dtype(
    [
        ("kind", np.int64),
        ("buffer", np.int64),
        ("first", np.int64),  # the sections whose floor it changed
        ("stop", np.int64),
        ("floor", np.int64),  # their floor before
        ("trail", np.int64),  # the trail's length before
        ("banned_at", np.int64),  # for a ban: the buffer's ban before
        ("seen_first", np.int64),  # for a raise: the valley with its walls
        ("seen_stop", np.int64),
    ]
)

REGISTERS = np.dtype(
    [
        ("capacity", np.int64),
        ("ceiling", np.int64),  # the capacity, plus the padding that may stick out of it
        ("depth", np.int64),
        ("trail", np.int64),
        ("unplaced", np.int64),
        ("failures_left", np.int64),  # until the next restart
        ("restarts", np.int64),
        ("style", np.int64),
        ("random", np.uint64),
        ("work", np.int64),
    ]
)

DEAD_END, MUST_RISE, FORCED = -3.0, -2.0, -1.0
"""Scores that come before any choice."""

VALLEY = np.dtype(
    [
        ("stop", np.int64),  # of the level segment, or 0 if this entry is stale
        ("section", np.int64),  # its most constrained section
        ("rise_to", np.int64),  # if it must rise
        ("score", np.float64),  # the least is branched on; infinite if this is no valley
    ]
)


LOWEST_FIRST, LEAST_SLACK, BY_BULK, SAVED = 1, 2, 4, 8
"""A style is a sum of these. The first two choose the section to branch on, by default the one with
fewest options. BY_BULK prefers large buffers as well as long ones; SAVED, a buffer's last offset."""


class Layout(NamedTuple):
    """What never changes, and that streams share. Bit sets hold 64 buffers to a word."""

    from_section: Ints  # by section: the first buffer that starts there or later
    ended_by: Ints  # by section: the bit set of buffers that stop there or earlier
    first_word: Ints  # by section: the first word of `ended_by` that is not full
    load: Ints  # by section
    initial_crossing: Ints  # by section: the buffers that go on to the next
    length: Floats  # by buffer: how much it matters that it sits low
    twin: Ints  # by buffer: an earlier one that is the same in every way, or NONE


class Search(NamedTuple):
    """One stream's state. It survives between slices of work."""

    registers: Records  # one
    floor: Ints  # by section: the skyline
    remaining: Ints  # by section: unplaced units
    crossing: Ints  # by section: unplaced buffers that go on to the next
    weight: Floats  # by section: how often it failed lately
    valleys: Records  # by first section of a level segment
    unplaced: Ints  # bit set
    offset: Ints  # by buffer, or NONE
    lowest: Ints  # by buffer: the highest floor under it
    latest: Ints  # by buffer: the highest offset allowed
    banned_at: Ints  # by buffer: a level at which it is known not to sit
    priority: Floats  # by buffer
    activity: Floats  # by buffer: how often it was left with no room lately
    saved: Ints  # by buffer: where it sat last
    best: Ints  # by buffer: where it sits in the best plan
    decisions: Records  # by depth
    conflict_sets: (
        Ints  # by depth: bit set of the sections behind a ban; the last row is for the current failure
    )
    trail: Ints  # buffer, and its `lowest` before
    gathered: Ints  # scratch: the buffers that `gather` found
    scratch: Ints  # two rows


def lay_out(packing: Packing, length: Floats) -> Layout:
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
    separated = np.diff(packing.separations.begin) * np.arange(1, len(packing.padded_size) + 1)
    traits = np.array([packing.first, packing.stop, packing.size, packing.alignment, packing.pin, separated])
    order = np.lexsort((-length, *traits))
    traits = traits[:, order]
    twin = np.full(len(order), NONE)
    twin[order[1:]] = np.where((traits[:, 1:] == traits[:, :-1]).all(axis=0), order[:-1], NONE)
    return twin


def new_search(packing: Packing, best: Ints, seed: int) -> Search:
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
