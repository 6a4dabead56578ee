"""Keeps Python's cycle collector from making linear work slow."""

import gc
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def gc_paused(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Pause the collector during a call that builds millions of objects and keeps nearly all.

    Left on, it rescans them again and again, which doubles the time on a large program.
    """

    @wraps(function)
    def paused(*arguments: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        if not gc.isenabled():
            return function(*arguments, **options)
        gc.disable()
        try:
            return function(*arguments, **options)
        finally:
            gc.enable()

    return paused
