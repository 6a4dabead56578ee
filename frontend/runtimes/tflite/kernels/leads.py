"""How far below a dying input an operator's output must start, so that the two may overlap.

A kernel that sweeps its output in order may write over input that it will not read again. The lead is
the most by which the end of the piece being written ever runs ahead of the lowest byte that piece reads.
Each function returns None for a form that it does not fully understand.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import Operator, Tensor, aligned

Sweep = Literal["window", "rows", "pad", "elements"]


class _Axis(NamedTuple):
    """How a window slides along one axis."""

    outputs: int
    stride: int
    padding: int  # Before the first input.

    def lead(self, output_pitch: int, input_pitch: int) -> int:
        """The most by which an output position is ahead of its window's first input, in bytes."""
        # That distance is concave, and bends only where the window leaves the padding.
        bend = self.padding // self.stride
        positions = {min(position, self.outputs - 1) for position in (0, bend, bend + 1, self.outputs)}
        return max(
            at * output_pitch - max(0, at * self.stride - self.padding) * input_pitch for at in positions
        )


def _axis(inputs: int, outputs: int, taps: int, stride: int, dilation: int, padding: int) -> _Axis | None:
    if min(taps, stride, dilation) < 1:
        return None
    reach = (taps - 1) * dilation + 1
    starts = {schema.Padding.SAME: inputs, schema.Padding.VALID: inputs - reach + 1}.get(padding, 0)
    if outputs != (starts + stride - 1) // stride:
        return None
    return _Axis(outputs, stride, max(0, (outputs - 1) * stride + reach - inputs) // 2)


def _window_axes(operator: Operator, source: Tensor, output: Tensor) -> tuple[_Axis | None, _Axis | None]:
    options = operator.flat.builtinOptions
    weights = operator.inputs[1] if len(operator.inputs) > 1 else None
    if isinstance(options, schema.Pool2DOptionsT):
        taps, dilation = (options.filterHeight, options.filterWidth), (1, 1)
    elif isinstance(options, schema.Conv2DOptionsT | schema.DepthwiseConv2DOptionsT):
        if weights is None or len(weights.shape) != 4:
            return None, None
        taps, dilation = weights.shape[1:3], (options.dilationHFactor, options.dilationWFactor)
    else:
        return None, None
    return (
        _axis(source.shape[1], output.shape[1], taps[0], options.strideH, dilation[0], options.padding),
        _axis(source.shape[2], output.shape[2], taps[1], options.strideW, dilation[1], options.padding),
    )


def _window_lead(operator: Operator, source: Tensor, output: Tensor) -> int | None:
    """Convolutions and pools write one NHWC pixel after another, each from a window of the input."""
    if len(source.shape) != 4 or len(output.shape) != 4 or source.shape[0] != output.shape[0]:
        return None
    rows, columns = _window_axes(operator, source, output)
    if rows is None or columns is None:
        return None
    batches = _Axis(output.shape[0], stride=1, padding=0)
    output_pitch, input_pitch = output.shape[3] * output.width, source.shape[3] * source.width
    lead = output_pitch
    for dimension, axis in ((2, columns), (1, rows), (0, batches)):
        lead += axis.lead(output_pitch, input_pitch)
        output_pitch *= output.shape[dimension]
        input_pitch *= source.shape[dimension]
    return lead


def _piecewise_lead(pieces: int, source: Tensor, output: Tensor) -> int:
    """Each piece of the output is made from the same piece of the input."""
    output_pitch, input_pitch = output.size // pieces, source.size // pieces
    return output_pitch + _Axis(pieces, stride=1, padding=0).lead(output_pitch, input_pitch)


def _rows_lead(operator: Operator, source: Tensor, output: Tensor) -> int | None:
    """A fully connected layer makes each row of its output from one row of its input."""
    weights = operator.inputs[1] if len(operator.inputs) > 1 else None
    if weights is None or len(weights.shape) != 2 or weights.shape[:1] != output.shape[-1:]:
        return None
    rows = output.elements // weights.shape[0]
    return _piecewise_lead(rows, source, output) if rows * weights.shape[1] == source.elements else None


def _elements_lead(operator: Operator, source: Tensor, output: Tensor) -> int | None:
    """A conversion makes each element from one element of another width."""
    return _piecewise_lead(output.elements, source, output) if source.shape == output.shape else None


def _pad_lead(operator: Operator, source: Tensor, output: Tensor) -> int | None:
    """Padding copies its input in order, so it runs ahead by no more than the bytes it adds."""
    if source.type != output.type or len(source.shape) != len(output.shape):
        return None
    grows = all(before <= after for before, after in zip(source.shape, output.shape, strict=True))
    return output.size - source.size if grows else None


_LEADS: dict[Sweep, Callable[[Operator, Tensor, Tensor], int | None]] = {
    "window": _window_lead,
    "rows": _rows_lead,
    "pad": _pad_lead,
    "elements": _elements_lead,
}


def lead(sweep: Sweep, operator: Operator, source: Tensor, output: Tensor) -> int | None:
    """The lead of `output` over `source`, aligned; None if unknown, or so long that nothing overlaps."""
    exact = _LEADS[sweep](operator, source, output)
    return None if exact is None or aligned(exact) >= output.size else aligned(exact)
