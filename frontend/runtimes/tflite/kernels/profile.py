"""A kernel profile: the aliasing that a kernel library tolerates, and the scratch memory it asks for."""

import difflib
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from memplan.common.typed_json import decode_json
from memplan.runtimes.tflite.file.model import (
    BUILTIN_OPERATORS,
    MAX_ARENA_BYTES,
    Model,
    Operator,
    Tensor,
    aligned,
)
from memplan.runtimes.tflite.kernels import formulas, leads
from memplan.runtimes.tflite.kernels.rules import CUSTOM, InPlaceRule, OverlapRule, Rule, ScratchRule
from memplan.solver.model.errors import InvalidInput

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.json"))}
_CHOICES = ", ".join(map(repr, BUILT_IN))
MAX_RULES = 1_000
MAX_SCRATCH_BUFFERS = 12  # The runtime's own limit for one operator.
_RULE_KINDS = ("views", "in_place", "overlaps", "scratch")


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    version: Literal[1]
    description: str = ""
    """For a built-in profile, this is the summary's warning about which kernels a plan is right for."""
    base: str | None = "any"
    """Its rules hold too, except where this profile has rules of that kind for the same operator."""
    views: tuple[Rule, ...] = ()
    in_place: tuple[InPlaceRule, ...] = ()
    overlaps: tuple[OverlapRule, ...] = ()
    scratch: tuple[ScratchRule, ...] = ()

    def __post_init__(self) -> None:
        if self.base is not None and self.base not in BUILT_IN:
            raise ValueError(f"The base {self.base!r} is no built-in profile. Write {_CHOICES} or null")
        if sum(len(getattr(self, kind)) for kind in _RULE_KINDS) > MAX_RULES:
            raise ValueError(f"The profile has more than the limit of {MAX_RULES:,} rules")

    @property
    def operators(self) -> set[str]:
        """The names that its rules use."""
        return {name for kind in _RULE_KINDS for rule in getattr(self, kind) for name in rule.operators}

    def without_aliasing(self) -> "Profile":
        return replace(self, views=(), in_place=(), overlaps=())

    def without_overlaps(self) -> "Profile":
        return replace(self, overlaps=())

    def viewed_input(self, operator: Operator) -> Tensor | None:
        """The input whose very bytes are the operator's output."""
        if not any(rule.matches(operator) for rule in self.views):
            return None
        for source, output in _pairs(operator):
            if (source.type, source.size) == (output.type, output.size):
                return source
        return None

    def in_place_inputs(self, operator: Operator) -> list[Tensor]:
        """The inputs whose offset the output may take, if they die at this operator."""
        sources = [
            source
            for rule in self.in_place
            if rule.matches(operator)
            for source, output in _pairs(operator, rule.any_input)
            if source.shape == output.shape and _converts_safely(rule, source, output)
        ]
        return list(dict.fromkeys(sources))

    def overlap(self, operator: Operator) -> tuple[Tensor, int] | None:
        """The input that the output may run into, if it dies at this operator, and the lead that takes."""
        for rule in self.overlaps:
            for source, output in _pairs(operator) if rule.matches(operator) else ():
                lead = leads.lead(rule.sweep, operator, source, output)
                return None if lead is None else (source, lead)
        return None

    def scratch_sizes(self, operator: Operator) -> list[int]:
        """The buffers that the kernel asks for, each rounded as the runtime does."""
        rules = [rule for rule in self.scratch if rule.matches(operator)]
        sizes = [_evaluate(size, operator) for rule in rules for size in rule.sizes]
        if len(sizes) > MAX_SCRATCH_BUFFERS or sum(sizes) > MAX_ARENA_BYTES:
            raise InvalidInput(
                f"the kernel profile gives a {operator.kind!r} operator {len(sizes)} scratch buffers of "
                f"{sum(sizes):,} bytes in all. TFLite Micro allows {MAX_SCRATCH_BUFFERS}, and 2 GiB."
            )
        return [aligned(size) for size in sizes if size]


def _evaluate(size: str | int, operator: Operator) -> int:
    value = formulas.evaluate(str(size), operator)
    if value is None:
        raise InvalidInput(
            f"a {operator.kind!r} operator lacks an operand, axis or option that the kernel profile's "
            f"scratch size {size!r} names. Check the model, or narrow the rule with 'when'."
        )
    return value


def _pairs(operator: Operator, any_input: bool = False) -> list[tuple[Tensor, Tensor]]:
    """The (input, output) pairs that could share bytes: both in the head, and the output the only one."""
    if len(operator.outputs) != 1 or operator.callees or not operator.outputs[0].in_head:
        return []
    sources = operator.inputs if any_input else operator.inputs[:1]
    return [(source, operator.outputs[0]) for source in sources if source is not None and source.in_head]


def _converts_safely(rule: Rule, source: Tensor, output: Tensor) -> bool:
    """A change of type needs a rule that names it, and a wider output would overrun unread input."""
    return source.type == output.type or ("output0" in rule.when and output.width <= source.width)


def load_profile(kernels: str | Path) -> Profile:
    """Return the built-in profile called `kernels`, or else the one in the JSON file at that path."""
    if kernels in BUILT_IN:
        return _built_in(str(kernels))
    if not Path(kernels).exists():
        raise InvalidInput(
            f"{str(kernels)!r} is not a kernel profile. Give {_CHOICES} or the path of a JSON file."
        )
    return _with_base(decode_json(Path(kernels), Profile))


def check_operator_names(profile: Profile, kernels: str | Path, model: Model) -> None:
    """Refuse a name that stands for no known operator, because its rule would be lost without a word."""
    known = {*BUILTIN_OPERATORS.values(), *(operator.kind for operator in model.operators)}
    known.update(*(_built_in(name).operators for name in BUILT_IN))
    for kind in sorted(profile.operators - known):
        if not kind.startswith(CUSTOM):
            close = difflib.get_close_matches(kind.upper()[:100], sorted(known), n=1)
            guess = f" Did you mean {close[0]!r}?" if close else ""
            raise InvalidInput(
                f"the kernel profile {kernels} names {kind!r}, which is neither a builtin operator nor in "
                f"this model.{guess} For a custom operator of other models, write {CUSTOM + kind!r}."
            )


@cache
def _built_in(name: str) -> Profile:
    return _with_base(decode_json(BUILT_IN[name], Profile))


def _with_base(profile: Profile) -> Profile:
    if profile.base is None:
        return profile
    base = _built_in(profile.base)
    inherited = {kind: _inherit(getattr(profile, kind), getattr(base, kind)) for kind in _RULE_KINDS}
    return replace(profile, base=None, **inherited)


def _inherit(own: tuple[Rule, ...], base: tuple[Rule, ...]) -> tuple[Rule, ...]:
    named = {kind for rule in own for kind in rule.operators}
    named |= {kind.removeprefix(CUSTOM) for kind in named} - set(BUILTIN_OPERATORS.values())
    return own + tuple(replace(rule, operators=rule.operators - named) for rule in base)
