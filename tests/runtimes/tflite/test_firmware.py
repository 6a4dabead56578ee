"""The C++ files and the header for a model. The host's compiler judges them, with a mock of the runtime."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import memplan as mp
from memplan.runtimes import tflite
from memplan.runtimes.tflite.file.builder import ModelBuilder
from memplan.runtimes.tflite.firmware.resolver import registering_method
from memplan.runtimes.tflite.kernels.devices import DEVICES
from tests.cli.running import run
from tests.runtimes.tflite.layers import Layer, layer_model

EXAMPLE = tflite.example_model()
CORTEX_M = ["__ARM_ARCH_PROFILE=77"]
DSP = [*CORTEX_M, "__ARM_FEATURE_DSP"]
HELIUM = [*DSP, "__ARM_FEATURE_MVE=3"]
ESP = ["ESP_PLATFORM", "CONFIG_NN_OPTIMIZED"]
# These are the macros that each toolchain and build system define.
BUILDS = {
    "host": [],
    "plain": [*CORTEX_M, "CMSIS_NN"],
    "dsp": [*DSP, "CMSIS_NN"],
    "helium": [*HELIUM, "CMSIS_NN"],
    "helium for size": [*HELIUM, "CMSIS_NN", "KERNELS_OPTIMIZED_FOR_SIZE"],
    "dsp with compression": [*DSP, "CMSIS_NN", "USE_TFLM_COMPRESSION"],
    "dsp without CMSIS-NN": DSP,
    "cortex-a": ["__ARM_ARCH_PROFILE=65", "__ARM_FEATURE_DSP", "CMSIS_NN"],
    "esp32": [*ESP, "CONFIG_IDF_TARGET_ESP32"],
    "esp32-s3": [*ESP, "CONFIG_IDF_TARGET_ESP32S3"],
    "esp32-s3 unoptimised": ["ESP_PLATFORM", "CONFIG_IDF_TARGET_ESP32S3"],
}
DEVICE_OF_BUILD = {"plain": "cortex-m3", "dsp": "cortex-m4", "helium": "cortex-m55", "esp32": "esp32"}
MOCK_RESOLVER = """
#include <cstdio>
enum TfLiteStatus { kTfLiteOk };
#define TF_LITE_ENSURE_STATUS(status) status
#define METHOD(name) TfLiteStatus name() { std::fputs(#name " ", stderr); return kTfLiteOk; }
namespace tflite {
template <unsigned count> struct MicroMutableOpResolver {
  MicroMutableOpResolver() { std::fprintf(stderr, "%u ", count); }
  METHOD(AddAdd) METHOD(AddConv2D) METHOD(AddRelu)
};
}
"""
MAIN = """
#include "model.h"
int main() {
  ModelOpResolver resolver;
  std::fwrite(g_model_data, 1, MODEL_DATA_BYTES, stdout);
  return RegisterModelOps(resolver) + reinterpret_cast<unsigned long>(g_model_data) % 16;
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "given.tflite").write_bytes(EXAMPLE)
    return tmp_path


