"""Settles what shape inference leaves open, from the user's `--dim` values and the model's declarations."""

import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

import numpy as np
import onnx

from memplan.runtimes.onnx.graph import Partial, Tensor, all_graphs, element_bits
from memplan.runtimes.onnx.sizes import (
    MAX_TABLE_ENTRIES,
    Dimension,
    TooManySizesError,
    Varying,
    combine,
    most,
    ranging,
    up_to,
)
from memplan.solver.model.errors import InvalidInput

MAX_ELEMENTS = 2**56
MAX_CAUSES_SHOWN = 30
# Inference goes on with these in place of a size that was not given, to find what else is missing.
_STAND_INS = (1, 8, 64, 224)

Dims = Mapping[str, int | range]
Declared = onnx.TensorShapeProto.Dimension


class OpenShapeError(Exception):
    """A tensor has no shape to go on with. The cause is already among `Dimensions.causes`."""


class Dimensions:
    """A value for a dimension of an input is its size. For any other dimension, it is an upper bound."""

    def __init__(self, graph: onnx.GraphProto, values: Dims) -> None:
        self.values = {name: _checked_sizes(name, value) for name, value in values.items()}
        self.exact = input_dimensions(graph)
        self._named = self.exact - {"", "?"}  # Exporters write "?" for dimensions that need not be equal.
        self.declared = {
            dimension.dim_param
            for body in all_graphs(graph)
            for info in (*body.input, *body.output, *body.value_info)
            for dimension in _dimensions(info.type)
        }
        self.used: set[str] = set()
        self.causes: dict[str, str] = {}  # By remedy: why a size is open.
        self.contradicted: str | None = None  # a tensor whose declared shape is provably wrong
        self.trusted: str | None = None  # a tensor whose shape comes from its declaration alone
        self._undersized: dict[str, list[str]] = {}  # By graph: what is wrong with each such tensor.

    def input(self, name: str, declared: onnx.TypeProto) -> Tensor:
        """A graph input, with a size or a range of sizes on every axis."""
        require_tensor(name, declared)
        if not declared.tensor_type.elem_type or not declared.tensor_type.HasField("shape"):
            raise InvalidInput(f"input {name!r} has no type or no shape. Declare both in the model.")
        shape: list[Dimension] = []
        for axis, dimension in enumerate(_dimensions(declared)):
            if (size := _fixed(dimension)) is not None:
                shape.append(size)
            elif (key := self._key(name, axis, dimension)) is None:
                option = _option(name, axis, dimension)
                cause = f"input {name!r} has no fixed size on axis {axis}. Give it with {option}."
                self.causes.setdefault(option, cause)
                shape.append(ranging(option, _STAND_INS))
            elif len(self.values[key]) > MAX_TABLE_ENTRIES:
                raise InvalidInput(f"the range of {key!r} has over {MAX_TABLE_ENTRIES:,} sizes. Narrow it.")
            else:
                shape.append(ranging(axis_name(name, axis) if key == "?" else key, self.values[key]))
        return checked(Tensor.shaped(name, declared.tensor_type.elem_type, tuple(shape)))

    def settle(
        self,
        name: str,
        inferred: Partial,
        declared: onnx.TypeProto,
        source: str,
        ceilings: Sequence[Dimension] = (),
    ) -> Tensor:
        """A computed tensor. Inference outranks a smaller declaration, which edits often leave stale.

        `ceilings` has, by axis, a length that holds whatever the data, for when nothing else is known.
        """
        element_type = inferred.element_type or declared.tensor_type.elem_type
        written = _dimensions(declared)
        if not element_type or (inferred.shape is None and not declared.tensor_type.HasField("shape")):
            require_tensor(name, declared)
            self.causes[name] = (
                f"cannot infer the {'shape' if element_type else 'type and shape'} of tensor {name!r}, from "
                f"{source}. Declare the tensor in the model's value_info."
            )
            raise OpenShapeError
        known = [None] * len(written) if inferred.shape is None else inferred.shape
        if len(written) != len(known):
            self.contradicted = name if declared.tensor_type.HasField("shape") else self.contradicted
            written = [Declared()] * len(known)
        if inferred.shape is None and not written:
            self.trusted = name
        shape = []
        for axis, (size, dimension) in enumerate(zip(known, written, strict=True)):
            if isinstance(size, int) and _fixed(dimension) not in (None, size):
                self.contradicted = name
            if size is None:
                ceiling = ceilings[axis] if axis < len(ceilings) else None
                size = self._open_axis(name, axis, dimension, source, ceiling)
            elif isinstance(size, Varying):
                size = self._capped(size, self._key(name, axis, dimension))
            shape.append(size)
        return checked(Tensor.shaped(name, element_type, tuple(shape)))

    def bound(
        self, name: str, axis: int, declared: onnx.TypeProto, reason: str, ceiling: Dimension | None = None
    ) -> Dimension:
        """A dimension that is known to vary, up to the user's bound or else as `ceiling` does."""
        written = _dimensions(declared)
        dimension = Declared()
        if axis < len(written) and written[axis].dim_param not in self.exact:
            dimension = written[axis]
        if (key := self._key(name, axis, dimension)) is not None:
            return up_to(axis_name(name, axis), self.values[key][-1])
        if ceiling is not None:
            return ceiling
        return self._missing(
            name, axis, dimension, f"tensor {name!r} has no fixed size on axis {axis}: {reason}"
        )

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
        sizes = list(map(self._declared_size, _dimensions(declared)))
        if sizes and None not in sizes:
            return math.prod(size or 0 for size in sizes)
        if tensor.shape is None or len(sizes) != len(tensor.shape) or not any(sizes):
            return tensor.elements
        filled = [most(own) if size is None else size for size, own in zip(sizes, tensor.shape, strict=True)]
        # The result of an If has room for either branch, which may be less than its longest axes span.
        return tensor.elements if filled == list(map(most, tensor.shape)) else math.prod(filled)

    def _declared_size(self, dimension: Declared) -> int | None:
        if dimension.dim_param not in self._named:
            return _fixed(dimension)
        sizes = self.values.get(dimension.dim_param)
        return sizes[-1] if sizes else None

    def check_causes(self) -> None:
        """Refuse a model with open sizes, and give every root cause at once."""
        causes = list(self.causes.values())
        if len(causes) > MAX_CAUSES_SHOWN:
            causes[MAX_CAUSES_SHOWN:] = [f"and {len(causes) - MAX_CAUSES_SHOWN:,} more."]
        if causes:
            heading = [f"{len(self.causes):,} sizes are open:"] if len(causes) > 1 else []
            raise InvalidInput("\n  ".join([*heading, *causes]))

    def check(self) -> None:
        """Once all is settled: no value was mistyped, and no size is below or from a stale declaration."""
        if unused := sorted(self.values.keys() - self.used - self.declared, key=str):
            names = ", ".join(map(repr, sorted(self.declared - {""})[:10])) or "none"
            raise InvalidInput(
                f"the model has no open dimension {unused[0]!r}. Its named dimensions: {names}. "
                "Correct or drop that --dim."
            )
        self.check_causes()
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
        self, name: str, axis: int, dimension: Declared, source: str, ceiling: Dimension | None
    ) -> Dimension:
        key = self._key(name, axis, dimension)
        if key is not None and key not in self.exact:
            return up_to(axis_name(name, axis), self.values[key][-1])
        size = _fixed(dimension) if key is None else ranging(key, self.values[key])
        if size is None and dimension.dim_param in self._named:
            size = (
                ranging(option, _STAND_INS)
                if (option := _option(name, axis, dimension)) in self.causes
                else None
            )
        if size is not None:
            self.trusted = name
            return size
        if ceiling is not None:
            return ceiling
        return self._missing(
            name, axis, dimension, f"cannot infer axis {axis} of tensor {name!r}, from {source}"
        )

    def _missing(self, name: str, axis: int, dimension: Declared, fault: str) -> Dimension:
        """Note a bound that the user must give, and return a stand-in for it."""
        option = _option(name, axis, dimension)
        self.causes.setdefault(option, f"{fault}. Give an upper bound with {option}.")
        return ranging(option, _STAND_INS, from_data=True)

    def _capped(self, size: Varying, key: str | None) -> Dimension:
        """Apply a bound that the user gives for a dimension which follows from another bound."""
        if key is None or key in self.exact or not size.from_data or size.most <= self.values[key][-1]:
            return size
        try:
            capped: Dimension = combine(np.minimum, size, self.values[key][-1])
        except TooManySizesError:
            return size
        return capped

    def _key(self, name: str, axis: int, dimension: Declared) -> str | None:
        """Return the name under which the user gave this dimension, if any."""
        own = axis_name(name, axis)
        # A value for "?" sizes such axes of the inputs, and says nothing of any other tensor.
        for key in own, dimension.dim_param if dimension.dim_param != "?" or own in self.exact else "":
            if key and key in self.values:
                self.used.add(key)
                return key
        return None


