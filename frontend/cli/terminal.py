"""Prints everything that the command shows. Text goes out as `Text`, so a name is never read as markup."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from memplan.cli.status import Exit
from memplan.common.text import printable

if TYPE_CHECKING:
    from memplan.solver.budget import Progress

_VERDICT_STYLES = {"optimal": "bold green", "valid": "bold green", "feasible": "bold yellow"}

stdout_is_output = ContextVar("stdout_is_output", default=False)
"""Whether an output goes to /dev/stdout. The summary then goes to standard error, so as not to spoil it."""


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Carry on unheard when a reader such as `head` leaves. Rich would exit with 1: "infeasible"."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def console(*, stderr: bool = False) -> Console:
    return _Console(stderr=stderr or stdout_is_output.get(), soft_wrap=True, highlight=False)


def plain(text: str, style: str = "") -> Text:
    """Keep line ends, and spell out other control characters and whatever the terminal cannot encode."""
    shown = "\n".join(map(printable, text.split("\n")))
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if not "→".encode(encoding, "ignore"):
        shown = shown.replace("→", "->")
    return Text(shown.encode(encoding, "backslashreplace").decode(encoding), style)


def show(text: str) -> None:
    console().print(plain(text))


def show_summary(title: str, rows: Mapping[str, str]) -> None:
    """Print a title, then labels and values in two columns."""
    out = console()
    out.print(_one_line(title, "bold"))
    labels = [_one_line(label, "cyan") for label in rows]
    width = max(label.cell_len for label in labels)
    for label, (key, value) in zip(labels, rows.items(), strict=True):
        label.align("left", width)
        text = plain(value.replace("\n", "\n" + " " * (width + 4)))
        if key == "Status":
            verdict = value.partition(" ")[0]
            text.stylize(_VERDICT_STYLES.get(verdict, ""), 0, len(verdict))
        out.print(Text.assemble("  ", label, "  ", text))


def showing_progress(note: str = "") -> AbstractContextManager[Callable[[Progress], None] | None]:
    """Show a status line if someone is watching. It yields the `progress` argument for `solve`.

    `note` follows the size of the best plan so far.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        return nullcontext()
    from memplan.cli.progress import status_line

    return status_line(console(stderr=True), note)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console(stderr=True).print(plain(record.getMessage()))


@contextmanager
def showing_notices() -> Iterator[None]:
    """Print what the library logs, such as that it is compiling, whether or not there is a terminal."""
    logger, handler = logging.getLogger("memplan"), _Notices()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def complain(status: Exit, verdict: str, message: str) -> Exit:
    console(stderr=True).print(Text.assemble((f"{verdict}: ", "bold red"), plain(message)))
    return status


def _one_line(text: str, style: str) -> Text:
    return plain(printable(text), style)
