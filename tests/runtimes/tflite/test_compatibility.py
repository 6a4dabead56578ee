"""Firmware that works with the stock model works with the planned one."""

import itertools
import re

import numpy as np
import pytest

from memplan.runtimes import tflite
from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.flatbuffer import pack, schema, unpack
from memplan.runtimes.tflite.file.model import parse_model
from memplan.runtimes.tflite.file.offline_plan import read_offsets, write_model
from memplan.runtimes.tflite.host.execution import require_same_outputs, run_models
from memplan.solver.model.errors import InvalidInput, InvalidPlan
from tests.cli.running import run
from tests.runtimes.tflite import graphs

EXAMPLE = tflite.example_model()
PROFILES = "any", "reference"
ARENA = 1 << 20


@pytest.fixture
def fault(shared):
    return lambda name: shared / "cases" / "faults" / f"{name}.tflite"


@pytest.fixture
def load():
    runtime = pytest.importorskip("tflite_micro").runtime
    return lambda data, **options: runtime.Interpreter.from_bytes(data, arena_size=ARENA, **options)


def noise(interpreter, index, seed=0):
    shape = interpreter.get_input_details(index)["shape"]
    return np.random.default_rng([seed, index]).uniform(-1, 1, shape).astype(np.float32)


def observations(interpreter, data):
    """What firmware could rely on, found by running a model with two float inputs."""
    outputs = range(len(parse_model(data).subgraphs[0].outputs))

    def infer(*inputs):
        for index in inputs:
            interpreter.set_input(noise(interpreter, index), index)
        interpreter.invoke()
        return [interpreter.get_output(index).tobytes() for index in outputs]

    facts = set()
    for index in 0, 1:
        infer(0, 1)  # Resource variables settle once they have seen the same inputs often enough.
        expected = [infer(0, 1) for _ in range(14)][-1]
        interpreter.set_input(noise(interpreter, index, seed=1), index)
        facts |= {
            f"setting input {index} spares output {at}"
            for at in outputs
            if interpreter.get_output(at).tobytes() == expected[at]
        }
        infer(0, 1)
        # An output that is a copy of the input may happen to restore it, after it has been overwritten.
        if infer(1 - index) == expected and noise(interpreter, index).tobytes() not in expected:
            facts.add(f"input {index} need not be set again")
    return facts


def test_what_firmware_observes_with_stock_stays_true_unless_it_is_given_up(load):
    lost, saved = set(), 0
    for seed, kernels in itertools.product(range(25), PROFILES):
        data = graphs.random_graph(seed)
        stock = observations(load(data), data)
        kept, free = (tflite.plan_model(data, kernels=kernels, reuse_io=reuse) for reuse in (False, True))
        assert stock <= observations(load(kept.data), data), (seed, kernels)
        assert kept.io_cost == max(0, kept.head - free.head)
        lost |= {fact.split()[0] for fact in stock - observations(load(free.data), data)}
        saved += kept.head < kept.stock_head
    assert lost == {"setting", "input"}
    assert saved > 20


@pytest.mark.parametrize("kernels", PROFILES)
def test_outputs_can_be_fed_back_in_turn(fault, load, kernels):
    def three_steps(data):
        interpreter = load(data)
        for index in 0, 1:
            interpreter.set_input(noise(interpreter, index), index)
        for _ in range(3):
            interpreter.invoke()
            for index in 0, 1:
                interpreter.set_input(interpreter.get_output(index), index)
        interpreter.invoke()
        return [interpreter.get_output(index).tolist() for index in (0, 1)]

    data = fault("outputs_fed_back").read_bytes()
    assert three_steps(tflite.plan_model(data, kernels=kernels).data) == three_steps(data)


def test_the_summary_gives_the_cost_and_reuse_io_gives_it_up(tmp_path):
    builder = ModelBuilder()
    builder.output(builder.apply("SIN", [builder.input((64,))]))
    (model := tmp_path / "model.tflite").write_bytes(builder.finish())
    command = "plan", model, "-o", (output := tmp_path / "planned.tflite"), "--kernels", "reference"
    summary = " ".join(run(*command).out.split())
    assert "--reuse-io: keeping" in summary
    assert "costs 256 bytes" in summary
    assert "the model is unchanged" in summary
    assert output.read_bytes() == model.read_bytes()
    assert "none: TFLite Micro lays" in run("check", output).out
    assert "unchanged" not in run(*command, "--reuse-io").out
    assert tflite.check_model(output, kernels="reference").peak == 256
    assert run("plan", model, "-o", tmp_path / "plan.json", "--reuse-io").status == 2


