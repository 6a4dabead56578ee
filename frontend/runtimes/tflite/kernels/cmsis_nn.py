"""Describes the scratch buffers, overlaps and persistent data of Arm's CMSIS-NN under TFLite Micro.

The rules are those of commit 4ab83cc3 (June 2026), with the kernels optimised for speed, as by default.
docs/devices.md says how far they hold for other versions. Operators on floats run the reference kernels.
"""

import math
from dataclasses import dataclass
from typing import Literal

from memplan.heuristics.intervals import round_up
from memplan.runtimes.tflite.file.model import Operator, Tensor
from memplan.runtimes.tflite.kernels.formulas import option
from memplan.runtimes.tflite.kernels.library import Library
from memplan.runtimes.tflite.kernels.persistent import QUANTISED, WORD, Persistent, by_operator
from memplan.runtimes.tflite.kernels.windows import Convolution, axis

CodePath = Literal["plain", "dsp", "helium"]
Kernel = Literal["pointwise", "strided pointwise", "1xN", "general", "3x3", "optimised", "generic"]

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_SWEEPING = (*_CONVOLUTIONS, "AVERAGE_POOL_2D", "MAX_POOL_2D", "FULLY_CONNECTED", "PAD", "PADV2")
_HELIUM_CHANNELS = 124  # The optimised depthwise kernel passes over the image once for each such block.
_HELIUM_PIXELS = 4  # The matrix kernel makes this many pixels at once.
_RECORD_SIZES = by_operator(
    {
        36: "AVERAGE_POOL_2D BATCH_MATMUL MAX_POOL_2D",
        40: "SVDF",
        60: "CONV_2D DEPTHWISE_CONV_2D",
        64: "SOFTMAX",
        72: "FULLY_CONNECTED",
        76: "TRANSPOSE_CONV",
        912: "UNIDIRECTIONAL_SEQUENCE_LSTM",
    }
)


