import pytest

import memplan as mp
from tests.solver.random_problems import build
from tests.solver.test_cases import RULES


def explain(problem):
    with pytest.raises(mp.Infeasible) as raised:
        mp.solve(problem)
    assert str(raised.value) == str(raised.value.explanation)
    return raised.value.explanation


def test_an_overload_says_when_how_much_and_who():
    why = explain(build(RULES["over_capacity"]["problem"]))
    assert (why.kind, why.steps, why.over, why.buffers) == ("overload", (1, 3), 1, ("a", "b"))
    assert why.sufficient == {"workspace": 11}


def test_an_overload_may_span_pools():
    buffers = [mp.Buffer(name, 4, 0, 1) for name in "abc"]
    why = explain(mp.Problem(buffers, [mp.Pool("x", 5), mp.Pool("y", 6)]))
    assert (why.kind, why.pools, why.needed, why.capacity) == ("overload", ("x", "y"), 12, 11)


@pytest.mark.parametrize(
    ("buffers", "pools", "needed", "capacity"),
    [
        ([mp.Buffer(n, 4) for n in "abc"], [mp.Pool(n, 8, reserved=[(0, 4)]) for n in "xy"], 20, 16),
        ([mp.Buffer("a", 10)], [mp.Pool("x", 7), mp.Pool("y", 8)], 10, 8),
        (
            [mp.Buffer(str(i), 1, pools=["x", "y"] if i < 4 else ["y", "z"]) for i in range(7)]
            + [mp.Buffer("u", 1)],
            [*(mp.Pool(n, 2) for n in "xyz"), mp.Pool("u", 9)],
            7,
            6,
        ),
    ],
)
def test_too_many_bytes_are_not_called_fragmentation(buffers, pools, needed, capacity):
    why = explain(mp.Problem(buffers, pools))
    assert (why.kind, why.needed, why.capacity) == ("overload", needed, capacity)


def test_fragmentation_blames_only_buffers_that_matter():
    spec = RULES["fragmentation_no_fit"]["problem"]
    bystanders = [
        {"name": f"idle{step}", "size": 3, "start": step, "stop": step + 1} for step in range(9, 40)
    ]
    why = explain(build(spec | {"buffers": spec["buffers"] + bystanders}))
    assert (why.kind, why.sufficient) == ("fragmentation", {"workspace": 5})
    for spared in why.buffers:
        rest = [b for b in spec["buffers"] if b["name"] in why.buffers and b["name"] != spared]
        assert mp.solve(build(spec | {"buffers": rest})).peak <= 4


def test_no_capacity_helps_colliding_pins():
    why = explain(build(RULES["pins_collide"]["problem"]))
    assert (why.kind, why.rule, set(why.buffers), why.sufficient) == ("pin", "overlap", {"p", "q"}, {})


@pytest.mark.parametrize(
    ("pool", "rule", "sufficient"),
    [
        (mp.Pool("ram", alignment=4), "alignment", {}),
        (mp.Pool("ram", reserved=[(9, 10)]), "reserved", {}),
        (mp.Pool("ram", capacity=9), "capacity", {"ram": 10}),
    ],
)
def test_a_pin_that_its_pool_cannot_honour_is_infeasible(pool, rule, sufficient):
    why = explain(mp.Problem([mp.Buffer("p", 4, offset=6)], [pool]))
    assert (why.kind, why.rule, why.buffers, why.sufficient) == ("pin", rule, ("p",), sufficient)


def test_a_buffer_with_no_reachable_pool_is_named():
    buffers = [mp.Buffer("a", 4, targets=["cpu"]), mp.Buffer("b", 4, targets=["cpu", "dsp"])]
    why = explain(mp.Problem(buffers, [mp.Pool("ram", targets=["cpu"])]))
    assert (why.kind, why.buffers) == ("unreachable", ("b",))


def test_a_heuristic_that_misses_is_undecided_and_carries_its_plan():
    with pytest.raises(mp.Undecided) as raised:
        mp.solve(build(RULES["greedy_trap"]["problem"]), "first_fit")
    nearest = raised.value.nearest
    assert nearest.peak == 11
    mp.verify(nearest.problem, nearest)


def test_a_plan_shows_what_is_live_at_each_peak():
    peaks = mp.solve(build(RULES["spill_choice"]["problem"])).explain()
    assert (peaks["sram"].buffers, peaks["dram"].buffers) == ({"b": 4, "c": 4}, {"a": 6})
    assert "during steps [0, 2)" in str(peaks)


def test_bytes_shared_by_a_hand_over_count_once_at_the_peak():
    peak = mp.solve(build(RULES["overlap"]["problem"])).explain()["workspace"]
    assert (peak.steps, peak.live, peak.buffers) == ((1, 2), 10, {"x": 8, "y": 8})


@pytest.mark.parametrize(
    ("sizes", "advice"), [([11, 9, 9], [9, 9, 11]), ([11, 6, 6], [11]), ([11, 5, 3, 5, 3], [11])]
)
def test_the_advice_for_banks_adds_the_fewest_bytes(sizes, advice):
    buffers = [mp.Buffer(f"b{index}", size, 0, 1) for index, size in enumerate(sizes)]
    with pytest.raises(mp.Infeasible) as raised:
        mp.solve(mp.Problem(buffers, [mp.Pool(f"bank{index}", 8) for index in range(3)]))
    assert sorted(raised.value.explanation.sufficient.values()) == advice
