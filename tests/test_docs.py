"""Runs every example in the README and the manual, page by page, in an empty folder.

A `python` block is executed, each `$ memplan` line of a `console` block is run, and a block with
`title="name"` on its fence is saved under that name.
"""

import re
import shlex
import textwrap
from pathlib import Path

import pytest

from tests.cli.running import run

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

BLOCK = re.compile(
    r"^(?P<indent> *)```(?P<language>\w*)(?P<rest>.*)\n(?P<body>(?s:.*?))^(?P=indent)```", re.M
)
COMMAND = re.compile(r"^\$ memplan\b(?P<arguments>(?:.*\\\n)*.*)\n(?P<shown>(?:(?!\$ ).*\n)*)", re.M)
FAILURES = {"Infeasible": 1, "Invalid plan": 1, "Error": 2, "Undecided": 3}
EXTRAS = {"ai_edge_litert", "executorch", "flatbuffers", "joblib", "onnx", "tflite_micro", "torch"}


def run_command(arguments, shown):
    result = run(*shlex.split(arguments.replace("\\\n", " "), comments=True))
    if "extra: the module" in result.err:
        pytest.skip(result.err)
    assert result.status == FAILURES.get(shown.partition(":")[0], 0), f"memplan{arguments}\n{result.err}"
    printed = [line.split() for line in result.out.splitlines()]
    for line in re.findall(r"^ +(?:Status|Size) .*", shown, re.M):
        assert line.split() in printed, f"memplan{arguments}\n{result.out}"


def run_page(page):
    """Returns how many examples ran."""
    text, namespace, examples = page.read_text(encoding="utf-8"), {"__name__": "__main__"}, 0
    for block in BLOCK.finditer(text):
        body = textwrap.dedent(block["body"])
        if title := re.search(r'title="(.+?)"', block["rest"]):
            Path(title[1]).write_text(body, encoding="utf-8")
        elif block["language"] == "python":
            lines_above = "\n" * text.count("\n", 0, block.start("body"))  # A traceback then names the line.
            exec(compile(lines_above + body, page, "exec"), namespace)
            examples += 1
        elif block["language"] == "console":
            for command in COMMAND.finditer(body):
                run_command(command["arguments"], command["shown"])
                examples += 1
    return examples


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        examples = run_page(page)
    except ImportError as error:
        if (error.name or "").partition(".")[0] not in EXTRAS:
            raise
        pytest.skip(f"needs {error.name}")
    assert examples == len(
        re.findall(r"^ *(?:```python$|\$ memplan\b)", page.read_text(encoding="utf-8"), re.M)
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", re.sub(r"`[^`\n]*`", "", prose))
    assert [target for target in targets if not (page.parent / target).exists()] == []
