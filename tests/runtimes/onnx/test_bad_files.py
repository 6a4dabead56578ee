import random
import subprocess
import sys

import onnx
import pytest

from memplan.runtimes.onnx import plan_model, read_problem
from memplan.solver.model.errors import InvalidInput
from memplan.solver.solve import solve
from memplan.solver.verifier.checks import verify
from tests.runtimes.onnx import models
from tests.runtimes.onnx.models import model, sizes


@pytest.mark.parametrize("content", [b"", b"id,lower,upper,size\n", b"\x1c\0\0\0TFL3" + bytes(64)])
def test_a_foreign_file_is_refused(content, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InvalidInput, match=r"m\.onnx: this is not an ONNX model"):
        read_problem(tmp_path / "m.onnx")


def test_a_truncated_file_is_refused(tmp_path):
    content = model(models.LOOP).SerializeToString()
    for length in range(0, len(content) - 40, 7):
        (tmp_path / "m.onnx").write_bytes(content[:length])
        with pytest.raises(InvalidInput, match="cut short"):
            read_problem(tmp_path / "m.onnx")


@pytest.mark.parametrize("name", ["FORK", "BRANCHES", "LOOP", "SCAN", "FUNCTIONS"])
def test_a_mutated_file_gives_a_valid_plan_or_a_refusal(name, tmp_path):
    original = model(getattr(models, name).replace("batch", "1")).SerializeToString()
    rng, path, outcomes = random.Random(name), tmp_path / "m.onnx", set()
    for _ in range(400):
        content = bytearray(original)
        for _ in range(rng.choice([1, 1, 2])):
            content[rng.randrange(len(content))] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
        path.write_bytes(content)
        try:
            plan = plan_model(path, solve=lambda problem: solve(problem, method="greedy")).plan
        except InvalidInput:
            outcomes.add("refused")
        else:
            verify(plan.problem, plan)
            outcomes.add("planned")
    assert outcomes == {"planned", "refused"}


def function_chain(callees):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = [f"{header} F{i} (a) => (c) {{ b = {f}(a)  c = {f}(b) }}" for i, f in enumerate(callees)]
    return model("g (float[2] x) => (float[2] y) { y = local.F0(x) }" + "\n".join(functions))


def test_functions_are_counted_before_they_are_inlined():
    with pytest.raises(InvalidInput, match=r"1,099,511,627,776 nodes.* the limit is 500,000"):
        read_problem(function_chain([*(f"local.F{i}" for i in range(1, 40)), "Neg"]))
    with pytest.raises(InvalidInput, match="calls itself"):
        read_problem(function_chain(["local.F1", "local.F0"]))


def test_huge_constants_are_never_computed():
    text = """g (float[1] x) => (float[] y) <int64[2] shape = {1000000, 1000000}> {
        weights = ConstantOfShape(shape)
        y = Add(x, weights)
    }"""
    assert sizes(read_problem(model(text)))["y"] == 4 * 10**12


@pytest.mark.parametrize("node", ["ConstantOfShape(shape)", "Expand(x, shape)", "Reshape(x, shape)"])
def test_a_huge_rank_is_refused(node):
    with pytest.raises(InvalidInput, match="'y'"):
        read_problem(model(f"g (float[1] x, int64[4000000000] shape) => (float[] y) {{ y = {node} }}"))


def nested(depth):
    proto = model("g (bool flag) => (bool y) { y = Not(flag) }")
    graph = proto.graph
    for _ in range(depth):
        graph.ClearField("node")
        node = graph.node.add(op_type="If", input=["flag"], output=["y"])
        for branch in "else_branch", "then_branch":
            graph = node.attribute.add(name=branch, type=onnx.AttributeProto.GRAPH).g
            graph.output.add(name="y")
            graph.node.add(op_type="Not", input=["flag"], output=["y"])
    return proto


def test_nesting_is_planned_up_to_its_limit(tmp_path):
    (tmp_path / "m.onnx").write_bytes(nested(30).SerializeToString())
    assert len(plan_model(tmp_path / "m.onnx").plan.problem) == 62
    (tmp_path / "m.onnx").write_bytes(nested(40).SerializeToString())
    with pytest.raises(InvalidInput, match="nest more than 30 deep"):
        read_problem(tmp_path / "m.onnx")


@pytest.mark.parametrize("extra", ["onnx", "executorch"])
def test_a_missing_extra_gives_the_install_command(extra):
    code = f"import sys; sys.modules[{extra!r}] = None; import memplan.runtimes.{extra}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.strip().endswith(f'pip install ".[{extra}]"')
