"""The `external` stage: test a fitted model on another corpus."""

from cookietheft import paths
from cookietheft.study.artifacts import ArtifactStore
from cookietheft.study.fitting import evaluate_external_corpus
from stages import run_stage, study


def main(name: str) -> None:
    """Write the scores of the `external` entry `name`."""
    store, spec = ArtifactStore(study), study.params.external[name]
    scores, record = evaluate_external_corpus(store.load_finished_run(f"{spec.fitted_on}-{spec.method}"), spec, store)
    store.write_scores(paths.get_scores_directory("external", name), scores, record)


if __name__ == "__main__":
    run_stage(study, main)
