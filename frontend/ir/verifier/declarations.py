"""Types, views, storage annotations and names, each on its own."""

from memplan.ir.analysis.accesses import Trace
from memplan.ir.errors import InvalidProgram
from memplan.ir.limits import MAX_RANK, MAX_TENSOR_BYTES
from memplan.ir.program import Program
from memplan.ir.statements import Instruction
from memplan.ir.tensors import Kind, Space, Storage, Tensor, Value, View, element_bits
from memplan.solver.model.errors import InvalidInput

_HOST_KINDS = (Kind.ACTIVATION, Kind.OUTPUT, Kind.STATE, Kind.EXTERNAL)


def check_declarations(program: Program) -> None:
    if not 1 <= program.alignment <= MAX_TENSOR_BYTES:
        raise InvalidProgram(f"The alignment is {program.alignment}. Give a number of bytes from 1 to 2^56.")
    declared: dict[str, Value] = {}
    sound_types = set()
    for name, value in program.values.items():
        if name != value.name or not name:
            raise InvalidProgram(f"is listed as {name!r}. List it under its name, which is not empty.", value)
        if value.type not in sound_types:
            _check_type(value)
            sound_types.add(value.type)
        if isinstance(value, View):
            _check_view(value, declared.get(value.source))
        else:
            _check_tensor(program, value)
        declared[name] = value


def check_names(program: Program, traces: dict[str, Trace]) -> None:
    for trace in traces.values():
        names = set()
        for site in trace.sites:
            if isinstance(site.statement, Instruction) and (name := site.statement.name):
                if name in names or name in program.values:
                    trace.fail(site, "has the name of a value or of another instruction. Rename it.")
                names.add(name)


def _check_type(value: Value) -> None:
    type = value.type
    try:
        element_bits(type.element)
    except InvalidInput as error:
        raise InvalidProgram(f"has a bad type. {error}", value) from None
    if len(type.shape) > MAX_RANK:
        raise InvalidProgram(f"has {len(type.shape)} dimensions, past the limit of {MAX_RANK}.", value)
    if min((*type.shape, *(type.strides or ()), type.size or 0)) < 0:
        raise InvalidProgram("has a negative dimension, stride or size. Give each a fixed bound.", value)
    if type.strides is not None and len(type.strides) != len(type.shape):
        raise InvalidProgram("needs one stride for each dimension.", value)
    if max(type.nbytes, *type.shape, 0) > MAX_TENSOR_BYTES:
        raise InvalidProgram("passes the limit of 2^56 bytes. Check its shape.", value)
    if type.size is not None and type.size < type.natural_bytes:
        raise InvalidProgram(
            f"is given {type.size} bytes, but its elements take {type.natural_bytes}.", value
        )


def _check_view(view: View, source: Value | None) -> None:
    if source is None:
        raise InvalidProgram(f"is of {view.source!r}, which must be declared before it.", view)
    if view.type.element != source.type.element:
        fault = (
            f"is {view.type.element}, but {source.name!r} is {source.type.element}. A view keeps the type."
        )
        raise InvalidProgram(fault, view)
    start = 0
    if view.offsets is not None:
        if len(view.offsets) != len(source.type.shape):
            fault = f"has {len(view.offsets)} offsets. Give one for each dimension of {source.name!r}"
            raise InvalidProgram(f"{fault}, which has {len(source.type.shape)}.", view)
        if not all(0 <= index < max(n, 1) for index, n in zip(view.offsets, source.type.shape, strict=True)):
            raise InvalidProgram(f"starts at {list(view.offsets)}, outside {source.name!r}.", view)
        if source.type.bit_offset(view.offsets) % 8:
            raise InvalidProgram(f"starts in the middle of a byte of {source.name!r}.", view)
        start = source.type.byte_offset(view.offsets)
    if view.type.count > source.type.count or start + view.type.nbytes > source.type.nbytes:
        fault = f"ends at byte {start + view.type.nbytes} of {source.name!r}, which has {source.type.nbytes}"
        raise InvalidProgram(f"{fault} bytes and {source.type.count} elements. Make it smaller.", view)


def _check_tensor(program: Program, tensor: Tensor) -> None:
    if tensor.alignment is not None and not 1 <= tensor.alignment <= MAX_TENSOR_BYTES:
        raise InvalidProgram(f"has alignment {tensor.alignment}. Give bytes, from 1 to 2^56.", tensor)
    if tensor.extents and len(tensor.extents) != len(tensor.type.shape):
        raise InvalidProgram("needs one entry in `extents` for each dimension.", tensor)
    if tensor.kind is not Kind.ACTIVATION and (tensor.storage or tensor.extents):
        raise InvalidProgram("declares storage or extents, which only an activation may.", tensor)
    if tensor.storage:
        _check_storage(program, tensor, tensor.storage)


def _check_storage(program: Program, tensor: Tensor, storage: Storage) -> None:
    if storage.space is Space.REGISTER:
        if storage.buffer is not None or storage.layout:
            raise InvalidProgram("is in a register, which has neither a buffer name nor a layout.", tensor)
        return
    if not storage.buffer:
        raise InvalidProgram("is in memory, so it needs a buffer name.", tensor)
    if tensor.type.element == "index":
        raise InvalidProgram(
            "is an index, which cannot be stored in a buffer. Use i64, or a register.", tensor
        )
    axes = [entry for entry in storage.layout or () if entry]
    if len({entry.axis for entry in axes}) < len(axes) or not all(
        0 <= entry.axis < len(tensor.type.shape) and (entry.fold is None or entry.fold > 0) for entry in axes
    ):
        fault = f"has a bad layout. Name each of its {len(tensor.type.shape)} axes at most once"
        raise InvalidProgram(f"{fault}, counting from 0, and fold by a positive number.", tensor)
    host = program.values.get(storage.buffer)
    if isinstance(host, View) or (host and host.kind not in _HOST_KINDS):
        raise InvalidProgram(
            f"is stored in {storage.buffer!r}, which is a view or may not be written.", tensor
        )
