"""Files that onnxruntime's optimiser and quantiser write, and its operators one by one."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from experiments.onnx_arena import run_in_arena, session
from memplan import InvalidInput, solve
from memplan.runtimes.onnx import plan_model, read_problem
from tests.runtimes.onnx.models import model, real_sizes, sizes

WEIGHTS = {"w": (16, 3, 3, 3), "v": (16, 16, 3, 3), "m": (16, 16), "bias": (16,), "gain": (16,)}
NETWORK = """g (float[1, 3, side, 8] x) => (float[1, ?, 16] y)
    <int64[3] rows = {1, 16, -1}, float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    a = Conv <pads = [1, 1, 1, 1]> (x, w)
    b = Relu(a)
    c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    d = Conv <pads = [1, 1, 1, 1]> (c, v)
    e = Add(d, c)
    f = Sigmoid(e)
    flat = Reshape(f, rows)
    tokens = Transpose <perm = [0, 2, 1]> (flat)
    h = MatMul(tokens, m)
    i = Add(h, bias)
    j = Div(i, root)  k = Erf(j)  l = Add(k, one)  n = Mul(i, l)  o = Mul(n, half)
    p = Add(o, tokens)
    q = LayerNormalization(p, gain, bias)
    y = Softmax(q)
}"""
LEVELS = onnxruntime.GraphOptimizationLevel


def image(side):
    return {"x": np.random.default_rng(0).normal(size=(1, 3, side, 8)).astype(np.float32)}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.images = iter([image(8)])

    def get_next(self):
        return next(self.images, None)


@pytest.mark.parametrize(
    "level", [LEVELS.ORT_ENABLE_BASIC, LEVELS.ORT_ENABLE_EXTENDED, LEVELS.ORT_ENABLE_ALL]
)
@pytest.mark.parametrize("form", [None, "dynamic", *quantization.QuantFormat])
def test_an_optimised_or_quantised_file_runs_in_its_arena(form, level, tmp_path):
    proto, rng, path = model(NETWORK), np.random.default_rng(1), tmp_path / "m.onnx"
    del proto.opset_import[1:]
    for name, shape in WEIGHTS.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(size=shape).astype("f"), name))
    onnx.save(proto, path)
    if form == "dynamic":
        quantization.quantize_dynamic(path, path, op_types_to_quantize=["MatMul"])
    elif form is not None:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(path, path, Calibration(), quant_format=form, activation_type=unsigned)
    session(onnx.load(path), graph_optimization_level=level, optimized_model_filepath=str(path))
    optimised = onnx.load(path)
    del optimised.graph.value_info[:]  # The shapes must come from the operators.
    planned = plan_model(optimised, dims={"side": range(2, 13)}, kernels="in-place")
    for side in 2, 7, 12:
        assert not run_in_arena(planned.model, planned.plan, image(side)).wrong


def test_an_unknown_attribute_does_not_stop_a_plan_and_is_kept():
    proto = model('g (float[4] x) => (float[4] y) { y = Relu <engine = "npu"> (x) }')
    planned = plan_model(proto)
    assert (planned.plan.peak, planned.model) == (32, proto)


def with_own_operators(text):
    proto = model(text)
    proto.opset_import.add(domain="com.microsoft", version=1)
    return proto


def noise(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    "nodes",
    [
        "y = com.microsoft.QLinearGlobalAveragePool(a, s, o, s, o)",
        "y = com.microsoft.QLinearGlobalAveragePool <channels_last = 1> (a, s, o, s, o)",
        "y = com.microsoft.QLinearAveragePool <kernel_shape = [2, 2], pads = [1, 1, 1, 1]> (a, s, o, s, o)",
        "y = com.microsoft.QLinearAdd(a, s, o, b, s, o, s, o)",
        # This is a squeeze-and-excitation block, whose product must not overwrite the small gate.
        """g = com.microsoft.QLinearGlobalAveragePool(a, s, o, s, o)
        y = com.microsoft.QLinearMul(g, s, o, a, s, o, s, o)""",
        "c = Less(x, s)  y = com.microsoft.QLinearWhere(c, a, s, o, b, s, o, s, o)",
        'f = Flatten(a)  y = com.microsoft.QGemm <transB = 1> (f, s, o, f, s, o, "", s, o)',
        "f = Flatten(a)  y = com.microsoft.QGemm <transA = 1> (f, s, o, f, s, o)",
        "y = com.microsoft.FusedMatMul <transBatchA = 1, transBatchB = 1, transB = 1> (x, x)",
        "y = com.microsoft.FusedMatMul <transA = 1> (x, z)",
        """y, mask = com.microsoft.QEmbedLayerNormalization(ids, "", table, table, "", row, row, "",
            s, s, "", s, s, o, o, "", o, o)""",
        """q = Reshape(x, narrow)  v = Concat <axis = 2> (q, q)
        y, key, value = com.microsoft.MultiHeadAttention <num_heads = 2> (q, q, v)""",
    ],
)
def test_its_operators_get_exactly_the_room_that_they_take(nodes):
    proto = with_own_operators(f"""g (float[n, 2, 3, 4] x, float[m, 2, 3, 4] z) => (float[] y)
        <float s = {{0.1}}, uint8 o = {{128}}, int32[1, 2] ids = {{0, 1}}, uint8[2] row = {{1, 2}},
        uint8[2, 2] table = {{1, 2, 3, 4}}, int64[3] narrow = {{1, -1, 4}}> {{
        a = QuantizeLinear(x, s, o)  b = QuantizeLinear(z, s, o)  {nodes} }}""")
    proto.graph.output[0].ClearField("type")
    dims = {"n": range(1, 3), "m": range(1, 6)}
    feeds = [noise(x=(n, 2, 3, 4), z=(m, 2, 3, 4)) for n, m in [(1, 5), (2, 2)]]
    real, planned = real_sizes(proto, feeds), sizes(read_problem(proto, dims=dims))
    assert {name: planned[name] for name in real[0]} == {name: max(r[name] for r in real) for name in real[0]}
    plan = solve(read_problem(proto, dims=dims, kernels="in-place"), "greedy")
    assert not any(run_in_arena(proto, plan, each).wrong for each in feeds)


def test_an_operator_whose_shape_the_package_misjudges_is_not_guessed():
    text = """g (uint8[2, 4] x) => (uint8[] y) <float s = {0.1}, uint8 o = {128}> {
        y = com.microsoft.QLinearReduceMean <axes = [1], keepdims = 1> (x, s, o, s, o) }"""
    with pytest.raises(InvalidInput, match="Declare the tensor"):
        read_problem(with_own_operators(text))


ATTENTION = """g (float[1, 1, 64] q, float[1, 1, 32] k, float[1, 1, 32] v, float[1, 2, past, 16] past_key,
    float[1, 2, past, 16] past_value, int32[1] last, %s) => (float[] y, float[] key, float[] value) {
    %s
    y, key, value = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
        (q, k, v, past_key, past_value, last, total)
}"""
TOTAL_FROM_MASK = ATTENTION % ("float[length] mask", "count = Size(mask)  total = Cast <to = 6> (count)")
TOTAL_FROM_DATA = ATTENTION % ("int32 total", "")
CACHES = {"key": "past_key", "value": "past_value"}


def attention_step(text, past, total):
    feeds = noise(q=(1, 1, 64), k=(1, 1, 32), v=(1, 1, 32), past_key=(1, 2, past, 16))
    feeds["past_key"][:, :, total - 1 :] = 0  # Out of place, the kernel clears the rows that are not used.
    feeds |= {"past_value": -feeds["past_key"] + 0, "last": np.array([total - 1], np.int32)}
    return feeds | (noise(mask=total) if text == TOTAL_FROM_MASK else {"total": np.array(total, np.int32)})


@pytest.mark.parametrize(
    ("text", "dims", "size"),
    [
        (TOTAL_FROM_MASK, {"length": range(1, 9)}, 1024),
        (TOTAL_FROM_DATA, {}, 1152),
        (TOTAL_FROM_DATA, {"key[2]": 8}, 1024),
    ],
)
def test_attention_updates_a_cache_with_room_where_it_lies(text, dims, size):
    proto = with_own_operators(text)
    plan = plan_model(proto, dims={"past": 8} | dims, tie=CACHES, reorder_nodes=False).plan
    assert (plan["key"], plan["value"]) == (plan["past_key"], plan["past_value"])
    assert max(sizes(plan.problem).get(name, 0) for name in ("key", "past_key")) == size
    for total in 2, 5, 8:
        assert run_in_arena(proto, plan, attention_step(text, 8, total))[:2] == ([], 1)


def test_attention_that_lengthens_its_cache_is_not_tied():
    proto, dims = with_own_operators(TOTAL_FROM_MASK), {"past": 8, "length": range(1, 10)}
    with pytest.raises(InvalidInput, match=r"GroupQueryAttention .* shorter than the total length"):
        plan_model(proto, dims=dims, tie=CACHES)
    assert not run_in_arena(
        proto, plan_model(proto, dims=dims).plan, attention_step(TOTAL_FROM_MASK, 8, 9)
    ).wrong
