"""Plans with a slowdown, through the library and the command."""

import csv
from functools import cache

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import memplan as mp
from memplan.reports.models import of_model
from memplan.runtimes import tflite
from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.editor import with_options
from memplan.runtimes.tflite.file.flatbuffer import pack, schema, unpack
from memplan.runtimes.tflite.file.model import aligned, parse_model
from memplan.runtimes.tflite.file.offline_plan import read_offsets, write_model
from memplan.runtimes.tflite.kernels.instructions import (
    instructions,
    instructions_per_call,
    model_instructions,
)
from memplan.runtimes.tflite.loading import open_with_builds
from memplan.runtimes.tflite.rewrites.split import split
from tests.cli.running import run
from tests.runtimes.tflite.test_stripes import litert_outputs

M4 = {"device": "cortex-m4"}


def bottleneck(dtype="int8", middle=None):
    """The wide tensor between its layers is most of its head."""
    builder = ModelBuilder()
    wide = builder.convolution(builder.input((1, 32, 32, 4), dtype), 32, taps=3)
    wide = middle(builder, wide) if middle else wide
    builder.output(builder.convolution(builder.convolution(wide, 4, taps=3, stride=2), 4))
    return builder.finish()


@cache
def planned():
    flat = unpack(bottleneck())
    ends = [[schema.TensorMapT(name=b"image", tensorIndex=0)], [schema.TensorMapT(b"map", 9)]]
    flat.signatureDefs = [schema.SignatureDefT(*ends, signatureKey=b"serve")]
    flat.metadata = [schema.MetadataT(name=b"licence", buffer=len(flat.buffers))]
    flat.buffers.append(schema.BufferT(data=np.frombuffer(b"ours", np.uint8)))
    return pack(flat), tflite.plan_model(pack(flat), slowdown=0.1, **M4)


@cache
def plain_arena():
    return tflite.plan_model(bottleneck(), **M4).arena


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(bottleneck())
    return path


def test_stripes_nearly_halve_the_arena_and_keep_the_model():
    given, result = planned()
    plain = tflite.plan_model(given, **M4)
    assert plain.changes.runs == ()
    assert len(parse_model(plain.data).operators) == 3
    assert result.arena < 0.55 * plain.arena
    assert result.arena == tflite.predict_arenas(result.data)["cortex-m4"].size
    assert result.changes.runs[0].operators[:2] == (0, 1)
    assert {"GATHER", "CONCATENATION"} <= set(result.changes.new_operators)
    assert result.growth == len(result.data) - len(given)
    assert tflite.check_model(result.data).peak == result.head
    assert tflite.verify_model(given, result.data).tensors >= 1
    assert litert_outputs(result.data, OpResolverType.AUTO) == litert_outputs(given, OpResolverType.AUTO)


def test_the_file_keeps_its_names_and_shares_its_weights():
    given, result = planned()
    before, after = parse_model(given), parse_model(result.data)
    used = {tensor for each in after.operators for tensor in (*each.given_inputs, *each.outputs)}
    assert used == set(after.tensors)
    assert len({each.weights for each in after.operators if each.kind == "CONV_2D"}) == 3
    assert after.metadata("licence") == b"ours"
    runner = Interpreter(model_content=result.data).get_signature_runner("serve")
    assert runner.get_output_details()["map"]["name"] == before.subgraphs[0].outputs[0].name
    assert runner(image=np.zeros((1, 32, 32, 4), np.int8))["map"].shape == (1, 16, 16, 4)


def test_the_same_file_comes_every_time_and_planning_it_again_does_no_harm():
    given, result = planned()
    assert tflite.plan_model(given, slowdown=0.1, **M4).data == result.data
    quick = {"solve": lambda problem: mp.solve(problem, "greedy")}
    again = tflite.plan_model(result.data, slowdown=0.1, **M4, **quick)
    assert again.arena <= result.arena
    assert len(parse_model(again.data).operators) == len(parse_model(result.data).operators)
    portable = tflite.plan_model(result.data, **quick)
    tflite.check_model(portable.data, kernels="any")
    assert portable.arenas["cortex-m4"].size < plain_arena()


def test_a_slice_beside_its_place_is_refused():
    model = parse_model(planned()[1].data)
    offsets = dict(read_offsets(model))
    piece = next(each for each in model.operators if each.kind == "GATHER").outputs[0]
    with pytest.raises(mp.InvalidPlan, match="overlap"):
        tflite.check_model(write_model(model, offsets | {piece: offsets[piece] + 16}), **M4)


