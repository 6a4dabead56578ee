"""The output shapes of common operators at every size at once, where an operand varies or is partly unknown.

onnx gives the same shapes one size at a time, which serves for every operator that is not here. At a size
where a node is invalid no run gets past it, so a rule may give any length there.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import onnx

from memplan.runtimes.onnx.graph import Tensor, attributes_of
from memplan.runtimes.onnx.sizes import Dimension, TooManySizesError, Varying, combine, most, product, up_to

BROADCASTING = frozenset(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max
    Mean Min Mod Mul Or Pow Sub Sum Where Xor""".split()  # noqa: SIM905
)

# For these operators onnx can give a smaller shape than a runtime writes, so the rule here always decides.
OVERRULED = frozenset({"Einsum", "Slice"})

Lengths = Sequence[Dimension | None]  # None stands for an axis that the data decides.


class UnknownOperandError(Exception):
    """A rule needs a shape or a value that only the run gives."""


class Operands(NamedTuple):
    """What a rule can ask about a node."""

    node: onnx.NodeProto
    tensors: Sequence[Tensor | None]  # By position; None if omitted.

    def shape(self, position: int) -> list[Dimension]:
        tensor = self.tensors[position]
        if tensor is None or tensor.shape is None:
            raise UnknownOperandError
        return list(tensor.shape)

    def attribute(self, name: str, default: Any = None) -> Any:
        return attributes_of(self.node).get(name, default)

    def numbers(self, position: int, attribute: str = "", default: Sequence[Any] = ()) -> list[Any]:
        """Return the values of an operand, which older operator sets may give as an attribute."""
        tensor = self.tensors[position] if position < len(self.tensors) else None
        if tensor is None:
            return list(self.attribute(attribute, default))
        if None in (numbers := self.sizes(position)):
            raise UnknownOperandError
        return numbers

    def sizes(self, position: int) -> list[Any]:
        """Return the values of an operand that is a shape, with None for each that the data decides."""
        tensor = self.tensors[position]
        if tensor is None or tensor.value is None:
            raise UnknownOperandError
        return list(tensor.value.ravel().tolist())

    def axes(self, position: int, count: int) -> list[int]:
        axes = self.numbers(position, "axes", range(count))
        if any(isinstance(axis, Varying) for axis in axes):
            raise UnknownOperandError
        return axes


class Cut(NamedTuple):
    """What a Slice takes along one axis."""

    start: Dimension
    length: Dimension
    step: Dimension


def output_shape(operands: Operands) -> Lengths | None:
    """Return the shape of the node's outputs, or None if no rule gives it."""
    kind = operands.node.op_type
    rule = _broadcasting if kind in BROADCASTING else _RULES.get(kind)
    try:
        return rule(operands) if rule else None
    except (UnknownOperandError, TooManySizesError, LookupError, ValueError, TypeError, ArithmeticError):
        return None  # If the node is malformed, onnx says how.


def cuts(operands: Operands) -> list[Cut]:
    """Return what a Slice node takes along each axis of its input."""
    shape = operands.shape(0)
    starts, ends = operands.numbers(1, "starts"), operands.numbers(2, "ends")
    steps = operands.numbers(4, default=[1] * len(starts))
    result = [Cut(0, size, 1) for size in shape]
    for axis, start, end, step in zip(operands.axes(3, len(starts)), starts, ends, steps, strict=True):
        first = combine(_slice_start, shape[axis], start, step)
        result[axis] = Cut(first, _length(_slice_length, shape[axis], first, end, step), step)
    return result


def _length(function: Callable[..., Any], *operands: Any) -> Dimension:
    length: Dimension = combine(lambda *tables: np.maximum(function(*tables), 0).astype(np.int64), *operands)
    return length


def _broadcast_axis(first: Dimension | None, second: Dimension | None) -> Dimension | None:
    if first == 1 or second in (1, first):
        return second if first == 1 else first
    if isinstance(first, int) or isinstance(second, int):
        return first if isinstance(first, int) else second
    if first is None or second is None:
        return None
    try:
        return _length(lambda a, b: np.where(a == 1, b, a), first, second)
    except TooManySizesError:
        return up_to(first.symbol + second.symbol, max(first.most, second.most))


