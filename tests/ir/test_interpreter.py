"""The interpreter computes real results, and refutes wrong plans."""

import numpy as np
import pytest

import memplan as mp
from memplan import ir
from tests.ir.programs import planned, program

LAYER = "constant w: f32[3,3]; input x: f32[2,3]; output y: f32[2,3]; activation a b: f32[2,3]"


def test_a_run_inside_the_plan_gives_what_numpy_gives():
    bundle = ir.plan(program(LAYER, "matmul out:a in:x in:w; relu out:b in:a; add out:y in:b in:x"))
    x, w = np.float32([[1, -2, 3], [0, 5, -6]]), np.arange(9, dtype=np.float32).reshape(3, 3) - 4
    result = ir.run(bundle.program, {"x": x, "w": w}, bundle.plan).values["y"]
    assert np.array_equal(result, np.maximum(x @ w, 0) + x)


def test_callers_supply_their_own_kernels():
    def scale(results, inputs, attributes):
        results[0][...] = inputs[0] * attributes["by"]

    run = ir.run(program(LAYER, "scale out:y in:x by=3"), {"x": 2}, kernels={"scale": scale})
    assert (run.values["y"] == 6).all()


def at(problem, **offsets):
    return mp.Plan.from_offsets(problem, [offsets.get(b.name, b.offset or 0) for b in problem.buffers])


def test_a_live_tensor_that_is_overwritten_is_named():
    original = program(LAYER, "f out:a; f out:b; print in:b; last = print in:a")
    with pytest.raises(
        mp.InvalidPlan, match=r"'last' .* reads bytes of 'a' that have died or been overwritten"
    ):
        ir.prove(original, at(ir.lower(original), a=16, b=0))


def test_an_output_on_its_input_is_refuted_unless_handed_over_far_enough():
    original = program(LAYER, "f out:a; g out:b in:a @handover=[b,a,16]; print in:b")
    ir.prove(original, at(ir.lower(original), a=16, b=0))
    with pytest.raises(mp.InvalidPlan, match="writes 'b' over 'a'"):
        ir.prove(original, at(ir.lower(original), a=0, b=0))


@pytest.mark.parametrize(
    ("wrong", "message"), [("g out:y in:x; print in:x", "another 'y'"), ("f out:y in:x", "other effects")]
)
def test_a_program_that_differs_from_its_original_is_refuted(wrong, message):
    bundle = ir.plan(program(LAYER, wrong), ())
    with pytest.raises(mp.InvalidPlan, match=message):
        ir.prove(bundle.program, bundle.plan, original=program(LAYER, "f out:y in:x; print in:x"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("print in:w", "reads 'w'. Give its value"),
        ("y[x[0, 0], 0] = 1", r"uses 'y' at \[7.0, 0\]"),
        ("a[0, 0] = 1; a[1, 2] = 1; y[0, 0] = a[x[0, 0] - 7, x[0, 0] - 6]", "never written"),
        ("y[0, 0] = 1 // 0", "fails"),
        ("matmul out:y in:x in:x", "does not suit its kernel"),
    ],
)
def test_a_fault_of_the_program_is_not_blamed_on_the_plan(body, message):
    with pytest.raises(ir.InvalidProgram, match=message):
        ir.run(program(LAYER, body), {"x": 7})


@pytest.mark.parametrize("element", ["i4", "u2", "i24", "c128"])
@pytest.mark.parametrize(
    "body",
    [
        "concat out:t in:x in:x axis=1",
        "f out:t; inserttensor inout:t in:x offsets=[0,3]",
        "f out:t; extracttensor out:u in:t offsets=[0,1]; print in:u",
        "add out:t in:x in:x",
        "matmul out:t in:x in:x",
    ],
)
def test_types_that_numpy_lacks_can_be_proved(element, body):
    declarations = f"input x: {element}[3,3]; activation u: {element}[3,3]; activation t: {element}[3,6]"
    planned(program(declarations, f"{body}; print in:t"), None)


def test_packed_elements_are_concatenated_low_bits_first():
    joined = program("input a: i4[3]; input b: i4[1]; output y: i4[4]", "concat out:y in:a in:b")
    assert ir.run(joined, {"a": [0x21, 0x03], "b": [0x04]}).values["y"].tolist() == [0x21, 0x43]


def test_padded_rows_are_concatenated_without_their_padding():
    joined = program("input a: u8[2,1] strides=[2,1]; output y: u8[2,2]", "concat out:y in:a in:a axis=1")
    assert ir.run(joined, {"a": [1, 9, 2, 9]}).values["y"].tolist() == [[1, 1], [2, 2]]
