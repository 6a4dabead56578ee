"""Adapts `memplan plan` to a memory snapshot or a profiler trace of PyTorch."""

from functools import partial

from memplan.cli.plan.request import Outcome, Request
from memplan.reports.subject import of_recording
from memplan.traces import read_recording


def plan(request: Request) -> Outcome:
    recording = read_recording(request.input)
    solved = request.solve(recording.problem)
    return Outcome(solved, recording.rows(solved), subject=partial(of_recording, recording, solved))
