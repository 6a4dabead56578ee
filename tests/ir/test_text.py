"""Both text forms: what they mean, how people save them, and what bad text gets."""

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import memplan as mp
from memplan import ir
from memplan.ir import limits
from tests.ir.programs import glow
from tests.ir.random_programs import valid_programs

NATIVE = """\
alignment 32
pool sram capacity=4096 targets=[cpu] reserved=[[0,32]]
opcode mish in_place=any
constant w: i8[4,8] quantisation="[S:0.5 O:0]"
input x: f32[4,8]
output y: f32[4,8]
activation é: f32[4,8] alignment=64 lift=false
activation t: f32[4,8] in B[d1%4,_]
activation u: f32[4,2] in B
view v: f32[8] of é at [1,0]

function main target=cpu {
  first = conv out:é in:x in:w pads=[1,-1] mode=same scale=0.5 @handover=[é,x,16] @keep @tag=3
  for i < 4 {
    let n = (x[i, 0] - 1) * -2
    if n >= 0 {
      y[i, 0] = v[i] - (n - 1)
    } else {
      y[i, 0] = 1e-05
    }
  }
}
"""

GLOW = """\
function main
declare {
  %y = WeightVar float<2 x 8> mutable // size: 64 // Users: @out 3
  %p = WeightVar bool<> const // size: 1 // Users: @in 3

  ; size = 65 bytes
}

code {
  0 %t = allocactivation  { Ty: float<4 x 8>} // size: 128 // Users: @out 4, @in 2, @out 1
  1 %fill = splat @out %t { Value: 0.000000e+00}
  2 %v = tensorview @in %t { Ty: float<2 x 8>, Offsets: [2, 0]} // Users: @in 3
  3 %r = relu [ pred: p ] @out %y, @in %v, @in %p
  4 %free = deallocactivation @out %t // size: 128
}
"""


def test_our_text_prints_as_it_was_written():
    assert ir.to_text(ir.parse(NATIVE)) == NATIVE


def test_a_glow_dump_gives_views_predicates_and_glow_s_alignment():
    program = ir.parse(GLOW)
    assert program.windows["v"][:3] == ("t", 64, 128)
    assert program.functions[0].body[2].predicated
    assert ir.plan(program, ()).plan.pool_sizes == {"constants": 64, "io": 64, "workspace": 128}
    assert ir.parse(ir.to_text(program)) == program


@pytest.mark.parametrize(
    ("type", "size"),
    [
        *(
            (f"{name}<3>", 3)
            for name in ("i8", "ui8", "uindex8", "bool", "ui8fused", "ui4fused", "ui4fusedfp16")
        ),
        *((f"{name}<3>", 6) for name in ("float16", "bfloat16", "i16")),
        *((f"{name}<3>", 12) for name in ("float", "i32", "index32")),
        *((f"{name}<3>", 24) for name in ("float64", "i64", "index64", "index")),
        ("i8[S:0.5 O:-128][0.000,127.500]<4 x 15>", 60),
        ("float<>", 4),
        ("float<3 x 0>", 0),
        ("float<2:8 x 5>", 64),
        ("float<2 x 3:8 x 5>", 192),
    ],
)
def test_glow_types_have_glow_s_sizes(type, size):
    program = ir.parse(
        glow([f"w {type} const"], f"t = allocactivation {{ Ty: {type}}}", "d = deallocactivation @out %t")
    )
    assert [tensor.type.nbytes for tensor in program.tensors.values()] == [size, size]
    assert ir.parse(ir.to_text(program)) == program


def test_a_stated_size_wins():
    assert ir.parse(glow(["w float<3> const // size: 16"])).tensors["w"].type.nbytes == 16


def test_a_view_whose_offsets_were_cut_keeps_its_origin_and_gets_no_address():
    view = "v = tensorview @in %w { Ty: float<2>, Offsets: [0, 0, 0, 0, ...]}"
    bundle = ir.plan(ir.parse(glow(["w float<1 x 1 x 1 x 1 x 4> const"], view, "p = debugprint @in %v")))
    assert (bundle.symbols["v"].origin, bundle.symbols["v"].pool, bundle.symbols["v"].offset) == (
        "w",
        "constants",
        None,
    )
    assert ir.parse(ir.to_text(bundle.program)) == bundle.program


