"""Turns the bytes of a .tflite file into the schema's objects and back.

The generated reader trusts every offset and length in the file, so this module sets the limits.
"""

import io
import re
import struct
import zipfile
import zlib
from typing import Any, TypeAlias

from memplan.common.extras import needs_extra
from memplan.solver.model.errors import InvalidInput

with needs_extra("tflite"):
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema
    from flatbuffers import flexbuffers

__all__ = ["flatbuffers", "flexbuffers", "schema"]  # Other modules import these from here.

# An object of the generated schema, which has no type annotations.
Flat: TypeAlias = Any
# The files of a zip appended to the model, such as labels. None: there is no zip.
Attachments: TypeAlias = list[tuple[zipfile.ZipInfo, bytes]] | None

MAX_FILE_BYTES = 2**29
MAX_TABLES = 100_000  # Tensors, operators, buffers and the like, together.
MAX_TEXT_BYTES = 2**26
MAX_ATTACHMENT_BYTES = 2**28

_IDENTIFIER = b"TFL3"
_WEIGHT_ALIGNMENT = 16
_ZIP_SIGNATURE = re.compile(rb"PK\x03\x04|PK\x05\x06")  # Of an entry, or of the end.
_DAMAGED = "is truncated or damaged. Copy or export the model again."

# Every list of tables in the schema, by the table that holds it.
_TABLE_LISTS = {
    schema.Model: (
        "OperatorCodes",
        "Subgraphs",
        "Buffers",
        "Metadata",
        "SignatureDefs",
        "ExternalBufferGroups",
        "ExternalBuffers",
    ),
    schema.SubGraph: ("Tensors", "Operators"),
    schema.SignatureDef: ("Inputs", "Outputs"),
    schema.Tensor: ("VariantTensors",),
    schema.SparsityParameters: ("DimMetadata",),
}


def unpack(data: bytes) -> Flat:
    """Return the file's `ModelT`. Its vectors are read-only views, not copies."""
    if data[4:8] != _IDENTIFIER:
        raise InvalidInput("not a TensorFlow Lite model: bytes 4 to 7 of such a file read 'TFL3'.")
    try:
        root = schema.Model.GetRootAs(_TextCheckedBytes(data), 0)
        _check_table_count(root)
        return schema.ModelT.InitFromObj(root)
    except InvalidInput:
        raise
    except (struct.error, TypeError, ValueError, IndexError, OverflowError) as error:
        raise InvalidInput(f"the model {_DAMAGED}") from error


class _TextCheckedBytes(bytes):
    """The reader slices the file only to copy out a string, and a slice past the end would not raise."""

    copied = 0

    def __getitem__(self, span: Any) -> Any:
        self.copied += span.stop - span.start
        if super().__getitem__(span.stop) != 0:
            raise ValueError("a string lacks its terminator")
        if self.copied > MAX_TEXT_BYTES:
            raise InvalidInput(f"the model's names take more than the limit of {MAX_TEXT_BYTES:,} bytes.")
        return super().__getitem__(span)


def _check_table_count(root: Flat) -> None:
    """Count before unpacking: one wrong length, or tables that share a list, could stand for billions."""
    count, pending = 0, [root]
    while pending:
        table = pending.pop()
        if isinstance(table, schema.Tensor) and (sparsity := table.Sparsity()):
            pending.append(sparsity)
        for field in _TABLE_LISTS.get(type(table), ()):
            length = getattr(table, f"{field}Length")()
            count += length
            if count > MAX_TABLES:
                raise InvalidInput(
                    f"the model has more than the limit of {MAX_TABLES:,} tensors, operators and buffers, "
                    f"or {_DAMAGED}"
                )
            pending.extend(map(getattr(table, field), range(length)))


def read_attachments(data: bytes, model: Flat) -> Attachments:
    """Return the files of the zip that follows the flatbuffer, if there is one."""
    weights = [buffer.data for buffer in model.buffers or () if buffer.data is not None]
    if sum(map(len, weights)) > MAX_FILE_BYTES:  # Possible only where buffers share their bytes.
        raise InvalidInput(f"the model's weights take more than the limit of {MAX_FILE_BYTES:,} bytes.")
    # A truncated zip must not pass for none, nor a zip among the weights for an appended one.
    if _zip_signatures(data) <= sum(map(_zip_signatures, weights)):
        return None
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            _check_attachments(entries := archive.infolist())
            return [(entry, archive.open(entry).read(entry.file_size + 1)) for entry in entries]
    except InvalidInput:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OverflowError, RuntimeError, ValueError) as error:
        raise InvalidInput(f"the zip appended to the model {_DAMAGED}") from error


def _check_attachments(entries: list[zipfile.ZipInfo]) -> None:
    if sum(entry.file_size for entry in entries) > MAX_ATTACHMENT_BYTES:
        raise InvalidInput(
            f"the appended zip unpacks to more than the limit of {MAX_ATTACHMENT_BYTES:,} bytes."
        )
    # Only these two methods stop unpacking at the size that the entry states.
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
        raise InvalidInput("the appended zip is neither stored nor deflated. Pack it again, with either.")


def _zip_signatures(data: bytes) -> int:
    return sum(1 for _ in _ZIP_SIGNATURE.finditer(data))


def pack(model: Flat, attachments: Attachments = None) -> bytes:
    """Return the bytes of the file, with every weight aligned to 16."""
    builder = _AligningBuilder()
    builder.Finish(model.Pack(builder), file_identifier=_IDENTIFIER)
    file = io.BytesIO(builder.Output())
    if attachments is not None:
        # Written anew, because a zip's directory holds positions in the whole file.
        file.seek(0, io.SEEK_END)
        with zipfile.ZipFile(file, "w") as archive:
            for entry, content in attachments:
                archive.writestr(entry, content)
    return file.getvalue()


class _AligningBuilder(flatbuffers.Builder):  # type: ignore[misc]
    """The schema asks for aligned weights, but its generated Python code does not provide them."""

    def CreateNumpyVector(self, vector: Any) -> Any:  # noqa: N802
        if self.Offset() + vector.nbytes > 2 * MAX_FILE_BYTES:
            raise InvalidInput(f"the model would take more than {2 * MAX_FILE_BYTES:,} bytes when written.")
        if vector.itemsize == 1:
            self.Prep(_WEIGHT_ALIGNMENT, vector.nbytes)
        return super().CreateNumpyVector(vector)
