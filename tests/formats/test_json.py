import json

import numpy as np
import pytest

import memplan as mp
from memplan.common import typed_json
from tests.formats.samples import AWKWARD_NAMES, VERSION_1, saved

CLEAN = """{
  "version": 1,
  "buffers": [
    {"name": "café", "size": 16},
    {"name": "0x10",
     "size": 4096, "start": 0, "stop": 3}
  ],
  "conflicts": [
    ["café", "0x10"]
  ]
}
"""


def statement(problem):
    return [
        getattr(problem, key)
        for key in ("buffers", "pools", "views", "conflicts", "in_place", "overlaps", "timeline")
    ]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("é", "\\u00e9"),
        *(CLEAN.replace("4096", size) for size in ("4096.0", "4.096e3", '"4096"', '"0x1000"', '"4 KiB"')),
        CLEAN.replace(": 16", ': 16, "offset": null'),
    ],
    ids=range(9),
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, text):
    problem = mp.read(saved(tmp_path, "a.json", text))
    assert problem.buffers == (mp.Buffer("café", 16), mp.Buffer("0x10", 4096, 0, 3))
    assert problem.conflicts == (("café", "0x10"),)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4096", "40.5", r"line 6: the value 40.5 at `buffers\[1\].size` is fractional"),
        ("4096", "NaN", "line 6, column 14: this is not valid JSON"),
        ("4096", "9007199254740993.0", "line 6: .* too large to be exact"),
        ("4096", '"4,096"', "line 6: .* ambiguous"),
        ("4096", "4,096", "line 6, column 16: this is not valid JSON"),
        ("4096", '"4KB"', "line 6: .* ambiguous"),
        ("4096", "1e999", "does not fit in 64 bits"),
        ("  ]\n}", "  ]", "line 10: the JSON ends too early"),
        ('"café", "size": 16', '"café", "size": 16,', "line 4, column 33: .*trailing comma"),
        ('"stop"', '"end"', "line 6: unknown key 'end' .* The keys here are name, size, start, stop,"),
        ('"stop": 3', '"stop": 3, "gaps": [{"to": 1}]', "The keys here are start, stop, keep"),
        ('"start": 0', r'"n\u0061me": "\u003a{"', "line 6: the key 'name' appears twice"),
        ("4096", "true", "line 6: Expected `int`, got `bool`"),
        ("4096", "-1", "line 5: Buffer '0x10' has size -1"),
        ("4096", str(2**64), "line 5: .* does not fit in 64 bits"),
        ('"start"', '"strat"', r"line 6: unknown key 'strat' at `buffers\[1\]`"),
        ('"conflicts"', '"conflict"', "line 8: unknown key 'conflict'"),
        ('["café",', '["cafe",', r"line 9: conflicts\[0\] names 'cafe'"),
        ('"start": 0', '"size": 8', "line 6: the key 'size' appears twice"),
        ('"version": 1', '"version": 2', "line 2: the file has version 2"),
        ('"version": 1,', "", "missing required field `version`"),
        ("é", "\\ud800", "line 4, .*not valid JSON"),
        pytest.param("4096", "[" * 200_000, "nested past the limit", id="deep"),
    ],
)
def test_bad_input_names_the_file_the_place_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(mp.InvalidInput, match=rf"bad\.json.*{message}"):
        mp.read(saved(tmp_path, "bad.json", CLEAN.replace(old, new)))


def test_too_many_entries_are_refused_before_any_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(typed_json, "MAX_CONTAINERS", 10)
    with pytest.raises(mp.InvalidInput, match="limit of 10 objects and arrays"):
        mp.read(saved(tmp_path, "a.json", "{}" * 11))


def test_a_plan_and_a_problem_are_told_apart():
    with pytest.raises(mp.InvalidInput, match="this is a plan, not a problem"):
        mp.read(VERSION_1 / "plan.json")
    with pytest.raises(mp.InvalidInput, match="this is a problem, not a plan"):
        mp.read_plan(VERSION_1 / "problem.json", mp.Problem([]))


