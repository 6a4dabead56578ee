"""Passes keep each tensor's alignment and pools, and an effect sees the state that it saw before."""

import dataclasses
import random
from collections import Counter
from functools import partial

import pytest
from msgspec.structs import replace

import memplan as mp
from memplan import ir
from memplan.ir import passes
from memplan.ir.passes.reorder import reorder
from tests.ir.crowded_programs import crowded_programs, inputs_of
from tests.ir.programs import code, planned, program, refused
from tests.ir.random_programs import valid_programs
from tests.ir.test_random_programs import MANY_SEEDS, SEEDS, prove_unshared

VIEW_PASSES = (passes.concatenations_to_views, passes.slices_to_views, passes.share_in_place)


class TestAlignment:
    JOINED = "input x: f32[3]; output y: f32[19]; activation a: f32[3]; activation c: f32[19]\n"
    JOIN = "p out:a in:x; simd out:b in:x; concat out:c in:a in:b axis=0; q out:y in:c"

    @pytest.mark.parametrize("chosen", [None, VIEW_PASSES])
    @pytest.mark.parametrize(
        "body", [JOIN, "p out:c in:x; extracttensor out:b in:c offsets=[3]; simd out:y in:b"]
    )
    def test_a_part_keeps_the_alignment_of_the_program(self, body, chosen):
        bundle = planned(program(f"alignment 64; activation b: f32[16]; {self.JOINED}", body), chosen)
        assert bundle.plan["b"].offset % 64 == 0

    def test_a_part_that_asks_for_less_still_moves(self):
        original = program(f"alignment 64; activation b: f32[16] alignment=4; {self.JOINED}", self.JOIN)
        bundle = planned(original, VIEW_PASSES)
        assert bundle.plan["b"].offset == bundle.plan["c"].offset + 12

    def test_a_part_keeps_the_alignment_of_its_pool(self):
        original = program(
            f"alignment 4; pool p alignment=64; activation b: f32[16]; {self.JOINED}", self.JOIN
        )
        assert planned(original, VIEW_PASSES).plan["b"].offset % 64 == 0

    def test_of_two_tensors_the_one_with_the_larger_alignment_is_the_host(self):
        declarations = "activation a: f32[4] alignment=4; activation b: f32[4]"
        bundle = planned(program(declarations, "f out:a; relu out:b in:a; print in:b"), None)
        assert bundle.symbols["a"].origin == "b"

    @pytest.mark.parametrize(("start", "origin"), [(4, "p"), (1, "t")])
    def test_a_parameter_is_only_as_aligned_as_what_is_passed(self, start, origin):
        declarations = f"""output y: f32[8]; view v: f32[4] of y at [{start}]; activation t: f32[4]
            parameter p q: f32[4]
            function inner out:p {{ f out:t; relu out:p in:t }}
            function outer out:q {{ call inner out:q }}"""
        bundle = planned(program(declarations, "f out:y; call outer out:v"), VIEW_PASSES)
        assert bundle.program.windows["t"].origin == origin

    @pytest.mark.parametrize(("option", "fault"), [("alignment=64", "alignment"), ("pools=[spm]", "pools")])
    def test_declared_storage_may_not_drop_it(self, option, fault):
        refused(fault, f"pool spm; output y: f32[4]; activation t: f32[4] in y {option}", "f out:t")


class TestPools:
    DEVICE = "pool spm capacity=6000; pool dram; input x: i8[4096]; output y: i8[4096]\n"
    BODY = "dma out:t in:x; relu out:u in:t; dma out:y in:u"

    def test_tensors_that_name_the_same_pools_share_in_place(self):
        bundle = planned(program(self.DEVICE + "activation t u: i8[4096] pools=[spm]", self.BODY), None)
        assert (bundle.plan.pool_sizes["spm"], bundle.plan.pool_sizes["dram"]) == (4096, 0)

    def test_tensors_that_name_other_pools_stay_apart(self):
        tensors = "activation t: i8[4096] pools=[spm]; activation u: i8[4096] pools=[dram]"
        plan = planned(program(self.DEVICE + tensors, self.BODY), None).plan
        assert (plan["t"].pool, plan["u"].pool) == ("spm", "dram")

    def test_a_default_pass_never_overfills_a_pool(self):
        tensors = "activation t v: i8[4096] pools=[spm]; activation u: i8[4096]"
        body = "dma out:t in:x; relu out:u in:t; dma out:v in:x; g out:y in:u in:v"
        assert planned(program(self.DEVICE + tensors, body), None).plan["u"].pool == "dram"


def with_random_placement(original, chooser):
    pools = [mp.Pool("near", alignment=chooser.choice([1, 1, 32])), mp.Pool("far")]
    values = dict(original.values)
    for tensor in original.of_kind(ir.Kind.ACTIVATION) + original.of_kind(ir.Kind.OUTPUT):
        values[tensor.name] = replace(
            tensor,
            alignment=chooser.choice([None] * 4 + [4, 24, 64]),
            pools=chooser.choice([(), (), ("near",), ("near",), ("far",), ("near", "far")]),
        )
    return dataclasses.replace(original, values=values, alignment=chooser.choice([8, 32]), pools=tuple(pools))


