"""This module keeps the clock for time limits, and lets long work be interrupted at safe points."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import TypeVar

Argument = TypeVar("Argument")
Result = TypeVar("Result")

Checkpoint = Callable[[], None]
"""A checkpoint is called between the slices of a long placement, and may raise to abandon it."""

_paused = 0.0
_paused_until = 0.0


def now() -> float:
    """Returns the time in seconds on a clock that stands still while kernels are compiled."""
    return perf_counter() - _paused


def discount(since: float) -> None:
    """Takes the time after `since`, a `perf_counter` value, off the clock. Overlapping waits count once."""
    global _paused, _paused_until
    until = perf_counter()
    _paused, _paused_until = _paused + until - max(since, _paused_until), until


def no_checkpoint() -> None:
    """Does nothing. It is the checkpoint for a placement that must run to its end."""


def uninterruptible(function: Callable[[Argument], Result], argument: Argument) -> Result:
    """Calls `function` on another thread, so that Ctrl-C ends the wait for it but not the call.

    Inside LLVM's callbacks, or while an extension module loads, a `KeyboardInterrupt` turns into
    another error and leaves the library unusable.
    """
    thread = ThreadPoolExecutor(1)
    result = thread.submit(function, argument)
    thread.shutdown(wait=False)
    return result.result()
