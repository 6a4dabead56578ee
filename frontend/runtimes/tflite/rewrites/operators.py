"""Makes the stock operators that cut, join and pad rows."""

from collections.abc import Sequence

from memplan.runtimes.tflite.file.editor import ModelEditor
from memplan.runtimes.tflite.file.flatbuffer import schema
from memplan.runtimes.tflite.file.model import Model, Operator, Tensor
from memplan.runtimes.tflite.file.shapes import Shape
from memplan.runtimes.tflite.self_copies import whole_but_for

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


def row_axis(tensor: Tensor) -> int:
    """Return the axis that stripes cut. It is the height, or else the width, as for audio."""
    return 2 if len(tensor.shape) == 4 and tensor.shape[1] == 1 else 1


def height(tensor: Tensor) -> int:
    """Return the number of rows, which lie one after another. A tensor that cannot be cut has one."""
    is_single = len(tensor.shape) in (3, 4) and tensor.shape[0] == 1 and tensor.elements
    return tensor.shape[row_axis(tensor)] if is_single else 1


def shape_with_rows(tensor: Tensor, rows: int) -> Shape:
    axis = row_axis(tensor)
    return (*tensor.shape[:axis], rows, *tensor.shape[axis + 1 :])


def with_rows(
    editor: ModelEditor, tensor: Tensor, first: int, stop: int, *, is_carried: bool = False
) -> Tensor:
    """Make a tensor for the rows `[first, stop)` of another."""
    name = f"{CARRIED if is_carried else _ROWS}{tensor.index} [{first}:{stop}]"
    return editor.tensor_like(tensor, shape_with_rows(tensor, stop - first), name)


def slicing(editor: ModelEditor, source: Tensor, axis: int, first: int, output: Tensor) -> Operator:
    """Copy rows from `first` on. GATHER is the fastest way, but does not take int16. SLICE is the slowest."""
    stop, rank = first + output.shape[axis], len(source.shape)
    if source.type != "int16":
        rows = editor.constant(range(first, stop))
        return editor.operator("GATHER", [source, rows], output, schema.GatherOptionsT(axis=axis))
    bounds = [editor.constant([each] * rank) for each in (first, stop, 1)]
    return editor.operator("STRIDED_SLICE", [source, *bounds], output, whole_but_for(axis, rank))


def joining(editor: ModelEditor, sources: Sequence[Tensor], axis: int, output: Tensor) -> Operator:
    return editor.operator("CONCATENATION", sources, output, schema.ConcatenationOptionsT(axis=axis))


def padding(
    editor: ModelEditor, source: Tensor, axis: int, rows: tuple[int, int], columns: tuple[int, int]
) -> Operator:
    """Put zeros before and after the rows and the columns, as a convolution with SAME padding assumes."""
    pads = [(0, 0), *((rows, columns) if axis == 1 else (columns, rows)), (0, 0)]
    shape = tuple(length + sum(pad) for length, pad in zip(source.shape, pads, strict=True))
    output = editor.tensor_like(source, shape, "padded")
    return editor.operator("PAD", [source, editor.constant(pads)], output, schema.PadOptionsT())
