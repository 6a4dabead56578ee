"""The rules that a profile is made of, shaped as in its JSON file."""

import difflib
import re

import msgspec

from memplan.runtimes.tflite.file.model import BUILTIN_OPERATORS, TENSOR_TYPES, Operator
from memplan.runtimes.tflite.kernels import formulas
from memplan.runtimes.tflite.kernels.leads import Sweep

CUSTOM = "custom "  # Before an operator's name, this says that it is no builtin.


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Picks operators. A ValueError from a check is reported by the JSON reader, with the place."""

    operators: frozenset[str]
    when: dict[str, frozenset[str]] = {}
    """The types that operands must have, such as `{"input0": ["int8"]}`."""
    outputs: frozenset[str] | None = None
    """Only operators that write a tensor with one of these names."""

    def __post_init__(self) -> None:
        for kind in sorted(self.operators):
            _check_spelling(kind)
        for name, types in self.when.items():
            if not re.fullmatch(formulas.OPERAND, name, re.ASCII):
                raise ValueError(f"{name!r} is no operand. Write input0, input1, output0 and so on")
            for unknown in sorted(types - set(TENSOR_TYPES.values())):
                raise ValueError(f"{unknown!r} is no tensor type. Write float32, int8, int16 and so on")

    def matches(self, operator: Operator) -> bool:
        is_named_custom = not operator.is_builtin and CUSTOM + operator.kind in self.operators
        if operator.kind not in self.operators and not is_named_custom:
            return False
        if self.outputs is not None and self.outputs.isdisjoint(tensor.name for tensor in operator.outputs):
            return False
        operands = ((formulas.operand(operator, name), types) for name, types in self.when.items())
        return all(tensor is not None and tensor.type in types for tensor, types in operands)


class InPlaceRule(Rule, frozen=True):
    any_input: bool = False
    """The output may replace any input of its shape, not only the first."""


class OverlapRule(Rule, frozen=True):
    sweep: Sweep


class ScratchRule(Rule, frozen=True):
    sizes: tuple[str | int, ...]
    """One entry for each buffer that the kernel asks for."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for size in self.sizes:
            formulas.parse(str(size))


def _check_spelling(kind: str) -> None:
    """Any name may be a custom operator's, but one this close to a builtin's is a slip."""
    builtins = BUILTIN_OPERATORS.values()
    if kind not in builtins and not kind.startswith(CUSTOM):
        for close in difflib.get_close_matches(kind.strip().upper()[:100], builtins, n=1, cutoff=0.9):
            raise ValueError(f"{kind!r} is no builtin operator. Did you mean {close!r}?")
