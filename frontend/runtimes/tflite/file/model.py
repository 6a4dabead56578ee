"""A checked, typed view of a model: what the rest of the package reads in place of the flatbuffer."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from memplan.runtimes.tflite.file.flatbuffer import Attachments, Flat, read_attachments, schema, unpack
from memplan.runtimes.tflite.file.shapes import RESIZING_KERNELS, Shape
from memplan.solver.model.errors import InvalidInput

ALIGNMENT = 16  # The runtime rounds every size up to this.
MAX_ARENA_BYTES = 2**31 - ALIGNMENT  # Offsets are int32.
MAX_RANK = 32
MAX_OPERANDS = 1_000_000
MAX_CALL_DEPTH = 32
MAX_STEPS = 100_000  # Operators, a subgraph's counted once for each call.


def _names_by_value(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


BUILTIN_OPERATORS = _names_by_value(schema.BuiltinOperator)
TENSOR_TYPES = {value: name.lower() for value, name in _names_by_value(schema.TensorType).items()}

# In the arena, an element narrower than a byte takes a whole one.
_TYPES_BY_WIDTH = {
    1: "bool int2 int4 uint4 int8 uint8 float8_e4m3fn float8_e5m2",
    2: "int16 uint16 float16 bfloat16",
    4: "int32 uint32 float32 resource",
    8: "int64 uint64 float64 complex64",
    16: "complex128",
}
_WIDTHS = {name: width for width, names in _TYPES_BY_WIDTH.items() for name in names.split()}

# The options that name the subgraphs an operator calls, in the order the runtime walks them.
_CALLEE_OPTIONS = {
    "IF": ("thenSubgraphIndex", "elseSubgraphIndex"),
    "WHILE": ("condSubgraphIndex", "bodySubgraphIndex"),
    "CALL_ONCE": ("initSubgraphIndex",),
}

_LAST_OPTIONS, _LAST_OPTIONS_2 = (
    max(value for value in vars(union).values() if isinstance(value, int))
    for union in (schema.BuiltinOptions, schema.BuiltinOptions2)
)

Item = TypeVar("Item")


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    index: int  # Among the tensors of all subgraphs: its entry in the offline plan.
    name: str  # Unique in the model.
    shape: Shape  # As the kernels leave it, which is not always as the file declares it.
    type: str
    is_constant: bool
    is_variable: bool
    is_handle: bool  # Made by VAR_HANDLE, whose kernel holds the value.
    scales: int = 0  # It has this many quantisation scales: none, one, or one for each channel.
    is_resized: bool = False  # Its shape is not the one that the file declares.

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        """Bytes per element; 0 for types without a fixed size."""
        return _WIDTHS.get(self.type, 0)

    @property
    def size(self) -> int:
        return self.elements * self.width

    @property
    def in_head(self) -> bool:
        """Whether it takes space in the head, the non-persistent part of the arena."""
        return not (self.is_constant or self.is_variable or self.is_handle) and self.elements != 0


@dataclass(frozen=True, slots=True, eq=False)
class Operator:
    kind: str  # The builtin operator's name, or the custom code.
    is_builtin: bool
    inputs: tuple[Tensor | None, ...]  # None: an optional input, omitted.
    outputs: tuple[Tensor, ...]
    callees: tuple[int, ...]
    flat: Flat

    @property
    def given_inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def weights(self) -> Tensor | None:
        """The second input, which is where convolutions and dense layers have their weights."""
        return self.inputs[1] if len(self.inputs) > 1 else None


@dataclass(frozen=True, slots=True)
class Subgraph:
    tensors: tuple[Tensor, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]


@dataclass(frozen=True, slots=True)
class Model:
    subgraphs: tuple[Subgraph, ...]
    flat: Flat
    attachments: Attachments
    data: bytes = field(repr=False)  # The file as it was read.

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for subgraph in self.subgraphs for tensor in subgraph.tensors]

    @property
    def operators(self) -> list[Operator]:
        return [operator for subgraph in self.subgraphs for operator in subgraph.operators]

    @property
    def operator_labels(self) -> dict[Operator, str]:
        """These name each operator by its number and kind: `3 CONV_2D`, or `1.3 CONV_2D` in subgraph 1."""
        return {
            operator: f"{f'{index}.' if index else ''}{position} {operator.kind}"
            for index, subgraph in enumerate(self.subgraphs)
            for position, operator in enumerate(subgraph.operators)
        }

    @property
    def resources(self) -> dict[Tensor, bytes]:
        """By handle, this is the shared name that identifies the resource variable behind it."""
        return {
            handle: getattr(operator.flat.builtinOptions, "sharedName", None) or b""
            for operator in self.operators
            if operator.kind == "VAR_HANDLE"
            for handle in operator.outputs
        }

    def metadata(self, name: str) -> bytes | None:
        """The content of the last metadata entry called `name`, which is the one the runtime takes."""
        for entry in reversed(self.flat.metadata or ()):
            if entry.name == name.encode():
                data = self.flat.buffers[entry.buffer].data
                return b"" if data is None else bytes(data)
        return None


def parse_model(data: bytes) -> Model:
    """Read a .tflite file's bytes. Messages leave it to the caller to name the file."""
    flat = unpack(data)
    if not flat.subgraphs:
        raise InvalidInput("the model has no subgraph. Export it again.")
    _check_storage(flat)
    _check_operand_count(flat)
    names, subgraphs, first_index = _tensor_names(flat), [], 0
    for graph in flat.subgraphs:
        subgraphs.append(_subgraph(flat, graph, names, first_index))
        first_index += len(subgraphs[-1].tensors)
    _check_calls(subgraphs)
    return Model(tuple(subgraphs), flat, read_attachments(data, flat), data)


