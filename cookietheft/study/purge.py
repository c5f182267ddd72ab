"""Deleting all data that a study has derived from transcripts, and nothing else."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

from dvc.lock import LockError
from dvc.rwlock import rwlock
from filelock import Timeout
from ruamel.yaml import YAML, YAMLError

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.runtime.files import is_system_file, remove_tree
from cookietheft.runtime.git import run_git
from cookietheft.runtime.outputs import OutputManifest
from cookietheft.settings import load_yaml
from cookietheft.study import inputs
from cookietheft.study.dvc_cache import DvcCache
from cookietheft.study.exclusions.exclusion_list import ExclusionList
from cookietheft.study.stage_outputs import find_foreign_files
from cookietheft.study.study_directory import (
    STAGE_LOCK_LEASE_SECONDS,
    get_stage_lock,
    list_external_caches,
    open_dvc_repo,
)

_DVC_CACHE, _DVC_TEMPORARY = Path(".dvc/cache"), Path(".dvc/tmp")
_PRESERVED_DVC_STATE = ("lock", "rwlock", "rwlock.lock", "exps", "celery")
"""DVC's locks, and its queue of experiments, which holds only revisions and parameters."""
type StageRecord = dict[str, Any]
"""A stage's entry in dvc.lock, a .dvc file or DVC's run cache: its `cmd`, `params`, `deps` and `outs`."""


@contextmanager
def lock_for_purge(root: Path, params: Any) -> Iterator[None]:
    """Lock the study against DVC and the stages. Raise if one is running, or if an input would be deleted.

    DVC holds its repository lock between stages, and locks their outputs while they run. A queued experiment does
    both in a copy of the study, so its stages hold a further lock.
    """
    locations = inputs.InputLocations(root)
    directories = (*paths.PATIENT_OUTPUTS, *paths.PATIENT_CACHES, _DVC_CACHE, _DVC_TEMPORARY)
    for (key, path), directory in product(inputs.list_inputs(params, locations), directories):
        if locations.resolve_path(path).resolve().is_relative_to((root / directory).resolve()):
            raise UserError(
                f"{path} is inside {directory}, which would be deleted; move it to data/raw, and correct {key}"
            )
    with open_dvc_repo(root) as repo:
        repository_lock, hardlink = repo.lock, repo.config["core"].get("hardlink_lock", False)
        output_lock = rwlock(repo.tmp_dir, repo.fs, "cookietheft forget", [], [str(root / paths.DATA)], hardlink)
    with ExitStack() as locks:
        try:
            locks.enter_context(repository_lock)
            locks.enter_context(output_lock)
            # Only waiting distinguishes a running stage from one that was killed.
            locks.enter_context(get_stage_lock(root).write_lock(timeout=1.2 * STAGE_LOCK_LEASE_SECONDS))
        except Timeout, LockError:
            raise UserError(
                "DVC is running this study, and would write the participant's speech again; "
                "stop it or wait for it to finish, and repeat this command. Nothing has been changed"
            ) from None
        yield


def purge_derived_data(root: Path) -> list[str]:
    """Delete the derived data of all participants, since one participant's data cannot be isolated in old versions.

    Returns a line for each remaining file that may hold speech. The caller holds `lock_for_purge`.
    """
    root, remaining = root.resolve(), []
    records = _read_stage_records(root)
    cached_runs = [_parse_yaml(path.read_bytes()) for path in (root / _DVC_CACHE).glob("runs/*/*/*")]
    outputs = {root / out["path"] for record in records + cached_runs for out in _get_derived_files(record, "outs")}
    with suppress(Exception), open_dvc_repo(root) as repo:  # an invalid pipeline must not block a withdrawal
        outputs |= {Path(out.fs_path) for out in repo.index.outs if _is_pipeline_command(out.stage.cmd)}
    manifest, deletable = OutputManifest(root), [root / paths.REPORT]
    recorded, locations = manifest.read(), inputs.InputLocations(root)
    study_inputs = inputs.list_inputs(load_yaml(root / paths.PARAMS), locations)
    skipped = {root / paths.REPORT, *(locations.resolve_path(item.raw_path).resolve() for item in study_inputs)}
    for path in filter(Path.exists, recorded):
        is_aggregate = path.parent == root / paths.METRICS and path.suffix != paths.MANUSCRIPT.suffix
        if path in skipped or is_aggregate or path.is_relative_to(root / paths.DEMO):
            continue
        if not path.is_relative_to(root):
            remaining.append(f"{path}: the file was derived from this study, but is outside its directory")
        elif manifest.is_unmodified(path):
            deletable.append(path)
        else:
            remaining.append(f"{path}: the file was derived from this study, but may contain your edits")
    for path in (path for directory in paths.PATIENT_OUTPUTS for path in (root / directory).glob("*")):
        is_output = path in outputs or path.name.startswith(".draft-")
        foreign = find_foreign_files(path) if is_output else [path, *path.rglob("*")]
        deletable += [member for member in (path, *path.rglob("*")) if member not in foreign and not member.is_dir()]
        unknown = (
            file for file in foreign if file.is_file() and file not in recorded and not is_system_file(file.name)
        )
        remaining += [f"{file.resolve()}: this study has no record of writing it" for file in unknown]
    directories = [path for directory in paths.PATIENT_CACHES for path in (root / directory).glob("*")]
    for directory in (root / _DVC_TEMPORARY, root / _DVC_TEMPORARY / "exps"):
        directories += [path for path in directory.glob("*") if path.name not in _PRESERVED_DVC_STATE]

    user_outputs = [out for record in records if not _is_pipeline_command(record.get("cmd")) for out in record["outs"]]
    user_objects = {path for out in user_outputs for path in _list_objects(root / _DVC_CACHE, out.get("md5", ""))}
    remaining += sorted({f"{out['path']}: you added it to DVC, whose cache keeps its versions" for out in user_outputs})
    if not (root / _DVC_CACHE).is_symlink():  # otherwise it is among the external caches
        deletable += [path for path in (root / _DVC_CACHE).rglob("*") if path.is_file() and path not in user_objects]
    for cache in set(list_external_caches(root)):
        deletable += _find_in_shared_cache(cache, records)

    for path in [*deletable, *directories]:
        try:
            _delete_path(path, root)
        except OSError as error:
            remaining.append(f"{path}: {error.strerror}")
    exclusion_list = ExclusionList(root)
    exclusion_list.append_lines(paths.EXCLUSIONS_PURGED, exclusion_list.find_unpurged_withdrawals())
    return remaining


