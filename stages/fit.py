"""The `fit` stage: fit the main method on a whole corpus."""

from cookietheft import paths
from cookietheft.study.artifacts import ArtifactStore
from cookietheft.study.change import build_change_reference
from cookietheft.study.fitting import fit_run
from stages import run_stage, study


def main(corpus: str) -> None:
    """Save the fitted model of `corpus`, for `cookietheft predict`."""
    store = ArtifactStore(study)
    detector = fit_run(store.load_finished_run(study.params.get_main_run_name(corpus)), store)
    detector.card.synthetic = corpus in study.params.demo
    detector.card.change_reference = build_change_reference(store, corpus)
    detector.save(study.prepare_output_path(paths.MODELS / corpus))


if __name__ == "__main__":
    run_stage(study, main)
