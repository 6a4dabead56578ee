import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.generators import random_lifetimes, sliced_packing
from memplan.inputs import read
from memplan.solver.model.buffers import Buffer
from memplan.solver.model.errors import Infeasible, Undecided
from memplan.solver.model.pools import Pool
from memplan.solver.model.problem import Problem
from memplan.solver.solve import solve

TVM_METHODS = "greedy_by_size", "greedy_by_conflicts", "hill_climb"
TVM_CASES = [
    "linear",
    "name_order",
    "mobilenet_two_pools",
    "resnet",
    "inception",
    "intervals_alloc_max",
    "intervals_simple",
    "intervals_five",
    "intervals_deep_speech",
]


def meet(a, b):
    return a.start < b.stop and b.start < a.stop


def place_naively(order, fill_gaps):
    offsets = {}
    for buffer in order:
        taken = [
            (offsets[b.name], offsets[b.name] + b.size) for b in order[: len(offsets)] if meet(b, buffer)
        ]
        levels = [0, *(hi for _, hi in taken)]
        free = [at for at in levels if all(hi <= at or at + buffer.size <= lo for lo, hi in taken)]
        offsets[buffer.name] = min(free) if fill_gaps else max(levels)
    return offsets


def busiest_first_naively(buffers, preference):
    left, order = sorted(buffers, key=lambda b: b.start), []
    while left:
        instants = [[b for b in left if b.start <= step < b.stop] for step in range(20)]
        order.append(max(max(instants, key=lambda live: sum(b.size for b in live)), key=preference))
        left.remove(order[-1])
    return order


def naive_order(method, buffers):
    conflicts = {a.name: sum(meet(a, b) for b in buffers) for a in buffers}
    return {
        "greedy_by_size": sorted(buffers, key=lambda b: (b.size, conflicts[b.name], b.name), reverse=True),
        "greedy_by_conflicts": sorted(
            buffers, key=lambda b: (conflicts[b.name], b.size, b.name), reverse=True
        ),
        "tflite_micro": sorted(buffers, key=lambda b: (b.size, int(b.name)), reverse=True),
        "glow_by_size": busiest_first_naively(buffers, lambda b: (b.size, b.stop - b.start)),
        "glow_by_lifetime": busiest_first_naively(buffers, lambda b: (b.stop - b.start, b.size)),
        "glow_in_order": sorted(buffers, key=lambda b: b.start),
    }[method]


buffer_lists = st.lists(
    st.tuples(st.integers(1, 6), st.integers(0, 12), st.integers(1, 7)), min_size=1, max_size=14
).map(lambda rows: [Buffer(str(i), size, at, at + steps) for i, (size, at, steps) in enumerate(rows)])


@pytest.mark.parametrize(
    "method", [*TVM_METHODS[:2], "tflite_micro", "glow_by_size", "glow_by_lifetime", "glow_in_order"]
)
@given(buffers=buffer_lists)
def test_offsets_are_those_of_the_published_algorithm(method, buffers):
    plan = solve(Problem(buffers), method)
    expected = place_naively(naive_order(method, buffers), fill_gaps=method not in TVM_METHODS)
    assert {name: plan[name].offset for name in plan} == expected


@given(buffers=buffer_lists)
def test_glow_keeps_the_best_of_its_orders(buffers):
    problem = Problem(buffers)
    orders = "glow_by_size", "glow_by_lifetime", "glow_in_order"
    assert solve(problem, "glow").peak == min(solve(problem, method).peak for method in orders)


@pytest.mark.parametrize(
    ("method", "offsets"),
    [("greedy_by_size", [0, 100, 150]), ("greedy_by_conflicts", [50, 0, 50]), ("hill_climb", [0, 100, 0])],
)
def test_tvm_methods_on_a_chain_of_conflicts(method, offsets):
    buffers = [Buffer("a", 100), Buffer("b", 50), Buffer("c", 40)]
    problem = Problem(buffers, conflicts=[("a", "b"), ("c", "b")], timeline=False)
    assert solve(problem, method).offsets.tolist() == offsets


def test_a_conflict_counts_once_however_often_it_is_stated():
    buffers = [Buffer("a", 1, 0, 2), Buffer("b", 2, 0, 2)]
    problem = Problem([*buffers, Buffer("c", 1, 5, 6)], conflicts=[("a", "c"), ("c", "a"), ("a", "b")])
    # a has two conflicts; b and c have one each, and b is larger.
    assert solve(problem, "greedy_by_conflicts").offsets.tolist() == [0, 1, 1]