def test_a_plan_that_saves_nothing_is_taken_out():
    builder = ModelBuilder()
    builder.output(builder.apply("SIN", [builder.input((64,))]))
    planned = tflite.plan_model(graphs.all_at_zero(builder.finish()))
    assert (planned.unchanged, unpack(planned.data).metadata) == (False, [])


def test_a_vendors_plan_is_neither_replaced_nor_called_invalid(fault, tmp_path):
    for command in ("plan", "-o", tmp_path / "out.tflite"), ("plan", "-o", tmp_path / "out.json"), ("check",):
        result = run(command[0], fault("vendor_plan"), *command[1:])
        assert (result.status, "XC_no_op" in result.err) == (2, True)
    assert not list(tmp_path.glob("out.*"))


def test_our_own_plan_for_custom_operators_is_checked_but_not_replaced():
    flat = unpack(EXAMPLE)
    flat.operatorCodes[-1] = schema.OperatorCodeT(32, "Mine", builtinCode=schema.BuiltinOperator.CUSTOM)
    planned = tflite.plan_model(pack(flat))
    assert tflite.check_model(planned.data).peak == planned.head < planned.stock_head
    with pytest.raises(InvalidInput, match="'Mine', may rely on"):
        tflite.plan_model(planned.data)


def on_an_older_runtime(data):
    """The file that today's runtime reads as those of 2022 read `data`."""
    flat = unpack(data)
    for entry in (entry for entry in flat.metadata or () if entry.name == b"OfflineMemoryAllocation"):
        words = flat.buffers[entry.buffer].data.view("<i4")
        entries = [words[3 : 3 + len(graph.tensors)] for graph in flat.subgraphs]
        flat.buffers[entry.buffer].data = np.concatenate([words[:3], *entries]).view(np.uint8)
    return pack(flat)


def branch_before_wide_layers():
    """It has a saving to make beside its IF."""
    flat = unpack(graphs.subgraph_called_twice())
    builder = ModelBuilder()
    builder.flat, builder.graph = flat, flat.subgraphs[0]
    source = graphs.reshape(builder, int(builder.graph.outputs[0]), (1, 4, 4, 4))
    wide = [builder.convolution(source, 64) for _ in range(2)]
    builder.graph.outputs = [graphs.add(builder, *(builder.convolution(tensor, 2) for tensor in wide))]
    return builder.finish()


def assert_right_under_both_readings(data):
    pytest.importorskip("tflite_micro")
    plans = [
        tflite.plan_model(data, kernels=kernels, reuse_io=reuse)
        for kernels, reuse in itertools.product(PROFILES, (False, True))
    ]
    stock, *runs = run_models([data, *(on_an_older_runtime(planned.data) for planned in plans)], ARENA)
    for planned, older in zip(plans, runs, strict=True):
        require_same_outputs(stock, older)
        assert older.head == planned.head
    return plans


@pytest.mark.parametrize("make", graphs.HARD_CASES)
def test_subgraphs_are_right_on_older_runtimes(make):
    assert_right_under_both_readings(make())


def test_a_model_with_branches_still_gets_a_plan():
    assert not any(
        planned.unchanged for planned in assert_right_under_both_readings(branch_before_wide_layers())
    )


def test_a_plan_that_only_newer_runtimes_read_right_is_not_written_and_fails_the_check(fault):
    data = fault("if_on_older_runtimes").read_bytes()
    assert assert_right_under_both_readings(data)[0].unchanged
    model = parse_model(data)
    side_by_side = write_model(model, {tensor: 64 * tensor.index for tensor in model.tensors})
    with pytest.raises(InvalidPlan, match="before April 2023"):
        tflite.check_model(side_by_side)


@pytest.mark.parametrize("kernels", PROFILES)
def test_decoded_weights_in_a_memory_of_their_own_stay_out_of_the_head(fault, load, capfd, kernels):
    planned = tflite.plan_model(fault("decode_alternate_memory"), kernels=kernels, reuse_io=True)
    load(planned.data, alt_decompression_memory_size=1 << 17).print_allocations()
    assert re.findall(r"head (\d+)", capfd.readouterr().err) == ["1024"]


