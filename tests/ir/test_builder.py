"""Slips that Python lets a user of the builder make."""

import numpy as np
import pytest

import memplan as mp
from memplan import ir


def test_a_comparison_that_python_has_already_decided_is_refused():
    b = ir.Builder()
    x = b.input("x", "f32[4]")
    with pytest.raises(mp.InvalidInput, match="Binary"), b.branch(x[0] == 0):
        pass


def test_a_tensor_is_not_taken_for_its_element():
    b = ir.Builder()
    flag, y = b.tensor("flag", "bool[]"), b.output("y", "f32[4]")
    b.op("test", flag)
    with pytest.raises(ir.InvalidProgram, match="The whole of 'flag' cannot be a number"), b.branch(flag):
        b.op("fill", y)


@pytest.mark.parametrize("subscript", [0, slice(0, 4), ir.Variable("i")])
def test_a_part_of_a_tensor_is_no_operand(subscript):
    b = ir.Builder()
    x, y = b.input("x", "f32[8]"), b.output("y", "f32[4]")
    with pytest.raises(ir.InvalidProgram, match=r"A subscript of 'x' cannot be an operand.*view\(\)"):
        b.op("relu", y, x[subscript])


def test_a_view_at_a_loop_index_is_told_to_leave_its_place_open():
    b = ir.Builder()
    x = b.input("x", "i8[16,64]")
    with b.loop("i", 16) as i, pytest.raises(ir.InvalidProgram, match=r'at="\?"'):
        b.view("row", x, "i8[64]", [i, 0])
    assert b.view("row", x, "i8[64]", at="?").offsets is None
    for index in "i", "2 * i + 1", "1.5":
        with pytest.raises(mp.InvalidInput, match=r"Write `at \?`"):
            ir.parse(
                f"input x: i8[16,64]; view row: i8[64] of x at [{index},0]; function main {{ f in:row }}"
            )


# For each method, arguments that are right.
CALLS = {
    "declare": {"value": ir.Tensor("n", ir.TensorType("f32"))},
    "tensor": {"name": "n", "type": "f32[4]", "kind": "state", "alignment": 4, "pools": (), "extents": ()},
    "constant": {"name": "n", "type": "f32[4]", "storage": None},
    "external": {"name": "n", "type": "f32[4]"},
    "parameter": {"name": "n", "type": "f32[4]", "mode": "in"},
    "view": {"name": "n", "source": "x", "type": "f32[2]", "at": [2]},
    "opcode": {"name": "n", "in_place": "any"},
    "add": {"statement": ir.Let("n")},
    "op": {"opcode": "f", "outs": "y", "ins": ["x"], "inouts": (), "scratch": (), "name": "n", "tag": 1}
    | {"attributes": {"k": [1]}, "handovers": [ir.Handover("y", "x")], "regions": [[]]},
    "call": {"function": "g", "outs": (), "ins": (), "inouts": ()},
    "let": {"name": "n", "value": 1},
    "store": {"target": ir.Load("y", (0,)), "value": 1},
    "function": {"name": "n", "target": "dsp"},
    "loop": {"index": "n", "count": 2},
    "carry": {"name": "n", "first": "x", "then": "x"},
    "branch": {"condition": 1},
}


def build_with(method, arguments):
    b = ir.Builder()
    b.input("x", "f32[4]"), b.output("y", "f32[4]")
    with b.function("g"):
        pass
    with b.function("main"), b.loop("i", 2):
        result = getattr(b, method)(**arguments)
        if hasattr(result, "__enter__"):
            with result:
                pass
    ir.verify(b.build())


@pytest.mark.parametrize("method", CALLS)
def test_every_wrong_argument_is_an_invalid_program(method):
    part = ir.Load("x", (slice(0, 4),))
    wrong = [part, [part], [[part]], part + 1, object(), {"k": part}, np.zeros((2, 2)), 1j, [None, 1.5]]
    build_with(method, CALLS[method])
    for key in CALLS[method]:
        for value in wrong:
            with pytest.raises(ir.InvalidProgram):
                build_with(method, CALLS[method] | {key: value})


@pytest.mark.parametrize("method", ["alloc", "dealloc"])
def test_only_a_whole_tensor_is_allocated(method):
    with pytest.raises(ir.InvalidProgram, match="cannot be an operand"):
        getattr(ir.Builder(), method)(ir.Load("x", (0,)))


def test_shapes_and_numbers_may_come_from_numpy():
    b = ir.Builder()
    x, y = b.input("x", ir.TensorType("i32", [2])), b.output("y", ir.TensorType("i32", np.array([2])))
    with b.loop("i", np.int64(2)) as i:
        b.store(y[i], -x[i] * np.int32(3))
    assert ir.run(b.build(), {"x": [1, 2]}).values["y"].tolist() == [-3, -6]
    assert ir.parse(ir.to_text(b.build())) == b.build()


def test_a_pool_may_not_take_the_name_of_a_default_one():
    with pytest.raises(ir.InvalidProgram, match="'io' is taken"):
        ir.lower(ir.Builder(pools=[mp.Pool("io")]).build())
