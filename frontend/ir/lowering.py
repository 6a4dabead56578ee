"""From a program to the `Problem` of placing its tensors."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from msgspec.structs import replace

from memplan.ir.analysis.accesses import Trace, trace
from memplan.ir.analysis.lifetimes import lifetimes
from memplan.ir.analysis.ranges import Ranges
from memplan.ir.analysis.uses import steps_of, usage_of
from memplan.ir.collector import gc_paused
from memplan.ir.errors import InvalidProgram
from memplan.ir.labels import activation_groups, group_of, opcodes_by_step
from memplan.ir.passes.propagate_storage import propagate_storage
from memplan.ir.program import Program
from memplan.ir.statements import Call, Instruction
from memplan.ir.tensors import Kind, Tensor, element_bits
from memplan.ir.verifier import verify
from memplan.solver.model import rules
from memplan.solver.model.buffers import Buffer, Gap
from memplan.solver.model.pools import Pool
from memplan.solver.model.problem import Problem
from memplan.solver.model.rules import InPlace, Overlap

CONSTANTS, IO, WORKSPACE = "constants", "io", "workspace"

# In this order the inputs are contiguous, and so are the outputs: state is both.
_IO_ORDER = (Kind.INPUT, Kind.STATE, Kind.OUTPUT)


@gc_paused()
def lower(program: Program, *, io_in_workspace: bool = False, constants: bool = True) -> Problem:
    """The problem of placing the program as given. Buffers and views keep their names.

    The program's writable pools take the place of `workspace`, and read-only ones that of `constants`.
    With `constants=False` the constants are left to the caller, like external tensors.
    With a backed pool, tensors get uses in place of lifetimes, and there are no default pools.
    """
    verify(program, allow_empty=True)
    program = propagate_storage(program)
    if program.has_moves:
        if io_in_workspace:
            raise InvalidProgram("With a backed pool there is no workspace. Leave out `io_in_workspace`.")
        return _lower_with_moves(program, constants)
    traces = trace(program)
    live = lifetimes(program, traces, io_in_workspace=io_in_workspace)
    given = program.pools
    read_only = [pool for pool in given if pool.read_only]
    writable = [pool for pool in given if not pool.read_only] or [
        Pool(WORKSPACE, alignment=program.alignment)
    ]
    own = [] if io_in_workspace else [Pool(IO, alignment=program.alignment, cost=0)]
    if constants and not read_only:
        own.insert(0, Pool(CONSTANTS, alignment=program.alignment, read_only=True))
    for name in {pool.name for pool in own}.intersection(pool.name for pool in given):
        raise InvalidProgram(f"The pool name {name!r} is taken by a default pool. Give yours another.")

    targets, groups = _targets(program, traces), activation_groups(traces)
    working = tuple(pool.name for pool in writable)
    buffers: dict[str, Buffer] = {}
    for name, tensor in program.tensors.items():
        if name in live.steps or tensor.kind in _IO_ORDER or (constants and tensor.kind is Kind.CONSTANT):
            buffers[name] = _buffer(
                program, tensor, live.steps.get(name), working, targets.get(name), group_of(tensor, groups)
            )
    for pool in own:
        members = program.of_kind(Kind.CONSTANT) if pool.read_only else _io(program, traces)
        buffers |= _laid_out([buffers[tensor.name] for tensor in members if not tensor.pools], pool)

    # Beside pools of the caller's, a pool of ours comes last, so as not to shift their default costs.
    every_pool = [*read_only, *writable, *own] if given else [*own, replace(writable[0], cost=0)]
    return Problem(
        buffers.values(),
        pools=every_pool,
        views=_views(program, buffers, live.steps),
        in_place=[InPlace(each.output, each.input) for each in live.handovers if each.lead is None],
        overlaps=[
            Overlap(each.output, each.input, each.lead) for each in live.handovers if each.lead is not None
        ],
        step_names=opcodes_by_step(traces, live),
    )


def _lower_with_moves(program: Program, constants: bool) -> Problem:
    """State the uses of the tensors. One that the caller sees but nothing uses stays in a backing pool."""
    traces = trace(program)
    usage, targets, groups = usage_of(program), _targets(program, traces), activation_groups(traces)
    writable = tuple(pool.name for pool in program.pools if not pool.read_only)
    backing = tuple(pool.backing for pool in program.pools if pool.backing is not None)[:1]
    buffers = []
    for name, tensor in program.tensors.items():
        buffer = _buffer(program, tensor, None, writable, targets.get(name), group_of(tensor, groups))
        if tensor.kind is Kind.CONSTANT and not constants:
            continue
        if name in usage:
            buffers.append(replace(buffer, **usage[name]._asdict()))
        elif tensor.kind in (*_IO_ORDER, Kind.CONSTANT):
            buffers.append(replace(buffer, pools=backing))
    statements = enumerate(site.statement for site in steps_of(program))
    names = {step: each.name or each.opcode for step, each in statements if isinstance(each, Instruction)}
    return Problem(buffers, program.pools, step_names=names)


def _buffer(
    program: Program,
    tensor: Tensor,
    steps: Ranges | None,
    working: Sequence[str],
    targets: set[str] | None,
    group: str | None,
) -> Buffer:
    is_constant = tensor.kind is Kind.CONSTANT
    element_alignment = math.gcd(-(-element_bits(tensor.type.element) // 8), 16)
    return Buffer(
        tensor.name,
        tensor.type.nbytes,
        start=steps[0][0] if steps else None,
        stop=steps[-1][1] if steps else None,
        alignment=math.lcm(tensor.alignment or program.alignment, element_alignment),
        read_only=is_constant,
        pools=tensor.pools or (None if is_constant else working),
        targets=sorted(targets) if targets else None,
        gaps=tuple(Gap(before[1], after[0]) for before, after in pairwise(steps or ())),
        group=group,
    )


def _io(program: Program, traces: dict[str, Trace]) -> list[Tensor]:
    """Inputs, state, outputs, and last whatever no function mentions; each in declared order."""
    mentioned = set[str]().union(*(each.accesses for each in traces.values()))
    tensors = [tensor for tensor in program.tensors.values() if tensor.kind in _IO_ORDER]
    return sorted(tensors, key=lambda t: _IO_ORDER.index(t.kind) if t.name in mentioned else len(_IO_ORDER))


def _laid_out(buffers: list[Buffer], pool: Pool) -> dict[str, Buffer]:
    """Pin the buffers one after another. An empty one takes a byte, to have an address of its own."""
    pinned, end = {}, 0
    for buffer in buffers:
        offset, size = end + -end % math.lcm(buffer.alignment, pool.alignment), max(buffer.size, 1)
        pinned[buffer.name] = replace(buffer, size=size, pools=(pool.name,), offset=offset)
        end = offset + size
    return pinned


def _views(program: Program, buffers: dict[str, Buffer], steps: dict[str, Ranges]) -> Iterator[rules.View]:
    """The views whose address is known. They add no rule: their uses are charged to their origins."""
    for name, window in program.windows.items():
        if name != window.origin and window.exact and window.origin in buffers:
            # Without steps of its own, a view would hold its bytes through the origin's gaps.
            start, stop = steps[window.origin][0] if window.origin in steps else (None, None)
            yield rules.View(name, window.origin, window.low, window.high - window.low, start, stop)


def _targets(program: Program, traces: dict[str, Trace]) -> dict[str, set[str]]:
    """By tensor: the processors that use it, directly or through a parameter."""
    users: dict[str, set[str]] = defaultdict(set)
    if not any(function.target for function in program.functions):
        return users
    runs_on = {
        name: {each.function.target} if each.function.target else set() for name, each in traces.items()
    }
    for name, each in reversed(traces.items()):
        for _, callee in each.calls:
            if not callee.function.target:
                runs_on[callee.function.name] |= runs_on[name]
    for name, each in traces.items():
        for origin, accesses in each.accesses.items():
            if any(not isinstance(access.site.statement, Call) for access in accesses):
                users[origin] |= runs_on[name]
        for site, callee in each.calls:
            for parameter, access in callee.bind(site):
                users[access.origin] |= users[parameter.value]
    return users
