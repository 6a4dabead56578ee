from pathlib import Path

import pytest

import memplan as mp
from tests.cli.running import run

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("plan", ["plan.json", "plan.csv"])
def test_a_changed_problem_keeps_its_offsets_unless_it_may_not_grow(plan):
    Path("old.csv").write_text("id,lower,upper,size\na,0,2,500\nb,1,3,500\ngone,5,6,8\n")
    Path("new.csv").write_text("id,lower,upper,size\nnew,7,8,8\nb,1,3,496\na,0,2,496\n")
    assert run("plan", "old.csv", "-o", plan).status == 0
    before = mp.read_placements(plan)
    assert "1 of 3 buffers" in run("plan", "new.csv", "--previous", plan, "--max-growth", "0.1%").out
    assert "2 of 3 buffers" in run("plan", "new.csv", "--previous", plan, "-o", plan).out
    assert [mp.read_placements(plan)[name] for name in "ab"] == [before[name] for name in "ab"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--previous missing.json", "missing.json"),
        ("--previous a.csv", "offset"),
        ("--previous rules.json", "this is a problem, not a plan"),
        ("--previous plan.json --max-growth 0.02", "as in 2%"),
        ("--max-growth 2%", "only with --previous"),
    ],
)
def test_bad_options_are_refused(options, message):
    assert run("plan", "a.csv", "-o", "plan.json").status == 0
    result = run("plan", "a.csv", *options.split())
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,0\nb,8\na,16\n", "line 4: the id 'a' is repeated"),
        ("a,0\nb,-8\n", "line 3: the offset of 'b' is -8"),
        ("a,\nb,\n", "line 1: no row has an offset"),
    ],
)
def test_a_csv_file_that_is_no_plan_is_refused_at_its_line(rows, message):
    Path("plan.csv").write_text("id,offset\n" + rows)
    result = run("plan", "a.csv", "--previous", "plan.csv")
    assert result.status == 2
    assert f"plan.csv, {message}" in result.err
