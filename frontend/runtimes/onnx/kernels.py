"""Says which operands of a node may share bytes, if the runtime's kernels run in place.

The answers become the IR's hand-overs, copies, slices and concatenations, and the IR decides where each is
safe. Every answer holds at all the sizes that the tensors can have.
"""

import math
from itertools import accumulate

from memplan.runtimes.onnx import shape_rules
from memplan.runtimes.onnx.contrib import MICROSOFT
from memplan.runtimes.onnx.graph import Node, Tensor, attributes_of, element_bits
from memplan.runtimes.onnx.sizes import Dimension, Shape, TooManySizesError, Varying, combine, product
from memplan.solver.model.errors import InvalidInput

ANY, IN_PLACE = "any", "in-place"


def _each(operators: str, *inputs: int) -> dict[str, tuple[int, ...]]:
    return dict.fromkeys(operators.split(), inputs)


# By operator: the positions of the inputs that its first output may overwrite.
OVERWRITES = {
    **_each("Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Floor IsInf IsNaN", 0),
    **_each("Log Neg Not Reciprocal Round Sign Sin Sinh Sqrt Tan Cast CastLike QuantizeLinear", 0),
    **_each("Celu Clip Dropout Elu Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Selu Shrink", 0),
    **_each("Sigmoid Softplus Softsign Swish Tanh ThresholdedRelu Softmax LogSoftmax", 0),
    **_each("BatchNormalization GroupNormalization InstanceNormalization LayerNormalization", 0),
    **_each("LpNormalization MeanVarianceNormalization RMSNormalization", 0),
    # Of onnxruntime's own operators, these are the ones whose kernels there allow it.
    **_each("BiasGelu SimplifiedLayerNormalization", 0),
    **_each("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax", 0),
    **_each("SkipLayerNormalization SkipSimplifiedLayerNormalization", 0, 1),
    **_each("QLinearAdd QLinearMul", 0, 3),
    # A kernel for many operands may gather its result in the output, which would destroy a third input.
    **dict.fromkeys(shape_rules.BROADCASTING, (0, 1)),
    **_each("Where", 0, 1, 2),
}
RESHAPES = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
# By operator and output: the input that it updates, and that a tie may therefore put it on.
UPDATES = {
    **{(operator, 0): 0 for operator in ("TensorScatter", "ScatterElements", "ScatterND")},
    ("GroupQueryAttention", 1): 3,
    ("GroupQueryAttention", 2): 4,
}


def runs_in_place(kernels: object) -> bool:
    if kernels not in (ANY, IN_PLACE):
        raise InvalidInput(f"{str(kernels)!r} is not a kind of ONNX kernels. Give {ANY!r} or {IN_PLACE!r}.")
    return kernels == IN_PLACE


def overwritable_inputs(node: Node) -> list[Tensor]:
    """Return the inputs whose offset the first output may take, if they die at this node."""
    positions = (0,) if _operator(node) in RESHAPES else OVERWRITES.get(_operator(node), ())
    if not positions or not node.outputs or not node.proto.output[0]:
        return []
    output = node.outputs[0]
    read_throughout = [tensor for position, tensor in enumerate(node.inputs) if position not in positions]
    return [
        source
        for source in dict.fromkeys(node.given_inputs)
        if source not in read_throughout
        and not source.constant
        # A wider element would overrun input that is still to be read.
        and (element_bits(output.element_type) or 0) <= (element_bits(source.element_type) or 0)
        and _has_as_many_elements(output, source)
    ]


def updates(node: Node, output: Tensor, source: Tensor) -> bool:
    """Whether the node makes `output` by changing or extending `source`, and moves none of its elements."""
    if node.inputs.count(source) != 1:
        return False
    if _operator(node) == "Concat":
        return node.inputs[0] is source and _joins_end_to_end(node, output)
    given = [position for position, name in enumerate(node.proto.output) if name]
    if UPDATES.get((_operator(node), given[node.outputs.index(output)])) != node.inputs.index(source):
        return False
    return not outgrows(node, output, source)


