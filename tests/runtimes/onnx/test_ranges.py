"""Ranges and bounds, against the tensors that onnxruntime really makes at every size."""

import itertools

import numpy as np
import pytest

from memplan.runtimes.onnx import read_problem
from memplan.runtimes.onnx import sizes as size_tables
from memplan.solver.model.errors import InvalidInput
from tests.runtimes.onnx.models import model, real_sizes, sizes

CONSTANTS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] minus = {-1},
    int64[1] twenty = {20}, int64[1] far = {9223372036854775807}, int64[1] back = {-9223372036854775807},
    int64[1] stride = {-3}, int64[4] zeros = {0, 0, 0, 0}, float[1, 2, 3] w = {1, 2, 3, 4, 5, 6},
    float[2, 1, 3] v = {1, 2, 3, 4, 5, 6}, float[3] scales = {1, 1, 1.7},
    int64 step = {2}, int64 frame = {4}"""
MEASURES = """shape = Shape(x)  n = Gather(shape, two)  m = Shape <start = 2> (z)  rest = Sub(twenty, n)
    wrapped = Mod(twenty, n)"""
NODES = [
    "t = Conv <strides = [2], pads = [2, 1], dilations = [2]> (x, w)",
    't = Conv <strides = [3], auto_pad = "SAME_UPPER"> (x, w)',
    "t = ConvTranspose <strides = [3], pads = [1, 0], output_padding = [1]> (x, v)",
    "t, at = MaxPool <kernel_shape = [3], strides = [2]> (x)",
    "t = AveragePool <kernel_shape = [2], strides = [3], ceil_mode = 1> (x)",
    "t = Concat <axis = -1> (x, z, x)",
    "t = Slice(x, wrapped, far, two)",
    "t = Slice(x, rest, minus, two, two)",
    "t = Slice(x, minus, back, two, stride)",
    "t = Slice(x, minus, far, two, stride)",
    "t = Slice(x, m, wrapped, minus, minus)",
    "pads = Concat <axis = 0> (zeros, rest, m)  t = Pad(x, pads)",
    "to = Concat <axis = 0> (n, minus)  t = Reshape(x, to)",
    "to = Concat <axis = 0> (rest, one, n)  t = Expand(x, to)",
    "to = Concat <axis = 0> (wrapped, m, rest)  t = Tile(x, to)",
    "to = Concat <axis = 0> (rest, n, wrapped)  t = ConstantOfShape(to)",
    "a = Squeeze(m)  b = Squeeze(rest)  t = Range(a, b, step)",
    "count = ReduceProd(shape)  third = Div(count, stride)  size = Neg(third)  t = ConstantOfShape(size)",
    "big = Greater(n, m)  size = Where(big, rest, m)  t = ConstantOfShape(size)",
    "f = Cast <to = 1> (rest)  r = Sqrt(f)  c = Ceil(r)  k = Cast <to = 7> (c)  t = ConstantOfShape(k)",
    "t = Flatten <axis = 1> (x)",
    't = Resize(x, "", scales)',
    'to = Concat <axis = 0> (one, two, rest)  t = Resize(x, "", "", to)',
    "t, u = Split <axis = 2, num_outputs = 2> (x)",
    "t, at = TopK(x, wrapped)",
    "a = Transpose <perm = [0, 2, 1]> (x)  b = MatMul(a, z)  t = Softmax(b)",
    'a = Slice(x, zero, one, one)  t = Einsum <equation = "bci, bcj -> bcij"> (a, z)',
    'a = Slice(x, zero, one, one)  t = Einsum <equation = "...j,...i"> (a, z)',
    "a = Squeeze(x, zero)  t = STFT(a, step, , frame)",
]


@pytest.mark.parametrize("nodes", NODES)
def test_each_tensor_gets_the_most_that_it_takes_at_any_size(nodes):
    head = "g (float[1, 2, length] x, float[1, 2, other] z) => (float[1, 2, length] x)"
    proto = model(f"{head} <{CONSTANTS}> {{ {MEASURES} {nodes} }}".replace(", ,", ', "",'))
    for lengths in range(4, 18), range(6, 9), range(9, 20, 5):
        feeds = [
            {"x": np.ones((1, 2, n), np.float32), "z": np.ones((1, 2, m), np.float32)}
            for n, m in itertools.product(lengths, range(1, 6))
        ]
        real = real_sizes(proto, feeds)
        planned = sizes(read_problem(proto, dims={"length": lengths, "other": range(1, 6)}))
        assert {name: planned[name] for name in real[0]} == {n: max(r[n] for r in real) for n in real[0]}


@pytest.mark.parametrize("equation", ["ij,ij->ij", "...j,...j->j..."])
@pytest.mark.parametrize("dims", [{"n": 1, "m": 4}, {"n": range(1, 3), "m": range(1, 5)}])
def test_an_einsum_broadcasts(equation, dims):
    node = f'y = Einsum <equation = "{equation}"> (x, z)'
    text = f"g (float[n, 5] x, float[m, 5] z) => (float[?, ?] y) {{ {node} }}"
    assert sizes(read_problem(model(text), dims=dims))["y"] == 4 * 4 * 5


def test_nonzero_of_a_scalar_has_room_for_the_index_that_onnxruntime_writes():
    proto = model("g (float x) => (int64[?, ?] y) { y = NonZero(x) }")
    (real,) = real_sizes(proto, [{"x": np.ones((), np.float32)}])
    assert sizes(read_problem(proto))["y"] == real["y"] == 8


def test_axes_that_are_all_called_by_a_question_mark_are_unrelated():
    text = "g (float[n] x, float[n] z, int64[1] k) => (float[n] y) { y = %s }"
    added, filled = model(text % "Add(x, z)"), model(text % "ConstantOfShape(k)")
    for proto in added, filled:
        for info in *proto.graph.input[:2], *proto.graph.output:
            info.type.tensor_type.shape.dim[0].dim_param = "?"
    assert not read_problem(added, dims={"?": range(1, 5)}, kernels="in-place").in_place
    with pytest.raises(InvalidInput, match=r"--dim 'y\[0\]=N'"):
        read_problem(filled, dims={"?": 1})


def test_a_peak_at_one_size_in_a_long_range_is_found():
    text = """g (uint8[n] x) => (float[?] y)
        <int64[1] odd = {77777}, int64[1] many = {999}, int64[1] few = {1}> {
        size = Shape(x)  is_odd = Equal(size, odd)  count = Where(is_odd, many, few)
        y = ConstantOfShape(count)
    }"""
    assert sizes(read_problem(model(text), dims={"n": range(1, 200_000)}))["y"] == 4 * 999
    assert sizes(read_problem(model(text), dims={"n": range(1, 77_777)}))["y"] == 4


@pytest.mark.parametrize(
    ("nodes", "size"),
    [
        ("y = NonZero(x)", 2 * 12 * 8),
        ("y = Compress <axis = 1> (x, mask)", 48),
        ("y = Compress(x, mask)", 48),
        ("y = Unique(x)", 48),
        ("y, at = TopK(x, k)", 48),
        ("y = Slice(x, k, k)", 48),
    ],
)
def test_a_selection_is_bounded_by_its_input(nodes, size):
    text = f"g (float[3, 4] x, bool[4] mask, int64[1] k) => (float[3, 4] x) {{ {nodes} }}"
    assert sizes(read_problem(model(text)))["y"] == size


def test_all_root_causes_are_reported_at_once_and_nothing_that_follows_from_them():
    text = """g (float[batch, 1, n] x, float[n] twin, int64 frames, int64[1] k) => (float[] y)
        <int64 zero = {0}, int64 one = {1}, int64[2] axes = {0, 1}, float[1, 1, 3] w = {1, 2, 3}> {
        r = Range(zero, frames, one)
        f = Cast <to = 1> (r)
        u = Unsqueeze(f, axes)
        longer = ConvTranspose <strides = [4]> (u, w)
        joined = Concat <axis = 2> (longer, u)
        magic = vendor.Magic(x)
        after = Relu(magic)
        y = ConstantOfShape(k)
    }"""
    with pytest.raises(InvalidInput) as refusal:
        read_problem(model(text))
    heading, *causes = str(refusal.value).splitlines()
    assert "5 sizes are open" in heading
    wanted = ["--dim batch=N", "--dim n=N", "Range node that computes 'r'", "Magic node", "--dim 'y[0]=N'"]
    assert all(text in cause for text, cause in zip(wanted, causes, strict=True))


@pytest.mark.parametrize("node", ["ConstantOfShape(to)", "Expand(x, to)", "Tile(x, to)", "Reshape(x, to)"])
def test_only_the_axis_that_data_decides_is_asked_for(node):
    text = f"""g (float[3, 1] x, int64[1] k) => (float[] y) <int64[1] rows = {{3}}> {{
        to = Concat <axis = 0> (rows, k)  same = Cast <to = 7> (to)  y = {node.replace("to", "same")} }}"""
    with pytest.raises(InvalidInput, match=r"^[^\n]*--dim 'y\[1\]=N'.$"):
        read_problem(model(text))
    assert sizes(read_problem(model(text), dims={"y[1]": 5}))["y"] == (180 if "Tile" in node else 60)


def test_a_slice_that_data_steers_keeps_its_other_axes():
    text = """g (float[3, 4] x, int64[1] k) => (float[] y) <int64[1] last = {-1}> {
        cut = Slice(x, k, k, last)  shape = Shape <end = 1> (cut)  y = ConstantOfShape(shape) }"""
    problem = read_problem(model(text), dims={"cut[1]": 2})
    assert (sizes(problem)["cut"], sizes(problem)["y"]) == (24, 12)


def test_tables_past_the_limit_give_room_or_a_refusal(monkeypatch):
    monkeypatch.setattr(size_tables, "MAX_TABLE_ENTRIES", 50)
    text = "g (float[a] x, float[b] z) => (float[?] y) { y = %s }"
    dims = {"a": range(1, 11), "b": range(1, 21)}
    assert sizes(read_problem(model(text % "Add(x, z)"), dims=dims))["y"] == 80
    with pytest.raises(InvalidInput, match=r"--dim 'y\[0\]=N'"):
        read_problem(model(text % "Concat <axis = 0> (x, z)"), dims=dims)


@pytest.mark.parametrize("sizes", [range(0), range(-1, 5), range(2**60), range(10**9), (1, 5)])
def test_a_wrong_range_is_refused(sizes):
    with pytest.raises(InvalidInput, match="'n'"):
        read_problem(model("g (float[n] x) => (float[n] y) { y = Relu(x) }"), dims={"n": sizes})
