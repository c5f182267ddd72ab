"""The `permutations` stage: repeat cross-validation with permuted labels."""

from cookietheft import paths
from cookietheft.evaluation.permutations import run_permutation_test
from cookietheft.study.artifacts import ArtifactStore
from stages import run_stage, study


def main(corpus: str) -> None:
    """Write the result of the permutation test on `corpus`."""
    spec, cv = study.params.permutations[corpus], study.params.cv
    run = ArtifactStore(study).load_finished_run(f"{corpus}-{spec.method}", study.read_stamp(f"permutations.{corpus}"))
    record = run_permutation_test(run.method, spec.method, run.data, cv, spec.count)
    record.write(study.prepare_output_path(paths.get_permutations_path(corpus)))
    run.data.checkpoints.clear()


if __name__ == "__main__":
    run_stage(study, main)
