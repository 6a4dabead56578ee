"""The options of the command, each on a small model that once went wrong."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import memplan as mp
from experiments.onnx_arena import run_in_arena
from memplan.runtimes.onnx import plan_model
from tests.cli.running import run
from tests.runtimes.onnx.models import model, saved, sizes

PAD_TO_MAX = """g (float[seq, 16] x) => (float[64, 16] y) <int64[2] full = {64, 0}, int64[2] sg = {-1, 1}> {
    s = Shape(x)  n = Mul(s, sg)  r = Add(n, full)  fill = ConstantOfShape(r)
    m = ReduceMean <keepdims = 0> (x)  f = Add(fill, m)  y = Concat <axis = 0> (x, f)
}"""
BOUND_THROUGH_CONV = """g (float[1] d, float[1, 1, 3] w) => (float[1, 1, n] y)
    <float z = {0}, float one = {1}, int64[2] ax = {0, 1}> {
    s = Squeeze(d)  r = Range(z, s, one)  u = Unsqueeze(r, ax)
    a = Conv <pads = [1, 1]> (u, w)  b = Conv <pads = [1, 1]> (a, w)  y = Add(a, b)
}"""
RELU_RESHAPE = """g (float[1, 1000] x) => (float[10, 100] y) <int64[2] s = {10, 100}> {
    a = Relu(x)  y = Reshape(a, s)
}"""
KV_CACHE = """g (float[1, 2, 256, 16] past, float[1, 2, 1, 16] k, int64[1] pos)
    => (float[1, 2, 256, 16] present) {
    present = TensorScatter(past, k, pos)
}"""
IO_OUTSIDE = """g (float[1, 1, 64, 64] frame) => (float[1, 1, 1, 1] y) {
    p = MaxPool <kernel_shape = [8, 8], strides = [8, 8]> (frame)  y = GlobalAveragePool(p)
}"""
# The first cache has one head, so a new row goes at its end. In the second, the next head has to move.
DECODER = """g (float[1, 1, n, 4] past_0, float[1, 2, n, 4] past_1, float[1, 1, 1, 4] a, float[1, 2, 1, 4] b)
    => (float[1, 1, ?, 4] present_0, float[1, 2, ?, 4] present_1) {
    present_0 = Concat <axis = 2> (past_0, a)
    present_1 = Concat <axis = 2> (past_1, b)
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(proto, *options):
    """Plan and check with the same options, and return the plan's file and the summary."""
    saved(model(proto, 24) if isinstance(proto, str) else proto, "m.onnx")
    result = run("plan", "m.onnx", "-o", "plan.json", *options)
    assert result.status == 0, result.err
    assert run("check", "m.onnx", "plan.json", *options).status == 0
    return json.loads(Path("plan.json").read_text()), " ".join(result.out.split())


def test_dequantised_weights_have_a_pool_or_run_in_the_workspace():
    proto = model(
        """g (float[1, 256] x) => (float[1, 256] y) <float s = {0.1}> {
        w = DequantizeLinear(q, s)  y = MatMul(x, w)
    }"""
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((256, 256), np.int8), "q"))
    assert planned(proto, "--no-fold")[0]["pools"] == {"workspace": 264_192}
    plan, summary = planned(proto)
    assert plan["pools"] == {"constants": 262_144, "workspace": 2_048}
    assert "constants 262,144" in summary
    assert run("plan", "m.onnx", "--header", "m.h").status == 0
    assert "#define M_w_POOL M_CONSTANTS_ID" in Path("m.h").read_text()

    # The first release left constants out of its plans.
    del plan["buffers"]["w"]
    old = {"version": 1, "status": "optimal", "peak": 2048, "lower_bound": 2048, "pools": {"workspace": 2048}}
    Path("old.json").write_text(json.dumps(old | {"buffers": plan["buffers"]}))
    assert run("check", "m.onnx", "old.json").status == 0


def test_one_plan_is_accepted_at_every_size_of_its_range():
    plan, summary = planned(PAD_TO_MAX, "--dim", "seq=1..64")
    assert plan["peak"] <= 12_224
    assert "seq from 1 to 64" in summary
    assert not any(run("check", "m.onnx", "plan.json", "--dim", f"seq={n}").status for n in range(1, 65))
    assert "seq = 64 ONLY" in planned(PAD_TO_MAX, "--dim", "seq=64")[1]
    assert run("check", "m.onnx", "plan.json", "--dim", "seq=1").status == 1


def test_a_range_plan_is_accepted_where_only_one_branch_runs():
    text = """g (float[n] x) => (float[?] y) <int64 two = {2}> {
        count = Size(x)  is_short = Less(count, two)
        y = If(is_short) <then_branch = a () => (float[?] t) { three = Neg(two)  t = Neg(x) },
            else_branch = b () => (float[?] t) { t = Concat <axis = 0> (x, x) }>
    }"""
    planned(text, "--dim", "n=1..4")
    assert not any(run("check", "m.onnx", "plan.json", "--dim", f"n={n}").status for n in range(1, 5))
    assert run("check", "m.onnx", "plan.json", "--dim", "n=40").status == 1


