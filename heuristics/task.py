"""This module defines what a named heuristic is given and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from memplan.heuristics.arrays import Ints
from memplan.heuristics.packing import Packing


@dataclass(frozen=True)
class Task:
    """A task is one pool to fill. Its arrays are indexed like `packing`, and its sizes are in that unit."""

    packing: Packing
    capacity: int
    """This is UNLIMITED in the last pool that the buffers can use, so that an overflow can be measured."""
    bound: int
    """A plan of all the buffers with this top, or a lower one, is optimal."""
    seed: int
    row: Ints
    """This is each buffer's position in the user's problem."""
    start: Ints
    """`start` and `stop` give each lifetime in the user's steps, which some heuristics use to break ties."""
    stop: Ints
    names: Callable[[], Sequence[str]]
    conflicts: Callable[[], Ints]
    """Returns how many buffers of the whole problem, in any pool, each buffer conflicts with."""
    expired: Callable[[], bool]
    """Tells whether the user's time limit has passed. A heuristic that iterates then returns what it has."""


Heuristic = Callable[[Task], Ints]
"""A heuristic returns offsets, with NONE for the buffers that it leaves to the next pool."""
