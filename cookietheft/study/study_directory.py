"""A study's directory: its format version, its copy of the pipeline, and its permissions."""

import json
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from configobj import ConfigObj, ConfigObjError
from dvc.exceptions import DvcException
from filelock import SoftReadWriteLock

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.runtime.files import replace_atomically, write_atomically
from cookietheft.runtime.fingerprints import PACKAGE_DIRECTORY
from cookietheft.runtime.hashing import hash_file, hash_text
from cookietheft.runtime.privacy import make_private, validate_output_git_ignored
from cookietheft.settings import load_yaml
from cookietheft.study.dvc_cache import DvcCache

STAGE_LOCK_LEASE_SECONDS = 10
STUDY_FORMAT = 4
TEMPLATE_DIRECTORY = (
    PACKAGE_DIRECTORY / "template" if (PACKAGE_DIRECTORY / "template").is_dir() else PACKAGE_DIRECTORY.parent
)
METADATA_FILE = "study.yaml"
FORMAT_1_METADATA_FILE = "environment.yaml"
_LINK_DIRECTORY_NAME = "cookietheft-links"


def is_source_checkout(root: Path) -> bool:
    """Return whether `root` is a checkout of cookietheft's source, whose pipeline is not a copy."""
    return (root / "cookietheft" / "__init__.py").exists()


def read_format_version(root: Path) -> int:
    """Return the study's format version, or raise if it is missing or newer than `STUDY_FORMAT`."""
    metadata_path = next(
        (root / name for name in (METADATA_FILE, FORMAT_1_METADATA_FILE) if (root / name).exists()), None
    )
    version = (load_yaml(metadata_path) or {}).get("format") if metadata_path else None
    if not isinstance(version, int):
        raise UserError(f"{root} has no format version; restore {METADATA_FILE} from git")
    if version > STUDY_FORMAT:
        raise UserError(f"a later version of cookietheft created this study (format {version}); upgrade cookietheft")
    return version


def validate_study_current(root: Path) -> None:
    """Raise if the study's format or its copy of the pipeline differs from this installation's."""
    if read_format_version(root) < STUDY_FORMAT or not (
        is_source_checkout(root) or _read_copied_hashes(root) == _hash_template_files()
    ):
        raise UserError("another version of cookietheft set up this study; `cookietheft run` brings it up to date")


def refresh_study(root: Path) -> None:
    """Update the study's permissions, recorded interpreter and copy of the pipeline for this installation."""
    _restrict_permissions(root)
    restrict_cache_permissions(root)
    (root / paths.PYTHON).write_text(sys.executable, encoding="utf-8")
    if not is_source_checkout(root):
        copy_pipeline(root, _read_copied_hashes(root))


def validate_no_edit_conflicts(root: Path, copied_hashes: Mapping[str, str]) -> None:
    """Raise if an upgrade would overwrite a user's edit. `copied_hashes` has each file's hash when last copied."""
    template_hashes = _hash_template_files()
    for name in {*copied_hashes, *template_hashes}:
        is_updated = template_hashes.get(name) != copied_hashes.get(name)
        if (
            is_updated
            and (root / name).exists()
            and _compute_short_hash(root / name) not in (copied_hashes.get(name), template_hashes.get(name))
        ):
            raise UserError(
                f"you edited {name}, and this version of cookietheft updates it; move your copy elsewhere and run again"
            )


def copy_pipeline(root: Path, copied_hashes: Mapping[str, str]) -> None:
    """Update the study's copy of the pipeline from the template, and record the new hashes."""
    validate_no_edit_conflicts(root, copied_hashes)
    template_hashes = _hash_template_files()
    for name in copied_hashes.keys() - template_hashes.keys():
        if (root / name).resolve().is_relative_to((root / "stages").resolve()):
            (root / name).unlink(missing_ok=True)
    for name, digest in template_hashes.items():
        if digest != copied_hashes.get(name) or not (root / name).exists():
            with replace_atomically(root / name) as temporary_path:
                shutil.copyfile(TEMPLATE_DIRECTORY / name, temporary_path)
    if (
        template_hashes != copied_hashes
        or not (root / METADATA_FILE).exists()
        or read_format_version(root) < STUDY_FORMAT
    ):
        lines = [f"  {name}: {json.dumps(digest)}\n" for name, digest in template_hashes.items()]
        with replace_atomically(root / METADATA_FILE) as temporary_path:
            temporary_path.write_text(f"# Written by cookietheft.\nformat: {STUDY_FORMAT}\ncopied:\n{''.join(lines)}")


def _read_copied_hashes(root: Path) -> dict[str, str]:
    return load_yaml(root / METADATA_FILE).get("copied", {}) if (root / METADATA_FILE).exists() else {}


