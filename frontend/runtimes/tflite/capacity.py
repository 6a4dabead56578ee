"""Holds the whole arena to a capacity, and says why a model does not fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from memplan.runtimes.tflite.arena.tail import Arena
from memplan.solver.model.errors import Explanation, Infeasible, Undecided
from memplan.solver.model.units import format_bytes


@dataclass(frozen=True, kw_only=True)
class ArenaTooLarge(Explanation):
    """The whole arena on a device exceeds the capacity, whatever the plan."""

    kind = "arena"
    reason: str

    def cause(self) -> str:
        return self.reason

    def __str__(self) -> str:
        return self.reason


def require_fit(arenas: Mapping[str, Arena], capacity: int, least_head: Callable[[str], int]) -> None:
    """Raise unless the arena on each device fits. `least_head` gives a lower bound for a device's head."""
    device, arena = max(arenas.items(), key=lambda item: item[1].size)
    if arena.size <= capacity:
        return
    if arena.floor > capacity:
        cause = f"TFLite Micro needs {arena.floor:,} to load it, however small the head is"
    else:
        cause = f"its head takes {arena.head:,} and its tail {arena.tail:,}"
    message = (
        f"On {device} the model needs an arena of {format_bytes(arena.size)}, and the capacity is "
        f"{capacity:,}: {cause}."
    )
    if len(arenas) > 1:
        message += " Without a device the capacity must hold on every built-in one, so name yours."
    if arena.floor > capacity or replace(arena, head=least_head(device)).size > capacity:
        raise Infeasible(ArenaTooLarge(buffers=(), sufficient={"workspace": arena.size}, reason=message))
    raise Undecided(f"{message} A smaller plan may exist: try another seed, or more effort.")
