"""Runs models in the `tflite_micro` wheel. This is a script: `execution` starts it as a child process.

It reads a pickled list of jobs on standard input and writes one pickled answer for each. A bad model or
a small arena can crash the runtime, so every attempt runs in a fork of its own. It imports nothing from
memplan, which keeps LiteRT's native library out of the process.
"""

import hashlib
import os
import pickle
import re
import signal
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tflite_micro import runtime


def isolated(task: Callable[[], Any], seconds: int) -> tuple[Any, str]:
    """Return what `task` returns, or None if it fails, and all that the runtime printed."""
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as log:
        child = os.fork()
        if child == 0:
            try:
                os.dup2(log.fileno(), sys.stdout.fileno())
                os.dup2(log.fileno(), sys.stderr.fileno())
                signal.alarm(seconds)
                pickle.dump(task(), answer)
                answer.flush()
                os._exit(0)
            except Exception as error:
                print(error, file=sys.stderr, flush=True)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        answer.seek(0)
        log.seek(0)
        printed = log.read().decode(errors="replace")
        if status == -signal.SIGALRM:
            printed += f"It did not finish in {seconds} s."
        elif status < 0:
            printed += f"It crashed: {signal.strsignal(-status)}."
        return (pickle.load(answer) if status == 0 else None), printed


def random_input(details: dict[str, Any], random: np.random.Generator) -> NDArray[Any]:
    """Noise of a random level and spread: classifiers give one answer to all noise of full range."""
    shape, dtype = tuple(details["shape"]), np.dtype(details["dtype"])
    level, spread = random.uniform(-0.5, 0.5), random.uniform(0.1, 1)
    noise = np.clip(level + spread * random.uniform(-1, 1, shape), -1, 1)
    if dtype.kind == "b":
        return np.asarray(noise > 0)
    if dtype.kind not in "iu":
        return np.asarray(2 * noise, dtype)
    # Wide integers are mostly counts and indices, so they stay small.
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize <= 2 else (0, 8)
    return np.asarray(low + (noise + 1) / 2 * (high - low), dtype)


def invoke(model: bytes, arena: int, invocations: int) -> list[list[bytes]]:
    """Return digests of each invocation's outputs. The inputs are seeded, so all models get the same."""
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=arena)
    interpreter.print_allocations()
    graph = runtime.schema_fb.Model.GetRootAs(model, 0).Subgraphs(0)
    random, outputs = np.random.default_rng(0), []
    for _ in range(invocations):
        for index in range(graph.InputsLength()):
            interpreter.set_input(random_input(interpreter.get_input_details(index), random), index)
        interpreter.invoke()
        values = (interpreter.get_output(index).tobytes() for index in range(graph.OutputsLength()))
        outputs.append([hashlib.sha256(value).digest() for value in values])
    return outputs


def smallest_arena(model: bytes, at_least: int, at_most: int, seconds: int) -> int:
    """Gallop up from `at_least`, which is usually the answer, then bisect."""

    def loads(arena: int) -> bool:
        return isolated(lambda: invoke(model, arena, 0), seconds)[0] is not None

    fails, stride = at_least - 1, 1
    while fails + stride < at_most and not loads(fails + stride):
        fails, stride = fails + stride, stride * 16
    works = min(fails + stride, at_most)
    while works - fails > 1:
        middle = (fails + works) // 2
        fails, works = (fails, middle) if loads(middle) else (middle, works)
    return works


def run(model: bytes, arena: int, invocations: int, find_arena: bool, seconds: int) -> dict[str, Any]:
    outputs, printed = isolated(lambda: invoke(model, arena, invocations), seconds)
    if outputs is None:
        lines = [line for line in printed.splitlines() if "[RecordingMicroAllocator]" not in line]
        return {"failure": " ".join(filter(None, lines))[-500:] or "It gave no reason."}
    used = {part: int(size) for part, size in re.findall(r"Arena allocation (head|tail) (\d+)", printed)}
    if find_arena:
        used["smallest_arena"] = smallest_arena(model, used["head"] + used["tail"], arena, seconds)
    return {"outputs": outputs, **used}


if __name__ == "__main__":
    pickle.dump([run(**job) for job in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
