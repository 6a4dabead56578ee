"""Checks the paths of outputs before any work is done, and turns pictures into bytes to write."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from memplan.cli.terminal import stdout_is_output
from memplan.common.files import check_writable, is_stream, own_descriptor
from memplan.inputs import output_extension
from memplan.solver.model.errors import InvalidInput

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURES = ".png", ".svg", ".pdf"


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path] = ()) -> None:
    """Refuse an output that cannot be written, or would replace an input or another. They are by flag.

    Streams with different names may lead to one place, as /dev/stdout and /dev/stderr do on a terminal.
    """
    claimed = {_identity(path): "an input" for path in inputs if path.exists()}
    streams: dict[object, str] = {}
    for flag, path in outputs.items():
        if path is None:
            continue
        check_writable(path)
        if flag in ("--plot", "--profile", "--trade-off"):
            output_extension(path, _PICTURES)
        if flag == "--report":
            output_extension(path, [".html", ".htm"])
        if own_descriptor(path) == 1:
            stdout_is_output.set(True)
        identity = _identity(path)
        if is_stream(path):
            owner = claimed.get(identity) or streams.setdefault(path, flag)
            streams[identity] = flag
        else:
            owner = streams.get(identity) or claimed.setdefault(identity, flag)
        if owner != flag:
            clash = f"is also {owner}" if owner == "an input" else f"is also written by {owner}"
            raise InvalidInput(f"{path}: this file {clash}. Give {flag} a file of its own.")


def picture(figure: "Figure", path: Path) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=output_extension(path, _PICTURES).removeprefix("."))
    return content.getvalue()


def _identity(path: Path) -> object:
    """Return a value that is equal for two names of one file, through links or another letter case."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else os.path.realpath(path)
