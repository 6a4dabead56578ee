"""Makes the files of `memplan plan` for a TensorFlow Lite model: the model itself, C++ and a header."""

from pathlib import Path

from memplan.cli.outputs import check_outputs
from memplan.cli.plan.request import Request
from memplan.formats.header import c_header, macro_prefix
from memplan.runtimes.tflite.firmware.arena_size import arena_lines
from memplan.runtimes.tflite.firmware.files import (
    SOURCE_EXTENSIONS,
    check_destination,
    firmware_files,
    header_beside,
)
from memplan.runtimes.tflite.loading import Source, open_with_builds
from memplan.runtimes.tflite.planning import PlannedModel
from memplan.solver.model.plan import Plan


def check_firmware_header(request: Request) -> None:
    """Refuse the header that comes with `-o model.cc` if it would replace a file of the user's."""
    output = request.outputs.output
    if output and request.output_suffix in SOURCE_EXTENSIONS:
        header = header_beside(output)
        check_outputs({"the header of -o": header}, [request.input])
        check_destination(output, replace_header=_is_header_option(request, header))


def model_files(request: Request, planned: PlannedModel) -> dict[Path, bytes | str]:
    output, reading = request.outputs.output, request.reading
    files: dict[Path, bytes | str] = {}
    if output and request.output_suffix in SOURCE_EXTENSIONS:
        files |= firmware_files(planned.data, output, kernels=reading.kernels, device=reading.device)
        header = header_beside(output)
        if request.outputs.header and _is_header_option(request, header):
            files[request.outputs.header] = files.pop(header)
            return files
    elif output:
        files[output] = planned.data
    return files | header_file(request, planned.data, planned.plan)


def header_file(
    request: Request, model: Source, plan: Plan, *, head: int | None = None
) -> dict[Path, bytes | str]:
    """Return the file of `--header`, if there is one: the plan's macros, and then the whole arena's."""
    header, reading = request.outputs.header, request.reading
    if not header:
        return {}
    with open_with_builds(model, reading.kernels, reading.device) as (opened, builds):
        arena = arena_lines(opened, builds, macro_prefix(header.stem), head=head)
    return {header: "\n".join([c_header(plan, prefix=header.stem), *arena, ""])}


def _is_header_option(request: Request, path: Path) -> bool:
    return request.outputs.header is not None and request.outputs.header.resolve() == path.resolve()
