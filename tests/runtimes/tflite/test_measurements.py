"""The devices' rules against the measurements of single layers, whose method is in docs/devices.md."""

from functools import cache

import pytest

from memplan.runtimes.tflite.arena.builds import builds_for
from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.model import parse_model
from tests.runtimes.tflite.layers import Layer, layer_model, measurements

# By device: its file, and the start of its columns' names.
CMSIS_NN = {
    "cortex-m3": ("cmsis_nn.csv", "plain"),
    "cortex-m4": ("cmsis_nn.csv", "dsp"),
    "cortex-m55": ("cmsis_nn.csv", "helium"),
}
ESP_NN = {chip: ("esp_nn.csv", chip) for chip in ("esp32", "esp32-s3")}


@cache
def model_of(layer):
    return parse_model(layer_model(layer))


def build_of(device):
    return builds_for(None, device)[0]


def measured(device, column):
    name, prefix = (CMSIS_NN | ESP_NN)[device]
    rows = [(layer, row[f"{prefix}_{column}"]) for layer, row in measurements(name)]
    assert len(rows) >= 200
    return [(layer, model_of(layer), list(map(int, text.split()))) for layer, text in rows]


@pytest.mark.parametrize("device", [*CMSIS_NN, *ESP_NN])
def test_scratch_buffers_are_as_measured(device):
    profile = build_of(device).profile
    for layer, model, sizes in measured(device, "scratch"):
        predicted = profile.scratch_requests(model.operators[0])
        if layer.kind == "DEPTHWISE_CONV_2D" and profile.fault(model.operators[0]):
            assert sum(predicted) >= sum(sizes), layer  # The runtime computes it from a value it never set.
        else:
            assert predicted == sizes, layer


@pytest.mark.parametrize("device", [*CMSIS_NN, *ESP_NN])
def test_the_tail_is_exact_and_the_arena_is_just_enough(device):
    build = build_of(device)
    tails = measured(device, "tail")
    for (layer, model, [smallest]), (*_, [tail]) in zip(measured(device, "arena"), tails, strict=True):
        arena = build.arena(model, build.layout(model, {}).head)
        assert arena.tail == tail, layer
        assert smallest <= arena.size <= smallest + 64, layer


@pytest.mark.parametrize("device", CMSIS_NN)
def test_no_lead_is_below_the_least_safe_one(device):
    profile, overlaps, tight = build_of(device).profile, 0, 0
    for layer, model, least in measured(device, "lead"):
        if overlap := profile.overlap(model.operators[0]):
            assert overlap[1] >= least[0], layer
            overlaps += 1
            tight += overlap[1] == least[0]
        if profile.in_place_inputs(model.operators[0]):
            assert least == [0], layer
    assert overlaps > 200
    assert tight > 50


@pytest.mark.parametrize("device", CMSIS_NN)
def test_the_measurements_tell_the_reference_kernels_leads_from_the_devices(device):
    reference = builds_for("reference", device)[0].profile
    leads = [(reference.overlap(model.operators[0]), least) for _, model, least in measured(device, "lead")]
    assert any(overlap and overlap[1] < least[0] for overlap, least in leads)


@pytest.mark.parametrize("device", ESP_NN)
def test_no_tensors_share_bytes_on_an_esp32(device):
    profile = build_of(device).profile
    for layer, model, _ in measured(device, "tail"):
        assert not profile.overlap(model.operators[0]), layer
        assert not profile.in_place_inputs(model.operators[0]), layer


def test_a_softmax_that_overruns_its_scratch_on_an_esp32_is_reported():
    profile = build_of("esp32").profile
    flat = model_of(Layer("SOFTMAX", "int8", 1, 2, 1, 10, 10)).operators[0]
    assert profile.fault(flat) is None
    builder = ModelBuilder()
    builder.output(builder.apply("SOFTMAX", [builder.input([1, 2, 10], "int8")]))
    assert "second axis" in profile.fault(parse_model(builder.finish()).operators[0])


# By taps, stride and input channels: whether the emulated result changed with the arena's earlier content.
LEAVES_A_ROW = {(4, 2, 4): True, (5, 3, 20): True, (8, 4, 3): True, (3, 2, 4): False, (4, 2, 20): False}


@pytest.mark.parametrize(("taps", "stride", "channels"), LEAVES_A_ROW)
def test_a_transposed_convolution_that_leaves_a_row_unwritten_is_reported(taps, stride, channels):
    layer = Layer("TRANSPOSE_CONV", "int8", 1, 5, 4, channels, 3, taps, taps, stride, stride)
    fault = build_of("cortex-m4").profile.fault(model_of(layer).operators[0])
    assert bool(fault) == LEAVES_A_ROW[taps, stride, channels]