def test_decoded_weights_get_no_offset_in_a_plan_that_saves():
    builder = ModelBuilder()
    packed = [builder.constant([1], "uint8") for _ in range(2)]
    builder.operator("TFLM_DECODE", packed, [decoded := builder.tensor((1, 4, 4, 2))])
    source = graphs.add(builder, builder.input((1, 4, 4, 2)), decoded)
    wide = [builder.convolution(source, 32) for _ in range(2)]
    builder.output(graphs.add(builder, *(builder.convolution(tensor, 2) for tensor in wide)))
    planned = tflite.plan_model(builder.finish())
    assert planned.head < planned.stock_head
    assert decoded not in {tensor.index for tensor in read_offsets(parse_model(planned.data))}


@pytest.mark.parametrize("kernels", PROFILES)
@pytest.mark.parametrize("name", ["gather_resized_in_prepare", "reshape_minus_one"])
def test_resized_outputs_give_the_stock_results(fault, name, kernels):
    pytest.importorskip("tflite_micro")
    planned = tflite.plan_model(fault(name), kernels=kernels, reuse_io=True)
    verification = tflite.verify_model(fault(name), planned.data)
    assert (verification.stock.head, verification.planned.head) == (planned.stock_head, planned.head)


POOL = {"strideW": 2, "strideH": 3, "filterWidth": 3, "filterHeight": 2}


@pytest.mark.parametrize(
    ("kind", "operands", "options", "declared"),
    [
        ("GATHER", [(4, 6, 8), [[0, 1, 2]] * 4], schema.GatherOptionsT(axis=-2), (1, 1, 1, 1)),
        ("GATHER", [(4, 6, 8), [[0, 1, 2]] * 4], schema.GatherOptionsT(axis=1, batchDims=-1), (1, 1, 1)),
        ("GATHER_ND", [(4, 6, 8), [[0, 1]] * 5], None, (1, 1)),
        ("EMBEDDING_LOOKUP", [[0, 2, 1], (4, 8)], None, (9, 9)),
        ("SPACE_TO_DEPTH", [(2, 4, 6, 3)], schema.SpaceToDepthOptionsT(2), (1, 1, 1, 1)),
        ("DEPTH_TO_SPACE", [(2, 3, 5, 8)], schema.DepthToSpaceOptionsT(2), (1, 1, 1, 1)),
        ("L2_POOL_2D", [(2, 7, 9, 4)], schema.Pool2DOptionsT(schema.Padding.SAME, **POOL), (1, 1, 1, 1)),
        ("L2_POOL_2D", [(2, 7, 9, 4)], schema.Pool2DOptionsT(schema.Padding.VALID, **POOL), (1, 1, 1, 1)),
        ("BATCH_MATMUL", [(2, 3, 4), (5, 4)], schema.BatchMatMulOptionsT(adjY=True), (1, 1, 30)),
        ("RESHAPE", [(4, 6), [-1, 3]], None, (-1, 3)),
    ],
)
def test_a_resized_output_has_the_shape_that_the_runtime_gives_it(load, kind, operands, options, declared):
    builder = ModelBuilder()
    inputs = [builder.input(each) if isinstance(each, tuple) else builder.constant(each) for each in operands]
    builder.output(output := builder.tensor(declared))
    builder.operator(kind, inputs, [output], options)
    data = builder.finish()
    assert parse_model(data).tensors[output].shape == tuple(load(data).get_output_details(0)["shape"])


def test_an_unknown_option_field_is_not_dropped(fault):
    with pytest.raises(InvalidInput, match="has a field that the installed schema does not know"):
        tflite.plan_model(fault("unknown_option_field"))


class FromANewerSchema:
    def Pack(self, builder):  # noqa: N802
        builder.StartObject(40)
        builder.PrependInt32Slot(39, 7, 0)
        return builder.EndObject()


@pytest.mark.parametrize(
    ("table", "change"),
    [
        ("Buffer", lambda flat, new: flat.buffers.append(new)),
        ("Tensor", lambda flat, new: flat.subgraphs[0].tensors.append(new)),
        (
            "QuantizationParameters",
            lambda flat, new: setattr(flat.subgraphs[0].tensors[0], "quantization", new),
        ),
        ("AddOptions", lambda flat, new: setattr(flat.subgraphs[0].operators[7], "builtinOptions", new)),
    ],
)
def test_an_unknown_field_in_any_table_is_refused_only_if_it_would_be_lost(table, change):
    change(flat := unpack(EXAMPLE), FromANewerSchema())
    with pytest.raises(InvalidInput, match=f"{table} tables has a field"):
        tflite.plan_model(pack(flat))
    assert tflite.plan_model(pack(flat), reorder=False).data == pack(flat)
