import numpy as np
import onnx
import pytest

from memplan.runtimes.onnx import read_problem
from memplan.runtimes.onnx.graph import element_bits
from memplan.solver.model.errors import InvalidInput
from tests.runtimes.onnx.models import BRANCHES, FORK, LOOP, model, saved, sizes


def sizes_of(text, opset=18, **dims):
    return sizes(read_problem(model(text, opset), dims=dims))


def test_named_dimensions_are_bound_before_inference():
    text = "g (float[n, 3] x) => (float[?, 3] y) { y = Concat <axis = 0> (x, x) }"
    assert sizes_of(text, n=5) == {"x": 60, "y": 120}
    assert sizes_of(text, n=0) == {"x": 0, "y": 0}


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({}, "input 'x' has no fixed size on axis 0. Give it with --dim batch=N"),
        ({"batch": 1, "bacth": 2}, "no open dimension 'bacth'. Its named dimensions: 'batch'"),
        ({"batch": -1}, "whole number"),
        ({"batch": 1.5}, "whole number"),
        ({"batch": 2**55}, r"more than 2\^56 elements"),
    ],
)
def test_wrong_dimensions_are_refused(dims, message):
    with pytest.raises(InvalidInput, match=message):
        sizes_of(FORK, **dims)


@pytest.mark.parametrize("unknown", ["?", "-1"])
def test_a_nameless_dimension_is_given_by_its_axis(unknown):
    text = f"g (float[2, {unknown}] x) => (float[?, ?] y) {{ y = Relu(x) }}"
    with pytest.raises(InvalidInput, match=r"--dim 'x\[1\]=N'"):
        sizes_of(text)
    assert sizes_of(text, **{"x[1]": 3}) == {"x": 24, "y": 24}


def test_an_input_without_a_shape_is_not_taken_for_a_scalar():
    with pytest.raises(InvalidInput, match="input 'x' has no type or no shape"):
        sizes_of("g (float[] x) => (float[] y) { y = Relu(x) }")


HALVES = """
g (float[n, 12] x) => (float[] y) <int64[1] one = {1}, int64[1] two = {2}, int64[1] zero = {0}> {
    shape = Shape(x)
    width = Gather(shape, one)
    half = Div(width, two)
    y = Slice(x, zero, half, one)
}"""


def test_shape_arithmetic_is_followed_through_a_division():
    assert sizes_of(HALVES, n=2) == {"x": 96, "shape": 16, "width": 8, "half": 8, "y": 48}


def test_small_external_tensors_are_read_and_missing_ones_are_named(tmp_path):
    proto = model("g (float[4, 6] x) => (float[] y) { y = Tile(x, times) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([2, 3]), "times"))
    path = tmp_path / "m.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert sizes(read_problem(path))["y"] == 576
    (tmp_path / "weights").unlink()
    with pytest.raises(InvalidInput, match=r"tensor 'y'.*'times' is unknown: is any external data"):
        read_problem(path)


def test_constants_have_their_own_pool_unless_random_or_returned():
    text = """g (float[4] x, int64[1] shape) => (float[4] y, float[4] fixed) <int64[1] shape = {4}> {
        weights = ConstantOfShape(shape)
        folded = Neg(weights)
        noise = RandomUniformLike(weights)
        fixed = Abs(folded)
        y = Sum(x, folded, noise)
    }"""
    pools = {buffer.name: buffer.pools for buffer in read_problem(model(text)).buffers}
    assert pools == dict.fromkeys(["weights", "folded"], ("constants",)) | dict.fromkeys(
        ["x", "noise", "fixed", "y"], ("workspace",)
    )


@pytest.mark.parametrize(("opset", "size"), [(9, 120), (10, 30), (13, 30)])
def test_a_dropout_mask_takes_the_shape_of_its_input(opset, size):
    assert sizes_of("g (float[5, 6] x) => (float[5, 6] y) { y, mask = Dropout(x) }", opset)["mask"] == size


def test_omitted_operands_are_skipped_and_unused_tensors_still_get_room():
    text = """g (float[1, 1, 8] x, float[3] idle) => (float[] y) <float top = {6}> {
        clipped = Clip(x, "", top)
        y, unused = MaxPool <kernel_shape = [2]> (clipped)
    }"""
    assert sizes_of(text) == {"x": 32, "idle": 12, "clipped": 32, "y": 28, "unused": 56}


@pytest.mark.parametrize(("element", "size"), [("INT4", 4), ("UINT2", 2), ("FLOAT16", 14), ("BOOL", 7)])
def test_narrow_elements_are_packed(element, size):
    text = f"g (float[7] x) => (float[] y) {{ y = Cast <to = {getattr(onnx.TensorProto, element)}> (x) }}"
    assert sizes_of(text, opset=25)["y"] == size


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("t = Cast <to = 8> (x)", "'t' holds strings"),
        ("t = SplitToSequence(x)", "'t' is of sequence type"),
        ("t = vendor.Magic(x)", "type and shape of tensor 't', from the Magic node.*value_info"),
        ("t = Neg(later)", "reads 'later', which nothing before it defines"),
        ("y = Neg(x)", "'y' is empty or defined twice"),
        ("t = MatMul(x)", "the MatMul node that computes 't' is invalid"),
    ],
)
def test_no_size_is_guessed(node, message, tmp_path):
    path = saved(model(f"g (float[7] x) => (float[7] y) {{ {node}  y = Relu(x) }}"), tmp_path / "m.onnx")
    with pytest.raises(InvalidInput, match=f"m.onnx: .*{message}"):
        read_problem(path)


