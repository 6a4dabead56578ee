"""CUDA memory snapshots, written here as PyTorch's allocator would write them."""

import pickle
import random

import pytest

import memplan as mp
from memplan.traces import plain_pickle, read_recording
from tests.cli.running import run

MiB = 2**20


def frame(filename, line=0, name="f"):
    return {"filename": filename, "line": line, "name": name}


def event(action, addr, size, *frames, **more):
    return {"action": action, "addr": addr, "size": size, "stream": 0, "frames": list(frames), **more}


def segment(address, *blocks, device=0):
    listed = [{"size": size, "requested_size": size, "state": state} for size, state in blocks]
    total = sum(size for size, _ in blocks)
    return {
        "device": device,
        "address": address,
        "total_size": total,
        "segment_pool_id": (0, 1),
        "blocks": listed,
    }


def saved(tmp_path, segments, *traces, protocol=4):
    path = tmp_path / "snapshot.pickle"
    path.write_bytes(pickle.dumps({"segments": segments, "device_traces": list(traces)}, protocol))
    return path


def lifetimes(problem):
    return [(buffer.size, buffer.start, buffer.stop) for buffer in problem.buffers]


SEGMENTS = [segment(0, (1024, "active_allocated"), (2048, "inactive"), (512, "active_pending_free"))]
EVENTS = [
    event("segment_map", 2 * MiB, 4 * MiB),
    event("alloc", 2 * MiB, 3 * MiB, frame("model.py", 7)),
    event("free_requested", 1024, 2000),
    event("free_completed", 1024, 2000),
    event("free_requested", 2 * MiB, 3 * MiB),
    event("alloc", 3072, 1),
    event("free_completed", 2 * MiB, 3 * MiB),
    event("segment_unmap", 2 * MiB, 4 * MiB),
    event("alloc", 1024, 513),
    event("free_requested", 1024, 513),
    event("free_completed", 1024, 513),
    event("free_requested", 3072, 1),
    {"action": "oom", "size": 9 * MiB, "device_free": 0},
]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_earlier_blocks_delayed_frees_and_expandable_segments(protocol, tmp_path):
    recording = read_recording(saved(tmp_path, SEGMENTS, EVENTS, protocol=protocol))
    assert lifetimes(recording.problem) == [
        (3 * MiB, 1, 3),
        (2048, 0, 2),
        (512, 2, 4),
        (1024, 3, 4),
        (1024, 0, 4),
    ]
    assert recording.reserved == {"cuda:0": 4 * MiB + 3584}
    assert list(recording.remarks) == ["Out of memory"]


def test_the_summary_sets_the_plan_beside_pytorch(tmp_path):
    result = run("plan", saved(tmp_path, SEGMENTS, EVENTS), "--explain")
    assert "PyTorch reserved 4,197,888 bytes" in " ".join(result.out.split())
    assert "A static plan needs 3,148,800 bytes (3.003 MiB), 25.0% less" in " ".join(result.out.split())
    assert "PyTorch cannot load the plan" in result.out
    assert "'model.py:7 f'" in result.out


def test_each_device_is_a_pool(tmp_path):
    traces = [[event("alloc", 0, 512 * (1 + device), time_us=9 - device)] for device in (0, 1)]
    segments = [segment(0, (512 * (1 + device), "active_allocated"), device=device) for device in (0, 1)]
    plan = mp.solve(mp.read(saved(tmp_path, segments, *traces, [])))
    assert (plan.pool_sizes, plan.cost) == ({"cuda:0": 512, "cuda:1": 1024}, 0)


def test_a_recording_that_skips_events_says_so(tmp_path):
    without_completion = [event("alloc", 0, 1), event("free_requested", 0, 1), event("alloc", 0, 1)]
    assert read_recording(saved(tmp_path, [], without_completion)).remarks == {}
    recording = read_recording(saved(tmp_path, [], without_completion[::2]))
    assert (lifetimes(recording.problem), list(recording.remarks)) == (
        [(512, 1, 2), (512, 2, 3)],
        ["Incomplete"],
    )
    assert list(read_recording(saved(tmp_path, SEGMENTS)).remarks) == ["History"]


