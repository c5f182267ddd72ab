"""Fingerprints of what determines a module's results: the code that it can import, and its dependencies' versions.

Modules are parsed, never imported. Comments, docstrings and formatting do not affect a fingerprint.
"""

import ast
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from pathlib import Path
from typing import NamedTuple

from cookietheft.errors import UserError
from cookietheft.runtime.file_tracking import TRACKER, TrackedFiles, list_directory
from cookietheft.runtime.files import is_system_file
from cookietheft.runtime.hashing import hash_file, hash_text, hash_values

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_DISTRIBUTIONS_BY_MODULE = {
    "docx": ("python-docx",),
    "pylangacq": ("pylangacq", "rustling"),
    "sklearn": ("scikit-learn",),
    "transformers": ("transformers", "sentencepiece"),
    "webvtt": ("webvtt-py",),
}
_RESULT_INDEPENDENT_PACKAGES = {
    "dask",
    "distributed",
    "filelock",
    "huggingface_hub",
    "joblib",
    "pydantic",
    "rich",
    "ruamel",
    "threadpoolctl",
    "tqdm",
}


class ParsedModule(NamedTuple):
    """The code hash and the imports of one source file."""

    code_hash: str
    """The hash of the code, without comments, docstrings or formatting."""
    imports: list[str]
    """The dotted names of imported modules and symbols. A relative import keeps its leading dots."""


class Fingerprint(NamedTuple):
    """The hash of an import closure's code, and the version of each third-party package that it uses."""

    code: str
    packages: dict[str, str]


@dataclass
class SourceIndex:
    """An index of the modules of cookietheft and of the packages in `package_directories`."""

    package_directories: Mapping[str, Path] = field(default_factory=dict)
    parsed: dict[str, ParsedModule] = field(default_factory=dict)
    """The parsed modules, keyed by the hash of each file's bytes, so that they can be cached between runs."""
    _paths_by_module: dict[str, Path | None] = field(default_factory=dict)
    _modules_by_path: dict[Path, ParsedModule] = field(default_factory=dict)

    def compute_fingerprint(self, *modules: str, without: Collection[str] = ()) -> Fingerprint:
        """Return the fingerprint of `modules`. Imports of the modules in `without` are not followed."""
        files, external_packages = self.find_import_closure(modules, without)
        code_hashes = {module: self._load_module(path).code_hash for module, path in files.items()}
        for package, path in files.items():
            if path.name == "__init__.py":
                code_hashes |= {
                    f"{package}/{template.name}": hash_file(template)
                    for template in path.parent.glob("templates/*.html")
                }
        dependencies = external_packages - sys.stdlib_module_names - _RESULT_INDEPENDENT_PACKAGES
        return Fingerprint(
            hash_values(code_hashes),
            {
                name: installed_version
                for module in sorted(dependencies)
                for name, installed_version in _get_distribution_versions(module)
            },
        )

    def find_import_closure(
        self, modules: Iterable[str], without: Collection[str] = ()
    ) -> tuple[dict[str, Path], set[str]]:
        """Return the path of each module that `modules` import transitively, and the external packages imported."""
        files: dict[str, Path] = {}
        external_packages, pending = set(), list(modules)
        while pending:
            name = pending.pop()
            if name in files or name in without:
                continue
            package = name.rpartition(".")[0]
            pending += [package] if package else []
            if path := self._find_module_file(name):
                files[name] = path
                parent_package = name if path.name == "__init__.py" else package
                pending += [
                    _resolve_relative_import(imported, parent_package) for imported in self._load_module(path).imports
                ]
            elif not package and not self._get_package_directory(name):
                external_packages.add(name)
        return files, external_packages

    def get_used_modules(self) -> dict[str, ParsedModule]:
        """Return the entries of `parsed` that this index has used."""
        used_ids = {id(module) for module in self._modules_by_path.values()}
        return {key: module for key, module in self.parsed.items() if id(module) in used_ids}

    def _get_package_directory(self, package: str) -> Path | None:
        return PACKAGE_DIRECTORY if package == PACKAGE_DIRECTORY.name else self.package_directories.get(package)

    def _find_module_file(self, module: str) -> Path | None:
        if module not in self._paths_by_module:
            package, *submodules = module.split(".")
            root = self._get_package_directory(package)
            candidates = (
                [root.joinpath(*submodules, "__init__.py"), root.joinpath(*submodules).with_suffix(".py")]
                if root
                else []
            )
            self._paths_by_module[module] = next(filter(Path.is_file, candidates), None)
        return self._paths_by_module[module]

    def _load_module(self, path: Path) -> ParsedModule:
        if path not in self._modules_by_path:
            if (key := hash_file(path)) not in self.parsed:
                self.parsed[key] = _parse_module(path)
            self._modules_by_path[path] = self.parsed[key]
        return self._modules_by_path[path]


