"""The options that make reports and pictures, as far as they need no browser."""

from pathlib import Path

import pytest

import memplan as mp
from tests.cli.conftest import folder  # noqa: F401
from tests.cli.running import run

pytestmark = pytest.mark.usefixtures("folder")


def test_the_report_is_written_with_the_other_outputs():
    result = run("plan", "rules.json", "--report", "report.html", "-o", "plan.json")
    assert (result.status, "plan.json, report.html" in result.out) == (0, True)
    assert "<h1>rules.json: " in Path("report.html").read_text("utf-8")


def test_a_problem_that_does_not_fit_gets_only_its_report():
    assert run("plan", "a.csv", "--capacity", "100", "--report", "r.html", "-o", "plan.json").status == 1
    assert (Path("r.html").exists(), Path("plan.json").exists()) == (True, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--report", "a.csv"], "Use one of .html"),
        (["--report", "nowhere/r.html"], "does not exist"),
        (["--steps", "0:2"], "--steps needs --plot"),
        (["--plot", "p.png", "--steps", "2"], "like 100:200"),
        (["--plot", "p.png", "--steps", "8:9"], "Give a range in [0, 4)"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    result = run("plan", "a.csv", *options)
    assert (result.status, message in result.err) == (2, True)


def test_steps_limit_the_picture():
    assert run("plan", "a.csv", "--plot", "p.svg", "--steps", "2:").status == 0
    assert ["<!-- x -->" in (svg := Path("p.svg").read_text()), "<!-- z -->" in svg] == [False, True]


def test_a_report_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("memplan.reports.html.MAX_BUFFERS", 2)
    with pytest.raises(mp.InvalidInput, match="limit of 2"):
        mp.report(mp.read("a.csv"))


def test_a_report_claims_no_proof_that_the_search_lacks():
    sizes = [100, 50, 40]
    problem = mp.Problem.from_arrays([0, 1, 2], [2, 3, 4], sizes, pools=[mp.Pool("sram", 160)])
    mp.write(problem, "tight.json")
    assert run("plan", "tight.json", "--method", "greedy_by_size", "--report", "r.html").status != 0
    page = Path("r.html").read_text("utf-8")
    assert ('"value":"undecided"' in page, "does not fit" in page) == (True, False)


def test_a_gap_between_head_and_tail_is_explained():
    tflite = pytest.importorskip("memplan.runtimes.tflite", exc_type=ImportError)
    from memplan.runtimes.tflite.file.builder import ModelBuilder

    builder = ModelBuilder(0)
    builder.output(builder.apply("RELU", [builder.input((1, 4), "int8")]))
    tiny, large = (tflite.plan_model(model) for model in (builder.finish(), tflite.example_model()))
    assert ["only while the model loads" in mp.report(each).html for each in (tiny, large)] == [True, False]