def test_a_capacity_gives_the_fastest_that_fits_or_says_what_holds_it_up():
    given, least = planned()
    assert tflite.plan_model(given, slowdown=0.1, capacity=least.stock_arena, **M4).changes.runs == ()
    between = (least.arena + plain_arena()) // 2
    roomy = tflite.plan_model(given, slowdown=0.1, capacity=between, **M4)
    assert roomy.arena <= between
    assert roomy.changes.slowdown < least.changes.slowdown
    assert roomy.changes.runs[0].stripes < least.changes.runs[0].stripes
    with pytest.raises(
        mp.Undecided, match=rf"least arena found .* {least.arena:,} .* at operator [01] CONV_2D"
    ):
        tflite.plan_model(given, slowdown=0.1, capacity=least.arena - 2000, **M4)
    with pytest.raises(mp.Infeasible, match="no rewrite gets below"):
        tflite.plan_model(given, slowdown=0.1, capacity=4096, **M4)
    with pytest.raises(mp.Infeasible, match="Try --slowdown 10%"):
        tflite.plan_model(given, capacity=between, **M4)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_other_types_are_split_without_a_device(dtype):
    result = tflite.plan_model(bottleneck(dtype), slowdown=0.5)
    assert result.kernels == "any"
    assert result.arena < 0.7 * result.stock_arena
    tflite.verify_model(bottleneck(dtype), result.data)


def test_without_a_device_the_scratch_of_the_esp32_s3_does_not_undo_the_saving():
    builder = ModelBuilder()
    wide = builder.convolution(builder.input((1, 32, 32, 4), "int8"), 32, taps=3)
    small = builder.convolution(builder.convolution(wide, 4, taps=3, stride=2), 64, taps=3, stride=4)
    builder.output(builder.convolution(small, 28, taps=3))  # The S3 copies this filter twice.
    result = tflite.plan_model(builder.finish(), slowdown=0.2)
    assert result.arenas["cortex-m4"].size < 0.65 * result.stock_arenas["cortex-m4"].size
    assert all(arena.size <= result.stock_arenas[device].size for device, arena in result.arenas.items())


def test_a_split_model_that_is_planned_again_credits_no_technique_that_it_does_not_use():
    again = tflite.plan_model(planned()[1].data, **M4)
    assert list(again.savings) in (["the plan that it held"], ["its stripes"])


def test_the_trade_off_falls_to_the_least_arena():
    given, least = planned()
    slowdowns, arenas = zip(*tflite.trade_off(given, up_to=0.1, **M4).points, strict=True)
    assert (arenas[0], arenas[-1]) == (plain_arena(), least.arena)
    assert len(arenas) > 3
    assert (list(slowdowns), list(arenas)) == (sorted(slowdowns), sorted(set(arenas), reverse=True))
    with pytest.raises(mp.InvalidInput, match="Drop `capacity`"):
        tflite.trade_off(given, capacity=least.arena)


def test_every_one_of_many_alike_blocks_is_considered():
    builder = ModelBuilder()
    narrow = builder.input((1, 128, 128, 8), "int8")
    for _ in range(30):
        inner = builder.convolution(builder.convolution(narrow, 48, taps=3), 8, taps=3)
        narrow = builder.apply("ADD", [narrow, inner], schema.AddOptionsT())
    builder.output(narrow)
    plain = tflite.plan_model(builder.finish(), **M4)
    assert plain.search.estimate(0.1) < 0.6 * plain.arena


def enlarging(kind, options):
    """As in a U-Net's decoder, the largest tensor comes out of a resize."""
    builder = ModelBuilder()
    small = builder.convolution(builder.input((1, 16, 16, 4), "int8"), 32)
    large = builder.apply(kind, [small, builder.constant([64, 64])], options, (1, 64, 64, 32))
    builder.output(builder.convolution(large, 4, taps=3, stride=2))
    return builder.finish()


def transposed():
    builder = ModelBuilder()
    small, shape = builder.input((1, 24, 24, 4), "int8"), (1, 48, 48, 32)
    (filters, bias), large = builder.weights((32, 2, 2, 4), "int8", 16), builder.tensor(shape, "int8")
    options = schema.TransposeConvOptionsT(strideW=2, strideH=2)
    builder.operator("TRANSPOSE_CONV", [builder.constant(shape), filters, small, bias], [large], options)
    builder.output(builder.convolution(large, 4, taps=3, stride=2))
    return builder.finish()


