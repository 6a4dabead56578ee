"""Every rule of the built-in profiles, tried in the real runtime on random single-operator models."""

import itertools
from collections import Counter

import numpy as np
import pytest

from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import aligned, parse_model
from memplan.runtimes.tflite.file.offline_plan import write_model
from memplan.runtimes.tflite.host.execution import run_models
from memplan.runtimes.tflite.kernels.profile import load_profile
from tests.runtimes.tflite.single_operators import MAKERS, conversion, narrow_weights, single_operator

pytest.importorskip("tflite_micro")

ARENA = 1 << 20
REFERENCE = load_profile("reference")


def models_for(rules, count):
    """`count` random models for each operator and each combination of types that the rules allow."""
    seeds = itertools.count()
    for rule in rules:
        types = [sorted(rule.when.get(operand, [None])) for operand in ("input0", "input1", "output0")]
        for kind, dtype, weights, to in itertools.product(sorted(rule.operators), *types):
            for seed in itertools.islice(seeds, count):
                builder = single_operator(
                    kind, dtype, seed, **({"to": to} if MAKERS[kind] is conversion else {})
                )
                if weights == "int4":
                    narrow_weights(builder)
                elif weights == "int8" and seed % 2:
                    scale_each_channel(builder, axis=3 if kind == "DEPTHWISE_CONV_2D" else 0)
                yield f"{kind} {dtype} {weights} {to}, seed {seed}", parse_model(builder.finish())


def scale_each_channel(builder, axis):
    weights, bias = (builder.graph.tensors[index] for index in builder.graph.operators[0].inputs[1:])
    factors = builder.random.uniform(0.5, 1, weights.shape[axis])
    for tensor, dimension in (weights, axis), (bias, 0):
        scale = (tensor.quantization.scale[0] * factors).tolist()
        tensor.quantization = schema.QuantizationParametersT(
            scale=scale, zeroPoint=[0] * len(scale), quantizedDimension=dimension
        )


def changed_results(cases):
    """Each case is (label, model, input, how far below it the output starts). Return those that go wrong."""
    files = {}
    for label, model, source, distance in cases:
        files.setdefault(label, write_model(model, None))
        files[label, source.name, distance] = write_model(
            model, {model.operators[0].outputs[0]: 0, source: distance}
        )
    runs = dict(zip(files, run_models(list(files.values()), ARENA, invocations=3), strict=True))
    assert {label: run.failure for label, run in runs.items() if run.failure} == {}
    assert np.mean([run.outputs_vary for run in runs.values()]) > 0.95
    return [
        key for key, run in runs.items() if isinstance(key, tuple) and run.outputs != runs[key[0]].outputs
    ]


def overlap_cases(count):
    for label, model in models_for(REFERENCE.overlaps, count):
        if overlap := REFERENCE.overlap(model.operators[0]):
            yield label, model, *overlap


def test_an_output_at_its_lead_or_further_below_changes_no_result():
    cases = list(overlap_cases(16))
    forms = Counter(label.split(",")[0] for label, *_ in cases)
    assert set(forms) == {label.split(",")[0] for label, _ in models_for(REFERENCE.overlaps, 1)}
    assert min(forms.values()) >= 8
    further = [
        (label, model, source, lead + 16 * (1 + len(label) % 3)) for label, model, source, lead in cases
    ]
    assert changed_results(cases + further[::4]) == []


def test_half_the_lead_is_seen_to_corrupt_every_operator_that_needs_one():
    cases = [(label, model, source, lead // 32 * 16) for label, model, source, lead in overlap_cases(3)]
    corrupted = {label.split()[0] for label, *_ in changed_results(cases)}
    assert corrupted >= {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "PAD", "PADV2", "DEQUANTIZE"}


def test_a_window_just_past_the_padding_needs_its_whole_lead():
    builder = ModelBuilder()
    builder.output(builder.convolution(builder.input((1, 33, 33, 8), "int8"), 28, taps=3, stride=2))
    model = parse_model(builder.finish())
    source, lead = REFERENCE.overlap(model.operators[0])
    assert lead == 448
    cases = [("convolution", model, source, distance) for distance in (lead, lead - 32)]
    assert changed_results(cases) == [("convolution", source.name, lead - 32)]


def test_an_output_in_place_or_as_a_view_changes_no_result():
    cases = []
    for label, model in models_for(REFERENCE.in_place + REFERENCE.views, 3):
        (operator,) = model.operators
        sources = REFERENCE.in_place_inputs(operator) or [REFERENCE.viewed_input(operator)]
        assert None not in sources, label
        cases += [(label, model, source, 0) for source in sources]
    assert changed_results(cases) == []


def test_scratch_sizes_are_what_the_runtime_asks_for():
    forms = {
        "MEAN SUM TRANSPOSE_CONV BATCH_MATMUL": ("float32", "int8", "int16"),
        "REDUCE_MAX REDUCE_MIN ADD_N MIRROR_PAD": ("float32", "int8"),
        "REDUCE_ALL": ("bool",),
        "SignalRfft": ("float32", "int16", "int32"),
        "TFLite_Detection_PostProcess": ("float32",) * 4,
    }
    seeds = itertools.count()
    builders = [
        single_operator(kind, dtype, next(seeds))
        for kinds, dtypes in forms.items()
        for kind, dtype in itertools.product(kinds.split(), dtypes * 2)
    ]
    for kind in "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED":
        builders.append(narrow_weights(single_operator(kind, "int8", next(seeds))))
    transposed = [single_operator("TRANSPOSE_CONV", "int16", next(seeds)) for _ in range(8)]
    assert {each.dtype(each.graph.operators[0].inputs[3]) for each in transposed} == {"int16", "int64"}
    files = [builder.finish() for builder in builders + transposed]
    for file, run in zip(files, run_models(files, ARENA, invocations=0), strict=True):
        model = parse_model(file)
        (operator,) = model.operators
        tensors = sum(aligned(tensor.size) for tensor in model.tensors if tensor.in_head)
        assert run.head - tensors == sum(load_profile("any").scratch_sizes(operator)), operator.kind


def test_the_default_profile_has_no_aliasing():
    assert load_profile("any") == load_profile("any").without_aliasing()


@pytest.mark.parametrize(
    ("kind", "dtype", "settings"),
    [
        ("CONV_2D", "uint8", {}),
        ("QUANTIZE", "int8", {"to": "int16"}),
        ("CAST", "int8", {"to": "float32"}),
        ("MIRROR_PAD", "float32", {}),
        ("MEAN", "float32", {}),
        ("BATCH_MATMUL", "float32", {}),
        ("TRANSPOSE_CONV", "float32", {}),
    ],
)
def test_forms_not_shown_safe_get_no_aliasing(kind, dtype, settings):
    (operator,) = parse_model(single_operator(kind, dtype, 0, **settings).finish()).operators
    assert REFERENCE.overlap(operator) is None
    assert REFERENCE.viewed_input(operator) is None
    assert REFERENCE.in_place_inputs(operator) == []


def test_a_window_that_does_not_give_the_stated_shape_gets_no_overlap():
    builder = single_operator("CONV_2D", "int8", 1)
    assert REFERENCE.overlap(parse_model(builder.finish()).operators[0]) is not None
    builder.graph.tensors[builder.graph.outputs[0]].shape[1] += 1
    assert REFERENCE.overlap(parse_model(builder.finish()).operators[0]) is None
