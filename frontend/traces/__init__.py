"""Reads PyTorch's memory snapshots and profiler traces as problems. None of it needs torch."""

from os import PathLike
from pathlib import Path

from memplan.traces import profiler, snapshot
from memplan.traces.replay import Recording

__all__ = ["Recording", "read_recording"]


def read_recording(path: str | PathLike[str]) -> Recording:
    """Read a profiler trace (`.json`) or a CUDA memory snapshot, with what PyTorch itself reserved."""
    path = Path(path)
    return profiler.read(path) if path.suffix.lower() == ".json" else snapshot.read(path)
