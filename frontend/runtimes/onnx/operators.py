"""Works out one node at a time: the types of its outputs and, if they are small, their values.

Whole-model inference loses track of computed shapes at the first Div, and of all shapes across a Loop.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.defs import OpSchema

from memplan.runtimes.onnx import contrib, resizing, shape_rules, values
from memplan.runtimes.onnx.dimensions import require_tensor
from memplan.runtimes.onnx.graph import Partial, Tensor, describe
from memplan.runtimes.onnx.sizes import Dimension, TooManySizesError, Varying, aligned_tables, from_table
from memplan.solver.model.errors import InvalidInput

# The operators whose results can be as long as the data makes them.
DATA_DEPENDENT = frozenset({"Compress", "GroupQueryAttention", "NonMaxSuppression", "NonZero", "Unique"})
MAX_SIZES_TRIED = 20_000  # This is for one node, whose operator has no rule for all sizes at once.

Inputs = Sequence[Tensor | None]  # By position; None if omitted.
_schema = cache(onnx.defs.get_schema)


class Operators:
    """The operators of one model's operator sets."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.versions = {_domain(opset.domain): opset.version for opset in model.opset_import}
        if not all(0 <= version < 2**31 for version in self.versions.values()):
            raise InvalidInput("an operator set has an impossible version. Export the model again.")
        if (version := self.versions.get("", 0)) > onnx.defs.onnx_opset_version():
            raise InvalidInput(f"operator set {version} is newer than onnx {onnx.__version__}. Upgrade onnx.")
        self._results: dict[Hashable, list[Partial]] = {}  # Layers repeat, and so do their questions.

    def schema(self, node: onnx.NodeProto) -> OpSchema | None:
        """None for an operator that is not standard."""
        return _find_schema(node, self.versions)

    def is_custom(self, node: onnx.NodeProto) -> bool:
        return self.schema(node) is None and not contrib.is_known(node)

    def has_effects(self, node: onnx.NodeProto) -> bool:
        """Whether the operator draws random numbers or, being custom, may do anything."""
        if (schema := self.schema(node)) is None:
            return self.is_custom(node)
        determinism: object = schema.node_determinism  # type: ignore[attr-defined]  # onnx's stubs lack it.
        return determinism == OpSchema.NodeDeterminism.NonDeterministic

    def infer(self, node: onnx.NodeProto, inputs: Inputs) -> list[Partial]:
        """Return what the operator's definition says about each output that is not omitted."""
        if self.is_custom(node):
            return [Partial() for name in node.output if name]
        attributes = [attribute.SerializeToString() for attribute in node.attribute]
        question = node.domain, node.op_type, *attributes, *map(bool, node.output), *map(_signature, inputs)
        if question not in self._results:
            outputs = self._at_every_size(node, inputs)
            if not _domain(node.domain) and self.schema(node):
                standard = _without_unknown_attributes(node, self.versions)
                for position, value in enumerate(values.fold(standard, self.versions, inputs, outputs)):
                    shape = value.shape if node.op_type == "NonZero" else outputs[position].shape
                    kind = outputs[position].element_type
                    if shape is not None and tuple(shape) == value.shape:
                        outputs[position] = Partial(kind, shape, values.typed(value, kind))
            self._results[question] = outputs
        return self._results[question]

    def _at_every_size(self, node: onnx.NodeProto, inputs: Inputs) -> list[Partial]:
        outputs = self._by_definition(node, inputs)
        varying = list(dict.fromkeys(number for tensor in inputs if tensor for number in _varying_in(tensor)))
        if not varying or node.op_type in DATA_DEPENDENT or not any(map(_is_open, outputs)):
            return outputs
        try:
            return self._size_by_size(node, inputs, varying, outputs)
        except TooManySizesError:
            return outputs

    def _by_definition(self, node: onnx.NodeProto, inputs: Inputs) -> list[Partial]:
        """Infer the outputs once, with a symbol for each varying dimension."""
        if self.schema(node):
            return _infer_standard(node, inputs, self.versions)
        try:
            if form := contrib.standard_form(node, inputs):
                (standard,) = _infer_standard(*form, {"": contrib.STANDARD_VERSION})
                others = [Partial() for name in node.output[1:] if name]
                return [contrib.from_standard(node, inputs, standard), *others]
            return contrib.infer(node, inputs)
        except InvalidInput:
            raise
        except Exception as error:  # The package's rules meet a malformed node with errors of any kind.
            raise _invalid(node, error) from error

    def _size_by_size(
        self, node: onnx.NodeProto, inputs: Inputs, varying: Sequence[Varying], symbolic: list[Partial]
    ) -> list[Partial]:
        """Infer the outputs for each combination of sizes that the inputs can have."""
        variables, tables = aligned_tables(varying)
        grid = np.broadcast_arrays(*tables)
        # The largest sizes come first, and show whether it is the data that leaves a shape open.
        first = self._at(node, inputs, dict(zip(varying, (table.flat[-1] for table in grid), strict=True)))
        if first is not None and all(map(_has_no_length, first)):
            return symbolic
        if any(len(np.unique(number.table)) > MAX_SIZES_TRIED for number in varying):
            raise TooManySizesError
        cases, case_at = np.unique(np.stack(grid, -1).reshape(-1, len(grid)), axis=0, return_inverse=True)
        if len(cases) > MAX_SIZES_TRIED:
            raise TooManySizesError
        results = [self._at(node, inputs, dict(zip(varying, case, strict=True))) for case in cases]
        # No run gets past the node at a size where it is invalid, so any valid result can stand for that.
        if (valid := next(filter(None, results), None)) is None:
            return symbolic

        def dimension(lengths: Sequence[Dimension | None]) -> Dimension | None:
            if None in lengths:
                return None
            table = np.maximum(np.array(lengths, np.int64), 0)[case_at].reshape(grid[0].shape)
            length: Dimension = from_table(variables, table)
            return length

        outputs = []
        for position, output in enumerate(symbolic):
            shapes = [(result or valid)[position].shape for result in results]
            known = [shape for shape in shapes if shape is not None]
            if len(known) == len(shapes) and len(set(map(len, known))) == 1:
                output = Partial(valid[position].element_type, list(map(dimension, zip(*known, strict=True))))
            outputs.append(output)
        return outputs

    def _at(self, node: onnx.NodeProto, inputs: Inputs, case: Mapping[Varying, Any]) -> list[Partial] | None:
        """Infer the outputs with each varying number fixed. None if the node is then invalid."""

        def fixed(tensor: Tensor) -> Tensor:
            shape = tensor.shape and tuple(
                int(case[s]) if isinstance(s, Varying) else s for s in tensor.shape
            )
            value = tensor.value
            if value is not None and values.varies(value):
                elements = np.array([case.get(element, element) for element in value.flat], object)
                value = values.typed(elements.reshape(value.shape), tensor.element_type)
            return replace(tensor, shape=shape, value=value)

        try:
            return self._by_definition(node, [tensor and fixed(tensor) for tensor in inputs])
        except InvalidInput:
            return None


