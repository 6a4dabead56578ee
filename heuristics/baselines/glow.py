"""This module follows Glow's `MemoryAllocator`, which runs first fit in three orders and keeps the best."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memplan.heuristics.arrays import NONE, Bools, Ints
from memplan.heuristics.baselines.ranking import shortfall
from memplan.heuristics.first_fit import Fit, place_in_order
from memplan.heuristics.intervals import section_totals
from memplan.heuristics.jit import inline_kernel, kernel
from memplan.heuristics.packing import Packing
from memplan.heuristics.task import Task

_SLICE = 100_000
"""The kernel returns to Python, where Ctrl-C is noticed, after ordering this many buffers."""


def glow(task: Task) -> Ints:
    """Returns the best plan of Glow's three orders, stopping early at one that meets the bound."""
    best = glow_by_size(task)
    for heuristic in glow_by_lifetime, glow_in_order:
        if shortfall(task.packing, best) <= (0, task.bound) or task.expired():
            break
        best = min(best, heuristic(task), key=lambda offsets: shortfall(task.packing, offsets))
    return best


def glow_by_size(task: Task) -> Ints:
    """Places next the largest buffer where the most unplaced bytes are live. The longer-lived wins a tie."""
    preference = np.lexsort((task.row, task.start, ~_lifetimes(task), -task.packing.padded_size))
    return _first_fit(task, busiest_first(task.packing, preference))


def glow_by_lifetime(task: Task) -> Ints:
    """Places next the longest-lived buffer where the most unplaced bytes are live. The larger wins a tie."""
    preference = np.lexsort((task.row, task.start, -task.packing.padded_size, ~_lifetimes(task)))
    return _first_fit(task, busiest_first(task.packing, preference))


def glow_in_order(task: Task) -> Ints:
    """Places the buffers in the order in which their lifetimes start."""
    return _first_fit(task, np.lexsort((task.row, task.start)))


def _first_fit(task: Task, order: Ints) -> Ints:
    return place_in_order(task.packing, order, Fit.FIRST, task.capacity).offsets


def _lifetimes(task: Task) -> NDArray[np.uint64]:
    """Returns the length of each lifetime. It is unsigned, since a lifetime can span all of int64."""
    return (task.stop - task.start).view(np.uint64)


class _Unplaced(NamedTuple):
    """This segment tree over sections lists each buffer, numbered by preference, at the nodes it spans."""

    first: Ints  # by buffer
    stop: Ints
    size: Ints
    taken: Bools
    highest: Ints  # by node: the greatest load under it, less what was taken off at the nodes above
    taken_off: Ints  # by node: the sizes of the taken buffers that are listed here
    head: Ints  # by node: its first entry, or NONE
    entries: Ints  # by entry: a buffer, and the node's next entry or NONE
    nodes: Ints  # scratch: the nodes that one buffer spans


def busiest_first(packing: Packing, preference: Ints) -> Ints:
    """Orders the buffers by always taking the most preferred from the section with most unplaced bytes."""
    first, stop, size = packing.first[preference], packing.stop[preference], packing.padded_size[preference]
    height = (packing.sections - 1).bit_length()
    highest = np.zeros(2 << height, np.int64)
    highest[1 << height :] = section_totals(first, stop, size, 1 << height)
    most_entries = 2 * int(np.frexp(stop - first)[1].sum())  # Two nodes for each bit of a span's length.
    tree = _Unplaced(
        first,
        stop,
        size,
        taken=np.zeros(len(size), bool),
        highest=highest,
        taken_off=np.zeros_like(highest),
        head=np.full_like(highest, NONE),
        entries=np.empty((most_entries, 2), np.int64),
        nodes=np.empty(2 * height + 2, np.int64),
    )
    _build(tree)
    order = np.empty_like(preference)
    for done in range(0, len(order), _SLICE):
        _take_next(tree, order[done : done + _SLICE])
    return preference[order]


@kernel
def _build(tree: _Unplaced) -> None:
    for node in range(len(tree.head) // 2 - 1, 0, -1):
        _refresh(tree, node)
    entry = 0
    for buffer in range(len(tree.size) - 1, -1, -1):  # Each entry goes to the front of its list.
        for index in range(_spanned_nodes(tree, buffer)):
            tree.entries[entry, 0], tree.entries[entry, 1] = buffer, tree.head[tree.nodes[index]]
            tree.head[tree.nodes[index]] = entry
            entry += 1


@kernel
def _take_next(tree: _Unplaced, order: Ints) -> None:
    leaves = len(tree.head) // 2
    for turn in range(len(order)):
        node, chosen = 1, _first_untaken(tree, 1)
        while node < leaves:
            node = 2 * node + (tree.highest[2 * node + 1] > tree.highest[2 * node])
            chosen = min(chosen, _first_untaken(tree, node))
        order[turn], tree.taken[chosen] = chosen, True
        for index in range(_spanned_nodes(tree, chosen)):
            tree.taken_off[tree.nodes[index]] += tree.size[chosen]
            tree.highest[tree.nodes[index]] -= tree.size[chosen]
        left, right = (leaves + tree.first[chosen]) >> 1, (leaves + tree.stop[chosen] - 1) >> 1
        while left:
            _refresh(tree, left)
            _refresh(tree, right)
            left, right = left >> 1, right >> 1


@inline_kernel
def _refresh(tree: _Unplaced, node: int) -> None:
    tree.highest[node] = max(tree.highest[2 * node], tree.highest[2 * node + 1]) - tree.taken_off[node]


@inline_kernel
def _first_untaken(tree: _Unplaced, node: int) -> int:
    """Returns the most preferred buffer still listed at `node`, or one past the last buffer."""
    while tree.head[node] != NONE:
        buffer: int = tree.entries[tree.head[node], 0]
        if not tree.taken[buffer]:
            return buffer
        tree.head[node] = tree.entries[tree.head[node], 1]
    return len(tree.size)


@inline_kernel
def _spanned_nodes(tree: _Unplaced, buffer: int) -> int:
    """Fills `nodes` with the fewest nodes that cover the buffer's sections, and returns how many."""
    leaves = len(tree.head) // 2
    left, right, count = leaves + tree.first[buffer], leaves + tree.stop[buffer], 0
    while left < right:
        if left & 1:
            tree.nodes[count] = left
            count += 1
        if right & 1:
            tree.nodes[count] = right - 1
            count += 1
        left, right = (left + 1) >> 1, right >> 1
    return count
