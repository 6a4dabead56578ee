"""Sorts buffers into the few groups that a report can show, and shortens long names."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from memplan.heuristics.arrays import Floats, Ints
from memplan.solver.model.buffers import Columns
from memplan.solver.model.units import short_bytes

GROUPS_SHOWN = 9
"""A report names this many groups, and adds up the rest."""

_ENOUGH = 0.9  # The groups that are shown should account for this share.
_DEEPEST_SCOPE = 8
_NUMBER = re.compile(r"(?<![0-9])[0-9]++(?![dD](?![a-z]))")  # The 2 of `Conv2D` counts nothing.


class Groups(NamedTuple):
    """These are the groups of some buffers, with the heaviest first."""

    names: Sequence[str]
    member_of: Ints  # by buffer: its group's position in `names`


def grouped(columns: Columns, rows: Ints, weight: Floats) -> Groups:
    """Group the buffers in `rows` so that the first few groups hold most of their `weight`."""
    return grouped_by(labels_of(columns, rows), None if columns.groups else columns.size[rows], weight)


def labels_of(columns: Columns, rows: Ints) -> list[str]:
    """Return the stated groups of these buffers or, if the problem states none, their names."""
    if columns.groups:
        return [columns.groups[row] or "no group" for row in rows.tolist()]
    return list(map(columns.name, rows.tolist()))


def grouped_by(labels: Sequence[str], sizes: Ints | None, weight: Floats) -> Groups:
    """Take the finest grouping whose first few groups hold most of the `weight`.

    It tries the labels; those without their numbers; ever shorter scopes of those; and classes of `sizes`.
    """
    best, most = numbered(labels), -1.0
    for groups in _ever_coarser(best, sizes):
        totals = np.bincount(groups.member_of, weight, len(groups.names))
        shown = np.sort(totals)[-GROUPS_SHOWN:].sum()
        # A single group would account for everything, and explain nothing.
        if shown > most and (len(totals) > 1 or most < 0):
            best, most = groups, shown
        if most >= _ENOUGH * weight.sum():
            break
    order = np.argsort(-np.bincount(best.member_of, weight, len(best.names)), kind="stable")
    return Groups([best.names[group] for group in order.tolist()], order.argsort()[best.member_of])


def shortened(name: str, length: int) -> str:
    """Drop the middle of a name that is longer than `length`, since tensors' names differ at their ends."""
    if len(name) > length and ";" in name[1:]:
        name = (
            name[: name.index(";", 1)] + ";…"
        )  # TFLite joins the names of fused operators, the output's first.
    half = length // 2
    return name if len(name) <= length else f"{name[: half - 1]}…{name[-half:]}"


def numbered(labels: Sequence[str]) -> Groups:
    """Make a group of each distinct label, in the order in which they first appear."""
    positions = {label: position for position, label in enumerate(dict.fromkeys(labels))}
    return Groups(list(positions), np.fromiter(map(positions.__getitem__, labels), np.int64, len(labels)))


def _ever_coarser(finest: Groups, sizes: Ints | None) -> Iterator[Groups]:
    yield finest
    # Nothing would be left of a bare number, so those stay apart.
    patterns = numbered([name if name.isdigit() else _NUMBER.sub("#", name) for name in finest.names])
    scopes = [pattern.lstrip("/").split("/") for pattern in patterns.names]
    yield _merged(finest, _with_common_numbers(patterns, finest.names))
    for depth in reversed(range(1, min(max(map(len, scopes)), _DEEPEST_SCOPE + 1))):
        outer = numbered(["/".join(scope[:depth]) for scope in scopes])
        yield _merged(finest, Groups(outer.names, outer.member_of[patterns.member_of]))
    if sizes is not None:
        for bits in 2, 5:
            classes, member_of = np.unique((np.frexp(sizes.clip(1))[1] - 1) // bits, return_inverse=True)
            bounds = [(1 << bits * each, 1 << bits * (each + 1)) for each in classes.tolist()]
            yield Groups([f"sizes {short_bytes(lo)} to {short_bytes(hi)}" for lo, hi in bounds], member_of)


def _with_common_numbers(patterns: Groups, names: Sequence[str]) -> Groups:
    """Rename each pattern so that it hides only the numbers in which its members differ."""
    members: list[list[str]] = [[] for _ in patterns.names]
    for name, pattern in zip(names, patterns.member_of.tolist(), strict=True):
        members[pattern].append(name)

    def common(alike: Sequence[str]) -> str:
        places = iter(zip(*map(_NUMBER.findall, alike), strict=False))
        return _NUMBER.sub(lambda number: number[0] if len(set(next(places, ()))) == 1 else "#", alike[0])

    return Groups(list(map(common, members)), patterns.member_of)


def _merged(fine: Groups, merging: Groups) -> Groups:
    """Merge the `fine` groups, which are the members of `merging`. One that stays alone keeps its name."""
    _, first, count = np.unique(merging.member_of, return_index=True, return_counts=True)
    names = [
        fine.names[member] if members == 1 else name
        for name, member, members in zip(merging.names, first.tolist(), count.tolist(), strict=True)
    ]
    distinct = numbered(names)
    return Groups(distinct.names, distinct.member_of[merging.member_of[fine.member_of]])
