"""The kinds of input, which options apply to each, and what those options do to a problem."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

import msgspec

from memplan.cli.options import Memory, Reading
from memplan.inputs import READ_FORMATS, extension, read
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.problem import Problem

if TYPE_CHECKING:
    from memplan.cli.plan.request import Outcome, Request

_MODULES = {".csv": "problem", ".json": "problem", ".ir": "program", ".onnx": "onnx", ".tflite": "tflite"}


class Kind(Protocol):
    """What the module for a kind of input provides."""

    OPTIONS: frozenset[str]
    """Which of --emit, --dim, --kernels, --io-in-workspace, --no-reorder and --verify apply to it."""
    OUTPUTS: frozenset[str]
    """The extensions of `-o` that it writes itself, beyond .json and .csv."""

    def plan(self, request: "Request") -> "Outcome": ...


def kind_of(path: Path, flags: Iterable[str]) -> Kind:
    """The module for `path`, provided that all of `flags` apply to it."""
    suffix = extension(path, _MODULES)
    kind = cast(Kind, import_module(f"memplan.cli.plan.{_MODULES[suffix]}"))
    for flag in flags:
        if not (suffix == ".csv" if flag == "--ends" else flag in kind.OPTIONS):
            raise InvalidInput(f"{path}: {flag} does not apply to a {suffix} file. Leave it out.")
    return kind


def read_as_given(path: Path, reading: Reading, memory: Memory) -> Problem:
    kind_of(path, reading.given)
    # A program's tensors get their alignment, and some their place, before there is a problem to adjust.
    aligns_tensors = "alignment" in READ_FORMATS[path.suffix.lower()].options
    return read(
        path,
        ends=reading.ends,
        dims=reading.dims or None,
        kernels=reading.kernels,
        alignment=memory.pool_alignment if aligns_tensors else None,
        io_in_workspace=reading.io_in_workspace,
    )


def adjusted(problem: Problem, memory: Memory) -> Problem:
    """`problem` under --capacity, --alignment and --replan."""
    capacities, alignment = _by_pool(memory.capacities, problem), memory.pool_alignment
    if memory.replan:
        problem = problem.replace(offset=None)
    if not capacities and alignment is None:
        return problem
    pools = [
        msgspec.structs.replace(
            pool,
            capacity=capacities.get(pool.name, pool.capacity),
            alignment=pool.alignment if alignment is None else alignment,
        )
        for pool in problem.pools
    ]
    return problem.replace(pools=pools)


def _by_pool(capacities: dict[str, int], problem: Problem) -> dict[str, int]:
    names = [pool.name for pool in problem.pools]
    default = names[0] if len(names) == 1 else "workspace"
    for name in capacities:
        if (name or default) not in names:
            fault = f"names the unknown pool {name!r}" if name else "does not say which pool it is for"
            raise InvalidInput(f"--capacity {fault}. Write POOL=SIZE with one of {names}.")
    if "" in capacities and default in capacities:
        raise InvalidInput(f"--capacity is given twice for {default!r}. Keep one.")
    return {name or default: size for name, size in capacities.items()}
