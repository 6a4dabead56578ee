"""Which sections a failure depends on, and what the search learns from it.

The current failure's sections are the bit set in the last row of `culprits`.
"""

from memplan.heuristics.jit import step
from memplan.solver.search.queries import bits_between, gather_meeting
from memplan.solver.search.state import Layout, Search

_ACTIVITY_PER_FAILURE = 0.02


@step
def note_failure(layout: Layout, search: Search, section: int, level: int) -> None:
    """Branch on this section sooner, and place sooner those of its buffers pushed to `level` or higher."""
    search.weight[section] += 1
    for index in range(gather_meeting(layout, search, section, section + 1)):
        if search.lowest[search.gathered[index]] >= level:
            search.activity[search.gathered[index]] += _ACTIVITY_PER_FAILURE


@step
def blame_overload(search: Search, section: int, level: int) -> None:
    """What must sit at `level` or higher reaches the nearest such floor on one side or the other."""
    blame_only(search, section, section + 1)
    left = right = section
    while left and search.crossing[left - 1] and search.floor[left] < level:
        left -= 1
    while search.crossing[right] and search.floor[right] < level:
        right += 1
    for side in left, right:
        if search.floor[side] >= level:
            blame(search, side, side + 1)


@step
def blame_only(search: Search, first: int, stop: int) -> None:
    for word in range(search.culprits.shape[1]):
        search.culprits[-1, word] = bits_between(word, first, stop)


@step
def blame(search: Search, first: int, stop: int) -> None:
    for word in range(first >> 6, (stop + 63) >> 6):
        search.culprits[-1, word] |= bits_between(word, first, stop)


@step
def is_blamed(search: Search, first: int, stop: int) -> bool:
    found = 0
    for word in range(first >> 6, (stop + 63) >> 6):
        found |= search.culprits[-1, word] & bits_between(word, first, stop)
    return found != 0
