"""Declared storage: spreading it along `forward`, and rewriting a program to use the buffers it names."""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from memplan.ir.analysis.accesses import Site, trace
from memplan.ir.analysis.subscripts import linear
from memplan.ir.errors import InvalidProgram
from memplan.ir.expressions import Binary, Expression, Load, Variable
from memplan.ir.opcodes import FORWARD
from memplan.ir.program import Program
from memplan.ir.rewriting import rewrite, with_values
from memplan.ir.statements import Instruction, Loop, Statement, Store, transform_expressions
from memplan.ir.tensors import Axis, Kind, Layout, Space, Storage, Tensor, TensorType, Value, View

REGISTER = Storage(Space.REGISTER)


class Home(NamedTuple):
    """A value's storage with nothing left open. A register has no buffer."""

    buffer: str | None
    layout: Layout


def all_axes(type: TensorType) -> Layout:
    return tuple(Axis(axis) for axis in range(len(type.shape)))


def forwarded(site: Site) -> tuple[str, str] | None:
    """The destination and source, if the statement is a `forward`."""
    statement = site.statement
    if isinstance(statement, Instruction) and statement.opcode == FORWARD:
        return statement.operands[0].value, statement.operands[1].value
    return None


def homes(program: Program) -> dict[str, Home]:
    """The home of each activation that declares storage, or is forwarded to or from one that does."""
    found = {}
    for group in _forwarding_groups(program):
        declared = [tensor for tensor in group if tensor.storage]
        # The first that gives a layout speaks for the group.
        leader = max(
            declared, key=lambda tensor: tensor.storage is not None and tensor.storage.layout is not None
        )
        assert leader.storage is not None
        buffer, layout = leader.storage.buffer, leader.storage.layout
        for tensor in declared:
            if tensor.storage not in (leader.storage, replace(leader.storage, layout=None)):
                fault = f"and {leader.name!r} are joined by `forward` but declare different storage."
                raise InvalidProgram(f"{fault} Make them agree, or use `copy`.", tensor)
        if layout is None:
            layout = all_axes(leader.type) if buffer is not None else ()
        found.update({tensor.name: Home(buffer, layout) for tensor in group})
    return found


def _forwarding_groups(program: Program) -> list[list[Tensor]]:
    neighbours = defaultdict(list)
    for each in trace(program).values():
        for ends in filter(None, map(forwarded, each.sites)):
            if all(end in program.tensors and program.tensors[end].kind is Kind.ACTIVATION for end in ends):
                neighbours[ends[0]].append(ends[1])
                neighbours[ends[1]].append(ends[0])
    groups, seen = [], set()
    for name, tensor in program.tensors.items():
        if tensor.storage and name not in seen:
            seen.add(name)
            group = [name]
            for member in group:
                joined = dict.fromkeys(other for other in neighbours[member] if other not in seen)
                seen.update(joined)
                group += joined
            groups.append([program.tensors[member] for member in group])
    return groups


def tenants(placed: dict[str, Home]) -> dict[str, list[str]]:
    """By buffer: the values that live in it."""
    found = defaultdict(list)
    for name, home in placed.items():
        if home.buffer is not None:
            found[home.buffer].append(name)
    return found


def stored_shape(type: TensorType, layout: Layout) -> list[int | None]:
    """By dimension of the buffer: how much of it a value takes, if it defines that dimension."""
    return [
        min(entry.fold or type.shape[entry.axis], type.shape[entry.axis]) if entry else None
        for entry in layout
    ]


def buffer_tensors(program: Program, placed: dict[str, Home]) -> dict[str, Tensor]:
    """Each named buffer as a tensor: the declared one, or else the least that holds all its values."""
    buffers = {}
    for buffer, names in tenants(placed).items():
        values = [program.tensors[name] for name in names]
        host = program.tensors.get(buffer) if buffer not in placed else None
        element = (host or values[0]).type.element
        shapes = [stored_shape(value.type, placed[value.name].layout) for value in values]
        rank = len(host.type.shape if host else shapes[0])
        for value, shape in zip(values, shapes, strict=True):
            if (value.type.element, len(shape)) != (element, rank):
                fault = f"is {value.type.element} of rank {len(shape)} in buffer {buffer!r}"
                raise InvalidProgram(f"{fault}, which is {element} of rank {rank}. Give it its own.", value)
            if host and any(
                (taken or 1) > extent for taken, extent in zip(shape, host.type.shape, strict=True)
            ):
                raise InvalidProgram(f"does not fit in {buffer!r}, whose shape is {host.type.shape}.", value)
            if host:
                _check_placement(program, value, host)
        buffers[buffer] = host or _least_buffer(buffer, values, shapes)
    return buffers


