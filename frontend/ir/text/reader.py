"""Reads a program from text or a file, in our own form or as Glow dumps it."""

import dataclasses
import re
from functools import cache
from os import PathLike
from pathlib import Path

from memplan.common.files import in_file, read_text
from memplan.ir.collector import gc_paused
from memplan.ir.limits import MAX_FILE_BYTES
from memplan.ir.lowering import lower
from memplan.ir.program import Program
from memplan.ir.text.glow import GlowReader
from memplan.ir.text.native import NativeReader
from memplan.ir.text.parsing import Reader
from memplan.solver.model.problem import Problem

_GLOW_MARK = re.compile(r"^[^\S\n]*(declare\s*\{\s*[%;}]|%\S+ = WeightVar|[0-9]+ %\S+ = )", re.MULTILINE)


@gc_paused()
def parse(text: str, source: str = "text") -> Program:
    """The verified program in `text`. An error starts with `source` and the line."""
    return _reader(is_glow=bool(_GLOW_MARK.search(text))).read(text, source)


@cache
def _reader(*, is_glow: bool) -> Reader:
    return GlowReader() if is_glow else NativeReader()


def read(path: str | PathLike[str], *, alignment: int | None = None) -> Program:
    """The program in a file, with `alignment`, if given, in place of its own."""
    program = parse(read_text(Path(path), limit=MAX_FILE_BYTES), str(path))
    return program if alignment is None else dataclasses.replace(program, alignment=alignment)


def read_problem(path: Path, *, io_in_workspace: bool = False, alignment: int | None = None) -> Problem:
    """The problem of placing the program as given."""
    program = read(path, alignment=alignment)
    with in_file(path):
        return lower(program, io_in_workspace=io_in_workspace)
