import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

import memplan as mp
from memplan.formats.csv import table
from tests.formats.samples import AWKWARD_NAMES, saved

HEADER = "id,lower,upper,size\n"
CLEAN = HEADER + "café,0,3,4096\nb,2,5,16\n"
BUFFERS = mp.Buffer("café", 4096, 0, 3), mp.Buffer("b", 16, 2, 5)

AS_SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal comma": CLEAN.replace(",", ";").replace("4096", "4096,0"),
    "padding": CLEAN.replace(",", " , "),
    "quotes": '"id","lower","upper","size"\n"café","0","3","4096"\n"b", "2", "5", "16"\n',
    "headings": CLEAN.replace(HEADER, "Buffer ID, START ,Stop,Size (bytes)\n"),
    "name heading": CLEAN.replace("id,", "name,"),
    "other order": "size,upper,begin,buffer\n4096,3,0,café\n16,5,2,b\n",
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Buffers, by size; 2027\n,,,\n" + CLEAN,
    "remarks": "# " + CLEAN + "# the end\n",
    "remarks with commas": "# old,0,3,8\n" + CLEAN.replace("b,", "# layer 2, conv\n# padded,,,\nb,"),
    "remark that lists the columns": "# columns, id, lower, upper, size\n" + CLEAN,
    "header as a remark": "# " + CLEAN,
    "size (B)": CLEAN.replace("size", "Size (B)"),
    "size in bytes": CLEAN.replace("size", "size_in_bytes"),
    "units": CLEAN.replace("4096", "4 KiB").replace("16", "16B"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas in rows": HEADER + "café,0,3,4096,\nb,2,5,16,\n",
    "blank optional cells": HEADER[:-1] + ",alignment,hint,gaps,offset\ncafé,0,3,4096,,-1,,\nb,2,5,16,1,,,\n",
    "extra columns": ",id,lower,upper,size,height,weight_name\n0,café,0,3,4096,1,x\n1,b,2,5,16,2,y\n",
    "float": CLEAN.replace("4096", "4096.0"),
    "hexadecimal": CLEAN.replace("4096", "0x1000"),
    "savetxt": CLEAN.replace("4096", "4.096000000000000000e+03"),
    "inclusive end": "id,start,end,size\ncafé,0,2,4096\nb,2,4,16\n",
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, form):
    problem = mp.read(saved(tmp_path, "a.CSV", AS_SAVED[form]))
    assert problem.buffers == BUFFERS
    mp.write(problem, tmp_path / "again.csv")
    assert mp.read(tmp_path / "again.csv").buffers == BUFFERS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: found no header"),
        ("a,0,3,8\n", "line 1: found no header"),
        ("a,0,3,8\n" + CLEAN, "line 1: this looks like a buffer"),
        ("id,lower,size\na,0,8\n", "line 1: the column 'upper' is missing"),
        ("id,lower,upper,end,size\n", "line 1: the columns 'upper' and 'end' mean the same"),
        (CLEAN + "c,0,1,big\n", "line 4: the size 'big' is not a whole number"),
        (CLEAN + "\n\nc,0,1,-8\n", "line 6: Buffer 'c' has size -8"),
        (CLEAN + "c,,1,8\n", "line 4: the lower '' is blank"),
        (CLEAN + ",0,1,8\n", "line 4: the id is blank"),
        (CLEAN + "c,4,4,8\n", "line 4: buffer 'c' is never live.*--ends inclusive"),
        (CLEAN + "b,0,1,8\n", "line 4: The name 'b' is repeated"),
        (CLEAN + f"c,0,1,{2**63}\n", "line 4: .* does not fit in 64 bits"),
        (CLEAN + f"c,0,1,{'9' * 5000}\n", "line 4: .* 64 bits"),
        (CLEAN + f"c,0,1,{2**63 - 1}\n", "line 4: .*overflow"),
        (f"id,start,end,size\na,0,{2**63 - 1},8\n", "line 2: .* does not fit in 64 bits"),
        (CLEAN + 'c,0,1,"4,096"\n', "line 4: the size '4,096' is ambiguous"),
        (CLEAN + "c,0,1,4K\n", "line 4: the size '4K' is ambiguous"),
        ("name,first,last,size\na,0,1,8\n", "line 1: the column 'lower' is missing"),
        ("id,lower,upper,size (KB)\na,0,1,8\n", "line 1: .* with the sizes in bytes"),
        ("id,lower,upper,size (kbytes)\na,0,1,8\n", "line 1: .* with the sizes in bytes"),
        (CLEAN + "c,0,1,4.000\n", "line 4: the size '4.000' is ambiguous"),
        (CLEAN + "c,0,1,4,096\n", "line 4: expected 4 cells, found 5.*4096, not 4,096"),
        (HEADER + "c,0,1,4,096\n", "line 2: expected 4 cells, found 5"),
        ("id,lower,upper,size,offset\na,0,1,8\nc,0,1,4,128\n", "line 2: expected 5 cells, found 4"),
        (CLEAN + "c,0,1,12.5\n", "line 4: the size '12.5' is fractional"),
        (CLEAN + "c,0,1,1.04858E+06\n", "line 4: .* rounded by a spreadsheet"),
        (CLEAN + "c,0,1\n", "line 4: expected 4 cells, found 3"),
        (CLEAN + '"c,0,1,8\nd,0,1,8\n', "line 4: this is not valid CSV"),
        (CLEAN + "Total,2,8,4112\n", "line 4: this row sums the others"),
        ("id,lower,upper,size,offset\na,0,1,8,-1\n", "line 2: the offset is -1"),
        ("id,lower,upper,size,gaps\na,0,9,8,2:5\n", "line 2: the gap '2:5' is malformed"),
        ("id,lower,upper,size,gaps\na,0,9,8,2-15\n", "line 2: .* outside its lifetime"),
        (HEADER.strip() + ",x" * 1000, "line 1: past the limit of 1,000 columns"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else None,
)
def test_bad_input_names_the_file_the_line_and_the_cause(tmp_path, text, message):
    with pytest.raises(mp.InvalidInput, match=rf"bad\.csv, {message}"):
        mp.read(saved(tmp_path, "bad.csv", text))