def one_dimensional():
    """Keras wraps each layer for one dimension in changes of shape."""
    builder = ModelBuilder()
    source = builder.apply(
        "EXPAND_DIMS", [builder.input((1, 2048, 1), "int8"), builder.constant(1)], shape=(1, 1, 2048, 1)
    )
    weights, options = builder.weights((32, 1, 5, 1), "int8", 5), schema.Conv2DOptionsT(strideW=1, strideH=1)
    wide = builder.apply("CONV_2D", [source, *weights], options, (1, 1, 2048, 32))
    for shape in (1, 2048, 32), (1, 2048, 1, 32):
        wide = builder.apply("RESHAPE", [wide, builder.constant(shape)], shape=shape)
    pool = schema.Pool2DOptionsT(schema.Padding.VALID, 1, 8, filterWidth=1, filterHeight=8)
    builder.output(builder.apply("MAX_POOL_2D", [wide], pool, (1, 256, 1, 32)))
    return builder.finish()


def with_half_of_the_channels(builder, wide):
    bounds = map(builder.constant, ([0, 0, 0, 16], [1, 32, 32, 32], [1] * 4))
    return builder.apply("STRIDED_SLICE", [wide, *bounds], schema.StridedSliceOptionsT(), (1, 32, 32, 16))


@pytest.mark.parametrize(
    "data",
    [
        enlarging("RESIZE_NEAREST_NEIGHBOR", schema.ResizeNearestNeighborOptionsT(halfPixelCenters=True)),
        enlarging("RESIZE_BILINEAR", schema.ResizeBilinearOptionsT(halfPixelCenters=True)),
        enlarging("RESIZE_BILINEAR", schema.ResizeBilinearOptionsT()),
        transposed(),
        one_dimensional(),
        bottleneck(middle=with_half_of_the_channels),
    ],
    ids=["nearest", "bilinear with centres", "bilinear", "transposed", "one dimension", "channels"],
)
def test_a_run_goes_through_resizes_reshapes_and_slices(data):
    result = tflite.plan_model(data, slowdown=0.2, **M4)
    assert result.head < max(tensor.size for tensor in parse_model(data).tensors) * 0.7
    assert litert_outputs(result.data) == litert_outputs(data)
    assert tflite.verify_model(data, result.data).tensors_vary


def test_a_resize_with_aligned_corners_stays_whole():
    data = enlarging("RESIZE_BILINEAR", schema.ResizeBilinearOptionsT(alignCorners=True))
    assert all(1 not in run.operators for run in tflite.plan_model(data, slowdown=0.2, **M4).changes.runs)


def test_changes_of_shape_do_not_dilute_the_slowdown():
    with open_with_builds(one_dimensional(), None, "cortex-m55") as (model, builds):
        reshapes = sum(instructions(op, builds[0].profile) for op in model.operators if op.kind == "RESHAPE")
        assert reshapes < 0.05 * model_instructions(model, builds[0].profile)


def test_the_rows_that_two_stripes_both_pad_are_counted():
    search = tflite.plan_model(bottleneck("int16"), **M4).search
    profile, given = search.variant.profile, search.variant.model
    for choice in search.choices[:20]:
        written = split(given, search.layers, choice.runs())
        actual = model_instructions(written, profile) / model_instructions(given, profile) - 1
        assert choice.slowdown == pytest.approx(actual, abs=0.01)


def test_an_operator_that_cannot_be_split_ends_a_run():
    data = bottleneck(middle=lambda builder, wide: builder.apply("Unknown", [builder.convolution(wide, 4)]))
    assert [run.operators for run in tflite.plan_model(data, slowdown=0.1).changes.runs] == [(0, 1)]


def test_a_kept_tensor_stays_whole():
    result = tflite.plan_model(bottleneck(), slowdown=0.1, keep=["t0", "t6"], **M4)
    assert result.changes.runs
    expected = tflite.plan_model(bottleneck(), keep=["t0", "t6"], **M4)
    assert litert_outputs(result.data) == litert_outputs(expected.data)
    tflite.verify_model(bottleneck(), result.data)


@pytest.mark.parametrize("slowdown", [-0.1, 10, float("nan"), "10%", True])
def test_a_bad_slowdown_is_refused(slowdown):
    with pytest.raises(mp.InvalidInput, match=r"0\.1"):
        tflite.plan_model(bottleneck(), slowdown=slowdown)