def _hash_template_files() -> dict[str, str]:
    files = [
        TEMPLATE_DIRECTORY / "dvc.yaml",
        *sorted(TEMPLATE_DIRECTORY.glob("stages/*.py")),
        *sorted(TEMPLATE_DIRECTORY.glob("stages/plots/*.json")),
    ]
    return {path.relative_to(TEMPLATE_DIRECTORY).as_posix(): _compute_short_hash(path) for path in files}


def _compute_short_hash(path: Path) -> str:
    return hash_file(path)[:16]


def _restrict_permissions(root: Path) -> None:
    """Make data/ and .dvc/ private, and keep DVC's index inside the study.

    DVC's cache is world-readable, and by default its index is in a directory that all users share.
    """
    for directory in (root / paths.DATA, root / ".dvc"):
        directory.mkdir(exist_ok=True)
        make_private(directory)
    local_config = _load_dvc_config(root / ".dvc" / "config.local")
    previous_config = local_config.dict()
    dvc_directory = _ensure_dvc_safe_path(root / ".dvc")
    local_config.setdefault("core", {})["site_cache_dir"] = (dvc_directory / "tmp" / "site").as_posix()
    if dvc_directory.is_symlink():
        local_config.setdefault("cache", {})["dir"] = (dvc_directory / "cache").as_posix()
    elif _LINK_DIRECTORY_NAME in local_config.get("cache", {}).get("dir", ""):  # the study has moved
        del local_config["cache"]["dir"]
    if local_config.dict() != previous_config:
        local_config.write()


def _load_dvc_config(path: Path) -> ConfigObj:
    """Return a DVC config file as a `ConfigObj`, because DVC's writer accepts only ASCII."""
    try:
        return ConfigObj(str(path), encoding="utf-8", interpolation=False)
    except (ConfigObjError, UnicodeError) as error:
        raise UserError(f"{path} is damaged ({' '.join(str(error).split())}); correct it, or delete it") from None


def restrict_cache_permissions(root: Path) -> None:
    """Make DVC's cache private.

    `dvc cache dir` can move the cache out of the study. It stays readable by others only with DVC's `cache.shared`.
    """
    directory, is_shared = DvcCache.from_study(root)
    if directory.resolve().is_relative_to(root.resolve() / ".dvc"):
        return
    if directory.resolve() not in (external_caches := list_external_caches(root)):
        write_atomically(root / paths.EXTERNAL_CACHES, "\n".join(map(str, [*external_caches, directory.resolve()])))
    if not is_shared:
        validate_output_git_ignored(directory / "files", "`dvc cache dir`")
        directory.mkdir(parents=True, exist_ok=True)
        make_private(directory.resolve())


def list_external_caches(root: Path) -> list[Path]:
    """Return every directory outside the study that has been its DVC cache, so that `forget` can purge them."""
    list_path = root / paths.EXTERNAL_CACHES
    return list(map(Path, list_path.read_text(encoding="utf-8").splitlines())) if list_path.exists() else []


def open_dvc_repo(root: Path) -> Any:
    """Return the study as DVC's `Repo`, which is a context manager."""
    from dvc.repo import Repo  # imported lazily, since stages import this module but never need `Repo`

    try:
        return Repo(str(root))
    except DvcException as error:
        raise UserError(f"DVC cannot open the study: {error}") from None


def get_stage_lock(root: Path) -> SoftReadWriteLock:
    """Return the lock that each running stage holds for reading, and `forget` for writing.

    It works on NFS and Lustre. A killed holder is evicted after `STAGE_LOCK_LEASE_SECONDS`.
    """
    return SoftReadWriteLock(
        root / paths.STAGE_LOCK,
        heartbeat_interval=STAGE_LOCK_LEASE_SECONDS / 5,
        stale_threshold=STAGE_LOCK_LEASE_SECONDS,
    )


def _ensure_dvc_safe_path(directory: Path) -> Path:
    """Return `directory`, or a symbolic link to it if its path has braces or non-ASCII characters.

    DVC interprets braces in its cache's path as a template, and its queue fails on non-ASCII characters.
    """
    has_braces = bool({"{", "}"} & set(str(directory)))
    if str(directory).isascii() and not has_braces:
        return directory
    link = Path.home() / ".cache" / _LINK_DIRECTORY_NAME / hash_text(str(directory))
    try:
        link.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(directory, target_is_directory=True)
    except OSError:
        if has_braces:
            raise UserError(
                f"DVC cannot work under {directory.parent}; use a directory with no braces in its path"
            ) from None
        return directory
    return link
