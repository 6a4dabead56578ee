"""Each kind of lower bound, on problems whose optimum can be worked out by hand."""

from itertools import combinations, product

import numpy as np

import memplan as mp
from memplan.solver.model.boxes import boxes_of
from memplan.solver.reduction.bounds import lower_bound
from memplan.solver.reduction.pool import reduce
from tests.solver.oracle import Oracle
from tests.solver.random_problems import build


def bound_of(problem):
    """Returns the bound in bytes, and the names of the buffers that prove it."""
    reduction = reduce(problem, boxes_of(problem), 0, np.arange(len(problem)))
    bound, packing = lower_bound(reduction), reduction.packing
    live = np.flatnonzero((packing.first <= bound.section) & (bound.section < packing.stop))
    names = {problem.names[reduction.rows[buffer]] for buffer in (*live, *bound.buffers)}
    return reduction.pool_size(bound.top), names


def at_step(step, name, size, **fields):
    return mp.Buffer(name, size, start=step, stop=step + 1, **fields)


def test_a_pinned_buffer_needs_the_pool_to_reach_its_end():
    problem = mp.Problem([at_step(0, "free", 5), at_step(1, "pinned", 3, offset=10)])
    assert bound_of(problem) == (13, {"pinned"})


def test_only_reserved_ranges_below_the_top_add_to_the_load():
    pool = mp.Pool("ram", reserved=[(2, 5), (8, 9), (10, 20)])
    problem = mp.Problem([at_step(0, "a", 2), at_step(0, "b", 3), at_step(0, "c", 1)], pools=[pool])
    assert bound_of(problem) == (10, {"a", "b", "c"})


def test_only_the_padding_of_a_live_buffer_is_left_out_of_the_load():
    for sizes, optimum in ((5, 7), 13), ((8, 8), 16):
        small = [at_step(step, f"small{step}", 1, alignment=8) for step in range(41) if step != 20]
        pair = [at_step(20, name, size, alignment=8) for name, size in zip("ab", sizes, strict=True)]
        assert bound_of(mp.Problem(small + pair)) == (optimum, {"a", "b"})


def test_the_heaviest_clique_is_found_among_many_lighter_ones():
    sizes = {f"light{index}": 1 for index in range(500)} | {"x": 1, "y": 1, "a": 5, "b": 7, "c": 9, "z": 1}
    conflicts = [(f"light{index}", f"light{index + 1}") for index in range(499)]
    # Growing from any of the three by its small partner first would miss the clique.
    conflicts += [*combinations("abc", 2), ("a", "x"), ("b", "y"), ("c", "z")]
    buffers = [mp.Buffer(name, size) for name, size in sizes.items()]
    assert bound_of(mp.Problem(buffers, conflicts=conflicts, timeline=False)) == (21, {"a", "b", "c"})


def test_a_clique_counts_each_constant_once_and_leaves_out_one_padding():
    for size, optimum in (5, 29), (8, 32):
        buffers = [mp.Buffer("a", size, alignment=8), *(mp.Buffer(name, 8, alignment=8) for name in "bc")]
        buffers += [mp.Buffer("constant", 8, alignment=8, read_only=True), mp.Buffer("other", 1, alignment=8)]
        conflicts = list(combinations(["a", "b", "c", "constant"], 2))
        problem = mp.Problem(buffers, pools=[mp.Pool("ram")], conflicts=conflicts, timeline=False)
        assert bound_of(problem) == (optimum, {"a", "b", "c", "constant"})


def test_buffers_are_stacked_only_if_their_conflict_covers_them_whole():
    for size_a, size_b in (2, 3), (3, 2):
        for spans in product(combinations(range(size_a + 1), 2), combinations(range(size_b + 1), 2)):
            views = [
                {"name": f"in_{of}", "of": of, "offset": lo, "size": hi - lo, "start": 0, "stop": 1}
                for of, (lo, hi) in zip("ab", spans, strict=True)
            ]
            buffers = [{"name": "a", "size": size_a}, {"name": "b", "size": size_b}]
            spec = {"buffers": buffers, "views": views, "conflicts": [["in_a", "in_b"]], "timeline": False}
            optimum, stacked = Oracle(spec).optimum()[1], size_a + size_b
            assert bound_of(build(spec))[0] == (stacked if optimum == stacked else 3), spec