def _broadcast(shapes: Sequence[Lengths]) -> Lengths:
    rank = max(map(len, shapes))
    padded = [[*[1] * (rank - len(shape)), *shape] for shape in shapes]
    return [reduce(_broadcast_axis, sizes) for sizes in zip(*padded, strict=True)]


def _broadcasting(operands: Operands) -> Lengths | None:
    if operands.attribute("broadcast"):  # Before operator set 7, the second operand was fitted to the first.
        return None
    return _broadcast([operands.shape(position) for position in range(len(operands.tensors))])


def _given_shape(operands: Operands, position: int = 0) -> Lengths:
    return [None if size is None else _length(np.asarray, size) for size in operands.sizes(position)]


def _expand(operands: Operands) -> Lengths:
    return _broadcast([operands.shape(0), _given_shape(operands, 1)])


def _tile(operands: Operands) -> Lengths:
    pairs = zip(operands.shape(0), _given_shape(operands, 1), strict=True)
    return [None if times is None else product([size, times]) for size, times in pairs]


def _slice(operands: Operands) -> Lengths:
    try:
        return [cut.length for cut in cuts(operands)]
    except UnknownOperandError:
        shape = operands.shape(0)
        count = operands.shape(1)[0]
        sliced = {axis % len(shape) for axis in operands.axes(3, most(count))}
        return [None if axis in sliced else size for axis, size in enumerate(shape)]


def _flatten(operands: Operands) -> list[Dimension]:
    shape, axis = operands.shape(0), operands.attribute("axis", 1)
    return [product(shape[:axis]), product(shape[axis:])]


def _reshape(operands: Operands) -> Lengths:
    source, shape = operands.shape(0), operands.sizes(1)
    for axis, size in enumerate(source[: len(shape)] if not operands.attribute("allowzero") else ()):
        if shape[axis] == 0:
            shape[axis] = size
        elif isinstance(shape[axis], Varying) and shape[axis].least <= 0 and shape[axis] != size:
            # A computed 0 copies the input's axis too. With no elements in all, the 0 serves as well.
            shape[axis] = combine(
                lambda new, old, count: np.where((new == 0) & (count > 0), old, new),
                *(shape[axis], size, product(source)),
            )
    if any(isinstance(size, Varying) and size.least < 0 for size in shape):
        raise UnknownOperandError
    if -1 in shape and None in shape:
        shape[shape.index(-1)] = None
    elif -1 in shape:
        others = product([size for size in shape if size != -1])
        shape[shape.index(-1)] = _length(_quotient, product(source), others)
    return shape


def _quotient(count: Any, others: Any) -> Any:
    """Where the other axes are empty, -1 has no meaning. Its usual length keeps a fixed axis fixed."""
    quotient = count // np.maximum(others, 1)
    return np.where(others > 0, quotient, np.min(quotient, where=others > 0, initial=np.max(quotient)))


def _concat(operands: Operands) -> list[Dimension]:
    shapes = [operands.shape(position) for position in range(len(operands.tensors))]
    shape = [
        next((size for size in sizes if isinstance(size, int)), sizes[0])
        for sizes in zip(*shapes, strict=True)
    ]
    axis = operands.attribute("axis", 1)
    shape[axis] = _length(lambda *sizes: sum(sizes), *(each[axis] for each in shapes))
    return shape


def _slice_start(size: Any, start: Any, step: Any) -> Any:
    start = np.clip(start, -(2**62), 2**62)
    return np.maximum(np.minimum(np.where(start < 0, start + size, start), size - (step < 0)), 0)


