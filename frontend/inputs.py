"""Lists the kinds of input in one table, and reads and writes problems and plans by their files' names."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path

from memplan.common.files import first_bytes, is_stream, write_files
from memplan.formats import json as json_format
from memplan.formats import move_plans
from memplan.formats.csv import format as csv_format
from memplan.formats.csv.format import Ends
from memplan.formats.header import C_EXTENSIONS, c_header
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.moves import MovePlan
from memplan.solver.model.plan import Placement, Plan
from memplan.solver.model.problem import Problem


@dataclass(frozen=True)
class Input:
    """A kind of input. Its modules are named here and imported on first use, since some need an extra."""

    name: str
    extensions: tuple[str, ...]
    reader: str  # This module has `read_problem(path, **options)`.
    options: tuple[str, ...] = ()  # These are the keywords of `read` that the reader takes.
    recognises: Callable[[bytes], bool] | None = None  # It tests the first bytes, if an extension is shared.
    is_problem_file: bool = False  # If so, its pins are the user's. Any other input's pins are our own.
    may_hold_plan: bool = False  # If so, `memplan check` needs no second file.
    adapter: str = "problem"  # This module of `cli/plan` runs the command on it.
    adapter_options: tuple[str, ...] = ()  # These are the further options that the adapter takes.
    outputs: tuple[str, ...] = ()  # These are the extensions of `-o` that the adapter writes itself.


# The last row with an extension takes the files that no earlier row recognises.
INPUTS = (
    Input(
        "CSV",
        (".csv",),
        "memplan.formats.csv.format",
        options=("ends",),
        is_problem_file=True,
        may_hold_plan=True,
    ),
    Input(
        "profiler trace",
        (".json",),
        "memplan.traces.profiler",
        recognises=lambda start: bool(
            re.search(rb'"(schemaVersion|deviceProperties|traceEvents)"\s*:', start)
        ),
        adapter="trace",
    ),
    Input("memory snapshot", (".pickle", ".pkl"), "memplan.traces.snapshot", adapter="trace"),
    Input("JSON", (".json",), "memplan.formats.json", is_problem_file=True),
    Input(
        "IR",
        (".ir",),
        "memplan.ir.text.reader",
        options=("alignment", "io_in_workspace"),
        adapter="program",
        adapter_options=("emit", "no_reorder"),
    ),
    Input(
        "ONNX",
        (".onnx",),
        "memplan.runtimes.onnx",
        options=("alignment", "dims", "kernels", "keep", "tie", "external", "no_fold"),
        adapter="onnx",
        adapter_options=("emit", "no_reorder"),
    ),
    Input(
        "TFLite",
        (".tflite", *C_EXTENSIONS),
        "memplan.runtimes.tflite",
        options=("device", "kernels", "keep", "tie"),
        may_hold_plan=True,
        adapter="tflite",
        adapter_options=("no_reorder", "reuse_io", "verify", "slowdown", "trade_off"),
        outputs=(".tflite", ".cc", ".cpp"),
    ),
)
PLAN_FORMATS = {".json": json_format.format_plan, ".csv": csv_format.format_plan}
_PROBLEM_FORMATS = {".json": json_format.format_problem, ".csv": csv_format.format_problem}


def input_extensions() -> list[str]:
    return list(dict.fromkeys(suffix for kind in INPUTS for suffix in kind.extensions))


def data_extensions() -> list[str]:
    """Return the extensions that always mean an input. A C file only sometimes holds a model."""
    return [suffix for suffix in input_extensions() if suffix not in C_EXTENSIONS]


def identify(path: Path) -> Input:
    """Find the kind of input that `path` is, by its extension and, if several share that, its first bytes."""
    suffix = extension(path, input_extensions())
    *special, usual = [kind for kind in INPUTS if suffix in kind.extensions]
    return next((kind for kind in special if kind.recognises and kind.recognises(first_bytes(path))), usual)


def read(
    path: str | PathLike[str],
    *,
    ends: Ends | None = None,
    dims: Mapping[str, int | range] | None = None,
    device: str | None = None,
    kernels: str | Path | None = None,
    keep: Iterable[str] | None = None,
    tie: Mapping[str, str] | None = None,
    external: Iterable[str] | None = None,
    no_fold: bool = False,
    alignment: int | None = None,
    io_in_workspace: bool = False,
) -> Problem:
    """Read a problem from a `.csv`, `.json`, `.ir`, `.onnx` or `.tflite` file, taking a program as given.

    A PyTorch memory snapshot (`.pickle`) or profiler trace (`.json`) is read as its allocations.
    A C or C++ file is read as the TFLite model in its array.

    `ends` says whether a CSV file's ends are inclusive, `dims` fixes an ONNX model's symbolic
    dimensions, and `device` and `kernels` say what will run a TFLite model. `alignment` is that of the
    tensors of a program or ONNX model. `io_in_workspace` lets a program's inputs and outputs share memory.
    `keep` names tensors of a model that stay intact, and `tie` gives the input that an output lies on.
    For ONNX, `dims` may hold ranges, `kernels` is "any" or "in-place", `external` names tensors in the
    caller's memory, and `no_fold` plans the results of constant nodes as activations.
    """
    path = Path(path)
    kind = identify(path)
    options: dict[str, object] = {"ends": ends, "dims": dims, "kernels": kernels, "alignment": alignment}
    options |= {"device": device, "keep": keep, "tie": tie, "io_in_workspace": io_in_workspace or None}
    options |= {"external": external, "no_fold": no_fold or None}
    given = {key: value for key, value in options.items() if value is not None}
    for key in sorted(given.keys() - kind.options):
        raise InvalidInput(f"{path}: `{key}` does not apply to a {path.suffix} file. Leave it out.")
    problem: Problem = import_module(kind.reader).read_problem(path, **given)
    return problem


def read_plan(
    path: str | PathLike[str], problem: Problem | None = None, *, ends: Ends | None = None
) -> Plan | MovePlan:
    """Read a `.json` or `.csv` plan for `problem`. It is not yet verified: pass it to `verify`.

    A CSV file with an `offset` column needs no `problem`: its rows are one, read with `ends`.
    Raises `InvalidPlan` if the file does not place exactly the problem's buffers.
    """
    path = Path(path)
    if not isinstance(problem, Problem | None):
        raise InvalidInput(
            f"read_plan takes a Problem, not a {type(problem).__name__}. To load one, use read."
        )
    if problem is not None and ends is not None:
        raise InvalidInput(f"{path}: `ends` applies to reading the problem, not its plan. Pass it to `read`.")
    if problem is not None and problem.has_moves:
        extension(path, [".json"])
        return move_plans.read_plan(path, problem)
    if extension(path, PLAN_FORMATS) == ".csv":
        return csv_format.read_plan(path, problem, ends=ends)
    if problem is None:
        raise InvalidInput(f"{path}: a JSON file is a problem or a plan, never both. Give the two together.")
    return json_format.read_plan(path, problem)


def read_placements(path: str | PathLike[str]) -> dict[str, Placement]:
    """Read a `.json` or `.csv` plan without its problem, as `previous` for solving a changed one."""
    if extension(Path(path), PLAN_FORMATS) == ".csv":
        return csv_format.read_placements(Path(path))
    return json_format.read_placements(Path(path))


def write(content: Problem | Plan | MovePlan, path: str | PathLike[str]) -> None:
    """Write a problem or a plan as `.json` or `.csv`, or a plan as a C header, `.h`.

    The file is replaced in one step, so a failure leaves it as it was. A pipe, a device or a
    descriptor such as /dev/stdout is written to instead, as JSON if its name has no extension.
    """
    if not isinstance(content, Problem | Plan | MovePlan):
        raise InvalidInput(
            f"Cannot write a {type(content).__name__}. Give a Problem or a Plan, then the path."
        )
    path = Path(path)
    if isinstance(content, Problem):
        text = _PROBLEM_FORMATS[output_extension(path, _PROBLEM_FORMATS)](content)
    elif output_extension(path, [*PLAN_FORMATS, ".h"]) == ".h":
        text = c_header(content, prefix=path.stem)
    else:
        text = format_plan(content, path)
    write_files({path: text})


def format_plan(plan: Plan | MovePlan, path: Path) -> str:
    """Return the plan as text, in the format that the file's name asks for."""
    if isinstance(plan, MovePlan):
        output_extension(path, [".json"])
        return move_plans.format_plan(plan)
    return PLAN_FORMATS[output_extension(path, PLAN_FORMATS)](plan)


def output_extension(path: Path, known: Collection[str]) -> str:
    """Pick the format to write. A stream with no extension, such as /dev/stdout, gets the first known one."""
    return next(iter(known)) if not path.suffix and is_stream(path) else extension(path, known)


def extension(path: Path, known: Collection[str]) -> str:
    """Return the extension of `path` in lower case, which must be one of `known`."""
    if path.suffix.lower() not in known:
        raise InvalidInput(f"{path}: the extension picks the format. Use one of {', '.join(known)}.")
    return path.suffix.lower()