def _item(items: Sequence[Item] | None, index: int, what: str) -> Item:
    if items is None or not 0 <= index < len(items):
        raise InvalidInput(f"the model refers to {what} {index}, which it does not have. Export it again.")
    return items[index]


def _integers(vector: Flat) -> list[int]:
    return [] if vector is None else list(vector.tolist())


def _flat_operators(flat: Flat) -> Iterator[Flat]:
    return (operator for graph in flat.subgraphs for operator in graph.operators or ())


def _check_storage(flat: Flat) -> None:
    """Refuse what writing the model again would lose."""
    for entry in flat.metadata or ():
        _item(flat.buffers, entry.buffer, "buffer")
    # An offset of 1 is the converter's placeholder for "none".
    if (
        flat.externalBuffers
        or any(buffer.offset > 1 for buffer in flat.buffers or ())
        or any(operator.largeCustomOptionsOffset > 1 for operator in _flat_operators(flat))
    ):
        raise InvalidInput(
            "the model keeps data outside its flatbuffer, where TFLite Micro does not look. "
            "Convert it again without buffer offsets or external weights."
        )
    for operator in _flat_operators(flat):
        if operator.builtinOptionsType > _LAST_OPTIONS or operator.builtinOptions2Type > _LAST_OPTIONS_2:
            raise InvalidInput(
                "the model has operator options that the installed schema does not know. "
                "If the file is sound, run: pip install --upgrade ai-edge-litert"
            )


def _check_operand_count(flat: Flat) -> None:
    lists = (
        ends for user in (*flat.subgraphs, *_flat_operators(flat)) for ends in (user.inputs, user.outputs)
    )
    if sum(len(ends) for ends in lists if ends is not None) > MAX_OPERANDS:
        raise InvalidInput(f"the model has more than the limit of {MAX_OPERANDS:,} operands, or is damaged.")


def _tensor_names(flat: Flat) -> list[str]:
    """Keep each tensor's name; one that is missing or repeated gains `#` and the tensor's index."""
    names = [
        (tensor.name or b"").decode(errors="backslashreplace")
        for graph in flat.subgraphs
        for tensor in graph.tensors or ()
    ]
    counts = Counter(names)
    # Marking names that already hold a `#` keeps them apart from the made-up ones.
    return [
        name if name and counts[name] == 1 and "#" not in name else f"{name}#{index}"
        for index, name in enumerate(names)
    ]


def _subgraph(flat: Flat, graph: Flat, names: list[str], first_index: int) -> Subgraph:
    kinds = [_kind(flat, operator) for operator in graph.operators or ()]
    handles = {
        output
        for operator, kind in zip(graph.operators or (), kinds, strict=True)
        if kind == ("VAR_HANDLE", True)
        for output in _integers(operator.outputs)
    }
    shapes = _shapes(graph, kinds, names[first_index : first_index + len(graph.tensors or ())])
    tensors = tuple(
        _tensor(
            flat, tensor, first_index + local, names[first_index + local], shapes[local], local in handles
        )
        for local, tensor in enumerate(graph.tensors or ())
    )
    subgraph = Subgraph(
        tensors,
        inputs=tuple(_item(tensors, index, "tensor") for index in _integers(graph.inputs)),
        outputs=tuple(_item(tensors, index, "tensor") for index in _integers(graph.outputs)),
        operators=tuple(
            _operator(flat, operator, *kind, tensors)
            for operator, kind in zip(graph.operators or (), kinds, strict=True)
        ),
    )
    _check_data_flow(subgraph)
    return subgraph


