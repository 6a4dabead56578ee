"""The three treatments of hand-overs, against their meaning byte by byte."""

from itertools import combinations, permutations, product
from random import Random

import numpy as np

from memplan.heuristics.arrays import NONE
from memplan.heuristics.packing import Packing, Separations, Shapes
from memplan.solver.reduction.handovers import fuse_in_place, shared_bytes, split_handovers


def rectangles(*rows):
    """Returns the packing of rows of first section, stop section and size."""
    return Packing.of_rectangles(*np.array(rows).T.copy(), np.full(len(rows), NONE))


def crowded(random):
    """Returns a few buffers, which may hold only some bytes in some sections, and many hand-overs."""
    firsts = sorted(random.randrange(3) for _ in range(random.randint(3, 5)))
    rows = [(first, first + random.randint(1, 3), random.randint(1, 3)) for first in firsts]
    boxes, begin = [], [0]
    for first, stop, size in rows:
        cuts = sorted({first, random.randint(first, stop), stop})
        for index in range(len(cuts) - 1):
            held = sorted(random.sample(range(size + 1), 2)) if random.random() < 0.4 else (0, size)
            boxes.append((cuts[index], cuts[index + 1], *held))
        begin.append(len(boxes))
    handovers = [
        (output, source, *sorted(random.randint(-2, 2) for _ in "ab"))
        for output, source in permutations(range(len(rows)), 2)
        if rows[output][0] == rows[source][1] - 1
        for _ in range(random.choice([0, 1, 1, 2]))
    ]
    packing = rectangles(*rows)._replace(shapes=Shapes(np.array(begin), *np.array(boxes).T))
    return (packing, np.array(handovers)) if handovers else crowded(random)


def allowed_distances(packing, handovers=()):
    """Returns each (a, b, offset of a - offset of b) that breaks no rule between those two buffers."""
    cells = [set() for _ in packing.first]
    for owner, first, stop, lo, hi in zip(packing.shapes.owners(), *packing.shapes[1:], strict=True):
        assert 0 <= packing.first[owner] <= first < stop <= packing.stop[owner] <= packing.sections
        cells[owner] |= set(product(range(first, stop), range(lo, hi)))
    allowed = {
        (a, b, distance)
        for (a, b), distance in product(combinations(range(len(cells)), 2), range(-4, 5))
        if cells[b].isdisjoint((section, byte + distance) for section, byte in cells[a])
    }
    for output, source, least, most in handovers:
        for distance in range(least, most + 1):
            allowed.add((source, output, distance) if source < output else (output, source, -distance))
    for a, b, below, above in packing.separations.pairs().tolist():
        allowed -= {(a, b, distance) for distance in range(below + 1, above)}
    return allowed


def test_separations_allow_exactly_what_the_hand_overs_do():
    for seed in range(150):
        packing, handovers = crowded(Random(seed))
        split, is_exact = split_handovers(packing, handovers, 1000)
        assert is_exact
        assert allowed_distances(split) == allowed_distances(packing, handovers), seed


def test_bounding_boxes_follow_the_split_sections():
    packing = rectangles((0, 2, 4), (1, 3, 4), (2, 4, 4))
    split, _ = split_handovers(packing, np.array([(1, 0, 0, 0), (2, 1, 0, 0)]), 1000)
    assert (split.first.tolist(), split.stop.tolist(), split.sections) == ([0, 1, 3], [3, 5, 6], 6)


def test_a_crowded_section_drops_its_smallest_hand_overs_and_says_so():
    sizes = [1, 2] * 4
    packing = rectangles(*((0, 2, 3 - size) for size in sizes), *((1, 3, size) for size in sizes))
    handovers = np.array([(8 + source, source, 0, 0) for source in range(8)])
    for max_pairs, kept in (1000, handovers), (0, handovers[1::2]):
        split, is_exact = split_handovers(packing, handovers, max_pairs)
        assert is_exact == (len(kept) == len(handovers))
        assert allowed_distances(split) == allowed_distances(packing, kept)


def test_the_discount_is_the_most_that_an_allowed_distance_shares():
    for output, source, (least, most) in product((1, 3), (1, 3), combinations(range(-4, 5), 2)):
        packing = rectangles((0, 2, source), (1, 3, output))
        shared = max(len({*range(output)} & {*range(at, at + source)}) for at in range(least, most + 1))
        assert shared_bytes(packing, np.array([(1, 0, least, most)])).tolist() == [0, shared]


def test_the_discount_is_exact_for_sizes_that_a_float_would_round():
    size = 2**55 + 1
    packing = rectangles((0, 2, size), (1, 3, size))
    assert shared_bytes(packing, np.array([(1, 0, 0, 0)])).tolist() == [0, size]


def test_an_in_place_chain_becomes_one_box_that_holds_all_its_buffers():
    packing = rectangles((0, 2, 4), (1, 3, 4), (2, 4, 4))._replace(size=np.array([2, 4, 3]))
    fused, position = fuse_in_place(packing, np.array([(2, 1, 0, 0), (1, 0, 0, 0)]))
    assert (position.tolist(), fused.size.tolist()) == ([0, 0, 0], [4])


def test_unequal_buffers_are_fused_only_if_that_lowers_the_load():
    for later, positions in (1, [0, 0, 1]), (7, [0, 1, 2]):
        packing = rectangles((0, 1, 8), (0, 2, 2), (1, 2, later))
        assert fuse_in_place(packing, np.array([(1, 0, 0, 0)]))[1].tolist() == positions


def test_buffers_are_not_fused_if_any_rule_could_forbid_one_offset_for_both():
    plain, in_place = rectangles((0, 2, 4), (1, 3, 4), (3, 4, 4)), (1, 0, 0, 0)
    cases = [(plain, (1, 0, 1, 4)), (plain, (1, 0, -4, -1))]
    for buffer in 0, 1:
        one = np.arange(3) == buffer
        for change in (
            {"pin": np.where(one, 8, NONE)},
            {"alignment": 1 + one},
            {"separations": Separations.of_pairs(np.array([(buffer, 2, -4, 4)]), 3)},
        ):
            cases.append((plain._replace(**change), in_place))
    assert fuse_in_place(plain, np.array([in_place]))[1].tolist() == [0, 0, 1]
    for packing, handover in cases:
        assert fuse_in_place(packing, np.array([handover]))[1].tolist() == [0, 1, 2]
