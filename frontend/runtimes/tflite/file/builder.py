"""Builds a model from tensors and operators, with seeded random weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from memplan.runtimes.tflite.file.flatbuffer import Flat, pack, schema
from memplan.runtimes.tflite.file.model import TENSOR_TYPES

_SCALES = {"int8": 1 / 32, "int16": 1 / 8192, "uint8": 1 / 32}


class ModelBuilder:
    """Adds tensors and operators to the newest subgraph. A tensor is known by its index there."""

    def __init__(self, seed: int = 0) -> None:
        self.random = np.random.default_rng(seed)
        self.flat = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.begin_subgraph()

    def begin_subgraph(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.flat.subgraphs.append(self.graph)

    def tensor(self, shape: Sequence[int], dtype: str = "float32", scale: float | None = None) -> int:
        name = f"t{sum(len(graph.tensors) for graph in self.flat.subgraphs)}"
        tensor = schema.TensorT(shape=list(shape), type=getattr(schema.TensorType, dtype.upper()), name=name)
        if scale := scale or _SCALES.get(dtype):
            tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape: Sequence[int], dtype: str = "float32") -> int:
        self.graph.inputs.append(index := self.tensor(shape, dtype))
        return index

    def output(self, *tensors: int) -> None:
        self.graph.outputs += tensors

    def constant(self, values: ArrayLike, dtype: str = "int32", scale: float | None = None) -> int:
        array: NDArray[Any] = np.asarray(values, dtype)
        index = self.tensor(array.shape, dtype, scale)
        self.graph.tensors[index].buffer = len(self.flat.buffers)
        self.flat.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def weights(self, shape: Sequence[int], dtype: str, fan_in: int) -> tuple[int, int]:
        """Weights and a bias for activations of `dtype`, scaled so that results seldom saturate."""
        values, scale = self.random.integers(-127, 128, shape), 1 / (127 * fan_in**0.5)
        channels = int(np.prod(shape)) // fan_in
        if dtype == "float32":
            return self.constant(values * scale, dtype), self.constant(np.zeros(channels), dtype)
        bias_type = "int64" if dtype == "int16" else "int32"
        bias = self.constant(np.zeros(channels), bias_type, scale * _SCALES[dtype])
        return self.constant(values, "int8", scale), bias

    def operator(
        self, kind: str, inputs: Sequence[int], outputs: Sequence[int], options: Flat = None
    ) -> None:
        """`options` is an object of the schema or, for a custom operator, bytes."""
        number = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code = schema.OperatorCodeT(builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        operator = schema.OperatorT(len(self.flat.operatorCodes), list(inputs), list(outputs))
        if number == schema.BuiltinOperator.CUSTOM:
            code.customCode, operator.customOptions = kind, options
        elif options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self.flat.operatorCodes.append(code)
        self.graph.operators.append(operator)

    def apply(
        self, kind: str, inputs: Sequence[int], options: Flat = None, shape: Sequence[int] | None = None
    ) -> int:
        """Add an operator whose one output has its first input's type and, by default, its shape."""
        output = self.tensor(self.shape(inputs[0]) if shape is None else shape, self.dtype(inputs[0]))
        self.operator(kind, inputs, [output], options)
        return output

    def shape(self, tensor: int) -> list[int]:
        return list(self.graph.tensors[tensor].shape)

    def dtype(self, tensor: int) -> str:
        return TENSOR_TYPES[self.graph.tensors[tensor].type]

    def convolution(self, source: int, channels: int, taps: int = 1, stride: int = 1) -> int:
        batch, height, width, depth = self.shape(source)
        weights = self.weights((channels, taps, taps, depth), self.dtype(source), taps * taps * depth)
        shape = (batch, -(-height // stride), -(-width // stride), channels)
        options = schema.Conv2DOptionsT(strideW=stride, strideH=stride)
        return self.apply("CONV_2D", [source, *weights], options, shape)

    def finish(self) -> bytes:
        return pack(self.flat)
