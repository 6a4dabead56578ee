"""Reads memplan's own program text."""

import re
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from lark import Token
from msgspec.structs import replace

from memplan.ir.expressions import Binary, Expression, Load, Variable
from memplan.ir.opcodes import Opcode
from memplan.ir.program import DEFAULT_ALIGNMENT, Function, Program
from memplan.ir.statements import (
    Alloc,
    Attribute,
    Block,
    Branch,
    Call,
    Dealloc,
    Handover,
    Instruction,
    Let,
    Loop,
    Mode,
    Operand,
    Store,
)
from memplan.ir.tensors import Axis, Kind, Layout, Space, Storage, Tensor, TensorType, Value, View, parse_type
from memplan.ir.text.parsing import LineError, Reader
from memplan.ir.text.printer import FLAGS, LITERALS, TENSOR_OPTIONS, TYPE_OPTIONS
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.pools import Pool, checked_pools

_Fields = TypeVar("_Fields", bound=msgspec.Struct)

_MODES = {mode.value: mode for mode in Mode}
_KINDS = {kind.value: kind for kind in Kind}
_OPERAND = re.compile(r'(\w+)\s*:\s*([\w.]+|"(?:[^"\\]|\\.)*")')


class _Placement(msgspec.Struct):
    target: str | None = None


class _Offer(Handover, frozen=True, array_like=True, forbid_unknown_fields=True):
    """`[output,input]` or `[output,input,lead]`."""


class _Option(NamedTuple):
    key: Token
    value: Any


def _name(token: Token, text: str | None = None) -> str:
    text = token.value if text is None else text
    if text[0] != '"':
        return text
    try:
        return msgspec.json.decode(text, type=str)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise LineError(token, f"the quoted name {text[:40]!r} is not a JSON string: {error}.") from None


def _operands(token: Token | None) -> tuple[Operand, ...]:
    if token is None:
        return ()
    return tuple([Operand(_MODES[mode], _name(token, name)) for mode, name in _OPERAND.findall(token)])


def _converted(option: _Option, type: Any) -> Any:
    try:
        return msgspec.convert(option.value, type)
    except msgspec.ValidationError as error:
        raise LineError(option.key, f"{option.key.value!r} has a bad value: {error}.") from None


def _configured(struct: _Fields, options: list[_Option], allowed: tuple[str, ...]) -> _Fields:
    """Set fields of `struct`, each checked against its annotation."""
    changes: dict[str, Any] = {}
    for option in options:
        key = option.key.removeprefix("@")
        if key not in allowed or key in changes:
            raise LineError(
                option.key, f"{key!r} is unknown or repeated here. Use {', '.join(allowed)}, each once."
            )
        changes[key] = _converted(option, _field_types(type(struct))[key])
    return replace(struct, **changes) if changes else struct


@lru_cache
def _field_types(struct: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(struct)}