@pytest.mark.parametrize(
    "heading",
    [
        *(
            "align",
            "Alignmnet",
            "algin",
            "memalign",
            "pool",
            "mem_pool",
            "POOLNAME",
            "read_only",
            "isReadOnly",
        ),
        *("is_constant", "ofset", "fixed_address", "gpas", "weight", "targets"),
    ],
)
def test_a_column_that_nearly_names_a_rule_is_never_ignored(tmp_path, heading):
    with pytest.raises(mp.InvalidInput, match=f"the column '{heading}' looks like a rule"):
        mp.read(saved(tmp_path, "a.csv", f"id,lower,upper,size,{heading}\na,0,1,8,1\n"))


def test_an_endless_line_is_refused_before_it_is_split(tmp_path):
    with pytest.raises(mp.InvalidInput, match="line 4: past the limit of 1,000,000 characters"):
        mp.read(saved(tmp_path, "a.csv", CLEAN + "," * 2_000_000))


def test_too_many_rows_are_refused_before_any_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_BUFFERS", 10)
    with pytest.raises(mp.InvalidInput, match="limit of 10 rows"):
        mp.read(saved(tmp_path, "a.csv", HEADER + "not even a row\n" * 200))


@pytest.mark.parametrize(
    ("heading", "ends", "extra"),
    [
        ("upper", None, 0),
        ("stop", None, 0),
        ("end", None, 1),
        ("upper", "inclusive", 1),
        ("end", "exclusive", 0),
    ],
)
def test_inclusive_ends_apply_to_gaps_but_not_to_kept_bytes(tmp_path, heading, ends, extra):
    path = saved(tmp_path, "a.csv", f"id,lower,{heading},size,gaps\na,-9,12,32,-5--2 7-9@0:16\n")
    gaps = mp.Gap(-5, -2 + extra), mp.Gap(7, 9 + extra, (0, 16))
    problem = mp.read(path, ends=ends)
    assert problem.buffers == (mp.Buffer("a", 32, -9, 12 + extra, gaps=gaps),)
    mp.write(problem, path)
    assert mp.read(path, ends=ends).buffers == problem.buffers


def test_the_output_is_the_inputs_rows_plus_offset(tmp_path):
    problem = mp.read(
        saved(tmp_path, "a.csv", "Title\nbuffer;start;end;size;op\na;0;1;0x10;=conv, 1\nb;1;1;8;\n")
    )
    aligned = problem.replace(pools=[mp.Pool("workspace", alignment=16)])
    mp.write(mp.Plan.from_offsets(aligned, [0, 16]), tmp_path / "plan.csv")
    expected = 'buffer,start,end,size,op,offset\na,0,1,0x10,"\'=conv, 1",0\nb,1,1,8,,16\n'
    assert (tmp_path / "plan.csv").read_text() == expected