def hash_custom_code(model: str, methods_directory: Path) -> str:
    """Return the hash of the custom method `model` and of everything that it imports from `methods_directory`."""
    files, _ = SourceIndex({"methods": methods_directory}).find_import_closure([f"methods.{model}"])
    return hash_values(
        sorted(_parse_module(path).code_hash for path in files.values() if path.is_relative_to(methods_directory))
    )


def _parse_module(path: Path) -> ParsedModule:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not valid Python: {error}") from None
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _has_no_effect(statement)]
    return ParsedModule(hash_text(ast.unparse(tree)), sorted(set(_iter_imports(tree))))


def _has_no_effect(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return ast.unparse(statement.test) == "TYPE_CHECKING" and not statement.orelse
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _iter_imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (prefix + alias.name for alias in node.names)


def _resolve_relative_import(name: str, package: str) -> str:
    level = len(name) - len(name.lstrip("."))
    return f"{package.rsplit('.', level - 1)[0]}.{name[level:]}" if level else name


@cache
def _get_distribution_versions(module: str) -> list[tuple[str, str]]:
    try:
        return [(name, get_package_version(name)) for name in _DISTRIBUTIONS_BY_MODULE.get(module, [module])]
    except PackageNotFoundError:  # the distribution has another name (a lookup of about 1 s), or is not installed
        return [(name, get_package_version(name)) for name in packages_distributions().get(module, [])]


@cache
def get_package_version(name: str) -> str:
    """Return a package's version without the local label, so that CPU and GPU builds have the same version."""
    return version(name).partition("+")[0]


def hash_custom_files(
    settings: Mapping[str, object], methods_directory: Path, root: Path, model: str
) -> dict[str, str]:
    """Return the hash of each data file of the custom method `model`, by its name relative to the study.

    Those are the files in `methods_directory`, the files that `settings` name, and the files that the method has
    opened for reading in the study at `root`. Files that it writes are its caches, and are excluded.
    """
    relative_paths = (
        path.relative_to(methods_directory)
        for path in methods_directory.rglob("*")
        if path.suffix not in (".py", ".pyc")
    )
    names = {f"methods/{path.as_posix()}" for path in relative_paths if not any(map(is_system_file, path.parts))}
    names |= {value for value in settings.values() if isinstance(value, str) and len(value) < 250}
    tracked = TrackedFiles(root).read().get(model, {})
    read_names, written_names = set(tracked.get("read", ())), set(tracked.get("written", ()))
    if (TRACKER.methods_directory, TRACKER.model) == (methods_directory.resolve(), model):
        read_names, written_names = (
            read_names | TRACKER.get_names(TRACKER.read_signatures),
            written_names | TRACKER.get_names(TRACKER.written_paths),
        )
    files = {name: methods_directory.parent / name for name in sorted((names | read_names) - written_names)}
    return {
        name: hash_data_path(path)
        for name, path in files.items()
        if path.is_file() or (name in read_names and path.is_dir())
    }


def hash_data_path(path: Path) -> str:
    """Return the hash of a file's content, or of the names in a directory."""
    return hash_values(list_directory(path)) if path.is_dir() else hash_file(path)
