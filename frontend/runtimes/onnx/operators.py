"""Asks the onnx package about one node at a time: the types of its outputs and, if small, their values.

Whole-model inference loses track of computed shapes at the first Div, and of all shapes across a Loop.
"""

import math
import warnings
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.defs import OpSchema

from memplan.runtimes.onnx import resizing
from memplan.runtimes.onnx.dimensions import Partial, require_tensor
from memplan.runtimes.onnx.graph import Bounded, Dimension, Tensor, describe
from memplan.solver.model.errors import InvalidInput

# Values are followed only through tensors this small, and through operators that exporters compute shapes
# with. The cost of these is bounded by the size of their operands, whatever a file says.
MAX_FOLDED_ELEMENTS = 1024
SHAPE_ARITHMETIC = frozenset(
    """Abs Add And Cast CastLike Ceil Clip Concat Constant ConstantOfShape CumSum Div Equal Expand Flatten
    Floor Gather GatherElements GatherND Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg
    NonZero Not Or Pow Range Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Reshape Round
    ScatterElements ScatterND Sign Slice Split Sqrt Squeeze Sub Sum Transpose Unsqueeze Where Xor""".split()  # noqa: SIM905
)
# The operators whose results are as long as the data makes them.
DATA_DEPENDENT = frozenset({"Compress", "NonMaxSuppression", "NonZero", "Unique"})

Value = NDArray[Any]
_schema = cache(onnx.defs.get_schema)


class Operators:
    """The operators of one model's operator sets."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.versions = {_domain(opset.domain): opset.version for opset in model.opset_import}
        if not all(0 <= version < 2**31 for version in self.versions.values()):
            raise InvalidInput("an operator set has an impossible version. Export the model again.")
        if (version := self.versions.get("", 0)) > onnx.defs.onnx_opset_version():
            raise InvalidInput(f"operator set {version} is newer than onnx {onnx.__version__}. Upgrade onnx.")
        opsets = [helper.make_opsetid(*opset) for opset in self.versions.items()]
        self._empty_model = onnx.ModelProto(ir_version=onnx.IR_VERSION, opset_import=opsets)
        self._context = onnx.checker.C.CheckerContext()
        self._context.ir_version = onnx.IR_VERSION
        self._context.opset_imports = self.versions

    def schema(self, node: onnx.NodeProto) -> OpSchema | None:
        """None for a custom operator."""
        domain = _domain(node.domain)
        try:
            return _schema(node.op_type, self.versions[domain], domain)
        except (KeyError, onnx.defs.SchemaError):
            return None

    def infer(self, node: onnx.NodeProto, inputs: Mapping[str, Tensor]) -> dict[str, Partial]:
        """What the operator's definition says about its outputs."""
        model = self._alone(node, inputs)
        try:
            onnx.checker.check_node(model.graph.node[0], self._context)
        except onnx.checker.ValidationError as error:
            if "is deprecated" not in str(error):  # Such operators still run, and are still exported.
                raise _invalid(node, error) from error
        except (ValueError, RuntimeError) as error:
            raise _invalid(node, error) from error
        try:
            graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
        except Exception as error:  # Each kind of C++ exception arrives as a different Python one.
            raise _invalid(node, error) from error
        symbols = {
            d.name: d for tensor in inputs.values() for d in tensor.shape or () if isinstance(d, Bounded)
        }
        inferred = {info.name: _partial(info, symbols) for info in graph.value_info}
        if node.op_type == "Dropout" and len(node.output) > 1:
            data = inputs[node.input[0]]
            mask_type = onnx.TensorProto.BOOL if self.versions[""] >= 10 else data.element_type
            inferred[node.output[1]] = Partial(mask_type, data.shape)
        if node.op_type in resizing.OPERATORS and (name := node.output[0]) in inferred:
            inferred[name] = resizing.with_room_for_rounding(node, self.versions[""], inputs, inferred[name])
        return inferred

    def fold(
        self, node: onnx.NodeProto, inputs: Mapping[str, Tensor], inferred: Mapping[str, Partial]
    ) -> dict[str, Value]:
        """The values of the node's outputs, where they are small and do not depend on the run."""
        if _domain(node.domain):
            return {}
        if node.op_type in ("Shape", "Size"):
            return _measure(node, inputs[node.input[0]])
        names = [name for name in node.output if name]
        if node.op_type not in SHAPE_ARITHMETIC or any(tensor.value is None for tensor in inputs.values()):
            return {}
        if node.op_type != "NonZero" and not all(_is_small(inferred.get(name, Partial())) for name in names):
            return {}
        from onnx.reference import ReferenceEvaluator

        graph = self._alone(node, inputs).graph
        try:
            with warnings.catch_warnings(action="ignore"):
                values = ReferenceEvaluator(graph, opsets=self.versions).run(names, {})
        except Exception:  # The value stays unknown, and a shape that needs it is reported.
            return {}
        return {name: np.asarray(value) for name, value in zip(names, values, strict=True)}

    def _alone(self, node: onnx.NodeProto, inputs: Mapping[str, Tensor]) -> onnx.ModelProto:
        """A model of this node only."""
        model = onnx.ModelProto()
        model.CopyFrom(self._empty_model)
        model.graph.node.append(node)
        model.graph.node[0].domain = _domain(node.domain)
        for name, tensor in inputs.items():
            if tensor.value is not None:
                model.graph.initializer.append(numpy_helper.from_array(tensor.value, name))
                continue
            sizes = [d.name if isinstance(d, Bounded) else d for d in tensor.shape or ()]
            shape = None if tensor.shape is None else sizes
            model.graph.input.append(helper.make_tensor_value_info(name, tensor.element_type, shape))
        return model


def has_effects(schema: OpSchema | None) -> bool:
    """Whether the operator draws random numbers or, being custom, may do anything."""
    if schema is None:
        return True
    determinism: object = schema.node_determinism  # type: ignore[attr-defined]  # onnx's stubs lack it.
    return determinism == OpSchema.NodeDeterminism.NonDeterministic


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


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _invalid(node: onnx.NodeProto, error: Exception) -> InvalidInput:
    reason = str(error).strip().partition("\n")[0]
    return InvalidInput(f"{describe(node)} is invalid: {reason!r}. Check the model and any --dim values.")


def _partial(info: onnx.ValueInfoProto, symbols: Mapping[str, Bounded]) -> Partial:
    require_tensor(info.name, info.type)
    kind = info.type.tensor_type
    shape: list[Dimension | None] = [
        d.dim_value if d.HasField("dim_value") else symbols.get(d.dim_param) for d in kind.shape.dim
    ]
    return Partial(kind.elem_type, shape if kind.HasField("shape") else None)


def _is_small(tensor: Partial) -> bool:
    if tensor.shape is None:
        return False
    # An empty tensor counts by its other axes, which NumPy may allocate on the way.
    sizes = [max(size, 1) for size in tensor.shape if isinstance(size, int) and size >= 0]
    return len(sizes) == len(tensor.shape) and math.prod(sizes) <= MAX_FOLDED_ELEMENTS


def _measure(node: onnx.NodeProto, tensor: Tensor) -> dict[str, Value]:
    """Shape or Size. A bound is no value: what is computed from it may shrink as it grows."""
    if tensor.shape is None:
        return {}
    limits = {attribute.name: attribute.i for attribute in node.attribute}
    shape = tensor.shape[limits.get("start") : limits.get("end")]
    if any(isinstance(size, Bounded) for size in shape):
        return {}
    return {node.output[0]: np.array(shape if node.op_type == "Shape" else tensor.elements, dtype=np.int64)}
