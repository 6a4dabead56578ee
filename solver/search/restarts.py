"""This module starts each dive, which is the search from an empty skyline up to the next restart.

Dives are cut off by Luby restarts (Luby, Sinclair and Zuckerman, 1993). In the SAVED style, a dive tries each
buffer's last offset first, which is phase saving (Pipatsrisawat and Darwiche, 2007).
"""

import math

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.jit import inline_kernel
from memplan.heuristics.packing import Packing, aligned, aligned_down
from memplan.solver.search.primitives import shell_sort, uniform
from memplan.solver.search.queries import room_above
from memplan.solver.search.state import BY_BULK, SAVED, Layout, Search

_PATIENCE, _DIVES_PER_TERM = 100, 32
"""A dive may fail `_PATIENCE` times a term of Luby's sequence. Each term serves for several dives."""

_MEMORY = 0.9
"""A restart keeps this share of the failure counts."""

_CHANCE_TO_RETURN, _CHANCE_TO_MIRROR = 0.3, 0.3
"""With these chances, a SAVED dive goes back to the best plan, and turns the saved plan upside down."""

_WORK_TO_RESET, _WORK_TO_MIRROR = 20, 100  # Both are per buffer.


@inline_kernel
def aim(packing: Packing, layout: Layout, search: Search, capacity: int) -> bool:
    """Sets the limits on offsets that follow from `capacity`. Returns False if they already rule it out."""
    registers = search.registers[0]
    registers.capacity, registers.ceiling, registers.failures_left = NONE, 0, 0
    for buffer in range(len(search.latest)):
        latest = aligned_down(packing, buffer, capacity - packing.size[buffer])
        if latest < max(0, packing.pin[buffer]):
            return False
        search.latest[buffer] = latest if packing.pin[buffer] == NONE else packing.pin[buffer]
        registers.ceiling = max(registers.ceiling, search.latest[buffer] + packing.padded_size[buffer])
    for section in range(packing.sections):
        if layout.load[section] > room_above(packing, search, 0):
            return False
    registers.capacity = capacity
    return True


@inline_kernel
def restart(packing: Packing, layout: Layout, search: Search, styles: Ints) -> None:
    """Empties the skyline and begins a dive in the next of `styles`, with new random priorities."""
    registers, count = search.registers[0], len(search.offset)
    registers.style = styles[registers.restarts % len(styles)]
    registers.restarts += 1
    registers.failures_left = _PATIENCE * _luby(1 + registers.restarts // _DIVES_PER_TERM)
    registers.depth, registers.trail, registers.unplaced = 0, 0, count
    registers.work += _WORK_TO_RESET * count
    if registers.style & SAVED and uniform(registers) < _CHANCE_TO_RETURN:
        for buffer in range(count):
            search.saved[buffer] = search.best[buffer]
    if registers.style & SAVED and uniform(registers) < _CHANCE_TO_MIRROR:
        _mirror_saved(packing, search)
    for section in range(packing.sections):
        search.floor[section], search.valleys[section].stop = 0, 0
        search.remaining[section] = layout.load[section]
        search.crossing[section] = layout.initial_crossing[section]
        search.weight[section] = 1 + _MEMORY * (search.weight[section] - 1)
    for word in range(len(search.unplaced)):
        search.unplaced[word] = layout.ended_by[packing.sections, word]
    for buffer in range(count):
        search.offset[buffer], search.banned_at[buffer] = NONE, NONE
        search.lowest[buffer] = max(0, packing.pin[buffer])
        search.activity[buffer] *= _MEMORY
        bulk = math.sqrt(packing.padded_size[buffer]) if registers.style & BY_BULK else 1.0
        search.priority[buffer] = layout.length[buffer] * bulk * (1 + uniform(registers))


@inline_kernel
def _mirror_saved(packing: Packing, search: Search) -> None:
    """Turns the saved plan upside down, and drops each buffer onto those below it.

    A dive only reworks the top of a plan. This brings the bottom up, with the slack where a dive can use it.
    """
    order, key = search.gathered, search.lowest
    for buffer in range(len(order)):
        order[buffer], key[buffer] = buffer, -search.saved[buffer] - packing.padded_size[buffer] // 2
    shell_sort(order, key)
    for section in range(packing.sections):
        search.floor[section] = 0
    for index in range(len(order)):
        buffer, level = order[index], 0
        for section in range(packing.first[buffer], packing.stop[buffer]):
            level = max(level, search.floor[section])
        search.saved[buffer] = level = aligned(packing, buffer, level)
        for section in range(packing.first[buffer], packing.stop[buffer]):
            search.floor[section] = level + packing.padded_size[buffer]
    search.registers[0].work += _WORK_TO_MIRROR * len(order)


@inline_kernel
def _luby(index: int) -> int:
    """Returns a term of Luby's sequence 1, 1, 2, 1, 1, 2, 4, ..., which lets a few dives finish a proof."""
    while True:
        half = 1
        while 2 * half <= index:
            half *= 2
        if index == 2 * half - 1:
            return half
        index -= half - 1
