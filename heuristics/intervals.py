"""This module does arithmetic on intervals of time and of bytes.

A section is a maximal set of lifetimes that share a step: a maximal clique of the interval graph.
"""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from memplan.heuristics.arrays import Bools, Floats, Ints

Bytes = TypeVar("Bytes", int, Ints)


def to_sections(start: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """Returns each lifetime as sections `[first, stop)`. Two share a section exactly if they share a step."""
    by_start, by_stop = start.argsort(), stop.argsort()
    # A section ends at the first stop after a run of starts, so the count of earlier starts identifies it.
    starts_before = start[by_start].searchsorted(stop[by_stop])
    closes = np.zeros(len(start) + 1, np.int64)
    closes[starts_before] = 1
    closed = closes.cumsum()
    first, after = np.empty((2, len(start)), np.int64)
    first[by_start], after[by_stop] = closed[:-1], closed[starts_before]
    return first, after


def section_totals(first: Ints, stop: Ints, amount: Ints | int, sections: int) -> Ints:
    """Returns, for each section, the sum of `amount` over the spans that cover it."""
    change = np.zeros(sections + 1, np.int64)
    np.add.at(change, first, amount)
    np.subtract.at(change, stop, amount)
    return change[:-1].cumsum()


def span_totals(first: Ints, stop: Ints, amount: Floats | Bools) -> Floats:
    """Returns, for each span, the sum of `amount` over its sections."""
    before: Floats = np.append(0.0, amount.cumsum())
    return before[stop] - before[first]


def stable_order(indices: Ints) -> Ints:
    """Returns the stable `argsort` of values from 0 to 2^31. Sorting them with their positions is faster."""
    return np.sort(indices << 32 | np.arange(len(indices))) & 0xFFFF_FFFF


def group_starts(ascending: Ints, groups: int) -> Ints:
    """Returns the index in `ascending` at which each value from 0 to `groups`, inclusive, begins."""
    return np.bincount(ascending + 1, minlength=groups + 1).cumsum()


def index_ranges(begin: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Returns the indices of all the ranges `[begin, end)`, one range after another, and each one's count."""
    counts = end - begin
    return np.repeat(end - counts.cumsum(), counts) + np.arange(counts.sum()), counts


def merged_ranges(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Returns the union of `ranges`, as ascending ranges that do not touch."""
    merged: list[tuple[int, int]] = []
    for lo, hi in sorted(ranges):
        if merged and lo <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(hi, merged[-1][1])
        elif lo < hi:
            merged.append((lo, hi))
    return merged


def round_up(value: Bytes, multiple: int) -> Bytes:
    return value if multiple == 1 else value + -value % multiple
