"""The clock that time limits run on. It stands still while kernels are compiled."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import TypeVar

Checkpoint = Callable[[], None]
"""Called between slices of a long placement. It may raise to abandon it."""

_paused = 0.0
_paused_until = 0.0


def now() -> float:
    return perf_counter() - _paused


def discount(since: float) -> None:
    """Take out the time from the `perf_counter` value `since`, once, however many threads waited."""
    global _paused, _paused_until
    until = perf_counter()
    _paused, _paused_until = _paused + until - max(since, _paused_until), until


def no_checkpoint() -> None:
    """The checkpoint of a placement that must finish."""


Argument = TypeVar("Argument")

Result = TypeVar("Result")


def uninterruptible(function: Callable[[Argument], Result], argument: Argument) -> Result:
    """Call `function` on another thread. Ctrl-C ends the wait for it, but not the call.

    Inside LLVM's callbacks, or while an extension module loads, a `KeyboardInterrupt` turns into
    another error and leaves the library unusable.
    """
    thread = ThreadPoolExecutor(1)
    result = thread.submit(function, argument)
    thread.shutdown(wait=False)
    return result.result()
