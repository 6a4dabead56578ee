"""Declares the commands' options, in groups. Each field is an option, and its docstring is its help."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from cyclopts import Group, Parameter, Token

from memplan.solver.model.errors import MAX_STEP, MIN_STEP, InvalidInput
from memplan.solver.model.numbers import parse_integer, parse_size

Parsed = TypeVar("Parsed")

OUTPUTS = Group("Outputs", sort_key=0)
SEARCH = Group("Search", sort_key=2)
OutputFile = Annotated[Path | None, Parameter(group=OUTPUTS, metavar="FILE")]


def whole(_: type, tokens: Sequence[Token]) -> int:
    """Parse a whole number. Left to itself, cyclopts would round 1.5."""
    return _parsed(tokens[0].keyword or "", tokens[0].value, parse_integer)


@Parameter(name="*", group=OUTPUTS)
@dataclass(frozen=True, kw_only=True)
class Outputs:
    output: Annotated[OutputFile, Parameter(alias="-o")] = None
    """Write the plan as .json or .csv, or the planned model as .tflite, or as .cc with a header."""
    plot: OutputFile = None
    """Draw the plan as .png, .svg or .pdf."""
    steps: Annotated[str | None, Parameter(metavar="FIRST:STOP")] = None
    """Draw only these steps with --plot."""
    report: OutputFile = None
    """Write an interactive report as .html, also if the problem does not fit."""
    header: OutputFile = None
    """Write the plan as a C header."""
    emit: OutputFile = None
    """IR and ONNX: rewrite the program to need less memory, write it here, and plan that."""
    trade_off: OutputFile = None
    """TFLite: draw the arena against the slowdown as .png, .svg or .pdf, also if the model does not fit."""
    explain: bool = False
    """Show what fills each pool's peak, by group."""

    @property
    def step_range(self) -> tuple[int, int] | None:
        """These are the bounds that --steps gives. Either may be left out."""
        if self.steps is None:
            return None
        first, colon, stop = self.steps.partition(":")
        if not colon:
            raise InvalidInput(f"--steps {self.steps!r} is no range. Write it like 100:200.")
        return (
            _parsed("--steps", first, parse_integer) if first else MIN_STEP,
            _parsed("--steps", stop, parse_integer) if stop else MAX_STEP,
        )


@Parameter(name="*", group=Group("Rewriting a model", sort_key=4))
@dataclass(frozen=True, kw_only=True)
class Rewriting:
    slowdown: Annotated[str | None, Parameter(metavar="PERCENT")] = None
    """TFLite: run large layers in stripes, for at most this many more instructions, such as 10%.
    The result has the least arena or, with --capacity, is the fastest that fits."""
    no_reorder: bool = False
    """Keep the operators in their order."""
    reuse_io: bool = False
    """TFLite: let the plan overwrite inputs, and put outputs on them, where stock does not."""
    verify: bool = False
    """TFLite: run both models in tflite-micro and compare their tensors."""

    @property
    def allowed_slowdown(self) -> float:
        share = 0 if self.slowdown is None else _share("--slowdown", self.slowdown, "10%")
        if share > 1:
            raise InvalidInput(
                f"--slowdown is {self.slowdown!r}, and the most is 100%. Give less, as in 10%."
            )
        return share


