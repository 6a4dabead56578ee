"""A kernel profile: the aliasing that a kernel library tolerates, and the scratch memory it asks for."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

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
from memplan.runtimes.tflite.kernels.devices import LIBRARIES, Device
from memplan.runtimes.tflite.kernels.library import Library
from memplan.runtimes.tflite.kernels.persistent import Persistent
from memplan.runtimes.tflite.kernels.rules import CUSTOM, InPlaceRule, OverlapRule, Rule, ScratchRule
from memplan.solver.model.errors import InvalidInput

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.json"))}
MAX_RULES = 1_000
MAX_SCRATCH_BUFFERS = 12  # The runtime's own limit for one operator.
_CHOICES = ", ".join(map(repr, [*BUILT_IN, *LIBRARIES]))
_RULE_KINDS = ("views", "in_place", "overlaps", "scratch")
_OWN_DESCRIPTION = "correct only with the kernels that this profile describes"

Answer = TypeVar("Answer")
AnyRule = TypeVar("AnyRule", bound=Rule)


def is_built_in(kernels: str | Path) -> bool:
    return kernels in BUILT_IN or kernels in LIBRARIES


class ProfileFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A profile as its JSON file states it."""

    version: Literal[1]
    description: str = ""
    base: str | None = "any"
    """Its rules hold too, except where this profile has rules of that kind for the same operator."""
    views: tuple[Rule, ...] = ()
    in_place: tuple[InPlaceRule, ...] = ()
    overlaps: tuple[OverlapRule, ...] = ()
    scratch: tuple[ScratchRule, ...] = ()

    def __post_init__(self) -> None:
        if self.base is not None and not is_built_in(self.base):
            raise ValueError(f"The base {self.base!r} is no built-in profile. Write {_CHOICES} or null")
        if sum(len(getattr(self, kind)) for kind in _RULE_KINDS) > MAX_RULES:
            raise ValueError(f"The profile has more than the limit of {MAX_RULES:,} rules")


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Answers for any operator what its kernel tolerates and asks for, from rules and from a library."""

    name: str = ""
    """This is a built-in profile's name, or the path of a file."""
    description: str = ""
    """The summary prints this, to say which kernels a plan is right for."""
    views: tuple[Rule, ...] = ()
    in_place: tuple[InPlaceRule, ...] = ()
    overlaps: tuple[OverlapRule, ...] = ()
    scratch: tuple[ScratchRule, ...] = ()
    library: Library | None = None
    """It corrects the rules for a device. Without one, they stand for a 64-bit host."""
    own_scratch: frozenset[str] = frozenset()
    """For these operators a user's file gives the scratch sizes, and the library is not asked."""
    is_reference: bool = False
    """If so, a device runs the reference kernels, and not its usual library."""

    @property
    def operators(self) -> set[str]:
        """The names that its rules use."""
        return {name for kind in _RULE_KINDS for rule in getattr(self, kind) for name in rule.operators}

    def on(self, device: Device, *, arm_compiler: bool = False) -> "Profile":
        """Return the profile for a device, whose usual library stands in if the profile names none."""
        library = self.library or (Library() if self.is_reference else device.library)
        return replace(self, library=replace(library, arm_compiler=arm_compiler))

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
                if lead is not None and self.library:
                    lead = _if_well_formed(self.library.lead, operator, source, output, lead)
                return None if lead is None or aligned(lead) >= output.size else (source, aligned(lead))
        return None

    def scratch_sizes(self, operator: Operator) -> list[int]:
        """The buffers that the kernel asks for, each rounded as the runtime does."""
        return [aligned(size) for size in self.scratch_requests(operator) if size]

    def scratch_requests(self, operator: Operator) -> list[int]:
        """Return the sizes as the kernel states them. An empty buffer still takes room in the tail."""
        sizes = None
        if self.library and operator.kind not in self.own_scratch:
            sizes = _if_well_formed(self.library.scratch, operator)
        if sizes is None:
            rules = [rule for rule in self.scratch if rule.matches(operator)]
            sizes = [_evaluate(size, operator) for rule in rules for size in rule.sizes]
        if len(sizes) > MAX_SCRATCH_BUFFERS or sum(sizes) > MAX_ARENA_BYTES:
            raise InvalidInput(
                f"the kernel profile gives a {operator.kind!r} operator {len(sizes)} scratch buffers of "
                f"{sum(sizes):,} bytes in all. TFLite Micro allows {MAX_SCRATCH_BUFFERS}, and 2 GiB."
            )
        return sizes

    def persistent(self, operator: Operator) -> Persistent | None:
        """Return what the kernel keeps in the tail on a device, or None if that is not known."""
        library = self.library or Library()
        if _if_well_formed(lambda: library.scratch(operator) or []) is None:
            return None  # Its scratch sizes are not known either, and the user must hear of that.
        return _if_well_formed(library.persistent, operator)

    def fault(self, operator: Operator) -> str | None:
        """Say what the kernel gets wrong on this operator, with or without a plan."""
        return _if_well_formed(self.library.fault, operator) if self.library else None


