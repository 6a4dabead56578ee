import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from memplan.runtimes.onnx import plan_model, read_problem
from memplan.solver.model.plan import Plan
from memplan.solver.solve import solve
from tests.runtimes.onnx import models
from tests.runtimes.onnx.arena import Run, corrupted_tensors
from tests.runtimes.onnx.models import model

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
# The most bytes live at once, without aliasing, at alignment 16.
BOUNDS = {
    "bvlc_alexnet": 2_239_488,
    "densenet121": 8_429_568,
    "inception_v1": 6_422_528,
    "inception_v2": 6_422_528,
    "resnet50": 9_633_792,
    "shufflenet": 3_110_912,
    "squeezenet": 6_308_352,
    "vgg19": 25_690_112,
    "zfnet512": 9_124_608,
}


def feeds_for(proto, flag=True):
    rng = np.random.default_rng(0)
    stored = {tensor.name for tensor in proto.graph.initializer}
    return {
        info.name: np.array(flag)
        if info.name == "flag"
        else rng.normal(size=[d.dim_value or 1 for d in info.type.tensor_type.shape.dim]).astype(np.float32)
        for info in proto.graph.input
        if info.name not in stored
    }


@pytest.mark.parametrize("name", BOUNDS)
def test_light_models_are_placed_optimally(name):
    plan = solve(read_problem(LIGHT / f"light_{name}.onnx"))
    assert (plan.status, plan.pool_sizes["workspace"]) == ("optimal", BOUNDS[name])


def test_a_real_model_runs_in_its_arena_and_not_in_a_broken_one():
    planned = plan_model(LIGHT / "light_squeezenet.onnx")
    feeds = feeds_for(planned.model)
    assert not corrupted_tensors(planned.model, feeds, planned.plan)
    broken = Plan.from_offsets(planned.plan.problem, planned.plan.offsets // 32 * 16, planned.plan.pool_index)
    assert corrupted_tensors(planned.model, feeds, broken)


@pytest.mark.parametrize("reorder_nodes", [False, True])
@pytest.mark.parametrize("name", ["BRANCHES", "LOOP", "SCAN", "FUNCTIONS"])
@pytest.mark.parametrize("kernels", ["any", "in-place"])
def test_control_flow_runs_in_one_arena(name, reorder_nodes, kernels):
    original = model(getattr(models, name))
    planned = plan_model(original, reorder_nodes=reorder_nodes, kernels=kernels)
    assert planned.plan.status == "optimal"
    assert planned.plan.peak < planned.plan.problem.size.sum()
    placed = set()
    for flag in True, False:
        feeds = feeds_for(original, flag)
        assert not corrupted_tensors(planned.model, feeds, planned.plan, kernels)
        run = Run(planned.model, feeds, planned.plan, kernels)
        for found, expected in zip(run.outputs, ReferenceEvaluator(original).run(None, feeds), strict=True):
            np.testing.assert_array_equal(found, expected)
        placed |= run.placed
    assert placed == set(planned.plan)


@pytest.mark.parametrize(
    ("name", "victim", "intruder"),
    [("BRANCHES", "early", "v"), ("LOOP", "step", "seen"), ("LOOP", "deep", "moved"), ("SCAN", "gain", "t")],
)
def test_overwriting_a_tensor_that_only_a_body_reads_is_caught(name, victim, intruder):
    proto = model(getattr(models, name))
    problem = read_problem(proto)
    offsets = np.arange(len(problem)) * 1024
    assert not corrupted_tensors(proto, feeds_for(proto), Plan.from_offsets(problem, offsets))
    offsets[problem.rows[intruder]] = offsets[problem.rows[victim]]
    assert victim in corrupted_tensors(proto, feeds_for(proto), Plan.from_offsets(problem, offsets))


def random_nodes(rng, visible, fresh, depth):
    """Statements over float[8] tensors that swell, shrink, branch and loop; and their last result."""
    lines, visible = [], list(visible)
    for _ in range(rng.randint(2, 6)):
        a, b, out = rng.choice(visible), rng.choice(visible), next(fresh)
        kind = rng.choice(["add", "swell", "swell", *["if", "loop"] * (depth < 2)])
        if kind == "add":
            lines.append(f"{out} = Sub({a}, {b})")
        elif kind == "swell":
            lines.append(f"{out}w = Concat <axis = 0> ({', '.join([a, b] * rng.randint(1, 4))})")
            lines.append(f"{out}s = Sin({out}w)  {out} = Slice({out}s, from, to)")
        elif kind == "if":
            (yes, p), (no, q) = (random_nodes(rng, visible, fresh, depth + 1) for _ in range(2))
            lines.append(
                f"{out} = If(flag) <then_branch = t () => (float[8] {p}) {{ {yes} }}, "
                f"else_branch = e () => (float[8] {q}) {{ {no} }}>"
            )
        else:
            body, last = random_nodes(rng, [*visible, f"{out}c"], fresh, depth + 1)
            lines.append(
                f"{out} = Loop(trips, go, {a}) <body = b (int64 {out}i, bool {out}g, float[8] {out}c) => "
                f"(bool {out}h, float[8] {last}) {{ {body} {out}h = Identity({out}g) }}>"
            )
        visible.append(out)
    return "\n".join(lines), visible[-1]


@pytest.mark.parametrize("kernels", ["any", "in-place"])
def test_random_nested_models_run_in_one_arena_after_reordering(kernels):
    reordered = 0
    for seed in range(25):
        nodes, last = random_nodes(random.Random(seed), ["x"], (f"v{i}" for i in range(9999)), depth=0)
        constants = "int64 trips = {2}, bool go = {1}, int64[1] from = {3}, int64[1] to = {11}"
        original = model(f"g (float[8] x, bool flag) => (float[8] {last}) <{constants}> {{ {nodes} }}")
        planned = plan_model(original, kernels=kernels, solve=lambda problem: solve(problem, method="greedy"))
        onnx.checker.check_model(planned.model)
        reordered += planned.reordered
        for flag in True, False:
            feeds = feeds_for(original, flag)
            assert not corrupted_tensors(planned.model, feeds, planned.plan, kernels), seed
            found = Run(planned.model, feeds, planned.plan, kernels).outputs
            np.testing.assert_array_equal(found, ReferenceEvaluator(original).run(None, feeds))
    assert reordered >= 5
