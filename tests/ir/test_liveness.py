"""Lifetimes through loops, branches, regions and calls. Every plan here is also run."""

import dataclasses
import sys

import pytest

from memplan import ir
from memplan.ir.analysis.accesses import trace
from tests.ir.programs import planned, program, workspace

VALUES = "input x: f32[16]; output y: f32[16]; activation a b c s n: f32[16]"


def test_a_lifetime_runs_from_first_use_to_last():
    assert workspace(program(VALUES, "f out:a in:x; g out:b in:a; h out:c in:b; k out:y in:c")) == 128


def test_an_unused_output_and_scratch_space_live_for_their_step():
    assert workspace(program(VALUES, "f out:a out:b scratch:c; g out:y in:a")) == 192


def test_buffers_allocated_outside_a_loop_and_used_in_it_conflict():
    body = "touch out:a; touch out:b; for i < 4 { a[i] = i; y[i] = a[0]; b[i] = i; y[i + 4] = b[0] }"
    assert workspace(program(VALUES, body)) == 128


def test_buffers_written_afresh_in_each_iteration_need_not_conflict():
    assert workspace(program(VALUES, "for i < 4 { f out:a; print in:a; f out:b; print in:b }")) == 64


def test_a_nest_that_fills_a_buffer_writes_it_afresh():
    body = "for i < 4 { for j < 16 { a[j] = i }; print in:a; for j < 16 { b[j] = j }; print in:b }"
    assert workspace(program(VALUES, body)) == 64


def test_a_value_entering_a_loop_lives_through_all_of_it():
    assert workspace(program(VALUES, "f out:a; for i < 4 { print in:a; f out:b; print in:b }")) == 128


@pytest.mark.parametrize(
    ("before", "writes"),
    [
        pytest.param("f out:a", "if i == 1 { g out:a }", id="rewritten on one path"),
        pytest.param("", "if i == 0 { for j < 16 { a[j] = j } } else { a[0] = 1 }", id="filled on one path"),
        pytest.param("", "f out:low; if i == 0 { g out:high }", id="half rewritten"),
    ],
)
def test_what_an_iteration_does_not_wholly_rewrite_survives_it(before, writes):
    declarations = VALUES + "; view low: f32[8] of a; view high: f32[8] of a at [8]"
    body = f"{before}; for i < 3 {{ {writes}; y[i] = a[8 + x[0]]; f out:b; print in:b }}"
    assert workspace(program(declarations, body)) == 128


def test_a_carried_value_survives_the_loop():
    body = "f out:s; for i < 4 { g out:n in:s; forward out:s in:n; f out:a; f out:b in:a }; print in:s"
    assert workspace(program(VALUES, body)) == 192


def test_a_value_survives_a_loop_that_may_not_run():
    body = "f out:a; f out:b; print in:b; for i < {} {{ g out:a }}; print in:a"
    assert workspace(program(VALUES, body.format("x[0]"))) == 128
    assert workspace(program(VALUES, body.format(1))) == 64


def test_exclusive_branches_share_memory():
    body = "if x[0] { f out:a; g out:y in:a } else { f out:b; g out:y in:b }"
    assert workspace(program(VALUES, body)) == 64


def test_a_value_that_one_arm_reads_is_dead_in_the_other():
    body = "f out:a; if x[0] { f out:b; g out:y in:b } else { g out:y in:a }"
    assert workspace(program(VALUES, body)) == 64


def test_a_function_called_twice_has_two_ranges_and_one_offset():
    twice = program(VALUES + "\nfunction g { f out:s; print in:s }", "call g; f out:a; print in:a; call g")
    assert len(next(buffer for buffer in ir.lower(twice).buffers if buffer.name == "s").gaps) == 1
    assert workspace(twice) == 64


def test_what_is_live_across_a_call_conflicts_with_the_callee():
    assert (
        workspace(program(VALUES + "\nfunction g { f out:s; print in:s }", "f out:a; call g; print in:a"))
        == 128
    )