def _slice_length(size: Any, first: Any, end: Any, step: Any) -> Any:
    # To onnxruntime the largest integer means "to the end" even backwards, where onnx takes nothing.
    end = np.where((step < 0) & np.isin(end, (2**31 - 1, 2**63 - 1)), -(2**62), np.clip(end, -(2**62), 2**62))
    end = np.clip(np.where(end < 0, end + size, end), np.where(step < 0, -1, 0), size - (step < 0))
    return np.minimum(-((first - end) // step), size)


def _pad(operands: Operands) -> list[Dimension]:
    shape, pads = operands.shape(0), operands.numbers(1, "pads")
    axes = operands.axes(3, len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        shape[axis] = _length(lambda *lengths: sum(lengths), shape[axis], before, after)
    return shape


def _range(operands: Operands) -> list[Dimension]:
    (start,), (limit,), (delta,) = map(operands.numbers, range(3))
    return [_length(lambda a, b, step: np.ceil((b - a) / np.float64(step)), start, limit, delta)]


def _windows(operands: Operands) -> list[Dimension] | None:
    """Convolutions and pools."""
    kind, (batch, channels, *sizes) = operands.node.op_type, operands.shape(0)
    padding = operands.attribute("auto_pad", b"NOTSET")
    if operands.attribute("ceil_mode") or operands.attribute("output_shape"):
        return None
    if padding.startswith(b"SAME") and (kind == "ConvTranspose" or operands.attribute("pads")):
        return None
    kernel = operands.attribute("kernel_shape")
    if "Conv" in kind:
        weights = operands.shape(3 if kind == "QLinearConv" else 1)
        kernel, groups = kernel or weights[2:], operands.attribute("group", 1)
        channels = product([weights[1], groups]) if kind == "ConvTranspose" else weights[0]
    ones, zeros = [1] * len(sizes), [0] * 2 * len(sizes)
    strides, dilations = operands.attribute("strides", ones), operands.attribute("dilations", ones)
    pads, extra = operands.attribute("pads", zeros), operands.attribute("output_padding", zeros)

    def length(size: Any, taps: Any, axis: int) -> Any:
        span = (taps - 1) * dilations[axis] + 1 - pads[axis] - pads[axis + len(sizes)]
        if kind == "ConvTranspose":
            return (size - 1) * strides[axis] + span + extra[axis]
        if padding.startswith(b"SAME"):
            return -(-size // strides[axis])
        # onnx and onnxruntime round towards zero, so a window a little too wide still gives one position.
        return np.where(size < span, -((span - size) // strides[axis]), (size - span) // strides[axis]) + 1

    return [batch, channels, *(_length(length, size, kernel[axis], axis) for axis, size in enumerate(sizes))]


def _einsum(operands: Operands) -> Lengths:
    """Axes with one label broadcast, as do those under an ellipsis."""
    terms, arrow, result = operands.attribute("equation").decode().replace(" ", "").partition("->")
    lengths: dict[str, Dimension | None] = {}
    batches = []
    for position, term in enumerate(terms.split(",")):
        shape, (before, _, after) = operands.shape(position), term.partition("...")
        batch = slice(len(before), len(shape) - len(after))
        batches.append(shape[batch])
        del shape[batch]
        for label, size in zip(before + after, shape, strict=True):
            lengths[label] = _broadcast_axis(lengths.get(label, 1), size)
    if not arrow:
        result = "..." + "".join(sorted(label for label in lengths if terms.count(label) == 1))
    before, ellipsis, after = result.partition("...")
    return [*map(lengths.get, before), *(_broadcast(batches) if ellipsis else ()), *map(lengths.get, after)]


def past_length(operands: Operands) -> Dimension:
    """Return the length of the cache that a GroupQueryAttention is given."""
    return operands.shape(3)[2] if operands.tensors[3] else 0


def ceilings(operands: Operands) -> list[int] | None:
    """Return how long an axis of the node's result can be whatever the data, by axis or as one for all."""
    kind = operands.node.op_type
    if kind == "GroupQueryAttention" and not operands.attribute("sliding_window_cache"):
        try:
            return [most(past_length(operands)) + most(operands.shape(0)[1])]
        except UnknownOperandError:
            return None
    if kind not in ("Slice", "TopK", "NonZero", "Unique", "Compress", "NonMaxSuppression"):
        return None
    data = operands.tensors[0]
    if data is None or data.shape is None:
        return None
    if kind in ("Slice", "TopK"):
        return list(map(most, data.shape))
    if kind == "NonMaxSuppression":  # Each box can be chosen once for each class.
        scores = operands.tensors[1]
        return [scores.elements] if scores else None
    axis = operands.attribute("axis")
    return [data.elements if axis is None else most(data.shape[axis])]


_RULES: dict[str, Callable[[Operands], Lengths | None]] = {
    "Concat": _concat,
    "ConstantOfShape": _given_shape,
    "Einsum": _einsum,
    "Expand": _expand,
    "Flatten": _flatten,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
    "Tile": _tile,
    **dict.fromkeys(
        ["Conv", "ConvInteger", "ConvTranspose", "QLinearConv", "AveragePool", "MaxPool"], _windows
    ),
}
