"""Typed JSON, with errors that name the line."""

import json
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from memplan.common.files import read_text, unwritable_text
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.numbers import parse_size

Document = TypeVar("Document")
Steps = Sequence[str | int]
"""What leads to a value: a key, or a position in an array or object."""

MAX_CONTAINERS = 25_000_000

_EXACT_FLOATS = 2**53
_DEEPEST_INTEGER = 8
# Problems keep the NumPy strings and integers that they were given.
_ENCODER = msgspec.json.Encoder(enc_hook=lambda value: str(value) if isinstance(value, str) else int(value))
_STRING_OR_BRACE = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}]')
_PUNCTUATION = re.compile(r"[\s,:]*")


class JsonFile:
    """A parsed file. It keeps its text, to find the line of a value that turns out to be wrong."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_text(path)
        if self.text.count("{") + self.text.count("[") > MAX_CONTAINERS:
            raise InvalidInput(
                f"{path}: past the limit of {MAX_CONTAINERS:,} objects and arrays. Split the problem."
            )
        try:
            self.data = msgspec.json.decode(self.text)
            kept_colons = msgspec.json.encode(self.data).count(b":")
        except msgspec.ValidationError as error:
            raise InvalidInput(f"{path}: a number does not fit in 64 bits. Check its unit.") from error
        except msgspec.DecodeError as error:
            raise self._malformed(str(error)) from error
        except RecursionError:
            raise InvalidInput(
                f"{path}: the JSON is nested past the limit. A few levels are enough."
            ) from None
        # The decoder silently keeps the last of a repeated key, and so loses a colon. One may be escaped.
        if kept_colons < self.text.count(":") + self.text.count("\\u003"):
            for key, position in _repeated_keys(self.text):
                raise self._error_at(position, f"the key {key!r} appears twice in one object. Keep one.")

    def convert(self, kind: type[Document], numeric_keys: Container[str] = ()) -> Document:
        """The content as a `kind`. An integer may be `4096.0`, or under `numeric_keys` even `"4KiB"`."""
        with suppress(msgspec.ValidationError):
            return msgspec.convert(self.data, kind, str_keys=True)
        try:
            return msgspec.convert(
                self._with_integers(self.data, (), False, numeric_keys), kind, str_keys=True
            )
        except msgspec.ValidationError as error:
            message, _, place = str(error).partition(" - at `$")
            known_part = re.findall(r"\w+", place.partition("[...]")[0])
            steps = [int(step) if step.isdigit() else step for step in known_part]
            remedy = "Correct the entry."
            if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.DOTALL):
                steps.append(unknown[1])
                message = f"unknown key {unknown[1]!r}"
                remedy = f"The keys here are {', '.join(_keys_at(kind, place))}."
            where = f" at `{place.lstrip('.')}" if place else ""
            raise self.error(f"{message}{where}. {remedy}", steps) from error

    def _with_integers(self, value: Any, steps: Steps, numeric: bool, keys: Container[str]) -> Any:
        """A copy of `value` with its other spellings of integers resolved."""
        if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_FLOATS:
            return int(value)
        if numeric and isinstance(value, str | float):
            try:
                return _integer(value)
            except ValueError as error:
                place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
                raise self.error(f"the value {value!r} at `{place.lstrip('.')}` {error}", steps) from None
        if len(steps) < _DEEPEST_INTEGER and isinstance(value, dict):
            return {key: self._with_integers(v, (*steps, key), key in keys, keys) for key, v in value.items()}
        if len(steps) < _DEEPEST_INTEGER and isinstance(value, list):
            return [self._with_integers(v, (*steps, i), numeric, keys) for i, v in enumerate(value)]
        return value

    def error(self, message: str, steps: Steps, *, buffer: int | None = None) -> InvalidInput:
        """Bad input in the value that `steps` lead to."""
        position = len(self.text) - len(self.text.lstrip())
        with suppress(RecursionError):  # Then the enclosing value's line will do.
            for step in steps:
                members = enumerate(_members(self.text, position))
                position = next((at for index, (key, at) in members if step in (index, key)), position)
        return self._error_at(position, message, buffer)

    def _error_at(self, position: int, message: str, buffer: int | None = None) -> InvalidInput:
        line = self.text.count("\n", 0, position) + 1
        return InvalidInput(f"{self.path}, line {line}: {message}", buffer=buffer)

    def _malformed(self, complaint: str) -> InvalidInput:
        found = re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", complaint)
        if found is None:
            message = "the JSON ends too early. Check that the file is complete."
            return self._error_at(len(self.text.rstrip()), message)
        lines = self.text.encode()[: int(found[2])].decode(errors="ignore").split("\n")
        return InvalidInput(
            f"{self.path}, line {len(lines)}, column {len(lines[-1]) + 1}: "
            f"this is not valid JSON: {found[1]}. "
            "JSON needs double quotes and plain decimal numbers, and has no comments or trailing commas."
        )


def encode(value: object) -> str:
    try:
        return _ENCODER.encode(value).decode()
    except UnicodeEncodeError as error:
        raise unwritable_text(error) from None


def block(members: Iterable[str], brackets: str, indent: str = "  ") -> str:
    """An array or object with one member on each line, which reads and compares well."""
    inside = f",\n{indent}  ".join(members)
    return f"{brackets[0]}\n{indent}  {inside}\n{indent}{brackets[1]}" if inside else brackets


def _integer(value: str | float) -> int:
    if isinstance(value, str):
        return parse_size(value)
    if value.is_integer():
        raise ValueError("is too large to be exact as a float. Write out every digit, with no point.")
    raise ValueError("is fractional. Give a whole number.")


def _keys_at(kind: type, place: str) -> list[str]:
    """The keys of the struct at `place` in a `kind`. `place` is in msgspec's notation."""

    def fields_in(info: Any) -> dict[str, Any]:
        while not isinstance(info, msgspec.inspect.StructType):
            if isinstance(info, msgspec.inspect.UnionType):
                info = info.types[0]
            else:
                info = info.value_type if isinstance(info, msgspec.inspect.DictType) else info.item_type
        return {field.encode_name: field.type for field in info.fields}

    fields = fields_in(msgspec.inspect.type_info(kind))
    for key in re.findall(r"\.(\w+)", place):
        fields = fields_in(fields[key])
    return list(fields)


def _repeated_keys(text: str) -> Iterator[tuple[str, int]]:
    """Each key of the valid JSON `text` that its object already has, and where it stands."""
    open_objects: list[set[str]] = []
    for token in _STRING_OR_BRACE.finditer(text):
        if token[0] == "{":
            open_objects.append(set())
        elif token[0] == "}":
            open_objects.pop()
        elif token[2]:
            if (key := msgspec.json.decode(token[1])) in open_objects[-1]:
                yield key, token.start()
            open_objects[-1].add(key)


def _members(text: str, start: int) -> Iterator[tuple[str | None, int]]:
    """Each member of the valid JSON value at `start`: its key, if it has one, and where its value begins."""
    decoder = json.JSONDecoder()

    def next_token(position: int) -> int:
        match = _PUNCTUATION.match(text, position)
        return match.end() if match else position

    key, position = None, next_token(start + 1)
    while text[start] in "[{" and text[position] not in "]}":
        if text[start] == "{":
            key, position = decoder.raw_decode(text, position)
        yield key, next_token(position)
        position = next_token(decoder.raw_decode(text, next_token(position))[1])


def decode_json(path: Path, kind: type[Document]) -> Document:
    """Any JSON file as a `kind`, or `InvalidInput` that names the place."""
    return JsonFile(path).convert(kind)
