"""Runs `memplan compare`, which tries several methods on the same files."""

from collections.abc import Sequence
from pathlib import Path

import memplan as mp
from memplan.cli.options import Memory, Reading, Search
from memplan.cli.outputs import check_outputs, picture
from memplan.cli.problems import read_adjusted
from memplan.cli.status import Exit
from memplan.cli.terminal import show, showing_progress
from memplan.common.files import write_files
from memplan.comparison import Comparison, compare
from memplan.formats.csv.table import format_table
from memplan.inputs import output_extension


def run_compare(
    paths: Sequence[Path],
    methods: Sequence[str],
    output: Path | None,
    plot: Path | None,
    memory: Memory,
    search: Search,
    reading: Reading,
) -> Exit:
    if output:
        output_extension(output, [".csv"])
    check_outputs({"-o": output, "--plot": plot}, paths)
    names_differ = len({path.name for path in paths}) == len(paths)
    problems = {
        path.name if names_differ else str(path): read_adjusted(path, reading, memory) for path in paths
    }
    with showing_progress() as progress:
        comparison = compare(problems, methods or None, progress=progress, **search.solve_options())
    files: dict[Path, bytes | str] = {}
    if output:
        files[output] = _as_csv(comparison)
    if plot:
        files[plot] = picture(mp.plot_comparison(comparison), plot)
    write_files(files)
    show(str(comparison))
    return Exit.DONE


def _as_csv(comparison: Comparison) -> str:
    cells = comparison.frame.astype(object).where(comparison.frame.notna(), "")
    return format_table(list(cells.columns), [list(map(_as_text, cells[column])) for column in cells])


def _as_text(cell: object) -> str:
    """Spell out the surrogates that Python puts in a file's name where it is not UTF-8."""
    return str(cell).encode(errors="backslashreplace").decode()