def _shapes(graph: Flat, kinds: Sequence[tuple[str, bool]], names: Sequence[str]) -> list[Shape]:
    """Return each tensor's shape once the kernels that set their own output's shape have done so."""
    shapes = [
        _within_rank(tuple(_integers(tensor.shape)), name)
        for tensor, name in zip(graph.tensors or (), names, strict=True)
    ]
    for position, (operator, (kind, _)) in enumerate(zip(graph.operators or (), kinds, strict=True)):
        if kind not in RESIZING_KERNELS:
            continue
        inputs = [_item(shapes, at, "tensor") for at in _integers(operator.inputs) if at != -1]
        for output in _integers(operator.outputs):
            declared = _item(shapes, output, "tensor")
            try:
                shape = RESIZING_KERNELS[kind](inputs, declared, operator.builtinOptions)
            except (AttributeError, IndexError, ValueError, ZeroDivisionError) as error:
                raise InvalidInput(
                    f"the operands and options of operator {position} ({kind!r}) do not give its output "
                    "a shape. Export the model again."
                ) from error
            shapes[output] = _within_rank(shape, names[output])
    return shapes


def _within_rank(shape: Shape, name: str) -> Shape:
    if len(shape) > MAX_RANK:
        raise InvalidInput(f"tensor {name!r} has {len(shape):,} dimensions; the limit is {MAX_RANK}.")
    return shape


def _tensor(flat: Flat, source: Flat, index: int, name: str, shape: Shape, is_handle: bool) -> Tensor:
    data = _item(flat.buffers, source.buffer, "buffer").data
    tensor = Tensor(
        index,
        name,
        shape,
        TENSOR_TYPES.get(source.type, f"type {source.type}"),
        is_constant=data is not None and len(data) > 0 and not source.isVariable,
        is_variable=bool(source.isVariable),
        is_handle=is_handle,
        scales=len(scales) if (scales := getattr(source.quantization, "scale", None)) is not None else 0,
        is_resized=list(shape) != _integers(source.shape),
    )
    if min(tensor.shape, default=0) < 0 or (tensor.in_head and tensor.width == 0):
        raise InvalidInput(
            f"tensor {name!r} ({tensor.type}, shape {list(tensor.shape)}) has no fixed size. "
            "TFLite Micro needs one: convert the model with static shapes and numeric types."
        )
    if tensor.in_head and tensor.size > MAX_ARENA_BYTES:
        raise InvalidInput(f"tensor {name!r} takes {tensor.size:,} bytes; TFLite Micro's limit is 2 GiB.")
    return tensor


def _kind(flat: Flat, operator: Flat) -> tuple[str, bool]:
    """Return the operator's name, and whether it is a builtin that the schema knows."""
    code = _item(flat.operatorCodes, operator.opcodeIndex, "operator code")
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if number == schema.BuiltinOperator.CUSTOM:
        name = (code.customCode or b"").decode(errors="backslashreplace")
        # Someone's own "ADD" must not pass for the builtin.
        return (f"custom {name}" if name in BUILTIN_OPERATORS.values() else name), False
    return BUILTIN_OPERATORS.get(number, f"builtin {number}"), number in BUILTIN_OPERATORS


def _operator(flat: Flat, source: Flat, kind: str, is_builtin: bool, tensors: Sequence[Tensor]) -> Operator:
    callees = tuple(getattr(source.builtinOptions, option, -1) for option in _CALLEE_OPTIONS.get(kind, ()))
    for callee in callees:
        _item(flat.subgraphs, callee, "subgraph")
    inputs = tuple(None if at == -1 else _item(tensors, at, "tensor") for at in _integers(source.inputs))
    outputs = tuple(_item(tensors, at, "tensor") for at in _integers(source.outputs))
    return Operator(kind, is_builtin, inputs, outputs, callees, source)


def _check_data_flow(subgraph: Subgraph) -> None:
    """Only variables change: any other tensor is written once, before it is read."""
    seen = set(subgraph.inputs)
    for position, operator in enumerate(subgraph.operators):
        seen.update(operator.given_inputs)
        for tensor in operator.outputs:
            if tensor.is_constant or (tensor in seen and not tensor.is_variable):
                raise InvalidInput(
                    f"operator {position} ({operator.kind!r}) writes tensor {tensor.name!r}, which is a "
                    "constant, an input, or already in use. Export the model again."
                )
            seen.add(tensor)


def _check_calls(subgraphs: Sequence[Subgraph]) -> None:
    """Refuse recursion, and calls that unfold to more than anyone could walk."""
    called = {callee for graph in subgraphs for operator in graph.operators for callee in operator.callees}
    pending = [(index, 0) for index in range(len(subgraphs)) if index == 0 or index not in called]
    steps, reached = 0, set()
    while pending:
        index, depth = pending.pop()
        reached.add(index)
        steps += 1 + len(subgraphs[index].operators)
        if depth > MAX_CALL_DEPTH:
            break
        if steps > MAX_STEPS:
            raise InvalidInput(f"the model's calls unfold to more than the limit of {MAX_STEPS:,} operators.")
        pending += [(callee, depth + 1) for op in subgraphs[index].operators for callee in op.callees]
    if depth > MAX_CALL_DEPTH or len(reached) < len(subgraphs):
        raise InvalidInput(
            "the model's subgraphs call each other in a circle, "
            f"or deeper than the limit of {MAX_CALL_DEPTH}."
        )