def test_glow_s_insertions_become_views():
    dump = glow(
        ["y float<2 x 16> mutable"],
        "a = allocactivation { Ty: float<1 x 16>}",
        "f = make @out %a",
        "t = touch @out %y",
        "i = inserttensor @inout %y, @in %a { Offsets: [1, 0], Count: 1, Axis: 0}",
        "d = deallocactivation @out %a",
    )
    assert ir.plan(ir.parse(dump)).plan["a"] == ("io", 64)


@pytest.mark.parametrize("text", [NATIVE, GLOW], ids=["ours", "glow"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: "\n\n" + text.replace("\n", "  \n\n"),
        lambda text: text.replace("  ", "\t"),
        lambda text: text.replace("  ", "\u00a0 "),
        lambda text: text.replace(" = ", "  =  "),
    ],
    ids=["crlf", "cr", "mark", "no last newline", "blank lines", "tabs", "no-break spaces", "lined up"],
)
def test_a_file_as_people_save_it_reads_the_same(text, save, tmp_path):
    (tmp_path / "p.ir").write_bytes(save(text).encode())
    assert ir.read(tmp_path / "p.ir") == ir.parse(text)


def test_our_text_as_people_type_it_reads_the_same():
    typed = NATIVE.replace("4096", "0x1000").replace(" in:x", ", in: x").replace("f32[4,8]", "f32[ 4, 8 ]")
    typed = "# A title\n" + typed.replace("} else", "}\nelse").replace("@tag=3", "@tag=3  # a comment")
    assert ir.parse(typed) == ir.parse(NATIVE)


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (NATIVE, "for i < 4", "for i in 4", "line 14: did not expect 'in 4 {' at column 9"),
        (NATIVE, "x: f32[4,8]", "x: f32[4,8.5]", "line 5: .*is not a type"),
        (NATIVE, "x: f32", "x: float", "line 5: Input 'x' has a bad type"),
        (NATIVE, "capacity=4096", "capacity=4,096", "line 2: did not expect ',096"),
        (NATIVE, "capacity=4096", "capacity=0.5", "line 2: 'capacity' has a bad value"),
        (NATIVE, "capacity=4096", "capacity=-1", "line 2: The capacity of pool 'sram' is -1"),
        (NATIVE, "lift=false", "lifts=false", "line 7: 'lifts' is unknown"),
        (NATIVE, "@keep", "@kep", "line 13: 'kep' is unknown"),
        (NATIVE, "x,16]", "x,16,1]", "line 13: '@handover' has a bad value"),
        (NATIVE, "in:w", "in:ww", "line 13: In function 'main', instruction 'first' .* uses 'ww'"),
        (NATIVE, "  }\n}\n", "  }\n", "line 21: the text ends too early"),
        (NATIVE, NATIVE, "", "line 1: there is no function"),
        (GLOW, "splat @out", "splat out", "line 11: did not expect 'out %t"),
        (GLOW, "@in %v", "@in %vv", "line 13: 'vv' is used before it is defined"),
        (GLOW, "Ty: float<4", "Ty: real<4", "line 10: 'real<4 x 8>' is not a type"),
        (GLOW, "[2, 0]", "[3, 0]", "line 12: View 'v' ends at byte 160"),
        (GLOW, "splat @out %t", "splat @out %p", "line 11: .* writes 'p'"),
        (GLOW, "function main", "Here is the dump:", "line 1: did not expect 'Here is"),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_names_its_line(text, old, new, message):
    with pytest.raises(mp.InvalidInput, match=f"^model.ir, {message}"):
        ir.parse(text.replace(old, new), "model.ir")


