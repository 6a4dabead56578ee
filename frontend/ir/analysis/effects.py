"""Finds the statements with effects, which may look at any tensor that is visible from outside."""

from bisect import bisect_left

from memplan.ir.analysis.accesses import Site, Trace, trace
from memplan.ir.program import Program
from memplan.ir.statements import Call, Instruction
from memplan.ir.tensors import Kind

# A parameter is here because it may stand for any of the others.
_VISIBLE = (Kind.OUTPUT, Kind.STATE, Kind.EXTERNAL, Kind.PARAMETER)


def is_visible(program: Program, name: str) -> bool:
    """Whether an effect may use this tensor without naming it as an operand."""
    return program.tensors[name].kind in _VISIBLE


def is_effect(program: Program, site: Site) -> bool:
    """Whether the statement is an instruction with effects, or a call that reaches one.

    An instruction without results, such as a print, is there for its effect, unless `keep` explains it.
    """
    statement = site.statement
    if not site.is_kept:
        return False
    if isinstance(statement, Instruction):
        return program.has_effects(statement) or not (statement.keep or statement.has_results)
    return isinstance(statement, Call) and bool(effect_steps(program, trace(program)[statement.function]))


def effect_steps(program: Program, each: Trace) -> list[int]:
    """The steps of a function at which an effect happens, in order."""
    key = f"effects {each.function.name}"
    if key not in program.analyses:
        program.analyses[key] = [site.step for site in each.sites if is_effect(program, site)]
    steps: list[int] = program.analyses[key]
    return steps


def has_effect_between(program: Program, each: Trace, start: int, stop: int) -> bool:
    """Whether an effect happens at a step from `start` up to, but not including, `stop`."""
    steps = effect_steps(program, each)
    return bisect_left(steps, start) < bisect_left(steps, stop)
