"""Estimates how many instructions an operator takes on a Cortex-M.

Each kernel's count is a weighted sum of a few sizes. The weights were fitted to counts of random single
operators on emulated cores, with GCC 12.2 at -O2 and newlib's `memcpy`. docs/benchmarks.md has whole models.
"""

from typing import NamedTuple

from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import Model, Operator
from memplan.runtimes.tflite.kernels.cmsis_nn import CmsisNn, runs_reversed
from memplan.runtimes.tflite.kernels.instruction_weights import WEIGHTS
from memplan.runtimes.tflite.kernels.profile import Profile
from memplan.runtimes.tflite.kernels.windows import Axis, window_axes

_OTHER = "other"
_MOST_TAPS = 64  # Only a pool has more, and a damaged file may claim billions.


class Sizes(NamedTuple):
    """These are the sizes of an operator to which its instructions are proportional."""

    calls: int
    rows: int
    pixels: int
    taps: int  # Over all pixels.
    elements: int  # Of the output.
    products: float  # The multiplications, or the values pooled.
    gathered: int  # The input values in all windows.
    weights: int  # A 1x1 convolution sums its filter in every call, so each stripe pays for that again.


def instructions(operator: Operator, profile: Profile) -> float:
    """Estimate the instructions of one operator under the profile's library."""
    return sum(
        weight * size for weight, size in zip(_weights(operator, profile), sizes(operator), strict=True)
    )


def instructions_per_call(operator: Operator, profile: Profile) -> float:
    """Estimate the part of an operator's instructions that does not depend on its height."""
    per_call, *_, per_weight = _weights(operator, profile)
    return per_call + per_weight * sizes(operator).weights


def model_instructions(model: Model, profile: Profile) -> float:
    return sum(instructions(operator, profile) for operator in model.subgraphs[0].operators)


def _weights(operator: Operator, profile: Profile) -> tuple[float, ...]:
    """Return the instructions for each of the `Sizes`."""
    library, kernel, reference = profile.library, kernel_name(operator), WEIGHTS["reference"]
    if isinstance(library, CmsisNn):
        table = WEIGHTS[library.path]
    else:  # A library that was not measured counts as the fastest, beside which copies weigh most.
        table = reference if library is None or library.name == "reference" else WEIGHTS["helium"]
    # A table may leave out the end of a name, where that makes no difference to it.
    names = [kernel.rsplit(" ", dropped)[0] for dropped in range(3)]
    return next(
        (each[name] for each in (table, reference) for name in names if name in each), reference[_OTHER]
    )


def kernel_name(operator: Operator) -> str:
    """Name the operator's kind and type and, for a convolution, the shape that selects its kernel."""
    inputs = operator.given_inputs
    if _is_transposed(operator):
        is_reversed = inputs[2].type == "int8" and runs_reversed(operator)
        return f"TRANSPOSE_CONV {inputs[2].type}{' reversed' * is_reversed}"
    name = f"{operator.kind} {inputs[0].type if inputs else ''}"
    if "CONV_2D" not in operator.kind or not inputs or not operator.outputs or inputs[0].type != "int8":
        return name
    if not (axes := window_axes(operator, inputs[0], operator.outputs[0])):
        return name
    taps, is_dilated = (axes[0].taps, axes[1].taps), max(axis.dilation for axis in axes) > 1
    if operator.kind == "CONV_2D":
        if taps == (1, 1):
            return f"{name} {'dilated ' if is_dilated else ''}1x1"
        is_1xn = axes[0].inputs == taps[0] == 1 and not is_dilated and inputs[0].shape[3] % 4 == 0
        return f"{name} 1xN" if is_1xn else name
    if is_dilated or inputs[0].shape[3] != operator.outputs[0].shape[3]:
        return f"{name} {'one channel' if inputs[0].shape[3] == 1 else 'generic'}"
    return f"{name} 3x3" if taps == (3, 3) else name


def sizes(operator: Operator) -> Sizes:
    if not operator.outputs or not operator.given_inputs:
        return Sizes(1, 0, 0, 0, 0, 0, 0, 0)
    source, output, filters = operator.given_inputs[0], operator.outputs[0], operator.weights
    pixels = output.elements // max(1, *output.shape[-1:], 1)
    rows = output.shape[1] if len(output.shape) == 4 else 1
    if operator.kind == "GATHER" and filters:
        rows = filters.elements
    taps, depth = 0, 1.0
    if axes := window_axes(operator, source, output):
        taps = axes[0].taps * axes[1].taps
        depth = filters.shape[3] if filters and operator.kind == "CONV_2D" else 1
        if operator.kind != "CONV_2D" or source.type == "float32":  # These kernels skip the padding.
            depth *= _share_inside(axes[0]) * _share_inside(axes[1])
    elif _is_transposed(operator) and filters:
        source, taps = operator.given_inputs[2], filters.shape[1] * filters.shape[2]
        depth = source.elements / max(pixels, 1)  # Each input value meets each tap once.
    elif operator.kind == "FULLY_CONNECTED" and filters and filters.shape:
        taps, depth = 1, filters.shape[-1]
    gathered = pixels * taps * source.shape[-1] if taps and source.shape else source.elements
    is_gather = operator.kind in ("GATHER", "SLICE", "STRIDED_SLICE")  # These read only what they write.
    return Sizes(
        1,
        rows,
        pixels,
        pixels * taps,
        output.elements,
        output.elements * taps * depth,
        0 if is_gather else gathered,
        filters.elements if filters else 0,
    )


def _is_transposed(operator: Operator) -> bool:
    ranks = [len(tensor.shape) for tensor in operator.given_inputs[1:3]]
    has_options = isinstance(operator.flat.builtinOptions, schema.TransposeConvOptionsT)
    return operator.kind == "TRANSPOSE_CONV" and ranks == [4, 4] and has_options


def _share_inside(axis: Axis) -> float:
    """Return the share of the taps that fall on the input, and not on its padding."""
    last = (axis.outputs - 1) * axis.stride
    outside = 0
    for tap in range(min(axis.taps, _MOST_TAPS)):
        start = tap * axis.dilation - axis.padding
        outside += max(0, -(start // axis.stride)) + max(0, (start + last - axis.inputs) // axis.stride + 1)
    return max(0, 1 - outside / max(1, axis.outputs * axis.taps))
