"""Reads the problems with moves, and their reference figures, from the public sets."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path

import memplan as mp


def read_case(path: Path, capacity: int, direct: bool) -> mp.Problem:
    """Under the contest's rule, every use of a buffer that does not start slow counts as a write."""
    data = json.loads(path.read_text())
    buffers = []
    for row, fields in enumerate(data["buffers"]):
        if data["rule"] == "contest" and not fields.get("starts_slow"):
            fields["writes"] = fields["uses"]
        buffers.append(mp.Buffer(str(row), **fields))
    return mp.Problem(buffers, [mp.Pool("fast", capacity, backing="slow", direct=direct), mp.Pool("slow")])


def cases(folder: Path) -> Iterator[tuple[dict[str, str], mp.Problem]]:
    with (folder / "expected.csv").open() as file:
        for row in csv.DictReader(file):
            yield (
                row,
                read_case(
                    folder / f"{row['instance']}.json", int(row["capacity"]), row["access"] == "direct"
                ),
            )
