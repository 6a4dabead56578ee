from dataclasses import replace

import numpy as np
import pytest

import memplan as mp
from memplan import Buffer, Gap, InPlace, Overlap, Pool, View

A, B = Buffer("a", 8, 0, 2), Buffer("b", 8, 1, 3)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"buffers": [Buffer("a", -1, 0, 1)]}, "'a' has size -1"),
        ({"buffers": [Buffer("a", 1.5, 0, 1)]}, "size of buffer 'a' is 1.5"),
        ({"buffers": [Buffer("a", "4", 0, 1)]}, "size of buffer 'a' is '4'"),
        ({"buffers": [Buffer("a", 1 << 63, 0, 1)]}, "does not fit in 64 bits"),
        ({"buffers": [Buffer(name, 1 << 61) for name in "ab"]}, "overflow int64"),
        ({"buffers": [Buffer("a", 1, 3, 3)]}, "never live.*inclusive"),
        ({"buffers": [Buffer("a", 1, 3)]}, "only one of start and stop"),
        ({"buffers": [Buffer("a", 1, alignment=0)]}, "alignment 0"),
        ({"buffers": [Buffer("a", 1, offset=-1)]}, "pinned at offset -1"),
        ({"buffers": [A, A]}, "'a' is repeated"),
        ({"buffers": [Buffer("a", 1, pools=["sram"])]}, "unknown pool 'sram'"),
        ({"buffers": [Buffer("a", 1, targets="cpu")]}, "Give a list of names"),
        ({"buffers": [Buffer("a", 1, offset=0)], "pools": [Pool("x"), Pool("y")]}, "several pools"),
        ({"buffers": [Buffer("a", 4, 0, 4, gaps=[Gap(2, 5)])]}, "outside its lifetime"),
        ({"buffers": [Buffer("a", 4, 0, 4, gaps=[Gap(1, 3), Gap(2, 4)])]}, "overlaps the gap"),
        ({"buffers": [Buffer("a", 4, 0, 4, gaps=[Gap(1, 2, (2, 5))])]}, "within its 4 bytes"),
        ({"pools": [Pool("x"), Pool("x")]}, r"pools\[1\].*'x' is repeated"),
        ({"pools": [Pool("x", capacity=-1)]}, "capacity of pool 'x' is -1"),
        ({"pools": [Pool("x", reserved=[(4, 2)])]}, "reserved range of pool 'x'"),
        ({"views": [View("v", "c", 0, 1)]}, "View 'v' names 'c'"),
        ({"views": [View("v", "w", 0, 1), View("w", "v", 0, 1)]}, "view of itself"),
        ({"views": [View("v", "a", 4, 5)]}, "outside its parent 'a'"),
        ({"views": [View("v", "a", 4, 4), View("w", "v", 2, 3)]}, r"views\[1\].*outside its parent 'v'"),
        ({"conflicts": [("a", "c")]}, r"conflicts\[0\] names 'c'"),
        ({"in_place": [InPlace("a", "b")]}, r"in_place\[0\].*lives on"),
        (
            {"overlaps": [Overlap("b", "a", 2)], "views": [View("v", "a", 0, 1, 0, 9)]},
            "lives on until step 8",
        ),
        ({"in_place": [InPlace("b", "v")], "views": [View("v", "a", 0, 4)]}, "more of its buffer is live"),
    ],
)
def test_bad_input_names_the_place(parts, message):
    with pytest.raises(mp.InvalidInput, match=message):
        mp.Problem(**{"buffers": [A, B]} | parts)


@pytest.mark.parametrize(
    "option",
    [{"method": "fastest"}, {"effort": -1}, {"time_limit": float("nan")}, {"workers": 0}, {"seed": 1.5}],
)
def test_bad_options_are_named(option):
    with pytest.raises(mp.InvalidInput, match=next(iter(option))):
        mp.solve(mp.Problem([A, B]), **option)


def test_a_scalar_alignment_is_the_pools_and_an_array_is_the_buffers():
    arrays = {"start": [0, 0], "stop": [1, 1], "size": [5, 3]}
    assert mp.solve(mp.Problem.from_arrays(**arrays, alignment=8)).peak == 16
    assert mp.solve(mp.Problem.from_arrays(**arrays, alignment=[8, 8])).peak == 11


def test_a_problem_keeps_its_own_copy_of_the_arrays():
    size = np.array([4, 4])
    problem = mp.Problem.from_arrays([0, 0], [1, 1], size)
    size[:] = 100
    assert mp.solve(problem).peak == 8


def test_rules_given_as_iterators_are_kept():
    buffer = Buffer(
        "a", 8, 0, 3, pools=iter("xy"), targets=iter(["npu"]), gaps=iter([Gap(1, 2, np.array([0, 0]))])
    )
    pools = [Pool("x", targets=iter(["cpu"])), Pool("y", targets=iter(["npu"]))]
    plan = mp.solve(mp.Problem([buffer, Buffer("b", 8, 1, 2, pools=["y"])], pools))
    assert plan.pool_sizes == {"x": 0, "y": 8}


@pytest.mark.parametrize("gaps", [{-1: [Gap(0, 1)]}, {1: [Gap(0, 1)]}, {"a": [Gap(0, 1)]}, {0: Gap(0, 1)}])
def test_gaps_are_lists_by_row(gaps):
    with pytest.raises(mp.InvalidInput, match="gaps"):
        mp.Problem.from_arrays([0], [2], [4], gaps=gaps)


def test_times_may_be_any_int64():
    low, high = -(1 << 63), (1 << 63) - 1
    problem = mp.Problem.from_arrays([low, high - 1, low], [low + 1, high, high], [4, 5, 1])
    assert mp.solve(problem).peak == 6


def test_a_hand_over_may_name_a_view():
    """`part` is written in place of `x`, straight into the upper half of a concatenation."""
    problem = mp.Problem(
        [Buffer("x", 4, 0, 2), Buffer("joined", 8, 2, 3)],
        views=[View("part", "joined", 4, 4, 1, 3)],
        in_place=[InPlace("part", "x")],
    )
    mp.verify(problem, mp.Plan.from_offsets(problem, [4, 0]))
    with pytest.raises(mp.InvalidPlan, match="overlap"):
        mp.verify(problem, mp.Plan.from_offsets(problem, [3, 0]))


def test_the_reported_alignment_covers_every_buffer_of_the_pool():
    buffers = [Buffer("a", 1, alignment=6), Buffer("empty", 0, alignment=7)]
    assert mp.solve(mp.Problem(buffers, [Pool("ram", alignment=4)])).pool_alignments == {"ram": 12}


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"offsets": np.array([0])}, "complete"),
        ({"offsets": np.array([0, -8])}, "offset"),
        ({"offsets": np.array([8, 0])}, "pin"),
        ({"pool_index": np.array([0, 1])}, "pool"),
        ({"pool_sizes": {"workspace": 15}}, "size"),
        ({"cost": 1}, "cost"),
        ({"lower_bound": 17}, "bound"),
        ({"lower_bound": 8}, "bound"),
        ({"view_claims": {"v": mp.Placement("workspace", 2)}}, "view"),
    ],
)
def test_the_verifier_checks_what_a_plan_states(change, rule):
    problem = mp.Problem([Buffer("a", 8, 0, 2, offset=0), B], views=[View("v", "b", 2, 4)])
    with pytest.raises(mp.InvalidPlan) as raised:
        mp.verify(problem, replace(mp.solve(problem), **change))
    assert raised.value.rule == rule
