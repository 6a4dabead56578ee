"""Lists the processors that a model can be planned for. All have 32-bit pointers."""

from dataclasses import dataclass

from memplan.runtimes.tflite.kernels import cmsis_nn, esp_nn
from memplan.runtimes.tflite.kernels.library import Library
from memplan.solver.model.errors import InvalidInput


@dataclass(frozen=True)
class Device:
    name: str
    library: Library
    """These are the kernels that firmware for the device is usually built with."""
    is_arm: bool = True
    """For Arm, GCC makes an enum as small as it can, and there is a second compiler, which does not."""

    @property
    def libraries(self) -> tuple[Library, ...]:
        """It can run these built-in libraries. A Cortex-M may be built without its extensions."""
        paths = (cmsis_nn.PLAIN, cmsis_nn.DSP, cmsis_nn.HELIUM)
        return paths[: paths.index(self.library) + 1] if self.library in paths else (self.library,)


DEVICES = {
    device.name: device
    for device in (
        Device("cortex-m0", cmsis_nn.PLAIN),
        Device("cortex-m3", cmsis_nn.PLAIN),
        Device("cortex-m4", cmsis_nn.DSP),
        Device("cortex-m7", cmsis_nn.DSP),
        Device("cortex-m33", cmsis_nn.DSP),
        Device("cortex-m55", cmsis_nn.HELIUM),
        Device("cortex-m85", cmsis_nn.HELIUM),
        Device("esp32", esp_nn.ESP32, is_arm=False),
        Device("esp32-s3", esp_nn.ESP32_S3, is_arm=False),
    )
}
LIBRARIES = {device.library.name: device.library for device in DEVICES.values()}


def find_device(name: str) -> Device:
    """Look a device up. Case does not matter, and `m4` or `Cortex_M4F` will do for `cortex-m4`."""
    for device in DEVICES.values():
        short = _letters(device.name.removeprefix("cortex-"))
        if _letters(str(name)).removeprefix("cortex") in (short, f"{short}f", f"{short}plus"):
            return device
    raise InvalidInput(f"{name!r} is not a built-in device. Give one of {', '.join(DEVICES)}.")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