def test_functions_that_never_run_together_share_memory():
    assert (
        workspace(program(VALUES + "\nfunction other { f out:s; print in:s }", "f out:a; print in:a")) == 64
    )


def test_operands_outlive_regions_and_regions_share_memory():
    body = "f out:a; while out:b in:a { enter out:s; leave in:s } { enter out:n; leave in:n }; g out:y in:b"
    assert workspace(program(VALUES, body)) == 192


def test_a_predicated_write_keeps_the_earlier_contents_alive():
    body = "f out:a; f out:b; print in:b; g out:a in:x {}; print in:a"
    assert workspace(program(VALUES, body.format("@predicated"))) == 128
    assert workspace(program(VALUES, body.format(""))) == 64


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("f out:a; g out:b in:a @handover=[b,a]; print in:b", 64),
        ("f out:a; g out:b in:a @handover=[b,a,16]; print in:b", 80),
        ("f out:a; g out:b in:a @handover=[b,a]; print in:b in:a", 128),
        ("f out:a; g out:b in:a @handover=[b,a]; print in:b in:v", 128),
        ("f out:a; g out:b in:a in:v @handover=[b,a]; print in:b", 128),
        ("f out:a; for i < 2 { g out:b in:a @handover=[b,a] }", 128),
        ("f out:a; if x[0] { g out:b in:a @handover=[b,a] }; print in:a", 128),
    ],
)
def test_a_hand_over_applies_only_where_the_input_really_dies(body, size):
    assert workspace(program(VALUES + "; view v: f32[4] of a at [4]", body)) == size


def test_the_builder_carries_values_and_computes_what_numpy_does():
    b = ir.Builder()
    x, y, zero = b.input("x", "i32[8]"), b.output("y", "i32[]"), b.tensor("zero", "i32[]")
    b.store(zero[()], 0)
    with b.loop("k", 8) as k:
        following = b.tensor("next", "i32[]")
        total = b.carry("total", zero, following)
        with b.branch(x[k] > 2):
            b.store(following[()], total[()] + 2 * x[k])
        with b.otherwise():
            b.store(following[()], total[()] - 1)
    b.op("copy", y, total)
    bundle = planned(b.build(), None)
    assert ir.run(bundle.program, {"x": range(8)}, bundle.plan).values["y"] == 2 * (3 + 4 + 5 + 6 + 7) - 3


def test_the_tensors_of_a_parallel_loop_never_share_memory():
    # One worker may be writing b[15] while another has yet to read a[15].
    loop = "for i < 16 { a[i] = x[i]; y[i] = a[i]; b[15 - i] = x[i]; y[i] = y[i] + b[15 - i] }"
    assert workspace(program(VALUES, loop)) == 64
    assert workspace(program(VALUES, f"parallel {loop}")) == 128


def test_workers_share_a_declared_buffer_only_at_their_own_address():
    values = "input x: f32[16]; output y: f32[16]; activation a b: f32[16] in B"
    loop = "parallel for i < 16 {{ a[i] = x[i]; y[i] = a[i]; b[{0}] = x[i]; y[i] = y[i] + b[{0}] }}"
    assert workspace(program(values, loop.format("i"))) == 64
    with pytest.raises(ir.InvalidProgram, match="workers would overwrite"):
        program(values, loop.format("15 - i"))


def test_analyses_are_freed_with_their_program():
    # Their parts are hidden from the cycle collector, so a cycle left among them would leak for good.
    analysed = program(
        VALUES, "f out:a; for i < 4 { let v = a[i]; if v > 0 { y[i] = v } else { print in:a } }"
    )
    statements = [site.statement for site in trace(analysed)["main"].sites]
    copy = dataclasses.replace(analysed)
    before = [sys.getrefcount(statement) for statement in statements]
    ir.lower(copy)
    assert [sys.getrefcount(statement) for statement in statements] > before
    del copy
    assert [sys.getrefcount(statement) for statement in statements] == before
