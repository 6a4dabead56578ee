"""The `memplan` command.

`app` declares the commands and `options` their options; both load little, so that `--help` is quick.
`planning` runs `memplan plan`, and hands each kind of input to its own module: `problems`, `ir`, `onnx` or
`tflite`. Such a module turns a `Request` into an `Outcome`, and neither prints nor writes anything itself.
"""

import os
import sys
from collections.abc import Sequence
from contextvars import copy_context
from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    NO_VALID_PLAN = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    CRASHED = 70  # Python's own status for a traceback is 1, which here is a verdict.
    INTERRUPTED = 130  # What shells report for Ctrl-C.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Without `arguments`, it has the process to itself."""
    if arguments is not None:
        return int(_run(arguments))
    try:
        status = _run(sys.argv[1:])
    except Exception:
        sys.excepthook(*sys.exc_info())
        print("This is a bug in memplan. Please report it, with the input.", file=sys.stderr)
        return int(Exit.CRASHED)
    if status == Exit.INTERRUPTED:
        # A normal exit would wait for any thread that is still compiling a kernel.
        print(end="", flush=True)
        os._exit(status)
    return int(status)


def _run(arguments: Sequence[str]) -> Exit:
    try:
        from memplan.cli.app import run  # Ctrl-C may come while this loads.

        return copy_context().run(run, arguments)  # What one command sets does not reach the next.
    except (KeyboardInterrupt, ImportError) as error:
        # An extension module that is interrupted while it loads reports that as an ImportError.
        if isinstance(error, ImportError) and not isinstance(error.__context__, KeyboardInterrupt):
            raise
        print("Interrupted.", file=sys.stderr)
        return Exit.INTERRUPTED
