"""Writes the macro that gives a model's whole arena, behind the checks that the build is the planned one."""

from collections.abc import Mapping
from dataclasses import replace

from memplan.formats.header import quoted
from memplan.runtimes.tflite.arena.builds import Build, Builds
from memplan.runtimes.tflite.arena.tail import Arena
from memplan.runtimes.tflite.file.model import ALIGNMENT, Model
from memplan.runtimes.tflite.file.offline_plan import read_offsets
from memplan.runtimes.tflite.firmware.guards import condition_for, configuration_lines, guard_lines


def arena_lines(model: Model, builds: Builds, prefix: str, *, head: int | None = None) -> list[str]:
    """Return C that defines `prefix`_ARENA_BYTES. `head` is that of a plan that the model does not hold."""
    offsets = read_offsets(model)

    def arena(build: Build) -> Arena:
        return build.arena(model, build.layout(model, offsets).head if head is None else head)

    by_gcc = [build for build in builds if build.devices and not build.arm_compiler]
    largest = max(by_gcc, key=lambda build: arena(build).size)
    unknown = arena(largest).unknown
    extra = f" + {prefix}_EXTRA_BYTES" if unknown else ""

    def definition(*covered: Build) -> list[str]:
        return [f"#define {prefix}_ARENA_BYTES ({max(arena(build).size for build in covered)}{extra})"]

    def by_compiler(build: Build) -> list[str]:
        # Only GCC's builds have been run, so no other compiler gets less.
        others = {condition: definition(build, other) for condition, other in _other_compilers(build).items()}
        return _branches(others, otherwise=definition(build))

    if len(by_gcc) == 1:
        sizes = by_compiler(largest)
    else:  # Firmware is built for one device, and need not have the arena of the hungriest.
        by_device = {condition_for(build): [_device_comment(build), *by_compiler(build)] for build in by_gcc}
        sizes = _branches(by_device, otherwise=definition(largest))
    checks = [*configuration_lines(builds), *guard_lines(builds[0])]
    return [*checks, *_comment(builds[0], unknown, prefix), *sizes]


def _branches(cases: Mapping[str, list[str]], otherwise: list[str]) -> list[str]:
    """Return a chain of `#if` with the lines of each case under its condition. Idle cases are left out."""
    lines: list[str] = []
    for condition, case in cases.items():
        if case != otherwise:
            lines += [f"#{'elif' if lines else 'if'} {condition}", *case]
    return [*lines, "#else", *otherwise, "#endif"] if lines else otherwise


def _device_comment(build: Build) -> str:
    return f"/* {', '.join(device.name for device in build.devices)} */"


def _comment(build: Build, unknown: tuple[str, ...], prefix: str) -> list[str]:
    where = f" on {build.devices[0].name}" if build.devices else ""
    lines = [f"/* The planned model's whole arena{where}. Align it to {ALIGNMENT} bytes. */"]
    if unknown:
        lines.append(f"/* What {', '.join(map(quoted, unknown))} asks for is not known. */")
        lines.append(f"/* Measure it, and define {prefix}_EXTRA_BYTES as that. */")
    return lines


def _other_compilers(by_gcc: Build) -> dict[str, Build]:
    """Return a Cortex-M's builds by compilers unlike GCC, under the condition that detects each."""
    if not by_gcc.devices[0].is_arm:
        return {}
    # Clang gives every enum four bytes, as the compilers for other processors do.
    wide_enums = replace(by_gcc, devices=(replace(by_gcc.devices[0], is_arm=False),))
    return {
        "defined(__ARMCC_VERSION)": by_gcc.by_arm_compiler(),
        "defined(__ARM_SIZEOF_MINIMAL_ENUM) && __ARM_SIZEOF_MINIMAL_ENUM == 4": wide_enums,
    }
