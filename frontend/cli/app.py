"""Declares the commands, and turns errors into messages and exit statuses."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter

import memplan
from memplan.cli.options import (
    OUTPUTS,
    SEARCH,
    Memory,
    OutputFile,
    Outputs,
    Reading,
    Replanning,
    Rewriting,
    Search,
    whole,
)
from memplan.cli.status import Exit
from memplan.cli.terminal import complain, showing_notices
from memplan.common.extras import MissingExtra
from memplan.solver.model.errors import Infeasible, InvalidInput, InvalidPlan, Undecided

app = App(
    name="memplan",
    help="Plans memory for ML compilers and embedded runtimes.",
    help_epilogue="Exit status: 0 done, 1 infeasible or an invalid plan, 2 bad input or usage, 3 undecided.",
    help_format="plaintext",
    version=lambda: memplan.__version__,
    suppress_keyboard_interrupt=False,
    default_parameter=Parameter(negative=(), show_default=False),
)

# Each of these stands for a group of which no option is given.
_OUTPUTS, _MEMORY, _SEARCH, _READING, _REWRITING = Outputs(), Memory(), Search(), Reading(), Rewriting()
_REPLANNING = Replanning()


@app.command(sort_key=0)
def plan(
    input: Path,
    /,
    *,
    outputs: Outputs = _OUTPUTS,
    memory: Memory = _MEMORY,
    method: Annotated[str, Parameter(group=SEARCH, metavar="NAME")] = "auto",
    search: Search = _SEARCH,
    reading: Reading = _READING,
    rewriting: Rewriting = _REWRITING,
    replanning: Replanning = _REPLANNING,
) -> Exit:
    """Place the buffers of a problem, program or model in the least memory.

    Args:
        input: A .csv, .json, .ir, .onnx or .tflite file, a model's C array (.cc, .cpp, .c, .h or .hpp),
            or PyTorch's .pickle, .pkl or profiler trace.
        method: auto (the default), cpsat, greedy, or the name of one heuristic, such as first_fit.
    """
    from memplan.cli.plan.command import run_plan
    from memplan.cli.plan.request import Request

    return run_plan(Request(input, outputs, memory, method, search, reading, rewriting, replanning))


@app.command(sort_key=1)
def check(
    problem: Path, plan: Path | None = None, /, *, memory: Memory = _MEMORY, reading: Reading = _READING
) -> Exit:
    """Check a plan, whichever tool made it, against every rule of its problem.

    Args:
        problem: The problem, program or model.
        plan: Its .json or .csv plan. A CSV file with an offset column, or a planned .tflite model, is both.
    """
    from memplan.cli.check import run_check

    return run_check(problem, plan, memory, reading)


@app.command(sort_key=2)
def compare(
    files: list[Path],
    /,
    *,
    output: Annotated[OutputFile, Parameter(alias="-o")] = None,
    plot: OutputFile = None,
    profile: OutputFile = None,
    memory: Memory = _MEMORY,
    method: Annotated[tuple[str, ...], Parameter(group=SEARCH, metavar="NAME", n_tokens=1)] = (),
    seeds: Annotated[int | None, Parameter(group=SEARCH, metavar="N", converter=whole)] = None,
    search: Search = _SEARCH,
    reading: Reading = _READING,
) -> Exit:
    """Run several methods on the same problems, and list size, gap, status and time.

    Args:
        files: The problems, programs or models, or folders of them.
        output: Write the table as .csv.
        plot: Draw the comparison as .png, .svg or .pdf.
        profile: Draw performance profiles as .png, .svg or .pdf.
        method: A name, or your own module:function. Repeat it for each. By default, all but plain CP-SAT.
        seeds: Run each method with this many seeds, from --seed on.
    """
    from memplan.cli.compare import run_compare

    outputs = {"-o": output, "--plot": plot, "--profile": profile}
    return run_compare(files, method, seeds, outputs, memory, search, reading)


@app.command(sort_key=3)
def demo(
    *, plot: Annotated[Path, Parameter(group=OUTPUTS, metavar="FILE")] = Path("memplan-demo.png")
) -> Exit:
    """Plan a bundled example, and draw it beside first-fit's plan.

    Args:
        plot: Where the picture goes, as .png, .svg or .pdf. By default, memplan-demo.png.
    """
    from memplan.cli.demo import run_demo

    return run_demo(plot)


@app.command(sort_key=9)
def warmup() -> Exit:
    """Compile the kernels now, as when building a container, so that no later run has to."""
    from memplan.cli.warmup import run_warmup

    return run_warmup()


def run(arguments: Sequence[str]) -> Exit:
    try:
        with showing_notices():
            status = app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except CycloptsError as error:
        command = " ".join(["memplan", *(error.command_chain or ())])
        return complain(Exit.BAD_INPUT, "Error", f"{error}\nSee `{command} --help`.")
    except (InvalidInput, MissingExtra) as error:
        return complain(Exit.BAD_INPUT, "Error", str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return complain(Exit.BAD_INPUT, "Error", f"{place}{error.strerror or error}.")
    except MemoryError:
        return complain(Exit.BAD_INPUT, "Error", "Out of memory. Split the problem, or use a larger machine.")
    except Infeasible as error:
        return complain(Exit.NO_VALID_PLAN, "Infeasible", str(error))
    except InvalidPlan as error:
        return complain(Exit.NO_VALID_PLAN, "Invalid plan", str(error))
    except Undecided as error:
        return complain(Exit.UNDECIDED, "Undecided", str(error))
    return Exit(status or Exit.DONE)  # `--help` and `--version` return nothing.
