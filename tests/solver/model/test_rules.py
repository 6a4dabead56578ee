import copy
import inspect
import pickle
from random import Random

import numpy as np
import pytest

import memplan as mp
from memplan import Buffer, InPlace, Overlap, View
from memplan.solver.model.rules import Rules
from tests.solver.oracle import Oracle
from tests.solver.random_problems import build, placed, through_views

BUFFERS = [Buffer("a", 8, 0, 2), Buffer("b", 8, 1, 3), Buffer("other", 8, 0, 1)]
KINDS = Rules.__struct_fields__
# A new kind of rule needs an example here, which mentions "a" and not "other".
EXAMPLES = {
    "views": (View("v", "a", 0, 4), View("w", "v", 1, 2)),
    "conflicts": (("a", "b"),),
    "in_place": (InPlace("b", "a"),),
    "overlaps": (Overlap("b", "a", 2),),
}


def test_every_argument_of_a_problem_that_states_rules_is_a_field_of_rules():
    assert set(inspect.signature(mp.Problem).parameters) == {
        "buffers",
        "pools",
        "timeline",
        "step_names",
        *KINDS,
    }


@pytest.mark.parametrize("kind", KINDS)
def test_no_kind_of_rule_is_dropped_in_silence(kind, tmp_path):
    problem = mp.Problem(BUFFERS, **{kind: EXAMPLES[kind]})
    mp.write(problem, tmp_path / "problem.json")
    copies = [
        problem.replace(hint=[0, 8, 8]),
        problem.without_capacities(),
        problem.subset(np.array([1, 0])),
        mp.read(tmp_path / "problem.json"),
        pickle.loads(pickle.dumps(problem)),
    ]
    for other in problem, *copies:
        assert getattr(other, kind) == EXAMPLES[kind]
        assert any(map(len, other.resolved_rules))
    assert getattr(problem.subset(np.array([1, 2])), kind) == ()
    with pytest.raises(mp.InvalidInput, match=f"cannot express {kind}"):
        mp.write(problem, tmp_path / "problem.csv")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))])
def test_a_problem_and_its_copies_are_immutable(duplicate, tmp_path):
    mp.write(mp.Problem(BUFFERS), tmp_path / "problem.csv")
    for original in mp.Problem(BUFFERS, **EXAMPLES), mp.read(tmp_path / "problem.csv"):
        for problem in original, duplicate(original):
            assert (problem.buffers, problem.rules) == (tuple(BUFFERS), original.rules)
            for name in *KINDS, "buffers", "pools", "timeline", "misspelt":
                with pytest.raises(AttributeError, match="replace"):
                    setattr(problem, name, ())
                with pytest.raises(AttributeError, match="replace"):
                    delattr(problem, name)
            with pytest.raises(ValueError, match="read-only"):
                problem.size[0] = 1


@pytest.mark.parametrize(
    ("key", "entries"),
    [
        ("buffers", [BUFFERS[0], Buffer("b", -1)]),
        ("pools", [mp.Pool("x"), mp.Pool("x")]),
        ("views", [View("v", "a", 0, 1), View("v", "a", 0, 1)]),
        ("views", [View("v", "a", 0, 1), View("w", "w", 0, 1)]),
        ("views", [View("v", "a", 0, 1), View(7, "a", 0, 1)]),
        ("conflicts", [("a", "b"), ("a", "c")]),
        ("conflicts", [("a", "b"), "ab"]),
        ("in_place", [InPlace("b", "a"), InPlace("a", "b")]),
        ("in_place", [InPlace("b", "a"), ("b", "a")]),
        ("overlaps", [Overlap("b", "a", 0), Overlap("b", "a", 2**63)]),
    ],
)
def test_an_error_carries_its_place(key, entries):
    with pytest.raises(mp.InvalidInput) as raised:
        mp.Problem(**{"buffers": BUFFERS, key: entries})
    assert raised.value.place == (key, 1)


@pytest.mark.parametrize(
    ("rule", "distances"),
    [
        (InPlace("head", "tail"), (2, 2)),
        (Overlap("head", "tail", 3), (5, None)),
        (Overlap("head", "tail", -3), (-1, None)),
        (Overlap("head", "tail", 2**63 - 1), (8, None)),
        (Overlap("head", "tail", -(2**63)), (-6, None)),
    ],
)
def test_a_hand_over_between_views_becomes_distances_between_their_buffers(rule, distances):
    problem = mp.Problem(
        [Buffer("x", 6, 0, 1), Buffer("y", 8, 2, 3)],
        views=[View("tail", "x", 1, 4, 0, 2), View("head", "y", 3, 4, 1, 3)],
        **{"in_place" if isinstance(rule, InPlace) else "overlaps": [rule]},
    )
    assert list(problem.resolved_rules.handovers) == [(1, 0, *distances)]


@pytest.mark.parametrize(
    ("sibling", "is_refused"),
    [
        (View("s", "y", 2, 2, 1001, 1002), True),
        (View("s", "y", 6, 2, 1001, 1002), True),
        (View("s", "y", 3, 4, 1001, 1002), False),
        (View("s", "y", 4, 2, 1001, 1002), False),
        (View("s", "y", 1, 0, 1001, 1002), False),
        (View("s", "x", 0, 2, 1000, 1001), False),
        (View("s", "x", 0, 2, 1000, 1002), True),
    ],
)
def test_a_hand_over_names_a_view_only_if_no_more_of_its_buffer_is_live(sibling, is_refused):
    buffers = [Buffer("x", 6, 990, 991), Buffer("y", 8, 1002, 1003)]
    views = [View("tail", "x", 1, 4, 1000, 1002), View("head", "y", 3, 4, 1001, 1003), sibling]
    if is_refused:
        with pytest.raises(mp.InvalidInput, match="more of its buffer is live at step 1001"):
            mp.Problem(buffers, views=views, in_place=[InPlace("head", "tail")])
    else:
        assert mp.Problem(buffers, views=views, in_place=[InPlace("head", "tail")]).resolved_rules.handovers


@pytest.mark.parametrize(
    ("source", "message"),
    [("early", "is last live at step 0"), ("late", "lives on until step 2"), ("v", "to its own buffer")],
)
def test_a_hand_over_needs_another_buffer_that_ends_as_the_output_begins(source, message):
    buffers = [Buffer("early", 1, 0, 1), Buffer("late", 1, 0, 3), Buffer("y", 1, 1, 2)]
    with pytest.raises(mp.InvalidInput, match=message):
        mp.Problem(buffers, views=[View("v", "y", 0, 1)], in_place=[InPlace("y", source)])


@pytest.mark.parametrize("method", ["auto", "cpsat"])
def test_hand_overs_through_views_are_planned_optimally(method):
    shifted = 0
    for seed in range(80):
        spec = through_views(Random(seed))
        oracle, plan = Oracle(spec), mp.solve(build(spec), method)
        assert (plan.cost, plan.peak, plan.status) == (*oracle.optimum(), "optimal"), spec
        assert oracle.is_valid(placed(plan)), spec
        starts = [
            [oracle.window(rule[side])[1].start for side in ("output", "input")] for rule in spec["overlaps"]
        ]
        shifted += any(output != source for output, source in starts)
    assert shifted > 25
