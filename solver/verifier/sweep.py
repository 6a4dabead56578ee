"""The verifier's kernel: finds two rectangles that collide, in n log n."""

from functools import cache
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.jit import inline_kernel, kernel


class Rectangles(NamedTuple):
    """By rectangle, in ascending order of `lo`."""

    owner: Ints
    lo: Ints  # offsets in the pool
    hi: Ints
    start: Ints
    stop: Ints


def first_collision(rectangles: Rectangles, excused: Ints, owners: int) -> tuple[int, int] | None:
    """Two rectangles that share a byte at some step, unless they have one owner or are excused.

    `excused` holds `a * owners + b` for each excused pair of owners with `a < b`, in ascending order.
    """
    births, deaths = rectangles.start.argsort(), rectangles.stop.argsort()
    leaves = 1 << (len(births) - 1).bit_length()
    found = _sweep(rectangles, births, deaths, np.zeros(2 * leaves, np.int64), excused, owners)
    return None if found[0] == NONE else found


@cache
def load_kernel() -> None:
    """numba compiles one kernel at a time. Loaded first, this one never has to wait after Ctrl-C."""
    first_collision(Rectangles(*np.array([[0], [0], [1], [0], [1]])), np.empty(0, np.int64), 1)


@kernel
def _sweep(
    rectangles: Rectangles, births: Ints, deaths: Ints, max_end: Ints, excused: Ints, owners: int
) -> tuple[int, int]:
    """Replay time. `max_end` is a binary tree over the rectangles, of the greatest `hi` that is live."""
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
    """The first live rectangle, from number `first` on, that ends above `offset`."""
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
    lo, hi = 0, len(ascending)
    while lo < hi:
        middle = (lo + hi) // 2
        if ascending[middle] < value:
            lo = middle + 1
        else:
            hi = middle
    return lo < len(ascending) and ascending[lo] == value
