"""The shapes of onnxruntime's own operators, which its optimiser and quantiser write into models."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx

from memplan.runtimes.onnx.graph import Partial, Tensor, attributes_of
from memplan.runtimes.onnx.sizes import Dimension, Varying, combine
from memplan.runtimes.onnx.values import varies

MICROSOFT, BLOCKED = "com.microsoft", "com.microsoft.nchwc"
STANDARD_VERSION = 21  # The operator set in which the likenesses below are read.
_WIDEST_BLOCK = 16  # Channels are padded to a block, whose width depends on the processor.


class Likeness(NamedTuple):
    """An operator has the shapes of the standard `operator`, applied to its first `inputs` inputs."""

    operator: str
    inputs: int
    element_type: int = 0  # That of its first input, unless given.


# These are the operators that the onnx-shape-inference package lacks.
_LIKENESSES = {
    (MICROSOFT, "FusedConv"): Likeness("Conv", 2),
    (MICROSOFT, "FusedGemm"): Likeness("Gemm", 2),
    (MICROSOFT, "DynamicQuantizeMatMul"): Likeness("MatMul", 2),
    (MICROSOFT, "MatMulIntegerToFloat"): Likeness("MatMul", 2, onnx.TensorProto.FLOAT),
    (MICROSOFT, "BiasSoftmax"): Likeness("Identity", 1),
    (MICROSOFT, "DequantizeLinear"): Likeness("Identity", 1, onnx.TensorProto.FLOAT),
    (MICROSOFT, "QuantizeLinear"): Likeness("Identity", 1, onnx.TensorProto.UINT8),
    (MICROSOFT, "NhwcMaxPool"): Likeness("MaxPool", 1),
    (MICROSOFT, "QLinearConv"): Likeness("Conv", 2),
    (BLOCKED, "Conv"): Likeness("Conv", 2),
    (BLOCKED, "ReorderInput"): Likeness("Identity", 1),
    (BLOCKED, "ReorderOutput"): Likeness("Identity", 1),
    (BLOCKED, "Upsample"): Likeness("Identity", 1),
    **{
        (BLOCKED, pool): Likeness(pool, 1)
        for pool in ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
    },
}


def is_known(node: onnx.NodeProto) -> bool:
    return (node.domain, node.op_type) in _LIKENESSES or _library_rule(node.domain, node.op_type) is not None


def standard_form(
    node: onnx.NodeProto, inputs: Sequence[Tensor | None]
) -> tuple[onnx.NodeProto, list[Tensor | None]] | None:
    """Return a standard node, and its inputs, from whose result `from_standard` gets this node's."""
    if (likeness := _LIKENESSES.get((node.domain, node.op_type))) is None:
        return None
    chosen = inputs[:4:3] if node.op_type == "QLinearConv" else inputs[: likeness.inputs]
    shapes = [tensor.shape if tensor else None for tensor in chosen]
    if shapes and shapes[0] and _channels_last(node) and node.op_type != "ReorderOutput":
        shapes[0] = (shapes[0][0], shapes[0][-1], *shapes[0][1:-1])
    names = [f"input {position}" for position in range(len(shapes))]
    standard = onnx.NodeProto(
        op_type=likeness.operator, input=names, output=node.output[:1], attribute=node.attribute
    )
    return standard, [Tensor(n, onnx.TensorProto.FLOAT, s, 0) for n, s in zip(names, shapes, strict=True)]


def from_standard(node: onnx.NodeProto, inputs: Sequence[Tensor | None], standard: Partial) -> Partial:
    element_type = _LIKENESSES[node.domain, node.op_type].element_type
    # The type of a scale, or of a zero point, is that of the result.
    typed_like = {"QuantizeLinear": 2, "DequantizeLinear": 1, "MatMulIntegerToFloat": 2, "QLinearConv": 7}
    position = typed_like.get(node.op_type, 0)
    if position < len(inputs) and (tensor := inputs[position]):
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
    return [
        Partial(int(each.dtype or 0), None if each.shape is None else list(map(dimension, each.shape)))
        for each in outputs
        if each.name
    ]


def _channels_last(node: onnx.NodeProto) -> bool:
    return node.op_type == "NhwcMaxPool" or bool(attributes_of(node).get("channels_last"))


@cache
def _library_rule(domain: str, operator: str) -> Any:
    # onnxruntime puts its layer normalisations in the standard domain, whatever the operator set.
    if domain != MICROSOFT and (domain or not operator.endswith("LayerNormalization")):
        return None
    from onnx_shape_inference import registry

    registry.collect()
    return registry.get(MICROSOFT, operator, version=1)
