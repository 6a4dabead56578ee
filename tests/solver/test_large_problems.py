"""Sizes that brute force cannot reach, where other engines take over."""

from random import Random

import numpy as np
import pytest

import memplan as mp
from experiments.generators import heavy_tailed, perfect_packing, training_step
from memplan.solver.model.errors import Refused
from memplan.solver.placement import stages
from tests.solver.random_problems import build, tight

pytestmark = pytest.mark.filterwarnings("error:memplan discarded")


def test_search_and_cpsat_agree_where_the_search_must_jump_far_back(monkeypatch):
    above_load = proved = 0
    for seed in range(40):
        spec = tight(Random(seed), steps=12, height=8, decorate=0.3)
        for buffer in spec["buffers"]:
            buffer.pop("offset", None)
        problem = build(spec | {"pools": []})
        expected = mp.solve(problem, "cpsat")
        with monkeypatch.context() as patch:
            patch.setattr(stages, "cpsat", lambda *_: None)
            plan = mp.solve(problem, effort=0.1)
        assert (expected.status, expected.peak) == ("optimal", plan.peak)
        proved += plan.status == "optimal"
        above_load += plan.peak > 8
    assert above_load > 10
    assert proved > 30


def test_a_perfect_packing_is_found():
    plan = mp.solve(perfect_packing(200, seed=3).problem())
    assert (plan.status, plan.peak) == ("optimal", 1 << 20)


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tailed_lifetimes_are_packed_with_no_waste(seed):
    trace = heavy_tailed(20_000, seed)
    assert mp.solve(trace.problem()).peak == trace.load()


@pytest.mark.parametrize("rule", ["view", "gap", "pin", "conflict", "reserved"])
def test_one_odd_rule_among_many_buffers_still_gives_a_proof(rule):
    trace = training_step(20_000, seed=0)
    short = int(np.argmax(trace.stop - trace.start == 2))
    start, stop = int(trace.start[short]), int(trace.stop[short])
    problem = {
        "view": lambda: trace.problem().replace(views=[mp.View("v", str(short), 0, 16, start, stop + 3)]),
        "gap": lambda: trace.problem(gaps={short: [mp.Gap(start + 1, stop, (0, 16))]}),
        "pin": lambda: trace.problem(offset=np.where(np.arange(20_000) == 0, 0, -1)),
        "conflict": lambda: trace.problem().replace(conflicts=[(str(short), "19990")]),
        "reserved": lambda: trace.problem().replace(pools=[mp.Pool("ram", reserved=[(0, 4096)])]),
    }[rule]()
    plan = mp.solve(problem)
    assert (plan.status, plan.peak) == ("optimal", trace.load() + 4096 * (rule == "reserved"))


def test_thousands_of_views_of_one_buffer_each_free_their_bytes_in_turn():
    count = 2_000
    views = [mp.View(f"v{step}", "whole", 64 * step, 64, 0, step + 1) for step in range(count)]
    others = [mp.Buffer(f"t{step}", 64 * step, step, step + 1) for step in range(1, count)]
    plan = mp.solve(mp.Problem([mp.Buffer("whole", 64 * count, 0, 1), *others], views=views))
    assert (plan.status, plan.peak) == ("optimal", 64 * count)


def chain(count, size):
    return [mp.Buffer(f"t{step}", size, step, step + 2) for step in range(count)]


def test_a_long_chain_of_in_place_operators_needs_one_buffer():
    rules = [mp.InPlace(f"t{step + 1}", f"t{step}") for step in range(4_999)]
    plan = mp.solve(mp.Problem(chain(5_000, 64), in_place=rules))
    assert (plan.status, plan.peak) == ("optimal", 64)


def test_overlaps_scattered_through_a_long_chain_are_all_taken():
    buffers = [mp.Buffer(f"t{step}", 100 if step % 50 < 2 else 10, step, step + 2) for step in range(1_000)]
    rules = [mp.Overlap(f"t{step + 1}", f"t{step}", 30) for step in range(0, 1_000, 50)]
    plan = mp.solve(mp.Problem(buffers, overlaps=rules))
    assert (plan.status, plan.peak) == ("optimal", 130)


