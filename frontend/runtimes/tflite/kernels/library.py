"""Describes a kernel library in Python, where the rules of a JSON profile cannot."""

from dataclasses import dataclass

from memplan.runtimes.tflite.file.model import Operator, Tensor
from memplan.runtimes.tflite.kernels.persistent import WORD, Persistent, reference_persistent


@dataclass(frozen=True, kw_only=True)
class Library:
    """TFLite Micro's reference kernels on a 32-bit processor. A subclass says where another library differs.

    A method may fail on an operator whose operands make no sense. `Profile` deals with that.
    """

    name: str = "reference"
    description: str = ""
    """The summary prints this, to say which kernels a plan is right for."""
    rules: str = "reference"
    """The views, in-place operators and overlaps of this built-in profile hold, as far as `lead` allows."""
    arm_compiler: bool = False
    """This is true if Arm Compiler 6 builds the library, and not GCC."""

    def scratch(self, operator: Operator) -> list[int] | None:
        """Return the size of each scratch buffer asked for, or None to go by the profile's rules."""
        return [WORD * len(operator.inputs)] if operator.kind == "ADD_N" else None

    def lead(self, operator: Operator, source: Tensor, output: Tensor, reference: int) -> int | None:
        """Return the lead that the kernel needs where the reference kernel needs `reference`.

        None means that the output may not run into the input at all.
        """
        return reference

    def persistent(self, operator: Operator) -> Persistent | None:
        """Return what the kernel keeps in the tail, or None if that is not known."""
        return reference_persistent(operator)

    def fault(self, operator: Operator) -> str | None:
        """Say what the kernel gets wrong on this operator, with or without a plan."""
        return None
