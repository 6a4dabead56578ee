"""Tests the statement of moves, the verifier of their plans, and the ways in which planning them can end."""

from dataclasses import replace
from random import Random

import pytest

import memplan as mp
from experiments.move_problems import compulsory, training
from memplan.solver.verifier.moves import plan_from_segments

FOREVER = -(2**63), 2**63 - 1


def pools(capacity=128, slow=None, **options):
    return [mp.Pool("sram", capacity, backing="dram", **options), mp.Pool("dram", slow)]


def kernel(**options):
    buffers = [
        mp.Buffer("w", 64, uses=[0, 3], read_only=True),
        mp.Buffer("a", 32, uses=[0, 1, 3], writes=[0], alignment=16),
        mp.Buffer("b", 64, uses=[1, 2]),
        mp.Buffer("y", 32, uses=[2, 3], writes=[2, 3], ends_slow=True),
    ]
    return mp.Problem(buffers, pools(**options))


SEGMENTS = {
    "w0": ("w", 0, 1, "sram", 0),
    "w3": ("w", 3, 4, "sram", 0),
    "w": ("w", *FOREVER, "dram", 0),
    "a": ("a", 0, 4, "sram", 64),
    "b": ("b", 1, 3, "sram", 0),
    "y": ("y", 2, 4, "sram", 96),
    "y home": ("y", *FOREVER, "dram", 64),
}


def by_hand(problem, changes=()):
    return plan_from_segments(
        problem, [mp.Segment(*row) for row in (SEGMENTS | dict(changes)).values() if row]
    )


def test_the_moves_follow_from_the_segments():
    assert by_hand(kernel()).moves == (
        (0, "load", "w", 64, "sram", 0, "dram", 0),
        (3, "load", "w", 64, "sram", 0, "dram", 0),
        (4, "store", "y", 32, "sram", 96, "dram", 64),
    )


@pytest.mark.parametrize(
    ("rule", "problem", "changes"),
    [
        ("absent", kernel(), {"w3": None}),
        ("absent", kernel(), {"a": ("a", 0, 3, "sram", 64)}),
        ("overlap", kernel(), {"b": ("b", 1, 3, "sram", 16)}),
        ("overlap", kernel(), {"y home": ("y", *FOREVER, "dram", 32)}),
        ("twice", kernel(capacity=256), {"again": ("a", 1, 2, "sram", 128)}),
        ("capacity", kernel(capacity=127), {}),
        ("capacity", kernel(slow=95), {}),
        ("alignment", kernel(capacity=256), {"a": ("a", 0, 4, "sram", 136)}),
        ("reserved", kernel(reserved=[(127, 128)]), {}),
        ("prefetch", kernel(prefetch=1), {}),
        ("backing", kernel(), {"w": None}),
        ("backing", kernel(), {"w": ("w", 0, 4, "dram", 0)}),
        ("backing", kernel(), {"y home": ("y", 5, FOREVER[1], "dram", 64)}),
        ("backing", kernel(), {"y": ("y", 2, FOREVER[1], "sram", 96)}),
        ("backing", kernel(), {"a": ("a", 0, 2, "sram", 64), "a3": ("a", 3, 4, "sram", 64)}),
        ("backing", kernel(direct=True), {"b": None}),
        ("pool", kernel(), {"second home": ("w", *FOREVER, "dram", 128)}),
        ("pool", kernel(), {"b": ("b", 1, 3, "flash", 0)}),
        ("complete", kernel(), {"z": ("z", 0, 1, "sram", 0)}),
        ("offset", kernel(), {"b": ("b", 1, 3, "sram", -64)}),
        ("pin", kernel().replace(offset=[-1, 0, -1, -1]), {}),
        ("conflict", kernel().replace(conflicts=[("w", "b")]), {}),
        ("complete", kernel().replace(buffers=[*kernel().buffers, mp.Buffer("stack", 8)]), {}),
    ],
)
def test_the_verifier_rejects_wrong_segments(rule, problem, changes):
    with pytest.raises(mp.InvalidPlan) as caught:
        by_hand(problem, changes)
    assert caught.value.rule == rule


