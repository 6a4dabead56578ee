"""Reads files within a size limit, writes them whole or not at all, and names them in errors."""

import logging
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from memplan.solver.model.errors import InvalidInput

MAX_FILE_BYTES = 2**31
MAX_TEXT_BYTES = 2**30

# These are tried in order on a file with no byte-order mark. Detectors that go by statistics instead
# misread short files, even ones that are valid UTF-8.
_UNMARKED_ENCODINGS = ["utf-8", "cp1252"]
_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>[0-9]{1,9})")
_MAX_LINKS = 40

# The decoder logs a warning for text that we go on to refuse in our own words.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def read_bytes(path: Path, *, limit: int = MAX_FILE_BYTES) -> bytes:
    """Read a regular file of at most `limit` bytes."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InvalidInput(f"{path}: this is not a regular file. Give the path of a file.")
        if size > limit:
            raise InvalidInput(f"{path}: the file has {size:,} bytes, and the limit is {limit:,}.")
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"{path}: cannot read the file: {error.strerror}.") from error


def first_bytes(path: Path, count: int = 4096) -> bytes:
    """Read the start of a file. One that cannot be read gives nothing here, and its reader says why."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(count)
    return b""


def read_text(path: Path, *, limit: int = MAX_TEXT_BYTES, newline: str | None = None) -> str:
    """Read a UTF-8, UTF-16 or Windows-1252 file. As in `open`, `newline=""` leaves line ends as they are."""
    from bs4.dammit import UnicodeDammit  # Planning a model reads no text, and need not load this.

    decoded = UnicodeDammit(read_bytes(path, limit=limit), user_encodings=_UNMARKED_ENCODINGS)
    text, marked = decoded.unicode_markup or "", decoded.detector.sniffed_encoding
    is_guess = decoded.original_encoding not in ([marked] if marked else _UNMARKED_ENCODINGS)
    if text and (is_guess or decoded.contains_replacement_characters):
        raise InvalidInput(f"{path}: this is not UTF-8, UTF-16 or Windows-1252 text. Save the file as UTF-8.")
    return text if newline == "" else text.replace("\r\n", "\n").replace("\r", "\n")


def unwritable_text(error: UnicodeEncodeError) -> InvalidInput:
    """Make the error for a name with a lone surrogate, the only kind of text that UTF-8 cannot hold."""
    context = error.object[max(error.start - 30, 0) : error.end + 30]
    return InvalidInput(
        f"Cannot write {context!r}: {error.object[error.start]!r} is a lone surrogate, "
        "which no text file can hold. Take it out of the name."
    )


def is_stream(path: Path) -> bool:
    """Tell whether `path` is a pipe, a device or an open descriptor, which is written to, never replaced."""
    return bool(_descriptor_named_by(path)) or path.is_fifo() or path.is_char_device()


def own_descriptor(path: Path) -> int | None:
    """Return the descriptor of this process that `path` names, if any: 1 for /dev/stdout."""
    named = _descriptor_named_by(path)
    is_ours = named and named["process"] in (None, Path(os.path.realpath("/proc/self")).name)
    return int(named["number"]) if named and is_ours else None


def check_writable(path: Path) -> None:
    """Refuse a destination that is plainly wrong, which is worth knowing before a long search."""
    if (descriptor := own_descriptor(path)) is not None:
        try:
            os.write(descriptor, b"")
        except OSError as error:
            raise InvalidInput(f"{path}: cannot write to this stream: {error.strerror}.") from error
        return
    # The permission bits count too, because `access` lets the superuser write to anything.
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise InvalidInput(f"{path}: this is write-protected. Make it writable, or give another path.")
    if is_stream(path):
        return
    if path.exists() and not path.is_file():
        raise InvalidInput(f"{path}: this is not a regular file. Give the path of a file to write.")
    folder = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
    if not folder.is_dir():
        raise InvalidInput(f"{path}: the folder {folder} does not exist. Create it first.")
    if not os.access(folder, os.W_OK):
        raise InvalidInput(f"{path}: the folder {folder} is write-protected. Give another path.")


def write_files(contents: Mapping[Path, bytes | str]) -> None:
    """Write every file, or leave all of them as they were.

    Each is first written under a temporary name beside its destination. Only the renames at the end
    touch the destinations, and a rename needs no disk space and is never seen half done. What goes to
    a stream cannot be taken back, so it is sent once every draft is ready.
    """
    for path in contents:
        check_writable(path)
    try:
        files = {path: data.encode() if isinstance(data, str) else data for path, data in contents.items()}
    except UnicodeEncodeError as error:
        raise unwritable_text(error) from None
    streams = {path: files.pop(path) for path in contents if is_stream(path)}
    with ExitStack() as cleanup:
        drafts = [cleanup.enter_context(_draft(path, content)) for path, content in files.items()]
        for path, content in streams.items():
            _send(path, content)
        for draft, destination in drafts:
            draft.replace(destination)


def _descriptor_named_by(path: Path) -> re.Match[str] | None:
    """Follow links one at a time, since `realpath` would go past a descriptor to the file behind it."""
    for _ in range(_MAX_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if (named := _DESCRIPTOR.fullmatch(str(path))) or not path.is_symlink():
            return named
        path = path.parent / path.readlink()
    return None


def _send(path: Path, content: bytes) -> None:
    """Write to a stream. Our own descriptor is used as it is: opening it anew would lose its position."""
    descriptor = own_descriptor(path)
    for printed in sys.stdout, sys.stderr:
        if printed and not printed.closed:
            printed.flush()
    with _naming(path), path.open("ab") if descriptor is None else open(os.dup(descriptor), "wb") as stream:
        stream.write(content)


@contextmanager
def _draft(path: Path, content: bytes) -> Iterator[tuple[Path, Path]]:
    destination = Path(os.path.realpath(path))  # A symbolic link stays a link.
    draft = destination.with_name(f".memplan-{secrets.token_hex(8)}.tmp")
    try:
        with _naming(path):
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if destination.exists():
                shutil.copymode(destination, draft)
        yield draft, destination
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Make an error from the system name the path that the user gave."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextmanager
def in_file(source: object) -> Iterator[None]:
    """Start the message of any `InvalidInput` from the block with `source`, usually a file's name."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{source}: {error}") from error