@pytest.mark.parametrize("text", ["seq=5..1", "seq=1..", "seq=..4", "seq=1..2..3", "seq=1...4"])
def test_a_malformed_range_is_refused(text):
    assert run("plan", saved(model(PAD_TO_MAX), "m.onnx"), "--dim", text).status == 2


def test_a_bound_passes_through_convolutions():
    assert "r[0] up to 100" in planned(BOUND_THROUGH_CONV, "--dim", "r[0]=100")[1]
    assert {sizes(mp.read("m.onnx", dims={"r[0]": 100}))[name] for name in "ruaby"} == {400}


def test_unsorted_nodes_are_sorted_under_emit():
    saved(model("g (float[4] x) => (float[4] y) { y = Relu(a)  a = Relu(x) }"), "m.onnx")
    assert "--emit sorts them" in " ".join(run("plan", "m.onnx").err.split())
    assert run("plan", "m.onnx", "--emit", "out.onnx", "-o", "plan.json").status == 0
    onnx.checker.check_model("out.onnx")
    assert run("check", "out.onnx", "plan.json").status == 0
    with pytest.raises(mp.InvalidInput, match="depends on its own result"):
        plan_model(model("g (float[4] x) => (float[4] y) { y = Relu(a)  a = Add(x, y) }"))


def test_in_place_kernels_halve_a_relu_and_a_reshape():
    plan, summary = planned(RELU_RESHAPE)
    assert plan["peak"] == 8_000
    assert "in-place would save 4,000" in summary
    assert planned(RELU_RESHAPE, "--kernels", "in-place")[0]["peak"] == 4_000
    assert run("check", "m.onnx", "plan.json").status == 1
    assert planned(RELU_RESHAPE, "--kernels", "in-place", "--keep", "x")[0]["peak"] == 8_000
    assert run("plan", "m.onnx", "--kernels", "reference").status == 2


def test_a_cache_is_updated_where_it_lies():
    assert planned(KV_CACHE)[0]["peak"] == 65_680
    assert run("check", "m.onnx", "plan.json", "--tie", "present=past").status == 1
    plan, _ = planned(KV_CACHE, "--tie", "present=past")
    assert (plan["peak"], plan["buffers"]["present"]) == (32_912, plan["buffers"]["past"])
    rng, tied = np.random.default_rng(0), plan_model("m.onnx", tie={"present": "past"})
    feeds = {"past": rng.random((1, 2, 256, 16), np.float32), "k": rng.random((1, 2, 1, 16), np.float32)}
    assert run_in_arena(tied.model, tied.plan, feeds | {"pos": np.array([3])})[:2] == ([], 1)


def test_a_pattern_ties_what_it_can_and_names_the_operator_elsewhere():
    plan, summary = planned(DECODER, "--dim", "n=0..7", "--tie", "present_*=past_*")
    assert plan["buffers"]["present_0"] == plan["buffers"]["past_0"]
    assert "'past_1', because the Concat node that computes 'present_1' moves" in summary
    assert run("plan", "m.onnx", "--dim", "n=7", "--tie", "present_1=past_1").status == 2
    with pytest.warns(UserWarning, match="'present_1' cannot lie on"):
        result = plan_model("m.onnx", dims={"n": range(8)}, tie={"present_*": "past_*"})
    shapes = {"past_0": (1, 1, 5, 4), "past_1": (1, 2, 5, 4), "a": (1, 1, 1, 4), "b": (1, 2, 1, 4)}
    feeds = {name: np.random.default_rng(0).random(shape, np.float32) for name, shape in shapes.items()}
    assert run_in_arena(result.model, result.plan, feeds)[:2] == ([], 1)


@pytest.mark.parametrize(
    ("nodes", "options", "reason"),
    [
        ("y = Transpose(x)", {}, "Transpose node that computes 'y' cannot write over"),
        ("y = Relu(x)", {}, "only with --kernels in-place"),
        ("t = Neg(x)  y = Relu(t)  z = Abs(x)", {}, "Abs node that computes 'z' reads the input after"),
        ("t = Neg(x)  y = Relu(t)", {"keep": ["x"]}, "must stay intact"),
    ],
)
def test_a_tie_that_cannot_be_says_why(nodes, options, reason):
    with pytest.raises(mp.InvalidInput, match=reason):
        plan_model(model(f"g (float[4, 4] x) => (float[4, 4] y) {{ {nodes} }}"), tie={"y": "x"}, **options)


def test_external_tensors_take_no_room():
    plan, _ = planned(IO_OUTSIDE, "--external", "frame", "--external", "y")
    assert (plan["peak"], list(plan["buffers"])) == (256, ["p"])


def test_buffers_are_grouped_by_scope_and_steps_named_by_node():
    proto = model(IO_OUTSIDE)
    proto.graph.node[0].name = "/stem/pool/MaxPool"
    problem = plan_model(proto).plan.problem
    found = {b.name: (b.group, problem.step_names.get(b.start)) for b in problem.buffers if b.name != "frame"}
    assert found == {"p": ("stem/pool", "0 MaxPool"), "y": ("GlobalAveragePool", "1 GlobalAveragePool")}