def test_the_verifier_rejects_wrong_claims():
    plan = by_hand(kernel())
    mp.verify(plan.problem, plan)
    for rule, changes in [
        ("moves", {"moves": plan.moves[:-1]}),
        ("moves", {"moves": (plan.moves[0]._replace(backing_offset=8), *plan.moves[1:])}),
        ("traffic", {"traffic": 96}),
        ("size", {"pool_sizes": {"sram": 96, "dram": 96}}),
        ("bound", {"traffic_bound": 161}),
        ("bound", {"status": "optimal"}),
    ]:
        with pytest.raises(mp.InvalidPlan) as caught:
            mp.verify(plan.problem, replace(plan, **changes))
        assert caught.value.rule == rule


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"uses": []}, "has no uses"),
        ({"ends_slow": True}, "has no uses"),
        ({"uses": [0.5]}, "whole numbers"),
        ({"uses": [0], "writes": [1]}, "not among its uses"),
        ({"uses": [0], "writes": [0], "read_only": True}, "read-only"),
        ({"uses": [0], "start": 0, "stop": 9}, "Leave out start"),
    ],
)
def test_bad_uses_are_refused(fields, message):
    with pytest.raises(mp.InvalidInput, match=message):
        mp.Problem([mp.Buffer("x", 8, **fields)], pools())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"backing": "ddr"}, "unknown pool"),
        ({"backing": "sram"}, "two levels"),
        ({"direct": True}, "no `backing`"),
    ],
)
def test_a_bad_backing_is_refused(fields, message):
    with pytest.raises(mp.InvalidInput, match=message):
        mp.Problem([], [mp.Pool("sram", **fields), mp.Pool("dram")])


def test_what_cannot_be_honoured_is_refused_by_name():
    with pytest.raises(mp.Refused, match="solve_moves"):
        mp.solve(kernel())
    with pytest.raises(mp.Refused, match="views"):
        mp.solve_moves(kernel().replace(views=[mp.View("v", "b", 0, 8)]))
    with pytest.raises(mp.Refused, match="choice of backed pools"):
        mp.solve_moves(kernel().replace(pools=[*pools(), mp.Pool("other", backing="dram")]))


def test_the_explanation_names_the_step_whose_operands_do_not_fit():
    with pytest.raises(mp.Infeasible) as caught:
        mp.solve_moves(kernel(capacity=127))
    cause = caught.value.explanation
    assert (cause.steps, set(cause.buffers), cause.sufficient) == ((3, 4), {"w", "a", "y"}, {"sram": 128})
    split = mp.Problem(
        [mp.Buffer(name, 2, uses=[at, 7]) for at, name in enumerate("ab")], pools(5, reserved=[(1, 2)])
    )
    with pytest.raises(mp.Infeasible, match=r"steps \[7, 8\)"):
        mp.solve_moves(split)


def test_a_full_backing_pool_is_infeasible_only_if_every_plan_needs_more():
    with pytest.raises(mp.Infeasible, match="'dram'"):
        mp.solve_moves(kernel(slow=95))
    crowded = mp.Problem([mp.Buffer("a", 8, uses=[0, 2]), mp.Buffer("b", 8, uses=[1])], pools(8, slow=4))
    with pytest.raises(mp.Undecided, match="8 bytes in pool 'dram'"):
        mp.solve_moves(crowded)


def test_the_advised_capacities_leave_room_for_what_is_evicted():
    buffers = [mp.Buffer("a", 64, uses=[0, 2]), mp.Buffer("b", 96, uses=[1])]
    with pytest.raises(mp.Infeasible) as caught:
        mp.solve_moves(mp.Problem(buffers, pools(80, slow=10)))
    assert caught.value.explanation.sufficient == {"sram": 96, "dram": 64}


