import os
import pty
import signal
import subprocess
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest

import memplan as mp
from experiments.generators import perfect_packing
from memplan.cli import main, progress
from memplan.cli.plan import problem as problems
from memplan.cli.plan.request import Outcome
from tests.cli.running import run

pytestmark = pytest.mark.usefixtures("folder")


def read_until(terminal, text):
    shown = b""
    with suppress(OSError):  # Linux's way of saying that the child has closed the terminal.
        while text not in shown and (more := os.read(terminal, 4096)):
            shown += more
    return shown


def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_best_plan():
    mp.write(perfect_packing(600).problem(), "hard.csv")
    terminal, child_end = pty.openpty()
    options = "-o plan.csv --method cpsat --time-limit 120"  # Far beyond what CP-SAT alone can settle.
    command = [sys.executable, "-m", "memplan", "plan", "hard.csv", *options.split()]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=child_end,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as child:
        os.close(child_end)
        assert b"Ctrl-C keeps it" in read_until(terminal, b"Ctrl-C keeps it")
        child.send_signal(signal.SIGINT)
        assert b"Traceback" not in read_until(terminal, b"Traceback")
        assert b"interrupted" in child.stdout.read()
    os.close(terminal)
    assert child.returncode == 130
    assert run("check", "hard.csv", "plan.csv").status == 0


def interrupted_import():
    error = ImportError("initialization failed")
    error.__context__ = KeyboardInterrupt()
    return error


@pytest.mark.parametrize("interruption", [KeyboardInterrupt(), mp.Interrupted(None), interrupted_import()])
def test_ctrl_c_before_any_plan_leaves_the_output_as_it_was(monkeypatch, interruption):
    def interrupted(*_, **__):
        raise interruption

    monkeypatch.setattr(mp, "solve", interrupted)
    Path("plan.json").write_text("old")
    assert run("plan", "a.csv", "-o", "plan.json") == (130, "", "Interrupted.\n")
    assert Path("plan.json").read_text() == "old"


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_kind_that_solves_twice_shares_one_time_limit_and_one_ctrl_c(monkeypatch, interrupt):
    solve, limits = mp.solve, []

    def recorded(problem, **options):
        limits.append(options["time_limit"])
        plan = solve(problem, **options)
        if interrupt and len(limits) == 1:
            raise mp.Interrupted(plan)
        return plan

    def plan_twice(request):
        request.solve(mp.read(request.input))
        return Outcome(request.solve(mp.read(request.input)))

    monkeypatch.setattr(mp, "solve", recorded)
    monkeypatch.setattr(problems, "plan", plan_twice)
    assert run("plan", "a.csv", "--time-limit", "600").status == (130 if interrupt else 0)
    assert limits[0] == 600
    assert limits[1] == 0 if interrupt else 0 < limits[1] < 600


@pytest.mark.parametrize(
    ("command", "note"),
    [
        ("plan a.csv", "; Ctrl-C keeps it"),
        ("plan a.csv --capacity 1KiB", "; Ctrl-C keeps it if it fits"),
        ("compare a.csv --method auto", ""),
    ],
)
def test_progress_promises_only_what_ctrl_c_will_keep(monkeypatch, command, note):
    notes = []
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "status_line", lambda _, shown: notes.append(shown) or nullcontext())
    assert main(command.split()) == 0
    assert notes == [note]
