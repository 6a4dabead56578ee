"""This module handles hand-overs: as a discount on the load, as separations, or by fusing buffers.

A hand-over (`in_place` or `overlaps`) is a row of output, input, least and most. The two buffers may share
bytes if the input's offset minus the output's is from least to most. They are live together in only one
section, the output's first and the input's last.
"""

from collections.abc import Iterator

import numpy as np

from memplan.heuristics.arrays import NONE, UNLIMITED, Ints
from memplan.heuristics.intervals import index_ranges
from memplan.heuristics.packing import Packing, Separations, Shapes, table_entries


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
    kept = _largest_in_each_section(packing, handovers, max_pairs)
    parts, section, part, box = _parts_of_boxes(packing, kept)
    shapes, renumbered = packing.shapes, np.append(0, parts.cumsum())
    first, stop = renumbered[shapes.first], renumbered[shapes.stop]
    np.add.at(first, box, part)
    np.subtract.at(stop, box, parts[section] - 1 - part)
    # Each box no longer meets those in the later parts of its section.
    place = renumbered[section] + part
    later, counts = index_ranges(place.searchsorted(place, "right"), section.searchsorted(section, "right"))
    pairs = np.vstack(
        [packing.separations.pairs(), *_separations(shapes, box.repeat(counts), box[later], kept)]
    )
    split = packing._replace(
        first=renumbered[packing.first],
        stop=renumbered[packing.stop],
        sections=int(renumbered[-1]),
        shapes=shapes._replace(first=first, stop=stop),
        separations=Separations.of_pairs(pairs, len(packing.padded_size)),
    )
    return split, len(kept) == len(handovers)


def _largest_in_each_section(packing: Packing, handovers: Ints, max_pairs: int) -> Ints:
    """Returns as many hand-overs of each section as keep the pairs between them to about `max_pairs`."""
    output = handovers[:, 0]
    handovers = handovers[np.lexsort((-packing.padded_size[output], packing.first[output]))]
    section = packing.first[handovers[:, 0]]
    counts = np.bincount(section)
    most = int(counts.max())
    while most > 4 and (counts.clip(max=most) ** 2).sum() > max_pairs + 4 * len(handovers):
        most = most * 3 // 4
    return handovers.compress(np.arange(len(section)) - section.searchsorted(section) < most, axis=0)


def _parts_of_boxes(packing: Packing, handovers: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Returns each section's count of parts, and a table of section, part and box, in ascending order.

    The table has the boxes that inputs and outputs hold in the section of their hand-over.
    """
    count, shapes = len(packing.padded_size), packing.shapes
    outputs, inputs = packing.first[handovers[:, 0]] * count + handovers[:, :2].T
    members = np.union1d(outputs, inputs)
    is_output, is_input = np.isin(members, outputs), np.isin(members, inputs)
    section, buffer = np.divmod(members, count)
    between = is_output & is_input
    parts = np.bincount(section[between], minlength=packing.sections) + 1
    parts[section] += 1
    before = between.cumsum() - between
    part = np.where(
        between, 1 + before - before[section.searchsorted(section)], is_output * (parts[section] - 1)
    )
    box, counts = table_entries(shapes.begin, buffer)
    section, part = section.repeat(counts), part.repeat(counts)
    order = np.lexsort((part, section))
    order = order[((shapes.first[box] <= section) & (section < shapes.stop[box]))[order]]
    return parts, section[order], part[order], box[order]


def _separations(shapes: Shapes, box_a: Ints, box_b: Ints, handovers: Ints) -> Iterator[Ints]:
    """Yields separations that forbid each pair of boxes to overlap, except as hand-overs allow."""
    count, owner = len(shapes.begin), shapes.owners()
    below, above = shapes.lo[box_b] - shapes.hi[box_a], shapes.hi[box_b] - shapes.lo[box_a]
    pairs = np.column_stack([owner[box_a], owner[box_b], below, above])
    holes = np.vstack([handovers[:, [1, 0, 2, 3]], handovers[:, [0, 1, 3, 2]] * [1, 1, -1, -1]])
    holes = holes[np.lexsort(holes.T[::-1])]
    keys = np.append(holes[:, 0] * count + holes[:, 1], UNLIMITED)
    hole = keys.searchsorted(pairs[:, 0] * count + pairs[:, 1])
    while len(pairs):  # Each round cuts the lowest hole that is left out of each pair's range.
        has_hole = keys[hole] == pairs[:, 0] * count + pairs[:, 1]
        under, hole = pairs.copy(), hole[has_hole]
        under[has_hole, 3] = np.minimum(pairs[has_hole, 3], holes[hole, 2])
        yield under[under[:, 2] < under[:, 3]]
        pairs = pairs[has_hole]
        pairs[:, 2], hole = np.maximum(pairs[:, 2], holes[hole, 3]), hole + 1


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
