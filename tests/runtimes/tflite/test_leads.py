"""Leads against a walk over every output position. The runtime is not needed."""

import itertools
import math
import random

import pytest

from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import Operator, Tensor
from memplan.runtimes.tflite.kernels.leads import lead
from memplan.runtimes.tflite.kernels.windows import Axis, axis

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


def tensor(*shape, dtype="int8"):
    return Tensor(0, "t", shape, dtype, is_constant=False, is_variable=False, is_handle=False)


def lead_of(sweep, source, output, *others, options=None):
    operator = Operator("", True, (source, *others), (output,), (), schema.OperatorT(builtinOptions=options))
    found = lead(sweep, operator, source, output)
    assert isinstance(found, int | None)
    return None if found is None else usable(found, output)


def usable(exact, output):
    """A lead is rounded up to 16 bytes, and is of no use once it is as long as the output."""
    rounded = 16 * math.ceil(exact / 16)
    return rounded if rounded < output.size else None


def window_starts(inputs, taps, stride, dilation, padding):
    """Where each output's window starts, as TensorFlow defines it. Below 0 is padding."""
    extent = taps + (taps - 1) * (dilation - 1)
    if padding == VALID:
        return range(0, inputs - extent + 1, stride)
    total = max(extent - (inputs % stride or stride), 0)
    return [start - total // 2 for start in range(0, inputs, stride)]


def random_window(seed):
    """Return the lead of a random convolution or pool, and what a walk over its pixels gives."""
    rng = random.Random(seed)
    kind = rng.choice([schema.Conv2DOptionsT, schema.DepthwiseConv2DOptionsT, schema.Pool2DOptionsT])
    is_pool, padding = kind is schema.Pool2DOptionsT, rng.choice([SAME, SAME, VALID])
    taps, stride, dilation = (rng.choices(range(1, most + 1), k=2) for most in (7, 4, 1 if is_pool else 3))
    extents = [rng.randint(1, 12) + (padding == VALID) * (taps[at] - 1) * dilation[at] for at in (0, 1)]
    rows, columns = (
        window_starts(*each, padding) for each in zip(extents, taps, stride, dilation, strict=True)
    )
    batch, depth, channels = rng.randint(1, 3), rng.randint(1, 24), rng.randint(1, 64)
    source = tensor(batch, *extents, depth, dtype=rng.choice(["int8", "int16"]))
    output = tensor(batch, len(rows), len(columns), channels, dtype=rng.choice(["int8", "float32"]))
    options = kind(padding=padding, strideH=stride[0], strideW=stride[1])
    if is_pool:
        options.filterHeight, options.filterWidth = taps
    else:
        options.dilationHFactor, options.dilationWFactor = dilation
    weights = [] if is_pool else [tensor(channels, *taps, depth), tensor(channels)][: rng.randint(1, 2)]
    ahead = []
    for written, (image, row, column) in enumerate(itertools.product(range(batch), rows, columns), 1):
        first_read = (image * extents[0] + max(row, 0)) * extents[1] + max(column, 0)
        ahead.append(written * channels * output.width - first_read * depth * source.width)
    return lead_of("window", source, output, *weights, options=options), usable(max(ahead), output)


def test_the_lead_of_a_window_is_the_maximum_over_every_output_position():
    for seed in range(1500):
        found, expected = random_window(seed)
        assert found == expected, seed


def convolution(source=(1, 33, 33, 8), output=(1, 17, 17, 28), weights=((28, 3, 3, 8),), **settings):
    options = schema.Conv2DOptionsT(**{"strideH": 2, "strideW": 2} | settings)
    others = [shape and tensor(*shape) for shape in weights]
    return lead_of("window", tensor(*source), tensor(*output), *others, options=options)


def test_a_lead_that_peaks_just_past_the_padding():
    assert convolution() == 448


def test_a_long_signal_has_a_lead_too():
    assert convolution(source=(1, 1, 2000, 16), output=(1, 1, 1000, 28)) == 32


@pytest.mark.parametrize(
    "change",
    [
        {"source": (1, 33, 33)},
        {"source": (1, 33, 33, 8, 1)},
        {"source": (2, 33, 33, 8)},
        {"output": (1, 17, 17)},
        {"output": (1, 17, 17, 28, 1)},
        {"output": (2, 17, 17, 28)},
        {"output": (1, 16, 17, 28)},
        {"output": (1, 17, 18, 28)},
        {"weights": ()},
        {"weights": (None,)},
        {"weights": ((28, 3, 3),)},
        {"weights": ((28, 3, 3, 8, 1),)},
        {"weights": ((28, 0, 3, 8),)},
        {"strideH": 0},
        {"dilationWFactor": 0},
        {"padding": 2},
        {"padding": 2, "output": (1, 1, 1, 28), "source": (1, 1, 1, 8)},
    ],
)
def test_a_window_that_is_not_understood_has_no_lead(change):
    assert convolution(**change) is None


def test_a_window_needs_its_options_and_a_known_padding():
    image = tensor(1, 8, 8, 8)
    assert lead_of("window", image, image, tensor(8, 1, 1, 8), options=schema.AddOptionsT()) is None
    assert axis(1, 1, taps=1, stride=1, dilation=1, padding=SAME) == Axis(1, 1, 0)
    assert axis(1, 1, taps=1, stride=1, dilation=1, padding=2) is None


def test_the_lead_of_rows_and_of_elements_is_the_maximum_over_every_piece():
    for rows, depth, units in itertools.product((1, 2, 7, 40), (1, 5, 16, 33), (1, 8, 17, 48)):
        source, output = tensor(rows, depth, dtype="int16"), tensor(1, rows, units)
        exact = max((row + 1) * units - row * depth * 2 for row in range(rows))
        assert lead_of("rows", source, output, tensor(units, depth)) == usable(exact, output)
        wider = tensor(rows, depth, dtype="float32")
        exact = max((element + 1) * 4 - element * 2 for element in range(rows * depth))
        assert lead_of("elements", source, wider) == usable(exact, wider)


def test_padding_leads_by_the_bytes_that_it_adds():
    assert lead_of("pad", tensor(4, 32), tensor(5, 32)) == 32
    assert lead_of("pad", tensor(4, 32), tensor(4, 33)) == 16
    assert lead_of("pad", tensor(3, 32), tensor(8, 32)) == 160


@pytest.mark.parametrize(
    ("sweep", "output", "others"),
    [
        ("rows", tensor(8, 16), []),
        ("rows", tensor(8, 16), [None]),
        ("rows", tensor(8, 16), [tensor(16)]),
        ("rows", tensor(8, 16), [tensor(16, 32, 1)]),
        ("rows", tensor(4, 32), [tensor(16, 32)]),
        ("rows", tensor(16, 8), [tensor(16, 32)]),
        ("rows", tensor(8, 16), [tensor(16, 31)]),
        ("rows", tensor(8, 16), [tensor(16, 33)]),
        ("elements", tensor(32, 8), []),
        ("elements", tensor(4, 64), []),
        ("pad", tensor(9, 32, dtype="uint8"), []),
        ("pad", tensor(9, 32, dtype="int16"), []),
        ("pad", tensor(9, 32, 1), []),
        ("pad", tensor(288), []),
        ("pad", tensor(7, 40), []),
    ],
)
def test_other_forms_that_are_not_understood_have_no_lead(sweep, output, others):
    assert lead_of(sweep, tensor(8, 32), output, *others) is None
