"""Settles what shape inference leaves open, from the user's `--dim` values and the model's declarations."""

import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import NamedTuple

import onnx

from memplan.runtimes.onnx.graph import Bounded, Dimension, Tensor, all_graphs, element_bits, most
from memplan.solver.model.errors import InvalidInput

MAX_ELEMENTS = 2**56


class Partial(NamedTuple):
    """What is inferred about a tensor. 0 and None stand for unknown."""

    element_type: int = 0
    shape: Sequence[Dimension | None] | None = None


class Dimensions:
    """A value for a dimension of an input is its size. For any other dimension, it is an upper bound."""

    def __init__(self, graph: onnx.GraphProto, values: Mapping[str, int]) -> None:
        for name, value in values.items():
            if not isinstance(value, Integral) or not 0 <= value <= MAX_ELEMENTS:
                raise InvalidInput(f"dimension {name!r} is set to {value!r}. Give a whole number, 0 to 2^56.")
        self.values = {name: int(value) for name, value in values.items()}
        self.exact = {
            name
            for info in graph.input
            for axis, dimension in enumerate(_dimensions(info.type))
            for name in (dimension.dim_param, axis_name(info.name, axis))
        }
        self._named = self.exact - {"", "?"}  # Exporters write "?" for dimensions that need not be equal.
        self.declared = {
            dimension.dim_param
            for body in all_graphs(graph)
            for info in (*body.input, *body.output, *body.value_info)
            for dimension in _dimensions(info.type)
        }
        self.used: set[str] = set()
        self.contradicted: str | None = None  # a tensor whose declared shape is provably wrong
        self.trusted: str | None = None  # a tensor whose shape comes from its declaration alone
        self._undersized: dict[str, list[str]] = {}  # By graph: what is wrong with each such tensor.

    def input(self, name: str, declared: onnx.TypeProto) -> Tensor:
        """A graph input, with every dimension fixed."""
        require_tensor(name, declared)
        if not declared.tensor_type.elem_type or not declared.tensor_type.HasField("shape"):
            raise InvalidInput(f"input {name!r} has no type or no shape. Declare both in the model.")
        shape = []
        for axis, dimension in enumerate(_dimensions(declared)):
            size = _fixed(dimension)
            given = self._given(name, axis, dimension) if size is None else size
            if given is None:
                raise InvalidInput(
                    f"input {name!r} has no fixed size on axis {axis}. "
                    f"Give it with {_option(name, axis, dimension)}."
                )
            shape.append(given if isinstance(given, int) else given.most)
        return checked(Tensor.shaped(name, declared.tensor_type.elem_type, tuple(shape)))

    def settle(self, name: str, inferred: Partial, declared: onnx.TypeProto, source: str) -> Tensor:
        """A computed tensor. Inference outranks a smaller declaration, which edits often leave stale."""
        element_type = inferred.element_type or declared.tensor_type.elem_type
        written = _dimensions(declared)
        if not element_type or (inferred.shape is None and not declared.tensor_type.HasField("shape")):
            require_tensor(name, declared)
            raise InvalidInput(
                f"cannot infer the {'shape' if element_type else 'type and shape'} of tensor {name!r}, from "
                f"{source}. Declare the tensor in the model's value_info."
            )
        known = [None] * len(written) if inferred.shape is None else inferred.shape
        if len(written) != len(known):
            self.contradicted = name if declared.tensor_type.HasField("shape") else self.contradicted
            written = [onnx.TensorShapeProto.Dimension()] * len(known)
        if inferred.shape is None and not written:
            self.trusted = name
        shape = []
        for axis, (size, dimension) in enumerate(zip(known, written, strict=True)):
            if isinstance(size, int) and _fixed(dimension) not in (None, size):
                self.contradicted = name
            shape.append(self._open_axis(name, axis, dimension, source) if size is None else size)
        return checked(Tensor.shaped(name, element_type, tuple(shape)))

    def bound(self, name: str, axis: int, declared: onnx.TypeProto, reason: str) -> Bounded:
        """The user's bound for a dimension that is known to vary."""
        written = _dimensions(declared)
        dimension = onnx.TensorShapeProto.Dimension()
        if axis < len(written) and written[axis].dim_param not in self.exact:
            dimension = written[axis]
        given = self._given(name, axis, dimension)
        if given is None:
            raise InvalidInput(
                f"tensor {name!r} has no fixed size on axis {axis}: {reason}. "
                f"Give an upper bound with {_option(name, axis, dimension)}."
            )
        return given

    def compare(self, graph: str, declarations: Iterable[tuple[Tensor, onnx.TypeProto]]) -> None:
        """Note the tensors of a graph that are smaller than the model declares, for `check` to refuse.

        A loop's body is inferred again while its carried values grow, and only the last result counts.
        """
        self._undersized[graph] = []
        for tensor, declared in declarations:
            if not declared.tensor_type.HasField("shape"):
                continue
            found = _bytes(tensor.elements, tensor.element_type)
            element_type = declared.tensor_type.elem_type or tensor.element_type
            if found < (promised := _bytes(self._declared_elements(tensor, declared), element_type)):
                self._undersized[graph].append(
                    f"tensor {tensor.name!r} comes to {found:,} bytes, but the model declares {promised:,}"
                )

    def _declared_elements(self, tensor: Tensor, declared: onnx.TypeProto) -> int:
        """The elements that a declaration stands for. Where it is silent, the inferred shape fills in."""
        sizes = [
            self.values.get(each.dim_param) if each.dim_param in self._named else _fixed(each)
            for each in _dimensions(declared)
        ]
        if sizes and None not in sizes:
            return math.prod(size or 0 for size in sizes)
        if tensor.shape is None or len(sizes) != len(tensor.shape) or not any(sizes):
            return tensor.elements
        filled = [most(own) if size is None else size for size, own in zip(sizes, tensor.shape, strict=True)]
        # The result of an If has room for either branch, which may be less than its longest axes span.
        return tensor.elements if filled == list(map(most, tensor.shape)) else math.prod(filled)

    def check(self) -> None:
        """Once all is settled: no value was mistyped, and no size is below or from a stale declaration."""
        if unused := sorted(self.values.keys() - self.used - self.declared, key=str):
            names = ", ".join(map(repr, sorted(self.declared - {""})[:10])) or "none"
            raise InvalidInput(
                f"the model has no open dimension {unused[0]!r}. Its named dimensions: {names}. "
                "Correct or drop that --dim."
            )
        for fault in (fault for faults in self._undersized.values() for fault in faults):
            raise InvalidInput(
                f"{fault}, which a runtime may write. Check any --dim values, or correct or remove the "
                "declaration in the model's value_info or outputs."
            )
        if self.contradicted is not None and self.trusted is not None:
            raise InvalidInput(
                f"the size of tensor {self.trusted!r} is known only from the model's declarations, and they "
                f"are stale: the one for {self.contradicted!r} is wrong. Update the model's value_info."
            )

    def _open_axis(
        self, name: str, axis: int, dimension: onnx.TensorShapeProto.Dimension, source: str
    ) -> Dimension:
        given = self._given(name, axis, dimension)
        if given is not None and given.name not in self.exact:
            return given
        size = _fixed(dimension) if given is None else given.most
        if size is None:
            raise InvalidInput(
                f"cannot infer axis {axis} of tensor {name!r}, from {source}. "
                f"Give an upper bound with {_option(name, axis, dimension)}."
            )
        self.trusted = name
        return size

    def _given(self, name: str, axis: int, dimension: onnx.TensorShapeProto.Dimension) -> Bounded | None:
        for key in axis_name(name, axis), dimension.dim_param:
            if key and key in self.values:
                self.used.add(key)
                return Bounded(key, self.values[key])
        return None


