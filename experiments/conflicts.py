"""Problems with declared conflicts beside their lifetimes: real kernels, and two streams of work."""

from random import Random
from time import process_time

import pandas as pd

import memplan as mp
from experiments.common import problems, proved
from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan.common.text import format_gap, format_seconds
from memplan.comparison import timed_warm

STEPS_PER_BARRIER = 50


def two_streams(buffers: int, random: Random) -> mp.Problem:
    """Two streams run at their own pace between barriers, so whatever they hold in one phase conflicts."""
    streams: list[list[mp.Buffer]] = [
        [
            mp.Buffer(f"s{stream}.{step}", 4096 * random.randint(1, 12), step, step + random.randint(2, 4))
            for step in range(buffers // 2)
        ]
        for stream in range(2)
    ]

    def phases(buffer: mp.Buffer) -> set[int]:
        return {step // STEPS_PER_BARRIER for step in range(buffer.start, buffer.stop)}

    conflicts = [(a.name, b.name) for a in streams[0] for b in streams[1] if phases(a) & phases(b)]
    return mp.Problem(streams[0] + streams[1], conflicts=conflicts)


def cases(settings: Settings) -> list[Row]:
    files = grid(problem=problems(settings, []), seed=[0]) if settings.folder else []
    generated = "two_streams:20" if settings.quick else "two_streams:400"
    return files + grid(problem=[generated], seed=settings.seeds(5))


def measure(problem: str, seed: int) -> Row:
    generator, _, buffers = problem.partition(":")
    is_generated = generator == "two_streams"
    stated = two_streams(int(buffers), Random(seed)) if is_generated else mp.read(problem)

    def solve() -> tuple[mp.Plan, float]:
        began = process_time()
        return mp.solve(stated, workers=1), process_time() - began

    (plan, seconds), _ = timed_warm(solve)
    row = {"set": problem if is_generated else "files", "buffers": len(stated), "seconds": seconds}
    return row | {"status": plan.status, "gap": plan.peak / plan.lower_bound - 1}


def report(frame: pd.DataFrame) -> str:
    table = [
        {"problems": name, "most buffers": f"{rows['buffers'].max():,}", "proved": proved(rows)}
        | {"worst gap": format_gap(rows["gap"].max())}
        | {"CPU time in all": format_seconds(rows["seconds"].sum())}
        for name, rows in frame.groupby("set", sort=False)
    ]
    return markdown(pd.DataFrame(table))


EXPERIMENT = Experiment(name="conflicts", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
