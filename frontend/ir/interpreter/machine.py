"""Executes statements."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from memplan.ir.analysis.accesses import Access, Scope, Site, Trace, trace
from memplan.ir.analysis.effects import is_effect
from memplan.ir.analysis.lifetimes import timelines_of
from memplan.ir.errors import describe
from memplan.ir.expressions import OPERATORS, Binary, Expression, Load, Variable
from memplan.ir.interpreter.kernels import (
    KERNELS,
    Array,
    Kernel,
    dtype_of,
    fill_at_random,
    fingerprint,
    move_elements,
    typed,
)
from memplan.ir.interpreter.memory import Memory, Span
from memplan.ir.opcodes import CONCAT, COPY, EXTRACT, FORWARD, INSERT
from memplan.ir.passes import propagate_storage
from memplan.ir.program import Program
from memplan.ir.statements import Alloc, Branch, Call, Instruction, Let, Loop, Mode, Store
from memplan.ir.tensors import Kind, Tensor, TensorType
from memplan.ir.verifier import verify
from memplan.solver.model.errors import InvalidInput, InvalidPlan
from memplan.solver.model.plan import Plan

# The parameters of an entry point are in its caller's memory, like external tensors.
SUPPLIED = (Kind.CONSTANT, Kind.INPUT, Kind.STATE, Kind.EXTERNAL, Kind.PARAMETER)
_RETURNED = (Kind.OUTPUT, Kind.STATE, Kind.EXTERNAL)


class Run(NamedTuple):
    values: dict[str, Array]  # The outputs, state and external tensors afterwards.
    effects: list[tuple[str, int]]  # In order: the opcode of each effect, and a hash of its inputs.
    snapshots: list[dict[str, bytes]]  # For each effect: a hash of each of `values` as it was then.


def run(
    program: Program,
    inputs: Mapping[str, ArrayLike],
    plan: Plan | None = None,
    *,
    function: str | None = None,
    kernels: Mapping[str, Kernel] | None = None,
) -> Run:
    """Run an entry point, by default the first: inside `plan`, or with an array for each tensor.

    `inputs` gives the constants, inputs, state, external tensors and outside lets that it reads.
    Using a byte that the plan has let die or be overwritten raises `InvalidPlan`.
    """
    verify(program, allow_empty=True)
    if plan is not None:
        program = propagate_storage(program)
    entries = [f.name for f in program.functions if trace(program)[f.name].is_entry]
    function = entries[0] if function is None and entries else function
    if function not in entries:
        raise InvalidInput(f"{function!r} is no entry point. Choose among {entries}.")
    with np.errstate(all="ignore"):
        return _Machine(program, inputs, plan, {**KERNELS, **(kernels or {})}).run(trace(program)[function])


@dataclass
class _Frame:
    trace: Trace
    start: int  # Where this run of the function starts on the program's timeline.
    parameters: dict[str, Span] = field(default_factory=dict)
    variables: dict[str, float] = field(default_factory=dict)


class _Machine:
    def __init__(
        self,
        program: Program,
        inputs: Mapping[str, ArrayLike],
        plan: Plan | None,
        kernels: Mapping[str, Kernel],
    ) -> None:
        self.program, self.inputs, self.plan, self.kernels = program, inputs, plan, kernels
        self.timelines = timelines_of(program, trace(program))
        self.memory = Memory(program, plan)
        self.effects: list[tuple[str, int]] = []
        self.snapshots: list[dict[str, bytes]] = []

    def run(self, entry: Trace) -> Run:
        self.frame = _Frame(entry, self.timelines[entry.function.name].starts[0])
        self._go_to(0)
        for name, tensor in self.program.tensors.items():
            if (
                tensor.kind in SUPPLIED
                and name in self.inputs
                and self.memory.is_live(self.memory.spans[name])
            ):
                self._supply(tensor)
        self.returned = {name: t for name, t in self.program.tensors.items() if t.kind in _RETURNED}
        self.returned |= {
            p.value: self.program.tensors[p.value] for p in entry.function.parameters if p.mode is not Mode.IN
        }
        self._run_scope(entry.body)
        return Run(
            {name: typed(self.memory.spans[name].read(), t.type) for name, t in self.returned.items()},
            self.effects,
            self.snapshots,
        )

    def _supply(self, tensor: Tensor) -> None:
        array = blank(tensor.type)
        try:
            array[...] = self.inputs[tensor.name]
        except ValueError as error:
            raise InvalidInput(f"The value given for {tensor.name!r} does not suit it: {error}.") from None
        self.memory.spans[tensor.name].write(array)

    def _go_to(self, step: int) -> None:
        self.memory.go_to(self.frame.start + self.timelines[self.frame.trace.function.name].expanded(step))

    def _run_scope(self, scope: Scope) -> None:
        for site in scope.sites:
            self._go_to(site.step)
            self._execute(site)
        self._go_to(scope.end)

    def _execute(self, site: Site) -> None:
        variables = self.frame.variables
        match statement := site.statement:
            case Instruction():
                self._instruction(site, statement)
            case Call():
                self._call(site, trace(self.program)[statement.function])
            case Alloc():
                self.memory.spans[statement.tensor].poison()
            case Let(name, value):
                variables[name] = (
                    self._outside_value(site, name) if value is None else self._evaluate(site, value)
                )
            case Store(target, value):
                number = self._evaluate(site, value)
                span, dtype = self._element(site, target)
                wrapped = (number + 2**63) % 2**64 - 2**63 if isinstance(number, int) else number
                self._write(site, span, np.array([wrapped]).astype(dtype))
            case Loop(index, count):
                for variables[index] in range(int(self._evaluate(site, count))):
                    self._run_scope(site.scopes[0])
            case Branch(condition):
                self._run_scope(site.scopes[0 if self._evaluate(site, condition) else 1])

    def _call(self, site: Site, callee: Trace) -> None:
        caller = self.frame
        start = caller.start + self.timelines[caller.trace.function.name].expanded(site.step)
        parameters = {parameter.value: self._operand(access) for parameter, access in callee.bind(site)}
        self.frame = _Frame(callee, start, parameters)
        self._run_scope(callee.body)
        self.frame = caller

    def _instruction(self, site: Site, instruction: Instruction) -> None:
        spans = {access: self._operand(access) for access in site.accesses}
        self._check_disjoint(site, instruction, spans)
        predicate = [span for access, span in spans.items() if not access.writes][-1:]
        if instruction.predicated and predicate and not self._read(site, predicate[0]).any():
            return
        inputs = self._read_inputs(spans)
        seed = fingerprint(instruction, inputs)
        if is_effect(self.program, site):
            self.effects.append((instruction.opcode, seed))
            self.snapshots.append(
                {name: hashlib.sha256(self.memory.spans[name].read().data).digest() for name in self.returned}
            )
        if site.scopes:
            self._run_regions(site, spans, seed)
            inputs = self._read_inputs(spans)
            seed = fingerprint(instruction, inputs)
        for access, array in self._compute(site, instruction, inputs, seed).items():
            self._write(site, spans[access], array)

    def _read_inputs(self, spans: dict[Access, Span]) -> list[Array]:
        return [
            typed(self._read(access.site, span), self.program.values[access.value].type)
            for access, span in spans.items()
            if access.reads
        ]

    def _run_regions(self, site: Site, spans: dict[Access, Span], seed: int) -> None:
        """Any sequence of the regions is possible, so the inputs pick one."""
        for access, span in spans.items():
            if not access.reads:
                self._write(site, span, blank(TensorType("u8", (span.high - span.low,))))
        generator = np.random.default_rng(seed)
        for region in generator.integers(len(site.scopes), size=generator.integers(2 * len(site.scopes) + 2)):
            self._run_scope(site.scopes[region])
        for span in spans.values():
            self._read(site, span)

    def _compute(
        self, site: Site, instruction: Instruction, inputs: list[Array], seed: int
    ) -> dict[Access, Array]:
        modes = dict(zip(site.accesses, (operand.mode for operand in instruction.operands), strict=True))
        first = site.accesses[0] if site.accesses else None
        if first and modes[first] is Mode.INOUT and not first.reads:
            return {first: inputs[0]}  # An insertion of one run of bytes, which is all that `first` spans.
        old = dict(zip((access for access in site.accesses if access.reads), inputs, strict=True))
        written = {
            access: old[access].copy() if access.reads else blank(self.program.values[access.value].type)
            for access in site.accesses
            if access.writes
        }
        results = {access: array for access, array in written.items() if modes[access] is not Mode.SCRATCH}
        try:
            self._apply_kernel(instruction, results, old, seed)
        except (ValueError, TypeError, LookupError) as error:
            self.frame.trace.fail(
                site, f"does not suit its kernel: {error!r}. Give `kernels` one that it does."
            )
        return written

    def _apply_kernel(
        self, instruction: Instruction, results: dict[Access, Array], inputs: dict[Access, Array], seed: int
    ) -> None:
        opcode, kernel = instruction.opcode, self.kernels.get(instruction.opcode)
        types = {access: self.program.values[access.value].type for access in (*results, *inputs)}
        # Types that NumPy cannot index come as plain bytes, which suits a copy and the caller's kernels.
        needs_elements = kernel is KERNELS.get(opcode) and opcode not in (COPY, FORWARD)
        if kernel and not (needs_elements and any(dtype_of(type) is None for type in types.values())):
            kernel(list(results.values()), list(inputs.values()), instruction.attributes)
        elif kernel and opcode in (CONCAT, EXTRACT, INSERT):
            written, read = ([(array, types[a]) for a, array in side.items()] for side in (results, inputs))
            move_elements(kernel, written, read, instruction.attributes)
        else:
            fill_at_random(list(results.values()), seed)

    def _check_disjoint(self, site: Site, instruction: Instruction, spans: dict[Access, Span]) -> None:
        """Kernels here read everything before they write, so they would not notice what a real one would."""
        for written, span in spans.items():
            for other, other_span in spans.items() if written.writes else ():
                if span.owner == other_span.owner or not span.overlaps(other_span):
                    continue
                leads = [
                    h.lead
                    for h in instruction.handovers
                    if (h.output, h.input) == (written.value, other.value)
                ]
                distance = other_span.low - span.low
                if not any(distance == 0 if lead is None else distance >= lead for lead in leads):
                    self._refute(site, span, f"writes {written.label} over {other.label}")

    def _evaluate(self, site: Site, expression: Expression) -> float:
        match expression:
            case Variable(name):
                return self.frame.variables[name]
            case Load():
                span, dtype = self._element(site, expression)
                number: float = self._read(site, span).view(dtype).item()
                return number
            case Binary(operator, left, right):
                operands = self._evaluate(site, left), self._evaluate(site, right)
                try:
                    result: float = OPERATORS[operator](*operands)
                except ArithmeticError as error:
                    self.frame.trace.fail(site, f"fails: {error}.")
                return result
        return expression

    def _outside_value(self, site: Site, name: str) -> float:
        if name not in self.inputs:
            self.frame.trace.fail(site, "comes from outside. Give its value in `inputs`.")
        number: float = np.asarray(self.inputs[name]).item()
        return number

    def _element(self, site: Site, element: Load) -> tuple[Span, np.dtype[np.generic]]:
        type = self.program.values[element.tensor].type
        if (dtype := dtype_of(type)) is None:
            self.frame.trace.fail(site, f"indexes {element.tensor!r}, whose type NumPy cannot index.")
        indices = [self._evaluate(site, index) for index in element.indices]
        if not all(0 <= index < extent for index, extent in zip(indices, type.shape, strict=True)):
            self.frame.trace.fail(site, f"uses {element.tensor!r} at {indices}, outside {list(type.shape)}.")
        low = self.program.windows[element.tensor].low + type.byte_offset(tuple(map(int, indices)))
        return self._origin(site, element.tensor).part(low, low + dtype.itemsize), dtype

    def _operand(self, access: Access) -> Span:
        return self._origin(access.site, access.value).part(access.low, access.high)

    def _origin(self, site: Site, name: str) -> Span:
        window = self.program.windows[name]
        if not window.exact:
            self.frame.trace.fail(site, f"cannot run, as the address of the view {name!r} is unknown.")
        return self.frame.parameters.get(window.origin) or self.memory.spans[window.origin]

    def _read(self, site: Site, span: Span) -> Array:
        if not span.held().all():
            tensor = self.program.tensors[self.memory.names[span.owner]]
            if tensor.kind in SUPPLIED and tensor.name not in self.inputs:
                self.frame.trace.fail(site, f"reads {tensor.name!r}. Give its value in `inputs`.")
            if self.plan is None:
                self.frame.trace.fail(site, f"reads bytes of {tensor.name!r} that were never written.")
            self._refute(site, span, f"reads bytes of {tensor.name!r} that have died or been overwritten")
        return span.read()

    def _write(self, site: Site, span: Span, data: Array) -> None:
        if not self.memory.is_live(span):
            self._refute(site, span, f"writes {self.memory.names[span.owner]!r} outside its planned lifetime")
        span.write(data)

    def _refute(self, site: Site, span: Span, fault: str) -> NoReturn:
        message = f"In function {self.frame.trace.function.name!r}, {describe(site.statement)} {fault}."
        raise InvalidPlan(
            f"{message} The plan is not valid for this program.", "run", (self.memory.names[span.owner],)
        )


def blank(type: TensorType) -> Array:
    return typed(np.zeros(type.nbytes, np.uint8), type)