def _infer_standard(node: onnx.NodeProto, inputs: Inputs, versions: Mapping[str, int]) -> list[Partial]:
    if node.op_type == "STFT" and inputs and (signal := inputs[0]) and len(signal.shape or ()) == 2:
        # PyTorch exports a real signal without its last axis of 1, which only onnx refuses.
        inputs = [replace(signal, shape=(*(signal.shape or ()), 1), value=None), *inputs[1:]]
    if node.op_type == "NonZero" and inputs and (mask := inputs[0]) and mask.shape == ():
        # The standard gives a scalar no indices, but onnxruntime writes one, as it would for a vector.
        inputs = [replace(mask, shape=(1,), value=None)]
    model = _alone(node, inputs, versions)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(versions)
    try:
        onnx.checker.check_node(model.graph.node[0], context)
    except onnx.checker.ValidationError as error:
        if "is deprecated" not in str(error):  # Such operators still run, and are still exported.
            raise _invalid(node, error) from error
    except (ValueError, RuntimeError) as error:
        raise _invalid(node, error) from error
    try:
        graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    except Exception as error:  # Each kind of C++ exception arrives as a different Python one.
        raise _invalid(node, error) from error
    varying = {number.symbol: number for tensor in inputs if tensor for number in _varying_in(tensor)}
    inferred = {info.name: _partial(info, varying) for info in graph.value_info}
    outputs = [inferred.get(name, Partial()) for name in node.output if name]
    if node.op_type == "Dropout" and len(outputs) > 1 and (data := inputs[0]):
        outputs[1] = Partial(onnx.TensorProto.BOOL if versions[""] >= 10 else data.element_type, data.shape)
    if node.op_type in resizing.OPERATORS and outputs:
        outputs[0] = resizing.with_room_for_rounding(node, versions[""], inputs, outputs[0])
    needs_rule = varying or any(map(_is_open, outputs)) or node.op_type in shape_rules.OVERRULED
    if needs_rule and (shape := shape_rules.output_shape(shape_rules.Operands(node, inputs))) is not None:
        outputs = [Partial(output.element_type, shape) for output in outputs]
    return outputs


