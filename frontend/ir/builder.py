"""Builds programs from Python."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack, get_type_hints

from msgspec.structs import replace

from memplan.ir.arguments import (
    expression,
    instance,
    items,
    plain,
    refuse,
    tensor_type,
    value_name,
    value_names,
)
from memplan.ir.errors import InvalidProgram
from memplan.ir.expressions import Expression, Load, Variable
from memplan.ir.opcodes import FORWARD, InPlace, Opcode
from memplan.ir.program import DEFAULT_ALIGNMENT, Function, Program
from memplan.ir.statements import (
    Alloc,
    Attribute,
    Block,
    Branch,
    Call,
    Dealloc,
    Handover,
    Instruction,
    Let,
    Loop,
    Mode,
    Operand,
    Statement,
    Store,
    expressions_of,
)
from memplan.ir.tensors import Kind, Storage, Tensor, TensorType, Value, View
from memplan.solver.model.pools import Pool

Named: TypeAlias = Value | str
Several: TypeAlias = Named | Iterable[Named]
_V = TypeVar("_V", Tensor, View)


class TensorOptions(TypedDict, total=False):
    alignment: int | None
    pools: tuple[str, ...]
    storage: Storage | None
    extents: tuple[str | None, ...]
    lift: bool


_OPTION_TYPES = get_type_hints(TensorOptions)


def _operands(mode: Mode, values: Several) -> list[Operand]:
    return [Operand(mode, name) for name in value_names(values)]


def _option(key: str, given: object) -> Any:
    if key not in _OPTION_TYPES:
        refuse(key, "an option of a tensor", f"Use {', '.join(_OPTION_TYPES)}.")
    return plain(given, _OPTION_TYPES[key], f"a tensor's {key}")


def _attributes(given: object) -> dict[str, Attribute]:
    if not isinstance(given, Mapping):
        refuse(given, "the attributes", "Give a dictionary.")
    return {
        instance(key, str, "an attribute's name"): plain(value, Attribute, f"the attribute {key!r}")
        for key, value in given.items()
    }


def _handover(given: object) -> Handover:
    offer = instance(given, Handover, "a hand-over")
    return Handover(
        value_name(offer.output), value_name(offer.input), plain(offer.lead, int | None, "a lead")
    )


def _statement(given: Statement) -> Statement:
    if not isinstance(given, Instruction | Call | Alloc | Dealloc | Let | Store | Loop | Branch):
        refuse(given, "a statement", "Give an Instruction, a Loop or the like.")
    if isinstance(given, Instruction | Call):
        for operand in items(given.operands, "the operands"):
            instance(instance(operand, Operand, "an operand").value, str, "the name of an operand")
    elif isinstance(given, Store) and not isinstance(given.target, Load):
        refuse(given.target, "the target of a store", "Give one element, as in t[i] or t[()].")
    for each in expressions_of(given):
        expression(each)
    return given


class Builder:
    """Declare values, add statements, then `build()`.

    Statements go to the innermost open `with` block; outside any, to a function called `main`.
    A type is a `TensorType` or its text, such as `"f32[4,8]"`. A wrong argument raises `InvalidProgram`.
    """

    def __init__(self, *, alignment: int = DEFAULT_ALIGNMENT, pools: Iterable[Pool] = ()) -> None:
        self._pools = tuple(instance(pool, Pool, "a pool") for pool in items(pools, "the pools"))
        self._alignment: int = plain(alignment, int, "an alignment")
        self._values: dict[str, Value] = {}
        self._functions: list[Function] = []
        self._opcodes: dict[str, Opcode] = {}
        self._blocks: list[list[Statement]] = [[]]
        self._parameters: list[list[Operand]] = []
        self._carries: list[list[tuple[Tensor, Named]]] = []

    def build(self) -> Program:
        main = [Function("main", tuple(self._blocks[0]))] if self._blocks[0] or not self._functions else []
        return Program(
            dict(self._values), (*main, *self._functions), dict(self._opcodes), self._alignment, self._pools
        )

    # Declarations

    def declare(self, value: _V) -> _V:
        """Add a tensor or view. Functions may each declare the same constant."""
        if not isinstance(value, Tensor | View):
            refuse(value, "declared", "Give a Tensor or a View.")
        instance(value.name, str, "a name")
        instance(value.type, TensorType, "the type of a declared value")
        is_constant = isinstance(value, Tensor) and value.kind is Kind.CONSTANT
        if value.name in self._values and not (is_constant and self._values[value.name] == value):
            raise InvalidProgram(f"{value.name!r} is declared twice. Give each value a name of its own.")
        self._values[value.name] = value
        return value

    def tensor(
        self,
        name: str,
        type: TensorType | str,
        kind: Kind = Kind.ACTIVATION,
        **options: Unpack[TensorOptions],
    ) -> Tensor:
        kind = kind if isinstance(kind, Kind) else plain(kind, Kind, "a kind of tensor")
        checked = {key: _option(key, given) for key, given in options.items()}
        return self.declare(Tensor(name, tensor_type(type), kind, **checked))

    def constant(self, name: str, type: TensorType | str, **options: Unpack[TensorOptions]) -> Tensor:
        return self.tensor(name, type, Kind.CONSTANT, **options)

    def input(self, name: str, type: TensorType | str, **options: Unpack[TensorOptions]) -> Tensor:
        return self.tensor(name, type, Kind.INPUT, **options)

    def output(self, name: str, type: TensorType | str, **options: Unpack[TensorOptions]) -> Tensor:
        return self.tensor(name, type, Kind.OUTPUT, **options)

    def state(self, name: str, type: TensorType | str, **options: Unpack[TensorOptions]) -> Tensor:
        return self.tensor(name, type, Kind.STATE, **options)

    def external(self, name: str, type: TensorType | str) -> Tensor:
        return self.tensor(name, type, Kind.EXTERNAL)

    def parameter(self, name: str, type: TensorType | str, mode: Mode | str = Mode.IN) -> Tensor:
        """The next parameter of the open function."""
        if not self._parameters:
            raise InvalidProgram(
                f"Parameter {name!r} has no function. Declare it inside `with function(...)`."
            )
        operand = Operand(plain(mode, Mode, "a mode", "Use in, out or inout."), name)
        parameter = self.tensor(name, type, Kind.PARAMETER)
        self._parameters[-1].append(operand)
        return parameter

    def view(
        self, name: str, source: Named, type: TensorType | str, at: Sequence[int] | Literal["?"] | None = None
    ) -> View:
        """A window that starts at the element `at` of `source`; by default, the first.

        With `at="?"` it lies somewhere in `source`, at a place that only the run decides.
        """
        whole = self._declared(source, name)
        offsets: tuple[int, ...] | None = None
        if at is None:
            offsets = (0,) * len(whole.type.shape)
        elif not (isinstance(at, str) and at == "?"):
            remedy = 'Give whole numbers, or at="?" if the place is known only at run time.'
            offsets = plain(items(at, "a view's offsets"), tuple[int, ...], "a view's offsets", remedy)
        return self.declare(View(name, tensor_type(type), whole.name, offsets))

    def _declared(self, value: Named, user: str) -> Value:
        if (name := value_name(value)) not in self._values:
            raise InvalidProgram(f"{user!r} is made from {name!r}, which must be declared first.")
        return self._values[name]

    def opcode(self, name: str, *, in_place: InPlace | str = InPlace.NONE, effects: bool = False) -> None:
        rule = plain(in_place, InPlace, "a rule for running in place", "Use none, first or any.")
        self._opcodes[instance(name, str, "an opcode")] = Opcode(rule, bool(effects))

    # Statements

    def add(self, statement: Statement) -> None:
        self._blocks[-1].append(_statement(statement))

    def op(
        self,
        opcode: str,
        outs: Several = (),
        ins: Several = (),
        *,
        inouts: Several = (),
        scratch: Several = (),
        name: str = "",
        attributes: Mapping[str, Attribute | list[int]] | None = None,
        effects: bool = False,
        keep: bool = False,
        predicated: bool = False,
        handovers: Iterable[Handover] = (),
        regions: Iterable[Sequence[Statement]] = (),
        tag: int | None = None,
    ) -> None:
        """Add an `Instruction`. Its operands are ordered out, inout, in, scratch."""
        operands = _operands(Mode.OUT, outs) + _operands(Mode.INOUT, inouts)
        operands += _operands(Mode.IN, ins) + _operands(Mode.SCRATCH, scratch)
        blocks: list[Block] = [
            tuple(map(_statement, items(region, "a region"))) for region in items(regions, "the regions")
        ]
        instruction = Instruction(
            instance(opcode, str, "an opcode"),
            tuple(operands),
            instance(name, str, "a name"),
            {} if attributes is None else _attributes(attributes),
            bool(effects),
            bool(keep),
            bool(predicated),
            tuple(map(_handover, items(handovers, "the hand-overs"))),
            tuple(blocks),
            tag if tag is None or type(tag) is int else plain(tag, int, "a tag"),
        )
        self._blocks[-1].append(instruction)

    def call(self, function: str, outs: Several = (), ins: Several = (), *, inouts: Several = ()) -> None:
        """The operands of each mode stand for the function's parameters of that mode, in order."""
        operands = _operands(Mode.OUT, outs) + _operands(Mode.INOUT, inouts) + _operands(Mode.IN, ins)
        self.add(Call(instance(function, str, "the name of a function"), tuple(operands)))

    def alloc(self, *tensors: Named) -> None:
        self._blocks[-1].extend([Alloc(name) for name in value_names(tensors)])

    def dealloc(self, *tensors: Named) -> None:
        self._blocks[-1].extend([Dealloc(name) for name in value_names(tensors)])

    def let(self, name: str, value: "Expression | None" = None) -> Variable:
        self.add(Let(instance(name, str, "a name"), value))
        return Variable(name)

    def store(self, target: Load, value: Expression) -> None:
        self.add(Store(target, value))

    # Blocks

    @contextmanager
    def region(self) -> Iterator[list[Statement]]:
        """Collect statements apart, to be passed to `op(regions=...)`."""
        self._blocks.append([])
        try:
            yield self._blocks[-1]
        finally:
            self._blocks.pop()

    @contextmanager
    def function(self, name: str, *, target: str | None = None) -> Iterator[None]:
        """May be opened inside another function: it is a function of its own all the same."""
        instance(name, str, "the name of a function")
        target = plain(target, str | None, "a target")
        self._parameters.append([])
        with self.region() as body:
            yield
        self._functions.append(Function(name, tuple(body), tuple(self._parameters.pop()), target))

    @contextmanager
    def loop(self, index: str, count: Expression, *, parallel: bool = False) -> Iterator[Variable]:
        instance(index, str, "the name of an index")
        expression(count)
        self._carries.append([])
        with self.region() as body:
            yield Variable(index)
            for carried, following in self._carries.pop():
                self.op(FORWARD, carried, following)
        self.add(Loop(index, count, tuple(body), bool(parallel)))

    def carry(self, name: str, first: Named, then: Named) -> Tensor:
        """Directly inside a loop: a value that is `first` to begin with, and `then` after each iteration."""
        if not self._carries:
            raise InvalidProgram(f"{name!r} has no loop to carry it. Call carry() inside `with loop(...)`.")
        if any(value_name(then) == carried.name for carried, _ in self._carries[-1]):
            raise InvalidProgram(
                f"{name!r} follows {value_name(then)!r}, which changes first. Carry {name!r} before it."
            )
        first, then = self._declared(first, name), value_name(then)
        carried = self.tensor(name, first.type)
        self._blocks[-2].append(Instruction(FORWARD, (Operand(Mode.OUT, name), Operand(Mode.IN, first.name))))
        self._carries[-1].append((carried, then))
        return carried

    @contextmanager
    def branch(self, condition: Expression) -> Iterator[None]:
        if isinstance(condition, bool):
            raise InvalidProgram(
                f"The condition is Python's {condition}, as `==` and `!=` build no expression. "
                'Write ir.Binary("==", left, right).'
            )
        expression(condition)
        with self.region() as then:
            yield
        self.add(Branch(condition, tuple(then)))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other arm of the branch that has just ended."""
        branch = self._blocks[-1][-1] if self._blocks[-1] else None
        if not isinstance(branch, Branch) or branch.otherwise:
            raise InvalidProgram("otherwise() must come directly after `with branch(...)`.")
        with self.region() as otherwise:
            yield
        self._blocks[-1][-1] = replace(branch, otherwise=tuple(otherwise))
