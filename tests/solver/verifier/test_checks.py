"""Each rule is checked at its boundary: the last plan that keeps it, and the first that breaks it."""

from dataclasses import replace
from itertools import product
from random import Random

import numpy as np
import pytest

import memplan as mp
from memplan import Buffer, Gap, InPlace, Overlap, Pool, View
from tests.solver.oracle import Oracle
from tests.solver.random_problems import build, mixed, placed, through_views


def fault_in(problem, offsets, pools=None, **stated):
    try:
        mp.verify(problem, replace(mp.Plan.from_offsets(problem, offsets, pools), **stated))
    except mp.InvalidPlan as fault:
        return fault
    return None


def allowed_offsets(problem, others, rule):
    """The offsets below 20 that the last buffer may take. Every other one must break `rule`."""
    faults = {offset: fault_in(problem, [*others, offset]) for offset in range(20)}
    assert {fault.rule for fault in faults.values() if fault} == {rule}
    return [offset for offset, fault in faults.items() if not fault]


def outside(lo, hi):
    return [*range(lo), *range(hi, 20)]


def test_lifetimes_keep_buffers_apart_only_while_both_are_live():
    problem = mp.Problem([Buffer("a", 4, 0, 3), Buffer("later", 20, 4, 5), Buffer("b", 2, 2, 4)])
    assert allowed_offsets(problem, [8, 0], "overlap") == outside(7, 12)
    assert str(fault_in(problem, [8, 0, 11])) == (
        "Buffers 'a' and 'b' overlap: both hold bytes [11, 12) of pool 'workspace' during steps [2, 3)."
    )
    assert not fault_in(problem.replace(timeline=False), [8, 0, 11])


@pytest.mark.parametrize(("step", "taken"), [(0, (8, 14)), (1, (9, 12)), (2, (8, 14)), (4, (8, 14))])
def test_gaps_free_all_but_the_kept_bytes(step, taken):
    gapped = Buffer("a", 6, 0, 5, gaps=[Gap(1, 2, (1, 4)), Gap(3, 4)])
    problem = mp.Problem([gapped, Buffer("in_gap", 30, 3, 4), Buffer("b", 1, step, step + 1)])
    assert allowed_offsets(problem, [8, 0], "overlap") == outside(*taken)


@pytest.mark.parametrize("step", [0, 2])
def test_views_hold_their_bytes_outside_their_buffers_lifetime(step):
    views = [View("inner", "outer", 3, 2, 0, 3), View("outer", "a", 1, 6), View("empty", "a", 2, 0, 0, 3)]
    problem = mp.Problem([Buffer("a", 8, 1, 2), Buffer("b", 2, step, step + 1)], views=views)
    assert allowed_offsets(problem, [5], "overlap") == outside(8, 11)
    claims = [{"inner": mp.Placement("workspace", offset)} for offset in (8, 9, 10)]
    assert [not fault_in(problem, [5, 0], view_claims=claim) for claim in claims] == [False, True, False]
    assert fault_in(problem, [5, 0], view_claims={"b": mp.Placement("workspace", 0)}).rule == "view"


def test_conflicts_keep_the_named_bytes_apart():
    problem = mp.Problem(
        [Buffer("a", 8, 0, 1), Buffer("b", 3, 1, 2)],
        views=[View("part", "a", 3, 2), View("empty", "a", 1, 0)],
        conflicts=[("b", "b"), ("empty", "b"), ("part", "b")],
    )
    assert allowed_offsets(problem, [5], "conflict") == outside(6, 10)
    assert "'a' and 'b' are declared to conflict, but share bytes [9, 10)" in str(fault_in(problem, [5, 9]))
    for pools in [0, 1], [1, 0]:
        assert not fault_in(problem.replace(pools=[Pool("x"), Pool("y")]), [5, 9], pools)


def handing_over(**rules):
    """At step 1, only bytes [1, 5) of `x` and bytes [3, 7) of `y` are live."""
    views = [View("tail", "x", 1, 4, 0, 2), View("head", "y", 3, 4, 1, 3)]
    return mp.Problem([Buffer("x", 6, 0, 1), Buffer("y", 8, 2, 3)], views=views, **rules)


def test_in_place_allows_only_the_same_offset():
    problem = handing_over(in_place=[InPlace("head", "tail")])
    assert allowed_offsets(problem, [10], "overlap") == sorted([8, *outside(5, 12)])


@pytest.mark.parametrize(("lead", "highest"), [(2, 6), (0, 8), (-1, 9), (2**63 - 1, 4)])
def test_overlaps_allow_the_output_from_the_lead_downwards(lead, highest):
    problem = handing_over(overlaps=[Overlap("head", "tail", lead)])
    assert allowed_offsets(problem, [10], "overlap") == outside(highest + 1, 12)


def test_pins_allow_one_offset():
    assert allowed_offsets(mp.Problem([Buffer("a", 4, offset=3)]), [], "pin") == [3]


@pytest.mark.parametrize(("own", "pools", "allowed"), [(3, 2, [5, 11, 17]), (8, 1, [1, 9, 17])])
def test_alignment_applies_to_the_address(own, pools, allowed):
    problem = mp.Problem([Buffer("a", 1, alignment=own)], [Pool("ram", base=7, alignment=pools)])
    assert allowed_offsets(problem, [], "alignment") == allowed
    assert f"address 10, which is not a multiple of its alignment {own * pools}" in str(
        fault_in(problem, [3])
    )


