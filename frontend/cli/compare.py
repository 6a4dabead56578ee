"""Runs `memplan compare`, which tries several methods on the same files."""

import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import cast

import memplan as mp
from memplan.cli.options import Memory, Reading, Search
from memplan.cli.outputs import check_outputs, picture
from memplan.cli.problems import read_adjusted
from memplan.cli.status import Exit
from memplan.cli.terminal import complain, show, showing_progress
from memplan.common.files import write_files
from memplan.comparison import Comparison, Method, compare
from memplan.formats.csv.table import format_table
from memplan.inputs import data_extensions, output_extension
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.problem import Problem

_MOST_SEEDS = 10_000


def run_compare(
    paths: Sequence[Path],
    methods: Sequence[str],
    seeds: int | None,
    outputs: Mapping[str, Path | None],
    memory: Memory,
    search: Search,
    reading: Reading,
) -> Exit:
    """Compare the methods, and write the `outputs`, which are by flag."""
    output, plot, profile = outputs["-o"], outputs["--plot"], outputs["--profile"]
    if output:
        output_extension(output, [".csv"])
    if seeds is not None and not 1 <= seeds <= _MOST_SEEDS:
        raise InvalidInput(f"--seeds is {seeds}. Give the number of seeds to try, from 1 to {_MOST_SEEDS:,}.")
    read = dict(_problems_in(paths, partial(read_adjusted, reading=reading, memory=memory)))
    check_outputs(outputs, read)
    names_differ = len({path.name for path in read}) == len(read)
    problems = {path.name if names_differ else str(path): problem for path, problem in read.items()}
    chosen = {name: _imported(name) if ":" in name else name for name in methods}
    options = search.solve_options()
    if seeds:
        options["seeds"] = range(options.pop("seed"), search.seed + seeds)
    with showing_progress() as progress:
        comparison = compare(problems, chosen or None, progress=progress, **options)
    files: dict[Path, bytes | str] = {}
    if output:
        files[output] = _as_csv(comparison)
    if plot:
        files[plot] = picture(mp.plot_comparison(comparison), plot)
    if profile:
        files[profile] = picture(mp.plot_profile(comparison), profile)
    write_files(files)
    show(str(comparison))
    return Exit.DONE


def _problems_in(paths: Sequence[Path], read: Callable[[Path], Problem]) -> Iterator[tuple[Path, Problem]]:
    """Read each file, and each input in each folder. A folder may also hold plans and tables of results."""
    for path in paths:
        if not path.is_dir():
            yield path, read(path)
            continue
        found = 0
        for file in sorted(path.iterdir()):
            if file.suffix.lower() in data_extensions() and not file.name.startswith("."):
                try:
                    yield file, read(file)
                    found += 1
                except InvalidInput as error:
                    named = str(error) if str(file) in str(error) else f"{file}: {error}"
                    complain(Exit.DONE, "Left out", named)
        if not found:
            raise InvalidInput(
                f"{path}: this folder holds no problems. Give one that has them directly in it."
            )


def _imported(name: str) -> Method:
    """Import `module:function` as Python would in the working folder. A file's path will do too."""
    module, _, function = name.rpartition(":")
    folder = Path(module).parent if module.endswith(".py") else Path()
    sys.path.insert(0, str(folder.resolve()))
    try:
        found = pkgutil.resolve_name(f"{Path(module).stem if module.endswith('.py') else module}:{function}")
    except (Exception, SystemExit) as error:  # Importing runs the user's code, which may raise anything.
        raise InvalidInput(
            f"--method {name!r} cannot be imported. {type(error).__name__}: {error}"
        ) from error
    if not callable(found):
        raise InvalidInput(f"--method {name!r} is not a function. Give one from a problem to offsets.")
    return cast(Method, found)


def _as_csv(comparison: Comparison) -> str:
    cells = comparison.frame.astype(object).where(comparison.frame.notna(), "")
    return format_table(list(cells.columns), [list(map(_as_text, cells[column])) for column in cells])


def _as_text(cell: object) -> str:
    """Spell out the surrogates that Python puts in a file's name where it is not UTF-8."""
    return str(cell).encode(errors="backslashreplace").decode()
