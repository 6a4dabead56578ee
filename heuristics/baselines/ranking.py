"""How the heuristics that try several placements choose among them."""

from memplan.heuristics.arrays import NONE, Ints
from memplan.heuristics.packing import Packing


def shortfall(packing: Packing, offsets: Ints) -> tuple[int, int]:
    """The less the better: first the size left to the next pool, then the top."""
    return int(packing.size.sum(where=offsets == NONE)), packing.top(offsets)
