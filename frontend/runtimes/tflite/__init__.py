"""Plans the arena of TensorFlow Lite Micro models: see docs/tflite.md."""

from memplan.runtimes.tflite.arena.tail import Arena
from memplan.runtimes.tflite.checking import Verification, check_model, predict_arenas, verify_model
from memplan.runtimes.tflite.example import example_model
from memplan.runtimes.tflite.planning import PlannedModel, plan_model, read_problem, stock_head

__all__ = [
    "Arena",
    "PlannedModel",
    "Verification",
    "check_model",
    "example_model",
    "plan_model",
    "predict_arenas",
    "read_problem",
    "stock_head",
    "verify_model",
]
