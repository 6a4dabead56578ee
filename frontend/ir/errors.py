"""How a fault in a program is reported."""

from memplan.ir.statements import Alloc, Branch, Call, Dealloc, Instruction, Let, Loop, Statement, Store
from memplan.ir.tensors import Tensor, Value, View
from memplan.solver.model.errors import InvalidInput


class InvalidProgram(InvalidInput):
    """`culprit` is the statement or declaration at fault, if there is one; `fault` follows its name."""

    def __init__(self, fault: str, culprit: "Statement | Value | None" = None, function: str = "") -> None:
        if culprit is not None:
            subject = describe(culprit)
            subject = f"In function {function!r}, {subject}" if function else subject[0].upper() + subject[1:]
            fault = f"{subject} {fault}"
        super().__init__(fault)
        self.culprit = culprit


def describe(subject: "Statement | Value") -> str:
    """Words by which a user finds a statement or declaration."""
    match subject:
        case Instruction(name=name) if name:
            return f"instruction {name!r} ({subject.opcode})"
        case Instruction():
            operands = "".join(f" {operand.mode}:{operand.value}" for operand in subject.operands)
            return f"instruction {subject.opcode + operands!r}"
        case Call():
            return f"the call of {subject.function!r}"
        case Alloc() | Dealloc():
            return f"the {type(subject).__name__.lower()} of {subject.tensor!r}"
        case Let():
            return f"the let {subject.name!r}"
        case Store():
            return f"the store to {subject.target.tensor!r}"
        case Loop():
            return f"the loop over {subject.index!r}"
        case Branch():
            return "a branch"
        case Tensor():
            return f"{subject.kind} {subject.name!r}"
        case View():
            return f"view {subject.name!r}"
