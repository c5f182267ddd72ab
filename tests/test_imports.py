"""Tests that the package has no import cycles."""

import ast
import graphlib
from pathlib import Path

import cookietheft

PACKAGE_DIRECTORY = Path(cookietheft.__file__).parent
MODULE_PATHS = {
    ".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts): path
    for path in PACKAGE_DIRECTORY.rglob("*.py")
}


def iter_imported_modules(path):
    """Yield the cookietheft modules that the file at `path` imports, including inside functions."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("cookietheft"):
            names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
            yield from {name.removeprefix("cookietheft.") for name in names} & MODULE_PATHS.keys()


def test_modules_have_no_import_cycle():
    graph = {name: set(iter_imported_modules(path)) for name, path in MODULE_PATHS.items()}
    assert any(graph.values())
    graphlib.TopologicalSorter(graph).prepare()


def test_subpackages_have_no_import_cycle():
    graph = {}
    for name, path in MODULE_PATHS.items():
        subpackage = name.split(".")[0]
        imported_subpackages = {module.split(".")[0] for module in iter_imported_modules(path)}
        graph.setdefault(subpackage, set()).update(imported_subpackages - {subpackage})
    graphlib.TopologicalSorter(graph).prepare()
