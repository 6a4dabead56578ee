"""The local search, its propagation and the cliques, each alone, against brute force and planted plans."""

from dataclasses import replace
from random import Random

import networkx as nx
import numpy as np
import pytest

import memplan as mp
from experiments.planted.one_pool import FAMILIES
from memplan.heuristics.first_fit import place_in_order
from memplan.solver import infeasibility
from memplan.solver.budget import Budget, SolveContext
from memplan.solver.local_search.driver import LocalSearch
from memplan.solver.local_search.propagation import propagated_bound
from memplan.solver.reduction.bounds import clique_bounds, lower_bound
from memplan.solver.reduction.instance import Instance
from memplan.solver.tuning import TUNING
from tests.solver.oracle import Oracle
from tests.solver.planted_problems import planted
from tests.solver.random_problems import build, mixed, placed, through_views, tight


def search_alone(reduction, seed):
    """Returns the plans that follow a poor one, in bytes, and each bound. Odd seeds keep forgetting lists."""
    context = SolveContext(Budget(), replace(TUNING, neighbour_entries=0) if seed % 2 else TUNING, seed=seed)
    packing, budget = reduction.with_handovers.packing, Budget(3_000_000)
    plans = [place_in_order(packing, packing.size.argsort()).offsets]
    search = LocalSearch(packing, context, budget)
    least = int(packing.size.max())
    plans += [found.copy() for found in search.lower_plans(plans[0], least, budget) if found is not None]
    bounds = {
        "pins": search.refuted + 1,
        "propagation": propagated_bound(packing, 0, 2 * packing.top(plans[0]), context, Budget(1e7)),
        "clique": max(clique_bounds(reduction, 0, 0, Budget(1e7)), default=0),
        "greedy clique": lower_bound(reduction).top,
    }
    return [plan * reduction.unit for plan in plans], {
        key: reduction.pool_size(top) for key, top in bounds.items()
    }


def test_plans_and_bounds_agree_with_brute_force():
    improved = missed = beyond_load = 0
    for seed in range(900):
        spec = (tight, through_views, mixed, mixed, mixed, mixed)[seed % 6](Random(seed))
        if len(spec["pools"]) > 1:
            continue
        for pool in spec["pools"]:
            pool.pop("capacity", None)
        problem, oracle = build(spec), Oracle(spec)
        if infeasibility.unreachable(problem) or infeasibility.bad_pin(problem) or not problem.size.all():
            continue
        reduction = Instance(problem, TUNING).reduce(0, np.arange(len(problem)))
        found, bounds = search_alone(reduction, seed)
        plans = [mp.Plan.from_offsets(problem, offsets[reduction.rows.argsort()]) for offsets in found]
        optimum = oracle.optimum()[1]
        assert all(oracle.is_valid(placed(plan)) for plan in plans), spec
        assert max(bounds.values()) <= optimum, (spec, bounds)
        improved += plans[-1].peak < plans[0].peak
        missed += plans[-1].peak > optimum
        beyond_load += bounds["propagation"] > bounds["greedy clique"]
    assert improved > 50
    assert missed < 20
    assert beyond_load > 10


def test_plans_are_valid_and_no_bound_contradicts_a_planted_plan():
    for seed in range(100):
        problem, known = planted(Random(seed))
        pools = range(len(problem.pools))
        for reduction in Instance(problem, TUNING).reductions(known.pool_index == pool for pool in pools):
            found, bounds = search_alone(reduction, seed)
            assert max(bounds.values()) <= known.pool_sizes[reduction.pool.name], (seed, bounds)
            offsets, uncapped = known.offsets.copy(), problem.without_capacities()
            offsets[reduction.rows] = found[-1]
            mp.verify(uncapped, mp.Plan.from_offsets(uncapped, offsets, known.pool_index))


@pytest.mark.parametrize("seed", range(20))
def test_the_clique_is_the_heaviest_over_lifetimes_and_conflicts(seed):
    random = Random(seed)
    starts = [random.randrange(30) for _ in range(40)]
    buffers = [
        mp.Buffer(str(i), random.randint(1, 99), t, t + random.randint(1, 6)) for i, t in enumerate(starts)
    ]
    graph = nx.relabel_nodes(nx.gnp_random_graph(40, 0.4, seed), str)
    problem = mp.Problem(buffers, [mp.Pool("ram", reserved=[(0, 7)])], conflicts=graph)
    graph.add_edges_from(
        (a.name, b.name) for a in buffers for b in buffers if a is not b and a.start <= b.start < a.stop
    )
    nx.set_node_attributes(graph, {buffer.name: buffer.size for buffer in buffers}, "weight")
    reduction = Instance(problem, TUNING).reduce(0, np.arange(40))
    assert (
        reduction.pool_size(max(clique_bounds(reduction, 0, 0, Budget())))
        == nx.max_weight_clique(graph)[1] + 7
    )


def test_every_real_kernel_is_proved(shared):
    folder = shared / "corpus" / "kernels"
    for line in (folder / "expected.csv").read_text().splitlines()[1:]:
        name, _, optimum = line.split(",")
        plan = mp.solve(mp.read(folder / f"{name}.json"))
        assert (plan.status, plan.peak) == ("optimal", int(optimum)), name


@pytest.mark.parametrize(
    "family", ["pins_half", "alignments", "conflict_graph", "in_place_wide", "overlap_chain"]
)
def test_a_planted_optimum_is_found_and_proved(family):
    known = FAMILIES[family](1_000, Random(7))
    plan = mp.solve(known.problem)
    assert (plan.status, plan.peak) == ("optimal", known.peak)


def test_a_search_that_is_cornered_among_pins_restarts():
    """Without restarts, this one stays 6% above its optimum, and past its capacity."""
    known = FAMILIES["pins_fit"](8_000, Random(3))
    assert mp.solve(known.problem).peak == known.peak


def test_buffers_with_gaps_are_packed_far_better_than_by_any_greedy():
    known = FAMILIES["gaps"](300, Random(7))
    assert mp.solve(known.problem, effort=0.1).peak < mp.solve(known.problem, "greedy").peak - 2048
