"""States every rule for CP-SAT, the constraint solver of OR-Tools, which importing this package loads."""

from importlib import import_module

from memplan.heuristics.clock import uninterruptible

uninterruptible(import_module, "ortools.sat.python.cp_model")
