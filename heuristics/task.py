"""What a named heuristic is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from memplan.heuristics.arrays import Ints
from memplan.heuristics.packing import Packing


@dataclass(frozen=True)
class Task:
    """One pool to fill. Arrays are by buffer of `packing`, and byte counts are in its unit."""

    packing: Packing
    capacity: int
    """UNLIMITED in the last pool that the buffers can use, so that a miss can be measured."""
    bound: int
    """A plan of all the buffers with this top, or a lower one, is optimal."""
    seed: int
    row: Ints
    """Position in the user's problem."""
    start: Ints
    """The lifetime in the user's steps, for tie-breaks."""
    stop: Ints
    names: Callable[[], Sequence[str]]
    conflicts: Callable[[], Ints]
    """How many buffers of the whole problem, in any pool, each conflicts with."""
    expired: Callable[[], bool]
    """Whether the user's time limit has passed: a heuristic that iterates then returns what it has."""


Heuristic = Callable[[Task], Ints]
"""Returns offsets, with NONE for the buffers that it leaves to the next pool."""
