"""The shapes of onnxruntime's own operators, which its optimiser and quantiser write into models."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx

from memplan.runtimes.onnx.graph import Partial, Tensor, attributes_of
from memplan.runtimes.onnx.shape_rules import Operands, UnknownOperandError, past_length
from memplan.runtimes.onnx.sizes import Dimension, Shape, TooManySizesError, Varying, combine
from memplan.runtimes.onnx.values import varies

MICROSOFT, BLOCKED = "com.microsoft", "com.microsoft.nchwc"
STANDARD_VERSION = 21  # The operator set in which the likenesses below are read.
_WIDEST_BLOCK = 16  # Channels are padded to a block, whose width depends on the processor.


class Likeness(NamedTuple):
    """An operator has the shapes of the standard `operator`, applied to its inputs at `positions`."""

    operator: str
    positions: tuple[int, ...] = (0,)
    typed_like: int = 0  # The result has the type of this input, or `element_type` if that is omitted.
    element_type: int = 0


_LIKENESSES = {
    # The onnx-shape-inference package lacks these operators.
    (MICROSOFT, "FusedConv"): Likeness("Conv", (0, 1)),
    (MICROSOFT, "FusedGemm"): Likeness("Gemm", (0, 1)),
    (MICROSOFT, "DynamicQuantizeMatMul"): Likeness("MatMul", (0, 1)),
    (MICROSOFT, "MatMulIntegerToFloat"): Likeness("MatMul", (0, 1), typed_like=2),
    (MICROSOFT, "BiasSoftmax"): Likeness("Identity"),
    (MICROSOFT, "DequantizeLinear"): Likeness("Identity", typed_like=1),
    (MICROSOFT, "QuantizeLinear"): Likeness("Identity", typed_like=2, element_type=onnx.TensorProto.UINT8),
    (MICROSOFT, "NhwcMaxPool"): Likeness("MaxPool"),
    (MICROSOFT, "QLinearConv"): Likeness("Conv", (0, 3), typed_like=7),
    (BLOCKED, "Conv"): Likeness("Conv", (0, 1)),
    (BLOCKED, "ReorderInput"): Likeness("Identity"),
    (BLOCKED, "ReorderOutput"): Likeness("Identity"),
    (BLOCKED, "Upsample"): Likeness("Identity"),
    **{
        (BLOCKED, pool): Likeness(pool)
        for pool in ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
    },
    # It gives a pool the shape of its input, and QGemm the type of a scale.
    (MICROSOFT, "QLinearAveragePool"): Likeness("AveragePool"),
    (MICROSOFT, "QLinearGlobalAveragePool"): Likeness("GlobalAveragePool"),
    (MICROSOFT, "QGemm"): Likeness("Gemm", (0, 3), typed_like=8, element_type=onnx.TensorProto.FLOAT),
    # It broadcasts two varying lengths to the first, although that one may be 1.
    (MICROSOFT, "QLinearAdd"): Likeness("Add", (0, 3)),
    (MICROSOFT, "QLinearMul"): Likeness("Mul", (0, 3)),
    (MICROSOFT, "QLinearWhere"): Likeness("Sum", (0, 1, 4), typed_like=1),
    # It ignores transBatchA and transBatchB.
    (MICROSOFT, "FusedMatMul"): Likeness("MatMul", (0, 1)),
}
# Its rules for these ignore attributes that decide the shape, so they count as custom operators.
_MISJUDGED = frozenset({"GemmFloat8", "QLinearReduceMean"})


def is_known(node: onnx.NodeProto) -> bool:
    return (node.domain, node.op_type) in _LIKENESSES or _library_rule(node.domain, node.op_type) is not None


def standard_form(
    node: onnx.NodeProto, inputs: Sequence[Tensor | None]
) -> tuple[onnx.NodeProto, list[Tensor | None]] | None:
    """Return a standard node, and its inputs, from whose result `from_standard` gets this node's."""
    if (likeness := _LIKENESSES.get((node.domain, node.op_type))) is None:
        return None
    chosen = [inputs[position] for position in likeness.positions]
    shapes = [tensor.shape if tensor else None for tensor in chosen]
    if node.op_type == "FusedMatMul":
        shapes = [_transposed(node, side, shape) for side, shape in zip("AB", shapes, strict=True)]
    if shapes[0] and _channels_last(node) and node.op_type != "ReorderOutput":
        shapes[0] = (shapes[0][0], shapes[0][-1], *shapes[0][1:-1])
    names = [f"input {position}" for position in range(len(shapes))]
    standard = onnx.NodeProto(
        op_type=likeness.operator, input=names, output=node.output[:1], attribute=node.attribute
    )
    return standard, [Tensor(n, onnx.TensorProto.FLOAT, s, 0) for n, s in zip(names, shapes, strict=True)]


