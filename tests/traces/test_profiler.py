"""Traces of `torch.profiler`: one that torch makes here, and others written by hand."""

import json

import pytest

import memplan as mp
from memplan.traces import read_recording
from tests.cli.running import run


def change(ts, size, address, allocated, reserved):
    totals = {"Total Allocated": allocated, "Total Reserved": reserved}
    arguments = {"Bytes": size, "Addr": address, "Device Type": 1, "Device Id": 2, **totals}
    return {"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": ts, "args": arguments}


def saved(tmp_path, *events):
    (path := tmp_path / "trace.json").write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path


def test_a_trace_that_torch_makes(tmp_path):
    torch = pytest.importorskip("torch")

    def widen(x):
        return x.repeat(4)

    def shrink(x):
        return x[:256].clone()

    x = torch.ones(1024)
    with torch.profiler.profile(profile_memory=True, with_stack=True) as profile:
        kept = [shrink(widen(x)) for _ in range(2)]
    profile.export_chrome_trace(str(path := tmp_path / "trace.json"))
    peak = mp.solve(mp.read(path)).explain()["cpu"]
    groups = {name.split()[-1]: list(held.values()) for name, held in peak.groups.items()}
    assert (groups["widen"], groups["shrink"], peak.step_name) == (
        [16_384],
        [t.nbytes for t in kept],
        "clone",
    )
    assert "PyTorch cannot load the plan" in run("plan", path).out


def test_a_device_keeps_what_it_held_before_the_trace(tmp_path):
    call = {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 1, "dur": 1}
    events = change(3, -1024, 7, 4608, 8192), change(1.5, 512, 9, 5632, 16_384), call
    recording = read_recording(saved(tmp_path, *events))
    assert [(b.size, b.start, b.stop, b.group) for b in recording.problem.buffers] == [
        (512, 1, 2, "mm"),
        (1024, 0, 2, "before the recording"),
        (4096, 0, 2, "before the recording"),
    ]
    assert recording.reserved == {"cuda:2": 16_384}


def test_a_trace_without_memory_or_its_end_says_what_to_do(tmp_path):
    path = saved(tmp_path, {"ph": "X", "name": "aten::mm"})
    assert "profile_memory=True" in run("plan", path).err
    path.write_text(path.read_text()[:-5])
    assert "not a whole profiler trace" in run("plan", path).err


def test_a_problem_that_mentions_a_trace_is_still_a_problem(tmp_path):
    mp.write(mp.Problem([mp.Buffer('"traceEvents":', 8), mp.Buffer("schemaVersion", 8)]), tmp_path / "a.json")
    assert len(mp.read(tmp_path / "a.json")) == 2