def test_alignment_holds_at_addresses_past_int64():
    problem = mp.Problem([Buffer("a", 1, alignment=7)], [Pool("ram", base=2**63 - 1)])
    assert allowed_offsets(problem, [], "alignment") == [0, 7, 14]


def test_reserved_ranges_are_not_touched():
    problem = mp.Problem([Buffer("empty", 0), Buffer("a", 3)], [Pool("ram", reserved=[(2, 2), (7, 9)])])
    assert allowed_offsets(problem, [8], "reserved") == outside(5, 9)


def test_capacity_limits_the_rounded_size():
    problem = mp.Problem([Buffer("a", 1, 0, 1), Buffer("b", 3, 1, 2)], [Pool("ram", capacity=7)])
    assert allowed_offsets(problem, [0], "capacity") == [0, 1, 2, 3, 4]
    rounded = problem.replace(pools=[Pool("ram", capacity=7, alignment=4)])
    assert fault_in(rounded, [0, 4]).buffers == ("b",)


@pytest.mark.parametrize("read_only", [(True, False), (False, True), (True, True)])
def test_read_only_buffers_share_with_nothing(read_only):
    a, b = Buffer("a", 4, 0, 1, read_only=read_only[0]), Buffer("b", 2, 1, 2, read_only=read_only[1])
    problem = mp.Problem([Buffer("far", 1, 2, 3), a, b], [Pool("ram")])
    assert allowed_offsets(problem, [30, 8], "read_only") == outside(7, 12)
    assert "'a' and 'b' overlap at offset 9" in str(fault_in(problem, [0, 8, 9]))


def test_writable_buffers_still_share_beside_a_read_only_one():
    buffers = [Buffer("a", 4, 0, 1), Buffer("b", 4, 1, 2), Buffer("constant", 4, read_only=True)]
    assert not fault_in(mp.Problem(buffers, [Pool("ram")]), [0, 0, 4])


def test_pools_and_targets_limit_the_choice_of_pool():
    pools = [Pool("x"), Pool("y", targets=["cpu"]), Pool("z"), Pool("flash", read_only=True)]
    problem = mp.Problem([Buffer("a", 1, pools=["y", "z", "flash"], targets=["npu"])], pools)
    faults = {index: fault_in(problem, [0], [index]) for index in range(-2, 6)}
    assert faults.pop(2) is None
    assert {fault.rule for fault in faults.values()} == {"pool"}
    assert fault_in(mp.Problem([Buffer("a", 1)]), [0], [-1]).rule == "pool"


def test_a_plan_must_be_for_the_same_buffers_and_pools():
    a, b = Buffer("a", 1), Buffer("b", 1)
    problem = mp.Problem([a, b], [Pool("m")])
    plan = mp.Plan.from_offsets(problem, [0, 1])
    mp.verify(problem.replace(), plan)
    for buffers, pool in ([b, a], "m"), ([a, Buffer("A", 1)], "m"), ([a], "m"), ([a, b], "a"), ([a, b], "z"):
        with pytest.raises(mp.InvalidPlan) as raised:
            mp.verify(mp.Problem(buffers, [Pool(pool)]), plan)
        assert raised.value.rule == "complete"
    for field, length in product(["offsets", "pool_index"], [1, 3]):
        with pytest.raises(mp.InvalidPlan, match="The plan places"):
            mp.verify(problem, replace(plan, **{field: np.zeros(length, np.int64)}))
    assert [fault_in(problem, [4, at]).rule for at in (-1, 2**62 + 1, 2**63 - 1)] == ["offset"] * 3
    with pytest.raises(mp.InvalidInput, match="from_offsets"):
        mp.verify(problem, [0, 1])


@pytest.mark.parametrize(
    ("stated", "rule"),
    [
        ({"status": "optimal", "cost_bound": 600, "lower_bound": 400}, None),
        ({"cost_bound": 599, "lower_bound": 401}, None),  # A cheaper plan may have a higher peak.
        ({"cost_bound": 600, "lower_bound": 401}, "bound"),
        ({"cost_bound": 601}, "bound"),
        ({"status": "optimal", "cost_bound": 599, "lower_bound": 400}, "bound"),
        ({"status": "optimal", "cost_bound": 600, "lower_bound": 399}, "bound"),
        ({"cost": 599}, "cost"),
        ({"cost": 601}, "cost"),
        ({"pool_sizes": {"ram": 399}}, "size"),
        ({"pool_sizes": {"ram": 401}}, "size"),
    ],
)
def test_a_plan_must_state_its_true_size_and_cost(stated, rule):
    problem = mp.Problem([Buffer("a", 400, weight=200)], [Pool("ram", cost=3)])
    assert getattr(fault_in(problem, [0], **stated), "rule", None) == rule


@pytest.mark.parametrize("generate", [through_views, mixed])
def test_the_verifier_agrees_with_the_oracle(generate):
    verdicts = []
    for seed in range(150):
        spec = generate(random := Random(seed))
        oracle, problem = Oracle(spec), build(spec)
        for _ in range(8):
            offsets = [b.get("offset", random.randrange(9)) for b in spec["buffers"]]
            verdicts.append(oracle.is_valid(placed(mp.Plan.from_offsets(problem, offsets))))
            assert (fault_in(problem, offsets) is None) == verdicts[-1], (spec, offsets)
    assert 100 < sum(verdicts) < len(verdicts) - 100
