"""Rewrites a model so that runs of its operators work one stripe at a time, with stock operators only."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from memplan.runtimes.splitting.graph import Run
from memplan.runtimes.splitting.steps import Compute, Join, Part, Slice, steps_of
from memplan.runtimes.tflite.file.editor import ModelEditor
from memplan.runtimes.tflite.file.model import Model, Operator, Tensor
from memplan.runtimes.tflite.rewrites.layers import Layers
from memplan.runtimes.tflite.rewrites.operators import joining, padding, row_axis, slicing, with_rows
from memplan.runtimes.tflite.self_copies import integers


def split(model: Model, layers: Layers, runs: Sequence[Run]) -> Model:
    """Replace each of the runs, which must be in order, with its stripes. The result needs no plan."""
    writer, given, position = _Writer(model, layers), model.subgraphs[0].operators, 0
    for run in runs:
        writer.operators += given[position : run.first]
        writer.write(run)
        position = run.stop
    return writer.editor.model_of([*writer.operators, *given[position:]])


class _Writer:
    def __init__(self, model: Model, layers: Layers) -> None:
        self._model, self._layers = model, layers
        self.editor = ModelEditor(model)
        self.operators: list[Operator] = []
        self._tensors: dict[Part, Tensor] = {}

    def write(self, run: Run) -> None:
        for step in steps_of(self._layers.graph, run):
            output, axis = self._tensor(step.output), self._axis(step.output)
            match step:
                case Slice(source, part):
                    operator = slicing(
                        self.editor, self._tensor(source), axis, part.first - source.first, output
                    )
                case Join(sources):
                    operator = joining(self.editor, list(map(self._tensor, sources)), axis, output)
                case Compute():
                    operator = self._computing(step, output)
            self.operators.append(operator)

    def _axis(self, part: Part) -> int:
        return row_axis(self._model.subgraphs[0].tensors[part.tensor])

    def _tensor(self, part: Part) -> Tensor:
        if part not in self._tensors:
            whole = self._model.subgraphs[0].tensors[part.tensor]
            if part.is_whole:
                return whole
            self._tensors[part] = with_rows(
                self.editor, whole, part.first, part.stop, is_carried=part.is_carried
            )
        return self._tensors[part]

    def _computing(self, step: Compute, output: Tensor) -> Operator:
        """Return the layer's operator for one stripe. It shares its weights with the other stripes."""
        operator, columns, _ = self._layers.recipes[step.call.form]
        axis = self._axis(step.output)
        parts = {part.tensor: self._tensor(part) for part in step.sources}
        inputs = [tensor and parts.get(tensor.index, tensor) for tensor in operator.inputs]
        if columns and (any(columns) or any(step.padding)):
            self.operators.append(
                padding(self.editor, self._tensor(step.sources[0]), axis, step.padding, columns)
            )
            inputs[0] = self.operators[-1].outputs[0]
        # These constants name the whole tensor's rows. A length of -1 lets LiteRT still resize the batch.
        match operator.kind:
            case "PAD" | "PADV2":
                pads = np.reshape(integers(self._model, operator.weights) or [], (-1, 2))
                pads[axis] = step.padding
                inputs[1] = self.editor.constant(pads)
            case "RESIZE_NEAREST_NEIGHBOR" | "RESIZE_BILINEAR":
                inputs[1] = self.editor.constant(output.shape[1:3])
            case "RESHAPE":
                inputs[1:] = [self.editor.constant((-1, *output.shape[1:]))]
            case "TRANSPOSE_CONV":
                inputs[0] = self.editor.constant(output.shape)
            case "SLICE":
                inputs[2] = self.editor.constant((-1, *output.shape[1:]))
        return replace(operator, inputs=tuple(inputs), outputs=(output,))
