from random import Random

import pytest

import memplan as mp
from memplan.solver.model.errors import Refused
from memplan.solver.placement import stages
from memplan.solver.solve import method_names
from memplan.solver.verifier import sweep
from tests.solver.oracle import Oracle
from tests.solver.random_problems import build, mixed, placed, tight


def check_exact(spec, oracle, optimum, method):
    problem = build(spec)
    if optimum is None:
        with pytest.raises(mp.Infeasible) as raised:
            mp.solve(problem, method)
        check_explanation(spec, raised.value.explanation)
        return
    plan = mp.solve(problem, method)
    assert (plan.cost, plan.peak, plan.status) == (*optimum, "optimal"), spec
    assert oracle.is_valid(placed(plan)), spec


def check_explanation(spec, explanation):
    """The buffers blamed have no plan by themselves, and the capacities offered do have one."""
    owner = Oracle(spec).window

    def blamed(*names):
        return all(owner(name)[0] in explanation.buffers for name in names)

    alone = spec | {key: [x for x in spec.get(key, ()) if blamed(x["name"])] for key in ("buffers", "views")}
    alone["conflicts"] = [pair for pair in spec.get("conflicts", ()) if blamed(*pair)]
    for key in "in_place", "overlaps":
        alone[key] = [rule for rule in spec.get(key, ()) if blamed(rule["output"], rule["input"])]
    assert Oracle(alone).optimum() is None, spec
    offered = explanation.sufficient or {pool["name"]: 1000 for pool in spec["pools"]}
    pools = [
        pool | ({"capacity": offered[pool["name"]]} if pool["name"] in offered else {})
        for pool in spec["pools"]
    ]
    assert (Oracle(spec | {"pools": pools}).optimum() is not None) == bool(explanation.sufficient), spec


def check_heuristic(spec, oracle, optimum, method):
    try:
        plan = mp.solve(build(spec), method)
    except mp.Infeasible:
        assert optimum is None, spec
    except (mp.Undecided, Refused):
        return
    else:
        assert oracle.is_valid(placed(plan)), spec
        assert plan.cost_bound <= optimum[0] <= plan.cost, spec
        assert plan.lower_bound <= optimum[1], spec
        assert plan.status == "feasible" or (plan.cost, plan.peak) == optimum, spec


def test_search_and_cpsat_each_prove_the_optimum_of_tight_problems(monkeypatch):
    above_load = infeasible = 0
    for seed in range(250):
        spec = tight(Random(seed))
        optimum = (oracle := Oracle(spec)).optimum()
        check_exact(spec, oracle, optimum, "cpsat")
        with monkeypatch.context() as patch:
            patch.setattr(stages, "cpsat", lambda *_: None)
            check_exact(spec, oracle, optimum, "auto")
        infeasible += optimum is None
        above_load += optimum is not None and optimum[1] > 5
    assert above_load > 50
    assert infeasible > 20


@pytest.mark.parametrize("first_seed", range(0, 600, 150))
def test_every_method_is_right_under_every_rule_at_once(first_seed):
    for seed in range(first_seed, first_seed + 150):
        spec = mixed(Random(seed))
        optimum = (oracle := Oracle(spec)).optimum()
        for method in "auto", "cpsat":
            check_exact(spec, oracle, optimum, method)
        check_heuristic(spec, oracle, optimum, Random(seed).choice(method_names()))
        check_heuristic(spec, oracle, optimum, "greedy")


def test_the_verifier_accepts_just_the_valid_plans(monkeypatch):
    verdicts = {"valid": 0}
    for seed in range(1500):
        monkeypatch.setattr(sweep, "_BIRTHS_PER_PIECE", 1 + seed % 4)
        random = Random(seed)
        spec = mixed(random, most=4)
        oracle, problem = Oracle(spec), build(spec)
        for _ in range(8):
            pools = [random.choice(oracle.candidates(b["name"]) or [0]) for b in spec["buffers"]]
            offsets = [b.get("offset", random.choice([0, 0, 1, 2, 4, 6])) for b in spec["buffers"]]
            plan = mp.Plan.from_offsets(problem, offsets, pools)
            try:
                mp.verify(problem, plan)
                verdict = "valid"
            except mp.InvalidPlan as fault:
                verdict = fault.rule
            assert (verdict == "valid") == oracle.is_valid(placed(plan)), (spec, offsets, pools)
            verdicts[verdict] = verdicts.get(verdict, 0) + 1
    assert set(verdicts) == {
        "valid",
        "pool",
        "conflict",
        "alignment",
        "reserved",
        "capacity",
        "read_only",
        "overlap",
    }
    assert min(verdicts.values()) > 50
