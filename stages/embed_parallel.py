"""The `embed_parallel` stage: embed both sides of the chunks of parallel text."""

from cookietheft import paths
from cookietheft.features.encoder import Encoder
from cookietheft.parallel.embedding import embed_parallel_chunks
from stages import run_stage, study


def main(name: str) -> None:
    """Write the shards of the `parallel_features` entry `name`."""
    params = study.params
    spec = params.parallel_features[name]
    sides = params.features[spec.source], params.features[spec.target]
    encoders = list(map(Encoder, sides, params.parallel[spec.parallel].languages))
    cache_directory, output_directory = study.root / paths.SHARD_CACHE, study.prepare_output_path(paths.PARALLEL / name)
    embed_parallel_chunks(paths.get_chunks_path(spec.parallel), encoders, cache_directory, output_directory)


if __name__ == "__main__":
    run_stage(study, main)