@pytest.mark.parametrize(
    "problem",
    [
        mp.read(VERSION_1 / "problem.json"),
        mp.Problem([]),
        mp.Problem([mp.Buffer(name, 1) for name in ["", *AWKWARD_NAMES]], [mp.Pool('"\n')], timeline=False),
    ],
    ids=["every rule", "empty", "awkward names"],
)
def test_problems_and_plans_read_back_unchanged(tmp_path, problem):
    plan = mp.solve(problem, method="greedy")
    mp.write(problem, tmp_path / "problem.json")
    mp.write(plan, tmp_path / "plan.json")
    assert statement(mp.read(tmp_path / "problem.json")) == statement(problem)
    again = mp.read_plan(tmp_path / "plan.json", problem)
    assert [again[name] for name in plan] == [plan[name] for name in plan]
    for key in "status", "cost", "cost_bound", "peak", "lower_bound", "pool_sizes":
        assert getattr(again, key) == getattr(plan, key)


def test_numpy_integers_in_rules_are_written_as_numbers(tmp_path):
    problem = mp.Problem.from_arrays([0, 1], [2, 3], [8, 8])
    four = problem.size[0] // 2
    problem = problem.replace(views=[mp.View("v", "1", four, four)], overlaps=[mp.Overlap("1", "0", four)])
    mp.write(problem, tmp_path / "a.json")
    assert statement(mp.read(tmp_path / "a.json")) == statement(problem)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda plan: plan.update(peak=plan["peak"] - 1), "stated peak"),
        (lambda plan: plan.update(cost=0), "not the stated 0"),
        (lambda plan: plan["pools"].update(dram=299, flash=101), "not the stated 299"),
        (lambda plan: plan["pools"].update(tcm=0), "other pools"),
        (lambda plan: plan["buffers"].pop("log"), "does not place buffer 'log'"),
        (lambda plan: plan["buffers"]["log"].update(pool="tcm"), "unknown pool 'tcm'"),
        (lambda plan: plan["buffers"]["half"].update(offset=1), "View 'half'"),
    ],
)
def test_everything_that_a_plan_file_states_is_checked(tmp_path, corrupt, message):
    problem, stated = mp.read(VERSION_1 / "problem.json"), json.loads((VERSION_1 / "plan.json").read_bytes())
    corrupt(stated)
    with pytest.raises(mp.InvalidPlan, match=message):
        mp.verify(problem, mp.read_plan(saved(tmp_path, "plan.json", json.dumps(stated)), problem))


def test_another_tools_plan_needs_only_its_placements(tmp_path):
    path = saved(
        tmp_path, "plan.json", '{"version": 1, "buffers": {"a": {"pool": "workspace", "offset": 8}}}'
    )
    plan = mp.read_plan(path, mp.Problem([mp.Buffer("a", 4)]))
    assert (plan.status, plan.peak, plan.lower_bound) == ("feasible", 12, 0)


def test_numpy_strings_are_written_as_strings(tmp_path):
    names = np.array(["12", "b"])
    problem = mp.Problem([mp.Buffer(name, 8) for name in names], conflicts=[names])
    mp.write(problem, tmp_path / "a.json")
    mp.write(mp.Plan.from_offsets(problem, [0, 8]), tmp_path / "plan.json")
    assert statement(mp.read(tmp_path / "a.json")) == statement(problem)
    assert mp.read_plan(tmp_path / "plan.json", problem)["b"].offset == 8


def test_an_escaped_colon_is_no_repeated_key(tmp_path):
    text = r'{"version": 1, "buffers": [{"name": "\u003a\\u003a\"name\":}", "size": 1}]}'
    assert mp.read(saved(tmp_path, "a.json", text)).names == (r':\u003a"name":}',)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('"0": {"pool": "workspace", "ofset": 0}', "line 3: unknown key 'ofset'.* pool, offset"),
        ('"0": {"pool": "workspace", "offset": 0.5}', "line 3: .* fractional"),
        ('"1": {"pool": "workspace", "offset": 0}', "line 3: the key '1' appears twice"),
    ],
)
def test_a_bad_entry_in_a_plan_is_found_by_line(tmp_path, entry, message):
    text = '{"version": 1, "buffers": {\n"1": {"pool": "workspace", "offset": 0},\n' + entry + "}}"
    with pytest.raises(mp.InvalidInput, match=message):
        mp.read_plan(saved(tmp_path, "plan.json", text), mp.Problem.from_arrays([0, 1], [1, 2], [8, 8]))
