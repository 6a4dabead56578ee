"""Plans the arena of TensorFlow Lite Micro models: see docs/tflite.md."""

from memplan.runtimes.tflite.arena.tail import Arena
from memplan.runtimes.tflite.checking import Verification, check_model, predict_arenas, verify_model
from memplan.runtimes.tflite.example import example_model
from memplan.runtimes.tflite.firmware.files import write_firmware
from memplan.runtimes.tflite.planning import PlannedModel, plan_model, read_problem, stock_head
from memplan.runtimes.tflite.trade_off import TradeOff, trade_off

__all__ = [
    "Arena",
    "PlannedModel",
    "TradeOff",
    "Verification",
    "check_model",
    "example_model",
    "plan_model",
    "predict_arenas",
    "read_problem",
    "stock_head",
    "trade_off",
    "verify_model",
    "write_firmware",
]
