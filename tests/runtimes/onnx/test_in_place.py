"""Plans for in-place kernels, run on onnxruntime's kernels inside the arena."""

import random
from functools import partial

import numpy as np
import onnx
import pytest

import memplan as mp
from experiments.onnx_arena import run_in_arena
from memplan.runtimes.onnx import kernels, plan_model, read_plan, read_problem
from memplan.solver.model.plan import Plan
from tests.runtimes.onnx.models import model

greedy = partial(mp.solve, method="greedy")


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def shared_pairs(text, **options):
    problem = read_problem(model(text), kernels="in-place", **options)
    return {rule.names() for rule in (*problem.in_place, *problem.views)}


def test_every_operator_in_the_table_exists():
    standard = {schema.name for schema in onnx.defs.get_all_schemas()}
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    assert kernels.OVERWRITES.keys() <= standard | {schema.name for schema in get_all_operator_schema()}


@pytest.mark.parametrize(
    ("nodes", "pairs"),
    [
        ("y = Add(row, x)", {("y", "x")}),
        ("y = Sum(row, row, x)", set()),
        ("y = Cast <to = 11> (x)", set()),
        ("y = Cast <to = 3> (x)", {("y", "x")}),
        ("y = LayerNormalization <axis = 0> (x, x)", set()),
        ("y = Transpose(x)", set()),
        ("t = Relu(x)  y = MatMul(t, x)", set()),
        ("y = Slice(x, one, three)", {("y", "x")}),
        ("y = Slice(x, one, three, one)", set()),
        ("y, t = Split <num_outputs = 2> (x)", {("y", "x"), ("t", "x")}),
        ("y, t = Split <axis = 1, num_outputs = 2> (x)", set()),
        ("t = Transpose(x)  u = Transpose(t)  y = Concat <axis = 0> (t, u)", {("t", "y"), ("u", "y")}),
        ("t = Transpose(x)  u = Transpose(x)  y = Concat <axis = 1> (t, u)", set()),
    ],
)
def test_only_what_is_safe_is_shared(nodes, pairs):
    head = "g (float[4, 4] x, float[4] row) => (float[4] row) <int64[1] one = {1}, int64[1] three = {3}>"
    assert shared_pairs(f"{head} {{ {nodes} }}", keep=["y"]) == pairs


def test_an_operand_that_is_broadcast_at_some_size_is_not_overwritten():
    text = "g (float[a] x, float[8] z) => (float[8] y) { y = Add(x, z) }"
    assert shared_pairs(text, dims={"a": 8}) == {("y", "x"), ("y", "z")}
    assert shared_pairs(text, dims={"a": range(1, 9)}) == {("y", "z")}


@pytest.mark.parametrize(
    "node",
    [
        "com.microsoft.FastGelu(x)",
        "com.microsoft.FastGelu(x, row)",
        "com.microsoft.QuickGelu(x)",
        "com.microsoft.Gelu(x)",
        'Gelu <approximate = "tanh"> (x)',
        "com.microsoft.BiasGelu(x, row)",
        "SimplifiedLayerNormalization(x, row)",
        "com.microsoft.SkipLayerNormalization(x, z, row)",
        "com.microsoft.SkipSimplifiedLayerNormalization(z, x, row)",
    ],
)
def test_the_operators_of_onnxruntime_are_right_on_its_kernels(node):
    head = "g (float[1, 8, 32] x, float[1, 8, 32] z, float[32] row) => (float[] y)"
    proto = model(f"{head} {{ y = {node} }}", opset=20)
    proto.opset_import.add(domain="com.microsoft", version=1)
    planned = plan_model(proto, kernels="in-place", keep=["z"])
    feeds = {"x": normal(1, 8, 32), "z": normal(1, 8, 32) ** 2, "row": normal(32)}
    assert not run_in_arena(proto, planned.plan, feeds).wrong


