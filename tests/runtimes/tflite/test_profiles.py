"""A user's own kernel profile."""

import json

import pytest

from memplan.runtimes import tflite
from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.model import parse_model
from memplan.runtimes.tflite.kernels.profile import BUILT_IN, load_profile
from memplan.runtimes.tflite.summary import planned_rows
from memplan.solver.model.errors import InvalidInput
from memplan.solver.solve import solve
from tests.runtimes.tflite.graphs import random_graph

EXAMPLE = tflite.example_model()


@pytest.fixture
def profile(tmp_path):
    def write(**members):
        (path := tmp_path / "kernels.json").write_text(json.dumps({"version": 1, **members}, indent=1))
        return path

    return write


def scratch_of(problem):
    return [buffer.size for buffer in problem.buffers if "scratch#" in buffer.name]


def test_scratch_sizes_count_toward_the_stock_and_the_planned_head(profile):
    path = profile(scratch=[{"operators": ["CONV_2D"], "sizes": [100_000]}])
    planned = tflite.plan_model(EXAMPLE, kernels=path)
    assert 100_000 + 16 < planned.head <= planned.stock_head
    assert tflite.check_model(planned.data, kernels=path).peak == planned.head
    assert planned.kernels == "any"


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        ("4 * input1.shape[1] * input1.shape[2] * input1.shape[-1]", 112),
        ("output0.elements*2", 24 * 24 * 8 * 2),
        ("16 * input2.bytes * input0.rank", 16 * 32 * 4),
        ("max(32, inputs) * max(1, input0.rank)", 32 * 4),
        ("16 * options.stride_w * inputs", 16 * 2 * 3),
    ],
)
def test_formulas_on_the_operator_that_writes_a_named_tensor(profile, formula, size):
    path = profile(scratch=[{"operators": ["CONV_2D"], "outputs": ["t3"], "sizes": [formula, 0]}])
    assert scratch_of(tflite.read_problem(EXAMPLE, kernels=path)) == [size]


def test_holes_that_the_runtime_would_miss_are_merged(profile):
    """It puts the 48 in the 64 bytes meant for the two 32s, which then go on top."""
    builder = ModelBuilder()
    builder.output(builder.apply("SIN", [builder.input((4,))]))
    path = profile(base="reference", scratch=[{"operators": ["SIN"], "sizes": [32, 32, 48]}])
    awkward = {"t0": 64, "t1": 64} | {f"SIN scratch#0.0.{n}": at for n, at in enumerate([0, 32, 80])}

    def solve_awkwardly(problem):
        if problem.in_place and set(problem.names) == set(awkward):
            return solve(problem, method=lambda _: [awkward[name] for name in problem.names])
        return solve(problem)

    planned = tflite.plan_model(builder.finish(), kernels=path, reuse_io=True, solve=solve_awkwardly)
    assert (planned.stock_head, planned.head) == (144, 128)


def test_a_rule_replaces_the_base_rules_for_its_operator_alone(profile):
    operators = {op.kind: op for seed in range(5) for op in parse_model(random_graph(seed)).operators}
    own = load_profile(profile(base="reference", scratch=[{"operators": ["MEAN"], "sizes": [48]}]))
    assert own.scratch_sizes(operators["MEAN"]) == [48]
    assert own.scratch_sizes(operators["ADD_N"]) == [32]
    assert own.in_place_inputs(operators["SIN"])
    assert load_profile(profile(base=None)).scratch_sizes(operators["ADD_N"]) == []


def test_only_the_listed_aliasing_is_used_and_the_plan_names_the_file(profile):
    path = profile(in_place=[{"operators": ["RELU"]}])
    planned = tflite.plan_model(EXAMPLE, kernels=path)
    problem = planned.plan.problem
    assert (len(problem.in_place), problem.overlaps, problem.views) == (2, (), ())
    assert planned.kernels == str(path)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"inplace": []}, "inplace"),
        ({"base": "cmsis"}, "cmsis"),
        ({"views": [{"operators": ["reshape"]}]}, "Did you mean 'RESHAPE'"),
        ({"views": [{"operators": ["CONV2D"]}]}, "Did you mean 'CONV_2D'"),
        ({"views": [{"operators": ["RESHAPE"], "when": {"input": ["int8"]}}]}, "'input' is no operand"),
        ({"views": [{"operators": ["RESHAPE"], "when": {"input0": ["i8"]}}]}, "'i8' is no tensor type"),
        ({"overlaps": [{"operators": ["CONV_2D"]}]}, "sweep"),
        ({"scratch": [{"operators": ["CONV_2D"], "sizes": ["2 + 2"]}]}, "not a product"),
        ({"scratch": [{"operators": ["CONV_2D"], "sizes": [-1]}]}, "not a product"),
    ],
)
def test_a_faulty_profile_is_refused_with_the_cause(profile, members, message):
    with pytest.raises(InvalidInput, match=rf"(?s)kernels\.json.*{message}"):
        load_profile(profile(**members))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [(["input7.bytes"], "lacks an operand"), ([2**32], "2 GiB"), ([1] * 13, "allows 12")],
)
def test_a_size_that_cannot_apply_is_refused(profile, sizes, message):
    with pytest.raises(InvalidInput, match=message):
        tflite.plan_model(EXAMPLE, kernels=profile(scratch=[{"operators": ["CONV_2D"], "sizes": sizes}]))


def test_an_unknown_profile_name_lists_the_choices():
    with pytest.raises(InvalidInput, match=r"'any', 'reference', 'cmsis-nn-plain', .* or the path"):
        tflite.plan_model(EXAMPLE, kernels="cmsis-nn")


@pytest.mark.parametrize(
    ("name", "meant"), [("ADDD", "ADD"), ("FULLY_CON", "FULLY_CONNECTED"), ("MaxPool", "MAX_POOL_2D")]
)
def test_a_name_that_is_no_operator_is_refused(profile, name, meant):
    with pytest.raises(InvalidInput, match=rf"kernels\.json names '{name}'.*Did you mean '{meant}'"):
        tflite.plan_model(EXAMPLE, kernels=profile(scratch=[{"operators": [name], "sizes": [16]}]))


@pytest.mark.parametrize("names", [["Mine"], ["custom Mine", "custom Absent"]])
def test_custom_operators_can_be_named(profile, names):
    builder = ModelBuilder()
    builder.output(builder.apply("Mine", [builder.input((4,))]))
    path = profile(scratch=[{"operators": names, "sizes": [48]}])
    assert scratch_of(tflite.read_problem(builder.finish(), kernels=path)) == [48]


def test_a_further_built_in_profile_needs_only_its_file(profile, monkeypatch):
    scratch = [{"operators": ["CONV_2D", "VendorOp"], "sizes": [64]}]
    path = profile(description="correct only on this chip", base="reference", scratch=scratch)
    monkeypatch.setitem(BUILT_IN, "chip", path)
    rows = planned_rows(tflite.plan_model(EXAMPLE, kernels="chip"))
    assert rows["Kernel profile"] == "chip: correct only on this chip"
    assert load_profile(profile(base="chip")).scratch == load_profile("chip").scratch
