"""Models that are given as C arrays."""

import pytest

import memplan as mp
from memplan.runtimes import tflite
from memplan.runtimes.tflite.file import c_array
from memplan.runtimes.tflite.file.c_array import read_array
from tests.cli.running import run

EXAMPLE = tflite.example_model()


def xxd(data=EXAMPLE, name="model_tflite"):
    rows = [", ".join(f"0x{byte:02x}" for byte in data[at : at + 12]) for at in range(0, len(data), 12)]
    body = ",\n  ".join(rows)
    return f"unsigned char {name}[] = {{\n  {body}\n}};\nunsigned int {name}_len = {len(data)};\n"


def spelled(spell):
    return ",".join(map(spell, EXAMPLE))


FORMS = {
    "xxd": xxd(),
    "generator": f'#include "m.h"\n\nalignas(16) const unsigned char g_m[] = {{{spelled(hex)}}};\n',
    "upper case": f"const uint8_t m[] PROGMEM = {{{spelled('0X{:02X}U'.format)},}};",
    "decimal": f"const unsigned char m[{len(EXAMPLE)}] __attribute__((aligned(8))) = {{{spelled(str)}}};",
    "signed": f"const signed char m[] = {{{spelled(lambda byte: str(byte - 256 * (byte > 127)))}}};",
    "octal": f"std::array<uint8_t, {len(EXAMPLE)}> m{{{{{spelled('0{:o}'.format)}}}}};",
    "comments": "// Café's model {\n/* } */\n" + xxd().replace(",\n", ", /* 1, */ // 2, {\n"),
    "an old model in a comment": f"/*\n{xxd()}*/\n{xxd()}",
    "other code": 'extern "C" {\nconst char* s[] = {"a//b", "}"};\nint sizes[] = {1, 2};\n' + xxd() + "}\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_usual_form_gives_the_model(tmp_path, form):
    (path := tmp_path / "model.cc").write_text(FORMS[form], encoding="utf-8")
    assert read_array(path) == EXAMPLE


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_windows_gives_the_model(tmp_path, encoding):
    (path := tmp_path / "model.h").write_text(FORMS["comments"], encoding=encoding, newline="\r\n")
    assert read_array(path) == EXAMPLE


@pytest.mark.parametrize("suffix", [".cc", ".cpp", ".c", ".h", ".hpp", ".H"])
def test_an_array_is_planned_as_its_model_is(tmp_path, suffix):
    (path := tmp_path / f"model{suffix}").write_text(xxd())
    assert run("plan", path, "-o", tmp_path / "planned.tflite").status == 0
    assert (tmp_path / "planned.tflite").read_bytes() == tflite.plan_model(EXAMPLE).data
    assert list(mp.read(path).buffers) == list(tflite.read_problem(EXAMPLE).buffers)


def without_line(text, number):
    lines = text.splitlines(keepends=True)
    return "".join(lines[: number - 1] + lines[number:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no array"),
        ("extern const unsigned char g_model[];\n", "only declares"),
        (xxd(b"just some other bytes"), "no array"),
        (xxd() + xxd(name="second"), "2 models here"),
        (xxd()[:2000], "line 1: the array has no closing brace"),
        (without_line(xxd(), 50), f"its length is given as {len(EXAMPLE):,}"),
        (xxd().replace(",\n", ",\n0x100,\n", 1), "line 3: '0x100' is not a byte"),
        (xxd().replace(",\n", ",\n#if A\n", 1), "line 3: '#if A"),
        (xxd().replace(",\n", ",,\n", 1), "line 2: '' is not a byte"),
    ],
    ids=range(9),
)
def test_a_faulty_array_is_refused_with_its_place(tmp_path, text, message):
    (path := tmp_path / "model.cc").write_text(text)
    result = run("plan", path)
    assert result.status == 2
    assert "model.cc" in "".join(result.err.split())
    assert message in " ".join(result.err.split())


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(c_array, "MAX_SOURCE_BYTES", 100)
    (path := tmp_path / "model.cc").write_text(xxd())
    with pytest.raises(mp.InvalidInput, match="the limit is 100"):
        read_array(path)


def test_the_c_files_in_a_folder_of_problems_are_passed_over(tmp_path):
    mp.write(problem := mp.Problem([mp.Buffer("a", 16, 0, 1)]), tmp_path / "a.csv")
    mp.write(mp.solve(problem), tmp_path / "plan.h")
    result = run("compare", tmp_path, "--method", "first_fit")
    assert result.status == 0
    assert "plan.h" not in result.out + result.err
