"""The entry point for embedding texts, and the caches that avoid embedding a text twice."""

import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from cookietheft.features.store import PooledVectors, TokenVectors, pool_vectors
from cookietheft.runtime.files import replace_atomically
from cookietheft.runtime.fingerprints import Fingerprint
from cookietheft.runtime.hashing import hash_text, hash_values
from cookietheft.runtime.progress import ProgressBar

if TYPE_CHECKING:
    from cookietheft.features.encoder import Encoder

VECTORS_VERSION = Fingerprint(
    "f98656262b5ef941088f",
    {"sentencepiece": "0.2.3", "tokenizers": "0.23.3", "torch": "2.13.0", "transformers": "5.27.1"},
)
"""The code and package versions that first produced the current vectors. Update it if a golden test fails."""


class VectorCache(Protocol):
    """A cache of token vectors, keyed by encoder and text."""

    def iter_vectors(self, encoder: Encoder, texts: Sequence[str], pooled: bool = False) -> Iterator[np.ndarray]:
        """Return an iterator over each text's vectors, of shape (tokens, width), or (3, width) if `pooled`.

        Only uncached texts are embedded.
        """


def compute_token_vectors(
    encoder: Encoder, texts: Sequence[str], cache: VectorCache | None = None, pooled: bool = False
) -> TokenVectors:
    """Return the token vectors of `texts`, or their `PooledVectors` if `pooled`, using `cache` if it is given."""
    vectors = (
        cache.iter_vectors(encoder, texts, pooled) if cache else _apply_pooling(encoder.embed_texts(texts), pooled)
    )
    return (PooledVectors if pooled else TokenVectors).from_arrays(vectors, dict(encoder.vector_manifest))


def _apply_pooling(text_vectors: Iterator[np.ndarray], pooled: bool) -> Iterator[np.ndarray]:
    return map(pool_vectors, text_vectors) if pooled else text_vectors


@dataclass(frozen=True)
class DiskCache:
    """A `VectorCache` with one directory per encoder and one .npy file per text."""

    directory: Path

    def iter_vectors(self, encoder: Encoder, texts: Sequence[str], pooled: bool = False) -> Iterator[np.ndarray]:
        """Embed and save the uncached texts, and return an iterator that loads each text's vectors or pooled rows."""
        encoder_directory = self.directory / compute_encoder_key(encoder.manifest)
        paths = {text: encoder_directory / f"{hash_text(text)}.npy" for text in texts}
        missing = [text for text, path in paths.items() if not _is_valid_npy(path)]
        print(f"Embedding {len(missing)} new texts; reusing {len(paths) - len(missing)}.", file=sys.stderr)
        for vectors, text in zip(
            encoder.embed_texts(missing), ProgressBar(missing, "embed", unit="text", disable=not missing)
        ):
            with replace_atomically(paths[text]) as temporary_path:
                np.save(temporary_path, vectors)
        return _apply_pooling((np.load(paths[text]) for text in texts), pooled)


class MemoryCache:
    """An in-memory `VectorCache` that evicts the least recently used vectors when it exceeds `max_bytes` bytes."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._entries: OrderedDict[tuple[str, str], np.ndarray] = OrderedDict()
        self._lock = Lock()

    @property
    def size_bytes(self) -> int:
        """The total size of the cached vectors, in bytes."""
        return sum(vectors.nbytes for vectors in self._entries.values())

    def iter_vectors(self, encoder: Encoder, texts: Sequence[str], pooled: bool = False) -> Iterator[np.ndarray]:
        """Embed the uncached texts, and return an iterator over each text's vectors, pooled if `pooled`."""
        encoder_key = str((encoder.manifest, pooled))
        keys = {text: (encoder_key, hash_text(text)) for text in texts}
        with self._lock:
            missing = [text for text, key in keys.items() if key not in self._entries]
            for text, vectors in zip(missing, _apply_pooling(encoder.embed_texts(missing), pooled)):
                self._entries[keys[text]] = vectors.copy()  # a view would keep its whole batch alive
            for key in keys.values():
                self._entries.move_to_end(key)
            requested = [self._entries[keys[text]] for text in texts]
            excess_bytes = self.size_bytes - self.max_bytes
            while excess_bytes > 0:
                _, evicted = self._entries.popitem(last=False)
                excess_bytes -= evicted.nbytes
        return iter(requested)


def compute_encoder_key(manifest: Mapping[str, Any]) -> str:
    """Return the cache key: a hash of the model's revision, the layer, the precision and `VECTORS_VERSION`."""
    settings = [manifest[key] for key in ("revision", "layer", "precision")]
    return hash_values(settings, VECTORS_VERSION)


def _is_valid_npy(path: Path) -> bool:
    try:
        np.load(path, mmap_mode="r")
    except OSError, ValueError, EOFError:
        return False
    return True