def test_the_command_offers_stripes_and_then_describes_them(model, tmp_path):
    output, chart = tmp_path / "small.tflite", tmp_path / "chart.png"
    assert "--slowdown 10%" in run("plan", model, "--device", "m4").out
    result = run("plan", model, "-o", output, "--device", "m4", "--slowdown", "10%", "--trade-off", chart)
    assert all(word in result.out for word in ("stripes", "Slowdown", "File", "CONCATENATION, GATHER"))
    assert "the first figure is for these stripes" in run("check", output).out
    # The least that any rewrite could reach is the input and the stock tail. There is no gap to speak of.
    least = aligned(32 * 32 * 4 + tflite.predict_arenas(model, **M4)["cortex-m4"].tail)
    assert f"below {least:,} bytes" in result.out
    assert "Gap" not in result.out + run("plan", output, "--device", "m4").out
    assert chart.read_bytes().startswith(b"\x89PNG")


def test_a_report_without_a_device_shows_a_cortex_m_unless_a_capacity_must_hold_on_all():
    result = tflite.plan_model(bottleneck(), slowdown=0.1)
    assert result.arenas["esp32-s3"].size == result.arena > result.arenas["cortex-m55"].size
    shown = [of_model(result, capacity).tiles[1].label for capacity in (None, 2**20)]
    assert shown[0].startswith("Planned arena on cortex-m")
    assert shown[1] == "Planned arena on esp32-s3"


def test_the_chart_is_drawn_also_when_nothing_fits(model, tmp_path):
    output, chart = tmp_path / "small.tflite", tmp_path / "chart.svg"
    limits = "--slowdown", "10%", "--capacity", "4KiB"
    assert run("plan", model, "-o", output, "--device", "m4", *limits, "--trade-off", chart).status == 1
    assert (chart.exists(), output.exists()) == (True, False)


def test_the_summary_says_why_nothing_was_rewritten(model):
    result = run("plan", model, "--device", "m4", "--slowdown", "10%", "--capacity", "1MiB")
    assert "nothing: the model fits as it is" in result.out
    assert "--slowdown 10%" not in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--slowdown", "10"], "as in 10%"),
        (["--slowdown", "200%"], "as in 10%"),
        (["--slowdown", "10%", "-o", "plan.json"], "must be written"),
        (["--slowdown", "10%", "--header", "plan.h"], "must be written"),
        (["--trade-off", "chart.png", "-o", "plan.json"], "leave -o out"),
        (["--trade-off", "chart.txt"], ".png"),
    ],
)
def test_the_command_refuses(model, arguments, message, monkeypatch):
    monkeypatch.chdir(model.parent)
    result = run("plan", model, *arguments)
    assert (result.status, message in " ".join(result.err.split())) == (2, True)


def test_the_estimate_of_instructions_is_close_to_the_count_on_real_cnns(shared):
    with (shared / "models" / "on-device.csv").open() as table:
        rows = [row for row in csv.DictReader(table) if row["arena_stripes"]]
    assert len(rows) == 28
    for row in rows:
        with open_with_builds(shared / "models" / f"{row['model']}.tflite", None, row["device"]) as opened:
            estimate = model_instructions(opened[0], opened[1][0].profile)
        # The weights for float convolutions are those of a faster build than the one in this table.
        is_float = opened[0].subgraphs[0].operators[-1].outputs[0].type == "float32"
        assert (0.6 if is_float else 0.8) < estimate / int(row["instructions"]) < 1.2, row


def test_the_cost_of_a_dilation_is_close_to_its_count():
    """The counts are from an emulated Cortex-M4, for this layer with a dilation of 1 and of 2."""
    builder = ModelBuilder()
    builder.output(builder.convolution(builder.input((1, 25, 5, 64), "int8"), 64))
    with open_with_builds(builder.finish(), None, "cortex-m4") as (model, builds):
        (layer,), profile = model.operators, builds[0].profile
    dilated = with_options(layer, dilationHFactor=2, dilationWFactor=2)
    extra = instructions(dilated, profile) - instructions(layer, profile)
    assert extra == pytest.approx(1_249_626 - 1_069_311, rel=0.05)
    assert instructions_per_call(layer, profile) > 4 * 64 * 64


@pytest.mark.parametrize("name", ["tflite/kws_ref_model", "tflite/vww_96_int8"])
def test_real_models_need_no_more_than_was_measured_for_the_simpler_rewrites(shared, name):
    with (shared / "models" / "on-device.csv").open() as table:
        row = next(
            row for row in csv.DictReader(table) if (row["model"], row["device"]) == (name, "cortex-m4")
        )
    result = tflite.plan_model(shared / "models" / f"{name}.tflite", slowdown=0.1, **M4)
    assert result.arena <= 1.01 * int(row["arena_within_10_percent"])
    assert 0 < result.changes.slowdown <= 0.1
