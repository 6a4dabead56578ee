"""Turns a missing optional dependency into the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtra(ImportError):
    """A feature needs packages that are not installed. The message gives the install command."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of the packages that the optional dependency group `extra` installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs memplan's {extra!r} extra: the module {error.name!r} is not installed. "
            f'In your clone of memplan, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
