"""Planning, on models of our own making."""

import numpy as np
import pytest
from msgspec.structs import replace

from memplan.runtimes import tflite
from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.flatbuffer import pack, schema, unpack
from memplan.runtimes.tflite.file.model import parse_model
from memplan.runtimes.tflite.host.execution import require_same_outputs, run_models
from memplan.solver.model.errors import Infeasible
from memplan.solver.solve import solve
from memplan.solver.verifier.checks import verify
from tests.runtimes.tflite.graphs import HARD_CASES, add, random_graph, reshape

EXAMPLE = tflite.example_model()


def plan_and_run(models, solver=solve):
    """Plan each model under both profiles, and hold every claim against the runtime."""
    pytest.importorskip("tflite_micro")
    plans = [
        [tflite.plan_model(data, kernels=kernels, solve=solver) for kernels in ("any", "reference")]
        for data in models
    ]
    files = [[data, *(planned.data for planned in pair)] for data, pair in zip(models, plans, strict=True)]
    runs = iter(run_models([file for three in files for file in three], 1 << 20))
    for pair in plans:
        stock = next(runs)
        assert stock.outputs_vary, stock.failure
        for planned in pair:
            require_same_outputs(stock, run := next(runs))
            assert run.head == planned.head <= planned.stock_head == stock.head
            assert tflite.check_model(planned.data, kernels=planned.kernels).peak == run.head
    return plans


def test_random_graphs_give_the_same_outputs_in_the_predicted_head():
    plans = plan_and_run([random_graph(seed) for seed in range(30)])
    techniques = {technique for pair in plans for planned in pair for technique in planned.savings}
    assert techniques == {"placement", "in-place reuse", "partial overlap", "reordering"}


@pytest.mark.parametrize("make", HARD_CASES)
def test_hard_cases_give_the_same_outputs_in_the_predicted_head(make):
    plan_and_run([make()])


def test_a_poor_method_still_gives_no_more_than_stock():
    def side_by_side(problem):
        return np.cumsum(problem.size) - problem.size

    models = [EXAMPLE, *(random_graph(seed) for seed in range(3))]
    plans = plan_and_run(models, lambda problem: solve(problem, method=side_by_side))
    assert plans[0][0].head == plans[0][0].stock_head
    assert plans[0][0].plan.engine == "TFLite Micro's greedy"


def operator_order(data):
    return [(op.kind, [tensor.name for tensor in op.outputs]) for op in parse_model(data).operators]


def test_reordering_is_applied_where_it_saves_and_can_be_turned_off():
    moved, kept = tflite.plan_model(EXAMPLE), tflite.plan_model(EXAMPLE, reorder=False)
    assert (moved.reordered, kept.reordered) == (True, False)
    assert kept.head - moved.head == moved.savings["reordering"] > 0
    assert operator_order(kept.data) == operator_order(EXAMPLE) != operator_order(moved.data)
    assert sorted(operator_order(moved.data)) == sorted(operator_order(EXAMPLE))
    assert not tflite.plan_model(moved.data).reordered


def test_the_plan_is_for_the_model_that_comes_with_it():
    planned = tflite.plan_model(EXAMPLE, kernels="reference")
    verify(tflite.read_problem(planned.data, kernels="reference"), planned.plan)
    assert planned.plan.status == "optimal"


def two_branches(between):
    """Finishing one branch before the other would save memory."""
    builder = ModelBuilder()
    source = builder.input((1, 4, 4, 2))
    wide = [builder.convolution(source, 32) for _ in range(2)]
    extra = builder.apply(between, [source])
    builder.output(add(builder, *(builder.convolution(tensor, 2) for tensor in wide)), extra)
    return builder.finish()


@pytest.mark.parametrize(
    ("kind", "moves"), [("SIN", True), ("TFLM_DECODE", False), ("RANDOM_UNIFORM", False)]
)
def test_nothing_crosses_an_operator_with_unknown_effects(kind, moves):
    assert tflite.plan_model(two_branches(kind)).reordered == moves


def test_a_model_that_lists_control_dependencies_keeps_its_order():
    flat = unpack(two_branches("SIN"))
    flat.metadata = [schema.MetadataT(name="model_control_dependencies")]
    assert not tflite.plan_model(pack(flat)).reordered


def test_aliasing_that_saves_nothing_is_not_used():
    builder = ModelBuilder()
    source = builder.input((1, 64))
    small = builder.apply(
        "MEAN", [source, builder.constant([1])], schema.ReducerOptionsT(keepDims=True), (1, 1)
    )
    builder.output(reshape(builder, builder.apply("SIN", [small]), (1,)))
    assert tflite.read_problem(builder.finish(), kernels="reference").in_place
    assert tflite.plan_model(builder.finish(), kernels="reference").kernels == "any"


def test_a_capacity_that_only_the_strongest_technique_meets():
    def within(capacity):
        return lambda problem: solve(problem.replace(pools=[replace(problem.pools[0], capacity=capacity)]))

    head = tflite.plan_model(EXAMPLE).head
    planned = tflite.plan_model(EXAMPLE, solve=within(head))
    assert planned.savings == tflite.plan_model(EXAMPLE).savings
    with pytest.raises(Infeasible):
        tflite.plan_model(EXAMPLE, solve=within(head - 16))


def test_techniques_that_cannot_win_are_not_searched():
    searched = []
    planned = tflite.plan_model(
        EXAMPLE, kernels="reference", reuse_io=True, solve=lambda p: searched.append(p) or solve(p)
    )
    assert len(searched) == 1 < len(planned.savings)
    assert sum(planned.savings.values()) == planned.stock_head - planned.head


def test_the_problem_keeps_names_and_order_and_leaves_out_constants():
    builder = ModelBuilder()
    source = builder.input((5,))
    builder.output(reshape(builder, add(builder, source, builder.constant([1] * 5, "float32")), (5, 1)))
    problem = tflite.read_problem(builder.finish())
    spans = {buffer.name: range(buffer.start, buffer.stop) for buffer in problem.buffers}
    assert {buffer.name: buffer.size for buffer in problem.buffers} == {"t0": 32, "t2": 32, "t4": 32}
    assert spans["t0"][-1] == spans["t2"][0] < spans["t2"][-1] == spans["t4"][0]
    assert [
        (view.name, view.of) for view in tflite.read_problem(builder.finish(), kernels="reference").views
    ] == [("t4", "t2")]


def test_a_model_with_nothing_to_place():
    builder = ModelBuilder()
    builder.output(builder.constant([1]))
    planned = tflite.plan_model(builder.finish())
    assert planned.head == tflite.check_model(planned.data).peak == 0
