"""The output shape of Resize and Upsample, which depends on the precision of a runtime's arithmetic."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx

from memplan.runtimes.onnx.graph import Partial, Tensor
from memplan.runtimes.onnx.shape_rules import Operands, UnknownOperandError
from memplan.runtimes.onnx.sizes import TooManySizesError, combine

OPERATORS = ("Resize", "Upsample")
_PRECISIONS = np.float32, np.float64


def with_room_for_rounding(
    node: onnx.NodeProto, version: int, inputs: Sequence[Tensor | None], inferred: Partial
) -> Partial:
    """The inferred output, with each axis as long as either float32 or float64 makes it.

    Scaling 100 by 0.7 gives 70 in float32, which onnxruntime uses, and 69 in float64, which onnx uses.
    """
    operands = Operands(node, inputs)
    try:
        shape = operands.shape(0)
        scales = operands.numbers(2 if node.op_type == "Resize" and version >= 11 else 1, "scales")
        sizes, axes = operands.numbers(3), operands.attribute("axes") or range(len(shape))
        policy = operands.attribute("keep_aspect_ratio_policy", b"stretch")
        lengths = [shape[axis] for axis in axes]
        if len(scales) == len(axes):
            sizes = [combine(_scaled, *pair) for pair in zip(lengths, scales, strict=True)]
        elif len(sizes) != len(axes):
            return inferred
        elif policy != b"stretch":
            choose = np.minimum if policy == b"not_larger" else np.maximum
            sizes = [combine(_fitted, choose, length, *sizes, *lengths) for length in lengths]
    except (UnknownOperandError, TooManySizesError):
        return inferred
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return inferred._replace(shape=shape)


def _scaled(length: Any, scale: Any) -> Any:
    single, double = (real(length) * real(scale) for real in _PRECISIONS)
    return np.maximum(single, double).astype(np.int64)


def _fitted(choose: np.ufunc, length: Any, *sizes_then_lengths: Any) -> Any:
    """Return the length of an axis when all are scaled by one ratio, the least or the greatest."""
    count = len(sizes_then_lengths) // 2
    pairs = list(zip(sizes_then_lengths[:count], sizes_then_lengths[count:], strict=True))
    results = [
        real(length) * reduce(choose, (real(size) / real(np.maximum(old, 1)) for size, old in pairs)) + 0.5
        for real in _PRECISIONS
    ]
    return np.maximum(results[0], results[1]).astype(np.int64)
