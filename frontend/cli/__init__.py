"""Runs the `memplan` command.

`app` declares the commands and `options` their options; both load little, so that `--help` is quick.
Each command's work is in the module or folder of its name.
"""

import os
import sys
from collections.abc import Sequence
from contextvars import copy_context

from memplan.cli.status import Exit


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
