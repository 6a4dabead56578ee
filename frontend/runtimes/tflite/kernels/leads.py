"""How far below a dying input an operator's output must start, so that the two may overlap.

A kernel that sweeps its output in order may write over input that it will not read again. The lead is
the most by which the end of the piece being written ever runs ahead of the lowest byte that piece reads.
Each function returns None for a form that it does not fully understand.
"""

from collections.abc import Callable
from typing import Literal

from memplan.runtimes.tflite.file.model import Operator, Tensor
from memplan.runtimes.tflite.kernels.windows import Axis, window_axes

Sweep = Literal["window", "rows", "pad", "elements"]


def _axis_lead(axis: Axis, output_pitch: int, input_pitch: int) -> int:
    """Return the most bytes by which an output position is ahead of its window's first input."""
    # That distance is concave, and bends only between the two positions where the window leaves the padding.
    bend, last = axis.padding // axis.stride, axis.outputs - 1
    positions = (min(position, last) for position in (bend, bend + 1, last))
    return max(at * output_pitch - axis.first_input(at) * input_pitch for at in positions)


def _window_lead(operator: Operator, source: Tensor, output: Tensor) -> int | None:
    """Convolutions and pools write one NHWC pixel after another, each from a window of the input."""
    axes = window_axes(operator, source, output)
    if axes is None:
        return None
    (rows, columns), batches = axes, Axis(output.shape[0])
    output_pitch, input_pitch = output.shape[3] * output.width, source.shape[3] * source.width
    lead = output_pitch
    for dimension, axis in ((2, columns), (1, rows), (0, batches)):
        lead += _axis_lead(axis, output_pitch, input_pitch)
        output_pitch *= output.shape[dimension]
        input_pitch *= source.shape[dimension]
    return lead


def _piecewise_lead(pieces: int, source: Tensor, output: Tensor) -> int:
    """Each piece of the output is made from the same piece of the input."""
    output_pitch, input_pitch = output.size // pieces, source.size // pieces
    return output_pitch + _axis_lead(Axis(pieces), output_pitch, input_pitch)


def _rows_lead(operator: Operator, source: Tensor, output: Tensor) -> int | None:
    """A fully connected layer makes each row of its output from one row of its input."""
    weights = operator.weights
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
    """Return the lead of `output` over `source`, to the byte, or None if it is not known."""
    return _LEADS[sweep](operator, source, output)
