"""Lists the ways in which the firmware may be built. The runtime lays the arena out differently in each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from memplan.runtimes.tflite.arena.greedy import Layout, decoded_weights, replay
from memplan.runtimes.tflite.arena.tail import Arena, overhead, resource_table_size
from memplan.runtimes.tflite.file.model import Model
from memplan.runtimes.tflite.file.offline_plan import Offsets
from memplan.runtimes.tflite.kernels.devices import DEVICES, LIBRARIES, Device, find_device
from memplan.runtimes.tflite.kernels.profile import Profile, load_profile
from memplan.solver.model.errors import InvalidInput

Kernels: TypeAlias = str | Path | None
"""A built-in profile's name, or a file. None means the device's usual library or, without a device, "any"."""


@dataclass(frozen=True)
class Build:
    """One way to build the firmware."""

    profile: Profile
    devices: tuple[Device, ...] = ()
    """These all get the same arena. The host, which has no tail that we predict, has none."""
    arm_compiler: bool = False
    decodes_elsewhere: bool = False
    """If so, the outputs of DECODE have a memory of their own."""

    def by_arm_compiler(self) -> "Build":
        return replace(self, profile=self.profile.on(self.devices[0], arm_compiler=True), arm_compiler=True)

    def layout(self, model: Model, offsets: Offsets) -> Layout:
        return replay(model, self.profile, offsets, decoded_weights(model) if self.decodes_elsewhere else ())

    def arena(self, model: Model, head: int) -> Arena:
        if not self.devices:
            return Arena(head, tail=0, floor=0)
        return overhead(model, self.profile, self.devices[0]).arena(head)


Builds: TypeAlias = tuple[Build, ...]
"""A plan must suit all of these builds. It is made for the first, whose head is the one reported."""


def builds_for(kernels: Kernels, device: str | None) -> Builds:
    """Return the builds for a device or, without one, those for the host and for every built-in device."""
    if device is not None:
        named = find_device(device)
        profile = load_profile(kernels, named)
        _check_library(profile, named)
        by_gcc = Build(profile, (named,))
        return (by_gcc, by_gcc.by_arm_compiler()) if named.is_arm else (by_gcc,)
    profile = load_profile(kernels)
    # A user's file describes a library of its own, so the devices' usual ones do not come into it.
    general = profile if profile.name == "any" else replace(profile, is_reference=True)
    alike: dict[object, list[Device]] = {}
    for each in DEVICES.values():
        if profile.library in (None, each.library):
            alike.setdefault((general.on(each).library, each.is_arm), []).append(each)
    return Build(profile), *(Build(general.on(group[0]), tuple(group)) for group in alike.values())


def _check_library(profile: Profile, device: Device) -> None:
    if profile.library in LIBRARIES.values() and profile.library not in device.libraries:
        names = ", ".join(library.name for library in device.libraries)
        raise InvalidInput(
            f"{device.name} cannot run the kernels of {profile.name}. Leave --kernels out, or give one of "
            f"{names}, reference or any."
        )


def device_arenas(model: Model, builds: Builds, offsets: Offsets) -> Mapping[str, Arena]:
    """Return the arena on each device of the builds, by its name, as GCC compiles the firmware."""
    return by_device(builds, lambda build: build.arena(model, build.layout(model, offsets).head))


def by_device(builds: Builds, arena_of: Callable[[Build], Arena]) -> Mapping[str, Arena]:
    """Give each device the arena of its build by GCC."""
    arenas: dict[str, Arena] = {}
    for build in builds:
        if build.devices and not build.arm_compiler:
            arenas |= dict.fromkeys((device.name for device in build.devices), arena_of(build))
    return arenas


def arm_compiler_arena(model: Model, builds: Builds, offsets: Offsets) -> int | None:
    """Return the size of the arena under Arm Compiler 6, if that is one of the builds."""
    by_arm = next((build for build in builds if build.arm_compiler), None)
    return by_arm.arena(model, by_arm.layout(model, offsets).head).size if by_arm else None


def warnings_about(model: Model, builds: Builds) -> tuple[str, ...]:
    """Say which operators the builds' kernels may get wrong, and what the arena leaves out."""
    affected: dict[str, list[str]] = {}
    for operator, label in model.operator_labels.items():
        faults = (build.profile.fault(operator) for build in builds if not build.arm_compiler)
        for fault in filter(None, dict.fromkeys(faults)):
            affected.setdefault(fault, []).append(label)
    warnings = [f"operator {', '.join(labels)}: {fault}" for fault, labels in affected.items()]
    if table := resource_table_size(model):
        warnings.append(f"add {table:,} bytes if you create MicroResourceVariables in this same arena")
    return tuple(warnings)