def _alone(node: onnx.NodeProto, inputs: Inputs, versions: Mapping[str, int]) -> onnx.ModelProto:
    """Return a model of this node only."""
    opsets = [helper.make_opsetid(*opset) for opset in versions.items()]
    model = onnx.ModelProto(ir_version=onnx.IR_VERSION, opset_import=opsets)
    model.graph.node.append(_without_unknown_attributes(node, versions))
    for name, tensor in dict(zip(node.input, inputs, strict=True)).items():
        if tensor and tensor.value is not None and not values.varies(tensor.value):
            model.graph.initializer.append(numpy_helper.from_array(tensor.value, name))
        elif tensor:
            sizes = [size.symbol if isinstance(size, Varying) else size for size in tensor.shape or ()]
            shape = None if tensor.shape is None else sizes
            model.graph.input.append(helper.make_tensor_value_info(name, tensor.element_type, shape))
    return model


def _without_unknown_attributes(node: onnx.NodeProto, versions: Mapping[str, int]) -> onnx.NodeProto:
    """Tools annotate nodes with attributes of their own, which onnx would refuse."""
    schema = _find_schema(node, versions)
    defined = schema.attributes if schema else {}
    known = [attribute for attribute in node.attribute if attribute.name in defined]
    return onnx.NodeProto(
        op_type=node.op_type,
        domain=_domain(node.domain),
        input=node.input,
        output=node.output,
        attribute=known,
    )


def _find_schema(node: onnx.NodeProto, versions: Mapping[str, int]) -> OpSchema | None:
    domain = _domain(node.domain)
    try:
        return _schema(node.op_type, versions[domain], domain)
    except (KeyError, onnx.defs.SchemaError):
        return None


def _signature(tensor: Tensor | None) -> Hashable:
    """Return all that inference can see of an operand."""
    if tensor is None or tensor.value is None:
        return tensor and (tensor.element_type, tensor.shape)
    content = tuple(tensor.value.flat) if values.varies(tensor.value) else tensor.value.tobytes()
    return tensor.element_type, tensor.shape, content


def _varying_in(tensor: Tensor) -> list[Varying]:
    elements = tensor.value.flat if tensor.value is not None and values.varies(tensor.value) else ()
    return [number for number in (*(tensor.shape or ()), *elements) if isinstance(number, Varying)]


def _is_open(output: Partial) -> bool:
    return output.shape is None or None in output.shape


def _has_no_length(output: Partial) -> bool:
    return output.shape is None or all(size is None for size in output.shape)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _invalid(node: onnx.NodeProto, error: Exception) -> InvalidInput:
    reason = str(error).strip().partition("\n")[0]
    return InvalidInput(f"{describe(node)} is invalid: {reason!r}. Check the model and any --dim values.")


def _partial(info: onnx.ValueInfoProto, symbols: Mapping[str, Varying]) -> Partial:
    require_tensor(info.name, info.type)
    kind = info.type.tensor_type
    shape: list[Dimension | None] = [
        d.dim_value if d.HasField("dim_value") else symbols.get(d.dim_param) for d in kind.shape.dim
    ]
    return Partial(kind.elem_type, shape if kind.HasField("shape") else None)
