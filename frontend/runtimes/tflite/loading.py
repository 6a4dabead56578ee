"""Opens a model and its kernel profile, and puts the file's name on every complaint about the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from memplan.common.files import in_file, read_bytes
from memplan.formats.header import C_EXTENSIONS
from memplan.runtimes.tflite.arena.builds import Builds, Kernels, builds_for
from memplan.runtimes.tflite.file.c_array import read_array
from memplan.runtimes.tflite.file.flatbuffer import MAX_FILE_BYTES
from memplan.runtimes.tflite.file.model import Model, parse_model
from memplan.runtimes.tflite.kernels.profile import check_operator_names
from memplan.solver.model.errors import InvalidInput

Source: TypeAlias = str | Path | bytes
"""The path of a .tflite file or of a C array, or the content of a .tflite file."""


def _read_model(path: Path) -> bytes:
    return read_array(path) if path.suffix.lower() in C_EXTENSIONS else read_bytes(path, limit=MAX_FILE_BYTES)


@contextmanager
def open_model(source: Source) -> Iterator[Model]:
    data = source if isinstance(source, bytes) else _read_model(Path(source))
    with in_file("The model given as bytes" if isinstance(source, bytes) else source):
        model = parse_model(data)
        if any(operator.kind == "ethos-u" for operator in model.operators):
            raise InvalidInput(
                "Vela compiled this model for an Ethos-U. The NPU's commands rely on the plan that it holds, "
                "which overlaps tensors on purpose. Use it as it is, or give the model from before Vela."
            )
        yield model


@contextmanager
def open_with_builds(source: Source, kernels: Kernels, device: str | None) -> Iterator[tuple[Model, Builds]]:
    """Open a model together with the builds of the firmware that a plan for it must suit."""
    builds = builds_for(kernels, device)
    with open_model(source) as model:
        check_operator_names(builds[0].profile, model)
        yield model, builds
