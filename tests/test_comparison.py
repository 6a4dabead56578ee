import math

import numpy as np
import pytest

from memplan.common.text import format_gap, format_seconds
from memplan.comparison import compare, timed_warm
from memplan.heuristics.methods import HEURISTICS
from memplan.solver.model.buffers import Buffer
from memplan.solver.model.errors import InvalidInput, Refused
from memplan.solver.model.pools import Pool
from memplan.solver.model.problem import Problem

# a and c never meet, so 150 bytes are enough; stacking all three takes 190.
CHAIN = Problem([Buffer("a", 100, 0, 2), Buffer("b", 50, 1, 3), Buffer("c", 40, 2, 4)])


def stacked(problem):
    return np.cumsum(problem.size) - problem.size


def all_at_zero(problem):
    return np.zeros(len(problem), int)


def test_each_method_gets_its_size_gap_and_status():
    comparison = compare(CHAIN, ["first_fit", stacked])
    frame = comparison.frame
    assert frame["method"].tolist() == ["first_fit", "stacked"]
    assert frame["size"].tolist() == [150, 190]
    assert frame["gap"].tolist() == pytest.approx([0, 40 / 150])
    assert frame["status"].tolist() == ["optimal", "feasible"]
    assert (frame["seconds"] > 0).all()
    assert comparison.plans["0", "stacked"].offsets.tolist() == [0, 100, 150]
    assert str(comparison).splitlines()[2].split()[:4] == ["stacked", "190", "+26.67%", "feasible"]


def test_by_default_the_known_heuristics_and_ours_are_compared():
    methods = set(compare(CHAIN).frame["method"])
    assert {"auto", "greedy", "greedy_by_size", "hill_climb", "glow", "tflite_micro"} <= methods


def test_a_proof_by_one_method_holds_for_the_others():
    ring = Problem(
        [Buffer(n, 1) for n in "abcde"], conflicts=zip("abcde", "bcdea", strict=True), timeline=False
    )
    colouring = {"mine": lambda problem: [0, 1, 0, 1, 2]}
    assert compare(ring, colouring).frame["status"].tolist() == ["feasible"]
    assert compare(ring, colouring | {"auto": "auto"}).frame["status"].tolist() == ["optimal", "optimal"]


def test_the_gap_is_on_cost_while_cost_is_above_its_bound():
    buffers = [Buffer("a", 6, 0, 1), Buffer("b", 4, 0, 1), Buffer("c", 4, 0, 1)]
    frame = compare(Problem(buffers, [Pool("sram", 8), Pool("dram")]), ["auto", "first_fit"]).frame
    assert frame["cost"].tolist() == [6, 8]
    assert frame["gap"].tolist() == pytest.approx([0, 2 / 6])


def test_a_method_without_a_valid_plan_is_reported_not_ranked(monkeypatch):
    def refuse(task):
        raise Refused("Method 'best_fit' has no time for this.")

    monkeypatch.setitem(HEURISTICS, "best_fit", refuse)
    problems = {size: CHAIN.replace(pools=[Pool("sram", size)]) for size in (160, 140)}
    comparison = compare(problems, ["first_fit", "greedy_by_size", "best_fit", all_at_zero])
    statuses = comparison.frame["status"].tolist()
    assert statuses[:5] == ["optimal", "undecided", "refused", "invalid", "infeasible"]
    assert list(comparison.plans) == [("160", "first_fit")]
    assert "all_at_zero on 160, 140: Buffers 'a' and 'b' overlap" in str(comparison)


def test_sizes_beside_missing_ones_stay_exact():
    size = 2**53 + 1
    comparison = compare(Problem([Buffer("a", size), Buffer("b", 2)]), [stacked, all_at_zero])
    assert f"{size + 2:,}" in str(comparison)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((CHAIN, ["frist_fit"]), {}, "no method 'frist_fit'"),
        ((CHAIN, [lambda p: 0, lambda p: 1]), {}, "2 methods are called '<lambda>'"),
        ((CHAIN, []), {}, "no methods"),
        (([], "auto"), {}, "no problems"),
        (("model.csv", "auto"), {}, "takes a Problem"),
        ((CHAIN, "auto"), {"effort": -1}, "effort is -1"),
    ],
)
def test_a_mistake_in_the_call_is_an_error_not_a_row(arguments, options, message):
    with pytest.raises(InvalidInput, match=message):
        compare(*arguments, **options)


def test_names_stay_plain_text():
    comparison = compare({"<b>$x$": CHAIN, "two\nlines\x1b[31m": CHAIN}, {"<i>": stacked})
    assert len(str(comparison).splitlines()) == 3
    assert "\x1b" not in str(comparison)
    html = comparison._repr_html_()
    assert "&lt;b&gt;$x$" in html
    assert "&lt;i&gt;" in html
    assert "mathjax_ignore" in html


def test_a_run_that_compiled_is_timed_again():
    import numba

    double, calls = numba.njit(lambda x: 2 * x), []

    def run():
        calls.append(double(4))
        return len(calls)

    assert timed_warm(run)[0] == 2
    assert timed_warm(run)[0] == 3


def test_small_quantities_do_not_read_as_zero():
    assert [format_gap(gap) for gap in (0, 1e-9, 0.5, math.inf)] == ["0%", "+<0.01%", "+50.00%", "+inf%"]
    assert [format_seconds(s) for s in (0.00012, 0.9999, 12.34)] == ["0.12 ms", "1 s", "12.3 s"]


def test_a_note_that_methods_share_is_printed_once():
    text = str(compare(Problem.from_arrays([0], [1], [8], capacity=4), ["auto", "glow"]))
    assert text.count("Overload") == 1
    assert "auto, glow: Overload" in text
