"""The `split` stage: assign participants to the folds that all methods use."""

from cookietheft import paths
from cookietheft.corpora.visits import aggregate_by_visit
from cookietheft.evaluation.folds import make_folds, validate_task_sizes
from cookietheft.records import CorpusRecord, read_parquet
from stages import run_stage, study


def main(name: str) -> None:
    """Write the fold assignments of the corpus `name`."""
    table = read_parquet(paths.get_table_path(name))
    target = CorpusRecord.read(paths.get_corpus_record_path(name)).target
    validate_task_sizes(table, target)
    folds = make_folds(aggregate_by_visit(table), study.params.get_cv_config(name), target)
    folds.to_parquet(study.prepare_output_path(paths.get_folds_path(name)))


if __name__ == "__main__":
    run_stage(study, main)
