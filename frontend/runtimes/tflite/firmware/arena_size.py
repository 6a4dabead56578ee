"""Writes the macro that gives a model's whole arena, behind the checks that the build is the planned one."""

from dataclasses import replace

from memplan.formats.header import quoted
from memplan.runtimes.tflite.arena.builds import Build, Builds
from memplan.runtimes.tflite.arena.tail import Arena
from memplan.runtimes.tflite.file.model import ALIGNMENT, Model
from memplan.runtimes.tflite.file.offline_plan import read_offsets
from memplan.runtimes.tflite.firmware.guards import guard_lines


def arena_lines(model: Model, builds: Builds, prefix: str, *, head: int | None = None) -> list[str]:
    """Return C that defines `prefix`_ARENA_BYTES. `head` is that of a plan that the model does not hold."""
    offsets = read_offsets(model)

    def arena(build: Build) -> Arena:
        return build.arena(model, build.layout(model, offsets).head if head is None else head)

    by_gcc = [arena(build) for build in builds if build.devices and not build.arm_compiler]
    largest = max(by_gcc, key=lambda each: each.size)
    extra = f" + {prefix}_EXTRA_BYTES" if largest.unknown else ""

    def definition(size: int) -> str:
        return f"#define {prefix}_ARENA_BYTES ({size}{extra})"

    lines = [*guard_lines(builds[0]), *_comment(builds[0], largest, prefix)]
    if not (others := _other_compilers(builds)):
        return [*lines, definition(largest.size)]
    for position, (condition, build) in enumerate(others.items()):
        lines += [f"#{'elif' if position else 'if'} {condition}", definition(arena(build).size)]
    return [*lines, "#else", definition(largest.size), "#endif"]


def _comment(build: Build, arena: Arena, prefix: str) -> list[str]:
    where = build.devices[0].name if build.devices else "any built-in device, with GCC"
    lines = [f"/* The planned model's whole arena on {where}. Align it to {ALIGNMENT} bytes. */"]
    if arena.unknown:
        lines.append(f"/* What {', '.join(map(quoted, arena.unknown))} asks for is not known. */")
        lines.append(f"/* Measure it, and define {prefix}_EXTRA_BYTES as that. */")
    return lines


def _other_compilers(builds: Builds) -> dict[str, Build]:
    """Return a Cortex-M's builds by compilers unlike GCC, under the condition that detects each."""
    by_gcc, by_arm = builds[0], [build for build in builds if build.arm_compiler]
    if not by_arm:
        return {}
    # Clang gives every enum four bytes, as the compilers for other processors do.
    wide_enums = replace(by_gcc, devices=(replace(by_gcc.devices[0], is_arm=False),))
    return {
        "defined(__ARMCC_VERSION)": by_arm[0],
        "defined(__ARM_SIZEOF_MINIMAL_ENUM) && __ARM_SIZEOF_MINIMAL_ENUM == 4": wide_enums,
    }
