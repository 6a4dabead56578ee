"""This module is the skyline heuristic for strip packing, which takes about n log n time.

The skyline is the height filled so far in each section. A segment is a level run of it, and a valley is a
segment below both its neighbours, or walls. The heuristic walks to a valley and puts in the buffer of highest
priority that lies wholly inside it. If there is none, it raises the valley to its lower wall. Buffers are
placed as their bounding boxes. See Burke, Kendall and Whitwell, "A New Placement Heuristic for the Orthogonal
Stock-Cutting Problem", 2004.
"""

from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Floats, Ints
from memplan.heuristics.clock import Checkpoint, no_checkpoint
from memplan.heuristics.first_fit import Placed
from memplan.heuristics.intervals import group_starts
from memplan.heuristics.jit import inline_kernel, kernel
from memplan.heuristics.packing import Packing, aligned, lowest_allowed

_TRIES = 32
"""A valley rises once this many of its buffers were blocked by pins, reserved ranges or separations."""

_SLICE = 20_000_000
"""The kernel returns to Python, where Ctrl-C is noticed, after this much work."""

_WORK_PER_VALLEY, _WORK_PER_NODE, _WORK_TO_COVER_PIN, _MAX_WORK_TO_FIND_PIN = 20, 4, 100, 150


class _Skyline(NamedTuple):
    """The skyline is stored as a doubly linked list of segments."""

    height: Ints  # by a segment's first section: its height
    stop_of: Ints  # by a segment's first section: one past its last
    first_of: Ints  # by a segment's stop section: its first


class _Pins(NamedTuple):
    """This is a binary tree of bounding boxes over the pinned buffers, which are in order of offset."""

    buffer: Ints  # by leaf
    box: Ints  # by node: first, stop, lo and hi of the box around the pins below it


class _Waiting(NamedTuple):
    """This is a binary tree over the unplaced buffers, which are in order of first section."""

    least_stop: Ints  # by node: the earliest stop section below it
    priority: Floats  # by node: the greatest below it
    from_section: Ints  # by section: the first buffer that starts there or later
    stack: Ints  # scratch
    set_aside: Ints  # scratch: buffers blocked in the current valley


def place_on_skyline(
    packing: Packing, priority: Floats, capacity: int = UNLIMITED, checkpoint: Checkpoint = no_checkpoint
) -> Placed:
    """Places the buffers whose `priority` is 0 or more, leaving out those with no room under `capacity`."""
    leaves = 1 << (len(priority) - 1).bit_length()
    waiting = _Waiting(
        least_stop=np.full(2 * leaves, UNLIMITED),
        priority=np.full(2 * leaves, -1.0),
        from_section=group_starts(packing.first, packing.sections),
        stack=np.empty(256, np.int64),
        set_aside=np.empty(_TRIES, np.int64),
    )
    skyline = _Skyline(*np.zeros((3, packing.sections + 1), np.int64))
    skyline.stop_of[0] = packing.sections
    offsets = packing.pin.copy()
    pins = _index_pins(packing)
    valley, work = NONE, 0
    while not work or valley != NONE:
        checkpoint()
        valley, spent = _fill(packing, skyline, waiting, priority, pins, capacity, valley, offsets)
        work += spent
    return Placed(offsets, work)


def _index_pins(packing: Packing) -> _Pins:
    pinned = (packing.pin != NONE).nonzero()[0]
    leaves = 1 << max(0, len(pinned) - 1).bit_length()
    box = np.zeros((2 * leaves, 4), np.int64)
    if len(pinned):
        pinned = pinned[packing.pin[pinned].argsort(kind="stable")]
        corners = packing.first, packing.stop, packing.pin, packing.pin + packing.padded_size
        box[:, ::2] = UNLIMITED
        box[leaves : leaves + len(pinned)] = np.column_stack([column[pinned] for column in corners])
    while leaves := leaves // 2:
        children = box[2 * leaves : 4 * leaves].reshape(leaves, 2, 4)
        box[leaves : 2 * leaves, ::2] = children[..., ::2].min(axis=1)
        box[leaves : 2 * leaves, 1::2] = children[..., 1::2].max(axis=1)
    return _Pins(pinned, box)


@kernel
def _fill(
    packing: Packing,
    skyline: _Skyline,
    waiting: _Waiting,
    priority: Floats,
    pins: _Pins,
    capacity: int,
    first: int,
    offsets: Ints,
) -> tuple[int, int]:
    """Fills valleys from the segment at `first` (NONE to begin). Returns where to resume, and the work."""
    work = 1
    if first == NONE:
        _enlist(packing, waiting, priority)
        first = 0
    while waiting.priority[1] >= 0 and work < _SLICE:
        first, wall = _descend(skyline, first)
        stop, floor = skyline.stop_of[first], skyline.height[first]
        pin = _pin_in_the_way(pins, first, stop, floor, floor + 1)
        if pin != NONE:
            top = packing.pin[pin] + packing.padded_size[pin]
            first = _cover(skyline, first, max(first, packing.first[pin]), min(stop, packing.stop[pin]), top)
            work += _WORK_TO_COVER_PIN
            continue
        buffer, level, spent = _choose(packing, waiting, priority, pins, offsets, first, stop, floor)
        work += _WORK_PER_VALLEY + spent
        if buffer == NONE:
            skyline.height[first] = min(wall, level)
        elif level + packing.size[buffer] <= capacity:
            offsets[buffer] = level
            top = level + packing.padded_size[buffer]
            first = _cover(skyline, first, packing.first[buffer], packing.stop[buffer], top)
    return (first if waiting.priority[1] >= 0 else NONE), work


