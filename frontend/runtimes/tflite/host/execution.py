"""Runs models in the real TFLite Micro, in a child process, and compares them."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from memplan.common.extras import needs_extra
from memplan.solver.model.errors import InvalidInput, InvalidPlan

INVOCATIONS = 4  # Several, to carry state from one to the next.
_SECONDS_PER_MODEL = 300


@dataclass(frozen=True, slots=True)
class Run:
    """What TFLite Micro did with one model. Sizes are bytes on this host."""

    failure: str | None = None
    outputs: list[list[bytes]] = field(default_factory=list, repr=False)  # Digests, by invocation and output.
    head: int = 0
    tail: int = 0
    smallest_arena: int = 0

    @property
    def outputs_vary(self) -> bool:
        """If not, equal outputs say little about a plan."""
        return any(outputs != self.outputs[0] for outputs in self.outputs)


def require_runtime() -> None:
    with needs_extra("tflite-micro"):
        if find_spec("tflite_micro") is None:
            raise ModuleNotFoundError(name="tflite_micro")


def run_models(
    models: Sequence[bytes], arena: int, *, invocations: int = INVOCATIONS, find_arena: bool = False
) -> list[Run]:
    """Run each model on the same seeded inputs, in an arena of `arena` bytes."""
    require_runtime()
    settings = {"arena": arena, "invocations": invocations, "find_arena": find_arena}
    jobs = [{"model": model, "seconds": _SECONDS_PER_MODEL, **settings} for model in models]
    command = [sys.executable, "-P", str(Path(__file__).with_name("interpreter_process.py"))]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0) as child:
        try:
            answers, errors = child.communicate(pickle.dumps(jobs))
        finally:
            if child.poll() is None:  # Interrupted: its forks must end with it.
                os.killpg(child.pid, signal.SIGKILL)
    if child.returncode != 0:
        raise ChildProcessError(f"TFLite Micro did not start: {errors.decode(errors='replace')[-500:]}")
    return [Run(**answer) for answer in pickle.loads(answers)]


def require_same_outputs(stock: Run, planned: Run, labels: Sequence[str] = ()) -> None:
    """Raise unless both runs worked and agree. `labels` says what to call each output."""
    if stock.failure:
        raise InvalidInput(
            "the plan cannot be verified, because the tflite-micro package does not run the model even "
            f"without it. Plan without verifying, and test on your device. The runtime said: {stock.failure}"
        )
    if planned.failure:
        raise InvalidPlan(f"The planned model does not run in TFLite Micro: {planned.failure}")
    for invocation, (expected, found) in enumerate(zip(stock.outputs, planned.outputs, strict=True), 1):
        for output, (one, other) in enumerate(zip(expected, found, strict=True)):
            if one != other:
                label = labels[output] if labels else f"output {output}"
                raise InvalidPlan(
                    f"In TFLite Micro, {label} of the planned model differs from the stock model's "
                    f"on invocation {invocation}."
                )
