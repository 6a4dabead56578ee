"""This module ranks plans for the baselines that try several."""

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.packing import Packing


def shortfall(packing: Packing, offsets: Ints) -> tuple[int, int]:
    """Returns a plan's sort key, where less is better: the size left to the next pool, and then the top."""
    return int(packing.size.sum(where=offsets == NONE)), packing.top(offsets)
