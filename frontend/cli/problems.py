"""Makes the problem that a command works on, from its input file and its options."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType

import msgspec

from memplan.cli.options import Memory, Reading, flag_of, given
from memplan.inputs import Input, identify, read
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.problem import Problem


def checked_kind(path: Path, options: Iterable[str]) -> Input:
    """Find the kind of input that `path` is, and refuse any of the named options that it does not take."""
    kind, suffix = identify(path), path.suffix.lower()
    for name in options:
        if name not in kind.options + kind.adapter_options:
            raise InvalidInput(f"{path}: {flag_of(name)} does not apply to a {suffix} file. Leave it out.")
    return kind


def adapter_of(kind: Input) -> ModuleType:
    return import_module(f"memplan.cli.plan.{kind.adapter}")


def read_as_given(path: Path, reading: Reading, memory: Memory) -> Problem:
    # A program's tensors get their alignment, and some their place, before there is a problem to adjust.
    aligns_tensors = "alignment" in checked_kind(path, given(reading)).options
    return read(path, **reading.keywords, alignment=memory.pool_alignment if aligns_tensors else None)


def read_adjusted(path: Path, reading: Reading, memory: Memory) -> Problem:
    return adjusted(read_as_given(path, reading, memory), identify(path), memory)


def adjusted(problem: Problem, kind: Input, memory: Memory) -> Problem:
    """Apply --capacity, --alignment and --replan to a problem that came from this kind of input."""
    capacities, alignment = _by_pool(memory.capacities, problem), memory.pool_alignment
    if memory.replan and kind.is_problem_file:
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
