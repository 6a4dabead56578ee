"""Plans for named devices and for none, and holds the whole arena to a capacity."""

import io
import json
import re
import sys

import numpy as np
import pytest

from memplan.cli.terminal import plain
from memplan.runtimes import tflite
from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.flatbuffer import pack, schema, unpack
from memplan.runtimes.tflite.file.model import parse_model
from memplan.runtimes.tflite.file.offline_plan import read_needs
from memplan.runtimes.tflite.kernels.devices import DEVICES, find_device
from memplan.runtimes.tflite.kernels.profile import load_profile
from memplan.solver.model.errors import Infeasible, InvalidInput, InvalidPlan
from tests.cli.running import run
from tests.runtimes.tflite.graphs import random_graph
from tests.runtimes.tflite.layers import Layer, layer_model

EXAMPLE = tflite.example_model()


@pytest.fixture
def faults(shared):
    return shared / "cases" / "faults"


def words(result):
    return " ".join((result.out + result.err).split())


def layer(shape, channels, taps=1, stride=1, dtype="int8"):
    builder = ModelBuilder()
    builder.output(builder.convolution(builder.input(shape, dtype), channels, taps, stride))
    return builder.finish()


def lead_on(device, data):
    overlap = load_profile(device=DEVICES[device]).overlap(parse_model(data).operators[0])
    return overlap and overlap[1]


