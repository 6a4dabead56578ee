"""Replays what TFLite Micro allocates while it loads a model, to predict the whole arena.

The tail grows down from the end of the arena, and is kept. While the model loads, temporary data lies where
the head will be, so a model with a small head may need more room to load than to run.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from memplan.runtimes.tflite.file.model import ALIGNMENT, Model, Operator, Tensor, aligned
from memplan.runtimes.tflite.kernels.devices import Device
from memplan.runtimes.tflite.kernels.persistent import WORD, Persistent, by_operator
from memplan.runtimes.tflite.kernels.profile import MAX_SCRATCH_BUFFERS, Profile

# These are the sizes of the runtime's own structures, with 32-bit pointers.
_ALLOCATOR_AND_PLANNER = 116
_RESOURCE_TABLE, _RESOURCE = 32, 20  # The first includes the most that alignment can cost.
_OPTIONS_ALLOCATOR = 8
_SUBGRAPH = 8
_EVAL_TENSOR = 12
_NODE = 32
_QUANTISATION = 12
_SCRATCH_REQUEST = 12
_LIFETIME = 24
_PLANNER_ENTRY = 40

# The sizes of operators' parsed options, where an enum takes a word.
_OPTION_SIZES = by_operator(
    {
        4: "ARG_MAX ARG_MIN CALL_ONCE DEPTH_TO_SPACE DIV L2_NORMALIZATION LEAKY_RELU MIRROR_PAD MUL SHAPE "
        "SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V",
        8: "ADD CAST CONCATENATION GATHER IF PACK SUB UNPACK VAR_HANDLE WHILE",
        12: "SVDF",
        16: "FULLY_CONNECTED UNIDIRECTIONAL_SEQUENCE_LSTM",
        20: "TRANSPOSE_CONV",
        24: "STRIDED_SLICE",
        28: "CONV_2D DEPTHWISE_CONV_2D",
        36: "RESHAPE SQUEEZE",
        40: "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    }
)
# These options hold only flags, so they are not aligned.
_FLAG_SIZES = by_operator(
    {
        1: "MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM",
        2: "CUMSUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
        3: "BATCH_MATMUL",
    }
)
# Where an enum takes a byte, these options shrink. The first group then holds only bytes.
_SHORT_FLAG_SIZES = _FLAG_SIZES | by_operator(
    {1: "ARG_MAX ARG_MIN DIV L2_NORMALIZATION MIRROR_PAD MUL SHAPE", 2: "ADD CAST SUB", 5: "FULLY_CONNECTED"}
)
_SHORT_OPTION_SIZES = _OPTION_SIZES | {"SVDF": 8, "TRANSPOSE_CONV": 16}

_CONVOLUTION_BIAS = {"CONV_2D": 2, "DEPTHWISE_CONV_2D": 2, "TRANSPOSE_CONV": 3}
_INSPECT_ONCE = ("FULLY_CONNECTED", "SOFTMAX", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")


@dataclass(frozen=True, slots=True)
class Arena:
    """The memory that one model needs in one build of the firmware, in bytes."""

    head: int
    tail: int
    floor: int
    """The model does not load in less than this, however small its head is."""
    unknown: tuple[str, ...] = ()
    """What these kinds of operator take is not known, and not counted."""

    @property
    def size(self) -> int:
        """This is the smallest `kTensorArenaSize`, for an arena that is aligned to 16."""
        return aligned(max(self.head + self.tail, self.floor))


@dataclass(frozen=True, slots=True)
class Overhead:
    """The part of an `Arena` that no plan changes."""

    tail: int
    floor: int
    unknown: tuple[str, ...]

    def arena(self, head: int) -> Arena:
        return Arena(head, self.tail, self.floor, self.unknown)


def overhead(model: Model, profile: Profile, device: Device) -> Overhead:
    """Predict the tail and the loading floor. `profile` must be the one for `device`."""
    arm_compiler = profile.library is not None and profile.library.arm_compiler
    loader = _Loader(model, short_enums=device.is_arm and not arm_compiler)
    kept = {operator: profile.persistent(operator) for operator in model.operators}
    loader.start()
    for persistent in kept.values():
        loader.keep_buffers((persistent or Persistent()).init)
    for operator, persistent in kept.items():
        loader.prepare(operator, persistent or Persistent(), len(profile.scratch_requests(operator)))
    loader.plan()
    loader.describe_inputs_and_outputs()
    unknown = {operator.kind for operator, persistent in kept.items() if persistent is None}
    return Overhead(loader.tail, aligned(loader.floor), tuple(sorted(unknown)))


def resource_table_size(model: Model) -> int:
    """Return the room for the table of resource variables. The firmware makes that, in any arena it likes."""
    count = len(set(model.resources.values()))
    return _RESOURCE_TABLE + aligned(_RESOURCE * count) if count else 0


class _Loader:
    """Takes the steps of `MicroInterpreter::AllocateTensors`, and counts their bytes."""

    def __init__(self, model: Model, *, short_enums: bool) -> None:
        self._model, self._short_enums = model, short_enums
        self._resources = model.resources
        self._assigned: set[object] = set()
        self._scratch_buffers = 0
        self.tail = self.floor = 0

    def _keep(self, size: int, alignment: int = WORD) -> None:
        self.tail += size + -(self.tail + size) % alignment

    def keep_buffers(self, sizes: Iterable[int]) -> None:
        for size in sizes:
            self._keep(size, ALIGNMENT)

    def start(self) -> None:
        """Allocate the runtime's own tables, and parse each operator's options."""
        model = self._model
        self._keep(_ALLOCATOR_AND_PLANNER)
        self._keep(_OPTIONS_ALLOCATOR + _SUBGRAPH * len(model.subgraphs))
        self._keep(_EVAL_TENSOR * len(model.tensors) + _NODE * len(model.operators))
        flags = _SHORT_FLAG_SIZES if self._short_enums else _FLAG_SIZES
        options = _SHORT_OPTION_SIZES if self._short_enums else _OPTION_SIZES
        for operator in model.operators:
            if operator.kind in flags:
                self._keep(flags[operator.kind], alignment=1)
            elif operator.kind in options:
                self._keep(options[operator.kind])

    def prepare(self, operator: Operator, persistent: Persistent, scratch_buffers: int) -> None:
        self.keep_buffers(persistent.prepare)
        if operator.kind == "ASSIGN_VARIABLE" and len(operator.given_inputs) == 2:
            handle, value = operator.given_inputs
            if (resource := self._resources.get(handle, handle)) not in self._assigned:
                self._assigned.add(resource)
                self.keep_buffers([value.size])
        descriptions = sum(map(self._description_size, _inspected(operator)))
        self.floor = max(self.floor, self.tail + self._requests_size + descriptions)
        self._scratch_buffers += scratch_buffers

    def plan(self) -> None:
        """Allocate the variables, and make room for the runtime's planner, which runs on any model."""
        tensors, scratch = self._model.tensors, self._scratch_buffers
        if scratch:
            self._keep(WORD * scratch)
        self.keep_buffers(tensor.size for tensor in tensors if tensor.is_variable)
        lifetimes = WORD * len(self._model.subgraphs) + _LIFETIME * (len(tensors) + scratch)
        entries = _PLANNER_ENTRY * (sum(tensor.in_head for tensor in tensors) + scratch)
        self.floor = max(self.floor, aligned(self.tail) + aligned(self._requests_size + lifetimes) + entries)

    def describe_inputs_and_outputs(self) -> None:
        main = self._model.subgraphs[0]
        for tensors in main.inputs, main.outputs:
            self.keep_buffers([WORD * len(tensors)])
            self._keep(sum(map(self._description_size, tensors)))

    @property
    def _requests_size(self) -> int:
        return _SCRATCH_REQUEST * (self._scratch_buffers + MAX_SCRATCH_BUFFERS)

    def _description_size(self, tensor: Tensor) -> int:
        """Return the size of a `TfLiteTensor`, with its copy of each channel's zero point."""
        quantisation = _QUANTISATION + WORD * (1 + tensor.scales) if tensor.scales else 0
        return (32 if self._short_enums else 40) + quantisation


def _inspected(operator: Operator) -> list[Tensor]:
    """Return a tensor for each temporary description that the kernel may make while it is prepared.

    None is freed until the kernel is ready. Convolutions describe all but their bias twice, and no other
    kernel describes an operand more often than that.
    """
    operands = [*operator.given_inputs, *operator.outputs]
    if operator.kind in _INSPECT_ONCE:
        return operands
    bias = _CONVOLUTION_BIAS.get(operator.kind)
    again = [tensor for position, tensor in enumerate(operator.inputs) if tensor and position != bias]
    return [*operands, *again, *operator.outputs]
