"""Reads a model from the C array that `xxd -i` or TFLite Micro's generator made of it, and writes one."""

import re
from pathlib import Path

from memplan.common.files import in_file, read_text
from memplan.solver.model.errors import InvalidInput

MAX_SOURCE_BYTES = 2**27  # That holds a model of about 20 MB.

_BYTES_PER_LINE = 16
_IDENTIFIER = b"TFL3"  # A model has this at its fifth byte.
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?', re.DOTALL)
_INITIALISER = re.compile(r"\{([^{}]*)(\}?)")
_NAME = re.compile(r"(\w+)\s*\[(?!\[)[^\[\];]*\][^\[\];]*$")
_NUMBER = re.compile(r"\s*(-?)(?:0x([0-9a-f]{1,8})|(0[0-7]{0,8})|([1-9][0-9]{0,8}))u?\s*", re.IGNORECASE)


def read_array(path: Path) -> bytes:
    """Return the one model among the arrays of a C or C++ file."""
    text = _COMMENT_OR_STRING.sub(_line_ends, read_text(path, limit=MAX_SOURCE_BYTES))
    models = [found for found in _INITIALISER.finditer(text) if _is_model(found[1])]
    with in_file(path):
        if not models:
            raise InvalidInput(
                "found no array of bytes that holds a TFLite model. Give the file that has the numbers, "
                "as `xxd -i` writes them, and not one that only declares the array. Or give the .tflite file."
            )
        if len(models) > 1:
            lines = ", ".join(str(_line_at(text, found.start())) for found in models[:5])
            raise InvalidInput(f"there are {len(models)} models here (lines {lines}). Give a file with one.")
        data = _values(text, models[0])
        _check_stated_length(text, models[0], len(data))
    return data


def format_array(data: bytes) -> str:
    """Return the lines that go between the braces of an array's initialiser."""
    lines = (data[start : start + _BYTES_PER_LINE] for start in range(0, len(data), _BYTES_PER_LINE))
    return "".join(f"    0x{line.hex(',').replace(',', ', 0x')},\n" for line in lines)


def _line_ends(found: re.Match[str]) -> str:
    """Blank a comment or string out, and keep the line numbers right."""
    return " " + "\n" * found[0].count("\n")


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _byte(literal: str) -> int | None:
    """Return the value of a C literal that fits a signed or an unsigned char."""
    if not (number := _NUMBER.fullmatch(literal)):
        return None
    sign, hexadecimal, octal, decimal = number.groups()
    value = int(hexadecimal, 16) if hexadecimal else int(octal, 8) if octal else int(decimal)
    return None if value > (128 if sign else 255) else (-value if sign else value) % 256


def _is_model(initialiser: str) -> bool:
    return list(map(_byte, initialiser.split(",", 8)[4:8])) == list(_IDENTIFIER)


def _values(text: str, initialiser: re.Match[str]) -> bytes:
    if not initialiser[2]:
        line = _line_at(text, initialiser.start())
        raise InvalidInput(f"line {line}: the array has no closing brace. Is the file cut short?")
    literals = initialiser[1].rstrip().removesuffix(",").split(",")
    # Millions of literals have only some hundreds of spellings.
    values = {literal: value for literal in set(literals) if (value := _byte(literal)) is not None}
    try:
        return bytes(map(values.__getitem__, literals))
    except KeyError as error:
        literal = error.args[0]
        before = sum(len(each) + 1 for each in literals[: literals.index(literal)])
        line = _line_at(text, initialiser.start(1) + before + len(literal) - len(literal.lstrip()))
        raise InvalidInput(
            f"line {line}: {literal.strip()[:40]!r} is not a byte. "
            "Generate the array again, or give the .tflite file."
        ) from None


def _check_stated_length(text: str, initialiser: re.Match[str], count: int) -> None:
    """Refuse an array that has lost lines, which would shift its weights and might still parse."""
    name = _NAME.search(text[max(0, initialiser.start() - 500) : initialiser.start()])
    if not name:
        return
    declarations = text[: initialiser.start()] + text[initialiser.end() :]
    stated = re.search(rf"\b{name[1]}_(?:len|size)\s*=\s*([1-9][0-9]{{0,11}})\s*;", declarations)
    if stated and int(stated[1]) > count:
        raise InvalidInput(
            f"the array has {count:,} bytes, but its length is given as {int(stated[1]):,}. "
            "Generate it again or, if only that number is out of date, correct it."
        )
