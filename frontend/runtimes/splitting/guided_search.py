"""Packs rigid blocks by guided local search, as is usual for irregular shapes in a strip.

The top is lowered, and the blocks that then collide move, one at a time, to where they collide least. A
collision that persists weighs ever more, which pushes its neighbours aside. Each stripe's collisions are
resolved by themselves, so the time grows only with the number of stripes.
"""

import numpy as np

from memplan.heuristics.arrays import Floats, Ints
from memplan.heuristics.jit import inline_kernel, kernel
from memplan.heuristics.packing import Separations

_PLACES_TRIED = 48  # For one move. A block with few neighbours tries both sides of each.
_ATTEMPTS = 20
_FIRST_CUT, _LEAST_CUT = 0.08, 0.002  # As shares of the top.
_GROWTH, _DECAY, _HEAVIEST = 1.3, 0.97, 1e12
_CONTACT = 0.02  # Any collision costs as much as one that is this share of the top deep.


def pack(sizes: Ints, separations: Separations, work: int, start: Ints | None = None) -> Ints:
    """Return offsets that keep every separation, with a low top. `work` counts the separations looked at."""
    best = _first_fit(sizes, separations) if start is None else start
    cut, random = _FIRST_CUT if start is None else _FIRST_CUT / 4, np.array([1], np.int64)
    while work > 0 and (top := int((best + sizes).max())) > sizes.max():
        target = max(min(int(top * (1 - cut)), top - 1), int(sizes.max()))
        offsets = (best * (target - sizes) / np.maximum(top - sizes, 1)).astype(np.int64)
        weights, allowed = np.ones(len(separations.partner)), work // _ATTEMPTS * 4 + 100_000
        spent = _separate(sizes, separations, weights, offsets, target, allowed, random)
        work -= spent
        if spent < allowed:
            best = offsets
        else:
            cut = max(cut / 2, _LEAST_CUT)
    return best


def _first_fit(sizes: Ints, separations: Separations) -> Ints:
    offsets: list[int] = []
    begin, partner, below, above = (column.tolist() for column in separations)
    for block in range(len(sizes)):
        entries = (entry for entry in range(begin[block], begin[block + 1]) if partner[entry] < block)
        level = 0
        for lo, hi in sorted(
            (offsets[partner[e]] + below[e], offsets[partner[e]] + above[e]) for e in entries
        ):
            level = hi if lo < level < hi else level
        offsets.append(level)
    return np.array(offsets, np.int64)


@inline_kernel
def _draw(random: Ints, bound: int) -> int:
    random[0] = random[0] * 48271 % 2147483647
    return int(random[0] % bound)


@inline_kernel
def _depth(separations: Separations, offsets: Ints, entry: int, offset: int) -> int:
    """Return how far a block at `offset` is from keeping a separation, or at most 0 if it keeps it."""
    distance = offset - offsets[separations.partner[entry]]
    return int(min(distance - separations.below[entry], separations.above[entry] - distance))


@inline_kernel
def _penalty(
    separations: Separations, weights: Floats, offsets: Ints, block: int, offset: int, contact: float
) -> float:
    penalty = 0.0
    for entry in range(separations.begin[block], separations.begin[block + 1]):
        depth = _depth(separations, offsets, entry, offset)
        if depth > 0:
            penalty += weights[entry] * (depth + contact)
    return penalty


@inline_kernel
def _move(
    separations: Separations, weights: Floats, offsets: Ints, block: int, highest: int, top: int, random: Ints
) -> int:
    """Move a colliding block to the best of the places beside its neighbours, and return the work done."""
    first, contact = separations.begin[block], top * _CONTACT
    count = separations.begin[block + 1] - first
    least = _penalty(separations, weights, offsets, block, offsets[block], contact)
    if least == 0:
        return int(count)
    places, turn = 2 * count + 2, _draw(random, 2 * count + 2)
    for tried in range(min(places, _PLACES_TRIED)):
        place = (turn + tried) % places if places <= _PLACES_TRIED else _draw(random, places)
        offset = highest * (place % 2)
        if place < 2 * count:
            entry = first + place // 2
            side = separations.above[entry] if place % 2 else separations.below[entry]
            offset = min(max(offsets[separations.partner[entry]] + side, 0), highest)
        penalty = _penalty(separations, weights, offsets, block, offset, contact)
        if penalty < least:
            least, offsets[block] = penalty, offset
    return int(count * (1 + min(places, _PLACES_TRIED)))


@kernel
def _separate(
    sizes: Ints,
    separations: Separations,
    weights: Floats,
    offsets: Ints,
    top: int,
    allowed: int,
    random: Ints,
) -> int:
    """Move blocks below `top` until none collide. Return the work done, which is `allowed` on failure."""
    spent, count = 0, len(sizes)
    while spent < allowed:
        start = _draw(random, count)
        for turn in range(count):
            block = (start + turn) % count if start % 2 else (start + count - turn) % count
            spent += _move(separations, weights, offsets, block, top - sizes[block], top, random)
        collisions = 0
        for block in range(count):
            for entry in range(separations.begin[block], separations.begin[block + 1]):
                if _depth(separations, offsets, entry, offsets[block]) > 0:
                    collisions += 1
                    weights[entry] = min(weights[entry] * _GROWTH, _HEAVIEST)
                else:
                    weights[entry] = max(weights[entry] * _DECAY, 1.0)
        spent += len(weights)
        if collisions == 0:
            return min(spent, allowed - 1)
    return allowed
