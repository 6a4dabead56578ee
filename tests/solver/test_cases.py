"""Problems with known answers: our own, one per rule, and public sets."""

import csv
import json
from pathlib import Path

import networkx as nx
import pytest

import memplan as mp
from memplan.solver.model.errors import Refused
from tests.solver.random_problems import build

RULES = {
    path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("rules/*.json"))
}


@pytest.mark.parametrize("method", ["auto", "cpsat", "cpsat_cold"])
@pytest.mark.parametrize("name", RULES)
def test_exact_methods_prove_each_rule_case(name, method):
    problem, expected = build(RULES[name]["problem"]), RULES[name]["expect"]
    if expected == "infeasible":
        with pytest.raises(mp.Infeasible):
            mp.solve(problem, method)
    else:
        plan = mp.solve(problem, method)
        assert (plan.status, {"cost": plan.cost, "peak": plan.peak}) == ("optimal", expected)


@pytest.mark.parametrize("name", RULES)
def test_heuristics_never_claim_too_much(name):
    problem, expected = build(RULES[name]["problem"]), RULES[name]["expect"]
    for method in mp.method_names():
        try:
            plan = mp.solve(problem, method)
        except mp.Infeasible:
            assert expected == "infeasible"
        except (mp.Undecided, Refused):
            continue
        else:
            assert (plan.cost, plan.peak) >= (expected["cost"], expected["peak"])
            assert plan.cost_bound <= expected["cost"]
            assert plan.lower_bound <= expected["peak"]


def test_cpsat_proves_fragmentation_without_the_search(monkeypatch):
    monkeypatch.delattr("memplan.solver.placement.stages.search")
    plan = mp.solve(build(RULES["fragmentation"]["problem"]), "cpsat")
    assert (plan.status, plan.peak) == ("optimal", 5)


def test_conflicts_may_be_a_networkx_graph():
    ring = nx.relabel_nodes(nx.cycle_graph(5), str)
    plan = mp.solve(mp.Problem([mp.Buffer(name, 1) for name in ring], conflicts=ring, timeline=False))
    assert (plan.status, plan.peak) == ("optimal", 3)


def test_tvm_cases_reach_their_optimum(shared):
    checked = 0
    for path in sorted(shared.glob("cases/usmp/*.json")):
        case = json.loads(path.read_text())
        listed = case["buffers"]
        problem = mp.Problem(
            [mp.Buffer(b["name"], b["size"], b.get("lower"), b.get("upper"), b["alignment"]) for b in listed],
            [mp.Pool(pool["name"], pool["capacity"]) for pool in case["pools"]],
            conflicts=[(b["name"], other) for b in listed for other in b.get("conflicts", ())],
            timeline="lower" in listed[0],
        )
        if path.stem == "no_fit":
            with pytest.raises(mp.Infeasible):
                mp.solve(problem)
        elif case.get("optimum"):
            plan = mp.solve(problem)
            assert (plan.status, plan.peak) == ("optimal", case["optimum"]), path.name
            checked += 1
    assert checked == 9


@pytest.mark.parametrize(("folder", "count"), [("hard", 9), ("large", 10), ("glow", 79)])
def test_public_problems_are_proved_optimal(shared, folder, count):
    with (shared / "corpus/expected.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["set"] == folder and row["name"] not in ("D", "J")]
    assert len(rows) == count
    for row in rows:
        problem = mp.read(shared / "corpus" / folder / f"{row['name']}.csv")
        plan = mp.solve(problem.replace(pools=[mp.Pool("workspace", alignment=int(row["alignment"]))]))
        assert (plan.status, plan.peak) == ("optimal", int(row["best_known"])), row["name"]


@pytest.mark.parametrize("name", "ABCDEFGHIJK")
def test_hard_problems_fit_their_published_capacity(shared, name):
    problem = mp.read(shared / f"corpus/hard/{name}.csv").replace(pools=[mp.Pool("workspace", 1 << 20)])
    assert mp.solve(problem, minimize=False).peak <= 1 << 20
