"""Lists the exit statuses of the command."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    NO_VALID_PLAN = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    CRASHED = 70  # Python's own status for a traceback is 1, which here is a verdict.
    INTERRUPTED = 130  # What shells report for Ctrl-C.
