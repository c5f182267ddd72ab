"""The `evaluate_*` stages: cross-validate a method."""

from cookietheft import paths
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.study.artifacts import ArtifactStore
from stages import run_stage, study


def main(name: str) -> None:
    """Write the held-out scores of the run `name`."""
    store = ArtifactStore(study)
    run = store.prepare_run(name)
    result = cross_validate(run.method, run.data, store.read_folds(run.spec.corpus))
    run.record.training = result.log
    store.write_scores(paths.SCORES / name, result.scores, run.record, result.inner_margins, result.task_scores)
    run.data.checkpoints.clear()


if __name__ == "__main__":
    run_stage(study, main)
