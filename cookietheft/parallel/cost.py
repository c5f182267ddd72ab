"""The default limits on parallel text, and an estimate of what exceeding them costs."""

import math

from cookietheft.parallel.text import count_chunk_bytes, iter_chunks, read_pairs
from cookietheft.params import ParallelSpec

DEFAULT_SAMPLE_LIMITS = {"max_chunks": 2000, "max_text_mb": 12.0}
"""The limits that `init` and `add` write. Their vectors take under 10 GB at 2 or more bytes of text per token."""
NO_SAMPLE_LIMITS = dict.fromkeys(DEFAULT_SAMPLE_LIMITS)
_TEXT_BYTES_PER_TOKEN, _VECTOR_BYTES_PER_TOKEN = 3.7, 2 * 768
_TOKENS_PER_SECOND, _CHUNKS_PER_SECOND = 1000, 1700
"""The rates of embedding and of one fold's training on two CPU cores, from docs/speed.md."""


def format_cost_estimate(spec: ParallelSpec, fold_count: int, max_epochs: int) -> str:
    """Return sentences on the disk space and time needed to embed all of `spec`, and to train on it."""
    sizes = list(map(count_chunk_bytes, iter_chunks(read_pairs(spec), spec.lines)))
    token_count = sum(sizes) / _TEXT_BYTES_PER_TOKEN
    epoch_seconds = fold_count * len(sizes) * (1 - spec.held_out) / _CHUNKS_PER_SECOND
    return (
        f"The paper's protocol uses all {len(sizes):,} chunks of {spec.path.name}. Their embeddings need about "
        f"{token_count * _VECTOR_BYTES_PER_TOKEN / 1e9:,.1f} GB of disk space and, on two CPU cores, "
        f"{_format_duration(token_count / _TOKENS_PER_SECOND)}. Each variant of bilingual then takes about "
        f"{_format_duration(epoch_seconds)} for each of up to {max_epochs:,} epochs of {fold_count} folds. "
        "To use a sample, pass --max-chunks."
    )


def _format_duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds >= 3600 else f"{math.ceil(seconds / 60)} min"