def test_groups_are_the_users_own_frames(tmp_path):
    torch, user = frame("/env/site-packages/torch/nn/linear.py", 5), frame("C:\\me\\net.py", 12, "forward")
    operators = [
        frame("??", name=f"at::_ops::{name}::call(at::Tensor const&)") for name in ("empty", "addmm")
    ]
    stacks = [
        [*operators, torch, user, frame("/usr/lib/python3.11/runpy.py"), frame("/me/train.py", 3)],
        [torch, frame("/env/site-packages/models/llama.py", 88, "mlp"), user],
        [frame("??", name="torch::autograd::generated::MulBackward0::apply(std::vector<at::Tensor>&&)")],
    ]
    problem = mp.read(saved(tmp_path, [], [event("alloc", i, 1, *stack) for i, stack in enumerate(stacks)]))
    assert problem.columns.groups == (
        "net.py:12 forward",
        "net.py:12 forward/llama.py:88 mlp",
        "backward/MulBackward0",
    )
    assert problem.step_names == {1: "addmm"}


class CreatesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_a_pickle_that_would_call_something_is_refused_by_either_guard(tmp_path, monkeypatch):
    path = saved(tmp_path, [CreatesAFolder(tmp_path / "made")])
    result = run("plan", path)
    assert (result.status, "'STACK_GLOBAL'" in result.err) == (2, True)
    monkeypatch.setattr(plain_pickle, "_check_instructions", lambda path, data: None)
    assert "refers to a class or function" in run("plan", path).err
    assert not (tmp_path / "made").exists()


LOOP = []
LOOP.append(LOOP)
BAD_FILES = {
    "empty": (b"", "not a pickle"),
    "text": (b"id,lower,upper,size\n", "not a pickle"),
    "cut in a string": (pickle.dumps({"segments": []})[:-9], "ends too early"),
    "a false length": (b"\x80\x04X\xff\xff\xff\x7fa.", "ends too early"),
    "a far memo index": (b"\x80\x04Nr\xff\xff\xff\x7f.", "'LONG_BINPUT'"),
    "nested tuples": (b"\x80\x04K\x01" + b"K\x01\x86" * 100 + b".", "'TUPLE2'"),
    "nested lists": (b"\x80\x04" + b"]" * 100_000 + b"a" * 99_999 + b".", "nested past the limit"),
    "a list in itself": (pickle.dumps({"segments": [], "notes": LOOP}), "nested past the limit"),
    "an empty stack": (b"\x80\x04a.", "damaged"),
    "other data": (pickle.dumps({"weights": [1.5]}), "missing required field `segments`"),
    "a negative size": (pickle.dumps({"segments": [], "device_traces": [[event("alloc", 0, -1)]]}), "size"),
    "a repeated trace": (pickle.dumps({"segments": [], "device_traces": [EVENTS] * 2}), "appears twice"),
    "nothing": (pickle.dumps({"segments": [], "device_traces": [[]]}), "no allocations"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_any_other_file_is_bad_input(name, tmp_path):
    content, message = BAD_FILES[name]
    (path := tmp_path / "bad.pickle").write_bytes(content)
    with pytest.raises(mp.InvalidInput, match=f"bad.pickle.*{message}"):
        mp.read(path)


@pytest.mark.parametrize("limit", ["MAX_PICKLE_BYTES", "MAX_CONTAINERS"])
def test_a_file_past_a_limit_is_refused(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(plain_pickle, limit, 10)
    with pytest.raises(mp.InvalidInput, match=r"limit (is|of) 10\b"):
        mp.read(saved(tmp_path, SEGMENTS, EVENTS))


def test_a_damaged_snapshot_gives_a_problem_or_a_message(tmp_path):
    path, rng, refused = saved(tmp_path, SEGMENTS, EVENTS), random.Random(0), 0
    whole = path.read_bytes()
    for _ in range(500):
        at = rng.randrange(len(whole))
        path.write_bytes(whole[:at] + bytes([rng.randrange(256)]) + whole[at + 1 :])
        try:
            mp.read(path)
        except mp.InvalidInput:
            refused += 1
    assert 100 < refused < 500


def test_real_snapshots(shared):
    recording = read_recording(shared / "corpus/snapshots/transformer_step.pickle")
    plan = mp.solve(recording.problem)
    assert (recording.reserved, plan.peak) == ({"cuda:0": 62_830_673_920}, 54_868_052_480)
    shown = list(plan.explain()["cuda:0"].groups.values())[:9]
    assert sum(sum(group.values()) for group in shown) >= 0.9 * plan.peak
    other = read_recording(shared / "corpus/snapshots/with_native_frames.pickle")
    assert (other.reserved, other.remarks) == ({"cuda:0": 6_471_811_072}, {})
