"""Holds the whole arena to a capacity, and says why a model does not fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral

from memplan.runtimes.tflite.arena.tail import Arena
from memplan.solver.model.errors import Explanation, Infeasible, InvalidInput, Undecided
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


def why_too_large(arenas: Mapping[str, Arena], capacity: int) -> str | None:
    """Say how the largest of the devices' arenas exceeds the capacity, if it does."""
    device, arena = _largest(arenas)
    if arena.size <= capacity:
        return None
    if arena.floor > capacity:
        cause = f"TFLite Micro needs {arena.floor:,} to load it, however small the head is"
    else:
        cause = f"its head takes {arena.head:,} and its tail {arena.tail:,}"
    remedy = " Without a device the capacity must hold on every built-in one, so name yours."
    return (
        f"On {device} the model needs an arena of {format_bytes(arena.size)}, and the capacity is "
        f"{capacity:,}: {cause}.{remedy if len(arenas) > 1 else ''}"
    )


def check_capacity(capacity: object) -> None:
    if capacity is not None and not isinstance(capacity, Integral):
        raise InvalidInput(f"the capacity is {capacity!r}. Give a whole number of bytes.")


def require_fit(
    arenas: Mapping[str, Arena], capacity: int, least_head: Callable[[str], int], advice: str | None = None
) -> None:
    """Raise unless the arena on each device fits. `least_head` gives a lower bound for a device's head."""
    reason = why_too_large(arenas, capacity)
    if reason is None:
        return
    device, arena = _largest(arenas)
    if advice:
        reason += f" Try {advice}."
    if arena.floor > capacity or replace(arena, head=least_head(device)).size > capacity:
        raise Infeasible(ArenaTooLarge(buffers=(), sufficient={"workspace": arena.size}, reason=reason))
    remedy = "one for that device alone" if len(arenas) > 1 else "another seed, or more effort"
    raise Undecided(f"{reason} A smaller plan may exist: try {remedy}.")


def _largest(arenas: Mapping[str, Arena]) -> tuple[str, Arena]:
    return max(arenas.items(), key=lambda item: item[1].size)
