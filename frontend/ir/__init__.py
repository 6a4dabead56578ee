"""A small IR that takes a program to a memory plan: see docs/programs.md."""

from memplan.ir import passes
from memplan.ir.builder import Builder
from memplan.ir.errors import InvalidProgram
from memplan.ir.expressions import Binary, Load, Variable
from memplan.ir.interpreter import Run, prove, run
from memplan.ir.lowering import lower
from memplan.ir.opcodes import OPCODES, InPlace, Opcode
from memplan.ir.planning import Bundle, Saving, optimise, plan
from memplan.ir.program import Function, Program
from memplan.ir.statements import (
    Alloc,
    Branch,
    Call,
    Dealloc,
    Handover,
    Instruction,
    Let,
    Loop,
    Mode,
    Operand,
    Store,
)
from memplan.ir.symbols import Symbol
from memplan.ir.tensors import Axis, Kind, Space, Storage, Tensor, TensorType, View
from memplan.ir.text.printer import to_text
from memplan.ir.text.reader import parse, read
from memplan.ir.verifier import verify

__all__ = [
    "OPCODES",
    "Alloc",
    "Axis",
    "Binary",
    "Branch",
    "Builder",
    "Bundle",
    "Call",
    "Dealloc",
    "Function",
    "Handover",
    "InPlace",
    "Instruction",
    "InvalidProgram",
    "Kind",
    "Let",
    "Load",
    "Loop",
    "Mode",
    "Opcode",
    "Operand",
    "Program",
    "Run",
    "Saving",
    "Space",
    "Storage",
    "Store",
    "Symbol",
    "Tensor",
    "TensorType",
    "Variable",
    "View",
    "lower",
    "optimise",
    "parse",
    "passes",
    "plan",
    "prove",
    "read",
    "run",
    "to_text",
    "verify",
]
