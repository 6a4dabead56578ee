"""What the two dialects share: running a grammar, and tying each fault to its line."""

from __future__ import annotations

from threading import Lock
from typing import Any, TypeVar

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken

from memplan.ir.errors import InvalidProgram
from memplan.ir.program import Program
from memplan.ir.verifier import verify
from memplan.solver.model.errors import InvalidInput

_Part = TypeVar("_Part")
_SHOWN = 40  # Characters of the offending text.


class LineError(Exception):
    def __init__(self, token: Token, message: str) -> None:
        super().__init__(message)
        self.line = token.line


class Reader(Transformer[Token, Program]):
    """A dialect: lark calls the method named for each rule as soon as it has read one."""

    grammar: str
    hint: str

    def __init__(self) -> None:
        super().__init__(visit_tokens=False)
        self._parser = Lark.open_from_package(__package__, self.grammar, parser="lalr", transformer=self)
        self._lock = Lock()
        self.reset()

    def reset(self) -> None:
        """Forget the last text. A reader is reused, as building its parser takes longer than most texts."""
        self._lines: dict[int, int | None] = {}

    def at(self, token: Token, part: _Part) -> _Part:
        """Remember the line of a statement or declaration, in case the verifier blames it."""
        self._lines[id(part)] = token.line
        return part

    def read(self, text: str, source: str) -> Program:
        with self._lock:
            try:
                return self._verified(text, source)
            finally:
                self.reset()

    def _verified(self, text: str, source: str) -> Program:
        try:
            program: Any = self._parser.parse(text + "\n")
            verify(program, allow_empty=True)
        except (UnexpectedCharacters, UnexpectedToken) as error:
            raise _syntax_error(error, text, source, self.hint) from None
        except LineError as error:
            raise InvalidInput(f"{source}, line {error.line}: {error}") from None
        except InvalidProgram as error:
            line = self._lines.get(id(error.culprit))
            located = InvalidProgram(f"{source}, line {line}: {error}" if line else f"{source}: {error}")
            located.culprit = error.culprit
            raise located from None
        assert isinstance(program, Program)
        return program


def _syntax_error(
    error: UnexpectedCharacters | UnexpectedToken, text: str, source: str, hint: str
) -> InvalidInput:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        last = text.rstrip().count("\n") + 1
        return InvalidInput(f"{source}, line {last}: the text ends too early. Is a closing brace missing?")
    rest = text[error.pos_in_stream :][:_SHOWN].partition("\n")[0]
    found = repr(rest) if rest.strip() else "the end of the line"
    return InvalidInput(
        f"{source}, line {error.line}: did not expect {found} at column {error.column}. {hint}"
    )
