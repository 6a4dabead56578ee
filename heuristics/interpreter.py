"""This module runs a kernel's own source in Python, which beats compiling it when there is little to do."""

from collections.abc import Callable, Iterator
from time import thread_time
from types import FunctionType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.cpython.unsafe.numbers import trailing_zeros

_MOST_BYTES = 4 << 20
"""Larger arguments are not worth the copy that lets a call be undone."""


class GaveUpError(Exception):
    """The call was not finished, and its arguments are as they were before it."""


class Interpreter:
    """An interpreter runs kernels until they have used `seconds` of CPU time in all. It serves one thread."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._deadline = 0.0
        self._namespaces: dict[int, dict[str, Any]] = {}

    def run(self, kernel: Any, arguments: tuple[Any, ...]) -> Any:
        """Returns what the compiled kernel would, or raises `GaveUpError`."""
        arrays = [array for array in _arrays_in(arguments) if array.flags.writeable]
        if self.seconds <= 0 or sum(array.nbytes for array in arrays) > _MOST_BYTES:
            raise GaveUpError
        copies = [array.copy() for array in arrays]
        self._deadline = thread_time() + self.seconds
        try:
            with np.errstate(all="ignore"):  # Compiled integers also wrap around in silence.
                return _for_python(self._function_of(kernel)(*_for_kernel(arguments)))
        except Exception as error:  # The time is up, or the kernel does what only machine code can.
            for array, copy in zip(arrays, copies, strict=True):
                array[...] = copy
            raise GaveUpError from error
        finally:
            self.seconds = self._deadline - thread_time()

    def _function_of(self, kernel: Any) -> Callable[..., Any]:
        """Returns the kernel's function, in a copy of its module where all kernels are interpreted."""
        source = kernel.py_func
        if (namespace := self._namespaces.get(id(source.__globals__))) is None:
            namespace = self._namespaces[id(source.__globals__)] = dict(source.__globals__)
            for name, value in source.__globals__.items():
                if isinstance(value, Dispatcher):
                    namespace[name] = self._function_of(value)
                elif value is trailing_zeros:  # This is a machine instruction, so it has no source.
                    namespace[name] = lambda bits: np.int64((int(bits) & -int(bits)).bit_length() - 1)
        function = FunctionType(source.__code__, namespace, None, source.__defaults__, source.__closure__)

        def within_the_time(*arguments: Any, **keywords: Any) -> Any:
            if thread_time() > self._deadline:
                raise TimeoutError
            return function(*arguments, **keywords)

        return within_the_time


def _arrays_in(value: Any) -> Iterator[np.ndarray[Any, Any]]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _arrays_in(item)


def _for_kernel(value: Any) -> Any:
    """Makes the fields of records into attributes, as they are in numba."""
    if isinstance(value, tuple):
        return _like(value, map(_for_kernel, value))
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value.view((np.record, value.dtype))
    return value


def _for_python(value: Any) -> Any:
    """Turns NumPy's scalars into Python's, as numba does with a result."""
    if isinstance(value, tuple):
        return _like(value, map(_for_python, value))
    return value.item() if isinstance(value, np.generic) else value


def _like(model: tuple[Any, ...], items: Iterator[Any]) -> Any:
    return getattr(model, "_make", tuple)(items)
