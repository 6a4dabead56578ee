"""Gives a model of one subgraph new operators and tensors, and keeps all the rest of its file."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from memplan.runtimes.tflite.file.flatbuffer import Flat, schema
from memplan.runtimes.tflite.file.model import Model, Operator, Tensor
from memplan.runtimes.tflite.file.shapes import Shape

# These are the versions in which LiteRT's operators gained each type. The first has floats.
_VERSIONS = {("CONCATENATION", "int16"): 3, ("PAD", "int16"): 3}
_INT8_VERSION = 2


class ModelEditor:
    """This makes new operators and tensors for a model, and then a changed copy of that model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._codes, self._buffers = list(model.flat.operatorCodes), list(model.flat.buffers)
        self._flat_tensors = dict(
            zip(model.subgraphs[0].tensors, model.flat.subgraphs[0].tensors, strict=True)
        )
        self._constants: dict[tuple[Shape, bytes], Tensor] = {}

    def tensor_like(self, like: Tensor, shape: Shape, name: str) -> Tensor:
        """Make a tensor with another's type and quantisation."""
        given = self._flat_tensors[like]
        flat = schema.TensorT(list(shape), given.type, name=name.encode())
        if like.scales:
            scale, zero_point = given.quantization.scale, given.quantization.zeroPoint
            flat.quantization = schema.QuantizationParametersT(scale=scale, zeroPoint=zero_point)
        return self._added(replace(like, name=name, shape=shape, is_resized=False), flat)

    def constant(self, values: ArrayLike) -> Tensor:
        """Return a constant of 32-bit integers. Equal ones are shared, since each costs room in the tail."""
        array = np.asarray(values, "<i4")
        if (key := (array.shape, array.tobytes())) not in self._constants:
            flat = schema.TensorT(list(array.shape), schema.TensorType.INT32, len(self._buffers))
            self._buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
            self._constants[key] = self._added(Tensor(0, "", array.shape, "int32", True, False, False), flat)
        return self._constants[key]

    def _added(self, tensor: Tensor, flat: Flat) -> Tensor:
        tensor = replace(tensor, name=f"{tensor.name}#new{len(self._flat_tensors)}")
        self._flat_tensors[tensor] = flat
        return tensor

    def operator(self, kind: str, inputs: Sequence[Tensor], output: Tensor, options: Flat) -> Operator:
        flat = schema.OperatorT(self._code(kind, output.type), builtinOptions=options)
        flat.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        return Operator(kind, True, tuple(inputs), (output,), (), flat)

    def _code(self, kind: str, data_type: str) -> int:
        number = getattr(schema.BuiltinOperator, kind)
        version = _VERSIONS.get((kind, data_type), _INT8_VERSION if data_type == "int8" else 1)
        for position, code in enumerate(self._codes):
            if (max(code.builtinCode, code.deprecatedBuiltinCode), code.version) == (number, version):
                return position
        self._codes.append(schema.OperatorCodeT(number, version=version, builtinCode=number))
        return len(self._codes) - 1

    def model_of(self, operators: Sequence[Operator]) -> Model:
        """Return the model with these operators.

        New tensors take the numbers of those that are no longer used. So all the others keep theirs, and
        signatures and metadata stay true.
        """
        main = self._model.subgraphs[0]
        operands = (tensor for each in operators for tensor in (*each.given_inputs, *each.outputs))
        used = dict.fromkeys((*main.inputs, *main.outputs, *operands))
        had_use = {tensor for each in main.operators for tensor in (*each.given_inputs, *each.outputs)}
        tensors, known = list(main.tensors), set(main.tensors)
        flats = [self._flat_tensors[tensor] for tensor in tensors]
        free = [tensor.index for tensor in reversed(tensors) if tensor in had_use and tensor not in used]
        numbered = {}
        for new in (tensor for tensor in used if tensor not in known):
            index = free.pop() if free else len(tensors)
            numbered[new] = replace(new, index=index)
            tensors[index : index + 1], flats[index : index + 1] = [numbered[new]], [self._flat_tensors[new]]
        flat, graph = copy.copy(self._model.flat), copy.copy(self._model.flat.subgraphs[0])
        wired = tuple(_wired(operator, numbered) for operator in operators)
        graph.tensors, graph.operators = flats, [operator.flat for operator in wired]
        flat.subgraphs, flat.operatorCodes, flat.buffers = [graph], self._codes, self._buffers
        main = replace(main, tensors=tuple(tensors), operators=wired)
        return replace(self._model, flat=flat, subgraphs=(main,))


def with_options(operator: Operator, **options: int) -> Operator:
    """Return a copy of the operator with other values for some of its options."""
    flat = copy.copy(operator.flat)
    flat.builtinOptions = copy.copy(flat.builtinOptions)
    vars(flat.builtinOptions).update(options)
    return replace(operator, flat=flat)


def _wired(operator: Operator, numbered: dict[Tensor, Tensor]) -> Operator:
    inputs = tuple(tensor and numbered.get(tensor, tensor) for tensor in operator.inputs)
    outputs = tuple(numbered.get(tensor, tensor) for tensor in operator.outputs)
    flat = copy.copy(operator.flat)
    flat.inputs = np.array([tensor.index if tensor else -1 for tensor in inputs], np.int32)
    flat.outputs = np.array([tensor.index for tensor in outputs], np.int32)
    return replace(operator, inputs=inputs, outputs=outputs, flat=flat)