def test_a_buffer_is_rounded_to_its_own_alignment_not_its_neighbours():
    problem = Problem([Buffer("a", 10), Buffer("b", 8, alignment=16)])
    assert solve(problem, "greedy_by_size")["b"].offset == 16


@pytest.mark.parametrize("method", TVM_METHODS)
def test_a_full_pool_stays_ruled_out(method):
    problem = Problem([Buffer("a", 60), Buffer("b", 40), Buffer("c", 30)], [Pool("fast", 100), Pool("slow")])
    assert solve(problem, method)["c"] == ("slow", 0)


def test_hill_climb_improves_on_its_start_and_repeats():
    problem = sliced_packing(40, seed=1).problem()
    plan = solve(problem, "hill_climb")
    assert plan.peak < solve(problem, "hill_climb", time_limit=0).peak
    assert np.array_equal(plan.offsets, solve(problem, "hill_climb").offsets)


def test_glow_orders_more_buffers_than_one_slice(monkeypatch):
    problem = random_lifetimes(200).problem()
    whole = solve(problem, "glow_by_size").offsets
    monkeypatch.setattr("memplan.heuristics.baselines.glow._SLICE", 7)
    assert np.array_equal(solve(problem, "glow_by_size").offsets, whole)


def test_a_buffer_that_is_live_throughout_is_the_longest_lived():
    problem = Problem([Buffer("brief", 8, 0, 1), Buffer("always", 4)])
    assert solve(problem, "glow_by_lifetime")["always"].offset == 0


def read_tvm_case(shared, name):
    case = json.loads((shared / "cases" / "usmp" / f"{name}.json").read_text())
    listed = case["buffers"]
    problem = Problem(
        [Buffer(b["name"], b["size"], b.get("lower"), b.get("upper"), b["alignment"]) for b in listed],
        [Pool(pool["name"], pool["capacity"]) for pool in case["pools"]],
        conflicts=[(b["name"], other) for b in listed for other in b.get("conflicts", ())],
        timeline="lower" in listed[0],
    )
    return problem, case["tvm"]


@pytest.mark.parametrize("method", TVM_METHODS[:2])
@pytest.mark.parametrize("name", TVM_CASES)
def test_greedy_sizes_are_tvms(shared, name, method):
    problem, tvm = read_tvm_case(shared, name)
    assert solve(problem, method).pool_sizes == tvm[method]["pool_sizes"]


@pytest.mark.parametrize("name", TVM_CASES)
def test_hill_climb_sizes_are_tvms(shared, name):
    problem, tvm = read_tvm_case(shared, name)
    ours, theirs = solve(problem, "hill_climb").pool_sizes, tvm["hill_climb"]["pool_sizes"]
    if name == "intervals_deep_speech":
        # The one climb that is long enough for the random draws to matter, and ours are not glibc's.
        assert ours["workspace"] == pytest.approx(theirs["workspace"], rel=0.03)
    else:
        assert ours == theirs


def test_one_sided_conflicts_are_mutual_unlike_in_tvm(shared):
    problem, tvm = read_tvm_case(shared, "fanout")
    assert not any(tvm[method]["valid"] for method in TVM_METHODS)
    # TVM gives 190, 320 and 190, by overlapping two buffers of which only one lists the other.
    assert [solve(problem, method).peak for method in TVM_METHODS] == [250, 320, 210]


@pytest.mark.parametrize("method", TVM_METHODS)
def test_what_does_not_fit_in_tvm_does_not_fit_here(shared, method):
    with pytest.raises((Infeasible, Undecided)):
        solve(read_tvm_case(shared, "no_fit")[0], method)


def test_glow_sizes_are_glows(shared):
    with (shared / "corpus" / "expected.csv").open() as file:
        expected = {
            row["name"]: int(row["peer_best"]) for row in csv.DictReader(file) if row["set"] == "glow"
        }
    pools = [Pool("workspace", alignment=64)]
    problems = {
        name: read(shared / "corpus" / "glow" / f"{name}.csv").replace(pools=pools) for name in expected
    }
    assert len(problems) == 79
    assert {name: solve(problem, "glow").peak for name, problem in problems.items()} == expected