def walked_lead(shape, channels, stride, piece):
    """Walk a 1x1 convolution's pixels in pieces. Only a stride makes the pieces start again in each row."""
    starts = shape[3] * np.arange(np.prod(shape[:3])).reshape(shape[:3])[:, ::stride, ::stride]
    rows = starts.reshape(1, -1) if stride == 1 else starts.reshape(-1, starts.shape[2])
    written, ahead = 0, []
    for row in rows:
        for at in range(0, len(row), piece or len(row)):
            written += channels * len(row[at : at + (piece or len(row))])
            ahead.append(written - row[at])
    lead = -(-max(ahead) // 16) * 16
    return lead if lead < written else None


def test_a_pointwise_lead_is_what_a_walk_over_its_pieces_gives():
    random, leads = np.random.default_rng(0), set()
    for _ in range(100):
        shape = (int(random.integers(1, 3)), *random.integers(2, 12, 2).tolist(), int(random.integers(1, 40)))
        channels, stride = int(random.integers(1, 60)), int(random.integers(1, 4))
        data = layer(shape, channels, stride=stride)
        assert lead_on("cortex-m55", data) == walked_lead(shape, channels, stride, piece=4)
        assert lead_on("cortex-m4", data) == walked_lead(shape, channels, stride, piece=None)
        leads.add(lead_on("cortex-m55", data))
    assert len(leads) > 30


@pytest.mark.parametrize("name", ["cortex-m4", "m4", "Cortex_M4F", "M4"])
def test_a_device_may_be_spelled_in_the_usual_ways(name):
    assert find_device(name).name == "cortex-m4"


def test_an_unknown_device_lists_the_choices():
    with pytest.raises(InvalidInput, match=r"'stm32' is not a built-in device.*cortex-m0, "):
        tflite.plan_model(EXAMPLE, device="stm32")


@pytest.mark.parametrize("seed", range(8))
def test_the_default_plan_needs_no_more_than_stock_on_any_device(seed):
    data = random_graph(seed) if seed % 2 else tflite.example_model(seed)
    planned = tflite.plan_model(data)
    assert planned.kernels == "any"
    for device in DEVICES:
        stock, found = (tflite.predict_arenas(file, device=device)[device] for file in (data, planned.data))
        assert found == planned.arenas[device]
        assert found.size <= stock.size


def test_builds_that_disagree_about_an_input_may_leave_the_model_as_it_is(shared):
    """Stock puts this model's output on its input in some builds only."""
    planned = tflite.plan_model(shared / "models/tflite/mww_v2_vad.tflite", reorder=False)
    assert planned.plan.lower_bound <= planned.head == tflite.check_model(planned.data).peak


def test_the_default_plan_does_not_grow_an_audio_model_on_helium(faults):
    planned = tflite.plan_model(faults / "audio_cnn.tflite")
    assert planned.arenas["cortex-m55"].size <= planned.stock_arenas["cortex-m55"].size == 17_952


@pytest.mark.parametrize("options", [[], ["--device", "cortex-m4"], ["--fit"], ["-o", "plan.json"]])
def test_a_small_head_does_not_fit_if_loading_needs_more(faults, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("plan", faults / "loading_floor.tflite", "--capacity", "1024", *options)
    assert result.status == 1
    assert "to load it, however small the head is" in words(result)


@pytest.mark.parametrize("device", [None, "cortex-m4"])
def test_the_capacity_is_that_of_the_whole_arena(device):
    arena = tflite.plan_model(EXAMPLE, device=device).arena
    assert tflite.plan_model(EXAMPLE, device=device, capacity=arena).arena == arena
    with pytest.raises(Infeasible, match=f"arena of {arena:,} bytes"):
        tflite.plan_model(EXAMPLE, device=device, capacity=arena - 16)


def test_check_holds_a_model_to_a_capacity_too(tmp_path):
    planned = tflite.plan_model(EXAMPLE, device="cortex-m4")
    (model := tmp_path / "planned.tflite").write_bytes(planned.data)
    assert "fits, in 100%" in words(run("check", model, "--capacity", planned.arena))
    assert run("check", model, "--capacity", planned.arena - 1).status == 1


def test_a_file_says_which_kernels_it_needs(faults, tmp_path):
    output = tmp_path / "planned.tflite"
    run("plan", faults / "pointwise.tflite", "-o", output, "--kernels", "reference", "--reuse-io")
    assert read_needs(parse_model(output.read_bytes())).kernels == "reference"
    assert "ONLY with TFLite Micro's reference" in words(run("check", output))
    refusal = run("check", output, "--device", "cortex-m4")
    assert refusal.status == 1
    assert "made for other kernels (reference)" in words(refusal)


def test_a_plan_for_helium_is_wrong_for_the_dsp_kernels():
    planned = tflite.plan_model(layer((1, 8, 8, 8), 16), device="cortex-m55", reuse_io=True)
    assert tflite.check_model(planned.data).peak == planned.head < planned.stock_head
    assert tflite.predict_arenas(planned.data) == planned.arenas
    with pytest.raises(InvalidPlan, match="cmsis-nn-helium"):
        tflite.check_model(planned.data, device="cortex-m4")


def test_a_profile_that_a_model_names_is_never_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.json").write_text(json.dumps({"version": 1, "base": "reference"}))
    planned = tflite.plan_model(EXAMPLE, kernels="mine.json")
    with pytest.raises(InvalidInput, match=r"mine\.json.*--kernels"):
        tflite.check_model(planned.data)
    assert tflite.check_model(planned.data, kernels="mine.json").peak == planned.head


def test_a_damaged_record_of_kernels_is_bad_input():
    flat = unpack(tflite.plan_model(EXAMPLE).data)
    flat.buffers[flat.metadata[-1].buffer].data = np.frombuffer(b"\xff{", np.uint8)
    with pytest.raises(InvalidInput, match="damaged"):
        tflite.check_model(pack(flat))


@pytest.mark.parametrize(("device", "warns"), [("cortex-m55", True), ("cortex-m4", False)])
def test_a_kernel_that_is_wrong_by_itself_gets_a_warning(faults, device, warns):
    summary = words(run("plan", faults / "helium_strided_1xn.tflite", "--device", device))
    assert ("CONV_2D: CMSIS-NN's Helium kernel for 1xN filters is wrong" in summary) == warns


def scratch_on_m4(data, kernels):
    problem = tflite.read_problem(data, device="cortex-m4", kernels=kernels)
    return [buffer.size for buffer in problem.buffers if buffer.group == "scratch"], len(problem.overlaps)


def test_other_kernels_can_be_given_with_a_device(tmp_path):
    data, file = layer((1, 8, 8, 4), 4, taps=3), tmp_path / "kernels.json"
    assert scratch_on_m4(data, None) == ([4 * 3 * 3 * 4], 1)
    assert scratch_on_m4(data, "any") == ([4 * 3 * 3 * 4], 0)
    assert scratch_on_m4(data, "reference") == ([], 1)
    rules = {"version": 1, "base": "cmsis-nn-dsp", "scratch": [{"operators": ["CONV_2D"], "sizes": [32]}]}
    file.write_text(json.dumps(rules))
    assert scratch_on_m4(data, file) == ([32], 1)


def test_arm_compiler_needs_scratch_for_a_pointwise_layer():
    planned = tflite.plan_model(layer((1, 8, 8, 256), 8), device="cortex-m4")
    assert 4 * 256 <= planned.arm_compiler_arena - planned.arena < 4 * 256 + 64


@pytest.mark.parametrize("kind", ["Mine", "CONV_2D"])
def test_no_fit_is_promised_where_an_operator_is_unknown_or_malformed(kind, tmp_path):
    builder = ModelBuilder()
    builder.output(builder.apply(kind, [builder.input((64,), "int8")]))
    (model := tmp_path / "model.tflite").write_bytes(builder.finish())
    assert tflite.plan_model(model, device="cortex-m4").unknown_operators == (kind,)
    summary = words(run("plan", model, "--device", "cortex-m4", "--capacity", "1MiB"))
    assert f"what {kind!r} will ask for is not known" in summary
    assert "a fit is not certain" in summary


def test_the_summary_leads_with_the_arena_and_says_what_would_save_more(tmp_path):
    builder = ModelBuilder()
    quantised = builder.tensor((1, 32, 32, 3), "int8")
    builder.operator("QUANTIZE", [builder.input((1, 32, 32, 3))], [quantised])
    builder.output(builder.convolution(quantised, 4, taps=3, stride=2))
    (model := tmp_path / "model.tflite").write_bytes(builder.finish())
    planned, result = tflite.plan_model(model, device="m4"), run("plan", model, "--device", "m4")
    first = " ".join(result.out.splitlines()[1].split())
    assert first.startswith(f"Arena {planned.stock_arena:,} → {planned.arena:,} bytes")
    assert first.endswith("on cortex-m4")
    assert "an int8 input: the float one takes 12,288" in words(result)
    assert "--device" not in words(result)
    assert "--device" in words(run("plan", model))


def test_steps_are_named_after_operators_and_buffers_grouped_by_scope():
    builder = ModelBuilder()
    flat = builder.apply("RESHAPE", [builder.input((1, 8, 8, 4), "int8")], schema.ReshapeOptionsT())
    builder.output(last := builder.convolution(builder.apply("RELU", [flat]), 32, taps=3))
    builder.graph.tensors[last].name = "net/block1/Relu;net/block1/conv/BiasAdd;" + "x" * 200
    plan = tflite.plan_model(builder.finish(), device="cortex-m4").plan
    assert list(plan.problem.step_names.values())[-1] == "2 CONV_2D"
    assert {"inputs", "scratch", "net/block1"} <= set(plan.problem.columns.groups)
    assert "2 CONV_2D" in str(plan.explain())
    assert "x" * 100 not in str(plan.explain())


@pytest.mark.parametrize(
    ("device", "kernels"),
    [
        ("esp32", "cmsis-nn-dsp"),
        ("m4", "cmsis-nn-helium"),
        ("m4", "esp-nn-esp32"),
        ("esp32", "esp-nn-esp32-s3"),
    ],
)
def test_kernels_that_the_device_cannot_run_are_refused(device, kernels):
    with pytest.raises(InvalidInput, match=f"cannot run the kernels of {kernels}"):
        tflite.plan_model(EXAMPLE, device=device, kernels=kernels)


def test_a_library_without_a_device_gives_the_arenas_of_its_own_devices(tmp_path):
    (model := tmp_path / "model.tflite").write_bytes(EXAMPLE)
    assert "on cortex-m55, m85 Saved" in words(run("plan", model, "--kernels", "cmsis-nn-helium"))


def test_the_default_plan_saves_even_where_scratch_is_as_large_as_the_tensors():
    planned = tflite.plan_model(EXAMPLE)
    assert all(arena.size < planned.stock_arenas[name].size for name, arena in planned.arenas.items())


def test_the_advice_to_name_a_device_gives_a_size_that_is_reached(tmp_path):
    (model := tmp_path / "model.tflite").write_bytes(EXAMPLE)
    summary = words(run("plan", model, "-o", tmp_path / "planned.tflite"))
    promised = int(re.search(r"on cortex-m4, the arena is then about ([\d,]+)", summary)[1].replace(",", ""))
    default = tflite.plan_model(EXAMPLE).arenas["cortex-m4"].size
    assert tflite.plan_model(EXAMPLE, device="cortex-m4").arena <= promised < default


def test_without_a_device_a_kernels_fault_on_any_device_is_told():
    strided = layer_model(Layer("CONV_2D", "int8", 1, 1, 16, 8, 8, taps_w=5, stride_w=2, same_padding=1))
    assert tflite.plan_model(strided, device="cortex-m4").warnings == ()
    (warning,) = tflite.plan_model(strided).warnings
    assert "Helium kernel for 1xN filters" in warning


def test_checking_for_other_kernels_does_not_say_that_the_plan_needs_them(tmp_path):
    (model := tmp_path / "planned.tflite").write_bytes(tflite.plan_model(EXAMPLE).data)
    summary = words(run("check", model, "--device", "cortex-m55"))
    assert "Checked for cmsis-nn-helium" in summary
    assert "ONLY" not in summary


@pytest.mark.parametrize(
    ("encoding", "shown"), [("cp1252", "2 -> 1"), ("ascii", "2 -> 1"), ("utf-8", "2 → 1")]
)
def test_the_arrow_suits_the_console(monkeypatch, encoding, shown):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    assert plain("2 → 1").plain == shown
