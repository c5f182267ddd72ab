"""Token vectors of parallel chunks on disk. For each side, a shard has a vector store and the chunks' mean vectors."""

import json
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np

from cookietheft.errors import UserError
from cookietheft.features.store import TokenVectors, open_store
from cookietheft.runtime.progress import prefetch_items

SIDES = ("source", "target")
CHUNKS_PER_SHARD = 128


def get_shard_path(directory: Path, index: int) -> Path:
    """Return the path of the shard with `index` in `directory`."""
    return directory / f"shard-{index:05}"


def is_shard_complete(shard: Path) -> bool:
    """Return whether both sides of `shard` are readable and have a mean vector for every chunk."""
    try:
        return all(len(open_store(shard / side)) == len(_load_array(shard / f"{side}-means.npy")) for side in SIDES)
    except UserError:
        return False


def _load_array(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except OSError, ValueError, EOFError:
        raise UserError(f"{path} is damaged; run again to regenerate it") from None


class ParallelVectors:
    """A reader of shards. It loads only the requested chunks and caches no vectors, so memory use stays bounded."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.manifest = json.loads((directory / "manifest.json").read_text())
        held_out = _load_array(directory / "held_out.npy")
        self.train_indices = np.flatnonzero(~held_out)
        self.held_out_indices = np.random.default_rng(0).permutation(np.flatnonzero(held_out))
        self.shard_paths = [
            get_shard_path(directory, index) for index in range(math.ceil(len(held_out) / CHUNKS_PER_SHARD))
        ]
        self._columns = dict.fromkeys(SIDES, slice(None))

    def select_layer(self, position: int) -> Self:
        """Return a reader of the layer at `position` among the concatenated layers that the manifest lists."""
        reader = copy(self)
        reader.manifest, reader._columns = dict(self.manifest), {}
        for side in SIDES:
            layers = self.manifest[side]["layer"]
            width = self.manifest[side]["width"] // len(layers)
            reader.manifest[side] = self.manifest[side] | {"layer": layers[position], "width": width}
            reader._columns[side] = slice(position * width, (position + 1) * width)
        return reader

    @cached_property
    def _token_ranges(self) -> dict[str, np.ndarray]:
        """For each side, every chunk's start within its shard and its token count, of shape (2, chunks)."""
        ranges: dict[str, list[np.ndarray]] = {side: [] for side in SIDES}
        for side, shard in product(SIDES, self.shard_paths):
            store = open_store(shard / side)
            ranges[side].append(np.stack([store.starts, store.lengths]))
        return {side: np.hstack(blocks) for side, blocks in ranges.items()}

    def _group_by_shard(self, rows: np.ndarray) -> Iterator[tuple[Path, np.ndarray]]:
        """Yield the path of each shard that `rows` refers to, and the indices into `rows` of its chunks."""
        for index in np.unique(rows // CHUNKS_PER_SHARD):
            yield self.shard_paths[index], np.flatnonzero(rows // CHUNKS_PER_SHARD == index)

    def read_token_vectors(self, side: str, rows: np.ndarray) -> TokenVectors:
        """Return the token vectors of one side of the chunks at the indices `rows`."""
        starts, lengths = self._token_ranges[side][:, rows]
        offsets = lengths.cumsum() - lengths
        array = np.empty((lengths.sum(), self.manifest[side]["width"]), np.float16)
        for shard, batch_indices in self._group_by_shard(rows):
            shard_vectors = _load_array(shard / side / "vectors.npy")[:, self._columns[side]]
            for i in batch_indices:
                array[offsets[i] : offsets[i] + lengths[i]] = shard_vectors[starts[i] : starts[i] + lengths[i]]
        return TokenVectors(array, offsets, lengths, self.manifest[side])

    def iter_batches(self, batches: Sequence[np.ndarray]) -> Iterator[list[TokenVectors]]:
        """Yield the [source, target] vectors of each batch of chunk indices, prefetching the next batch."""
        with ThreadPoolExecutor(len(SIDES)) as executor:

            def submit_reads(rows: np.ndarray) -> list[Future[TokenVectors]]:
                return [executor.submit(self.read_token_vectors, side, rows) for side in SIDES]

            for futures in prefetch_items(submit_reads, batches):
                yield [future.result() for future in futures]

    def read_mean_vectors(self, side: str, rows: np.ndarray) -> np.ndarray:
        """Return the mean vectors of one side of the chunks at the indices `rows`, of shape (rows, width)."""
        means = np.empty((len(rows), self.manifest[side]["width"]))
        for shard, batch_indices in self._group_by_shard(rows):
            shard_means = _load_array(shard / f"{side}-means.npy")[:, self._columns[side]]
            means[batch_indices] = shard_means[rows[batch_indices] % CHUNKS_PER_SHARD]
        return means

    def validate_encoder(self, side: str, vectors: TokenVectors) -> None:
        """Raise `UserError` unless `vectors` and `side` were embedded with the same encoder revision and layer."""
        if any(self.manifest[side].get(key) != vectors.manifest.get(key) for key in ("revision", "layer")):
            raise UserError(
                f"the {side} corpus and the {side} side of the parallel text must use the same encoder; correct the run"
            )
