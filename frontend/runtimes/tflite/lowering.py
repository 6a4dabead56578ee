"""Lowers a model into the IR, whose liveness analysis gives the problem."""

from collections.abc import Iterable, Sequence

from memplan import ir
from memplan.runtimes.tflite.arena.compatibility import IoRules
from memplan.runtimes.tflite.arena.greedy import (
    Layout,
    Scratch,
    left_to_runtime,
    must_be_left_to_runtime,
    scratch_buffers,
)
from memplan.runtimes.tflite.file.model import ALIGNMENT, Model, Operator, Subgraph, Tensor, aligned
from memplan.runtimes.tflite.kernels.profile import Profile
from memplan.solver.model.problem import Problem

# Every operator reads this made-up value, and one with unknown effects writes it: nothing crosses that one.
_WORLD = "#world"
_BYTE = ir.TensorType("u8", (1,))
_EFFECTFUL_BUILTINS = ("CALL", "DELEGATE", "HASHTABLE", "MULTINOMIAL", "RANDOM_", "STABLEHLO_")
_RESOURCE_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


def to_program(
    model: Model,
    profile: Profile,
    *,
    layout: Layout | None = None,
    io: IoRules | None = None,
    room_for: Sequence[Profile] = (),
) -> ir.Program:
    """One function for each subgraph, each instruction tagged with its operator's position.

    Given a `layout`, only the tensors that it puts on top of their source are views.
    Given `io`, its intact inputs live to the end, and no output is a view of an input or of another output.
    Given `room_for`, each operator has one scratch buffer, large enough for each of those profiles.
    """
    return _Lowering(model, profile, layout, io, room_for).program()


def to_problem(program: ir.Program) -> Problem:
    """Every tensor of the head is a buffer or, where it shares its source's bytes, a view."""
    return ir.lower(program, io_in_workspace=True, constants=False)


def function_name(subgraph: int) -> str:
    return f"subgraph {subgraph}"


def _readiness(view: Tensor) -> str:
    """A made-up value that keeps a view's readers after its operator, which writes nothing in the IR."""
    return f"{view.name}#ready"


def _bytes(size: int) -> ir.TensorType:
    return ir.TensorType("u8", (aligned(size),))


def _names(tensors: Iterable[Tensor | Scratch]) -> list[str]:
    return list(dict.fromkeys(tensor.name for tensor in tensors))