def _check_placement(program: Program, value: Tensor, host: Tensor) -> None:
    """A value that is stored in a declared tensor can only have that tensor's alignment and pools."""
    if value.alignment and (host.alignment or program.alignment) % value.alignment:
        raise InvalidProgram(f"is stored in {host.name!r}, which lacks its alignment. Align both.", value)
    if value.pools and not set() < set(host.pools) <= set(value.pools):
        raise InvalidProgram(
            f"is stored in {host.name!r}, which may be in other pools. Name the same.", value
        )


def _least_buffer(name: str, values: list[Tensor], shapes: list[list[int | None]]) -> Tensor:
    extents = []
    for dimension, taken in enumerate(zip(*shapes, strict=True)):
        if all(extent is None for extent in taken):
            fault = f"leaves dimension {dimension} of buffer {name!r} to other values, but none defines it."
            raise InvalidProgram(fault, values[0])
        extents.append(max(extent or 0 for extent in taken))
    for value in values:
        if (value.alignment, value.pools) != (values[0].alignment, values[0].pools):
            raise InvalidProgram(
                f"shares {name!r} with {values[0].name!r}, but not its pools or alignment.", value
            )
    type = replace(values[0].type, shape=tuple(extents))
    return Tensor(name, type, Kind.ACTIVATION, values[0].alignment, values[0].pools, lift=values[0].lift)


def relocate(program: Program, placed: dict[str, Home]) -> Program:
    """Move values to their homes. One that fills its buffer as it stands becomes a view of it."""
    buffers = buffer_tensors(program, placed)
    values: dict[str, Value] = {name: value for name, value in program.values.items() if name not in placed}
    for name, home in placed.items():
        type = program.tensors[name].type
        if home.buffer is None:
            values[name] = Tensor(name, replace(type, shape=()), storage=REGISTER)
            continue
        buffer = values[home.buffer] = buffers[home.buffer]
        if name != buffer.name and fills(type, home, buffer):
            values[name] = View(name, type, buffer.name, (0,) * len(type.shape))
    # A buffer that several values share is live whenever one of them is, whatever their allocs said.
    private = {names[0] for buffer, names in tenants(placed).items() if names == [buffer]}
    unscoped = (placed.keys() | buffers.keys()) - private

    def relocated(site: Site, statement: Statement) -> list[Statement]:
        if ends := forwarded(site):
            if moves_no_data(ends, placed):
                return []
            if any(end in placed and placed[end].buffer is None for end in ends):
                only_element = (0,) * len(program.values[ends[0]].type.shape)
                statement = Store(Load(ends[0], only_element), Load(ends[1], only_element))
        return [transform_expressions(statement, lambda node: _relocated_load(program, node, site, placed))]

    ordered = {name: values.pop(name) for name in program.values if name in values} | values
    return with_values(rewrite(program, relocated, drop_allocs=unscoped), ordered)


def fills(type: TensorType, home: Home, buffer: Tensor) -> bool:
    return home.layout == all_axes(type) and type.shape == buffer.type.shape


def moves_no_data(ends: tuple[str, str], placed: dict[str, Home]) -> bool:
    first, second = (placed[end].buffer if end in placed else end for end in ends)
    return first is not None and first == second


def _relocated_load(program: Program, node: Expression, site: Site, placed: dict[str, Home]) -> Expression:
    if not isinstance(node, Load) or node.tensor not in placed:
        return node
    home, shape = placed[node.tensor], program.tensors[node.tensor].type.shape
    indices = [
        _folded(node.indices[entry.axis], entry.fold, shape[entry.axis], site) if entry else 0
        for entry in home.layout
    ]
    return Load(home.buffer or node.tensor, tuple(indices))


def _folded(index: Expression, fold: int | None, extent: int, site: Site) -> Expression:
    """`index % fold`, kept linear where it can be: the position within a tile stays a plain loop index."""
    if fold is None or fold >= extent:
        return index
    if form := linear(index, site):
        tiles = [loop for loop, coefficient in form.terms.items() if coefficient % fold == 0]
        span = form.span(fixed=tiles)
        if span and span[0] // fold == (span[1] - 1) // fold:
            folded: Expression = form.constant - span[0] // fold * fold
            for loop, coefficient in form.terms.items():
                if loop not in tiles and isinstance(loop.statement, Loop):
                    variable = Variable(loop.statement.index)
                    term = variable if coefficient == 1 else Binary("*", variable, coefficient)
                    folded = term if folded == 0 else Binary("+", term, folded)
            return folded
    return Binary("%", index, fold)
