"""Checks what callers pass to the builder, so that a slip is reported where it is made."""

import reprlib
from collections.abc import Iterable
from numbers import Real
from typing import Any, NoReturn, TypeVar

import msgspec

from memplan.ir.errors import InvalidProgram
from memplan.ir.expressions import OPERATORS, Binary, Expression, Load, Variable, subexpressions
from memplan.ir.tensors import Tensor, TensorType, View, parse_type
from memplan.solver.model.errors import InvalidInput

_T = TypeVar("_T")


def refuse(given: object, role: str, remedy: str) -> NoReturn:
    if isinstance(given, Load):
        shown = f"A subscript of {given.tensor!r}"
    elif isinstance(given, Tensor | View):
        shown = f"The whole of {given.name!r}"
    else:
        shown = reprlib.repr(given)
    raise InvalidProgram(f"{shown} cannot be {role}. {remedy}")


def instance(given: object, kind: type[_T], role: str) -> _T:
    if not isinstance(given, kind):
        refuse(given, role, f"Give a value of the type {kind.__name__}.")
    return given


def items(given: Iterable[_T], role: str) -> tuple[_T, ...]:
    """The members of a list or any other iterable, except text, which would fall apart into letters."""
    if isinstance(given, str | bytes):
        refuse(given, role, "Give a list.")
    try:
        members = iter(given)
    except TypeError:
        refuse(given, role, "Give a list.")
    return tuple(members)


def plain(given: object, kind: Any, role: str, remedy: str = "") -> Any:
    """Plain data as the type `kind`. Lists become tuples, and NumPy's numbers become Python's."""
    try:
        return msgspec.convert(msgspec.to_builtins(given, enc_hook=lambda array: array.tolist()), kind)
    except msgspec.ValidationError as error:
        refuse(given, role, remedy or f"{error}.")
    except (AttributeError, TypeError):
        refuse(given, role, remedy or "Give numbers, text or a list of them.")


def value_name(given: object) -> str:
    """The name of a tensor or view, which may be given by that name."""
    if isinstance(given, Tensor | View):
        return given.name
    if not isinstance(given, str):
        remedy = "Give a tensor, a view or its name. For a part of a tensor, declare a view with view()."
        refuse(given, "an operand", remedy)
    return given


def value_names(given: object) -> list[str]:
    """The names of one operand, or of several."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return [value_name(each) for each in items(given, "the operands")]
    return [value_name(given)]


def tensor_type(given: object) -> TensorType:
    if isinstance(given, TensorType):
        return given
    if not isinstance(given, str):
        refuse(given, "a type", 'Give a TensorType or its text, such as "f32[4,8]".')
    try:
        return parse_type(given)
    except InvalidInput as error:
        raise InvalidProgram(str(error)) from None


def expression(given: Expression) -> Expression:
    """The expression, once each of its parts is known to be a number, a variable, a load or an operation."""
    for node, _ in subexpressions(given):
        if isinstance(node, Binary):
            if instance(node.operator, str, "an operator") not in OPERATORS:
                refuse(node.operator, "an operator", f"Use one of {' '.join(OPERATORS)}.")
        elif isinstance(node, Load):
            instance(node.tensor, str, "the name of a tensor")
            instance(node.indices, tuple, "the subscripts of a load")
        elif not isinstance(node, int | Variable | Real):
            remedy = "Load one element, as in t[i] or t[()]. For a range of them, declare a view with view()."
            refuse(node, "a number", remedy)
    return given
