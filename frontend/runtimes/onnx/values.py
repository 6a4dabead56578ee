"""Follows the values of small tensors, since shapes are computed from them.

A value with varying elements is an array of objects, in which those elements are `Varying`. An element that
only the data decides is None, so that the other axes of a shape built around it stay known.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from memplan.runtimes.onnx.graph import Partial, Tensor, attributes_of
from memplan.runtimes.onnx.sizes import TooManySizesError, Varying, combine, product

# Values are followed only through tensors this small, and through operators that exporters compute shapes
# with. The cost of these is bounded by the size of their operands, whatever a file says.
MAX_FOLDED_ELEMENTS = 1024
_ELEMENTWISE = frozenset(
    """Abs Add And Cast CastLike Ceil Clip Div Equal Floor Greater GreaterOrEqual Less LessOrEqual Max Min Mod
    Mul Neg Not Or Pow Reciprocal Round Sign Sqrt Sub Sum Where Xor""".split()  # noqa: SIM905
)
# These only move the elements of some operands, given by position, or of all.
_MOVING: dict[str, tuple[int, ...] | None] = {
    "Concat": None,
    **dict.fromkeys(["ScatterElements", "ScatterND"], (0, 2)),
    **dict.fromkeys(["Gather", "GatherElements", "GatherND", "Slice", "Split", "Transpose", "Expand"], (0,)),
    **dict.fromkeys(["Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"], (0,)),
}
_REDUCING: dict[str, np.ufunc] = {
    "ReduceMax": np.maximum,
    "ReduceMin": np.minimum,
    "ReduceProd": np.multiply,
    "ReduceSum": np.add,
}
_FOLLOWED = {*_ELEMENTWISE, *_MOVING, *_REDUCING, "Constant", "ConstantOfShape", "CumSum", "NonZero", "Range"}

Value = NDArray[Any]


def fold(
    node: onnx.NodeProto,
    versions: Mapping[str, int],
    inputs: Sequence[Tensor | None],
    outputs: Sequence[Partial],
) -> Sequence[Value]:
    """Return the values of a standard node's outputs, if they are small and do not depend on data."""
    if node.op_type in ("Shape", "Size") and inputs[0]:
        return _measure(node, inputs[0])
    if node.op_type == "Concat":
        inputs = [tensor and _with_blanks(tensor) for tensor in inputs]
    operands = [tensor.value for tensor in inputs if tensor and tensor.value is not None]
    if node.op_type not in _FOLLOWED or len(operands) < sum(tensor is not None for tensor in inputs):
        return ()
    if node.op_type != "NonZero" and not all(map(_is_small, outputs)):
        return ()
    from onnx.reference import ReferenceEvaluator

    try:
        with warnings.catch_warnings(action="ignore"):
            evaluator = ReferenceEvaluator(helper.make_graph([node], "", [], []), opsets=dict(versions))
            run = partial(_run, evaluator, node)
            if not any(map(varies, operands)):
                return run(*operands)
            if node.op_type in _ELEMENTWISE:
                return [_element_by_element(run, [tensor for tensor in inputs if tensor])]
            if node.op_type in _MOVING and "reduction" not in attributes_of(node):
                return _moved(run, _MOVING[node.op_type] or range(len(operands)), operands)
            if node.op_type in _REDUCING and set(shape := outputs[0].shape or ()) <= {1}:
                total = reduce(partial(combine, _REDUCING[node.op_type]), operands[0].flat)
                return [np.full([1] * len(shape), total, object)]
    except Exception:  # The value stays unknown, and a shape that needs it is reported.
        pass
    return ()


def varies(value: Value | None) -> bool:
    return value is not None and value.dtype == object


def typed(value: Value, element_type: int) -> Value | None:
    """Return the value as a tensor of this type holds it, or None if it is not made of numbers."""
    if varies(value) and any(isinstance(element, Varying | None) for element in value.flat):
        return value
    if value.dtype.kind not in "biufO" or element_type == onnx.TensorProto.STRING:
        return None
    return value.astype(helper.tensor_dtype_to_np_dtype(element_type))


def stored_value(tensor: onnx.TensorProto, folder: Path) -> Value | None:
    """The content of a small tensor, from the model or from its external data. None if it is not there."""
    if not _is_small(Partial(tensor.data_type, tensor.dims)) or tensor.data_type == onnx.TensorProto.STRING:
        return None
    copy = onnx.TensorProto()
    copy.CopyFrom(tensor)  # Loading external data changes the tensor.
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            # Without a length, or with a wrong one, the whole file of weights would be read.
            length = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
            copy.external_data.add(key="length", value=str(length))
        with warnings.catch_warnings(action="ignore"):
            return numpy_helper.to_array(copy, str(folder))
    except Exception:  # Weights are often left behind, and only a shape that needs them is an error.
        return None


def _with_blanks(tensor: Tensor) -> Tensor:
    is_shape = tensor.element_type == onnx.TensorProto.INT64 and tensor.shape == (tensor.elements,)
    if tensor.value is None and is_shape and tensor.elements <= MAX_FOLDED_ELEMENTS:
        return replace(tensor, value=np.full(tensor.elements, None))
    return tensor


def _run(evaluator: Any, node: onnx.NodeProto, *operands: Value) -> list[Value]:
    feeds = dict(zip(filter(None, node.input), operands, strict=True))
    return [np.asarray(result) for result in evaluator.run(list(filter(None, node.output)), feeds)]


def _element_by_element(run: partial[list[Value]], inputs: Sequence[Tensor]) -> Value:
    """Run the operator once for each element of its result, on that element's operands at every size."""
    types = [helper.tensor_dtype_to_np_dtype(tensor.element_type) for tensor in inputs]

    def on_tables(*tables: Any) -> Value:
        if any(table is None for table in tables):
            return np.array(None)
        return run(*map(np.asarray, tables, types))[0]

    elements = np.broadcast(*(np.asarray(tensor.value) for tensor in inputs), 0)
    return np.array([combine(on_tables, *each[:-1]) for each in elements], object).reshape(elements.shape)


def _moved(run: partial[list[Value]], positions: Sequence[int], operands: Sequence[Value]) -> list[Value]:
    """Run the operator on the elements' serial numbers, to see where each one goes."""
    elements: list[Any] = []
    numbered = list(operands)
    for position in positions:
        value = operands[position]
        numbered[position] = np.arange(value.size).reshape(value.shape) + len(elements)
        elements += value.ravel().tolist()
    if any(map(varies, numbered)):
        return []
    return [np.array(elements, object)[result.ravel()].reshape(result.shape) for result in run(*numbered)]


def _is_small(tensor: Partial) -> bool:
    if tensor.shape is None:
        return False
    # An empty tensor counts by its other axes, which NumPy may allocate on the way.
    sizes = [max(size, 1) for size in tensor.shape if isinstance(size, int) and size >= 0]
    return len(sizes) == len(tensor.shape) and math.prod(sizes) <= MAX_FOLDED_ELEMENTS


def _measure(node: onnx.NodeProto, tensor: Tensor) -> list[Value]:
    """Shape or Size."""
    if tensor.shape is None:
        return []
    limits = attributes_of(node)
    shape = tensor.shape[limits.get("start") : limits.get("end")]
    try:
        return [np.array(shape if node.op_type == "Shape" else product(shape), object)]
    except TooManySizesError:
        return []