class _Lowering:
    def __init__(
        self,
        model: Model,
        profile: Profile,
        layout: Layout | None,
        io: IoRules | None,
        room_for: Sequence[Profile],
    ) -> None:
        self._model, self._profile, self._layout, self._room_for = model, profile, layout, room_for
        self._builder = ir.Builder(alignment=ALIGNMENT)
        self._unaliased = must_be_left_to_runtime(model) if layout else left_to_runtime(model)
        main = model.subgraphs[0]
        self._intact = io.intact if io else frozenset()
        self._observed = {*main.inputs, *main.outputs} if io else set()
        self._observed_origins = set(self._observed)
        self._reached = _reached_subgraphs(model)
        self._origins: dict[Tensor, Tensor] = {}  # By view: the tensor that owns its bytes.
        self._resources = {handle: f"{name!r}#resource" for handle, name in model.resources.items()}

    def program(self) -> ir.Program:
        for name in _WORLD, *dict.fromkeys(self._resources.values()):
            self._builder.external(name, _BYTE)
        for index, subgraph in enumerate(self._model.subgraphs):
            self._declare(subgraph)
            with self._builder.function(function_name(index)):
                self._add_subgraph(index, subgraph)
        self._add_unused_tensors()
        return self._builder.build()

    def _declare(self, subgraph: Subgraph) -> None:
        for operator in subgraph.operators:
            source = self._profile.viewed_input(operator)
            if source and self._may_view(operator.outputs[0], source):
                self._origins[operator.outputs[0]] = self._origin(source)
                if operator.outputs[0] in self._observed:
                    self._observed_origins.add(self._origin(source))
        for tensor in subgraph.tensors:
            if not tensor.in_head:
                self._builder.external(tensor.name, _BYTE)
            elif tensor not in self._origins:
                self._builder.tensor(tensor.name, _bytes(tensor.size))
        for tensor in subgraph.tensors:
            if tensor in self._origins:
                self._builder.view(tensor.name, self._origins[tensor].name, _bytes(tensor.size))
                self._builder.external(_readiness(tensor), _BYTE)

    def _origin(self, tensor: Tensor) -> Tensor:
        return self._origins.get(tensor, tensor)

    def _may_view(self, view: Tensor, source: Tensor) -> bool:
        if self._layout and self._layout.offsets[view.name] != self._layout.offsets[source.name]:
            return False
        if view in self._observed and self._origin(source) in self._observed_origins:
            return False
        return self._unaliased.isdisjoint((view, source))

    def _add_subgraph(self, index: int, subgraph: Subgraph) -> None:
        """The runtime copies values in and out, so a subgraph's inputs and outputs are its own buffers."""
        written = {tensor for operator in subgraph.operators for tensor in operator.outputs}
        read = [tensor for operator in subgraph.operators for tensor in operator.given_inputs]
        # What is read but never written holds garbage, but needs its bytes from the start all the same.
        entering = [*subgraph.inputs, *(tensor for tensor in read if tensor not in written)]
        self._builder.op("tflite.enter", _names(t for t in entering if t.in_head), inouts=_WORLD, keep=True)
        for position, operator in enumerate(subgraph.operators):
            self._add_operator(operator, position, self._scratch(index, position))
        written.update(entering)
        leaving = [tensor for tensor in subgraph.outputs if tensor.in_head]
        leaving += [tensor for tensor in subgraph.inputs if tensor.name in self._intact]
        self._builder.op(
            "tflite.leave",
            outs=_names(tensor for tensor in leaving if tensor not in written),
            ins=_names(tensor for tensor in leaving if tensor in written),
            inouts=_WORLD,
            keep=True,
        )

    def _scratch(self, subgraph: int, position: int) -> list[Scratch]:
        if subgraph not in self._reached:
            return []  # The runtime gives them no place.
        buffers = scratch_buffers(self._model, self._profile, subgraph, position)
        if self._room_for:
            asked = (scratch_buffers(self._model, profile, subgraph, position) for profile in self._room_for)
            merged = [Scratch(each[0].name, sum(buffer.size for buffer in each)) for each in asked if each]
            buffers = [max(merged, key=lambda buffer: buffer.size)] if merged else []
        for buffer in buffers:
            self._builder.tensor(buffer.name, _bytes(buffer.size))
        return buffers

    def _add_operator(self, operator: Operator, position: int, scratch: list[Scratch]) -> None:
        regions = []
        for callee in operator.callees:
            with self._builder.region() as region:
                self._builder.call(function_name(callee))
            regions.append(region)
        changed, consulted = self._state_accesses(operator)
        self._builder.op(
            f"tflite.{operator.kind}",
            outs=[t.name for t in operator.outputs if t.in_head and t not in self._origins],
            ins=_names(t for t in operator.given_inputs if t.in_head) + consulted,
            inouts=changed,
            scratch=_names(scratch),
            handovers=self._handovers(operator),
            regions=regions,
            keep=True,
            tag=position,
        )

    def _state_accesses(self, operator: Operator) -> tuple[list[str], list[str]]:
        """The values without a buffer that the operator changes, and those that it only reads."""
        inputs = operator.given_inputs
        changed = _names(t for t in (*inputs, *operator.outputs) if t.is_variable)
        changed += _names(t for t in operator.outputs if not t.in_head and not t.is_variable)
        consulted = _names(t for t in inputs if not (t.in_head or t.is_variable or t.is_constant))
        changed += [_readiness(t) for t in operator.outputs if t in self._origins]
        consulted += [_readiness(t) for t in inputs if t in self._origins]
        resource = self._resources.get(inputs[0]) if inputs and operator.kind in _RESOURCE_ACCESSES else None
        if resource:
            (consulted if operator.kind == "READ_VARIABLE" else changed).append(resource)
        has_unknown_effects = (
            not operator.is_builtin
            or operator.callees
            or operator.kind.startswith(_EFFECTFUL_BUILTINS)
            or (operator.kind in _RESOURCE_ACCESSES and not resource)
        )
        (changed if has_unknown_effects else consulted).append(_WORLD)
        return changed, consulted

    def _handovers(self, operator: Operator) -> list[ir.Handover]:
        """Every candidate: the IR keeps those whose input does die here."""
        options: list[tuple[Tensor, int | None]] = [
            (t, None) for t in self._profile.in_place_inputs(operator)
        ]
        overlap = self._profile.overlap(operator)
        # A lead follows the sweep over the first input. Weights in the same bytes are read throughout.
        if overlap and self._origin(overlap[0]) not in map(self._origin, operator.given_inputs[1:]):
            options.append(overlap)
        return [
            ir.Handover(output.name, source.name, lead)
            for source, lead in options
            for output in operator.outputs
            if output not in self._origins and self._unaliased.isdisjoint((output, source))
        ]

    def _add_unused_tensors(self) -> None:
        """Nothing touches them, but the head must be large enough for each."""
        used = {t for subgraph in self._model.subgraphs for t in (*subgraph.inputs, *subgraph.outputs)}
        used |= {t for operator in self._model.operators for t in (*operator.inputs, *operator.outputs) if t}
        if unused := [tensor for tensor in self._model.tensors if tensor.in_head and tensor not in used]:
            with self._builder.function("unused tensors"):
                for tensor in unused:
                    self._builder.op("tflite.unused", tensor.name, keep=True)


def _reached_subgraphs(model: Model) -> set[int]:
    reached, pending = {0}, [0]
    while pending:
        callees = {
            callee for operator in model.subgraphs[pending.pop()].operators for callee in operator.callees
        }
        pending += callees - reached
        reached |= callees
    return reached
