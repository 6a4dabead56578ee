"""Starting a dive: limits from the capacity, fresh priorities, and the plan to stay close to."""

import math
from typing import Any

import numpy as np

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.jit import inline_kernel
from memplan.heuristics.packing import Packing, aligned
from memplan.solver.search.queries import room_above
from memplan.solver.search.state import BY_BULK, SAVED, Layout, Search

_PATIENCE = 100
"""Failures before the shortest dives give up."""

_MEMORY = 0.9
"""How much of the failure counts a restart keeps."""

_CHANCE_TO_RETURN, _CHANCE_TO_MIRROR = 0.3, 0.3


@inline_kernel
def aim(packing: Packing, layout: Layout, search: Search, capacity: int) -> bool:
    """Set the limits that follow from `capacity`. False if they already rule it out."""
    registers = search.registers[0]
    registers.capacity, registers.ceiling, registers.failures_left = NONE, 0, 0
    for buffer in range(len(search.latest)):
        latest = capacity - packing.size[buffer]
        latest -= (latest - packing.phase[buffer]) % packing.alignment[buffer]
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
    registers, count = search.registers[0], len(search.offset)
    registers.style = styles[registers.restarts % len(styles)]
    registers.restarts += 1
    registers.failures_left = _PATIENCE * _luby(1 + registers.restarts // 32)
    registers.depth, registers.trail, registers.unplaced = 0, 0, count
    registers.work += 20 * count
    if registers.style & SAVED and _random(registers) < _CHANCE_TO_RETURN:
        for buffer in range(count):
            search.saved[buffer] = search.best[buffer]
    if registers.style & SAVED and _random(registers) < _CHANCE_TO_MIRROR:
        _mirror_saved(packing, search)
    for section in range(packing.sections):
        search.floor[section], search.valleys[section].stop = 0, 0
        search.remaining[section], search.crossing[section] = (
            layout.load[section],
            layout.initial_crossing[section],
        )
        search.weight[section] = 1 + _MEMORY * (search.weight[section] - 1)
    for word in range(len(search.unplaced)):
        search.unplaced[word] = layout.ended_by[packing.sections, word]
    for buffer in range(count):
        search.offset[buffer], search.banned_at[buffer] = NONE, NONE
        search.lowest[buffer] = max(0, packing.pin[buffer])
        search.activity[buffer] *= _MEMORY
        bulk = math.sqrt(packing.padded_size[buffer]) if registers.style & BY_BULK else 1.0
        search.priority[buffer] = layout.length[buffer] * bulk * (1 + _random(registers))


@inline_kernel
def _mirror_saved(packing: Packing, search: Search) -> None:
    """Turn the saved plan upside down and let it settle.

    A dive only ever reworks the top of a plan. This gives the bottom its turn, with the slack
    gathered where the next dive can use it.
    """
    order, key = search.gathered, search.lowest
    for buffer in range(len(order)):
        order[buffer], key[buffer] = buffer, -search.saved[buffer] - packing.padded_size[buffer] // 2
    _sort(order, key)
    for section in range(packing.sections):
        search.floor[section] = 0
    for index in range(len(order)):
        buffer, level = order[index], 0
        for section in range(packing.first[buffer], packing.stop[buffer]):
            level = max(level, search.floor[section])
        search.saved[buffer] = level = aligned(packing, buffer, level)
        for section in range(packing.first[buffer], packing.stop[buffer]):
            search.floor[section] = level + packing.padded_size[buffer]
    search.registers[0].work += 100 * len(order)


@inline_kernel
def _sort(order: Ints, key: Ints) -> None:
    """Shell sort, since NumPy's would allocate."""
    for gap in 1750, 701, 301, 132, 57, 23, 10, 4, 1:
        for index in range(gap, len(order)):
            moving, at = order[index], index
            while at >= gap and key[order[at - gap]] > key[moving]:
                order[at] = order[at - gap]
                at -= gap
            order[at] = moving


@inline_kernel
def _luby(index: int) -> int:
    """1, 1, 2, 1, 1, 2, 4, ...: dives stay short, yet some grow long enough to finish a proof."""
    while True:
        half = 1
        while 2 * half <= index:
            half *= 2
        if index == 2 * half - 1:
            return half
        index -= half - 1


@inline_kernel
def _random(registers: Any) -> float:
    """Uniform in `[0, 1)`, from a linear congruential generator."""
    registers.random = registers.random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float(registers.random >> np.uint64(11)) * 2.0**-53
