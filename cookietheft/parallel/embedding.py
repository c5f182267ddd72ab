"""Resumable embedding of parallel chunks into shards."""

import json
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from cookietheft.errors import UserError
from cookietheft.features.embedding import compute_encoder_key
from cookietheft.features.encoder import Encoder
from cookietheft.features.store import open_store, write_store
from cookietheft.parallel.shards import CHUNKS_PER_SHARD, SIDES, get_shard_path, is_shard_complete
from cookietheft.runtime.files import link_or_copy, replace_atomically
from cookietheft.runtime.hashing import hash_file, hash_values
from cookietheft.runtime.progress import ProgressBar
from cookietheft.runtime.workers import compute_missing


def embed_parallel_chunks(
    chunks_path: Path, encoders: Sequence[Encoder], scratch_directory: Path, output_directory: Path
) -> None:
    """Embed the missing shards into `scratch_directory`, and link all shards into `output_directory`."""
    held_out = pq.read_table(chunks_path, columns=["held_out"])["held_out"].to_numpy()
    shard_indices = range(-(-len(held_out) // CHUNKS_PER_SHARD))
    manifests = _find_cached_manifests(chunks_path, encoders, scratch_directory, shard_indices) or [
        _build_manifest(encoder) for encoder in encoders
    ]
    work_directory = scratch_directory / compute_shards_key(chunks_path, manifests)
    work_directory.mkdir(parents=True, exist_ok=True)
    shards = [get_shard_path(work_directory, index) for index in shard_indices]

    def embed_shards(indices: list[int]) -> None:
        chunk_count = min(len(indices) * CHUNKS_PER_SHARD, len(held_out))
        _validate_disk_space(next(_iter_shard_texts(chunks_path)), encoders, chunk_count, work_directory)
        requested = set(indices)
        shard_texts = (
            (index, texts) for index, texts in enumerate(_iter_shard_texts(chunks_path)) if index in requested
        )
        for index, texts in ProgressBar(shard_texts, "embed", len(indices), unit="shard"):
            _write_shard(shards[index], texts, encoders)

    compute_missing(lambda: [index for index, shard in enumerate(shards) if not is_shard_complete(shard)], embed_shards)
    manifest = dict(zip(SIDES, manifests)) | {"key": work_directory.name}
    with replace_atomically(output_directory) as temporary_directory:
        for shard in shards:
            shutil.copytree(shard, temporary_directory / shard.name, copy_function=link_or_copy)
        np.save(temporary_directory / "held_out.npy", held_out)
        (temporary_directory / "manifest.json").write_text(json.dumps(manifest, indent=2))


def compute_shards_key(chunks_path: Path, manifests: Sequence[Mapping[str, Any]]) -> str:
    """Return the cache key of the shards: a hash of the chunks file and the encoders' settings."""
    return _compute_key_from_hash(hash_file(chunks_path), manifests)


def _compute_key_from_hash(chunks_hash: str, manifests: Sequence[Mapping[str, Any]]) -> str:
    return hash_values(chunks_hash, list(map(compute_encoder_key, manifests)))


def _find_cached_manifests(
    chunks_path: Path, encoders: Sequence[Encoder], scratch_directory: Path, shard_indices: range
) -> Sequence[dict[str, Any]] | None:
    """Return the manifests of a complete set of cached shards, or None. Another machine's precision is accepted."""
    chunks_hash = hash_file(chunks_path)
    candidates = (
        [_build_manifest(encoder) | {"precision": precision} for precision in encoder.possible_precisions]
        for encoder in encoders
    )
    for manifests in product(*candidates):
        work_directory = scratch_directory / _compute_key_from_hash(chunks_hash, manifests)
        if all(is_shard_complete(get_shard_path(work_directory, index)) for index in shard_indices):
            return manifests
    return None


def _iter_shard_texts(chunks_path: Path) -> Iterator[list[list[str]]]:
    """Yield each shard's texts as [source texts, target texts]."""
    pending: list[list[str]] = [[], []]
    for batch in pq.ParquetFile(chunks_path).iter_batches(CHUNKS_PER_SHARD, columns=list(SIDES)):
        pending = [texts + batch[side].to_pylist() for texts, side in zip(pending, SIDES)]
        if len(pending[0]) >= CHUNKS_PER_SHARD:
            yield [texts[:CHUNKS_PER_SHARD] for texts in pending]
            pending = [texts[CHUNKS_PER_SHARD:] for texts in pending]
    if pending[0]:
        yield pending


def _build_manifest(encoder: Encoder) -> dict[str, Any]:
    """Return the encoder's manifest with its width and without its name, which may be a machine-specific path."""
    return {key: value for key, value in encoder.manifest.items() if key != "encoder"} | {"width": encoder.width}


def _validate_disk_space(
    sample: list[list[str]], encoders: Sequence[Encoder], chunk_count: int, work_directory: Path
) -> None:
    required_bytes = 0.0
    for texts, encoder in zip(sample, encoders):
        encoder.window_tokenizer.validate_vocabulary_coverage(texts)
        token_count = chunk_count * np.mean([len(ids) + 2 for ids in encoder.window_tokenizer.encode_texts(texts)])
        required_bytes += token_count * encoder.width * 2
    free_bytes = shutil.disk_usage(work_directory).free
    summary = (
        f"{chunk_count:,} chunks need about {required_bytes / 1e9:.2f} GB of disk space, "
        f"and {free_bytes / 1e9:.1f} GB is free"
    )
    if 1.05 * required_bytes > free_bytes:
        raise UserError(
            f"{summary}; lower max_chunks, or free disk space (earlier shards are in {work_directory.parent})"
        )
    print(f"{summary}.", file=sys.stderr)


def _write_shard(shard: Path, texts: list[list[str]], encoders: Sequence[Encoder]) -> None:
    for stale_directory in shard.parent.glob(f".draft-*-{shard.name}"):
        shutil.rmtree(stale_directory)
    with replace_atomically(shard) as temporary_directory:
        for side, side_texts, encoder in zip(SIDES, texts, encoders):
            write_store(
                temporary_directory / side,
                side_texts,
                (vectors.astype(np.float16) for vectors in encoder.embed_texts(side_texts)),
                {},
            )
            if not np.isfinite(means := open_store(temporary_directory / side).compute_means()).all():
                raise UserError(f"{encoder.model.name}'s vectors overflow float16; specify another encoder")
            np.save(temporary_directory / f"{side}-means.npy", means)