def test_a_custom_operator_takes_its_declared_shape():
    text = "g (float[n] x) => (float[] y) <float[n, 5] t> { t = vendor.Magic(x)  y = Relu(t) }"
    assert sizes_of(text, n=2) == {"x": 8, "t": 40, "y": 40}


def test_a_stale_declaration_never_decides_a_size():
    text = "g (float[8] x) => (float[1] y) <float[1] t> { t = Relu(x)  y = %s(t) }"
    assert sizes_of(text % "Neg") == {"x": 32, "t": 32, "y": 32}
    with pytest.raises(InvalidInput, match=r"'y' is known only from .* stale: the one for 't'"):
        sizes_of(text % "vendor.Magic")


def test_a_bound_passes_to_the_tensors_that_share_the_dimension():
    text = "g (float[9] x) => (int64[] y) <int64[1, hits] t> { t = NonZero(x)  y = Transpose(t) }"
    assert sizes_of(text, hits=5) == {"x": 36, "t": 40, "y": 40}


def test_a_bound_is_not_taken_for_the_size():
    # The fewer hits, the longer `rest` is.
    text = """g (float[9] x) => (float[] rest) <int64[1, hits] t, int64[1] end = {9}> {
        t = NonZero(x)
        count = Shape <start = 1> (t)
        rest = Slice(x, count, end)
    }"""
    assert sizes_of(text, hits=5)["rest"] == 36


def test_names_that_several_bodies_define_are_qualified():
    names = set(sizes_of(BRANCHES))
    assert {"s", "chosen/then_branch/t", "chosen/else_branch/t"} <= names
    assert "t" not in names


UNEVEN = """g (float[6] x, bool flag) => (float[] y) <bool no = {0}, int64[2] grid = {3, 6}> {
    y = If(%s) <then_branch = a () => (float[] p) { p = %s },
        else_branch = b () => (float[] q) { q = Neg(x) }>
}"""


@pytest.mark.parametrize(("larger", "size"), [("Concat <axis = 0> (x, x)", 48), ("Expand(x, grid)", 72)])
def test_the_result_of_an_if_has_room_for_either_branch(larger, size):
    assert sizes_of(UNEVEN % ("flag", larger))["y"] == size


def test_a_branch_that_cannot_be_taken_is_not_planned():
    assert sizes_of(UNEVEN % ("no", "Reshape(x, grid)")) == {"x": 24, "flag": 1, "q": 24, "y": 24}


def test_a_scan_output_has_a_row_for_each_trip():
    assert sizes_of(LOOP)["history"] == 4 * 64
    open_ended = LOOP.replace("Loop(trips,", 'Loop("",')
    with pytest.raises(InvalidInput, match=r"--dim 'history\[0\]=N'"):
        sizes_of(open_ended)
    assert sizes_of(open_ended, **{"history[0]": 10})["history"] == 640


def test_a_carried_value_that_grows_needs_a_bound():
    text = """g (float[4] x, int64 trips) => (float[] y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float[length] all)
            => (bool c, float[length] more) {
            more = Concat <axis = 0> (all, x)
        }>
    }"""
    with pytest.raises(InvalidInput, match=r"'all' .* changes it between iterations.*--dim length=N"):
        sizes_of(text)
    with pytest.raises(InvalidInput, match="can reach 8"):
        sizes_of(text, length=6)
    assert [sizes_of(text, length=40)[name] for name in ("all", "more", "y")] == [160] * 3


