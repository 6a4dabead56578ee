"""The CP-SAT model, which is the one complete statement of every rule. Importing it loads OR-Tools."""

from importlib import import_module

from memplan.heuristics.clock import uninterruptible

uninterruptible(import_module, "ortools.sat.python.cp_model")