def input_dimensions(graph: onnx.GraphProto) -> set[str]:
    """Return the names under which `--dim` sets an axis of an input, and does not just bound it."""
    return {
        name
        for info in graph.input
        for axis, dimension in enumerate(_dimensions(info.type))
        for name in (dimension.dim_param, axis_name(info.name, axis))
    }


def _checked_sizes(name: str, value: int | range) -> range:
    sizes = range(value, value + 1) if isinstance(value, Integral) else value
    if isinstance(sizes, range) and sizes.step < 0:
        sizes = sizes[::-1]
    if not isinstance(sizes, range) or not sizes or sizes[0] < 0 or sizes[-1] > MAX_ELEMENTS:
        raise InvalidInput(
            f"dimension {name!r} is set to {value!r}. Give a whole number, 0 to 2^56, or a range of them."
        )
    return sizes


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


def _dimensions(kind: onnx.TypeProto) -> Sequence[Declared]:
    return kind.tensor_type.shape.dim


def _fixed(dimension: Declared) -> int | None:
    """An absent value reads as 0, and some exporters write -1 for unknown."""
    return dimension.dim_value if dimension.HasField("dim_value") and dimension.dim_value >= 0 else None


def _option(name: str, axis: int, dimension: Declared) -> str:
    # Exporters write "?" for dimensions that need not be equal.
    key = dimension.dim_param if dimension.dim_param not in ("", "?") else axis_name(name, axis)
    return f"--dim {shlex.quote(key + '=N')}"
