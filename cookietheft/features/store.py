"""Token vectors on disk: vectors.npy (tokens, width), index.parquet and manifest.json."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, override

import numpy as np
import pandas as pd

from cookietheft.errors import UserError
from cookietheft.runtime.files import replace_atomically
from cookietheft.runtime.hashing import hash_text


@dataclass(frozen=True)
class TokenVectors:
    """The token vectors of several texts, as slices of one (tokens, width) array that may be memory-mapped."""

    array: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    manifest: dict[str, Any]

    @property
    def summary_index(self) -> int:
        """The index of the token that represents a text: 0 for [CLS], or -1 for a causal model's last token."""
        return self.manifest.get("summary_index", 0)

    @classmethod
    def from_arrays(cls, text_vectors: Iterable[np.ndarray], manifest: dict[str, Any] | None = None) -> Self:
        """Return the concatenation of `text_vectors`, which has one (tokens, width) array per text."""
        if isinstance(text_vectors, Iterator):
            array, lengths = _concatenate_stream(text_vectors)
        else:
            arrays = list(text_vectors)
            array, lengths = np.concatenate(arrays), np.array([len(vectors) for vectors in arrays])
        return cls(array, lengths.cumsum() - lengths, lengths, manifest or {})

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> np.ndarray:
        return self.array[self.starts[row] : self.starts[row] + self.lengths[row]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    @property
    def width(self) -> int:
        """The dimension of each vector."""
        return self.array.shape[1]

    def take(self, rows: np.ndarray) -> Self:
        """Return the texts at the indices `rows`, without copying their vectors."""
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def select_layer(self, position: int) -> Self:
        """Return a view of the layer at `position` among the concatenated layers that the manifest lists."""
        layers = self.manifest["layer"]
        array = np.hsplit(self.array, len(layers))[position]
        return replace(self, array=array, manifest=self.manifest | {"layer": layers[position]})

    def compute_means(self) -> np.ndarray:
        """Return each text's mean vector, of shape (texts, width)."""
        return np.stack([vectors.mean(0, dtype=np.float32) for vectors in self])


class PooledVectors(TokenVectors):
    """`TokenVectors` in which each text has only the three rows of `pool_vectors`, so that they take little memory."""

    @override
    def compute_means(self) -> np.ndarray:
        return self.array[self.starts + 1]


def pool_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return the first, the mean and the last of one text's (tokens, width) `vectors`, of shape (3, width)."""
    return np.stack([vectors[0], vectors.mean(0, dtype=np.float32), vectors[-1]])


def _concatenate_stream(text_vectors: Iterator[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated vectors, of shape (tokens, width), and each text's token count.

    The arrays are appended to one buffer, since collecting them in a list would double the peak memory.
    """
    buffer = bytearray()
    lengths: list[int] = []
    for vectors in text_vectors:
        if not lengths:
            dtype, width = vectors.dtype, vectors.shape[1]
        buffer += vectors.astype(dtype, order="C", casting="safe", copy=False).data
        lengths.append(len(vectors))
    if not lengths:
        raise ValueError("text_vectors is empty: expected at least one array")
    return np.frombuffer(buffer, dtype).reshape(-1, width), np.array(lengths)


def write_store(directory: Path, texts: Sequence[str], vectors: Iterable[np.ndarray], manifest: dict[str, Any]) -> None:
    """Write `vectors`, one (tokens, width) array per text, to `directory`, holding one array in memory at a time."""
    lengths: list[int] = []
    with replace_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        with (temporary_directory / "vectors.npy").open("wb") as file:
            for block in vectors:
                if not lengths:
                    # NumPy pads the header so that its first dimension can grow in place.
                    header = np.lib.format.header_data_from_array_1_0(block)
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(np.ascontiguousarray(block).data)
                lengths.append(len(block))
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header | {"shape": (sum(lengths), block.shape[1])})
        index = {
            "hash": [hash_text(text) for text in texts],
            "start": np.cumsum(lengths) - lengths,
            "length": lengths,
        }
        pd.DataFrame(index).to_parquet(temporary_directory / "index.parquet")
        (temporary_directory / "manifest.json").write_text(json.dumps(manifest, indent=2))


def open_store(directory: Path, texts: Iterable[str] | None = None) -> TokenVectors:
    """Return the memory-mapped vectors of `texts`, or of all stored texts in order if `texts` is None."""
    try:
        # Copy-on-write, because torch does not support read-only arrays. Nothing writes to it.
        array = np.asarray(np.load(directory / "vectors.npy", mmap_mode="c"))
        index = pd.read_parquet(directory / "index.parquet")
        manifest = json.loads((directory / "manifest.json").read_text())
        if texts is not None:
            index = index.set_index("hash").loc[[hash_text(text) for text in texts]]
    except FileNotFoundError, ValueError, EOFError, KeyError:
        raise UserError(
            f"{directory} is damaged or contains another corpus's vectors; delete it and run again"
        ) from None
    return TokenVectors(array, index["start"].to_numpy(), index["length"].to_numpy(), manifest)