def test_pools_share_a_backing_pool_and_unmoved_buffers_take_what_is_left():
    buffers = [mp.Buffer(f"{p}{i}", 8, uses=[i, i + 2], pools=[p]) for p in ("sram", "l1") for i in range(2)]
    buffers += [mp.Buffer("small", 4), mp.Buffer("large", 6), mp.Buffer("empty", 0, uses=[1], pools=["l1"])]
    plan = mp.solve_moves(mp.Problem(buffers, [mp.Pool("l1", 8, backing="dram"), *pools(12)]))
    assert (plan.status, plan.traffic, plan.pool_sizes) == ("optimal", 64, {"l1": 8, "sram": 12, "dram": 38})


def busy(seed, count=150, **options):
    random = Random(seed)
    buffers = []
    for row in range(count):
        uses = [row, *(row + random.randrange(1, 40) for _ in range(2))]
        size, alignment = random.randrange(1, 60), random.choice([1, 4])
        buffers.append(mp.Buffer(str(row), size, alignment=alignment, uses=uses, starts_slow=row % 3 == 0))
    return mp.Problem(
        buffers, pools(600, **options), conflicts=[("0", "90"), ("5", "120")] if count > 120 else []
    )


@pytest.mark.parametrize("options", [{}, {"prefetch": 2}, {"direct": True, "prefetch": 3}])
def test_the_search_is_repeatable_and_beats_the_simple_rules(options):
    problem = busy(0, **options)
    plan, again = (mp.solve_moves(problem, effort=0.1, workers=workers) for workers in (1, 2))
    assert plan.segments == again.segments
    assert plan.traffic_bound <= plan.traffic < mp.solve_moves(problem, "furthest_next_use").traffic


@pytest.mark.parametrize("stage", ["moves", "LP", "CP-SAT"])
def test_ctrl_c_keeps_the_best_plan_so_far(stage):
    def interrupt(progress):
        if progress.stage == stage:
            raise KeyboardInterrupt

    problem = busy(1)
    with pytest.raises(mp.Interrupted) as caught:
        mp.solve_moves(problem, progress=interrupt)
    mp.verify(problem, caught.value.plan)


def test_ctrl_c_while_the_plan_is_verified_keeps_it(monkeypatch):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr("memplan.solver.moves.solve.plan_from_segments", interrupt)
    with pytest.raises(mp.Interrupted) as caught:
        mp.solve_moves(kernel())
    assert caught.value.plan.traffic == 160


def test_a_time_limit_that_cannot_pay_for_the_lp_leaves_it_out(monkeypatch):
    monkeypatch.setattr("memplan.solver.moves.relaxation.work_to_relax", lambda _: 1e15)
    monkeypatch.setattr("memplan.solver.moves.relaxation.relax", None)
    assert mp.solve_moves(busy(1), time_limit=600).status == "feasible"


def test_a_long_training_run_packs_close_to_its_bound():
    problem = training(5_000, seed=0)
    plan, least = mp.solve_moves(problem, effort=0.3), compulsory(problem)
    assert plan.traffic - least < 1.02 * (plan.traffic_bound - least)


def test_the_default_never_loses_to_a_named_rule_even_without_effort():
    for seed in range(60):
        problem = busy(seed, 12, direct=seed % 2 == 0).with_capacities({"sram": 280})
        least = min(mp.solve_moves(problem, rule).traffic for rule in ("furthest_next_use", "lru"))
        assert mp.solve_moves(problem, effort=0).traffic <= least, seed


def test_without_the_lp_the_bound_still_counts_stores():
    problem = training(5_000, seed=0)
    plan, least = mp.solve_moves(problem, "greedy"), compulsory(problem)
    assert plan.traffic - least < 1.15 * (plan.traffic_bound - least)


def test_among_thousands_of_resident_buffers_the_first_allocator_sees_the_whole_pool():
    random = Random(0)
    buffers = [mp.Buffer(str(row), 8, uses=[row, row + random.randrange(1, 9000)]) for row in range(40_000)]
    problem = mp.Problem(buffers, pools(8 * 4000))
    assert (
        mp.solve_moves(problem, effort=0).traffic < 1.1 * mp.solve_moves(problem, "furthest_next_use").traffic
    )