@pytest.mark.parametrize("declared", ["1", "n"])
def test_a_declaration_does_not_bound_a_size_that_depends_on_data(declared):
    text = f"g (float[n, 4] x) => (int64[2, {declared}] y) {{ y = NonZero(x) }}"
    assert sizes_of(text, n=5)["y"] == 2 * 20 * 8
    assert sizes_of(text, n=5, **{"y[1]": 10})["y"] == 2 * 10 * 8


@pytest.mark.parametrize(("alignment", "expected"), [(None, 16), (1, 4), (64, 64)])
def test_tensors_take_the_alignment_asked_for_but_no_less_than_their_elements(alignment, expected):
    problem = read_problem(model("g (float[3] x) => (float[3] y) { y = Relu(x) }"), alignment=alignment)
    assert {buffer.alignment for buffer in problem.buffers} == {expected}


@pytest.mark.parametrize("declared", ["1, 3, 70, 70", "1, 3, 69, 69", "?, ?, ?, ?"])
@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "Upsample <scales = [1.0, 1.0, 0.7, 0.7]> (x)"),
        (9, "Upsample(x, scales)"),
        (10, "Resize(x, scales)"),
        (17, 'Resize(x, "", scales)'),
        (18, 'Resize <axes = [-1, 2]> (x, "", two)'),
    ],
)
def test_a_resized_tensor_has_room_for_float32_arithmetic(opset, node, declared):
    text = f"""g (float[1, 3, 100, 100] x) => (float[{declared}] y)
        <float[4] scales = {{1, 1, 0.7, 0.7}}, float[2] two = {{0.7, 0.7}}>
        {{ small = {node}  y = Relu(small) }}"""
    assert sizes_of(text, opset) == {"x": 120_000, "small": 58_800, "y": 58_800}


def test_any_scale_gets_the_larger_of_both_precisions():
    differences = 0
    for length in 10, 30, 100, 170:
        for tenths in range(1, 20):
            scale = np.float32(tenths / 10)
            single, double = int(scale * np.float32(length)), int(float(scale) * length)
            text = (
                f'g (uint8[{length}] x) => (uint8[?] y) <float[1] s = {{{scale}}}> {{ y = Resize(x, "", s) }}'
            )
            assert sizes_of(text)["y"] == max(single, double)
            differences += single != double
    assert differences > 5


@pytest.mark.parametrize(
    ("policy", "size"), [("stretch", 25), ("not_larger", 5 * 3), ("not_smaller", 10 * 5)]
)
def test_a_resize_to_sizes_follows_its_policy(policy, size):
    text = f"""g (uint8[20, 10] x) => (uint8[?, ?] y) <int64[2] s = {{5, 5}}> {{
        y = Resize <keep_aspect_ratio_policy = "{policy}"> (x, "", "", s) }}"""
    assert sizes_of(text)["y"] == size


BRANCH = """If(c) <then_branch = a () => (float[%s] p) { p = Neg(x) },
    else_branch = b () => (float[] q) { q = Abs(x) }>"""
TURN = 'Loop(k, "", x) <body = b (int64 i, bool go, float[%s] v) => (bool go, float[] w) { w = Neg(v) }>'


@pytest.mark.parametrize(
    ("declared", "node", "dims"),
    [
        ("float[9]", "Relu(x)", {}),
        ("float[3, 3]", "Relu(x)", {}),
        ("double[8]", "Relu(x)", {}),
        ("float[n]", "ReduceMax(x)", {}),
        ("float[?, 9]", "Flatten <axis = 0> (x)", {}),
        ("float[9]", "Constant <value = float[1] {1}> ()", {}),
        ("int64[1, 6]", "NonZero(x)", {"t[1]": 5}),
        ("float[9]", "vendor.Magic(x)", {"t[0]": 5}),
        ("float[9]", BRANCH % "", {}),
        ("float[]", BRANCH % "9", {}),
        ("float[9]", TURN % "", {}),
        ("float[]", TURN % "9", {}),
    ],
)
def test_a_size_below_the_declared_one_is_refused(declared, node, dims):
    text = f"g (float[n] x, bool c, int64 k) => ({declared} t) {{ t = {node} }}"
    with pytest.raises(InvalidInput, match=r"comes to \d+ bytes, but the model declares"):
        sizes_of(text, n=8, **dims)


def test_element_types_have_their_packed_widths():
    widths = {"INT2": 2, "UINT4": 4, "FLOAT4E2M1": 4, "FLOAT6E2M3": 6, "BOOL": 8, "BFLOAT16": 16}
    widths |= {"FLOAT": 32, "COMPLEX128": 128, "STRING": None, "UNDEFINED": None}
    assert {name: element_bits(getattr(onnx.TensorProto, name)) for name in widths} == widths
    assert element_bits(1000) is None
