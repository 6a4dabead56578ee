"""Tables of text in CSV files, as people save them and as spreadsheets may safely open them."""

import csv
import io
import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path

from memplan.common.files import read_text
from memplan.solver.model.buffers import MAX_BUFFERS
from memplan.solver.model.errors import InvalidInput

MAX_COLUMNS = 1_000
MAX_LINE_LENGTH = 1_000_000
MAX_LINES_ABOVE_HEADER = 100

_DELIMITERS = ",;\t|"
_BLANKS = " \t\N{NO-BREAK SPACE}"
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")
_NUMBER_LIKE = re.compile(r"\s*[+-]?\d[\w.]*\s*")
_QUOTED = re.compile(r'"([^"]*+(?:""[^"]*+)*+)"')
# What a spreadsheet would run. Text that already has apostrophes before that gets one more.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


@dataclass(frozen=True)
class Table:
    """The rows of a CSV file, kept as columns: a million rows are then a few lists, not a million."""

    path: Path
    header: Sequence[str]
    columns: Sequence[Sequence[str]]
    header_line: int
    lines: Sequence[int]  # by row: the line it ends on

    def error(self, message: str, row: int | None = None) -> InvalidInput:
        """Bad input in that row, or else in the header."""
        line = self.header_line if row is None else self.lines[row]
        return InvalidInput(f"{self.path}, line {line}: {message}", buffer=row)


def read_table(path: Path, count_known: Callable[[Sequence[str]], int]) -> Table:
    """Read the table under the line in which `count_known` recognises the most column names."""
    text = read_text(path, newline="")
    _check_limits(path, text)
    file = io.StringIO(text, newline="")
    header_line, delimiter, header = _find_header(path, file, count_known)
    cells, lines, width = _read_cells(path, file, delimiter, header_line, len(header))
    header = [*header, *[""] * (width - len(header))]
    columns = [cells[index::width] if index < width else [""] * len(lines) for index in range(len(header))]
    quoted = set(_QUOTED.findall(text))
    used = [
        [name, *column]
        for name, column in zip(header, columns, strict=True)
        if name.strip() or any(map(str.strip, column))
    ]
    for column in used:
        if _holds_any(column, "'" + _BLANKS):
            column[:] = (_plain_text(cell, quoted) for cell in column)
    return Table(path, [column.pop(0) for column in used], used, header_line, lines)


def format_table(header: Sequence[str], columns: Sequence[Sequence[str]]) -> str:
    """Comma-separated text that `read_table` reads back unchanged."""
    cells = [[name, *column] for name, column in zip(header, columns, strict=True)]
    fragile = False
    for column in cells:
        if _holds_any(column, "=+-@\r" + _BLANKS):
            column[:] = map(_inert_text, column)
            # Left to itself, the writer quotes neither padding nor a carriage return.
            fragile |= any("\r" in cell or cell != cell.strip(_BLANKS) for cell in column)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL if fragile else csv.QUOTE_MINIMAL)
    writer.writerows(zip(*cells, strict=True))
    return text.getvalue()


def _check_limits(path: Path, text: str) -> None:
    """Parsing takes many times the text's memory, so these look at the text alone."""
    if max(text.count("\n"), text.count("\r")) > MAX_BUFFERS + MAX_LINES_ABOVE_HEADER:
        raise InvalidInput(f"{path}: the file is past the limit of {MAX_BUFFERS:,} rows. Split the problem.")
    for stop in range(MAX_LINE_LENGTH, len(text), MAX_LINE_LENGTH):
        if all(text.find(end, stop - MAX_LINE_LENGTH, stop + 1) < 0 for end in "\n\r"):
            line = text.count("\n", 0, stop) + 1
            raise InvalidInput(
                f"{path}, line {line}: past the limit of {MAX_LINE_LENGTH:,} characters. Shorten it."
            )


def _find_header(
    path: Path, file: io.StringIO, count_known: Callable[[Sequence[str]], int]
) -> tuple[int, str, list[str]]:
    """The header's line number, delimiter and cells. Leaves `file` at the line after it."""
    lines = list(islice(file, MAX_LINES_ABOVE_HEADER + 1))
    # Between equals, the first wins, but a remark that lists the columns yields to the header itself.
    (most, _), index, delimiter = max(
        (
            ((count_known(_split(line, separator)[:MAX_COLUMNS]), not line.startswith("#")), index, separator)
            for index, line in enumerate(lines or [""])
            for separator in _DELIMITERS
        ),
        key=itemgetter(0),
    )
    if most < 2:
        raise InvalidInput(
            f"{path}, line 1: found no header. Start the file with the line id,lower,upper,size."
        )
    if lines[index].count(delimiter) >= MAX_COLUMNS:
        raise InvalidInput(f"{path}, line {index + 1}: past the limit of {MAX_COLUMNS:,} columns. Drop some.")
    for number, line in enumerate(lines[:index], 1):
        if not line.startswith("#") and _count_numbers(_split(line, delimiter)) >= 3:
            raise InvalidInput(
                f"{path}, line {number}: this looks like a buffer, but the header is on line {index + 1}. "
                "Move the header above it."
            )
    file.seek(sum(map(len, lines[: index + 1])))
    return index + 1, delimiter, _split(lines[index], delimiter)


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(_NUMBER_LIKE.fullmatch(cell)) for cell in cells)


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])


def _read_cells(
    path: Path, file: io.StringIO, delimiter: str, header_line: int, header_width: int
) -> tuple[list[str], list[int], int]:
    """All cells in reading order, each row's line, and the number of cells in a row.

    Rows may all lack the header's last cells, or all have blank ones beyond them. They may not differ
    from each other: a row that is wider than the rest may hold `4,096`, which would shift its cells.
    """
    cells: list[str] = []
    lines: list[int] = []
    width = header_width
    for line, row in _rows(path, file, delimiter, header_line):
        if not lines:
            width = len(row)
        if len(row) != width or width > MAX_COLUMNS or (width > header_width and any(row[header_width:])):
            if width < header_width == len(row):
                line, row = lines[0], cells[:width]
            expected = header_width if len(row) != header_width else width
            remedy = (
                "Write numbers without separators (4096, not 4,096), and quote text that has one."
                if len(row) > expected
                else "Give every row a cell for each column, blank or not."
            )
            raise InvalidInput(f"{path}, line {line}: expected {expected} cells, found {len(row)}. {remedy}")
        cells += row
        lines.append(line)
    return cells, lines, width


def _rows(path: Path, file: io.StringIO, delimiter: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    """The rows that are neither empty nor a `#` remark, each with its line.

    A row with a number in it is no remark: `#12` may be a name, and a dropped buffer corrupts memory.
    """
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    done = 0
    try:
        for row in reader:
            done = reader.line_num
            if any(map(str.strip, row)) and (not row[0].startswith("#") or _count_numbers(row)):
                yield header_line + done, row
    except csv.Error as error:
        raise InvalidInput(
            f"{path}, line {header_line + done + 1}: this is not valid CSV ({error}). Check its quotes."
        ) from error


def _holds_any(cells: Sequence[str], characters: str) -> bool:
    """Spares nearly every column the work of looking at each cell."""
    joined = "".join(cells)
    return any(character in joined for character in characters)


def _plain_text(cell: str, quoted: Container[str]) -> str:
    """Drop padding, unless it stood within quotes, and the apostrophe that guards a formula."""
    trimmed = cell.strip(_BLANKS)
    if trimmed != cell and cell.replace('"', '""') not in quoted:
        cell = trimmed
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _inert_text(cell: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