def _delete_path(path: Path, root: Path) -> None:
    """Delete `path`, and the directories under `root` that this leaves empty."""
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    elif path.exists(follow_symlinks=False):
        with suppress(OSError):
            path.chmod(0o600, follow_symlinks=False)  # Windows cannot delete a read-only file
        path.unlink()
    with suppress(OSError):
        for parent in path.relative_to(root).parents[:-2] if path.is_relative_to(root / paths.DATA) else ():
            (root / parent).rmdir()


def _read_stage_records(root: Path) -> list[StageRecord]:
    """Return the records of dvc.lock and of the .dvc files, in the workspace and in every commit and experiment."""
    options = ("--all", "--full-history", "-m", "--raw", "--no-abbrev", "--format=")
    changes = run_git(root, "log", *options, "--", "dvc.lock", "*.dvc")
    blobs = {line.split()[3] for line in changes.stdout.splitlines() if line.startswith(":")}
    contents = {run_git(root, "cat-file", "blob", blob).stdout for blob in blobs}
    files = [*root.glob("dvc.lock"), *(path for path in root.rglob("?*.dvc") if path.is_file())]
    documents = [*map(_parse_yaml, contents), *(_parse_yaml(path.read_bytes()) for path in files)]
    records = [record for document in documents for record in (document, *document.get("stages", {}).values())]
    return [record for record in records if "outs" in record]


def _find_in_shared_cache(cache: Path, records: list[StageRecord]) -> list[Path]:
    """Return the files that were derived from this study's corpora, in a cache that other projects may share.

    DVC's run cache also has runs that were never committed. One belongs to this study if it read one of its
    corpora, or read the output of such a run.
    """
    runs = {path: _parse_yaml(path.read_bytes()) for path in cache.glob("runs/*/*/*")}
    runs = {path: run for path, run in runs.items() if _is_pipeline_command(run.get("cmd"))}
    corpora = {path for record in records for path in _get_corpus_paths(record)}
    records, run_paths = list(records), []
    while True:
        # Unlike a table or a directory, a small JSON record can be identical in two studies.
        outs = (out for record in records for out in _get_derived_files(record, "outs"))
        output_hashes = {out.get("md5") for out in outs if not out["path"].endswith(".json")}
        related = [
            path
            for path, run in runs.items()
            if corpora.intersection(_get_corpus_paths(run))
            or output_hashes.intersection(dep.get("md5") for dep in _get_derived_files(run, "deps"))
        ]
        if not related:
            break
        run_paths += related
        records += [runs.pop(path) for path in related]
    files = (file for record in records for kind in ("deps", "outs") for file in _get_derived_files(record, kind))
    return run_paths + [path for md5 in {file.get("md5", "") for file in files} for path in _list_objects(cache, md5)]


def _is_pipeline_command(command: object) -> bool:
    return " -m stages." in str(command)


def _get_corpus_paths(record: StageRecord) -> list[str]:
    params = record.get("params", {}).get("params.yaml", {})
    return [values["path"] for key, values in params.items() if key.startswith("corpora.")]


def _get_derived_files(record: StageRecord, kind: str) -> list[dict[str, str]]:
    files = record.get(kind, ()) if _is_pipeline_command(record.get("cmd")) else ()
    return [file for file in files if Path(file["path"]).parent in (*paths.PATIENT_OUTPUTS, paths.METRICS)]


def _list_objects(cache: Path, md5: str) -> list[Path]:
    """Return the cache file for a hash and, for a directory's hash, that of each member."""
    dvc_cache = DvcCache(cache)
    return list(map(dvc_cache.get_path, [*dvc_cache.list_directory(md5).values(), md5])) if md5 else []


def _parse_yaml(text: bytes | str) -> dict[str, Any]:
    """Return the parsed mapping, or an empty one if the YAML is invalid.

    A version with merge conflicts is invalid, but names no file that its parent commits lack.
    """
    with suppress(YAMLError):
        return YAML(typ="safe").load(text) or {}
    return {}
