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
