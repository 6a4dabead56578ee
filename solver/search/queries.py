"""This module answers the small questions that all parts of the search ask about its state."""

from numba.cpython.unsafe.numbers import trailing_zeros

from memplan.heuristics.jit import inline_kernel
from memplan.heuristics.packing import Packing
from memplan.solver.search.state import Layout, Search

_WORK_PER_GATHER, _WORK_PER_BUFFER = 4, 3


@inline_kernel
def gather(layout: Layout, search: Search, begin: int, end: int, stop_after: int, stop_by: int) -> int:
    """Gathers the unplaced buffers in `[begin, end)` with `stop_after < stop <= stop_by`, and counts them."""
    count = 0
    for word in range(max(begin >> 6, layout.first_word[stop_after]), (end + 63) >> 6):
        bits = layout.ended_by[stop_by, word] & ~layout.ended_by[stop_after, word]
        bits &= search.unplaced[word] & bits_between(word, begin, end)
        while bits:
            bit: int = trailing_zeros(bits)  # type: ignore[call-arg]
            bits ^= 1 << bit
            search.gathered[count] = 64 * word + bit
            count += 1
    search.registers[0].work += _WORK_PER_GATHER + _WORK_PER_BUFFER * count
    return count


@inline_kernel
def gather_meeting(layout: Layout, search: Search, first: int, stop: int) -> int:
    """Gathers the unplaced buffers that are live in any of the sections `[first, stop)`, and counts them."""
    return gather(layout, search, 0, layout.from_section[stop], first, len(layout.load))


@inline_kernel
def bits_between(word: int, begin: int, end: int) -> int:
    """Returns word number `word` of the bit set that holds `[begin, end)`."""
    low, high = begin - 64 * word, end - 64 * word
    if low >= 64 or high <= 0:
        return 0
    return (-1 << max(low, 0)) & (-1 if high >= 64 else ~(-1 << high))


@inline_kernel
def room_above(packing: Packing, search: Search, level: int) -> int:
    """Returns how many units between `level` and the ceiling are not reserved."""
    ceiling: int = search.registers[0].ceiling
    room = ceiling - level
    for index in range(len(packing.reserved)):
        search.registers[0].work += 1
        room -= max(0, min(ceiling, packing.reserved[index, 1]) - max(level, packing.reserved[index, 0]))
    return room
