"""This module places buffers one at a time in a given order, by first fit or best fit, under every rule.

With the largest first, that is first-fit decreasing (Johnson, "Near-optimal bin packing algorithms", 1973).
Occupied addresses are kept in a segment tree over the sections, whose nodes hold lists of merged ranges. A
buffer reads O(log n) of those lists, so the pairs that conflict are never enumerated.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Ints
from memplan.heuristics.clock import Checkpoint, no_checkpoint
from memplan.heuristics.jit import inline_kernel, kernel
from memplan.heuristics.packing import Packing, lowest_allowed

_FAN = 8
"""A node has this many children. Most buffers are short-lived, and touch one node on each level."""

_SLICE = 20_000_000
"""The kernel returns to Python, where Ctrl-C is noticed, after this much work."""

_WORK_PER_ATTEMPT, _WORK_TO_OPEN_LIST, _WORK_TO_SCAN_LIST, _WORK_TO_JOIN_LIST = 300, 80, 14, 20
_BEGIN, _LENGTH, _ROOM = range(3)  # These are the columns of `_Occupancy.lists`.


class Fit(IntEnum):
    FIRST = 0
    """The buffer takes the lowest gap that fits."""
    BEST = 1
    """The buffer takes the tightest gap that fits, or else goes on top."""
    ON_TOP = 2
    """The buffer goes above all that it conflicts with, so gaps are never filled."""


class Placed(NamedTuple):
    offsets: Ints
    """The offset is NONE for a buffer that was left out, or that found no room under the capacity."""
    work: int


class _Occupancy(NamedTuple):
    """This is the segment tree. List `2v` has the boxes that span node `v`; `2v + 1`, all at or below it."""

    levels: Ints  # by level, from the leaves up: its first node
    lists: Ints  # by list: where it begins in `ranges`, its length, and its room
    ranges: Ints  # lo, hi; ascending and disjoint within a list
    used: Ints  # one value: the rows of `ranges` given out
    nodes: Ints  # scratch: the lists that one box touches
    cursors: Ints  # scratch, by list consulted: position, end, and the box's lo and hi


def place_in_order(
    packing: Packing,
    order: Ints,
    fit: Fit = Fit.FIRST,
    capacity: int = UNLIMITED,
    preferred: Ints | None = None,
    checkpoint: Checkpoint = no_checkpoint,
) -> Placed:
    """Places the pinned buffers and then those in `order`, each at its `preferred` offset if that is free."""
    is_pinned = packing.pin != NONE
    order = np.concatenate([is_pinned.nonzero()[0], order[~is_pinned[order]]])
    offsets = packing.pin.copy()
    preferred = np.full(len(offsets), NONE) if preferred is None else preferred
    widths = [packing.sections]
    while widths[-1] >= _FAN:
        widths.append(-(-widths[-1] // _FAN))
    per_box = 4 * _FAN * len(widths)
    occupancy = _Occupancy(
        levels=np.cumsum([0, *widths[:-1]]),
        lists=np.zeros((2 * sum(widths), 3), np.int64),
        ranges=np.empty((32 * len(order) + 1, 2), np.int64),  # Pages that stay untouched cost nothing.
        used=np.zeros(1, np.int64),
        nodes=np.empty(per_box, np.int64),
        cursors=np.empty((per_box * int(np.diff(packing.shapes.begin).max()), 4), np.int64),
    )
    done = work = 0
    while done < len(order):
        checkpoint()
        done, spent, full = _place(packing, occupancy, order, done, int(fit), capacity, preferred, offsets)
        work += spent
        if full:
            roomier = np.empty((2 * len(occupancy.ranges), 2), np.int64)
            roomier[: len(occupancy.ranges)] = occupancy.ranges
            occupancy = occupancy._replace(ranges=roomier)
    return Placed(offsets, work)


@kernel
def _place(
    packing: Packing,
    occupancy: _Occupancy,
    order: Ints,
    done: int,
    fit: int,
    capacity: int,
    preferred: Ints,
    offsets: Ints,
) -> tuple[int, int, bool]:
    """Places buffers from `order[done]` on. Returns the new `done`, the work, and if `ranges` is full."""
    work = 0
    while done < len(order) and work < _SLICE:
        buffer = order[done]
        if offsets[buffer] == NONE:  # It has one if pinned, or if `ranges` filled up on its turn.
            offsets[buffer], spent = _choose(
                packing, occupancy, offsets, buffer, fit, capacity, preferred[buffer]
            )
            work += spent
        if offsets[buffer] != NONE:
            has_room, spent = _occupy(packing, occupancy, buffer, offsets[buffer])
            work += spent
            if not has_room:
                return done, work, True
        done += 1
    return done, work, False


@inline_kernel
def _choose(
    packing: Packing,
    occupancy: _Occupancy,
    offsets: Ints,
    buffer: int,
    fit: int,
    capacity: int,
    preferred: int,
) -> tuple[int, int]:
    """Returns an offset for `buffer`, or NONE, and the work done. Attempt 0 tries only `preferred`."""
    latest = capacity - packing.size[buffer]
    level, limit, work = preferred, min(preferred, latest), 0
    best, least_slack = NONE, UNLIMITED + 1
    for attempt in range(int(preferred == NONE), 2):
        lists = _open_cursors(packing, occupancy, buffer)
        work += _WORK_PER_ATTEMPT + _WORK_TO_OPEN_LIST * lists
        if attempt:
            level = _highest(packing, occupancy, offsets, buffer, lists) if fit == Fit.ON_TOP else 0
            limit = latest
        while level <= limit:
            level = lowest_allowed(packing, offsets, buffer, level)
            clear, slack = _clear_lists(occupancy, lists, level)
            work += len(packing.reserved) + _WORK_TO_SCAN_LIST * lists
            work += packing.separations.begin[buffer + 1] - packing.separations.begin[buffer]
            if clear == level <= limit:
                slack = min(slack, _slack_to_partners(packing, offsets, buffer, level))
                if slack < least_slack:
                    best, least_slack = level, slack
                if fit != Fit.BEST or slack == 0 or slack == UNLIMITED:
                    break
                clear += slack + 1
            level = clear
        if best != NONE:
            break
    return best, work


@inline_kernel
def _touched_lists(occupancy: _Occupancy, first: int, stop: int, writing: bool) -> int:
    """Fills `nodes` with the lists that a box over `[first, stop)` reads or joins, and returns how many."""
    nodes, count = occupancy.nodes, 0
    # On each level, the box spans the nodes `[left, right)` and touches those from `low` to `high`.
    left, right, low, high = first, stop, first, stop - 1
    for level in range(len(occupancy.levels)):
        base, next_left, next_right = occupancy.levels[level], -(-left // _FAN), right // _FAN
        for node in range(low, high + 1, max(1, high - low)):
            if not left <= node < right:
                nodes[count] = 2 * (base + node) + writing
                count += 1
        node = left
        while node < right:
            if next_left <= node // _FAN < next_right:  # A node on the next level covers these.
                node = next_right * _FAN
                continue
            nodes[count], nodes[count + 1] = 2 * (base + node) + 1, 2 * (base + node)
            count += 2 if writing and level else 1
            node += 1
        left, right, low, high = next_left, next_right, low // _FAN, high // _FAN
    return count


@inline_kernel
def _open_cursors(packing: Packing, occupancy: _Occupancy, buffer: int) -> int:
    """Puts a cursor at the start of each non-empty list that the buffer must clear, and returns how many."""
    shapes, cursors, count = packing.shapes, occupancy.cursors, 0
    for box in range(shapes.begin[buffer], shapes.begin[buffer + 1]):
        for index in range(_touched_lists(occupancy, shapes.first[box], shapes.stop[box], False)):
            node = occupancy.nodes[index]
            if occupancy.lists[node, _LENGTH]:
                cursors[count, 0] = occupancy.lists[node, _BEGIN]
                cursors[count, 1] = occupancy.lists[node, _BEGIN] + occupancy.lists[node, _LENGTH]
                cursors[count, 2], cursors[count, 3] = shapes.lo[box], shapes.hi[box]
                count += 1
    return count


@inline_kernel
def _clear_lists(occupancy: _Occupancy, lists: int, level: int) -> tuple[int, int]:
    """Lifts `level` past each list in turn, and returns it with the slack above. It is free if unmoved."""
    cursors, ranges, slack = occupancy.cursors, occupancy.ranges, UNLIMITED
    for index in range(lists):
        position, end, lo, hi = cursors[index, 0], cursors[index, 1], cursors[index, 2], cursors[index, 3]
        while position < end and ranges[position, 0] < level + hi:
            level = max(level, ranges[position, 1] - lo)
            position += 1
        cursors[index, 0] = position
        if position < end:
            slack = min(slack, ranges[position, 0] - level - hi)
    return level, slack


@inline_kernel
def _slack_to_partners(packing: Packing, offsets: Ints, buffer: int, level: int) -> int:
    """Returns how far the buffer could rise from `level` before it breaks a separation."""
    separations, slack = packing.separations, UNLIMITED
    for entry in range(separations.begin[buffer], separations.begin[buffer + 1]):
        other = offsets[separations.partner[entry]]
        if other != NONE and level <= other + separations.below[entry]:
            slack = min(slack, other + separations.below[entry] - level)
    return slack


@inline_kernel
def _highest(packing: Packing, occupancy: _Occupancy, offsets: Ints, buffer: int, lists: int) -> int:
    """Returns the lowest offset that is above every placed buffer with which this one conflicts."""
    cursors, separations, level = occupancy.cursors, packing.separations, 0
    for index in range(lists):
        level = max(level, occupancy.ranges[cursors[index, 1] - 1, 1] - cursors[index, 2])
    for entry in range(separations.begin[buffer], separations.begin[buffer + 1]):
        if offsets[separations.partner[entry]] != NONE:
            level = max(level, offsets[separations.partner[entry]] + separations.above[entry])
    return level


@inline_kernel
def _occupy(packing: Packing, occupancy: _Occupancy, buffer: int, offset: int) -> tuple[bool, int]:
    """Adds the buffer's boxes to the tree. Returns whether `ranges` had room, and the work.

    The call can be repeated with more room. The work of an attempt already covers the first box.
    """
    shapes, work = packing.shapes, 0
    for box in range(shapes.begin[buffer], shapes.begin[buffer + 1]):
        for index in range(_touched_lists(occupancy, shapes.first[box], shapes.stop[box], True)):
            node = occupancy.nodes[index]
            if box > shapes.begin[buffer]:
                work += _WORK_TO_JOIN_LIST + occupancy.lists[node, _LENGTH] // 2
            if not _add_range(occupancy, node, offset + shapes.lo[box], offset + shapes.hi[box]):
                return False, work
    return True, work


@inline_kernel
def _add_range(occupancy: _Occupancy, node: int, lo: int, hi: int) -> bool:
    """Merges `[lo, hi)` into a list. Returns False if `ranges` is full."""
    lists, ranges = occupancy.lists, occupancy.ranges
    if lists[node, _LENGTH] == lists[node, _ROOM] and not _grow(occupancy, node):
        return False
    at = lists[node, _BEGIN]
    end = after = at + lists[node, _LENGTH]
    while at < after:  # Bisect to the first range that reaches `lo`.
        middle = (at + after) >> 1
        at, after = (middle + 1, after) if ranges[middle, 1] < lo else (at, middle)
    while after < end and ranges[after, 0] <= hi:
        lo, hi = min(lo, ranges[after, 0]), max(hi, ranges[after, 1])
        after += 1
    _move(ranges, after, at + 1, end - after)
    ranges[at, 0], ranges[at, 1] = lo, hi
    lists[node, _LENGTH] += at + 1 - after
    return True


@inline_kernel
def _grow(occupancy: _Occupancy, node: int) -> bool:
    """Moves a list to a place with twice the room. Returns False if `ranges` has none."""
    lists, fresh = occupancy.lists, occupancy.used[0]
    room = max(2, 2 * lists[node, _ROOM])
    if fresh + room > len(occupancy.ranges):
        return False
    _move(occupancy.ranges, lists[node, _BEGIN], fresh, lists[node, _LENGTH])
    lists[node, _BEGIN], lists[node, _ROOM] = fresh, room
    occupancy.used[0] += room
    return True


@inline_kernel
def _move(ranges: Ints, source: int, target: int, count: int) -> None:
    if source != target:
        for done in range(count):
            row = done if target < source else count - 1 - done
            ranges[target + row, 0] = ranges[source + row, 0]
            ranges[target + row, 1] = ranges[source + row, 1]
