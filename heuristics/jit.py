"""This module compiles kernels with numba. They do not check bounds, so Python validates their input."""

import inspect
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar, cast

import numba
from numba.core import serialize
from numba.core.dispatcher import Dispatcher

from memplan.heuristics import clock
from memplan.heuristics.clock import uninterruptible

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Makes `function` a kernel: it is compiled on first use, is cached on disk, and releases the GIL."""
    # numba's cache watches only the function's own file. A checksum in the function's name makes it
    # also notice a change to a callee, or to this file, which sets the options and an entry's format.
    sources = b"".join(Path(file).read_bytes() for file in sorted(_files_called(function, {__file__})))
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    try:
        compiled: Any = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
        compiled._cache._cache_file = _CheckedCacheFile(compiled._cache._cache_file)
    except RuntimeError:  # Nowhere is writable, so every process compiles for itself.
        compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled.compile = partial(_compile_off_the_clock, compiled, compiled.compile)
    return cast(Function, compiled)


def inline_kernel(function: Function) -> Function:
    """Makes `function` an inline kernel, which only other kernels may call and which must not allocate.

    It is compiled without reference counting, which would cost each call two atomic operations per
    array passed. That is more than most of these functions spend on their own work.
    """
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False, "forceinline": True}
    return cast(Function, numba.njit(**options)(function))


class _CheckedCacheFile:
    """This wraps numba's cache files for one kernel, so that a damaged entry is compiled again.

    Each entry has a checksum, because damaged machine code may load well and then crash or answer wrongly.
    """

    def __init__(self, files: Any) -> None:
        self._files = files

    def load(self, key: object) -> Any:
        with suppress(Exception):  # Unpickling damaged bytes can raise nearly anything.
            if (entry := self._files.load(key)) is None:
                return None
            checksum, content = entry
            if zlib.crc32(content) == checksum:
                saved_key, compiled = pickle.loads(content)
                if saved_key == key:  # A damaged index may point to another signature's file.
                    return compiled
        self.flush()  # Saving reads the index, so it has to be sound again by then.
        return None

    def save(self, key: object, compiled: object) -> None:
        content = cast(Any, serialize).dumps((key, compiled))
        with suppress(Exception):  # A full disk, or an index past repair, only costs the next run time.
            self._files.save(key, (zlib.crc32(content), content))

    def flush(self) -> None:
        with suppress(OSError):
            self._files.flush()


def _files_called(function: Callable[..., Any], files: set[str]) -> set[str]:
    """Adds to `files` those of every kernel that the function's module can call, directly or not."""
    for value in list(function.__globals__.values()):
        if isinstance(value, Dispatcher) and (file := inspect.getfile(value.py_func)) not in files:
            files.add(file)
            _files_called(value.py_func, files)
    return files


def _compile_off_the_clock(dispatcher: Any, compile_for: Callable[[Any], Any], signature: Any) -> Any:
    started = perf_counter()
    entry_point = uninterruptible(compile_for, signature)
    if dispatcher.stats.cache_misses:
        clock.discount(started)
    return entry_point