@inline_kernel
def _choose(
    packing: Packing,
    waiting: _Waiting,
    priority: Floats,
    pins: _Pins,
    offsets: Ints,
    first: int,
    stop: int,
    floor: int,
) -> tuple[int, int, int]:
    """Takes the best buffer that can rest on the valley's floor. Returns it, its offset and the work.

    If none can, it returns NONE and the level at which a blocked buffer should be tried again.
    """
    chosen, level, blocked, work = NONE, UNLIMITED, 0, 0
    while chosen == NONE and blocked < _TRIES:
        buffer, visits = _best_inside(waiting, first, stop)
        work += len(packing.reserved) + _WORK_PER_NODE * visits + min(len(pins.buffer), _MAX_WORK_TO_FIND_PIN)
        if buffer == NONE:
            break
        _update(waiting, buffer, UNLIMITED, -1.0)
        lowest = lowest_allowed(packing, offsets, buffer, floor)
        top = lowest + packing.padded_size[buffer]
        pin = _pin_in_the_way(pins, packing.first[buffer], packing.stop[buffer], lowest, top)
        if pin == NONE and lowest == aligned(packing, buffer, floor):
            chosen, level = buffer, lowest
        else:
            level = min(level, lowest if pin == NONE else packing.pin[pin])
            waiting.set_aside[blocked] = buffer
            blocked += 1
    for index in range(blocked):
        buffer = waiting.set_aside[index]
        _update(waiting, buffer, packing.stop[buffer], priority[buffer])
    return chosen, level, work


@inline_kernel
def _pin_in_the_way(pins: _Pins, first: int, stop: int, lo: int, hi: int) -> int:
    """Returns the lowest pinned buffer that overlaps this box, or NONE."""
    box, node = pins.box, 1
    while node:
        if box[node, 0] < stop and first < box[node, 1] and box[node, 2] < hi and lo < box[node, 3]:
            if 2 * node >= len(box):
                return int(pins.buffer[node - len(box) // 2])
            node *= 2
        else:
            while node & 1:  # Climb to the next subtree on the right.
                node >>= 1
            node += node > 0
    return NONE


@inline_kernel
def _descend(skyline: _Skyline, first: int) -> tuple[int, int]:
    """Walks downhill, merging level segments. Returns a valley's first section and its lower wall."""
    sections = len(skyline.height) - 1
    while True:
        stop, floor = skyline.stop_of[first], skyline.height[first]
        before = skyline.first_of[first]
        left = skyline.height[before] if first else UNLIMITED
        right = skyline.height[stop] if stop < sections else UNLIMITED
        if first and left == floor:
            first = _set_segment(skyline, before, stop, floor)
        elif stop < sections and right == floor:
            _set_segment(skyline, first, skyline.stop_of[stop], floor)
        elif left < floor:
            first = before
        elif right < floor:
            first = stop
        else:
            return first, min(left, right)


@inline_kernel
def _cover(skyline: _Skyline, valley: int, first: int, stop: int, top: int) -> int:
    """Raises the sections `[first, stop)` of the segment at `valley` to `top`, and returns `first`."""
    valley_stop, floor = skyline.stop_of[valley], skyline.height[valley]
    if valley < first:
        _set_segment(skyline, valley, first, floor)
    if stop < valley_stop:
        _set_segment(skyline, stop, valley_stop, floor)
    return _set_segment(skyline, first, stop, top)


@inline_kernel
def _set_segment(skyline: _Skyline, first: int, stop: int, height: int) -> int:
    skyline.height[first], skyline.stop_of[first], skyline.first_of[stop] = height, stop, first
    return first


@inline_kernel
def _enlist(packing: Packing, waiting: _Waiting, priority: Floats) -> None:
    """Builds the tree of waiting buffers from all that are not pinned or left out."""
    leaves = len(waiting.priority) // 2
    for buffer in range(len(priority)):
        if packing.pin[buffer] == NONE and priority[buffer] >= 0:
            waiting.least_stop[leaves + buffer] = packing.stop[buffer]
            waiting.priority[leaves + buffer] = priority[buffer]
    for node in range(leaves - 1, 0, -1):
        waiting.least_stop[node] = min(waiting.least_stop[2 * node], waiting.least_stop[2 * node + 1])
        waiting.priority[node] = max(waiting.priority[2 * node], waiting.priority[2 * node + 1])


@inline_kernel
def _update(waiting: _Waiting, buffer: int, stop: int, priority: float) -> None:
    node = len(waiting.priority) // 2 + buffer
    while node and (waiting.least_stop[node] != stop or waiting.priority[node] != priority):
        waiting.least_stop[node], waiting.priority[node] = stop, priority
        stop, priority = min(stop, waiting.least_stop[node ^ 1]), max(priority, waiting.priority[node ^ 1])
        node >>= 1


@inline_kernel
def _best_inside(waiting: _Waiting, first: int, stop: int) -> tuple[int, int]:
    """Returns the waiting buffer of highest priority within `[first, stop)`, and the count of nodes read."""
    leaves, stack, depth = len(waiting.priority) // 2, waiting.stack, 0
    left, right = leaves + waiting.from_section[first], leaves + waiting.from_section[stop]
    while left < right:
        stack[depth] = left
        depth += left & 1
        stack[depth] = right - 1
        depth += right & 1
        left, right = (left + 1) >> 1, right >> 1
    best, best_priority, visits = NONE, -1.0, 0
    while depth:
        depth -= 1
        node = stack[depth]
        visits += 1
        if waiting.least_stop[node] > stop or waiting.priority[node] <= best_priority:
            continue
        if node >= leaves:
            best, best_priority = node - leaves, waiting.priority[node]
        else:
            better = 2 * node + (waiting.priority[2 * node] < waiting.priority[2 * node + 1])
            stack[depth], stack[depth + 1] = better ^ 1, better
            depth += 2
    return best, visits
