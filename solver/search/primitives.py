"""This module sorts and draws random numbers for kernels, where NumPy's own functions would allocate."""

from typing import Any

import numpy as np

from memplan.heuristics.arrays import Ints
from memplan.heuristics.jit import inline_kernel

_SHELL_GAPS = 44842, 19930, 8858, 3937, 1750, 701, 301, 132, 57, 23, 10, 4, 1  # This is Ciura's sequence.
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407  # These are from Knuth's MMIX.


@inline_kernel
def shell_sort(order: Ints, key: Ints) -> int:
    """Sorts the indices in `order` by `key`, and returns the count of steps."""
    steps = 0
    for gap in _SHELL_GAPS:
        steps += insertion_sort(order, key, gap)
    return steps


@inline_kernel
def insertion_sort(order: Ints, key: Ints, gap: int) -> int:
    """Sorts by `key` the indices that are `gap` apart in `order`, and returns the count of steps."""
    steps = 0
    for index in range(gap, len(order)):
        moving, at = order[index], index
        while at >= gap and key[order[at - gap]] > key[moving]:
            order[at] = order[at - gap]
            at -= gap
            steps += 1
        order[at] = moving
        steps += 1
    return steps


@inline_kernel
def uniform(registers: Any) -> float:
    """Returns a number in `[0, 1)`, from the top 53 bits of the linear congruential generator `random`."""
    registers.random = registers.random * np.uint64(_MULTIPLIER) + np.uint64(_INCREMENT)
    return float(registers.random >> np.uint64(11)) * 2.0**-53