def axis_name(tensor: str, axis: int) -> str:
    """What `--dim` calls an axis that the model gives no name."""
    return f"{tensor}[{axis}]"


def require_tensor(name: str, kind: onnx.TypeProto) -> None:
    if (field := kind.WhichOneof("value")) not in (None, "tensor_type"):
        raise InvalidInput(
            f"{name!r} is of {field.replace('_', ' ')}, which has no static size. "
            "Export the model with plain tensors only."
        )


def checked(tensor: Tensor) -> Tensor:
    if any(isinstance(size, int) and size < 0 for size in tensor.shape or ()):
        raise InvalidInput(
            f"tensor {tensor.name!r} comes out with the shape {tensor.shape}. Check the inputs' dimensions."
        )
    if tensor.elements > MAX_ELEMENTS:
        raise InvalidInput(f"tensor {tensor.name!r} has more than 2^56 elements. Check its dimensions.")
    return tensor


def _bytes(elements: int, element_type: int) -> int:
    bits = element_bits(element_type) or 8  # A type without a width is refused when its tensor is lowered.
    return -(-elements * bits // 8)


def _dimensions(kind: onnx.TypeProto) -> Sequence[onnx.TensorShapeProto.Dimension]:
    return kind.tensor_type.shape.dim


def _fixed(dimension: onnx.TensorShapeProto.Dimension) -> int | None:
    """An absent value reads as 0, and some exporters write -1 for unknown."""
    return dimension.dim_value if dimension.HasField("dim_value") and dimension.dim_value >= 0 else None


def _option(name: str, axis: int, dimension: onnx.TensorShapeProto.Dimension) -> str:
    # Exporters write "?" for dimensions that need not be equal.
    key = dimension.dim_param if dimension.dim_param not in ("", "?") else axis_name(name, axis)
    return f"--dim {shlex.quote(key + '=N')}"
