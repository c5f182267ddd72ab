"""The declared dependencies."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.support.studies import REPOSITORY_ROOT


def read_lower_bounds():
    """Return the minimum version of each package that users install, by normalized name."""
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = project["dependencies"] + extras["audio"] + extras["cluster"] + extras["grammar"]
    return dict(re.match(r"([\w.-]+)>=([\w.]+)", requirement).groups() for requirement in requirements)


def test_dependency_lower_bounds_match_constraints():
    pinned = (REPOSITORY_ROOT / "constraints.txt").read_text().lower().replace("_", "-").split()
    unpinned = [name for name, version in read_lower_bounds().items() if f"{name}=={version}" not in pinned]
    assert unpinned == ["numpy"]  # its bound admits the version that OpenVINO needs, for the benchmarks


def test_imported_packages_are_declared():
    trees = [ast.parse(path.read_text()) for path in (REPOSITORY_ROOT / "cookietheft").rglob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"cookietheft"}
    distributions, declared = packages_distributions(), read_lower_bounds()
    assert not [
        package
        for package in packages
        if declared.keys().isdisjoint(name.lower().replace("_", "-") for name in distributions[package])
    ]
