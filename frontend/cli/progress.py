"""Shows a line on the terminal that says what a long solve is doing."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event
from rich.console import Console, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from memplan.common.text import format_gap
from memplan.solver.budget import Progress

_QUIET_SECONDS = 0.4  # A quick solve shows nothing.


class _StatusLine(event.Listener):
    """Listens to the solver and to numba. Live's own thread draws it, so the clock runs during a kernel."""

    def __init__(self, note: str) -> None:
        self.note = note
        self.began = time.monotonic()
        self.latest: Progress | None = None
        self.compiling = 0
        self.spinner = Spinner("line")

    def update(self, progress: Progress) -> None:
        self.latest = progress

    def on_start(self, _: event.Event) -> None:
        self.compiling += 1

    def on_end(self, _: event.Event) -> None:
        self.compiling -= 1

    def __rich__(self) -> RenderableType:
        seconds = time.monotonic() - self.began
        if seconds < _QUIET_SECONDS:
            return ""
        self.spinner.update(text=Text(f"{seconds:.0f} s  {self._activity()}"))
        return self.spinner

    def _activity(self) -> str:
        if self.compiling:
            return "compiling for this machine (only on first use)"
        if self.latest is None:
            return "planning"
        stage, peak, bound = self.latest.stage, self.latest.peak, self.latest.lower_bound
        if peak is None:
            return stage
        gap = f" ({format_gap(peak / bound - 1)})" if bound and peak >= bound else ""
        return f"{stage}: best {peak:,} bytes{gap}{self.note}"


@contextmanager
def status_line(console: Console, note: str) -> Iterator[Callable[[Progress], None]]:
    """Show the line while the block runs, and yield the `progress` argument for `solve`."""
    line = _StatusLine(note)
    live = Live(line, console=console, transient=True, refresh_per_second=8, redirect_stdout=False)
    with live, event.install_listener("numba:compile", line):
        yield line.update
