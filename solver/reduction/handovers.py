"""This module handles hand-overs: as a discount on the load, as separations, or by fusing buffers.

A hand-over (`in_place` or `overlaps`) is a row of output, input, least and most. The two buffers may share
bytes if the input's offset minus the output's is from least to most. They are live together in only one
section, the output's first and the input's last.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Ints
from memplan.heuristics.packing import Packing, Separations, Shapes


def shared_bytes(packing: Packing, handovers: Ints) -> Ints:
    """Returns, for each buffer, the most that it can share with its inputs in its first section."""
    output, source, least, most = handovers.T
    distance = np.clip(0, least, most)  # The allowed distance nearest to 0 overlaps the most.
    size = packing.padded_size
    overlap = np.minimum(size[output], distance + size[source]) - np.maximum(distance, 0)
    shared = np.zeros(len(size), np.int64)
    np.add.at(shared, output, np.maximum(overlap, 0))
    return np.minimum(shared, size)


def split_handovers(packing: Packing, handovers: Ints, max_pairs: int) -> tuple[Packing, bool]:
    """Restates hand-overs as separations. Returns the new packing, and whether it has all the hand-overs.

    A section with hand-overs is split into parts. Inputs hold only the first, outputs only the last, a buffer
    that is both gets a part between, and other buffers span them all. The pairs that no longer meet are kept
    apart by separations, with holes where a hand-over allows. That takes a separation per pair, so past about
    `max_pairs`, the most crowded sections drop the hand-overs of their smallest outputs.
    """
    by_section: dict[int, list[list[int]]] = defaultdict(list)
    largest_first = handovers[np.argsort(-packing.padded_size[handovers[:, 0]], kind="stable")]
    for section, handover in zip(
        packing.first[largest_first[:, 0]].tolist(), largest_first.tolist(), strict=True
    ):
        by_section[section].append(handover)
    counts = np.array([len(listed) for listed in by_section.values()])
    most = int(counts.max())
    while most > 4 and (counts.clip(max=most) ** 2).sum() > max_pairs + 4 * len(handovers):
        most = most * 3 // 4
    shapes = packing.shapes
    parts = np.ones(packing.sections, np.int64)
    trim_first, trim_stop = np.zeros((2, len(shapes.first)), np.int64)
    pairs = packing.separations.pairs().tolist()
    for section, listed in by_section.items():
        kept = listed[:most]
        outputs, inputs = {h[0] for h in kept}, {h[1] for h in kept}
        groups = [
            sorted(inputs - outputs),
            *([b] for b in sorted(inputs & outputs)),
            sorted(outputs - inputs),
        ]
        parts[section] = len(groups)
        live = {buffer: _boxes_at(shapes, buffer, section) for buffer in inputs | outputs}
        for part, group in enumerate(groups):
            for box in (box for buffer in group for box in live[buffer]):
                trim_first[box] += part
                trim_stop[box] += len(groups) - 1 - part
        pairs += _separations(shapes, groups, live, kept)
    renumbered = np.concatenate([[0], parts.cumsum()])
    split = packing._replace(
        first=renumbered[packing.first],
        stop=renumbered[packing.stop],
        sections=int(renumbered[-1]),
        shapes=shapes._replace(
            first=renumbered[shapes.first] + trim_first, stop=renumbered[shapes.stop] - trim_stop
        ),
        separations=Separations.of_pairs(np.array(pairs, np.int64).reshape(-1, 4), len(packing.padded_size)),
    )
    return split, most == counts.max()


def _boxes_at(shapes: Shapes, buffer: int, section: int) -> list[int]:
    boxes = range(shapes.begin.item(buffer), shapes.begin.item(buffer + 1))
    return [box for box in boxes if shapes.first.item(box) <= section < shapes.stop.item(box)]


def _separations(
    shapes: Shapes, groups: Sequence[Sequence[int]], live: dict[int, list[int]], handovers: list[list[int]]
) -> Iterator[list[int]]:
    """Yields separations that forbid buffers of different groups to overlap, except as hand-overs allow."""
    allowed: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for output, source, least, most in handovers:
        allowed[source, output].append((least, most))
        allowed[output, source].append((-most, -least))
    for a, b in (pair for two in combinations(groups, 2) for pair in product(*two)):
        for box_a, box_b in product(live[a], live[b]):
            below = shapes.lo.item(box_b) - shapes.hi.item(box_a)
            above = shapes.hi.item(box_b) - shapes.lo.item(box_a)
            for least, most in [*sorted(allowed.get((a, b), ())), (UNLIMITED, UNLIMITED)]:
                if below < min(least, above):
                    yield [a, b, below, min(least, above)]
                below = max(below, most)


def fuse_in_place(packing: Packing, handovers: Ints) -> tuple[Packing, Ints]:
    """Commits to in-place hand-overs, so that each chain of buffers becomes one bounding box.

    Returns the packing of bounding boxes, and each buffer's position in it. A box around buffers of unequal
    sizes wastes bytes at other times, so those are fused only if that lowers the heaviest load.
    """
    count = len(packing.padded_size)
    if not len(handovers):
        return packing.bounding_boxes(), np.arange(count)
    output, source, least, most = handovers.T
    free = (packing.pin == NONE) & (np.diff(packing.separations.begin) == 0)
    fusable = (least <= 0) & (most >= 0) & free[output] & free[source]
    fusable &= packing.alignment[output] == packing.alignment[source]
    is_equal = packing.padded_size[output] == packing.padded_size[source]
    choices = [fusable & is_equal, fusable] if np.any(fusable & ~is_equal) else [fusable]
    fused = (_fused(packing, handovers[chosen, :2]) for chosen in choices)
    return min(fused, key=lambda result: result[0].heaviest_load())


def _fused(packing: Packing, pairs: Ints) -> tuple[Packing, Ints]:
    head = _chain_heads(packing, pairs)
    heads, position = np.unique(head, return_inverse=True)
    largest = {key: getattr(packing, key).copy() for key in ("stop", "size", "padded_size")}
    for key, column in largest.items():
        np.maximum.at(column, head, getattr(packing, key))
    return packing._replace(**largest).bounding_boxes().take(heads), position


def _chain_heads(packing: Packing, pairs: Ints) -> Ints:
    """Returns the earliest buffer of each buffer's chain. In a chain, only neighbours are live together."""
    head = list(range(len(packing.padded_size)))
    first = packing.first.tolist()
    busy: set[tuple[int, int]] = set()  # A buffer takes part in one hand-over per section.
    for output, source in pairs[np.argsort(pairs[:, 0], kind="stable")].tolist():
        sides = (output, first[output]), (source, first[output])
        if busy.isdisjoint(sides):
            busy.update(sides)
            head[output] = head[source]
    return np.array(head)
