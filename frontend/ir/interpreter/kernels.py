"""What instructions compute. An opcode with no kernel gets a stand-in that depends on every input byte."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from memplan.ir.opcodes import CONCAT, COPY, EXTRACT, FORWARD, INSERT
from memplan.ir.statements import Instruction
from memplan.ir.tensors import TensorType, element_bits

Array: TypeAlias = NDArray[Any]

Kernel: TypeAlias = Callable[[Sequence[Array], Sequence[Array], Mapping[str, Any]], object]
"""Called as `kernel(results, inputs, attributes)`. It fills `results`, the out and inout operands."""

_NAMED_DTYPES = {"bool": "u1", "index": "i8"}
_NUMPY_ELEMENTS = {"f16", "f32", "f64"} | {f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)}


def dtype_of(type: TensorType) -> np.dtype[Any] | None:
    """None for a type that NumPy cannot index; its values are handled as plain bytes."""
    if not type.is_dense:
        return None
    if type.element in _NUMPY_ELEMENTS:
        return np.dtype(f"{type.element[0]}{element_bits(type.element) // 8}")
    if type.element in _NAMED_DTYPES:
        return np.dtype(_NAMED_DTYPES[type.element])
    return np.dtype(f"u{bits // 8}") if (bits := element_bits(type.element)) in (8, 16, 32, 64) else None


def typed(data: Array, type: TensorType) -> Array:
    dtype = dtype_of(type)
    return data if dtype is None else data.view(dtype).reshape(type.shape)


def move_elements(
    kernel: Kernel,
    results: Sequence[tuple[Array, TensorType]],
    inputs: Sequence[tuple[Array, TensorType]],
    attributes: Mapping[str, Any],
) -> None:
    """Run a kernel that only moves elements, on packed or padded types, by giving each bit a byte."""

    def unpacked(array: Array, type: TensorType) -> tuple[Array, Array]:
        bits, width = (
            np.unpackbits(array.reshape(-1).view(np.uint8), bitorder="little"),
            element_bits(type.element),
        )
        strides = [stride * width for stride in type.element_strides]
        return bits, np.ndarray(type.shape, f"V{width}", bits, strides=strides)

    written = [unpacked(*result) for result in results]
    kernel([elements for _, elements in written], [unpacked(*each)[1] for each in inputs], attributes)
    for (array, _), (bits, _) in zip(results, written, strict=True):
        array.reshape(-1).view(np.uint8)[:] = np.packbits(bits, bitorder="little")


def fingerprint(instruction: Instruction, inputs: Sequence[Array]) -> int:
    digest = hashlib.blake2b(repr((instruction.opcode, instruction.attributes)).encode(), digest_size=8)
    for array in inputs:
        digest.update(array.tobytes())
    return int.from_bytes(digest.digest())


def fill_at_random(arrays: Sequence[Array], seed: int, *, below: int = 100) -> None:
    generator = np.random.default_rng(seed)
    for array in arrays:
        array[...] = generator.integers(below, size=array.shape)


def _computing(function: Callable[..., ArrayLike], arity: int) -> Kernel:
    def kernel(results: Sequence[Array], inputs: Sequence[Array], _: Mapping[str, Any]) -> None:
        results[0][...] = function(*inputs[:arity])

    return kernel


def _window(offsets: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(offset, offset + length) for offset, length in zip(offsets, shape, strict=True))


def _extract(results: Sequence[Array], inputs: Sequence[Array], attributes: Mapping[str, Any]) -> None:
    results[0][...] = inputs[0][_window(attributes["offsets"], results[0].shape)]


def _insert(results: Sequence[Array], inputs: Sequence[Array], attributes: Mapping[str, Any]) -> None:
    """The inputs start with the destination's old contents, since it is `inout`."""
    part = (
        np.concatenate([inputs[1]] * count, attributes["axis"])
        if (count := attributes.get("count", 1)) > 1
        else inputs[1]
    )
    results[0][_window(attributes["offsets"], part.shape)] = part


def _concatenate(results: Sequence[Array], inputs: Sequence[Array], attributes: Mapping[str, Any]) -> None:
    results[0][...] = np.concatenate(inputs, attributes.get("axis", 0))


_BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum, "min": np.minimum}

KERNELS: Mapping[str, Kernel] = MappingProxyType(
    {
        prefix + name: _computing(function, 2)
        for name, function in _BINARY.items()
        for prefix in ("", "element")
    }
    | {
        COPY: _computing(np.asarray, 1),
        FORWARD: _computing(np.asarray, 1),
        "neg": _computing(np.negative, 1),
        "relu": _computing(lambda x: np.maximum(x, 0), 1),
        "tanh": _computing(np.tanh, 1),
        "matmul": _computing(np.matmul, 2),
        EXTRACT: _extract,
        INSERT: _insert,
        CONCAT: _concatenate,
    }
)
