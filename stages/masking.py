"""The `masking` stage: measure accuracy as words are masked."""

import pandas as pd

from cookietheft.errors import UserError
from cookietheft.evaluation.curves import compute_masking_curve
from cookietheft.features.embedding import compute_token_vectors
from cookietheft.features.encoder import Encoder
from cookietheft.methods.base import Dataset
from cookietheft.params import EncoderSpec
from cookietheft.study.artifacts import ArtifactStore
from stages import run_stage, study


def main(name: str) -> None:
    """Write the masking curve of the run `name`."""
    store, curve_spec = ArtifactStore(study), study.params.figures["masking"][name]
    run = store.load_finished_run(name, study.read_stamp(f"masking.{name}"))
    speech = run.method.speech
    encoder = Encoder(EncoderSpec.from_manifest(run.data.vectors(speech).manifest)) if run.data.embedded else None
    if encoder and not encoder.window_tokenizer.mask_token:
        raise UserError(f"{encoder.model.name} has no mask token; use another encoder for the masking figure")

    def build_dataset(table: pd.DataFrame) -> Dataset:
        return Dataset(table, {speech: compute_token_vectors(encoder, table[speech].tolist())} if encoder else {})

    mask_token = (encoder.window_tokenizer.mask_token if encoder else None) or "[MASK]"
    points = compute_masking_curve(
        run.method, run.data, store.read_folds(run.spec.corpus), curve_spec, mask_token, build_dataset
    )
    store.write_curve_points("masking", name, run, points)


if __name__ == "__main__":
    run_stage(study, main)