def test_random_programs_keep_every_alignment_and_pool():
    moved = Counter()
    kinds = dict.fromkeys(["in_place", "view", "extract", "insert", "concat", "call"], 1)
    for seed, plain in [*crowded_programs(SEEDS), *valid_programs(SEEDS[::2], kinds)]:
        chooser = random.Random(seed)
        original = with_random_placement(plain, chooser)
        bundle = ir.plan(original, chooser.sample(VIEW_PASSES, 3), solve=partial(mp.solve, method="greedy"))
        strides = {pool.name: pool.alignment for pool in original.pools}
        for name, tensor in original.tensors.items():
            if name in bundle.plan:
                pool, offset = bundle.plan[name]
                assert offset % (tensor.alignment or original.alignment) == 0, (seed, name)
                assert offset % strides.get(pool, 1) == 0, (seed, name)
                assert pool in (tensor.pools or [pool]), (seed, name)
                moved[bool(tensor.pools)] += name not in bundle.program.tensors
    assert min(moved[True], moved[False]) >= 10, moved


class TestEffects:
    VALUES = "input x: i32[4]; output y: i32[4]; activation t u: i32[4]; %s s: i32[4]\n"

    @pytest.mark.parametrize("kind", ["state", "output", "external"])
    @pytest.mark.parametrize("effect", ["checkpoint @effects", "print in:x", "call save", "if x[0] { send }"])
    @pytest.mark.parametrize(
        "body",
        [
            pytest.param("op out:t in:x; {}; copy out:s in:t", id="copy"),
            pytest.param("op out:t in:x; {}; relu out:s in:t", id="in place"),
            pytest.param("op out:t in:x; {}; concat out:s in:t", id="concatenation"),
            pytest.param("f out:s; {}; g out:s", id="overwritten afterwards"),
            pytest.param("for i < 2 {{ f out:s; {} }}; g out:s", id="overwritten after a loop"),
            pytest.param("f out:s; relu out:t in:s; h out:y in:t; {}; g out:s", id="used as scratch"),
            pytest.param("f out:s; copy out:t in:s; {}; h out:y in:t", id="read through a copy"),
            pytest.param("f out:s; let v = s[0]; {}; y[0] = v", id="read through a let"),
        ],
    )
    def test_no_use_of_a_visible_tensor_crosses_an_effect(self, body, effect, kind):
        declarations = self.VALUES % kind + "function save { checkpoint @effects }" * (effect == "call save")
        original = program(declarations, body.format(effect))
        bundle = planned(original, None, io_in_workspace=True)
        assert code(bundle.program) == code(original)
        assert not any(symbol.origin == "s" for name, symbol in bundle.symbols.items() if name != "s")

    def test_nor_does_a_write_through_a_parameter(self):
        callee = "parameter p: i32[4]; function f out:p { op out:t; checkpoint @effects; copy out:p in:t }"
        original = program(self.VALUES % "state" + callee, "call f out:s")
        assert code(planned(original, None).program) == code(original)

    def test_a_write_still_moves_between_two_effects(self):
        original = program(self.VALUES % "state", "send; op out:t in:x; copy out:s in:t; send")
        assert planned(original, None).symbols["t"].origin == "s"

    @pytest.mark.parametrize("kind", ["state", "output"])
    def test_reordering_leaves_the_write_after_the_effect(self, kind):
        declarations = self.VALUES % kind + "activation a b: i32[64]"
        original = program(declarations, "f out:a; print in:a; g out:b; send in:b; h out:s in:a; k out:y")
        text = code(reorder(original))
        assert text.index("send") < text.index("out:s")

    def test_a_proof_refutes_a_write_that_crossed_an_effect(self):
        original = program(self.VALUES % "state", "checkpoint @effects; op out:s in:x")
        wrong = program(self.VALUES % "state", "op out:s in:x; checkpoint @effects")
        with pytest.raises(mp.InvalidPlan, match="another 's' at 'checkpoint'"):
            ir.prove(wrong, ir.plan(wrong, ()).plan, original=original)

    def test_a_transfer_keeps_what_its_wait_names(self):
        declarations = (
            "input x: i8[4096]; output y z: i8[4096]; activation a c: i8[4096]; activation tok: i32[]"
        )
        body = """conv out:a in:x; dma_start out:tok out:y in:a @effects; conv out:c in:x
            dma_wait in:tok in:a inout:y @effects; dma out:z in:c"""
        plan = planned(program(declarations, body), None).plan
        assert abs(plan["a"].offset - plan["c"].offset) >= 4096


def with_checkpoints(original, chooser):
    """The program with one activation turned into state, and effects without operands here and there."""
    name = chooser.choice(["m", "n", "p", "big"])
    values = original.values | {name: replace(original.values[name], kind=ir.Kind.STATE)}
    lines = ir.to_text(dataclasses.replace(original, values=values)).splitlines()
    return ir.parse(
        "\n".join(
            f"{line}\ncheckpoint @effects" if line.startswith(" ") and chooser.random() < 0.25 else line
            for line in lines
        )
    )


def test_effects_in_random_programs_see_the_same_state_and_outputs():
    changes = Counter()
    for seed, plain in crowded_programs(MANY_SEEDS[::3]):
        original = with_checkpoints(plain, random.Random(seed))
        for each in (*passes.DEFAULT_PASSES, reorder):
            if (changed := each(original)).functions != original.functions:
                prove_unshared(changed, original)
                changes[each] += 1
        if seed % 4 == 0:
            bundle = ir.plan(original, io_in_workspace=True, solve=partial(mp.solve, method="greedy"))
            ir.prove(bundle.program, bundle.plan, original=original, inputs=inputs_of(seed))
    assert all(changes[each] >= 5 for each in (*VIEW_PASSES, passes.remove_dead_code, reorder)), changes
