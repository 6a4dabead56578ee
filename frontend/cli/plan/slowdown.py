"""Handles the options of `memplan plan` that trade a TensorFlow Lite model's time for memory."""

from pathlib import Path

import memplan as mp
from memplan.cli.outputs import picture
from memplan.cli.plan.request import Request
from memplan.runtimes import tflite
from memplan.runtimes.tflite.trade_off import USUAL_LIMIT, trade_off_of
from memplan.solver.model.errors import InvalidInput


def check_slowdown(request: Request, *, writes_model: bool) -> None:
    """Refuse an output whose offsets would be for a rewritten model that the user does not receive."""
    outputs = request.outputs
    if request.rewriting.allowed_slowdown and not writes_model and (outputs.output or outputs.header):
        raise InvalidInput(
            "--slowdown rewrites the model, so the model must be written with its plan. "
            "Give -o FILE.tflite or -o FILE.cc, or drop --slowdown."
        )
    if outputs.trade_off and outputs.output and not writes_model:
        raise InvalidInput("--trade-off does not go with a plan file. Give -o FILE.tflite, or leave -o out.")


def chart_file(request: Request, plain: tflite.PlannedModel, capacity: int | None) -> dict[Path, bytes | str]:
    """Return the file of `--trade-off`, given the model as it is planned without a slowdown."""
    assert request.outputs.trade_off is not None
    found = trade_off_of(plain, request.rewriting.allowed_slowdown or USUAL_LIMIT)
    figure = mp.plot_trade_off(found, capacity=capacity)
    return {request.outputs.trade_off: picture(figure, request.outputs.trade_off)}