def outgrows(node: Node, output: Tensor, source: Tensor) -> bool:
    """Whether a GroupQueryAttention lengthens this cache at some planned size, and so moves its heads.

    If the data gives the total length, the run must keep it within the cache.
    """
    if _operator(node) != "GroupQueryAttention" or output.shape is None or len(output.shape) != 4:
        return False
    batch, heads, length, _ = output.shape
    is_left_to_the_run = isinstance(length, Varying) and length.from_data
    return output.shape != source.shape and (batch, heads) != (1, 1) and not is_left_to_the_run


def is_reshape(node: Node) -> bool:
    source = node.inputs[0] if _operator(node) in RESHAPES else None
    return source is not None and [output.elements for output in node.outputs] == [source.elements]


def slice_starts(node: Node) -> list[int] | None:
    """Return the element of the first input at which each output starts, if each is one fixed run of it."""
    source = node.inputs[0] if _operator(node) in ("Slice", "Split") else None
    if source is None or source.shape is None or not all(node.proto.output):
        return None
    if node.operator == "Split":
        return _part_starts(list(node.outputs)) if _joins_end_to_end(node, source) else None
    try:
        cuts = shape_rules.cuts(shape_rules.Operands(node.proto, node.inputs))
    except (shape_rules.UnknownOperandError, TooManySizesError, IndexError, ValueError):
        return None
    lengths = tuple(cut.length for cut in cuts)
    first_long = next((axis for axis, length in enumerate(lengths) if length != 1), len(cuts))
    if lengths[first_long + 1 :] != source.shape[first_long + 1 :]:
        return None
    if any(cut.step != 1 and cut.length != 1 for cut in cuts):
        return None
    moved = [(cut.start, *source.shape[axis + 1 :]) for axis, cut in enumerate(cuts) if cut.start != 0]
    counts = list(map(_fixed_count, moved))
    return None if None in counts else [sum(count or 0 for count in counts)]


def concatenation_starts(node: Node) -> list[int] | None:
    """Return the element of the output at which each input starts, if each is one fixed run of it."""
    if _operator(node) != "Concat" or not node.outputs or not _joins_end_to_end(node, node.outputs[0]):
        return None
    return _part_starts(node.given_inputs)


def _operator(node: Node) -> str:
    """Another vendor's operator may have a standard name, and any meaning.

    onnxruntime's kernels for its own Gelu, and for the standard one by tanh, use their output as scratch.
    """
    if node.proto.domain == MICROSOFT:
        return "" if node.has_effects or node.operator == "Gelu" else node.operator
    if node.operator == "Gelu" and attributes_of(node.proto).get("approximate") == b"tanh":
        return ""
    return node.operator if node.proto.domain in ("", "ai.onnx") else ""


def _joins_end_to_end(node: Node, whole: Tensor) -> bool:
    axis = attributes_of(node.proto).get("axis", 1 if node.operator == "Concat" else 0)
    return whole.shape is not None and all(size == 1 for size in whole.shape[:axis])


def _part_starts(parts: list[Tensor]) -> list[int] | None:
    """Only the last part may vary in size, since any other would move those after it."""
    counts = [_fixed_count(part.shape) for part in parts[:-1]]
    return None if None in counts else list(accumulate((count or 0 for count in counts), initial=0))


def _fixed_count(shape: Shape | None) -> int | None:
    sizes = [size for size in shape or () if isinstance(size, int)]
    return math.prod(sizes) if shape is not None and len(sizes) == len(shape) else None


def _has_as_many_elements(output: Tensor, source: Tensor) -> bool:
    """An input that is broadcast at some size is read again after its place has been written."""
    if output.shape is None or source.shape is None:
        return False
    if [size for size in output.shape if size != 1] == [size for size in source.shape if size != 1]:
        return True
    try:
        counts: list[Dimension] = [product(output.shape), product(source.shape)]
        return combine(lambda written, read: (written == read) | (written == 0), *counts) is True
    except TooManySizesError:
        return False