def test_an_offset_column_is_filled_in_where_it_stands(tmp_path):
    problem = mp.read(saved(tmp_path, "a.csv", "id,offset,lower,upper,size\na,8,0,1,8\nb,,0,1,8\n"))
    mp.write(mp.solve(problem), tmp_path / "plan.csv")
    assert (tmp_path / "plan.csv").read_text() == "id,offset,lower,upper,size\na,8,0,1,8\nb,0,0,1,8\n"


def test_a_changed_problem_is_not_written_with_its_old_rows(tmp_path):
    changed = mp.read(saved(tmp_path, "a.csv", CLEAN)).replace(size=[1, 2])
    mp.write(changed, tmp_path / "b.csv")
    assert mp.read(tmp_path / "b.csv").size.tolist() == [1, 2]


def test_a_buffer_that_is_live_throughout_spans_every_step(tmp_path):
    mp.write(
        mp.Problem([*BUFFERS, mp.Buffer("state", 8, alignment=8, offset=16, hint=16)]), tmp_path / "a.csv"
    )
    assert mp.read(tmp_path / "a.csv").buffers[2] == mp.Buffer(
        "state", 8, 0, 5, alignment=8, offset=16, hint=16
    )


@pytest.mark.parametrize(
    "rules",
    [
        {"pools": [mp.Pool("sram"), mp.Pool("dram")]},
        {"pools": [mp.Pool("sram", base=4)]},
        {"pools": [mp.Pool("sram", reserved=[(0, 4)])]},
        {"pools": [mp.Pool("sram", capacity=9999)]},
        {"views": [mp.View("v", "b", 0, 4)]},
        {"conflicts": [("café", "b")]},
        {"in_place": [mp.InPlace("b", "café")]},
        {"overlaps": [mp.Overlap("b", "café", 4)]},
        {"timeline": False},
        {"buffers": [mp.Buffer("a", 8, pools=[])]},
    ],
)
def test_what_csv_cannot_express_is_refused_with_a_pointer_to_json(tmp_path, rules):
    with pytest.raises(mp.InvalidInput, match=r"cannot express.*\.json"):
        mp.write(mp.Problem(**{"buffers": BUFFERS} | rules), tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())


def test_no_cell_runs_as_a_formula(tmp_path):
    mp.write(mp.Problem([mp.Buffer(name, 1, 0, 1) for name in AWKWARD_NAMES]), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        names = [row["id"] for row in csv.DictReader(file)]
    assert [name for name in names if name.lstrip()[0] in "=+-@"] == ["-1"]
    assert list(mp.read(tmp_path / "a.csv").names) == AWKWARD_NAMES


@given(names=st.lists(st.text("a1'\"=-, \t\r\n#;\xa0", min_size=1, max_size=4), unique=True, max_size=4))
def test_any_names_read_back_unchanged(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    mp.write(mp.Problem([mp.Buffer(name, 1, 0, 1) for name in names]), path)
    assert list(mp.read(path).names) == names


def test_a_plan_is_matched_to_its_problem_by_name(tmp_path):
    plan = mp.read_plan(saved(tmp_path, "a.csv", "id,offset\nb,4096\ncafé,0\n"), mp.Problem(BUFFERS))
    assert plan.offsets.tolist() == [0, 4096]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("b,0\n", "does not place buffer 'café'"),
        ("b,0\ncafé,\n", "'café' has no offset"),
        ("b,0\ncafé,16\nb,8\n", "places 'b' more than once"),
        ("b,0\ncafé,16\nc,8\n", "places 'c', which the problem does not have"),
    ],
)
def test_a_plan_must_place_exactly_the_problems_buffers(tmp_path, rows, message):
    with pytest.raises(mp.InvalidPlan, match=message):
        mp.read_plan(saved(tmp_path, "a.csv", "id,offset\n" + rows), mp.Problem(BUFFERS))


def test_a_buffer_is_not_taken_for_a_remark_or_a_total(tmp_path):
    path = saved(tmp_path, "a.csv", HEADER + "#1,0,2,4\n# 2,0x0,0x2,0x4\nsum,1,3,8\n")
    assert mp.read(path).names == ("#1", "# 2", "sum")
