"""Makes the stock operators that cut, join and pad rows."""

from collections.abc import Sequence

from memplan.runtimes.tflite.file.editor import ModelEditor
from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import Model, Operator, Tensor

# The names of the tensors that we add start with one of these. The packer goes by them, also in a saved file.
_ROWS, CARRIED = "stripe of ", "carried rows of "


def is_part(name: str) -> bool:
    """Tell whether a tensor is one that we added for some rows of another."""
    return name.startswith((_ROWS, CARRIED))


def whole_of(part: str) -> int:
    """Return the index, in the model as it was, of the tensor that the part with this name stands for."""
    return int(part.removeprefix(_ROWS).removeprefix(CARRIED).split()[0])


def is_split(model: Model) -> bool:
    return any(is_part(tensor.name) for tensor in model.tensors)


def with_rows(
    editor: ModelEditor, tensor: Tensor, first: int, stop: int, *, is_carried: bool = False
) -> Tensor:
    """Make a tensor for the rows `[first, stop)` of another."""
    name = f"{CARRIED if is_carried else _ROWS}{tensor.index} [{first}:{stop}]"
    return editor.tensor_like(tensor, (1, stop - first, *tensor.shape[2:]), name)


def slicing(editor: ModelEditor, source: Tensor, first: int, output: Tensor) -> Operator:
    """Copy rows from `first` on. GATHER is far faster than SLICE, but does not take int16."""
    if source.type == "int16":
        # A size of -1 takes all that there is, so LiteRT can still resize the batch.
        bounds = editor.constant([0, first, 0, 0]), editor.constant([-1, output.shape[1], -1, -1])
        return editor.operator("SLICE", [source, *bounds], output, schema.SliceOptionsT())
    rows = editor.constant(range(first, first + output.shape[1]))
    return editor.operator("GATHER", [source, rows], output, schema.GatherOptionsT(axis=1))


def joining(editor: ModelEditor, sources: Sequence[Tensor], output: Tensor) -> Operator:
    return editor.operator("CONCATENATION", sources, output, schema.ConcatenationOptionsT(axis=1))


def padding(editor: ModelEditor, source: Tensor, rows: tuple[int, int], columns: tuple[int, int]) -> Operator:
    """Put zeros before and after the rows and the columns, as a convolution with SAME padding assumes."""
    _, height, width, channels = source.shape
    output = editor.tensor_like(source, (1, height + sum(rows), width + sum(columns), channels), "padded")
    pads = editor.constant([(0, 0), rows, columns, (0, 0)])
    return editor.operator("PAD", [source, pads], output, schema.PadOptionsT())
