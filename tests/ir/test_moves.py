"""Programs with a backed pool: their uses, their order, and their loads and stores."""

import dataclasses
from collections import Counter
from functools import partial
from random import Random

import pytest
from msgspec.structs import replace

import memplan as mp
from experiments.move_problems import compulsory
from experiments.tiled_programs import attention, matrix_product
from memplan import ir
from memplan.ir.rewriting import rewrite
from tests.cli.running import run
from tests.ir.random_programs import STATEMENTS, valid_programs

SEEDS = range(60)
QUICK = {"solve": partial(mp.solve_moves, effort=0.02), "reorder": partial(ir.passes.reorder, effort=0.02)}

MIXED = """
pool sram capacity=64 backing=dram OPTIONS
pool dram
input x: i32[4]; constant w: i32[4]; constant unused: i32[4]; state count: i32[4]; output y: i32[8]
activation t: i32[4]; activation u: i32[8]; activation big: i32[12]; activation small: i32[4]
view low: i32[4] of u at [0]; view high: i32[4] of u at [4]
function main {
  alloc t
  add out:t in:x in:w
  mix out:low in:t
  swell out:big in:x
  shrink out:small in:big
  for i < 4 { high[i] = t[i] + small[i] }
  dealloc t
  if x[0] > 1 { add out:count in:count in:w }
  mix out:y in:u
}
"""


def test_uses_come_from_the_statements():
    buffers = {b.name: b for b in ir.lower(ir.parse(MIXED.replace("OPTIONS", ""))).buffers}
    assert (buffers["u"].uses, buffers["u"].writes) == ((1, 4, 6), (1, 4))
    assert [(buffers[name].starts_slow, buffers[name].ends_slow) for name in ("w", "count", "y", "t")] == [
        (True, False),
        (True, True),
        (False, True),
        (False, False),
    ]


@pytest.mark.parametrize("options", ["", "direct=true", "direct=true prefetch=1"])
def test_the_program_with_its_moves_computes_the_same(options):
    program = ir.parse(MIXED.replace("OPTIONS", options))
    bundle = ir.plan(program, passes=())
    copies = [each for each in bundle.program.functions[0].body if getattr(each, "opcode", "") == "copy"]
    assert len(copies) == sum(move.kind in ("load", "store") for move in bundle.moves.moves)
    for seed in range(3):
        ir.prove(ir.parse(ir.to_text(bundle.program)), bundle.plan, original=program, seed=seed)


@pytest.mark.parametrize(
    ("body", "is_loaded"),
    [
        ("f out:y in:x", False),
        ("f out:top in:x; f out:rest in:x", False),
        ("if x[0] { f out:y } else { f out:top; for j < 4 { rest[j] = 1 } }", False),
        ("for j < 4 { for i < 2 { y[1 - i, j] = 1 } }", False),
        ("touch out:y; y[0, 0] = 1", False),
        ("f out:top in:x", True),
        ("if x[0] > 1 { f out:y }", True),
        ("if x[0] > 1 { f out:top } else { f out:rest }", True),
        ("f out:y in:x in:flag @predicated", True),
        ("for i < x[0] - 1 { f out:y }", True),
        ("for i < 0 { f out:y }", True),
        ("while in:x @keep { f out:y }", True),
        ("for i < 2 { y[i, 3 * i] = 1 }", True),
        ("f out:top; for j < 4 { if x[j] > 1 { rest[j] = 1 } else { rest[3 - j] = 2 } }", True),
    ],
)
def test_a_store_keeps_the_bytes_of_an_output_that_the_program_leaves_alone(body, is_loaded):
    program = ir.parse(f"""
        pool sram capacity=64 backing=dram; pool dram
        input x: i32[4]; input flag: bool[]; output y: f32[2,4]
        view top: f32[4] of y at [0,0]; view rest: f32[4] of y at [1,0]
        function main {{ {body} }}
    """)
    bundle = ir.plan(program, passes=())
    assert (("load", "y") in [move[1:3] for move in bundle.moves.moves]) == is_loaded
    for value in 0, 3:
        inputs = {"x": [value, 3, 0, 0], "flag": value}
        ir.prove(ir.parse(ir.to_text(bundle.program)), bundle.plan, original=program, inputs=inputs)


def random_program(random):
    fast = mp.Pool(
        "sram", 128, backing="dram", direct=random.random() < 0.3, prefetch=random.choice([0, 0, 1])
    )
    b = ir.Builder(pools=[fast, mp.Pool("dram")])
    known = [b.input("x", "i8[16]"), b.constant("w", "i8[16]")]
    changing = [b.state("s", "i8[16]")]
    for step in range(25):
        sources = random.sample(known + changing[1:], 2)
        if random.random() < 0.25 and (target := random.choice(changing)) not in sources:
            b.op("update", [], sources, inouts=target)
        else:
            changing.append((b.output if step % 4 == 0 else b.tensor)(f"t{step}", "i8[16]"))
            b.op("make", changing[-1], sources)
    return b.build()


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_survive_reordering_and_moves(seed):
    program = random_program(Random(seed))
    bundle = ir.plan(program, **QUICK)
    assert bundle.moves.traffic <= ir.plan(program, solve=QUICK["solve"]).moves.traffic
    ir.prove(bundle.program, bundle.plan, original=program, seed=seed)


