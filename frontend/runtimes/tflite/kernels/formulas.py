"""The sizes in a profile: products such as `4 * output0.elements * options.rank`."""

import re
import struct
from typing import Any

from memplan.runtimes.tflite.file.flatbuffer import flexbuffers
from memplan.runtimes.tflite.file.model import Operator, Tensor

OPERAND = r"(?:in|out)put\d{1,4}"
_TERM = re.compile(
    rf"(?P<number>\d{{1,10}})"
    rf"|(?P<operand>{OPERAND})\.(?:(?P<measure>elements|bytes|rank)|shape\[(?P<axis>-?\d{{1,2}})\])"
    rf"|(?P<inputs>inputs)"
    rf"|options\.(?P<option>[a-z][a-z0-9_]*)",
    re.ASCII,
)
_MAX_TERMS = 16


def parse(formula: str) -> list[list[re.Match[str]]]:
    """Return each factor as the terms that it is the largest of.

    Raises ValueError, which the JSON reader reports with the place.
    """
    factors = [_terms(factor.strip()) for factor in formula.split("*")]
    if any(None in terms for terms in factors) or sum(map(len, factors)) > _MAX_TERMS:
        raise ValueError(
            f"The size {formula!r} is not a product of up to {_MAX_TERMS} terms such as 4, inputs, "
            "input0.elements, output0.bytes, input1.rank, input1.shape[-1], options.rank or max(4, inputs)"
        )
    return [list(filter(None, terms)) for terms in factors]


def _terms(factor: str) -> list[re.Match[str] | None]:
    largest = re.fullmatch(r"max\((.*)\)", factor)
    return [_TERM.fullmatch(term.strip()) for term in (largest[1].split(",") if largest else [factor])]


def evaluate(formula: str, operator: Operator) -> int | None:
    """None if the operator lacks an operand, axis or option that the formula names."""
    product = 1
    for terms in parse(formula):
        values = [value for term in terms if (value := _value(term, operator)) is not None and value >= 0]
        if len(values) < len(terms):
            return None
        product *= max(values)
    return product


def operand(operator: Operator, name: str) -> Tensor | None:
    """Look up `input0`, `output1` and so on."""
    side, position = name.split("put")
    tensors = operator.inputs if side == "in" else operator.outputs
    return tensors[int(position)] if int(position) < len(tensors) else None


def _value(term: re.Match[str], operator: Operator) -> int | None:
    if term["number"]:
        return int(term["number"])
    if term["inputs"]:
        return len(operator.inputs)
    if term["option"]:
        value = option(operator, term["option"])
        return value if isinstance(value, int) else None
    tensor = operand(operator, term["operand"])
    if tensor is None:
        return None
    rank = len(tensor.shape)
    if term["measure"]:
        return {"elements": tensor.elements, "bytes": tensor.size, "rank": rank}[term["measure"]]
    return tensor.shape[int(term["axis"])] if -rank <= int(term["axis"]) < rank else None


def option(operator: Operator, name: str) -> Any:
    """Look an option up by its name in the schema, or in a custom operator's flexbuffer."""
    if operator.is_builtin:
        camel_case = re.sub(r"_(.)", lambda letter: letter[1].upper(), name)
        return getattr(operator.flat.builtinOptions, camel_case, None)
    try:
        value = flexbuffers.GetRoot(bytes(operator.flat.customOptions)).AsMap[name]
        return value.AsInt if value.IsInt else None
    except (struct.error, LookupError, TypeError, ValueError, OverflowError):
        return None