def test_more_hand_overs_at_one_step_than_the_exact_form_keeps():
    old, new = (
        [mp.Buffer(f"{age}{i}", 8 + i, t, t + 2) for i in range(300)] for age, t in (("old", 0), ("new", 1))
    )
    plan = mp.solve(mp.Problem(old + new, in_place=[mp.InPlace(f"new{i}", f"old{i}") for i in range(300)]))
    assert (plan.status, plan.peak) == ("optimal", sum(buffer.size for buffer in old))


@pytest.mark.parametrize("count", [60, 300, 5_000])
def test_a_spill_beats_first_fit_and_respects_its_bound(count):
    trace = training_step(count, seed=1)
    problem = trace.problem().replace(pools=[mp.Pool("sram", trace.load() // 2), mp.Pool("dram")])
    plan = mp.solve(problem, effort=0.3)
    assert trace.load() // 2 <= plan.cost_bound <= plan.cost < mp.solve(problem, "first_fit").cost


def test_a_choice_that_misses_a_small_pool_by_far_is_repaired():
    """By load the aligned buffers fit in `tiny`; packed, they take many times its capacity."""
    buffers = [mp.Buffer(f"b{i}", 1, 0, 1, alignment=16 + 16 * (i % 2)) for i in range(30)]
    buffers.append(mp.Buffer("odd", 1, 0, 1))
    plan = mp.solve(mp.Problem(buffers, [mp.Pool("tiny", 12), mp.Pool("dram")]), effort=0.1)
    assert plan.cost == 29


def test_a_few_large_buffers_are_proved_optimal():
    """With its default settings CP-SAT crawls here, byte by byte."""
    buffers = [
        mp.Buffer("a", 16780956, 1, 3, gaps=[mp.Gap(1, 3, (0, 16777216))]),
        mp.Buffer("b", 33734723, 2, 3),
        mp.Buffer("c", 20876955, 1, 4),
        mp.Buffer("d", 50480943, 3, 5),
        mp.Buffer("e", 67252731, 2, 3),
        mp.Buffer("f", 61308462, 1, 2, alignment=4),
        mp.Buffer("g", 33766881, 2, 3, gaps=[mp.Gap(2, 3)]),
    ]
    pools = [mp.Pool("fast", 100663296, alignment=3), mp.Pool("slow")]
    problem = mp.Problem(buffers, pools, conflicts=[("g", "b"), ("d", "e"), ("a", "g")])
    plans = [mp.solve(problem, method, effort=0.1) for method in ("cpsat", "auto")]
    assert {(plan.status, plan.cost, plan.peak) for plan in plans} == {("optimal", 67_252_731, 166_215_369)}


def test_cpsat_places_a_few_buffers_among_many_pins():
    trace = perfect_packing(1_000, seed=0, removed=0.1)
    given = mp.solve(trace.problem(), "first_fit")
    pins = np.where(np.arange(len(trace.size)) % 20 == 0, -1, given.offsets)
    pins[np.argsort(-given.offsets - trace.size)[:5]] = -1
    plan = mp.solve(trace.problem(offset=pins), "cpsat_cold")
    assert plan.status == "optimal"
    assert plan.peak == mp.solve(trace.problem(offset=pins)).peak <= given.peak


def test_a_valid_hint_is_kept_and_a_wild_one_does_no_harm():
    trace = perfect_packing(200, seed=3)
    best = mp.solve(trace.problem())
    again = mp.solve(trace.problem(hint=best.offsets), effort=0)
    assert (again.engine, again.offsets.tolist()) == ("hints", best.offsets.tolist())
    assert mp.solve(trace.problem(hint=np.full(200, 1 << 62))).status == "optimal"


def test_cpsat_refuses_a_problem_that_it_could_not_load():
    with pytest.raises(Refused, match="'cpsat' takes up to"):
        mp.solve(perfect_packing(4_000, seed=0).problem(), "cpsat")
