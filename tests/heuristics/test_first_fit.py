"""The placement kernels against a list of conflicting pairs and a scan of every offset."""

from itertools import combinations, count

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import memplan as mp
from memplan.heuristics.first_fit import place_in_order
from memplan.heuristics.intervals import to_sections
from memplan.solver.model.boxes import boxes_of
from memplan.solver.reduction.pool import reduce

rows = st.tuples(st.integers(0, 30), st.integers(1, 12), st.integers(1, 9), st.sampled_from([1, 1, 2, 3, 8]))
problems = st.lists(rows, min_size=1, max_size=40).map(
    lambda drawn: [
        mp.Buffer(str(i), size, t, t + life, align) for i, (t, life, size, align) in enumerate(drawn)
    ]
)


def meet(a, b):
    return a.start < b.stop and b.start < a.stop


def largest_first(buffers, choose):
    offsets = {}
    for buffer in sorted(buffers, key=lambda b: -b.size):
        others = [b for b in buffers if b.name in offsets and meet(b, buffer)]
        taken = {offsets[b.name] + byte for b in others for byte in range(b.size)}
        free = (at for at in count(0, buffer.alignment) if taken.isdisjoint(range(at, at + buffer.size)))
        offsets[buffer.name] = choose(free, taken)
    return [offsets[buffer.name] for buffer in buffers]


@given(problems)
def test_first_fit_takes_the_lowest_gap(buffers):
    expected = largest_first(buffers, lambda free, _: next(free))
    assert mp.solve(mp.Problem(buffers), "first_fit").offsets.tolist() == expected


@given(problems)
def test_best_fit_takes_the_tightest_gap(buffers):
    def tightest(free, taken):
        gaps = {}  # From where each gap ends to its lowest offset.
        for at in free:
            if at >= max(taken, default=0):
                break
            gaps.setdefault(min(byte for byte in taken if byte > at), at)
        return min(gaps.items(), key=lambda gap: gap[0] - gap[1], default=(0, at))[1]

    buffers = [mp.Buffer(b.name, b.size, b.start, b.stop) for b in buffers]
    assert mp.solve(mp.Problem(buffers), "best_fit").offsets.tolist() == largest_first(buffers, tightest)


@given(problems)
def test_sections_keep_just_the_meetings_of_lifetimes(buffers):
    first, stop = to_sections(np.array([b.start for b in buffers]), np.array([b.stop for b in buffers]))
    for (i, a), (j, b) in combinations(enumerate(buffers), 2):
        assert (first[i] < stop[j] and first[j] < stop[i]) == meet(a, b)
    assert set(first) == set(stop - 1) == set(range(stop.max()))


def test_the_work_counts_every_box_of_a_buffer():
    """Otherwise a buffer with thousands of views makes each run overspend the budget."""

    def work(views):
        parts = [mp.View(f"v{i}", "a", 2 * i, 1, start=0, stop=i + 2) for i in range(views)]
        problem = mp.Problem([mp.Buffer("a", 2 * views, 0, 1)], views=parts)
        packing = reduce(problem, boxes_of(problem), 0, np.arange(1)).packing
        return place_in_order(packing, np.arange(1)).work

    assert work(200) > 10 * work(10)