def _if_well_formed(ask: Callable[..., Answer | None], *arguments: object) -> Answer | None:
    """Ask a library about an operator. It has no answer if the operands or options make no sense."""
    try:
        return ask(*arguments)
    except (IndexError, TypeError, ValueError, ZeroDivisionError):
        return None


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


def load_profile(kernels: str | Path | None = None, device: Device | None = None) -> Profile:
    """Return the built-in profile called `kernels`, or else the one in the JSON file at that path.

    The default is the device's usual library or, without a device, "any".
    """
    if kernels is None:
        kernels = device.library.name if device else "any"
    if is_built_in(kernels):
        profile = _built_in(str(kernels))
    elif Path(kernels).exists():
        file = decode_json(Path(kernels), ProfileFile)
        profile = replace(_with_base(file, str(kernels), _OWN_DESCRIPTION), own_scratch=_named(file.scratch))
    else:
        raise InvalidInput(
            f"{str(kernels)!r} is not a kernel profile. Give {_CHOICES} or the path of a JSON file."
        )
    return profile.on(device) if device else profile


def check_operator_names(profile: Profile, model: Model) -> None:
    """Refuse a name that stands for no known operator, because its rule would be lost without a word."""
    known = {*BUILTIN_OPERATORS.values(), *(operator.kind for operator in model.operators)}
    known.update(*(_built_in(name).operators for name in BUILT_IN))
    for kind in sorted(profile.operators - known):
        if not kind.startswith(CUSTOM):
            close = difflib.get_close_matches(kind.upper()[:100], sorted(known), n=1)
            guess = f" Did you mean {close[0]!r}?" if close else ""
            raise InvalidInput(
                f"the kernel profile {profile.name} names {kind!r}, which is neither a builtin operator "
                f"nor in this model.{guess} For a custom operator of other models, write {CUSTOM + kind!r}."
            )


@cache
def _built_in(name: str) -> Profile:
    if name in BUILT_IN:
        file = decode_json(BUILT_IN[name], ProfileFile)
        profile = _with_base(file, name, file.description)
        return replace(profile, is_reference=True) if name == "reference" else profile
    library = LIBRARIES[name]
    return replace(_built_in(library.rules), name=name, description=library.description, library=library)


def _with_base(file: ProfileFile, name: str, description: str) -> Profile:
    base = Profile() if file.base is None else _built_in(file.base)
    views, in_place, overlaps, scratch = (_inherit(getattr(file, k), getattr(base, k)) for k in _RULE_KINDS)
    named = replace(base, name=name, description=description)
    return replace(named, views=views, in_place=in_place, overlaps=overlaps, scratch=scratch)


def _named(rules: tuple[Rule, ...]) -> frozenset[str]:
    named = {kind for rule in rules for kind in rule.operators}
    return frozenset(named | {kind.removeprefix(CUSTOM) for kind in named} - set(BUILTIN_OPERATORS.values()))


def _inherit(own: tuple[AnyRule, ...], base: tuple[AnyRule, ...]) -> tuple[AnyRule, ...]:
    named = _named(own)
    return own + tuple(msgspec.structs.replace(rule, operators=rule.operators - named) for rule in base)
