"""With lowered thresholds, small problems reach the stages that are meant for large ones."""

from random import Random
from unittest.mock import Mock

import pytest

import memplan as mp
from memplan.solver import solve
from memplan.solver.assignment import portfolio, swaps
from memplan.solver.cpsat import models
from memplan.solver.local_search import driver, propagation
from memplan.solver.search import near_peak, stacking
from memplan.solver.tuning import Tuning
from tests.solver.oracle import Oracle
from tests.solver.random_problems import mixed, tight
from tests.solver.test_against_brute_force import check_heuristic

LOW = Tuning(
    tiny_boxes=0,
    small_boxes=1,
    rerun_boxes=4,
    least_bulk=0,
    whole_model_boxes=0,
    handover_pairs=0,
    skyline_pins=1,
    tied_share=0.5,
    neighbour_entries=0,
    first_patience=1_000,
    threaded_buffers=0,
    one_stream_buffers=3,
    shortest_slice=100,
    threaded_work=0,
    at_goal_work=0,
    margin_step=0.3,
    explaining_work=2_000_000,
)
STAGES = [
    (near_peak, "Descent"),
    (near_peak, "greedy_plans_from_the_peak"),
    (driver, "repair"),
    (propagation, "_refutes"),
    (stacking, "_stack"),
]


@pytest.fixture(autouse=True)
def low_thresholds(monkeypatch):
    monkeypatch.setattr(solve, "TUNING", LOW)
    monkeypatch.setattr(solve, "_WORK_PER_EFFORT", 10_000_000)


def spy(monkeypatch, owner, name):
    watched = Mock(wraps=getattr(owner, name))
    monkeypatch.setattr(owner, name, watched)
    return watched


def test_the_stages_for_large_pools_agree_with_brute_force(monkeypatch):
    stages = [spy(monkeypatch, *stage) for stage in STAGES]
    for seed in range(300):
        spec = mixed(Random(seed)) if seed % 4 else tight(Random(seed))
        oracle = Oracle(spec)
        check_heuristic(spec, oracle, oracle.optimum(), "auto")
    assert all(stage.call_count > 5 for stage in stages)


def test_a_choice_of_pools_with_a_margin_proves_nothing(monkeypatch):
    """Each choice is reported to miss, and is not kept, so that the next is made with a margin."""
    monkeypatch.setattr(portfolio, "_pack_and_repair", lambda *_: 1.0)
    choices, swapping = spy(monkeypatch, models, "improve_plan"), spy(monkeypatch, swaps, "Swaps")
    for seed in range(12):
        spec = tight(Random(seed), steps=4, decorate=0)
        spec["pools"] = [{"name": "sram", "capacity": 4}, {"name": "dram"}]
        oracle = Oracle(spec)
        check_heuristic(spec, oracle, oracle.optimum(), "auto")
    assert sum(bool(call.args[0].margin) for call in choices.call_args_list) > 5
    assert swapping.called


@pytest.mark.parametrize("pools", [[], [mp.Pool("sram", 60), mp.Pool("dram")]], ids=["one", "two"])
def test_a_model_that_drops_hand_overs_proves_nothing(pools):
    """Six operators work in place at one step, so 60 bytes are enough. The model keeps only four."""
    inputs = [mp.Buffer(f"in{index}", 10, 0, 2, alignment=2) for index in range(6)]  # This prevents fusing.
    outputs = [mp.Buffer(f"out{index}", 9, 1, 3) for index in range(6)]
    in_place = [mp.InPlace(output.name, source.name) for output, source in zip(outputs, inputs, strict=True)]
    plan = mp.solve(mp.Problem(inputs + outputs, pools, in_place=in_place), "cpsat", effort=30)
    assert (plan.status, plan.cost_bound, plan.lower_bound) == ("feasible", 0, 60)
