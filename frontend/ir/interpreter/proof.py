"""Checks a plan by running it."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from memplan.ir.analysis.accesses import trace
from memplan.ir.interpreter.kernels import Kernel, typed
from memplan.ir.interpreter.machine import SUPPLIED, blank, run
from memplan.ir.interpreter.memory import POISON
from memplan.ir.program import Program
from memplan.ir.statements import Let
from memplan.ir.tensors import Kind
from memplan.ir.verifier import verify
from memplan.solver.model.errors import InvalidPlan
from memplan.solver.model.plan import Plan

_INPUT_VALUES = 4  # Small, so that they serve as subscripts and counts, and often 0, so that branches vary.


def prove(
    program: Program,
    plan: Plan,
    *,
    original: Program | None = None,
    inputs: Mapping[str, ArrayLike] | None = None,
    kernels: Mapping[str, Kernel] | None = None,
    seed: int = 0,
) -> None:
    """Run every entry point inside `plan`, and `original` (by default, `program`) in separate arrays.

    Raises `InvalidPlan` unless their results and effects agree to the bit, and so do the state and outputs
    at each effect. Inputs that are not given are drawn from `seed`. It proves the paths that they take.
    """
    original = original or program
    verify(original, allow_empty=True)
    inputs = {**_random_inputs(original, seed), **(inputs or {})}
    # Writing moves may turn an output into state. It must then start as the original's output does.
    for output in original.of_kind(Kind.OUTPUT):
        inputs[output.name] = typed(np.full(output.type.nbytes, POISON, np.uint8), output.type)
    for name, entry in trace(original).items():
        if not entry.is_entry:
            continue
        expected = run(original, inputs, function=name, kernels=kernels)
        found = run(program, inputs, plan, function=name, kernels=kernels)
        # An external tensor that the function only imports may have been reused for other values.
        buffers = {tensor.storage.buffer for tensor in original.tensors.values() if tensor.storage}
        borrowed = buffers - {origin for origin, _, is_written in entry.shared_accesses if is_written}
        for value, array in expected.values.items():
            if value not in borrowed and array.tobytes() != found.values[value].tobytes():
                raise InvalidPlan(
                    f"Run inside the plan, function {name!r} gives another {value!r}.", "run", (value,)
                )
        if expected.effects != found.effects:
            raise InvalidPlan(f"Run inside the plan, function {name!r} has other effects.", "run")
        for (opcode, _), before, after in zip(
            found.effects, expected.snapshots, found.snapshots, strict=True
        ):
            for value in before:
                # A tensor that is declared as the storage of others shows their contents on the way.
                if value not in buffers and before[value] != after[value]:
                    fault = f"Run inside the plan, function {name!r} has another {value!r} at {opcode!r}."
                    raise InvalidPlan(fault, "run", (value,))


def _random_inputs(program: Program, seed: int) -> dict[str, ArrayLike]:
    generator = np.random.default_rng(seed)
    shapes = {name: blank(t.type).shape for name, t in program.tensors.items() if t.kind in SUPPLIED}
    for each in trace(program).values():
        lets = (site.statement for site in each.sites if isinstance(site.statement, Let))
        shapes |= {let.name: () for let in lets if let.value is None}
    return {name: generator.integers(_INPUT_VALUES, size=shape) for name, shape in shapes.items()}
