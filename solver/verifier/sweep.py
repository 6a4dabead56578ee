"""The verifier's kernel: finds two rectangles that collide, in n log n."""

from functools import cache
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.jit import kernel, step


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
    rectangles: Rectangles, births: Ints, deaths: Ints, reach: Ints, excused: Ints, owners: int
) -> tuple[int, int]:
    """Replay time. `reach` is a binary tree over the rectangles, of the greatest `hi` that is live."""
    dead = 0
    for born in births:
        while rectangles.stop[deaths[dead]] <= rectangles.start[born]:
            _set_reach(reach, deaths[dead], 0)
            dead += 1
        other = _next_reaching(reach, 0, rectangles.lo[born])
        while other != NONE and rectangles.lo[other] < rectangles.hi[born]:
            a, b = rectangles.owner[born], rectangles.owner[other]
            if a != b and not _contains(excused, min(a, b) * owners + max(a, b)):
                return other, born
            other = _next_reaching(reach, other + 1, rectangles.lo[born])
        _set_reach(reach, born, rectangles.hi[born])
    return NONE, NONE


@step
def _set_reach(reach: Ints, rectangle: int, value: int) -> None:
    node = len(reach) // 2 + rectangle
    while node and reach[node] != value:
        reach[node] = value
        value = max(value, reach[node ^ 1])
        node >>= 1


@step
def _next_reaching(reach: Ints, first: int, offset: int) -> int:
    """The first live rectangle, from number `first` on, that ends above `offset`."""
    leaves = len(reach) // 2
    if first == leaves:
        return NONE
    node = leaves + first if first else 1
    while reach[node] <= offset:
        while node & 1:
            node >>= 1
        if node == 0:
            return NONE
        node += 1
    while node < leaves:
        node = 2 * node + (reach[2 * node] <= offset)
    return node - leaves


@step
def _contains(ascending: Ints, value: int) -> bool:
    lo, hi = 0, len(ascending)
    while lo < hi:
        middle = (lo + hi) // 2
        if ascending[middle] < value:
            lo = middle + 1
        else:
            hi = middle
    return lo < len(ascending) and ascending[lo] == value
