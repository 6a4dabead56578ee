"""Makes the interactive report: one HTML file with its data, its script and BokehJS inside."""

import sys
from dataclasses import dataclass, field
from html import escape
from importlib.resources import files
from os import PathLike
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

import msgspec

from memplan.common.files import write_files
from memplan.common.text import printable
from memplan.reports import subject as subjects
from memplan.reports.page_data import page_data
from memplan.reports.subject import Subject
from memplan.reports.summary import title as counted_title
from memplan.solver.model.errors import Infeasible, InvalidInput, Undecided
from memplan.solver.model.moves import MovePlan
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem
from memplan.traces.replay import Recording

if TYPE_CHECKING:
    from memplan.runtimes.tflite import PlannedModel

MAX_BUFFERS = 1_000_000
"""A browser could not open the report of more buffers than this."""

_SCRIPTS = "format.js", "layout.js", "map.js", "table.js", "main.js"
_NOTEBOOK_HEIGHT = 820


@dataclass(frozen=True)
class Report:
    """A report is a web page that works offline. A notebook displays it, and `save` writes it."""

    html: str = field(repr=False)

    def save(self, path: str | PathLike[str]) -> None:
        write_files({Path(path): self.html})

    def _repr_html_(self) -> str:
        # In a frame of its own, the page and the notebook cannot disturb each other.
        style = f"width: 100%; height: {_NOTEBOOK_HEIGHT}px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(self.html)}"></iframe>'


def report(
    content: "Plan | MovePlan | PlannedModel | Problem | Recording", *, title: str = "Memory plan"
) -> Report:
    """Make the interactive report of a plan, with moves or without, or of a planned TFLite model.

    A problem or a PyTorch recording is solved first. If it does not fit, the report shows why.
    """
    return render(title, _subject_of(content))


def render(name: str, subject: Subject) -> Report:
    for layout in subject.layouts:
        if (count := len(layout.plan.problem)) > MAX_BUFFERS:
            raise InvalidInput(
                f"{count:,} buffers are past a report's limit of {MAX_BUFFERS:,}. Draw the plan with --plot."
            )
    title = name
    if subject.layouts:
        answer = subject.layouts[-1]
        title = counted_title(name, (answer.with_moves or answer.plan).problem)
    page, bokeh = files("memplan.reports") / "page", files("bokeh") / "server" / "static" / "js"
    html = Template((page / "report.html").read_text("utf-8")).substitute(
        title=escape(printable(title)),
        style=(page / "report.css").read_text("utf-8"),
        # Only a `<` can end a script element early, and JSON has one only inside a string.
        data=msgspec.json.encode(page_data(title, subject)).decode().replace("<", r"\u003c"),
        bokeh="\n".join(
            (bokeh / script).read_text("utf-8") for script in ("bokeh.min.js", "bokeh-api.min.js")
        ),
        script="\n".join((page / script).read_text("utf-8") for script in _SCRIPTS),
    )
    return Report(html)


def _subject_of(content: object) -> Subject:
    from memplan.solver.moves.solve import solve_moves
    from memplan.solver.solve import solve

    if isinstance(content, Plan | MovePlan):
        return subjects.of_plan(content)
    if isinstance(content, Recording):
        return subjects.of_recording(content, solve(content.problem))
    if isinstance(content, Problem):
        solver = solve_moves if content.has_moves else solve
        try:
            return subjects.of_plan(solver(content))
        except (Infeasible, Undecided) as error:
            return subjects.of_failure(content, error, solver)
    # The runtime's package needs an extra, so it is only looked at if the caller has loaded it.
    if (tflite := sys.modules.get("memplan.runtimes.tflite")) and isinstance(content, tflite.PlannedModel):
        from memplan.reports.models import of_model

        return of_model(content)
    raise InvalidInput(f"There is no report of a {type(content).__name__}. Give a Plan or a Problem.")
