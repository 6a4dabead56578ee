"""Describes the scratch buffers and persistent data of Espressif's ESP-NN under esp-tflite-micro.

The sizes are those of ESP-NN 1.2.3 under esp-tflite-micro 1.4.0, with the optimised kernels, as by default.
The ESP32-S3's kernels are largely assembly, and have not been run. So no tensors share bytes in an operator.
"""

from dataclasses import dataclass
from typing import Literal

from memplan.heuristics.intervals import round_up
from memplan.runtimes.tflite.file.model import Operator, Tensor
from memplan.runtimes.tflite.kernels.library import Library
from memplan.runtimes.tflite.kernels.persistent import WORD, Persistent
from memplan.runtimes.tflite.kernels.windows import Axis, Convolution

Chip = Literal["esp32", "esp32-s3"]

_RECORD_SIZES = {"CONV_2D": 60, "DEPTHWISE_CONV_2D": 60, "SOFTMAX": 64}
# Above these sizes, a depthwise kernel copies only a few rows of its input at a time.
_MAX_PADDED_COPY = 40 * 1024
_MAX_WIDENED_COPY = 48 * 1024


@dataclass(frozen=True, kw_only=True)
class EspNn(Library):
    """ESP-NN on one chip. The ESP32 runs portable C, which asks for no scratch in convolutions."""

    chip: Chip
    rules: str = "any"

    def scratch(self, operator: Operator) -> list[int] | None:
        if _is_int8_softmax(operator):
            return [WORD * operator.given_inputs[0].shape[1]]
        is_convolution = operator.kind in ("CONV_2D", "DEPTHWISE_CONV_2D")
        if self.chip == "esp32-s3" and is_convolution and operator.given_inputs[0].type == "int8":
            shape, weights = Convolution.of(operator), operator.given_inputs[1]
            unpacked = [weights.elements] if weights.type == "int4" else []
            copies = _depthwise_scratch(shape) if shape.is_depthwise else _convolution_scratch(shape)
            return [*unpacked, copies]
        return super().scratch(operator)

    def lead(self, operator: Operator, source: Tensor, output: Tensor, reference: int) -> int | None:
        return None

    def persistent(self, operator: Operator) -> Persistent | None:
        reference = super().persistent(operator)
        if reference is None or operator.kind not in _RECORD_SIZES:
            return reference
        return reference._replace(init=[_RECORD_SIZES[operator.kind]])

    def fault(self, operator: Operator) -> str | None:
        if _is_int8_softmax(operator) and (shape := operator.given_inputs[0].shape)[-1] > shape[1]:
            return (
                "ESP-NN sizes SOFTMAX's scratch buffer by the second axis and fills it along the last, so it "
                "can overwrite other tensors, with or without a plan. Reshape the input to two dimensions."
            )
        return None


def _is_int8_softmax(operator: Operator) -> bool:
    return operator.kind == "SOFTMAX" and operator.given_inputs[0].type == operator.outputs[0].type == "int8"


def _convolution_scratch(shape: Convolution) -> int:
    """Return the ESP32-S3's room for copies of the filter and of the padded input, with its margins."""
    rows, columns, channels, filters = shape.rows, shape.columns, shape.channels, shape.output_channels
    if shape.taps == 1 and rows.stride == columns.stride == 1:
        pixels, padded = rows.inputs * columns.inputs, round_up(channels, 8)
        copied_pixels = pixels if padded > channels else 0
        transposed_pixels = 16 if pixels >= 8 else 0
        return padded * (filters + copied_pixels + transposed_pixels) + 64
    filter_row, window = columns.taps * channels, shape.taps * channels
    if filter_row < 16 <= window:  # Short rows are gathered into one window, beside each filter's copy.
        return WORD * filters + (filters + 1) * round_up(window, 16) + 96
    filter_copies = shape.taps * round_up(channels, 16) + rows.taps * round_up(filter_row, 16)
    copied_pixels = _grown_pixels(shape, 2 * rows.padding, 2 * columns.padding)
    copied_pixels += _grown_pixels(shape, max(0, _overhang(rows)), max(0, _overhang(columns)))
    return (filter_copies + WORD) * filters + copied_pixels * channels + 64


def _depthwise_scratch(shape: Convolution) -> int:
    """Return the ESP32-S3's room for copies of the filter and input, which most kernels widen to 16 bits."""
    rows, columns, channels = shape.rows, shape.columns, shape.channels
    multiplier, pixels = shape.output_channels // channels, rows.inputs * columns.inputs
    widened = 2 * (shape.taps * shape.output_channels + pixels * channels)
    if multiplier > 1 or channels < 4:
        return widened + 32 if multiplier % 4 == 0 else 32
    if channels % 8:
        padded = round_up(channels, 8)
        output = round_up(rows.outputs * columns.outputs * padded, 16)
        return 2 * (shape.taps + pixels) * padded + output + 3 * WORD * padded + 16
    if rows.taps == columns.taps == 3:
        return widened + 32 if channels == 8 else _depthwise_3x3_scratch(shape)
    if widened > _MAX_WIDENED_COPY:
        return 2 * (shape.taps + rows.taps * columns.inputs) * channels + 32
    return widened + 32


def _depthwise_3x3_scratch(shape: Convolution) -> int:
    rows, columns, channels = shape.rows, shape.columns, shape.channels
    if channels % 16:  # The filter, the input and the output are all copied with more channels.
        height, width = (axis.inputs + 2 * axis.padding + max(0, _overhang(axis)) for axis in (rows, columns))
        return (shape.taps + height * width + rows.outputs * columns.outputs) * round_up(channels, 16) + 64
    is_padded = rows.padding or columns.padding
    more_rows, more_columns = (2 * axis.padding if is_padded else _overhang(axis) for axis in (rows, columns))
    copied_pixels = _grown_pixels(shape, more_rows, more_columns)
    if copied_pixels * channels > _MAX_PADDED_COPY:
        copied_pixels = rows.taps * (columns.inputs + more_columns)
    return (shape.taps + copied_pixels) * channels + 16


def _overhang(axis: Axis) -> int:
    """Return ESP-NN's estimate of how far the last window passes the end of the input."""
    return axis.outputs * axis.stride + axis.taps - 1 - axis.inputs


def _grown_pixels(shape: Convolution, rows: int, columns: int) -> int:
    """Return the pixels in a copy of the input with more rows and columns. With none, no copy is made."""
    return (shape.rows.inputs + rows) * (shape.columns.inputs + columns) if rows or columns else 0


ESP32, ESP32_S3 = (
    EspNn(name=f"esp-nn-{chip}", description=f"sized for ESP-NN 1.2.3 on the {chip.upper()}", chip=chip)
    for chip in tuple[Chip, ...](("esp32", "esp32-s3"))
)