@pytest.fixture
def compiler(folder):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    (runtime := folder / "tensorflow/lite/micro").mkdir(parents=True)
    (runtime / "micro_mutable_op_resolver.h").write_text(MOCK_RESOLVER)
    (folder / "sdkconfig.h").touch()

    def compile_with(*arguments, source=None):
        command = ["c++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "-I.", *arguments]
        return subprocess.run(command, input=source, capture_output=True, text=True, check=False)

    return compile_with


def arena_size(compiler, macros, header="model.h"):
    """Return the header's arena in a build that defines `macros`, or None if it stops that build."""
    source = f'#include "{header}"\n#include "{header}"\n{header[:-2].upper()}_ARENA_BYTES'
    result = compiler("-undef", "-E", "-P", *(f"-D{macro}" for macro in macros), "-xc++", "-", source=source)
    if result.returncode:
        assert "#error" in result.stderr
        return None
    return sum(map(int, re.findall(r"\d+", result.stdout.splitlines()[-1])))


def model_with(*kinds):
    builder = ModelBuilder()
    tensor = builder.convolution(builder.input([1, 4, 4, 4]), 4)
    for kind in kinds:
        tensor = builder.apply(kind, [tensor])
    builder.output(tensor)
    return builder.finish()


def test_the_files_compile_to_the_model_and_register_each_operator_once(compiler, folder):
    tflite.write_firmware(model := model_with("RELU", "RELU"), "model.cc")
    assert compiler("model.cc", "-xc++", "-", "-o", "firmware", source=MAIN).stderr == ""
    result = subprocess.run([folder / "firmware"], capture_output=True, check=True)
    assert (result.stdout, result.stderr.split()) == (model, [b"2", b"AddConv2D", b"AddRelu"])


@pytest.mark.parametrize(
    ("options", "accepted"),
    [
        ({}, set(BUILDS)),
        ({"device": "cortex-m0"}, {"plain"}),
        ({"device": "cortex-m4"}, {"dsp"}),
        ({"device": "cortex-m85"}, {"helium"}),
        ({"device": "esp32"}, {"esp32"}),
        ({"device": "esp32-s3"}, {"esp32-s3"}),
        ({"device": "cortex-m4", "kernels": "reference"}, {"dsp without CMSIS-NN"}),
        ({"kernels": "reference"}, {"host", "dsp without CMSIS-NN"}),
        ({"kernels": "cmsis-nn-helium"}, {"helium"}),
        ({"device": "cortex-m33", "kernels": "cmsis-nn-plain"}, {"plain"}),
        ({"device": "cortex-m55", "kernels": "cmsis-nn-dsp"}, {"dsp"}),
    ],
)
def test_only_the_planned_build_compiles_and_it_gets_the_printed_arena(compiler, folder, options, accepted):
    flags = [f"--{name}={value}" for name, value in options.items()]
    assert run("plan", "given.tflite", "-o", "model.cc", *flags).status == 0
    (folder / "tensorflow/lite/micro/micro_mutable_op_resolver.h").write_text("")
    planned = tflite.plan_model(EXAMPLE, **options)
    sizes = {name: arena_size(compiler, macros) for name, macros in BUILDS.items()}
    on_device = {name: planned.arenas.get(device) for name, device in DEVICE_OF_BUILD.items()}
    printed = {name: arena.size for name, arena in on_device.items() if arena and not options}
    if options == {"kernels": "reference"}:
        printed = {"dsp without CMSIS-NN": planned.arenas["cortex-m4"].size}
    assert sizes == {name: printed.get(name, planned.arena) if name in accepted else None for name in BUILDS}
    assert tflite.check_model("model.cc", **options).peak == planned.head


def test_without_a_device_arm_compiler_gets_its_own_arena_too(compiler):
    assert run("plan", "given.tflite", "--header", "plan.h").status == 0
    by_gcc = arena_size(compiler, BUILDS["dsp"], "plan.h")
    assert by_gcc < arena_size(compiler, [*BUILDS["dsp"], "__ARMCC_VERSION"], "plan.h")


def test_no_compiler_gets_less_than_gcc(compiler):
    model = layer_model(Layer("DEPTHWISE_CONV_2D", "int8", 1, 49, 40, 1, 8, 10, 8, 2, 2))
    planned = tflite.plan_model(model, device="m55")
    tflite.write_firmware(planned.data, "model.cc", device="m55")
    assert planned.arm_compiler_arena < planned.arena
    Path("tensorflow/lite/micro/micro_mutable_op_resolver.h").write_text("")
    assert arena_size(compiler, [*BUILDS["helium"], "__ARMCC_VERSION"]) == planned.arena


def test_other_compilers_get_their_own_arena(compiler):
    assert run("plan", "given.tflite", "--header", "plan.h", "--device", "m4").status == 0
    planned = tflite.plan_model(EXAMPLE, device="m4", reorder=False)
    assert arena_size(compiler, BUILDS["dsp"], "plan.h") == planned.arena
    assert arena_size(compiler, [*BUILDS["dsp"], "__ARMCC_VERSION"], "plan.h") == planned.arm_compiler_arena
    by_clang = arena_size(compiler, [*BUILDS["dsp"], "__ARM_SIZEOF_MINIMAL_ENUM=4"], "plan.h")
    assert planned.arena < by_clang <= planned.arm_compiler_arena


@pytest.mark.parametrize("output", ["planned.tflite", "plan.json"])
def test_the_header_option_gives_the_head_and_the_printed_arena(compiler, folder, output):
    result = run("plan", "given.tflite", "-o", output, "--header", "plan.h")
    assert f"→ {arena_size(compiler, [], 'plan.h'):,} bytes" in result.out
    assert "PLAN_WORKSPACE_SIZE" in (folder / "plan.h").read_text()
    assert "add -o" not in result.out


def test_a_header_without_its_model_comes_with_a_warning():
    assert "add -o" in run("plan", "given.tflite", "--header", "plan.h", "--device", "m4").out


def test_a_custom_operator_gets_room_in_the_resolver_and_no_promise(compiler, folder):
    tflite.write_firmware(model := model_with('*/ "mine" ??/\n#error'), "model.cc")
    assert compiler("-fsyntax-only", "model.cc").stderr == ""
    assert "MicroMutableOpResolver<2>" in (folder / "model.h").read_text()
    source = '#include "model.h"\nchar arena[MODEL_ARENA_BYTES];'
    assert "MODEL_EXTRA_BYTES" in compiler("-fsyntax-only", "-xc++", "-", source=source).stderr
    known = max(arena.size for arena in tflite.predict_arenas(model).values())
    (folder / "tensorflow/lite/micro/micro_mutable_op_resolver.h").write_text("")
    assert arena_size(compiler, ["MODEL_EXTRA_BYTES=100"]) == known + 100


@pytest.mark.parametrize("name", ["2 größe-v1.5.cpp", "int.cc", "-.cc"])
def test_any_file_name_gives_valid_names(compiler, name):
    tflite.write_firmware(model_with(), name)
    assert compiler("-fsyntax-only", f"./{name}").stderr == ""


@pytest.mark.parametrize("name", ['a"b.cc', "a\nb.cc", "a\\b.cc", "model.h", "model.c"])
def test_a_name_that_cannot_serve_is_refused(folder, name):
    with pytest.raises(mp.InvalidInput, match="Give a"):
        tflite.write_firmware(EXAMPLE, name)
    assert [path.name for path in folder.iterdir()] == ["given.tflite"]


def test_the_users_own_header_is_replaced_only_on_request(folder):
    (header := folder / "model.h").write_text("// mine\n")
    assert run("plan", "given.tflite", "-o", "model.cc").status == 2
    assert (header.read_text(), (folder / "model.cc").exists()) == ("// mine\n", False)
    assert run("plan", "given.tflite", "-o", "model.cc", "--header", header).status == 0
    requested = header.read_text()
    assert run("plan", "given.tflite", "-o", "model.cc").status == 0
    assert header.read_text() == requested


def test_the_header_never_replaces_the_input(folder):
    tflite.write_firmware(EXAMPLE, "first.cc")
    text = (folder / "first.cc").rename(folder / "model.h").read_text()
    assert "also an input" in run("plan", "model.h", "-o", "model.cc").err
    assert (folder / "model.h").read_text() == text


def test_the_library_goes_by_the_plans_record_and_refuses_a_plan_for_other_kernels(folder):
    planned = tflite.plan_model(EXAMPLE, kernels="reference")
    tflite.write_firmware(planned.data, "model.cc")
    assert "planned for the reference kernels" in (folder / "model.h").read_text()
    with pytest.raises(mp.InvalidPlan):
        tflite.write_firmware(planned.data, "other.cc", device="esp32")


def test_an_operator_that_the_runtime_lacks_is_refused():
    with pytest.raises(mp.InvalidInput, match="no GELU kernel"):
        tflite.write_firmware(model_with("GELU"), "model.cc")


def test_a_model_with_resource_variables_gets_their_table(shared, folder):
    tflite.write_firmware(shared / "models/tflite/mww_v2_vad.tflite", "vad.cc")
    assert "MicroResourceVariables::Create(allocator, 4)" in (folder / "vad.h").read_text()


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("AVERAGE_POOL_2D", "AddAveragePool2D"),
        ("L2_NORMALIZATION", "AddL2Normalization"),
        ("BATCH_TO_SPACE_ND", "AddBatchToSpaceNd"),
        ("SELECT_V2", "AddSelectV2"),
        ("PADV2", "AddPadV2"),
        ("CIRCULAR_BUFFER", "AddCircularBuffer"),
        ("SignalPCAN", "AddPCAN"),
        ("SignalMine", None),
    ],
)
def test_methods_are_named_as_in_the_runtime(kind, method):
    assert registering_method(kind) == method


@pytest.mark.parametrize("device", DEVICES)
def test_every_device_gets_a_check(folder, device):
    tflite.write_firmware(EXAMPLE, "model.cc", device=device)
    assert "Run memplan again with the right --device" in (folder / "model.h").read_text()
