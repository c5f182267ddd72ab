"""Protecting a user's files inside the directories that stages replace."""

from pathlib import Path

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.runtime.files import is_system_file

_STAGE_FILES = {
    *("model.json", "arrays.npz"),
    *("manifest.json", "index.parquet", "vectors.npy"),
    *("run.json", "names.txt", "scores.parquet", "inner.parquet", "tasks.parquet"),
}
_PRETRAINED_DIRECTORIES = {"encoder", "source_encoder", "translator", "recogniser"}


def find_foreign_files(output: Path) -> list[Path]:
    """Return the files that no stage wrote inside a model, vector store or directory of scores."""
    members = (path.relative_to(output) for path in output.rglob("*") if path.is_file())
    return [
        output / member
        for member in members
        if member.name not in _STAGE_FILES
        and member.parts[0] not in _PRETRAINED_DIRECTORIES
        and not any(map(is_system_file, member.parts))
    ]


def validate_no_foreign_files(directory: Path, models: list[str], features: list[str]) -> None:
    """Raise if DVC, which deletes a stage's outputs before it runs, would delete a user's file with them."""
    outputs = [*(directory / paths.MODELS / name for name in models), *(directory / paths.SCORES).glob("*")]
    for output in [*outputs, *(directory / paths.VECTORS / name for name in features)]:
        if foreign := find_foreign_files(output):
            raise UserError(f"{foreign[0]} is inside {output}, which a run replaces; move the file elsewhere")
