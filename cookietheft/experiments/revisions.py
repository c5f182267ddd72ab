"""Reading the runs of experiments and commits from their dvc.lock and from DVC's cache, without a checkout."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.params import RunSpec
from cookietheft.runtime.git import run_git

WORKSPACE = "workspace"
_EXPERIMENT_REFS = "refs/exps"


class Revision(NamedTuple):
    """A commit, an experiment or the workspace."""

    name: str
    commit: str | None
    """The commit's hash, or None for the workspace."""


class LockedRun(NamedTuple):
    """A run as dvc.lock records it. Each file is given by its hash in DVC's cache."""

    corpus: str
    method: str
    scores_directory: str
    table: str
    corpus_record: str
    folds: str
    upstream_settings: dict[str, Any]
    """The parameters of the stages that produced the run's inputs, by dotted key."""
    method_key: str
    """The key of the method's entry in params.yaml."""


def resolve_revisions(root: Path, names: Sequence[str]) -> list[Revision]:
    """Return the revisions to compare, with the baseline first."""
    head, workspace = _resolve_revision(root, "HEAD"), Revision(WORKSPACE, None)
    if not names:
        return [head, *_list_experiments(root, head.commit), workspace]
    revisions = [_resolve_revision(root, name) for name in dict.fromkeys(names)]
    if len(revisions) > 1:
        return revisions
    return [*revisions, workspace] if revisions[0].commit == head.commit else [head, *revisions]


def _resolve_revision(root: Path, name: str) -> Revision:
    if name == WORKSPACE:
        return Revision(name, None)
    process = run_git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    if not process.returncode:
        return Revision(name, process.stdout.strip())
    # As in DVC, an experiment of HEAD takes priority over a namesake of another commit.
    head = run_git(root, "rev-parse", "HEAD", check=True).stdout.strip()
    for baseline in (head, None):
        matches = [experiment for experiment in _list_experiments(root, baseline) if experiment.name == name]
        if len(matches) == 1:
            return matches[0]
    if matches:
        raise UserError(f"several commits have an experiment named {name}; pass its hash from `dvc exp list -A`")
    raise UserError(f"{name!r} is not a commit or a finished experiment; `dvc exp list -A` lists the experiments")


def _list_experiments(root: Path, baseline: str | None) -> list[Revision]:
    """Return the finished experiments of the commit `baseline`, or of all commits, oldest first."""
    pattern = f"{_EXPERIMENT_REFS}/{f'{baseline[:2]}/{baseline[2:]}' if baseline else '??/*'}/*"
    options = "--sort=refname", "--sort=committerdate", "--format=%(refname:lstrip=4) %(objectname)"
    lines = run_git(root, "for-each-ref", *options, pattern, check=True).stdout.splitlines()
    return [Revision(*line.split()) for line in lines]


def read_locked_runs(root: Path, revision: Revision) -> list[LockedRun]:
    """Return the runs of `revision` that have been cross-validated."""
    stages = _read_yaml(root, revision, paths.DVC_LOCK).get("stages", {})
    groups = _read_yaml(root, revision, paths.PARAMS).get("runs") or {}
    producers = {out["path"]: stage for stage in stages.values() for out in stage.get("outs", ())}
    runs = []
    # dvc.lock keeps the records of stages that no longer exist, so params.yaml decides which runs are current.
    for group, entries in groups.items():
        for name, values in entries.items():
            if stage := stages.get(f"evaluate_{group}@{name}"):
                runs.append(_build_locked_run(name, RunSpec.parse(values, f"runs.{name}"), stage, producers))
    return runs


def _build_locked_run(name: str, spec: RunSpec, stage: Mapping[str, Any], producers: Mapping[str, Any]) -> LockedRun:
    files = [*(out for producer in producers.values() for out in producer["outs"]), *stage["deps"], *stage["outs"]]
    hashes = {Path(file["path"]): file.get("md5", "") for file in files}  # those that the stage read come last
    settings: dict[str, Any] = {}
    pending, visited = list(stage["deps"]), set()
    while pending:
        if (path := pending.pop()["path"]) in producers and path not in visited:
            visited.add(path)
            pending += producers[path].get("deps", ())
            settings.update(flatten_settings(producers[path].get("params", {}).get(paths.PARAMS.name, {})))
    return LockedRun(
        spec.corpus,
        spec.get_label(name),
        scores_directory=hashes.get(paths.SCORES / name, ""),
        table=hashes.get(paths.get_table_path(spec.corpus), ""),
        corpus_record=hashes.get(paths.get_corpus_record_path(spec.corpus), ""),
        folds=hashes.get(paths.get_folds_path(spec.corpus), ""),
        upstream_settings=settings,
        method_key=f"methods.{spec.method}",
    )


def flatten_settings(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested `values` with their dotted keys, as `dvc exp run -S` names them."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten_settings(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _read_yaml(root: Path, revision: Revision, path: Path) -> dict[str, Any]:
    """Return the content of the file at `path` in `revision`, or an empty mapping if it has no such file."""
    if revision.commit:
        text = run_git(root, "show", f"{revision.commit}:./{path}").stdout
    else:
        text = (root / path).read_text(encoding="utf-8") if (root / path).exists() else ""
    try:
        return YAML(typ="safe").load(text) or {}
    except YAMLError:
        raise UserError(f"{path} is not valid YAML in {revision.name}; resolve any merge conflict in it") from None
