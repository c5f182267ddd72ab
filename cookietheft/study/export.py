"""`cookietheft export`: a tidy table for R or SPSS. It is patient data."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from dvc.exceptions import DvcException

from cookietheft import paths
from cookietheft.corpora import identifiers
from cookietheft.corpora.metadata.corpus_table import get_custom_columns
from cookietheft.corpora.visits import get_visit_indices
from cookietheft.errors import UserError
from cookietheft.features.description import describe_speech
from cookietheft.methods.registry import load_method
from cookietheft.params import StudyParams
from cookietheft.runtime.outputs import record_output, validate_output_path, write_output
from cookietheft.runtime.spreadsheets import format_csv
from cookietheft.schema import PARTICIPANT_COLUMNS
from cookietheft.study.artifacts import ArtifactStore
from cookietheft.study.change import build_change_columns
from cookietheft.study.context import StudyContext
from cookietheft.study.stamps import Stamper
from cookietheft.study.study_directory import open_dvc_repo
from cookietheft.targets import RegressionTarget, Target

_EXPORTED_STAGES = ("transcribe", "parse", "split", "translate", "chunk", "embed", "evaluate", "external")


def export_tables(root: Path, output_directory: Path) -> list[Path]:
    """Write a CSV file for each corpus to `output_directory`, and return the paths."""
    study = StudyContext(root, root)
    if outdated := _find_outdated_stages(study):
        raise UserError(f"the results are missing or out of date ({outdated[0]}); run `cookietheft run` first")
    tables = {
        paths.get_export_path(corpus, output_directory): _build_export_table(corpus, ArtifactStore(study))
        for corpus in study.params.corpora
    }
    contents = {path: format_csv(table) for path, table in tables.items()}
    for path, content in contents.items():
        validate_output_path(path, "--out", content=content)
    for path, content in contents.items():
        write_output(path, content, "--out")
        record_output(path)
    return list(tables)


def _find_outdated_stages(study: StudyContext) -> list[str]:
    """Return the outdated stages among those whose outputs are exported."""
    stamps = Stamper(study).find_outdated()
    with open_dvc_repo(study.root) as repo:
        try:
            status = repo.status()
        except DvcException as error:
            raise UserError(f"DVC cannot tell whether the results are current: {error}") from None
    # An output that is intact, and only missing from DVC's cache, is still current.
    changed = [stage for stage, changes in status.items() if not all(map(_is_only_uncached, changes))]
    return [stage for stage in stamps + changed if stage.startswith(_EXPORTED_STAGES)]


def _is_only_uncached(change: dict[str, dict[str, str]] | str) -> bool:
    return isinstance(change, dict) and set(change.get("changed outs", {"": ""}).values()) == {"not in cache"}


def _build_export_table(corpus: str, store: ArtifactStore) -> pd.DataFrame:
    params = store.study.params
    table, corpus_record = store.read_table(corpus), store.read_corpus_record(corpus)
    columns = {"file": table["listed_as"], "path": table["id"], "person": table["person"], "visit": _get_visits(table)}
    if corpus_record.has_several_tasks:
        columns["task"] = table["task"]
    columns["outcome"] = table["label"]
    if not isinstance(corpus_record.target, RegressionTarget):
        columns["class"] = table["label"].map(dict(enumerate(corpus_record.target.names)))
    metadata_columns = dict.fromkeys([*PARTICIPANT_COLUMNS, *corpus_record.covariates.values()])
    columns |= {name: table[name] for name in metadata_columns}
    main_method = params.all_runs[params.get_main_run_name(corpus)].method if corpus in params.fit else None
    methods_directory = store.study.workspace / paths.CUSTOM_METHODS
    content_units = (
        load_method(main_method, params.resolve_method_settings(main_method), methods_directory).needs().content_units
        if main_method
        else ()
    )
    columns |= dict(describe_speech(table, content_units).items())
    for label, run in _list_score_directories(corpus, params).items():
        for prefix, scores in ((label, store.read_scores(run)), (f"{label} task", store.read_scores(run, "tasks"))):
            if scores is not None:
                main_split_scores = scores[scores["split"] == params.cv.split]
                held_out = _average_held_out_scores(
                    main_split_scores if len(main_split_scores) else scores, table, corpus_record.target
                )
                columns |= {f"{prefix} {name}": column for name, column in held_out.items()}
    columns |= dict(build_change_columns(store, corpus, table).items())
    if corpus in params.demo:
        columns["data"] = pd.Series("synthetic", table.index)
    export_table = pd.DataFrame(columns, table.index).rename(columns=lambda name: re.sub(r"\W+", "_", name).strip("_"))
    # Custom columns keep their original headings, so that the export can be joined to the user's table.
    custom_columns = get_custom_columns(table)
    return export_table.join(custom_columns.drop(columns=custom_columns.columns.intersection(export_table.columns)))


def _get_visits(table: pd.DataFrame) -> pd.Series:
    """Return each transcript's visit from the metadata, or else numbered per participant in file name order."""
    if table["visit"].notna().any():
        return table["visit"]
    sort_keys = table["id"].map(
        lambda name: [token.zfill(12) for token in identifiers.tokenize_identifier(name.rpartition("/")[2])]
    )
    ordered = table.assign(number=get_visit_indices(table)).loc[sort_keys.sort_values(kind="stable").index]
    return ordered.groupby("speaker")["number"].transform(lambda numbers: numbers.factorize()[0] + 1)


def _list_score_directories(corpus: str, params: StudyParams) -> dict[str, Path]:
    """Return the scores directory of each run on `corpus`, by label."""
    runs = {run.get_label(name): paths.SCORES / name for name, run in params.all_runs.items() if run.corpus == corpus}
    for name, test in params.external.items():
        if test.corpus == corpus:
            runs[f"{test.method} from {test.fitted_on}"] = paths.get_scores_directory("external", name)
    return runs


def _average_held_out_scores(scores: pd.DataFrame, table: pd.DataFrame, target: Target) -> pd.DataFrame:
    """Return each transcript's scores and error, averaged over repeats, for its visit or for its task.

    The error is the prediction minus the true value for a continuous outcome, and otherwise the misclassification rate.
    """
    is_regression = isinstance(target, RegressionTarget)
    errors = scores["predicted"] - scores["label"] if is_regression else scores["predicted"] != scores["label"]
    per_repeat = scores.filter(regex="^score").assign(error=np.asarray(errors, float))
    keys = pd.DataFrame({"row": get_visit_indices(table)} | ({"task": table["task"]} if "task" in scores else {}))
    means = per_repeat.groupby([scores[key] for key in keys]).mean()
    return keys.join(means, on=list(keys))[means.columns]
