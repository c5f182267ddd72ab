"""The `embed` stage: store a frozen encoder's token embeddings for a corpus."""

from cookietheft import paths
from cookietheft.features.embedding import DiskCache, compute_encoder_key
from cookietheft.features.encoder import Encoder
from cookietheft.features.store import write_store
from cookietheft.records import read_parquet
from stages import run_stage, study


def main(name: str) -> None:
    """Write the vector store of the `features` entry `name`."""
    spec = study.params.features[name]
    table = read_parquet(paths.get_table_path(spec.corpus))
    texts = list(dict.fromkeys(text for speech in spec.speech for text in table[speech]))
    encoder = Encoder(spec, table["language"].iloc[0])
    encoder.window_tokenizer.validate_vocabulary_coverage(texts)
    vectors = DiskCache(study.root / paths.VECTOR_CACHE).iter_vectors(encoder, texts)
    manifest = study.locations.to_portable_entry(encoder.vector_manifest)
    manifest |= {"speech": spec.speech, "key": compute_encoder_key(manifest)}
    write_store(study.prepare_output_path(paths.VECTORS / name), texts, vectors, manifest)


if __name__ == "__main__":
    run_stage(study, main)
