import runpy
import sys
from types import ModuleType

import pytest

from memplan.heuristics import jit

SOURCE = """
from memplan.heuristics.jit import kernel

@kernel
def double(value):
    return 2 * value
"""


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Defines a kernel afresh, as a new process would, runs it, and tells whether it had to be compiled."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "_FIRST_CALLS", jit._FirstCalls(seconds=0))
    monkeypatch.setattr(jit, "KERNELS", [])
    monkeypatch.setitem(sys.modules, "sample", ModuleType("sample"))
    (tmp_path / "sample.py").write_text(SOURCE)

    def call(value=21):
        double = runpy.run_path(str(tmp_path / "sample.py"), run_name="sample")["double"]
        assert double(value) == 2 * value
        return bool(double.stats.cache_misses)

    return call


def test_a_kernel_is_compiled_only_once_interpreting_has_taken_too_long(tmp_path, compiles, monkeypatch):
    monkeypatch.setattr(jit, "_FIRST_CALLS", jit._FirstCalls(seconds=60))
    assert [compiles(21), compiles(0.25)] == [False, False]
    assert not list(tmp_path.rglob("*.nbc"))
    jit.stop_interpreting()
    compiles(21)
    assert len(list(tmp_path.rglob("*.nbc"))) == 2  # What was interpreted before is now cached too.


def flip_a_byte(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 0xFF]) + data[middle + 1 :]


DAMAGE = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "flipped": flip_a_byte,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"], ids=["index", "data"])
def test_a_damaged_cache_file_is_compiled_again_and_repaired(tmp_path, compiles, pattern, damage):
    assert [compiles(), compiles()] == [True, False]
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_the_entry_of_another_signature_is_not_run(tmp_path, compiles):
    assert [compiles(21), compiles(0.25)] == [True, True]
    for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert compiles(0.25)
