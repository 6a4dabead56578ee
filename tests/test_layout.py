"""Holds the source to the layers that docs/architecture.md describes."""

import ast
import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import pytest

from memplan.solver.model.rules import Rules

ROOT = Path(__file__).resolve().parents[1]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]

# By package: its parts, lowest first. A part imports only from those before it.
LAYERS = {
    "memplan": (
        "heuristics solver common formats ir runtimes traces comparison reports plots inputs cli __main__"
    ),
    "memplan.heuristics": (
        "arrays intervals clock interpreter jit packing first_fit skyline reweighting task baselines methods"
    ),
    "memplan.solver": (
        "model verifier tuning budget reduction search local_search cpsat placement "
        "infeasibility assignment methods solve"
        " moves"
    ),
    "memplan.runtimes.tflite": (
        "file kernels arena lowering labels self_copies capacity loading host placement rewrites "
        "checking firmware planning summary trade_off example"
    ),
}

SOURCES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]).removesuffix(
        ".__init__"
    ): path
    for package, folder in SETUPTOOLS["package-dir"].items()
    for path in (ROOT / folder).rglob("*.py")
}


class Import(NamedTuple):
    importer: str
    imported: str
    for_types_only: bool


@cache
def imports():
    """List every import in the source, those inside functions too."""
    found = []
    for module, path in SOURCES.items():
        nodes = list(ast.walk(ast.parse(path.read_text())))
        guards = [n for n in nodes if isinstance(n, ast.If) and ast.unparse(n.test) == "TYPE_CHECKING"]
        guarded = {node for guard in guards for statement in guard.body for node in ast.walk(statement)}
        found += [Import(module, name, node in guarded) for node in nodes for name in modules_named_by(node)]
    return [each for each in found if each.importer != each.imported]


def modules_named_by(node):
    match node:
        case ast.Import():
            return [alias.name for alias in node.names]
        case ast.ImportFrom():
            assert node.level == 0, "Write imports in full, so that a search finds them."
            members = [f"{node.module}.{alias.name}" for alias in node.names]
            return [member if member in SOURCES else node.module for member in members]
    return []


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def part_of(package, module):
    """Name the folder or module directly inside `package` that holds `module`, if there is one."""
    return module.removeprefix(f"{package}.").partition(".")[0] if module.startswith(f"{package}.") else None


def loaded_by(package):
    """Find every module that running the code of `package` can import, directly or not."""
    graph = nx.DiGraph((each.importer, each.imported) for each in imports() if not each.for_types_only)
    return {name for module in graph if is_within(module, package) for name in nx.descendants(graph, module)}


def test_every_package_is_shipped():
    assert set(SETUPTOOLS["packages"]) == {name for name, path in SOURCES.items() if path.stem == "__init__"}


@pytest.mark.parametrize("package", LAYERS)
def test_every_part_has_a_layer(package):
    assert {part_of(package, module) for module in SOURCES} - {None} == set(LAYERS[package].split())


@pytest.mark.parametrize("package", LAYERS)
def test_imports_run_one_way(package):
    height = {part: position for position, part in enumerate(LAYERS[package].split())}
    upward = [
        f"{importer} imports {imported}"
        for importer, imported, _ in imports()
        if height.get(part_of(package, importer), len(height)) < height.get(part_of(package, imported), 0)
    ]
    assert upward == []


def test_only_the_command_imports_the_top_package():
    """Its names load on first use, which would hide an import from the tests here."""
    assert [
        i for i in imports() if i.imported == "memplan" and not is_within(i.importer, "memplan.cli")
    ] == []


@pytest.mark.parametrize("folder", SETUPTOOLS["package-dir"].values())
def test_no_modules_import_each_other_in_a_circle(folder):
    """Modules of one folder may name each other's types, since those imports never run."""
    graph = nx.DiGraph(
        (importer, imported)
        for importer, imported, for_types_only in imports()
        if imported in SOURCES and SOURCES[importer].is_relative_to(ROOT / folder)
        if not (for_types_only and SOURCES[importer].parent == SOURCES[imported].parent)
    )
    assert [sorted(circle) for circle in nx.strongly_connected_components(graph) if len(circle) > 1] == []


def test_the_verifier_shares_no_code_with_the_engines():
    verifier = "memplan.solver.verifier"
    allowed = [verifier, "memplan.solver.model", "memplan.heuristics.arrays", "memplan.heuristics.jit"]
    used = {each.imported for each in imports() if is_within(each.importer, verifier)} & SOURCES.keys()
    assert [name for name in used if not any(is_within(name, package) for package in allowed)] == []


def test_reports_load_no_matplotlib():
    assert "matplotlib.figure" in loaded_by("memplan.plots")
    assert [name for name in loaded_by("memplan.reports") if is_within(name, "matplotlib")] == []


def definitions(*folders):
    """Maps the name of each top-level function and class in the folders to its source."""
    texts = [path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    return {
        node.name: "\n".join(text.splitlines()[node.lineno - 1 : node.end_lineno])
        for text in texts
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }


def test_the_table_of_rules_leads_to_code_that_names_each_rule():
    section = (ROOT / "docs/architecture.md").read_text().partition("## Where each rule lives")[2]
    lines = section.partition("\n## ")[0].replace("`", "").splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| ")][1:]
    reductions = definitions("solver/model", "solver/reduction")
    places = [definitions(f) for f in ("solver/model", "solver/cpsat", "solver/verifier", "tests/solver")]
    assert set(Rules.__struct_fields__) <= {row[0] for row in rows}
    for rule, declaration, reduction, *others in rows:
        assert reduction in reductions
        sources = {name: place[name] for name, place in zip([declaration, *others], places, strict=True)}
        assert [name for name, source in sources.items() if rule not in source] == [], rule
