"""This module lists, for one buffer, the distances from other buffers at which it may not sit.

Every rule takes this one form. Two boxes that meet in time forbid a range of distances, and so does a
separation. Pins and reserved ranges forbid distances from the *ground*, an extra buffer that is always at 0.
The ranges of one pair are merged, so two staircases of many boxes usually come down to a single entry.

A list is made when it is first needed, so the cost follows the buffers visited and not the problem's size.
"""

from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.intervals import group_starts
from memplan.heuristics.jit import inline_kernel
from memplan.heuristics.packing import Packing
from memplan.solver.search.primitives import shell_sort

PARTNER, BELOW, ABOVE = range(3)
"""An entry keeps the buffer's offset minus its partner's at most BELOW or at least ABOVE."""

_OWNER, _FIRST, _STOP, _LO, _HI = range(5)  # These are the columns of `Neighbours.boxes`.
_BLOCK = 32
_WORK_PER_ENTRY, _WORK_PER_SORTING_STEP = 20, 4


class Neighbours(NamedTuple):
    """This holds the lists that were made so far, and an index of the boxes from which to make more."""

    begin: Ints  # by buffer: its first entry, or NONE if it has no list yet
    end: Ints
    entries: Ints
    used: Ints  # one value: the rows of `entries` given out
    longest: int  # no list has more entries, even before they are merged
    boxes: Ints  # by box, in order of first section
    from_section: Ints  # by section: the first box that starts there or later
    block_stop: Ints  # by block of boxes: the latest stop among them
    found: Ints  # scratch: entries before they are merged
    order: Ints  # scratch
    key: Ints  # scratch


def new_neighbours(packing: Packing, most_entries: int) -> Neighbours:
    """Returns an empty table, which forgets its lists whenever they come to about `most_entries`."""
    shapes, count = packing.shapes, len(packing.size)
    owner = shapes.owners()
    boxes = np.column_stack([owner, *shapes[1:]])[shapes.first.argsort(kind="stable")]
    from_section = group_starts(boxes[:, _FIRST], packing.sections)
    ended_by = np.bincount(shapes.stop, minlength=packing.sections + 1).cumsum()
    lengths = np.diff(packing.separations.begin) + len(packing.reserved)
    np.add.at(lengths, owner, from_section[shapes.stop] - ended_by[shapes.first])
    longest = int(lengths.max())
    return Neighbours(
        begin=np.full(count, NONE),
        end=np.empty(count, np.int64),
        entries=np.empty((min(int(lengths.sum()), most_entries) + longest, 3), np.int64),
        used=np.zeros(1, np.int64),
        longest=longest,
        boxes=boxes,
        from_section=from_section,
        block_stop=np.maximum.reduceat(boxes[:, _STOP], np.arange(0, len(boxes), _BLOCK)),
        found=np.empty((longest, 3), np.int64),
        order=np.empty(longest, np.int64),
        key=np.empty(longest, np.int64),
    )


@inline_kernel
def list_neighbours(packing: Packing, table: Neighbours, buffer: int) -> int:
    """Makes the buffer's list, which may drop all the others, and returns the work done."""
    if table.used[0] + table.longest > len(table.entries):
        table.used[0] = 0
        for other in range(len(table.begin)):
            table.begin[other] = NONE
    count, work = _find_meeting_boxes(packing, table, buffer)
    separations, ground = packing.separations, len(packing.size)
    for entry in range(separations.begin[buffer], separations.begin[buffer + 1]):
        below, above = separations.below[entry], separations.above[entry]
        count = _note(packing, table, count, separations.partner[entry], below, above)
    for index in range(len(packing.reserved)):
        below, above = packing.reserved[index, 0] - packing.size[buffer], packing.reserved[index, 1]
        count = _note(packing, table, count, ground, below, above)
    table.begin[buffer] = table.used[0]
    work += _merge_found(table, count)
    table.end[buffer] = table.used[0]
    return work + _WORK_PER_ENTRY * count


@inline_kernel
def _find_meeting_boxes(packing: Packing, table: Neighbours, buffer: int) -> tuple[int, int]:
    """Notes an entry for each box that meets one of the buffer's in time. Returns how many, and the work."""
    shapes, boxes, count, work = packing.shapes, table.boxes, 0, 0
    for own in range(shapes.begin[buffer], shapes.begin[buffer + 1]):
        end = table.from_section[shapes.stop[own]]
        work += end // _BLOCK
        for block in range(-(-end // _BLOCK)):
            if table.block_stop[block] <= shapes.first[own]:
                continue
            work += _BLOCK
            for box in range(block * _BLOCK, min(end, (block + 1) * _BLOCK)):
                if boxes[box, _STOP] > shapes.first[own] and boxes[box, _OWNER] != buffer:
                    below, above = boxes[box, _LO] - shapes.hi[own], boxes[box, _HI] - shapes.lo[own]
                    count = _note(packing, table, count, boxes[box, _OWNER], below, above)
    return count, work


@inline_kernel
def _note(packing: Packing, table: Neighbours, count: int, partner: int, below: int, above: int) -> int:
    """Adds an entry to the `count` found so far, and returns the new count. A pin joins the ground."""
    ground = len(packing.size)
    if partner != ground and packing.pin[partner] != NONE:
        partner, below, above = ground, below + packing.pin[partner], above + packing.pin[partner]
    table.found[count, PARTNER], table.found[count, BELOW], table.found[count, ABOVE] = partner, below, above
    return count + int(below + 1 < above)


@inline_kernel
def _merge_found(table: Neighbours, count: int) -> int:
    """Appends the entries found to the table, with each partner's ranges merged. Returns the work."""
    found, entries, order, key = table.found, table.entries, table.order[:count], table.key
    for index in range(count):
        order[index], key[index] = index, found[index, BELOW]
    steps = shell_sort(order, key)
    for rank in range(count):
        key[order[rank]] = found[order[rank], PARTNER] * count + rank
    steps += shell_sort(order, key)
    begin = end = table.used[0]
    for index in order:
        partner, below, above = found[index, PARTNER], found[index, BELOW], found[index, ABOVE]
        if end > begin and entries[end - 1, PARTNER] == partner and below < entries[end - 1, ABOVE]:
            entries[end - 1, ABOVE] = max(above, entries[end - 1, ABOVE])
        else:
            entries[end, PARTNER], entries[end, BELOW], entries[end, ABOVE] = partner, below, above
            end += 1
    table.used[0] = end
    return _WORK_PER_SORTING_STEP * steps
