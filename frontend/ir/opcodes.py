"""What each opcode may do, as data. A program extends or overrides the table through `Program.opcodes`."""

from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType

from msgspec import Struct

# The opcodes whose meaning the passes know.
COPY = "copy"  # out:destination in:source, of equal types.
FORWARD = "forward"  # A copy whose ends share any declared storage: how a loop carries a value.
EXTRACT = "extracttensor"  # out:slice in:source offsets=[...]
INSERT = "inserttensor"  # inout:destination in:slice offsets=[...]
CONCAT = "concat"  # out:destination in:first in:second ... axis=N

TOUCH = "touch"  # A write of contents that do not matter. To the passes, it is like any other.


class InPlace(StrEnum):
    """Which `in` operands may be the same bytes as an instruction's first operand."""

    NONE = "none"
    FIRST = "first"
    ANY = "any"


class Opcode(Struct, frozen=True):
    in_place: InPlace = InPlace.NONE
    effects: bool = False


_ELEMENTWISE = (
    "copy forward cumsum modulo nonzero relu clip nantonum sigmoid tanh leakyrelu hardswish softplus "
    "cpumaxsplat add sub mul max min neg element*"
)

# A trailing `*` matches any ending. An opcode that is not listed is pure, and never in place.
OPCODES: Mapping[str, Opcode] = MappingProxyType(
    dict.fromkeys(_ELEMENTWISE.split(), Opcode(InPlace.ANY))
    | dict.fromkeys(["elementcmp*", "elementisnan"], Opcode())
    | dict.fromkeys(["batchedadd", "indexput"], Opcode(InPlace.FIRST))
    | dict.fromkeys(["debugprint", "traceevent", "externalfunctioncall", "send"], Opcode(effects=True))
)


def look_up(name: str, table: Mapping[str, Opcode]) -> Opcode:
    """The entry for `name` itself, else that of the longest pattern that matches it."""
    if name in table:
        return table[name]
    patterns = [key for key in table if key.endswith("*") and name.startswith(key[:-1])]
    return table[max(patterns, key=len)] if patterns else Opcode()
