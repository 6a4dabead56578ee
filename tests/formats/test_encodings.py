import codecs
import json

import pytest

import memplan as mp
from memplan.common.files import read_text
from tests.formats.samples import saved

ENCODINGS = {
    "utf-8": b"",
    "utf-8-sig": b"",
    "cp1252": b"",
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}
CSV = "id,lower,upper,size,note\r\ncafé,0,2,64,12 µs\r\nb,1,3,32,\r\n"
JSON = """{"version": 1, "buffers": [\r
{"name": "café", "size": 64, "start": 0, "stop": 2}, {"name": "b", "size": 32, "start": 1, "stop": 3}]}"""
PROGRAM = """alignment 16\r\ninput x: f32[4]\r\noutput y: f32[4]\r
activation "café": f32[16]\r\nactivation b: f32[8]\r
function main { p out:"café" in:x; q out:b in:"café"; r out:y in:b }\r\n"""


def encoded(text, encoding):
    return ENCODINGS[encoding] + text.encode(encoding)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("name", "text"), {"a.csv": CSV, "a.json": JSON, "a.ir": PROGRAM}.items())
def test_a_problem_reads_alike_in_every_encoding(tmp_path, name, text, encoding):
    plan = mp.solve(mp.read(saved(tmp_path, name, encoded(text, encoding))), method="first_fit")
    assert plan.pool_sizes[plan["café"].pool] == 96


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_kernel_profile_reads_alike_in_every_encoding(tmp_path, encoding):
    from memplan.common.typed_json import decode_json
    from memplan.runtimes.tflite.kernels.profile import Profile

    path = saved(tmp_path, "mine.json", encoded('{"version": 1, "description": "café"}', encoding))
    assert decode_json(path, Profile).description == "café"


@pytest.mark.parametrize("name", ["é", "€", "œ", "µs", "año", "größe", "“q”", "§§§¶", "ÀÉÎ", "Ã", "\x1b[1mé"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("rows_above", [0, 50_000])
def test_one_odd_name_is_enough_to_tell_the_encoding(tmp_path, name, encoding, rows_above):
    text = "a,0,1,8\n" * rows_above + f"{name},0,1,8\n"
    assert read_text(saved(tmp_path, "a.csv", text.encode(encoding))).splitlines()[-1] == f"{name},0,1,8"


@pytest.mark.parametrize("text", ["张量", "вход", "😀", "Ã©", '<?xml version="1.0" encoding="koi8-r"?>é', ""])
def test_valid_utf8_is_never_taken_for_anything_else(tmp_path, text):
    assert read_text(saved(tmp_path, "a.csv", text)) == text


@pytest.mark.parametrize(
    "content",
    [CSV.encode() + b"\x81", codecs.BOM_UTF8 + CSV.encode("cp1252"), CSV.encode("utf-16")[:-1]],
    ids=["in no encoding", "against its mark", "cut within a character"],
)
def test_damaged_text_is_refused(tmp_path, content):
    with pytest.raises(mp.InvalidInput, match=r"a\.csv: this is not UTF-8, .* Save the file as UTF-8"):
        mp.read(saved(tmp_path, "a.csv", content))


@pytest.fixture(params=["buffer", "pool", "view"])
def plan_with_surrogate(request):
    names = {"buffer": "a", "pool": "ram", "view": "v", request.param: "bad\ud800"}
    problem = mp.Problem(
        [mp.Buffer(names["buffer"], 8, 0, 1)],
        [mp.Pool(names["pool"])],
        [mp.View(names["view"], names["buffer"], 0, 4)],
    )
    return mp.Plan.from_offsets(problem, [0])


def test_json_refuses_a_lone_surrogate(tmp_path, plan_with_surrogate):
    for content in plan_with_surrogate, plan_with_surrogate.problem:
        with pytest.raises(mp.InvalidInput, match=r"bad\\ud800.* lone surrogate"):
            mp.write(content, tmp_path / "a.json")
    assert not list(tmp_path.iterdir())


def test_csv_refuses_a_lone_surrogate(tmp_path):
    with pytest.raises(mp.InvalidInput, match=r"bad\\ud800.* lone surrogate"):
        mp.write(mp.Problem([mp.Buffer("bad\ud800", 8, 0, 1)]), tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())


def test_a_lone_surrogate_is_shown_as_an_escape(tmp_path, plan_with_surrogate):
    mp.write(plan_with_surrogate, tmp_path / "a.h")
    assert json.dumps("bad\ud800") in (tmp_path / "a.h").read_text()
    for draw in mp.plot, mp.plot_timeline:
        draw(plan_with_surrogate).savefig(tmp_path / "a.svg")
