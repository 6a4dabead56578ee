"""Describes how the window of a convolution or pool slides over its NHWC input."""

from typing import NamedTuple

from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import Operator, Tensor


class Axis(NamedTuple):
    """How a window slides along one axis."""

    outputs: int
    stride: int = 1
    padding: int = 0  # Before the first input.
    inputs: int = 1
    taps: int = 1
    dilation: int = 1

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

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
    return Axis(
        outputs, stride, max(0, (outputs - 1) * stride + extent - inputs) // 2, inputs, taps, dilation
    )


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


class Convolution(NamedTuple):
    """The dimensions of a CONV_2D or DEPTHWISE_CONV_2D, by which a kernel library picks its kernel."""

    batches: int
    rows: Axis
    columns: Axis
    channels: int
    output_channels: int
    is_depthwise: bool
    is_grouped: bool
    """This is true of a CONV_2D whose filters each see only some of the channels."""

    @classmethod
    def of(cls, operator: Operator) -> "Convolution":
        """Read the dimensions off an operator. Raise ValueError if its shapes and options disagree."""
        (source, weights, *_), output = operator.given_inputs, operator.outputs[0]
        axes = window_axes(operator, source, output)
        if axes is None:
            raise ValueError("not a convolution")
        is_depthwise = operator.kind == "DEPTHWISE_CONV_2D"
        is_grouped = not is_depthwise and weights.shape[3] != source.shape[3]
        return cls(source.shape[0], *axes, source.shape[3], output.shape[3], is_depthwise, is_grouped)

    @property
    def taps(self) -> int:
        return self.rows.taps * self.columns.taps
