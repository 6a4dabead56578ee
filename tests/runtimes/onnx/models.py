"""Small models, in ONNX's own text form."""

import onnx
from onnx.parser import parse_model

from experiments.onnx_arena import session


def model(text, opset=18):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "vendor": 1]>'
    return parse_model(header + text)


def sizes(problem):
    return {buffer.name: buffer.size for buffer in problem.buffers}


def real_sizes(proto, feeds):
    """For each set of inputs, the bytes that onnxruntime gives each tensor."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(proto)
    names = [name for node in proto.graph.node for name in node.output]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    running = session(exposed)
    return [{n: v.nbytes for n, v in zip(names, running.run(names, each), strict=True)} for each in feeds]


def saved(proto, path):
    onnx.save(proto, path)
    return path


# Each branch swells to 1,024 bytes and shrinks again. As listed, all three are swollen at once.
FORK = """
fork (float[batch, 4] x) => (float[batch, 1] y) <int64[2] times = {1, 64}, int64[1] last = {1}> {
    a = Tile(x, times)
    b = Tile(x, times)
    half = Constant <value_float = 0.5> ()
    c = Tile(x, times)
    p = ReduceMax(a, last)
    q = ReduceMin(b, last)
    r = ReduceMean(c, last)
    y = Sum(p, q, r, half)
}"""

# `early` and `other` are read only inside the branches, which both define `t` and `out`.
BRANCHES = """
branches (float[64] x, bool flag) => (float[64] y) {
    early = Sin(x)
    other = Cos(x)
    u = Exp(x)
    v = Neg(u)
    w = Abs(v)
    chosen = If(flag) <
        then_branch = yes () => (float[64] out) { t = Mul(w, w)  s = Tanh(t)  out = Add(s, early) },
        else_branch = no () => (float[64] out) { t = Sqrt(w)  out = Sub(t, other) }
    >
    y = Add(chosen, w)
}"""

# `step` is read first thing in each iteration, the carried values swap, and `deep` is read two levels down.
LOOP = """
loop (float[16] x, bool flag) => (float[16] y, float[?, 16] history) <int64 trips = {4}, bool go = {1}> {
    step = Sin(x)
    deep = Cos(x)
    second = Neg(x)
    a, b, history = Loop(trips, go, x, second) <
        body = turn (int64 i, bool going, float[16] p, float[16] q)
            => (bool still, float[16] q, float[16] fresh, float[16] seen) {
            moved = Add(p, step)
            big = Concat <axis = 0> (moved, moved, q)
            low, middle, high = Split <axis = 0, num_outputs = 3> (big)
            mixed = Mul(low, high)
            fresh = If(flag) <
                then_branch = yes () => (float[16] out) { t = Tanh(mixed)  out = Add(t, deep) },
                else_branch = no () => (float[16] out) { out = Sub(mixed, middle) }
            >
            seen = Abs(fresh)
            still = Identity(going)
        }
    >
    y = Sub(a, b)
}"""

SCAN = """
scan (float[5, 8] x, bool flag) => (float[8] total, float[5, 8] rows) <int64[1] first = {0}> {
    start = ReduceMax <keepdims = 0> (x, first)
    gain = Sin(start)
    total, rows = Scan(start, x) <num_scan_inputs = 1,
        body = turn (float[8] before, float[8] row) => (float[8] after, float[8] shown) {
            scaled = Mul(row, gain)
            after = Add(before, scaled)
            t = Cos(after)
            shown = Neg(t)
        }
    >
}"""

FUNCTIONS = """
functions (float[32] x, bool flag) => (float[32] y) {
    h = local.Twice(x)
    y = local.Twice(h)
}
<domain: "local", opset_import: ["": 18]>
Twice (a) => (b) {
    inner = Sin(a)
    b = Add(inner, a)
}"""
