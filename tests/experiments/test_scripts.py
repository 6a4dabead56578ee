import re
import shutil
from pathlib import Path

import pytest

import experiments
import memplan as mp
from experiments import features, hard_problems, large_problems, perfect_packings, regenerate
from experiments.generators import sliced_packing
from experiments.processes import MEMPLAN, Finished
from experiments.runner import Settings
from memplan.cli import main


@pytest.fixture
def docs(tmp_path):
    return Path(shutil.copytree(regenerate.DOCS, tmp_path / "docs", ignore=shutil.ignore_patterns("*.png")))


def section(page, name):
    return re.search(f"<!-- {name} -->\n(.*)\n<!-- /{name} -->", page, re.S)[1]


def test_every_experiment_is_a_section_of_the_benchmarks_page():
    folder = Path(experiments.__file__).parent
    scripts = {path.stem for path in folder.glob("*.py") if "\nEXPERIMENT = " in path.read_text()}
    markers = set(re.findall(r"<!-- (\w+) -->", (regenerate.DOCS / "benchmarks.md").read_text()))
    assert scripts == regenerate.SECTIONS.keys() == markers - {"machine"}


@pytest.mark.parametrize("name", regenerate.SECTIONS)
def test_an_experiment_runs_quickly_from_a_fresh_clone_and_fills_its_section(name, docs, tmp_path):
    page = docs / "benchmarks.md"
    page.write_text(regenerate.fill(page.read_text(), name, "stale"))
    regenerate.regenerate(name, docs=docs, settings=Settings(quick=True, results=tmp_path))
    heading, rule, *rows = section(page.read_text(), name).split("\n\n")[0].splitlines()
    assert set(rule) == set("|:-")
    assert rows
    assert all(row.count("|") == heading.count("|") and "nan" not in row for row in rows)
    linked = re.findall(r"images/(.*?)\)", section(page.read_text(), name))
    assert [path.name for path in (docs / "images").iterdir()] == linked


def test_the_picture_of_the_demo_is_regenerated(docs):
    regenerate.regenerate("demo", docs=docs)
    assert (docs / "images" / "packing.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_screenshot_of_the_report_is_regenerated(docs):
    regenerate.regenerate("screenshot", docs=docs)
    assert (docs / "images" / "report.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("scaling", Settings(quick=True), "nothing worth quoting"),
        ("hard_problems", Settings(), "needs corpus/hard"),
        ("hard", Settings(), "no section 'hard'"),
    ],
)
def test_the_real_page_takes_no_stand_ins(name, settings, message):
    with pytest.raises(SystemExit, match=message):
        regenerate.regenerate(name, settings=settings)


def test_a_folder_of_files_takes_the_place_of_the_generators(tmp_path):
    for name in "first", "second":
        mp.write(sliced_packing(10).problem(), tmp_path / f"{name}.csv")
    (tmp_path / "README.md").touch()
    frame = hard_problems.EXPERIMENT.run(Settings(folder=tmp_path, results=tmp_path / "results"))
    assert set(frame["size"]) == {2**20}
    rows = [line.replace(" ", "").split("|") for line in hard_problems.report(frame).splitlines()[2:4]]
    assert [row[1:4] for row in rows] == [["first", "10", "5of5"], ["second", "10", "5of5"]]


@pytest.mark.parametrize("script", [hard_problems, large_problems, perfect_packings])
def test_omnimalloc_is_optional(script, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("experiments.common.find_spec", lambda name: None)
    script.EXPERIMENT.main(["--quick", "--results", str(tmp_path)])
    printed = capsys.readouterr()
    assert " - |" in printed.out
    assert "OmniMalloc is left out" in printed.err


@pytest.mark.parametrize("feature", features.FEATURES)
def test_every_feature_of_the_sweep_runs_both_ways(feature, monkeypatch):
    """The command runs in this process: starting Python for each would take most of a minute."""

    def run_here(*command, timeout):
        return Finished(0.0, 0, main(command[len(MEMPLAN) :]), "", "")

    monkeypatch.setattr(features, "run_process", run_here)
    for through in "library", "command":
        assert features.measure(feature, "cnn:20", 0, through, fresh=False)["status"] == "done"