def for_a_scratchpad(program, random):
    """Keeps the main function without its effects, in a pool that barely holds the heaviest step."""

    def without_effects(_, statement):
        if isinstance(statement, ir.Instruction) and (statement.effects or not statement.has_results):
            return [replace(statement, effects=False, keep=True)]
        return [statement]

    program = rewrite(program, without_effects)
    fast = mp.Pool("sram", backing="dram", direct=random.random() < 0.3, prefetch=random.choice([0, 0, 1]))
    main = tuple(function for function in program.functions if function.name == "main")
    program = dataclasses.replace(program, functions=main, pools=(fast, mp.Pool("dram")))
    loads = Counter()
    for buffer in ir.lower(program).buffers:
        for step in {use - early for use in buffer.uses or () for early in (0, fast.prefetch)}:
            loads[step] += buffer.size + -buffer.size % buffer.alignment
    capacity = max(loads.values()) // (1 + fast.direct) + 64 * fast.prefetch
    return dataclasses.replace(program, pools=(replace(fast, capacity=capacity), mp.Pool("dram")))


def test_loops_branches_and_views_survive_reordering_and_moves():
    weights, seen = {kind: 1 for kind in STATEMENTS if kind not in ("call", "observe")}, Counter()
    for seed, drawn in valid_programs(SEEDS, weights):
        program = for_a_scratchpad(drawn, Random(seed))
        bundle = ir.plan(
            program,
            None if seed % 2 else (),
            solve=partial(mp.solve_moves, method="greedy"),
            reorder=QUICK["reorder"],
        )
        emitted = ir.parse(ir.to_text(bundle.program))
        for inputs in range(2):
            ir.prove(emitted, bundle.plan, original=program, seed=inputs)
        seen.update({move.kind for move in bundle.moves.moves}, reordered=bundle.is_reordered)
    assert min(seen[key] for key in ("load", "store", "read", "write", "reordered")) >= 3, seen


def test_a_missing_store_is_noticed():
    program = ir.parse(MIXED.replace("OPTIONS", ""))
    bundle = ir.plan(program, passes=())
    text = ir.to_text(bundle.program)
    broken = ir.parse(text.replace("copy out:count in:count.1 move=store", "idle in:count.1 @keep"))
    assert ir.to_text(broken) != text
    with pytest.raises(mp.InvalidPlan):
        ir.prove(broken, bundle.plan, original=program, inputs={"x": [2, 2, 2, 2], "w": [1, 1, 1, 1]})


@pytest.mark.parametrize(("kernel", "shape"), [(matrix_product, (8, 8, 8, 21)), (attention, (8, 12, 13))])
def test_reordering_does_about_as_well_as_blocking_by_hand(kernel, shape):
    def avoidable(program):
        problem = ir.lower(program)
        return QUICK["solve"](problem).traffic - compulsory(problem)

    by_hand = avoidable(kernel(*shape, blocked=True))
    assert avoidable(ir.passes.reorder(kernel(*shape), effort=0.1)) <= 1.1 * by_hand
    assert avoidable(kernel(*shape)) > 2 * by_hand


def test_effects_extents_and_calls_are_refused():
    sized = (
        MIXED.replace("OPTIONS", "")
        .replace("i32[12]", "i32[12] extents=[n]")
        .replace("alloc t", "let n; alloc t", 1)
    )
    with pytest.raises(ir.InvalidProgram, match="'big', which has `extents`"):
        ir.lower(ir.parse(sized))
    program = ir.parse(MIXED.replace("OPTIONS", "").replace("mix out:y in:u", "mix out:y in:u @effects"))
    with pytest.raises(ir.InvalidProgram, match="has effects"):
        ir.lower(program)
    with pytest.raises(ir.InvalidProgram, match="opcode 'copy'"):
        ir.lower(ir.parse(MIXED.replace("OPTIONS", "; opcode copy effects=true")))
    with pytest.raises(ir.InvalidProgram, match="io_in_workspace"):
        ir.lower(matrix_product(1, 1, 1, 3), io_in_workspace=True)
    two = dataclasses.replace(program, functions=(ir.Function("other", ()), *program.functions))
    with pytest.raises(ir.InvalidProgram, match="one function"):
        ir.lower(two)


def test_the_command_emits_a_program_that_its_plan_is_for(tmp_path):
    source, emitted, plan = tmp_path / "in.ir", tmp_path / "out.ir", tmp_path / "plan.json"
    program = matrix_product(3, 3, 2, 20)
    source.write_text(ir.to_text(program))
    result = run("plan", source, "--emit", emitted, "-o", plan, "--capacity", "sram=640", "--effort", 0.02)
    assert (result.status, "Traffic" in result.out, "changed" in result.out) == (0, True, True)
    assert run("check", emitted, plan).status == 0
    ir.prove(ir.read(emitted), mp.read_plan(plan, mp.read(emitted)), original=program)
    assert run("plan", source, "-o", plan).status == run("check", source, plan).status == 0


def test_emit_reorders_any_program_unless_told_not_to(tmp_path):
    source, emitted = tmp_path / "in.ir", tmp_path / "out.ir"
    source.write_text("""
        input x: f32[4]; output y: f32[4]
        activation a: f32[99]; activation b: f32[99]; activation c: f32[4]; activation d: f32[4]
        function main { f out:a in:x; f out:b in:x; g out:c in:a; g out:d in:b; h out:y in:c in:d }
    """)
    for flags, order in ([], "fgfgh"), (["--no-reorder"], "ffggh"):
        assert run("plan", source, "--emit", emitted, *flags).status == 0
        assert "".join(each.opcode for each in ir.read(emitted).functions[0].body) == order
