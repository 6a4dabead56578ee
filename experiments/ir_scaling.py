"""How the IR scales: from text to plan, and each pass, at 10,000 and 100,000 instructions."""

import dataclasses
import gc
import itertools
import math
import random
from collections.abc import Callable
from functools import partial
from time import perf_counter

import pandas as pd

from experiments.runner import Experiment, Row, Settings, grid, markdown
from memplan import ir
from memplan.common.text import format_seconds

TEXT_TO_PLAN = "text to plan"
PASSES = (*ir.passes.DEFAULT_PASSES, ir.passes.lift_allocations)


def network(count: int) -> str:
    """A straight-line model with skip connections, as Glow dumps it. Allocs count as instructions."""
    chooser = random.Random(0)
    code, live = [], ["x"]
    for layer in range(count // 3):
        size = chooser.choice([64, 256, 256, 1024])
        code.append(
            f"%t{layer} = allocactivation  {{ Ty: float<{size}>}} // size: {4 * size} // Users: @in 1"
        )
        inputs = f"@in %{live[-1]}, @in %{chooser.choice(live)}, @in %w"
        code.append(f"%conv{layer} = convolution @out %t{layer}, {inputs} {{ Kernels: [3, 3], Group: 1}}")
        live.append(f"t{layer}")
        if len(live) > 6:
            name = live.pop(chooser.randrange(1, 5))
            code.append(f"%free{name} = deallocactivation @out %{name}")
    code.append("%last = gather @out %y, " + ", ".join(f"@in %{name}" for name in live))
    code += [f"%free{name} = deallocactivation @out %{name}" for name in live[1:]]
    kinds = {"x": "mutable", "y": "mutable", "w": "const"}
    weights = [f"  %{name} = WeightVar float<256> {kind} // size: 1024" for name, kind in kinds.items()]
    lines = (f"  {number} {line}" for number, line in enumerate(code))
    return "\n".join(["function main", "declare {", *weights, "}", "code {", *lines, "}"])


def chain(count: int) -> str:
    """Our own text, with a new tensor for every instruction and lifetimes left to the analysis."""
    chooser = random.Random(0)
    declarations, code = ["input t0: f32[256]", "output y: f32[256]"], []
    for layer in range(1, count):
        declarations.append(f"activation t{layer}: f32[{chooser.choice([64, 256, 256, 1024])}]")
        skip = max(layer - int(chooser.paretovariate(1)), 0)
        code.append(f"{chooser.choice(['conv', 'add'])} out:t{layer} in:t{layer - 1} in:t{skip}")
    return "\n".join([*declarations, "function main {", *code, f"copy2 out:y in:t{count - 1}", "}"])


_BLOCK_TENSORS = {"a": "1,16", "b": "1,16", "c": "2,16", "d": "1,16", "e": "1,16", "dead": "8", "t": "4,16"}
_BLOCK = """\
alloc e{n}
conv out:a{n} in:r{p}
relu out:b{n} in:a{n}
pool out:dead{n} in:b{n}
conv out:d{n} in:r{p}
concat out:c{n} in:b{n} in:d{n}
extracttensor out:e{n} in:c{n} offsets=[1,0]
touch out:r{n}
for i < 4 {{
  alloc t{n}
  for j < 16 {{
    let v = e{n}[0, j] * 2
    t{n}[i, j] = v + i
  }}
  for j < 16 {{ r{n}[0, j] = r{n}[0, j] + t{n}[i, j] }}
  dealloc t{n}
}}
if r{n}[0, 0] > 0 {{ call tune inout:r{n} }} else {{ neg out:r{n} in:r{n} }}
dealloc e{n}"""
_BLOCK_STATEMENTS = 20


def structured(count: int) -> str:
    """Loops, branches, calls and slices, with work for every pass in every block."""
    blocks = range(1, count // _BLOCK_STATEMENTS + 1)
    lines = ["input r0: f32[1,16]", "output y: f32[1,16]", "parameter p: f32[1,16]"]
    for n, (name, shape) in itertools.product(blocks, {**_BLOCK_TENSORS, "r": "1,16"}.items()):
        lines.append(f"activation {name}{n}: f32[{shape}]")
    lines += ["function tune inout:p { scale inout:p }", "function main {"]
    lines += [_BLOCK.format(n=n, p=n - 1) for n in blocks]
    return "\n".join([*lines, f"relu out:y in:r{blocks[-1]}", "}"])


PROGRAMS = {"Glow dump": network, "straight line": chain, "loops and calls": structured}


def cases(settings: Settings) -> list[Row]:
    return grid(program=PROGRAMS, instructions=[100, 200] if settings.quick else [10_000, 100_000])


def measure(program: str, instructions: int) -> Row:
    """The passes are timed on the one program that gives them all work."""
    write = PROGRAMS[program]
    ir.plan(ir.parse(write(100)), ())  # Imports and compilation are not the subject.
    text = write(instructions)
    row = {f"{TEXT_TO_PLAN}: {program}": seconds(lambda: ir.plan(ir.parse(text), ()))}
    if write is structured:
        parsed = dataclasses.replace(ir.parse(text))
        for each in PASSES:
            # A fresh copy has no analyses, so that each pass pays for its own.
            row[each.__name__] = seconds(partial(each, dataclasses.replace(parsed)))
    return row


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    began = perf_counter()
    work()
    return perf_counter() - began


def report(frame: pd.DataFrame) -> str:
    times = frame.drop(columns="program").groupby("instructions").first()
    small, large = times.index
    table = [
        {
            "": stage,
            f"{small:,} instructions": format_seconds(before),
            f"{large:,} instructions": format_seconds(after),
            "growth": f"{after / before:.1f}x",
        }
        for stage, (before, after) in times.items()
    ]
    allowed = large * math.log(large) / (small * math.log(small))
    return f"{markdown(pd.DataFrame(table))}\n\nBetween these sizes, n log n grows {allowed:.1f}x."


EXPERIMENT = Experiment(name="ir_scaling", cases=cases, measure=measure, report=report)

if __name__ == "__main__":
    EXPERIMENT.main()
