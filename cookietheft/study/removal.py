"""`cookietheft remove`: taking a question or a method out of a study, with its runs and outputs."""

from contextlib import suppress
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.utils.serialize import modify_yaml

from cookietheft import paths
from cookietheft.errors import UserError
from cookietheft.runtime.files import remove_tree
from cookietheft.settings import format_suggestion
from cookietheft.study.params_file import ParamsFile
from cookietheft.study.params_validation import validate_params
from cookietheft.study.pruning import remove_corpora, remove_runs, remove_unused_inputs
from cookietheft.study.stage_outputs import find_foreign_files
from cookietheft.study.study_directory import open_dvc_repo


def remove_from_study(root: Path, name: str, corpus: str | None = None) -> list[str]:
    """Remove the question or method `name`, the latter only from `corpus` if given. Return the lines to print."""
    params_file = ParamsFile.read(root)
    before = params_file.to_study_params()
    labels = {
        label: None
        for run_name, run in before.all_runs.items()
        if corpus in (None, run.corpus)
        for label in (run.method, run.get_label(run_name))
    }
    if corpus and corpus not in before.corpora:
        raise UserError(f"invalid --from {corpus}: no such question; {format_suggestion(corpus, before.corpora)}")
    if not corpus and name in before.corpora:
        if name in labels:
            raise UserError(f"{name} is both a question and a method; remove the method first, with --from QUESTION")
        remove_corpora(params_file, [name])
    elif name in labels or (not corpus and name in before.methods):
        _remove_method(params_file, name, corpus)
    else:
        scope = f"{corpus} has no method" if corpus else "the study has no question or method"
        raise UserError(f"{scope} {name!r}; {format_suggestion(name, [*labels, *(() if corpus else before.corpora)])}")
    if not params_file.get_runs():
        raise UserError(f"removing {name} would leave the study with no run; add another corpus or method first")
    validate_params(params_file.params, root)
    if (after := params_file.to_study_params()) == before:
        raise UserError(f"{name} has no run, and another method inherits its settings; remove that method instead")

    old_stages = _list_stage_outputs(root)
    params_file.save()
    remaining_stages = _list_stage_outputs(root)
    kept_files = _delete_stages(root, {key: outs for key, outs in old_stages.items() if key not in remaining_stages})

    lines = [f"Removed the run {run}." for run in before.all_runs if run not in after.all_runs]
    lines += [f"Removed the external test {test}." for test in before.external if test not in after.external]
    lines += [
        f"The main method of {key} is now {fit.method}." for key, fit in after.fit.items() if fit != before.fit[key]
    ]
    if name in after.methods and not corpus:
        lines.append(f"Kept methods.{name} in params.yaml, since another method inherits from it.")
    return lines + [f"Kept {path.relative_to(root)}, which no stage wrote." for path in kept_files]


def _remove_method(params_file: ParamsFile, name: str, corpus: str | None) -> None:
    """Remove the runs that have the label or the method `name`, and each method entry that only they used."""
    runs = {
        run_name: run
        for run_name, run in params_file.get_runs().items()
        if corpus in (None, run.corpus) and name in (run.method, run.get_label(run_name))
    }
    with remove_unused_inputs(params_file):
        remove_runs(params_file, runs)
    for run in runs.values():
        if not params_file.get_run_labels(run.corpus):
            raise UserError(
                f"{name} is the only method of {run.corpus}; add another first, or remove {run.corpus} instead"
            )
    methods = params_file.get_section("methods")
    used = {run.method for run in params_file.get_runs().values()}
    used |= {values.get("parent") for values in methods.values() if values}
    for method in ({name, *(run.method for run in runs.values())} - used).intersection(methods):
        params_file.remove_entry("methods", method)


def _list_stage_outputs(root: Path) -> dict[str, list[Path]]:
    with open_dvc_repo(root) as repo:
        try:
            return {stage.addressing: [Path(out.fs_path) for out in stage.outs] for stage in repo.index.stages}
        except DvcException as error:
            raise UserError(f"DVC cannot read the pipeline: {error}") from None


def _delete_stages(root: Path, outputs_by_stage: dict[str, list[Path]]) -> list[Path]:
    """Delete the stages' outputs and their records in dvc.lock. Return the user's files in them, which are kept."""
    kept_files = []
    for output in (output for outputs in outputs_by_stage.values() for output in outputs):
        if not output.is_dir():
            output.unlink(missing_ok=True)
        elif output.parent != root / paths.PARALLEL and (foreign_files := find_foreign_files(output)):
            kept_files += foreign_files
            for path in sorted(set(output.rglob("*")).difference(foreign_files), reverse=True):
                with suppress(OSError):  # a directory that holds a kept file is not empty
                    path.rmdir() if path.is_dir() else path.unlink()
        else:
            remove_tree(output)
    if (root / paths.DVC_LOCK).exists():
        with modify_yaml(root / paths.DVC_LOCK) as lock:
            for stage in outputs_by_stage:
                lock.get("stages", {}).pop(stage, None)
    return kept_files
