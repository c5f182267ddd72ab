"""The `covariates` stage: measure what language adds to the covariates and to the confounds."""

from cookietheft import paths
from cookietheft.evaluation.added_value import compute_inner_margins, cross_validate_added_value
from cookietheft.evaluation.folds import find_sample_size_problem
from cookietheft.methods.base import LimitedRepeats
from cookietheft.methods.tuning import get_untuned_method
from cookietheft.records import CONFOUNDS, COVARIATES, RunRecord, get_combined_model_name
from cookietheft.study.artifacts import ArtifactStore
from cookietheft.targets import BinaryTarget
from stages import run_stage, study


def main(corpus: str) -> None:
    """Write the held-out scores of each set of columns, with and without the main method's score."""
    store, name = ArtifactStore(study), study.params.get_main_run_name(corpus)
    output_directory = paths.get_scores_directory("covariates", corpus)
    record = store.read_corpus_record(corpus)
    study.prepare_output_path(output_directory / "names.txt").write_text("\n".join(record.covariates), encoding="utf-8")
    columns_by_kind = {COVARIATES: record.covariates, CONFOUNDS: record.confounds}
    if not any(columns_by_kind.values()):
        return
    run, folds = store.load_finished_run(name, study.read_stamp(f"covariates.{corpus}")), store.read_folds(corpus)
    outer_scores, inner_margins = (
        store.read_scores(paths.SCORES / name),
        store.read_scores(paths.SCORES / name, "inner"),
    )
    if inner_margins is None:
        is_expensive = isinstance(get_untuned_method(run.method), LimitedRepeats)
        if is_expensive and not (study.params.corpora[corpus].covariates or record.confounds):
            print(
                f"Skipped the covariate analysis: nested cross-validation of {run.spec.method} takes five times as "
                "long as its run. To request it, use `cookietheft add --covariates`."
            )
            return
        inner_margins = compute_inner_margins(run.method, run.data, folds)
    for kind, columns in columns_by_kind.items():
        if columns:
            baseline_scores, combined_scores = cross_validate_added_value(
                run.method, run.data, folds, columns, outer_scores, inner_margins
            )
            is_binary = isinstance(record.target, BinaryTarget)
            store.write_scores(
                output_directory / kind, baseline_scores, RunRecord(shortcut=True, probabilities=is_binary)
            )
            if not find_sample_size_problem(run.data.table.iloc[combined_scores["row"].unique()], record.target):
                store.write_scores(
                    output_directory / get_combined_model_name(kind),
                    combined_scores,
                    RunRecord(probabilities=is_binary),
                )
    run.data.checkpoints.clear()


if __name__ == "__main__":
    run_stage(study, main)
