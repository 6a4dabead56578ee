"""Loads a pickle that holds nothing but plain data, and refuses any other before it is loaded.

Refusing globals keeps a file from running code. It could still crash the interpreter, with a deeply nested
tuple as a key, or take all memory, with a false length. So its instructions are checked first.
"""

import gc
import io
import pickle
import pickletools
import re
from pathlib import Path
from typing import NoReturn

from memplan.common.files import read_bytes
from memplan.common.typed_json import MAX_CONTAINERS
from memplan.solver.model.errors import InvalidInput

MAX_PICKLE_BYTES = 2**29
MAX_NESTING = 32

_REMEDY = "Give the file that torch.cuda.memory._dump_snapshot wrote."
_OPCODES = {opcode.name: opcode for opcode in pickletools.opcodes}


def _any_of(names: str) -> bytes:
    """Make the pattern for one of these instructions, with its argument."""
    patterns = []
    for opcode in map(_OPCODES.__getitem__, names.split()):
        length = opcode.arg.n if opcode.arg else 0
        if length == pickletools.TAKEN_FROM_ARGUMENT1:
            argument = b"(?:%b)" % b"|".join(rb"\x%02x.{%d}" % (count, count) for count in range(256))
        else:
            argument = b"." * length
        patterns.append(re.escape(opcode.code.encode("latin-1")) + argument)
    return b"(?:%b)" % b"|".join(patterns)


_INTEGER = _any_of("BININT1 BININT2 BININT LONG1")
# One regular expression checks a file about ten times faster than `pickletools.genops` lists it.
_PLAIN_INSTRUCTIONS = re.compile(
    b"(?:%b)*+"
    % b"|".join(
        [
            _any_of("BINGET LONG_BINGET MEMOIZE BINPUT MARK EMPTY_DICT SETITEM SETITEMS"),
            _any_of("EMPTY_LIST APPEND APPENDS SHORT_BINUNICODE BINFLOAT NONE NEWTRUE NEWFALSE PROTO FRAME"),
            b"(?:%b%b?){2}%b"
            % (_INTEGER, _any_of("FRAME"), pickle.TUPLE2),  # This is the id of a memory pool.
            _INTEGER,
            pickle.LONG_BINPUT + rb"...[\x00\x01]",  # The loader makes a table as long as this index.
        ]
    ),
    re.DOTALL,
)


class _WithoutGlobals(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("it refers to a class or function")


def load_plain_data(path: Path) -> object:
    """Return the dicts, lists, strings, numbers and pairs of integers that the file holds."""
    data = read_bytes(path, limit=MAX_PICKLE_BYTES)
    if data.count(pickle.EMPTY_DICT) + data.count(pickle.EMPTY_LIST) > MAX_CONTAINERS:
        raise InvalidInput(
            f"{path}: past the limit of {MAX_CONTAINERS:,} dicts and lists. Record fewer entries."
        )
    _check_instructions(path, data)
    try:
        # With all of the file in its buffer, the loader reads the very instructions that were checked.
        content = _WithoutGlobals(io.BufferedReader(io.BytesIO(data), len(data))).load()
    except Exception as error:  # The pickle module does not say which errors a damaged file can cause.
        raise InvalidInput(f"{path}: this pickle is damaged ({str(error)[:80]!r}). {_REMEDY}") from error
    level = [content]
    for _ in range(MAX_NESTING):
        members = gc.get_referents(*level)
        level = list({id(member): member for member in members if isinstance(member, dict | list)}.values())
    if level:
        raise InvalidInput(f"{path}: the data is nested past the limit of {MAX_NESTING} levels. {_REMEDY}")
    return content


def _check_instructions(path: Path, data: bytes) -> None:
    if not data.startswith(pickle.PROTO):
        raise InvalidInput(f"{path}: this is not a pickle of protocol 2 or later. {_REMEDY}")
    position = 0
    while position < len(data) and (plain := _PLAIN_INSTRUCTIONS.match(data, position)):
        code, position = data[plain.end() : plain.end() + 1], plain.end()
        if code == pickle.STOP:
            return
        if code == pickle.BINUNICODE:
            position += 5 + int.from_bytes(data[position + 1 : position + 5], "little")
        elif code and not _is_cut_short(data[position : position + 300]):
            name = next((name for name, op in _OPCODES.items() if op.code == code.decode("latin-1")), code)
            raise InvalidInput(
                f"{path}, byte {position:,}: a memory snapshot is plain data, but this file has the pickle "
                f"instruction {name!r}, so it was not loaded. {_REMEDY}"
            )
        else:
            break
    raise InvalidInput(f"{path}: the pickle ends too early. Check that the file is complete.")


def _is_cut_short(rest: bytes) -> bool:
    """Tell whether `rest` starts with a plain instruction that only lacks the end of its argument."""
    completed = _PLAIN_INSTRUCTIONS.match(rest + bytes(300))
    return bool(completed and completed.end())
