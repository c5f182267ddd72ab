"""The `shrinking` stage: measure accuracy as the training set shrinks."""

from cookietheft.evaluation.curves import compute_learning_curve
from cookietheft.study.artifacts import ArtifactStore
from stages import run_stage, study


def main(name: str) -> None:
    """Write the learning curve of the run `name`."""
    store, curve_spec = ArtifactStore(study), study.params.figures["shrinking"][name]
    run = store.load_finished_run(name, study.read_stamp(f"shrinking.{name}"))
    points = compute_learning_curve(run.method, run.data, store.read_folds(run.spec.corpus), curve_spec)
    store.write_curve_points("shrinking", name, run, points)


if __name__ == "__main__":
    run_stage(study, main)
