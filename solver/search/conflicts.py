"""This module keeps the conflict sets for backjumping, and the failure counts that guide branching.

A conflict set is a bit set of the sections that a failure depends on. The current failure's set is the last
row of `Search.conflict_sets`.
"""

from memplan.heuristics.jit import inline_kernel
from memplan.solver.search.queries import bits_between, gather_meeting
from memplan.solver.search.state import Layout, Search

_ACTIVITY_PER_FAILURE = 0.02


@inline_kernel
def note_failure(layout: Layout, search: Search, section: int, level: int) -> None:
    """Counts a failure for the section and its buffers pushed to `level` or higher, so they go sooner."""
    search.weight[section] += 1
    for index in range(gather_meeting(layout, search, section, section + 1)):
        if search.lowest[search.gathered[index]] >= level:
            search.activity[search.gathered[index]] += _ACTIVITY_PER_FAILURE


@inline_kernel
def set_overload_conflict(search: Search, section: int, level: int) -> None:
    """Sets the conflict set to an overloaded section and, on each side, the nearest floor at `level` or up.

    A buffer that must sit that high is live over one of those two floors.
    """
    set_conflict(search, section, section + 1)
    left = right = section
    while left and search.crossing[left - 1] and search.floor[left] < level:
        left -= 1
    while search.crossing[right] and search.floor[right] < level:
        right += 1
    for side in left, right:
        if search.floor[side] >= level:
            add_to_conflict(search, side, side + 1)


@inline_kernel
def set_conflict(search: Search, first: int, stop: int) -> None:
    for word in range(search.conflict_sets.shape[1]):
        search.conflict_sets[-1, word] = bits_between(word, first, stop)


@inline_kernel
def add_to_conflict(search: Search, first: int, stop: int) -> None:
    for word in range(first >> 6, (stop + 63) >> 6):
        search.conflict_sets[-1, word] |= bits_between(word, first, stop)


@inline_kernel
def meets_conflict(search: Search, first: int, stop: int) -> bool:
    found = 0
    for word in range(first >> 6, (stop + 63) >> 6):
        found |= search.conflict_sets[-1, word] & bits_between(word, first, stop)
    return found != 0
