"""This module compiles kernels with numba. They do not check bounds, so Python validates their input.

Compiling takes seconds, and a small problem milliseconds. So a kernel that is not in the cache is interpreted
at first, and compiled only once that has proved too slow. Either way it gives the same result.
"""

import inspect
import logging
import pickle
import threading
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
from memplan.heuristics.interpreter import GaveUpError, Interpreter

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}

_SECONDS_TO_INTERPRET = 0.5
"""Every process may pay this again while the cache is empty, so it is kept near the time to start one."""

_COMPILING = (
    "Compiling memplan's kernels for this machine. That can take half a minute, and later runs reuse them. "
    "`memplan warmup` does it in advance."
)

KERNELS: list[Any] = []
"""These are the kernels of all the modules that have been imported."""


def kernel(function: Function) -> Function:
    """Makes `function` a kernel: it is compiled when needed, is cached on disk, and releases the GIL."""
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
    compiled._compile_for_args = partial(_FIRST_CALLS.find_code, compiled, compiled._compile_for_args)
    KERNELS.append(compiled)
    return cast(Function, compiled)


def inline_kernel(function: Function) -> Function:
    """Makes `function` an inline kernel, which only other kernels may call and which must not allocate.

    It is compiled without reference counting, which would cost each call two atomic operations per
    array passed. That is more than most of these functions spend on their own work.
    """
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False, "forceinline": True}
    return cast(Function, numba.njit(**options)(function))


def stop_interpreting() -> None:
    """Makes every later call of a kernel run compiled code, as timing it or filling the cache requires."""
    _FIRST_CALLS.interpreter.seconds = 0


def cache_folders() -> list[str]:
    """Returns the folders that hold compiled kernels. There are none if nowhere is writable."""
    return sorted({each.stats.cache_path for each in KERNELS} - {None})


class _FirstCalls:
    """This decides what runs when a kernel is called for which the process has no machine code yet."""

    def __init__(self, seconds: float) -> None:
        self.interpreter = Interpreter(seconds)
        self._uncompiled: dict[tuple[Any, Any], None] = {}  # Kernels and signatures, in order of first call.
        self._has_told = False
        self._lock = threading.Lock()

    def find_code(self, dispatcher: Any, load: Callable[..., Any], *arguments: Any) -> Any:
        """Returns the function that numba then calls with `arguments`."""
        signature = tuple(map(dispatcher.typeof_pyval, arguments))
        if (dispatcher, signature) not in self._uncompiled and _is_cached(dispatcher, signature):
            return load(*arguments)
        return partial(self._run, dispatcher, signature)

    def _run(self, dispatcher: Any, signature: Any, *arguments: Any) -> Any:
        with self._lock:
            self._uncompiled[dispatcher, signature] = None
            started = perf_counter()
            try:
                return self.interpreter.run(dispatcher, arguments)
            except GaveUpError:
                self.interpreter.seconds = 0
            finally:
                clock.discount(started)
            if not self._has_told:
                self._has_told = True
                logging.getLogger(__name__).info(_COMPILING)
            waiting, self._uncompiled = self._uncompiled, {}
        # Those that were interpreted so far are compiled too, so that the next process finds them all.
        for other, its_signature in waiting:
            other.compile(its_signature)
        return dispatcher(*arguments)


_FIRST_CALLS = _FirstCalls(_SECONDS_TO_INTERPRET)


def _is_cached(dispatcher: Any, signature: Any) -> bool:
    cache = dispatcher._cache
    if not hasattr(cache, "_cache_file"):
        return False
    return cache._cache_file.load(cache._index_key(signature, dispatcher.targetctx.codegen())) is not None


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