@Parameter(name="*", group=Group("Reading the input", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class Reading:
    """Each of these options is also a keyword of `memplan.read`."""

    ends: Annotated[Literal["inclusive", "exclusive"] | None, Parameter(metavar="ENDS")] = None
    """CSV: how lifetimes end. By default, only a column called end is inclusive."""
    dims: Annotated[tuple[str, ...], Parameter(name="--dim", metavar="NAME=N", n_tokens=1)] = ()
    """ONNX: a dimension's only value, as in batch=1, or its range, as in seq=1..128. Repeat it for each."""
    device: Annotated[str | None, Parameter(metavar="NAME")] = None
    """TFLite: the processor that will run the model, such as cortex-m4 or cortex-m55."""
    kernels: Annotated[str | None, Parameter(metavar="PROFILE")] = None
    """TFLite: kernels other than the device's usual ones: any, reference, or a profile's file.
    ONNX: any (the default) or in-place."""
    keep: Annotated[tuple[str, ...], Parameter(metavar="TENSOR", n_tokens=1)] = ()
    """Models: keep this input or inner tensor intact after a run. Patterns such as 'state*' work."""
    tie: Annotated[tuple[str, ...], Parameter(metavar="OUTPUT=INPUT", n_tokens=1)] = ()
    """Models: put a state's output on its input. Patterns such as 'present.*=past.*' work."""
    external: Annotated[tuple[str, ...], Parameter(metavar="TENSOR", n_tokens=1)] = ()
    """ONNX: this tensor is in the caller's memory, and needs no place. Patterns work."""
    no_fold: bool = False
    """ONNX: plan the results of constant nodes as activations, not in a read-only pool."""
    io_in_workspace: bool = False
    """IR: put inputs, outputs and state in the workspace, where the first two can share memory."""

    @property
    def keywords(self) -> dict[str, Any]:
        """The options given, as keyword arguments for the input's reader."""
        dims = _assignments("--dim", self.dims, _sizes, "batch=1")
        parsed = {"dims": dims, "tie": _assignments("--tie", self.tie, str, "present=past")}
        return {name: parsed.get(name, value) for name, value in given(self).items()}


@Parameter(name="*", group=Group("Memory", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Memory:
    capacity: Annotated[tuple[str, ...], Parameter(metavar="[POOL=]SIZE", n_tokens=1)] = ()
    """A pool's capacity, as in 256KiB or sram=256KiB. A bare size is for the only pool, or for workspace."""
    alignment: Annotated[str | None, Parameter(metavar="N")] = None
    """Every pool's alignment, in bytes."""
    replan: bool = False
    """Drop the input's pinned offsets."""

    @property
    def capacities(self) -> dict[str, int]:
        """The capacities by pool. A bare size is under the empty name."""
        named = [text if "=" in text else f"={text}" for text in self.capacity]
        return _assignments("--capacity", named, _size, "sram=256KiB")

    @property
    def pool_alignment(self) -> int | None:
        return None if self.alignment is None else _parsed("--alignment", self.alignment, _size)


@Parameter(name="*", group=SEARCH)
@dataclass(frozen=True, kw_only=True)
class Search:
    fit: bool = False
    """Stop at the first plan that fits the capacities."""
    effort: Annotated[float | None, Parameter(metavar="X")] = None
    """The search budget, counted in work so that the plan is repeatable. 1, the default, is 3 to 6 s."""
    time_limit: Annotated[float | None, Parameter(metavar="SECONDS")] = None
    """Budget the search by the clock instead."""
    workers: Annotated[int | None, Parameter(metavar="N", converter=whole)] = None
    """How many threads to use."""
    seed: Annotated[int, Parameter(metavar="N", converter=whole)] = 0
    """Another seed takes the search along another path."""

    def solve_options(self) -> dict[str, Any]:
        if self.effort is not None and self.time_limit is not None:
            raise InvalidInput("--time-limit replaces the budget that --effort sets. Give one of the two.")
        budget = {"time_limit": self.time_limit} if self.effort is None else {"effort": self.effort}
        return {"minimize": not self.fit, "workers": self.workers, "seed": self.seed, **budget}


@Parameter(name="*", group=SEARCH)
@dataclass(frozen=True, kw_only=True)
class Replanning:
    previous: Annotated[Path | None, Parameter(metavar="FILE")] = None
    """An earlier .json or .csv plan. As few buffers as possible move from where it has them."""
    max_growth: Annotated[str | None, Parameter(metavar="PERCENT")] = None
    """How much more memory and cost that may take than the best plan found. By default, 1%."""

    def solve_options(self) -> dict[str, Any]:
        if self.max_growth is None:
            return {}
        if self.previous is None:
            raise InvalidInput("--max-growth applies only with --previous. Give both, or neither.")
        return {"max_growth": _share("--max-growth", self.max_growth, "2%")}


def given(options: Reading | Rewriting) -> dict[str, Any]:
    """Return the options of a group that the user gave, by their names in Python."""
    defaults = vars(type(options)())
    return {name: value for name, value in vars(options).items() if value != defaults[name]}


def flag_of(name: str) -> str:
    return "--dim" if name == "dims" else f"--{name.replace('_', '-')}"


def _share(flag: str, text: str, example: str) -> float:
    """Parse a percentage. A bare number could mean a share or a percentage, so only 0 may lack the sign."""
    if not (percent := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*%|0", text.strip())):
        raise InvalidInput(f"{flag} is {text!r}. Give a percentage, as in {example}.")
    return float(f"{percent[1] or 0}e-2")


def _size(text: str) -> int:
    """Parse a size. As in a linker script, a bare `K` counts in 1024s."""
    return parse_size(re.sub(r"(?i)^([\d.\s]+[KMGT])$", r"\1iB", text))


def _sizes(text: str) -> int | range:
    """Parse a whole number, or a range that includes both its ends."""
    first, dots, last = text.partition("..")
    if not dots:
        return parse_integer(text)
    if not (
        first.strip() and last.strip() and (sizes := range(parse_integer(first), parse_integer(last) + 1))
    ):
        raise ValueError("is no range. Write the least size first, as in 1..128.")
    return sizes


def _parsed(flag: str, text: str, parse: Callable[[str], Parsed]) -> Parsed:
    try:
        return parse(text)
    except ValueError as error:
        raise InvalidInput(f"{flag} {text!r} {error}") from None


def _assignments(
    flag: str, texts: Sequence[str], parse: Callable[[str], Parsed], example: str
) -> dict[str, Parsed]:
    values: dict[str, Parsed] = {}
    for text in texts:
        name, equals, value = text.rpartition("=")
        if not equals:
            raise InvalidInput(f"{flag} {text!r} has no value. Write it like {example}.")
        if name in values:
            raise InvalidInput(f"{flag} is given twice{f' for {name!r}' if name else ''}. Keep one.")
        values[name] = _parsed(flag, value, parse)
    return values
