"""Writes the preprocessor checks that stop a build for a core or kernel library that a plan is not for."""

from typing import NamedTuple

from memplan.runtimes.tflite.arena.builds import Build, Builds
from memplan.runtimes.tflite.kernels.cmsis_nn import CmsisNn
from memplan.runtimes.tflite.kernels.devices import Device
from memplan.runtimes.tflite.kernels.esp_nn import EspNn
from memplan.runtimes.tflite.kernels.library import Library
from memplan.runtimes.tflite.kernels.profile import is_built_in

# These are the tests by which CMSIS-NN picks its code path.
_HELIUM = "(defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 1))"
_DSP = "defined(__ARM_FEATURE_DSP)"
_CORTEX_M = "defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'"
_CORES = {
    "plain": (f"{_CORTEX_M} && !{_DSP} && !{_HELIUM}", "a Cortex-M without the DSP extension"),
    "dsp": (f"{_CORTEX_M} && {_DSP} && !{_HELIUM}", "a Cortex-M with the DSP extension, and without Helium"),
    "helium": (f"{_CORTEX_M} && {_HELIUM}", "a Cortex-M with Helium"),
}
# TFLite Micro's build defines the name of its folder of optimised kernels. Espressif's always uses its own.
_LIBRARY_MACROS = ("CMSIS_NN", "XTENSA", "ARC_MLI", "CEVA", "HEXAGON", "ESP_NN", "ESP_PLATFORM")
_PLAN_AGAIN = "Run memplan again with the right --device and --kernels."


class Guard(NamedTuple):
    violation: str  # The build stops if this condition holds for the preprocessor.
    message: str

    @property
    def requirement(self) -> str:
        """This is the opposite condition. A violation is one term, so it needs no further brackets."""
        return f"!{self.violation}".removeprefix("!!")


_COMPRESSION = Guard(
    "defined(USE_TFLM_COMPRESSION)", "This arena is not sized for a build with USE_TFLM_COMPRESSION."
)


def configuration_lines(builds: Builds) -> list[str]:
    """Return the lines that bring in ESP-IDF's settings, if a check or a condition may need them."""
    needed = any(not device.is_arm for build in builds for device in build.devices)
    return ["#ifdef ESP_PLATFORM", '#include "sdkconfig.h"', "#endif"] if needed else []


def guard_lines(build: Build) -> list[str]:
    """Return the checks for a build. There are none if it names neither a device nor a built-in library."""
    checks = ([f"#if {violation}", f'#error "{message}"', "#endif"] for violation, message in _guards(build))
    return [line for check in checks for line in check]


def condition_for(build: Build) -> str:
    """Return the condition under which the preprocessor is part of this build, for any of its devices."""
    if isinstance(build.profile.library, CmsisNn | EspNn):
        return " && ".join(guard.requirement for guard in _guards(build))
    return _CORTEX_M if build.devices[0].is_arm else f"!({_CORTEX_M})"


def _guards(build: Build) -> list[Guard]:
    guards = [_processor_guard(device, build.profile.library) for device in build.devices]
    guards += [_COMPRESSION] if build.devices else []
    guards += _library_guards(build) if is_built_in(build.profile.name) else []
    return list(dict.fromkeys(guards))


def _processor_guard(device: Device, library: Library | None) -> Guard:
    """Check for the device. One that is planned for a simpler path of CMSIS-NN must be built for that."""
    cmsis_nn = library if isinstance(library, CmsisNn) else device.library
    return _core_guard(cmsis_nn) if isinstance(cmsis_nn, CmsisNn) else _chip_guard(device.name)


def _core_guard(library: CmsisNn) -> Guard:
    requirement, core = _CORES[library.path]
    return Guard(f"!({requirement})", f"This model is planned for {core}. {_PLAN_AGAIN}")


def _chip_guard(chip: str) -> Guard:
    target = f"CONFIG_IDF_TARGET_{chip.replace('-', '').upper()}"
    return Guard(f"!defined({target})", f"This model is planned for the {chip.upper()}. {_PLAN_AGAIN}")


def _library_guards(build: Build) -> list[Guard]:
    library = build.profile.library
    if isinstance(library, CmsisNn):
        linked = Guard(
            "!defined(CMSIS_NN)",
            "This model is planned for CMSIS-NN. If TFLite Micro is built with it, define CMSIS_NN for "
            "this file too. If not, run memplan again with --kernels reference.",
        )
        speed = Guard(
            "defined(KERNELS_OPTIMIZED_FOR_SIZE)",
            "This model is planned for kernels that are optimised for speed, which is the default.",
        )
        return [_core_guard(library), linked, *([speed] if library.path == "helium" else [])]
    if isinstance(library, EspNn):
        optimised = Guard(
            "!defined(CONFIG_NN_OPTIMIZED)",
            "This model is planned for the optimised kernels of ESP-NN. Set CONFIG_NN_OPTIMIZED.",
        )
        return [_chip_guard(library.chip), optimised]
    if not build.profile.is_reference:
        return []
    others = " || ".join(f"defined({macro})" for macro in _LIBRARY_MACROS)
    return [Guard(f"({others})", f"This model is planned for the reference kernels. {_PLAN_AGAIN}")]
