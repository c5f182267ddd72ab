"""The `shortcuts` stage: cross-validate the baselines that read none of the participant's words."""

from cookietheft import paths
from cookietheft.corpora.visits import aggregate_by_visit
from cookietheft.evaluation.added_value import cross_validate_columns
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.methods.base import Dataset
from cookietheft.methods.shortcuts import build_shortcut_baselines
from cookietheft.records import CONFOUNDS, COVARIATES, RunRecord
from cookietheft.study.artifacts import ArtifactStore
from cookietheft.study.params_file import make_unique_name
from stages import run_stage, study


def main(corpus: str) -> None:
    """Write the held-out scores of each baseline and each confound of `corpus`."""
    store = ArtifactStore(study)
    table = aggregate_by_visit(store.read_table(corpus))
    record, folds = store.read_corpus_record(corpus), store.read_folds(corpus)
    data, output_directory = Dataset(table, target=record.target), paths.get_scores_directory("shortcuts", corpus)
    for name, method in build_shortcut_baselines(table, data.target).items():
        store.write_scores(
            output_directory / name, cross_validate(method, data, folds).scores, RunRecord(shortcut=True)
        )
    for heading, column in record.confounds.items():
        name = make_unique_name(
            heading.lower(), {COVARIATES, CONFOUNDS, *(path.name for path in output_directory.iterdir())}
        )
        store.write_scores(
            output_directory / name,
            cross_validate_columns(data, folds, [column]),
            RunRecord(shortcut=True, column=heading),
        )


if __name__ == "__main__":
    run_stage(study, main)