def from_standard(node: onnx.NodeProto, inputs: Sequence[Tensor | None], standard: Partial) -> Partial:
    *_, typed_like, element_type = _LIKENESSES[node.domain, node.op_type]
    if typed_like < len(inputs) and (tensor := inputs[typed_like]):
        element_type = tensor.element_type
    if standard.shape is None or len(standard.shape) < 3:
        return Partial(element_type, standard.shape)
    shape, attributes = list(standard.shape), attributes_of(node)
    if node.op_type == "ReorderInput":
        shape[1] = shape[1] and combine(lambda channels: channels + -channels % _WIDEST_BLOCK, shape[1])
    elif node.op_type == "ReorderOutput":
        shape[1] = attributes.get("channels")
    elif node.op_type == "Upsample":
        scales = attributes.get("scales", ())
        shape = [
            size and combine(np.multiply, size, scale) for size, scale in zip(shape, scales, strict=True)
        ]
    if _channels_last(node) and node.op_type != "ReorderInput":
        shape.append(shape.pop(1))
    return Partial(element_type, shape)


def infer(node: onnx.NodeProto, inputs: Sequence[Tensor | None]) -> list[Partial]:
    """Ask the onnx-shape-inference package about the outputs of a node that has no standard form."""
    import onnx_ir
    from onnx_shape_inference import ShapeInferenceContext

    symbols = {s.symbol: s for t in inputs if t for s in t.shape or () if isinstance(s, Varying)}

    def operand(tensor: Tensor) -> onnx_ir.Value:
        sizes = [size.symbol if isinstance(size, Varying) else size for size in tensor.shape or ()]
        value = tensor.value
        return onnx_ir.Value(
            name=tensor.name,
            shape=None if tensor.shape is None else onnx_ir.Shape(sizes),
            type=onnx_ir.TensorType(onnx_ir.DataType(tensor.element_type)),
            const_value=None if value is None or varies(value) else onnx_ir.tensor(value),
        )

    def dimension(size: Any) -> Dimension | None:
        return size if isinstance(size, int) else symbols.get(size.value)

    outputs = [onnx_ir.Value(name=name) for name in node.output]
    attributes = map(onnx_ir.serde.deserialize_attribute, node.attribute)
    operands = [operand(tensor) if tensor else None for tensor in inputs]
    converted = onnx_ir.Node(MICROSOFT, node.op_type, operands, list(attributes), outputs=outputs)
    context = ShapeInferenceContext(opset_imports={"": STANDARD_VERSION, MICROSOFT: 1})
    _library_rule(node.domain, node.op_type)(context, converted)
    results = [
        Partial(int(each.dtype or 0), None if each.shape is None else list(map(dimension, each.shape)))
        for each in outputs
    ]
    _correct(Operands(node, inputs), results)
    return [result for name, result in zip(node.output, results, strict=True) if name]


def _correct(operands: Operands, results: list[Partial]) -> None:
    """Mend those of the package's results that differ from what onnxruntime writes."""

    def set_length(position: int, axis: int, length: Dimension | None) -> None:
        if position < len(results) and (shape := results[position].shape):
            results[position] = results[position]._replace(shape=[*shape[:axis], length, *shape[axis + 1 :]])

    kind = operands.node.op_type
    if kind == "QEmbedLayerNormalization":
        results[0] = results[0]._replace(element_type=onnx.TensorProto.FLOAT)
    elif kind == "MultiHeadAttention" and len(results) > 2 and (output := results[0].shape):
        if isinstance(output[-1], int):  # Values need not be as wide as keys.
            set_length(2, 3, output[-1] // operands.attribute("num_heads"))
    elif kind == "GroupQueryAttention" and not operands.attribute("sliding_window_cache"):
        for position in 1, 2:
            set_length(position, 2, _cache_length(operands))


def _cache_length(operands: Operands) -> Dimension | None:
    """GroupQueryAttention keeps the length of a cache that has room for the total, and else extends it."""
    try:
        (total,) = operands.numbers(6)
        length: Dimension = combine(np.maximum, past_length(operands), total)
    except (UnknownOperandError, TooManySizesError):
        return None
    return length


def _transposed(node: onnx.NodeProto, side: str, shape: Shape | None) -> Shape | None:
    """Return the shape in which FusedMatMul multiplies its operand A or B."""
    if shape is None or len(shape) < 2:
        return shape
    attributes = attributes_of(node)
    if attributes.get(f"transBatch{side}"):
        shape = (*shape[1:-1], shape[0], shape[-1])
    return (*shape[:-2], shape[-1], shape[-2]) if attributes.get(f"trans{side}") else shape


def _channels_last(node: onnx.NodeProto) -> bool:
    return node.op_type == "NhwcMaxPool" or bool(attributes_of(node).get("channels_last"))


@cache
def _library_rule(domain: str, operator: str) -> Any:
    # onnxruntime puts its layer normalisations in the standard domain, whatever the operator set.
    if domain != MICROSOFT and (domain or not operator.endswith("LayerNormalization")):
        return None
    if operator in _MISJUDGED:
        return None
    from onnx_shape_inference import registry

    registry.collect()
    return registry.get(MICROSOFT, operator, version=1)