class NativeReader(Reader):
    grammar = "native.lark"
    hint = "Lines look like `activation t: f32[4,8]`, `function main {` or `relu out:y in:t`."

    def reset(self) -> None:
        super().reset()
        self._values: dict[str, Value] = {}
        self._functions: list[Function] = []
        self._opcodes: dict[str, Opcode] = {}
        self._pools: tuple[Pool, ...] = ()
        self._alignment: int | None = None

    def start(self, _: list[None]) -> Program:
        if not self._functions:
            raise LineError(Token("", "", line=1), "there is no function. Add `function main { ... }`.")
        alignment = DEFAULT_ALIGNMENT if self._alignment is None else self._alignment
        return Program(self._values, tuple(self._functions), self._opcodes, alignment, self._pools)

    # Declarations

    def alignment(self, parts: list[Token]) -> None:
        value = self.number(parts)
        if self._alignment is not None or not isinstance(value, int) or value < 1:
            raise LineError(parts[0], "give the alignment once, as a whole number of bytes, 1 or more.")
        self._alignment = value

    def pool(self, parts: list[Any]) -> None:
        pool = _configured(Pool(_name(parts[0])), parts[1:], Pool.__struct_fields__[1:])
        try:
            self._pools = checked_pools([*self._pools, pool])
        except InvalidInput as error:
            raise LineError(parts[0], re.sub(r"^pools\[\d+\]: ", "", str(error))) from None

    def opcode(self, parts: list[Any]) -> None:
        self._opcodes[_name(parts[0])] = _configured(Opcode(), parts[1:], Opcode.__struct_fields__)

    def tensor(self, parts: list[Any]) -> None:
        kind, name, typed, storage, *options = parts
        type = self._type(typed, [option for option in options if option.key in TYPE_OPTIONS])
        tensor = Tensor(_name(name), type, _KINDS[kind.value], storage=storage)
        others = [option for option in options if option.key not in TYPE_OPTIONS]
        self._declare(name, _configured(tensor, others, TENSOR_OPTIONS + TYPE_OPTIONS))

    def view(self, parts: list[Any]) -> None:
        name, typed, *options, source, at = parts
        if _name(source) not in self._values:
            raise LineError(source, f"{_name(source)!r} must be declared before a view of it.")
        if at is None:
            at = [0] * len(self._values[_name(source)].type.shape)
        if at != "?" and not all(type(index) is int for index in at):
            remedy = "Write `at ?` if its place is known only at run time, as with a loop's index."
            raise LineError(name, f"the offsets of the view {_name(name)!r} must be whole numbers. {remedy}")
        offsets = None if at == "?" else tuple(at)
        self._declare(name, View(_name(name), self._type(typed, options), _name(source), offsets))

    def _type(self, typed: Token, options: list[_Option]) -> TensorType:
        try:
            return _configured(parse_type(typed[1:]), options, TYPE_OPTIONS)
        except InvalidInput as error:
            raise LineError(typed, str(error)) from None

    def _declare(self, token: Token, value: Value) -> None:
        if self._values.setdefault(value.name, value) is not value:
            raise LineError(token, f"{value.name!r} is declared twice. Give each value a name of its own.")
        self.at(token, value)

    def storage(self, parts: list[Any]) -> Storage:
        name, layout = parts
        if name == Space.REGISTER:
            return Storage(Space.REGISTER, None, layout)
        return Storage(Space.MEMORY, _name(name), layout)

    def layout(self, axes: list[Token]) -> Layout:
        return tuple(None if axis == "_" else Axis(*map(int, axis[1:].split("%"))) for axis in axes)

    def function(self, parts: list[Any]) -> None:
        name, parameters, *options, body = parts
        target = _configured(_Placement(), options, ("target",)).target
        self._functions.append(Function(_name(name), body, _operands(parameters), target))

    # Statements

    def block(self, statements: list[Any]) -> Block:
        return tuple(statements)

    def instruction(self, parts: list[Any]) -> Instruction:
        opcode, operands, *rest = parts
        instruction = Instruction(_name(opcode), _operands(operands))
        return self.at(opcode, self._detailed(instruction, rest) if rest else instruction)

    def _detailed(self, instruction: Instruction, parts: list[Any]) -> Instruction:
        attributes: dict[str, Attribute] = {}
        flags, handovers, regions = [], [], []
        for part in parts:
            if not isinstance(part, _Option):
                regions.append(part)
            elif part.key == "@handover":
                handovers.append(Handover(*msgspec.structs.astuple(_converted(part, _Offer))))
            elif part.key.type == "FLAG":
                flags.append(part)
            else:
                attributes[_name(part.key)] = _converted(part, Attribute)
        instruction = _configured(instruction, flags, (*FLAGS, "handover"))
        return replace(instruction, attributes=attributes, handovers=tuple(handovers), regions=tuple(regions))

    def named(self, parts: list[Any]) -> Instruction:
        instruction: Instruction = parts[1]
        return self.at(parts[0], replace(instruction, name=_name(parts[0])))

    def call(self, parts: list[Any]) -> Call:
        return self.at(parts[0], Call(_name(parts[0]), _operands(parts[1])))

    def alloc(self, parts: list[Token]) -> Alloc:
        return self.at(parts[0], Alloc(_name(parts[0])))

    def dealloc(self, parts: list[Token]) -> Dealloc:
        return self.at(parts[0], Dealloc(_name(parts[0])))

    def let(self, parts: list[Any]) -> Let:
        return self.at(parts[0], Let(_name(parts[0]), parts[1]))

    def store(self, parts: list[Any]) -> Store:
        name, *indices, value = parts
        return self.at(name, Store(Load(_name(name), tuple(indices)), value))

    def loop(self, parts: list[Any]) -> Loop:
        parallel, index, count, body = parts
        return self.at(index, Loop(_name(index), count, body, parallel is not None))

    def branch(self, parts: list[Any]) -> Branch:
        keyword, condition, then, otherwise = parts
        return self.at(keyword, Branch(condition, then, otherwise or ()))

    # Options and expressions

    def option(self, parts: list[Any]) -> _Option:
        return _Option(*parts)

    def flag(self, parts: list[Any]) -> _Option:
        return _Option(parts[0], parts[1] if len(parts) > 1 else True)

    def word(self, parts: list[Token]) -> str | bool | None:
        return LITERALS.get(parts[0].value, _name(parts[0]))

    def number(self, parts: list[Token]) -> int | float:
        text = parts[0].lower()
        if len(text) > 32:
            raise LineError(parts[0], f"the number {text[:20]}... is too long.")
        return int(text) if text.isdigit() else int(text, 16) if "x" in text else float(text)

    def negative(self, parts: list[Expression]) -> Expression:
        return -parts[0] if isinstance(parts[0], int | float) else Binary("-", 0, parts[0])

    def binary(self, parts: list[Any]) -> Binary:
        return Binary(parts[1].value, parts[0], parts[2])

    def variable(self, parts: list[Token]) -> Variable:
        return Variable(_name(parts[0]))

    def load(self, parts: list[Any]) -> Load:
        return Load(_name(parts[0]), tuple(parts[1:]))

    def sequence(self, values: list[Any]) -> list[Any]:
        return values
