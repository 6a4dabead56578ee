"""Files that onnxruntime's optimiser and quantiser write, and its operators one by one."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from experiments.onnx_arena import run_in_arena, session
from memplan.runtimes.onnx import plan_model
from tests.runtimes.onnx.models import model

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


def test_attention_with_a_shared_cache_is_tied():
    proto = model("""g (float[1, 1, 32] q, float[1, 1, 16] k, float[1, 1, 16] v, float[1, 1, 8, 16] past_key,
        float[1, 1, 8, 16] past_value, int32[1] lengths, int32 total)
        => (float[] y, float[] key, float[] value) {
        y, key, value = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
            (q, k, v, past_key, past_value, lengths, total)
    }""")
    plan = plan_model(proto, tie={"key": "past_key", "value": "past_value"}).plan
    assert (plan["key"], plan["value"]) == (plan["past_key"], plan["past_value"])
