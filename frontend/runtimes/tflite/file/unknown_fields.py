"""Finds what a file holds beyond the installed schema, which writing it again would drop in silence."""

from functools import cache

from memplan.runtimes.tflite.file.flatbuffer import Flat, flatbuffers, schema
from memplan.solver.model.errors import InvalidInput

_VTABLE_HEADER_BYTES, _SLOT_BYTES = 4, 2


def refuse_unknown_fields(data: bytes, model: Flat) -> None:
    """Walk the tables of the file `data` beside `model`, the objects that were unpacked from them."""
    pending = [(schema.Model.GetRootAs(data, 0)._tab, model)]
    while pending:
        table, unpacked = pending.pop()
        name = type(unpacked).__name__.removesuffix("T")
        if _has_slots_past(table, _slot_count(name)):
            raise _newer_than_schema(name)
        reader = getattr(schema, name)()
        reader.Init(data, table.Pos)
        fields = vars(unpacked)
        for field, value in fields.items():
            read = getattr(reader, field[0].upper() + field[1:])
            if fields.get(f"{field}Type") and (member := read()):  # The field is a union.
                if value is None:
                    raise _newer_than_schema(name)
                pending.append((member, value))
            elif hasattr(value, "Pack"):
                pending.append((read()._tab, value))
            elif isinstance(value, list):
                pending += [(read(at)._tab, item) for at, item in enumerate(value) if hasattr(item, "Pack")]


@cache
def _slot_count(name: str) -> int:
    """The generated code states a table's number of fields only when it starts to write one."""
    builder = flatbuffers.Builder()
    getattr(schema, f"{name}Start")(builder)
    return len(builder.current_vtable)


def _has_slots_past(table: Flat, known: int) -> bool:
    vtable = table.Pos - table.Get(flatbuffers.number_types.SOffsetTFlags, table.Pos)
    length = table.Get(flatbuffers.number_types.VOffsetTFlags, vtable)
    return any(table.Bytes[vtable + _VTABLE_HEADER_BYTES + _SLOT_BYTES * known : vtable + length])


def _newer_than_schema(name: str) -> InvalidInput:
    return InvalidInput(
        f"one of the model's {name} tables has a field that the installed schema does not know, and that "
        "writing a plan would drop. If the file is sound, run: pip install --upgrade ai-edge-litert"
    )
