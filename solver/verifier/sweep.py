"""Finds two rectangles that intersect, in O(n log n) time plus O(log n) for each excused intersection.

This is a plane sweep over the steps (Bentley and Wood, 1980). The live rectangles are kept in an
interval tree augmented with maximum ends (Cormen et al., Introduction to Algorithms, "Interval trees").
Time is swept in pieces, each with a tree of its own that is small enough to stay in the cache.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.jit import inline_kernel, kernel

_BIRTHS_PER_PIECE = 2_000


class Rectangles(NamedTuple):
    """This table has one row per rectangle."""

    owner: Ints
    lo: Ints  # offsets in the pool
    hi: Ints
    start: Ints
    stop: Ints


def first_collision(rectangles: Rectangles, excused: Ints, owners: int) -> tuple[int, int] | None:
    """Find two rectangles that share a byte at some step, unless they have one owner or are excused.

    Each column of `excused` is a pair of owners, and `owners` is their total number.
    """
    keys = np.sort(np.minimum(*excused) * owners + np.maximum(*excused)) if excused.size else excused.ravel()
    for rows in _pieces(rectangles):
        by_offset = rectangles.lo[rows].argsort()
        rows, births = rows[by_offset], np.empty_like(rows)
        births[by_offset] = np.arange(len(rows))
        piece = Rectangles(*(column[rows] for column in rectangles))
        max_end = np.zeros(2 << (len(rows) - 1).bit_length(), np.int64)
        a, b = _sweep(piece, births, piece.stop.argsort(), max_end, keys, owners)
        if a != NONE:
            return int(rows[a]), int(rows[b])
    return None


def _pieces(rectangles: Rectangles) -> Iterator[Ints]:
    """Yield the rows that are live in each piece of time, in order of `start`.

    A piece has more births than it takes over from the last, so together they have O(n) rows.
    """
    unborn = rectangles.start.argsort()
    rows = unborn[:0]
    while len(unborn):
        live = rows[rectangles.stop[rows] > rectangles.start[unborn[0]]]
        count = max(_BIRTHS_PER_PIECE, 4 * len(live))
        rows, unborn = np.concatenate([live, unborn[:count]]), unborn[count:]
        yield rows


@cache
def load_kernel() -> None:
    """Load the sweep now. numba compiles one kernel at a time, so after Ctrl-C it might have to wait."""
    first_collision(Rectangles(*np.array([[0], [0], [1], [0], [1]])), np.empty((2, 0), np.int64), 1)


@kernel
def _sweep(
    rectangles: Rectangles, births: Ints, deaths: Ints, max_end: Ints, excused: Ints, owners: int
) -> tuple[int, int]:
    """Visit the rectangles in order of `start`, and compare each with the live ones that share its bytes.

    The rectangles are in ascending order of `lo`, and `max_end` is a binary tree over them, laid out like a
    heap. Each node holds the greatest `hi` of the live rectangles below it, or 0. `excused` holds one sorted
    key per pair of owners.
    """
    dead = 0
    for born in births:
        while rectangles.stop[deaths[dead]] <= rectangles.start[born]:
            _set_max_end(max_end, deaths[dead], 0)
            dead += 1
        other = _next_ending_above(max_end, 0, rectangles.lo[born])
        while other != NONE and rectangles.lo[other] < rectangles.hi[born]:
            a, b = rectangles.owner[born], rectangles.owner[other]
            if a != b and not _contains(excused, min(a, b) * owners + max(a, b)):
                return other, born
            other = _next_ending_above(max_end, other + 1, rectangles.lo[born])
        _set_max_end(max_end, born, rectangles.hi[born])
    return NONE, NONE


@inline_kernel
def _set_max_end(max_end: Ints, rectangle: int, value: int) -> None:
    node = len(max_end) // 2 + rectangle
    while node and max_end[node] != value:
        max_end[node] = value
        value = max(value, max_end[node ^ 1])
        node >>= 1


@inline_kernel
def _next_ending_above(max_end: Ints, first: int, offset: int) -> int:
    """Find the first live rectangle, from number `first` on, that ends above `offset`."""
    leaves = len(max_end) // 2
    if first == leaves:
        return NONE
    node = leaves + first if first else 1
    while max_end[node] <= offset:
        while node & 1:
            node >>= 1
        if node == 0:
            return NONE
        node += 1
    while node < leaves:
        node = 2 * node + (max_end[2 * node] <= offset)
    return node - leaves


@inline_kernel
def _contains(ascending: Ints, value: int) -> bool:
    """Tell by binary search whether `value` is in the array."""
    lo, hi = 0, len(ascending)
    while lo < hi:
        middle = (lo + hi) // 2
        if ascending[middle] < value:
            lo = middle + 1
        else:
            hi = middle
    return lo < len(ascending) and ascending[lo] == value
