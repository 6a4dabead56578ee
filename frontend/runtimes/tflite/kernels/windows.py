"""Describes how the window of a convolution or pool slides over its NHWC input."""

from typing import NamedTuple

from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import Operator, Tensor


class Axis(NamedTuple):
    """How a window slides along one axis."""

    outputs: int
    stride: int = 1
    padding: int = 0  # Before the first input.

    def first_input(self, position: int) -> int:
        """Return where the window of an output `position` starts, leaving out the padding."""
        return max(0, position * self.stride - self.padding)


def axis(inputs: int, outputs: int, taps: int, stride: int, dilation: int, padding: int) -> Axis | None:
    """Return the axis, or None if such a window would not give that many `outputs`."""
    if min(taps, stride, dilation) < 1:
        return None
    extent = (taps - 1) * dilation + 1
    starts = {schema.Padding.SAME: inputs, schema.Padding.VALID: inputs - extent + 1}.get(padding, 0)
    if outputs != (starts + stride - 1) // stride:
        return None
    return Axis(outputs, stride, max(0, (outputs - 1) * stride + extent - inputs) // 2)


def window_axes(operator: Operator, source: Tensor, output: Tensor) -> tuple[Axis, Axis] | None:
    """Return the rows and the columns, or None for a form that is not fully understood."""
    if len(source.shape) != 4 or len(output.shape) != 4 or source.shape[0] != output.shape[0]:
        return None
    options, weights = operator.flat.builtinOptions, operator.weights
    is_convolution = isinstance(options, schema.Conv2DOptionsT | schema.DepthwiseConv2DOptionsT)
    if isinstance(options, schema.Pool2DOptionsT):
        taps, dilation = (options.filterHeight, options.filterWidth), (1, 1)
    elif is_convolution and weights and len(weights.shape) == 4:
        taps, dilation = weights.shape[1:3], (options.dilationHFactor, options.dilationWFactor)
    else:
        return None
    rows = axis(source.shape[1], output.shape[1], taps[0], options.strideH, dilation[0], options.padding)
    columns = axis(source.shape[2], output.shape[2], taps[1], options.strideW, dilation[1], options.padding)
    return (rows, columns) if rows and columns else None