ODD = [
    "*/",
    "$x$",
    "[red]",
    "<b>",
    "a\nb",
    "=1+1",
    "for",
    "register",
    "true",
    "in",
    "a b",
    '"',
    "\\",
    "1",
    "#",
    "declare {}",
]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(ODD) | st.text(min_size=1), min_size=6, max_size=6, unique=True))
def test_any_name_reads_back_unchanged(names):
    tensor, view, label, word, buffer, stored = names
    b = ir.Builder(pools=[mp.Pool(word, targets=(word,))])
    b.opcode(word, effects=True)
    with b.function(word, target=word):
        t = b.tensor(tensor, "f32[4]", pools=(word,))
        v = b.view(view, t, "f32[4]")
        b.op(word, t, name=label, attributes={word: word})
        b.op(tensor, b.tensor(stored, "f32[4]", storage=ir.Storage(ir.Space.MEMORY, buffer)), v)
        with b.loop(word, 4) as index:
            b.store(t[index], b.let(label, v[index]))
    assert ir.parse(ir.to_text(b.build())) == b.build()


def doubling_calls(levels):
    calls = "".join(f"function f{n + 1} {{ call f{n}; call f{n} }}\n" for n in range(levels))
    return "function f0 { print }\n" + calls


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("function main {" + "if 1 {" * 5000 + "}" * 5001, "limit of 64 nested"),
        (
            "function f0 { }\n" + "".join(f"function f{n + 1} {{ call f{n} }}\n" for n in range(2000)),
            "limit of 64",
        ),
        ("function main { let a = " + "1 + " * 20_000 + "1 }", "past 200 levels"),
        (
            "input x: f32[1]; function main { let a = " + "x[" * 5000 + "0" + "]" * 5000 + " }",
            "past 200 levels",
        ),
        ("function main { f a=" + "[" * 5000 + "]" * 5000 + " }", "bad value"),
        (doubling_calls(40), "limit of 5,000,000 steps"),
        ("input x: f32[" + "2," * 5000 + "2]; function main { }", "limit of 64"),
        ("input x: f32[999999999999,999999999999]; function main { }", r"limit of 2\^56"),
        ("function main { let a = " + "9" * 5000 + " }", "too long"),
    ],
    ids=["blocks", "calls", "sum", "subscripts", "list", "expansion", "rank", "bytes", "digits"],
)
def test_text_past_a_limit_is_refused(text, message):
    with pytest.raises(mp.InvalidInput, match=message):
        ir.parse(text)


def test_a_program_at_the_limits_goes_through_everything():
    deep = "x[" * (limits.MAX_EXPRESSION_DEPTH - 1) + "0" + "]" * (limits.MAX_EXPRESSION_DEPTH - 1)
    loops = "".join(f"for i{n} < 1 {{" for n in range(limits.MAX_NESTING))
    body = f"{loops} let v = 1; t[0] = {deep}; y[0] = t[0] + v {'}' * limits.MAX_NESTING}"
    program = ir.parse(f"input x: i8[4]; output y: i8[1]; activation t: i8[4]; function main {{ {body} }}")
    bundle = ir.plan(ir.parse(ir.to_text(program)))
    ir.prove(bundle.program, bundle.plan, original=program)
    assert bundle.plan.pool_sizes["workspace"] == 0


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.ir").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(mp.InvalidInput, match="the limit is"):
        mp.read(tmp_path / "big.ir")


def mutated(text, chooser):
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(chooser.choice([1, 1, 2])):
        at = chooser.randrange(len(tokens))
        alike = [
            token
            for token in tokens
            if (token.isdigit(), token[:1].isalpha()) == (tokens[at].isdigit(), tokens[at][:1].isalpha())
        ]
        strange = ["", "0", "-1", "0.5", "1e999", "9" * 18, '""', "\0", "\n", "[]", "none", tokens[at] * 2]
        tokens[at] = chooser.choice(alike if chooser.random() < 0.6 else strange)
    return "".join(tokens)


def check_mutants(seeds):
    samples = [NATIVE, GLOW] * 3 + [ir.to_text(program) for _, program in valid_programs(range(12))]
    planned = 0
    for seed in seeds:
        chooser = random.Random(seed)
        try:
            program = ir.parse(mutated(chooser.choice(samples), chooser))
            bundle = ir.plan(program, solve=lambda problem: mp.solve(problem, "greedy"))
        except (mp.InvalidInput, mp.Infeasible, mp.Undecided):
            continue
        assert ir.parse(ir.to_text(bundle.program)) == bundle.program
        planned += 1
    return planned


def test_mutated_text_gives_a_plan_or_invalid_input():
    assert 50 < check_mutants(range(800)) < 700