def test_an_unsafe_overwrite_is_caught_by_the_run():
    proto = model("g (float[64, 64] x) => (float[64, 64] y) { y = Transpose(x) }")
    problem, feeds = read_problem(proto), {"x": normal(64, 64)}
    assert not run_in_arena(proto, mp.solve(problem), feeds).wrong
    assert "y" in run_in_arena(proto, Plan.from_offsets(problem, [0, 0]), feeds).wrong


def random_model(rng):
    """Return a model over matrices of four columns, whose rows are fixed or follow `n`, and their names."""
    rows = {"x": (1, 0), "fixed": (0, 4)}  # A multiple of n, and a constant.
    lines = []
    for index in range(rng.randint(4, 12)):
        a, b, out = rng.choice(list(rows)[-3:]), rng.choice(list(rows)), f"t{index}"
        twin = rng.choice([name for name in rows if rows[name] == rows[a]])
        choices = [
            (f"{out} = {rng.choice(['Relu', 'Softmax', 'Neg', 'Identity'])}({a})", rows[a]),
            (f"{out} = Sub({twin}, {a})", rows[a]),
            (f"{out} = MatMul({a}, fixed)", rows[a]),
            (
                f"{out}s = Shape({twin})  {out}f = Flatten <axis = 0> ({a})  {out} = Reshape({out}f, {out}s)",
                rows[a],
            ),
            (f"{out} = Concat <axis = 0> ({a}, {b})", (rows[a][0] + rows[b][0], rows[a][1] + rows[b][1])),
            (f"{out} = Concat <axis = 0> (stored, {a})", (rows[a][0], rows[a][1] + 1)),
            (f"{out} = Slice({a}, minus, far)", (0, 1)),
        ]
        if rows[a][1] > 1:
            choices.append((f"{out} = Slice({a}, one, far)", (rows[a][0], rows[a][1] - 1)))
        if rows[a][0] % 2 == rows[a][1] % 2 == 0:
            choices.append(
                (f"{out}h, {out} = Split <num_outputs = 2> ({a})", (rows[a][0] // 2, rows[a][1] // 2))
            )
        line, rows[out] = rng.choice(choices)
        lines.append(line)
    results = ", ".join(f"float[?, 4] {name}" for name in dict.fromkeys([out, rng.choice(list(rows)[2:])]))
    constants = (
        "int64[1] one = {1}, int64[1] minus = {-1}, int64[1] far = {9999}, float[1, 4] stored = {1, 2, 3, 4}"
    )
    return model(
        f"g (float[n, 4] x, float[4, 4] fixed) => ({results}) <{constants}> {{ {' '.join(lines)} }}"
    ), rows


@pytest.mark.parametrize("seed", range(40))
def test_a_random_plan_runs_and_is_accepted_at_every_size(seed, tmp_path):
    rng = random.Random(seed)
    proto, names = random_model(rng)
    sizes = rng.choice([range(1, 5), range(2, 3)])
    kept = tuple(rng.sample(list(names), rng.randint(0, 1)))
    options = {"kernels": "in-place", "keep": kept, "external": rng.sample(list(names), rng.randint(0, 1))}
    if rng.random() < 0.5:
        try:
            tie = {proto.graph.output[0].name: rng.choice(["x", "fixed"])}
            read_problem(proto, dims={"n": sizes}, tie=tie, **options)
            options["tie"] = tie
        except mp.InvalidInput as refusal:
            assert "cannot lie on" in str(refusal)  # noqa: PT017
    planned = plan_model(proto, dims={"n": sizes}, solve=greedy, alignment=rng.choice([16, 64]), **options)
    mp.write(planned.plan, tmp_path / "plan.json")
    for output, source in options.get("tie", {}).items():
        assert output not in planned.plan or planned.plan[output] == planned.plan[source]
    for n in sizes:
        assert not run_in_arena(
            planned.model, planned.plan, {"x": normal(n, 4), "fixed": normal(4, 4)}, kept
        ).wrong
        plan = read_plan(planned.model, tmp_path / "plan.json", dims={"n": n}, **options)
        mp.verify(plan.problem, plan)
