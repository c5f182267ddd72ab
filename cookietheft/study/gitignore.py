"""A study's .gitignore, an allow-list: git tracks settings and performance metrics, and nothing about people."""

from pathlib import Path

from cookietheft import paths
from cookietheft.runtime.files import write_atomically
from cookietheft.study.study_directory import METADATA_FILE, TEMPLATE_DIRECTORY, is_source_checkout

_ALLOWED_AT_ROOT = (
    *(".gitignore", ".dvcignore", ".dvc", "dvc.yaml", paths.PARAMS, METADATA_FILE, "*.lock"),
    *("stages", paths.CUSTOM_METHODS, paths.METRICS, paths.DATA, "README.md", "*.py", "*.R"),
)
_ALLOWED_METRICS = ("headline.json", "summary.json", "roc.csv", "confusion.csv", "shrinking.csv", "masking.csv")
_ALLOW_LIST = [
    "# Git takes only what is named here, as anything else may be patient data. Add a line for your own files.",
    "/*",
    *(f"!/{name}" for name in _ALLOWED_AT_ROOT),
    f"/{paths.METRICS}/*",
    *(f"!/{paths.METRICS}/{name}" for name in _ALLOWED_METRICS),
]


def update_gitignore(root: Path) -> None:
    """Write the allow-list and the template's rules, followed by any rules that the user has added."""
    path, template = root / ".gitignore", (TEMPLATE_DIRECTORY / ".gitignore").read_text(encoding="utf-8").splitlines()
    lines = template if is_source_checkout(root) else [*_ALLOW_LIST, "", *template]
    existing = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    write_atomically(path, "\n".join([*lines, *(line for line in existing if line not in lines), ""]))
