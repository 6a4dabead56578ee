import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.running import run

pytestmark = pytest.mark.usefixtures("folder")


def run_python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)


def test_the_demo_compiles_nothing_and_gives_the_plan_of_a_later_run():
    first = run_python("-m", "memplan", "demo", NUMBA_CACHE_DIR="cache")
    assert (first.stderr, list(Path("cache").rglob("*.nbc"))) == ("", [])
    assert run("warmup").status == 0
    assert run("demo").out == first.stdout


def test_compiling_is_announced_once_without_a_terminal():
    assert run("plan", "a.csv", "-o", "plan.csv").status == 0
    code = (
        "from memplan.cli import main; from memplan.heuristics.jit import stop_interpreting; "
        "stop_interpreting(); main(['check', 'plan.csv'])"
    )
    notices = [run_python("-c", code, NUMBA_CACHE_DIR="cache").stderr.count("Compiling") for _ in range(2)]
    assert notices == [1, 0]


def test_warmup_reaches_every_kernel():
    """If this fails, give `run_warmup` a problem that needs the new kernel."""
    root = Path(__file__).resolve().parents[2]
    sources = [
        path for folder in ("heuristics", "solver", "frontend") for path in (root / folder).rglob("*.py")
    ]
    code = (
        "from memplan.cli import main; from memplan.heuristics.jit import KERNELS; "
        "main(['warmup']); print(sum(bool(kernel.signatures) for kernel in KERNELS))"
    )
    compiled = int(run_python("-c", code).stdout.split()[-1])
    assert compiled == sum(path.read_text().count("\n@kernel\n") for path in sources)