@dataclass(frozen=True, kw_only=True)
class CmsisNn(Library):
    """CMSIS-NN on one of its three code paths, which the processor selects when it is compiled."""

    path: CodePath

    def scratch(self, operator: Operator) -> list[int] | None:
        if operator.kind in _CONVOLUTIONS and _data_type(operator) in QUANTISED:
            return _nonzero(self._convolution_scratch(operator))
        match operator.kind, _data_type(operator):
            case "AVERAGE_POOL_2D", "int8" | "int16":
                return [WORD * operator.outputs[0].shape[-1]] if self.path == "dsp" else []
            case "FULLY_CONNECTED", "int8":
                return self._dense_scratch(operator)
            case "TRANSPOSE_CONV", "int8":
                return self._transposed_scratch(operator)
            case "BATCH_MATMUL", "int8":
                return self._kernel_sums(operator.outputs[0].shape[-1])
            case "UNIDIRECTIONAL_SEQUENCE_LSTM", "int8" | "int16":
                return [_cell_state(operator).size] * 3
        return super().scratch(operator)

    def lead(self, operator: Operator, source: Tensor, output: Tensor, reference: int) -> int | None:
        if operator.kind not in _SWEEPING or source.type not in QUANTISED:
            return reference
        operand_types = [tensor.type for tensor in operator.given_inputs]
        if "int4" in operand_types or operand_types == ["int16", "int8", "int32"]:
            return None  # These kernels have not been run with an overlap.
        if source.type == "int16":
            return reference
        if self.fault(operator):
            return None
        if operator.kind in _CONVOLUTIONS:
            return self._convolution_lead(Convolution.of(operator), reference)
        if operator.kind == "FULLY_CONNECTED" and _is_pointwise_dense(operator):
            pixels = output.elements // output.shape[-1]
            return self._pointwise_lead(pixels, source.elements // pixels, output.shape[-1])
        return reference

    def persistent(self, operator: Operator) -> Persistent | None:
        reference = super().persistent(operator)
        if reference is None or operator.kind not in _RECORD_SIZES:
            return reference
        prepare, data_type = list(reference.prepare), _data_type(operator)
        match operator.kind, data_type:
            case "CONV_2D" | "DEPTHWISE_CONV_2D", "float32":
                prepare = []
            case "FULLY_CONNECTED", "int8" if _is_dense_by_rows(operator) and _has_fixed_weights(operator):
                prepare += self._kernel_sums(operator.outputs[0].shape[-1])
            case "SVDF", "int8":
                prepare += self._kernel_sums(operator.given_inputs[1].shape[0])
            case "UNIDIRECTIONAL_SEQUENCE_LSTM", "int8" | "int16":
                sum_size = 4 if data_type == "int8" else 8
                prepare += [sum_size * _cell_state(operator).shape[-1]] * 8
        return Persistent([_RECORD_SIZES[operator.kind]], prepare)

    def fault(self, operator: Operator) -> str | None:
        if operator.kind in _CONVOLUTIONS and _data_type(operator) == "int8":
            shape = Convolution.of(operator)
            if self._has_unsure_scratch(shape):
                return (
                    "TFLite Micro may give CMSIS-NN's Helium kernel too little scratch for a 1xN depthwise "
                    "filter on one channel, with or without a plan. Export this layer as a CONV_2D."
                )
            if self._kernel(shape) == "1xN" and shape.columns.stride > 1:
                return (
                    "CMSIS-NN's Helium kernel for 1xN filters is wrong on many strided shapes, with or "
                    "without a plan. Compare this layer's results with the reference kernel's."
                )
        if operator.kind == "TRANSPOSE_CONV" and _data_type(operator) == "int8" and _skips_a_row(operator):
            return (
                "Until July 2026, CMSIS-NN's TRANSPOSE_CONV leaves a row unwritten where the top padding is "
                "no multiple of the stride, with or without a plan. Use a later version."
            )
        return None

    def _kernel(self, shape: Convolution) -> Kernel:
        """Return the kernel that CMSIS-NN picks for an int8 convolution."""
        rows, columns = shape.rows, shape.columns
        undilated = rows.dilation == columns.dilation == 1
        if shape.is_depthwise and not self._runs_as_convolution(shape):
            if shape.channels != shape.output_channels or shape.batches != 1 or not undilated:
                return "generic"
            is_3x3 = rows.taps == columns.taps == 3 and max(rows.padding, columns.padding) <= 1
            return "3x3" if is_3x3 and self.path != "helium" else "optimised"
        if shape.is_grouped:
            return "general"
        if shape.taps == 1 and undilated:
            return "pointwise" if rows.stride == columns.stride == 1 else "strided pointwise"
        is_1xn = (
            rows.inputs == rows.taps == columns.dilation == 1 and columns.stride * shape.channels % 4 == 0
        )
        return "1xN" if is_1xn and self.path == "helium" else "general"

    def _runs_as_convolution(self, depthwise: Convolution) -> bool:
        threshold = 8 if self.arm_compiler else 1
        return self.path == "helium" and depthwise.channels == 1 and depthwise.output_channels > threshold

    def _has_unsure_scratch(self, shape: Convolution) -> bool:
        """Tell whether the size depends on the stride, which TFLite Micro leaves unset here."""
        is_1xn = shape.rows.inputs == shape.rows.taps == shape.columns.dilation == 1 < shape.columns.taps
        return shape.is_depthwise and self._runs_as_convolution(shape) and is_1xn

    def _convolution_scratch(self, operator: Operator) -> int:
        shape = Convolution.of(operator)
        window, helium = shape.taps * shape.channels, self.path == "helium"
        if _data_type(operator) == "int16":
            return 0 if shape.is_depthwise else 8 * round_up(window, 8) if helium else 4 * window
        if shape.is_depthwise and operator.given_inputs[1].type == "int4":
            is_optimised = self._kernel(shape) in ("3x3", "optimised") or shape.output_channels == 1
            return (4 * _HELIUM_CHANNELS * shape.taps if helium else 2 * window) if is_optimised else 0
        copies_filter = shape.is_depthwise and self._runs_as_convolution(shape)
        return self._kernel_scratch(shape) + (shape.taps * shape.output_channels if copies_filter else 0)

    def _kernel_scratch(self, shape: Convolution) -> int:
        window = shape.taps * shape.channels
        match self._kernel(shape):
            case "general":
                return self._window_copies(window)
            case "1xN":
                edges = None if self._has_unsure_scratch(shape) else _padded_edges(shape)
                return edges or self._window_copies(window)
            case "pointwise":
                return self._pixel_copies(shape.channels)
            case "optimised":
                return {"plain": 0, "dsp": 2 * window, "helium": 4 * _HELIUM_CHANNELS * shape.taps}[self.path]
        return 0

    def _window_copies(self, window: int) -> int:
        """Return the room for two windows of 16-bit values or, on Helium, four of 8-bit values."""
        return 4 * round_up(window, 16 if self.path == "helium" else 4)

    def _pixel_copies(self, channels: int) -> int:
        return 4 * channels if self.path == "dsp" and self.arm_compiler else 0

    def _kernel_sums(self, channels: int) -> list[int]:
        """Return the buffer in which Helium's matrix kernels keep the sum of each channel's weights."""
        return [WORD * channels] if self.path == "helium" else []

    def _dense_scratch(self, operator: Operator) -> list[int]:
        weights, channels = operator.given_inputs[1], operator.outputs[0].shape[-1]
        if _is_pointwise_dense(operator):
            scales = 2 * WORD * channels if weights.scales <= 1 else 0
            return _nonzero(scales, self._pixel_copies(weights.shape[-1]))
        return (
            self._kernel_sums(channels)
            if _is_dense_by_rows(operator) and not _has_fixed_weights(operator)
            else []
        )

    def _transposed_scratch(self, operator: Operator) -> list[int]:
        """Return TRANSPOSE_CONV's two buffers. It asks for the second even when that is empty."""
        _, weights, source, *_ = operator.given_inputs
        output_channels, height, width, channels = weights.shape
        stride_h, stride_w = option(operator, "stride_h"), option(operator, "stride_w")
        if runs_reversed(operator):
            return [self._window_copies(height * width * channels), weights.elements]
        # CMSIS-NN does compare the filter's width with the vertical stride.
        columns = (source.shape[2] - 1) * stride_w + max(width, stride_h)
        return [WORD * columns * output_channels * max(height, stride_h), 0]

    def _convolution_lead(self, shape: Convolution, reference: int) -> int | None:
        match self._kernel(shape):
            case "pointwise":
                pixels = shape.batches * shape.rows.outputs * shape.columns.outputs
                return self._pointwise_lead(pixels, shape.channels, shape.output_channels)
            case "strided pointwise":
                return self._strided_pointwise_lead(shape, reference)
            case "1xN":
                return reference + 3 * shape.output_channels
            case "optimised" if self.path == "helium" and shape.channels > _HELIUM_CHANNELS:
                return None
        return None if shape.is_grouped else reference

    def _pointwise_lead(self, pixels: int, channels: int, output_channels: int) -> int | None:
        """Return Helium's lead. The others read the whole input again for each pair of output channels."""
        return _row_lead(pixels, _HELIUM_PIXELS, channels, output_channels) if self.path == "helium" else None

    def _strided_pointwise_lead(self, shape: Convolution, reference: int) -> int:
        """Return the lead of a kernel that treats each output row as a pointwise convolution of its own."""
        pixels, pitches = (
            shape.columns.outputs,
            (shape.columns.stride * shape.channels, shape.output_channels),
        )
        piece = _HELIUM_PIXELS if self.path == "helium" else pixels
        return reference - _row_lead(pixels, 1, *pitches) + _row_lead(pixels, piece, *pitches)


def _row_lead(pixels: int, piece: int, input_pitch: int, output_pitch: int) -> int:
    """Return the most by which the end of a `piece` of pixels is ahead of that piece's first input."""
    last = (pixels - 1) // piece * piece
    starts = (0, max(0, last - piece), last)  # The distance is linear in all but the last piece.
    return max(min(start + piece, pixels) * output_pitch - start * input_pitch for start in starts)


def _padded_edges(shape: Convolution) -> int | None:
    """Return the room in which the 1xN kernel pads each end of its row, or None if the two ends meet."""
    columns = shape.columns
    total = (columns.outputs - 1) * columns.stride + columns.taps - columns.inputs
    odd = int(math.fmod(total, 2))  # As in C, this has the sign of `total`.
    left = math.ceil(columns.padding / columns.stride)
    right = max(1, math.ceil((columns.padding + odd) / columns.stride)) if columns.padding + odd else 0
    if left + right > columns.outputs:
        return None
    return shape.channels * (columns.taps + max(columns.padding, (right if odd else columns.padding) - 1))


def runs_reversed(transposed: Operator) -> bool:
    """Tell whether a TRANSPOSE_CONV runs as an ordinary convolution, with its filter reversed."""
    stride = max(option(transposed, "stride_h"), option(transposed, "stride_w"))
    return stride <= 2 and transposed.given_inputs[1].shape[3] > 16


def _skips_a_row(transposed: Operator) -> bool:
    _, weights, source, *_ = transposed.given_inputs
    stride, padding = option(transposed, "stride_h"), option(transposed, "padding")
    rows = axis(transposed.outputs[0].shape[1], source.shape[1], weights.shape[1], stride, 1, padding)
    return rows is not None and rows.padding % stride != 0 and not runs_reversed(transposed)


def _data_type(operator: Operator) -> str | None:
    position = 2 if operator.kind == "TRANSPOSE_CONV" else 0
    return operator.given_inputs[position].type if position < len(operator.given_inputs) else None


def _is_pointwise_dense(operator: Operator) -> bool:
    weights = operator.given_inputs[1]
    return weights.type == "int8" and len(operator.outputs[0].shape) > 2 and weights.shape[-1] % 4 == 0


def _is_dense_by_rows(operator: Operator) -> bool:
    return operator.given_inputs[1].type == "int8" and not _is_pointwise_dense(operator)


def _has_fixed_weights(operator: Operator) -> bool:
    return all(tensor.is_constant for tensor in operator.given_inputs[1:])


def _cell_state(lstm: Operator) -> Tensor:
    return [tensor for tensor in lstm.given_inputs if tensor.is_variable][1]


def _nonzero(*sizes: int) -> list[int]:
    return [size for size in sizes if size]


def _library(path: CodePath, kernels: str) -> CmsisNn:
    description = f"correct ONLY with CMSIS-NN's {kernels} kernels, from version 7.0.0"
    return CmsisNn(name=f"cmsis-nn-{path}", description=description, path=path)


PLAIN, DSP, HELIUM = _library("plain", "plain C"), _library("dsp", "DSP"), _library("helium", "Helium")
